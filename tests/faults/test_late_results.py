"""A worker that froze in a write wakes after the others have given it up, and its result still counts."""

import contextlib
import signal

import pytest

from onward import NOTHING, App, ReplayError, context, each, needs
from tests.support.journal import entries, events, is_on, record, seen, switch_on, until, wait_at

app = App("late")
SHORT = {"ONWARD_LEASE": "2", "ONWARD_GRACE": "0.5", "ONWARD_DRAIN": "0"}


def write(heeds_a_stop=False):
    """The first call waits for the test, and like a call in a C library it cannot be interrupted."""
    if record("call") == 1:
        while not is_on("wake"):
            with contextlib.nullcontext() if heeds_a_stop else contextlib.suppress(BaseException):
                wait_at("never" if heeds_a_stop else "wake")
    record("written")
    return f"receipt {len(entries(context().run_id, 'written'))}"


def look_up():
    record("looked")
    return "receipt 1" if entries(context().run_id, "written") else NOTHING


def paying(name, *, reconciles=True, undoes=True, heeds_a_stop=False, **options):
    @app.job(name=name, effect=True, **options)
    def pay() -> str:
        return write(heeds_a_stop)

    if reconciles:

        @pay.reconcile()
        def check() -> str:
            return look_up()

    if undoes:

        @pay.undo()
        def refund(receipt: str) -> None:
            record("refunded", receipt=receipt)

    return pay


undone, lettered = paying("undone"), paying("lettered", undoes=False)
doubted = paying("doubted", reconciles=False)
repeated = paying("repeated")
harmless = paying("harmless", reconciles=False, idempotent=True)
stopped = paying("stopped", heeds_a_stop=True)

order = app.flow("order", input=None, output=str)


@order.step(effect=True)
def charge() -> str:
    return write()


@order.result()
def ship(receipt: str = needs(charge)) -> str:
    return f"shipped on {receipt}"


batch = app.flow("batch", input=list[int], output=list[str])


@batch.map(effect=True)
def send(n: int = each(batch.input)) -> str:
    return write()


@batch.result()
def receipts(sent: list[str] = needs(send)) -> list[str]:
    return sent


def reasons(run):
    return [letter.reason for letter in app.dead_letters.list() if letter.run_id == run.id]


def test_a_late_result_resolves_the_doubt_or_is_undone_or_becomes_a_letter(own_cluster, pool):
    frozen = own_cluster.start_worker(8 if pool == "prefork" else 1, env=SHORT)
    runs = {job.name: job.submit() for job in (undone, lettered, doubted, repeated, harmless, stopped)}
    runs |= {"order": order.submit(None), "batch": batch.submit([1])}
    for run in runs.values():
        seen(run, "call")
    frozen.signal_all(signal.SIGSTOP)
    for name in ("undone", "lettered", "stopped"):
        assert runs[name].cancel()
    rescuer = own_cluster.start_worker(2, env=SHORT)
    before = {name: run.wait(60, settled=True).status for name, run in runs.items()}
    assert before == {
        **dict.fromkeys(("undone", "lettered", "stopped"), "CANCELLED"),
        **dict.fromkeys(("doubted", "order", "batch"), "FAILED"),
        **dict.fromkeys(("repeated", "harmless"), "COMPLETED"),
    }
    with pytest.raises(ReplayError, match="nobody knows"):
        runs["order"].replay()

    for run in runs.values():
        switch_on(run, "wake")
    frozen.signal_all(signal.SIGCONT)
    until(lambda: frozen.log.count("its result came late") == len(runs) - 1)

    assert seen(runs["undone"], "refunded")["receipt"] == "receipt 1"
    assert runs["undone"].wait(30, settled=True).steps["undone"].status == "UNDONE"
    assert runs["doubted"].wait(30, settled=True).value == "receipt 1"
    wanted = {"lettered": ["late"], "repeated": ["late"], "stopped": ["uncertain"], "order": ["failed"]}
    wanted = dict.fromkeys(runs, []) | wanted | {"batch": ["failed"]}  # noqa: RUF024
    until(lambda: {name: reasons(run) for name, run in runs.items()} == wanted, what=wanted)
    (letter,) = app.dead_letters.list(flow="repeated")
    assert '"receipt 2"' in letter.error.message

    assert runs["order"].replay().wait(30).value == "shipped on receipt 1"
    assert runs["batch"].replay().wait(30).value == ["receipt 1"]
    assert runs["lettered"].replay().wait(30).value == "receipt 1"
    for name in ("undone", "lettered", "doubted", "order", "batch"):
        assert events(runs[name]).count("written") == 1, name
    assert not any("Traceback" in worker.log for worker in (frozen, rescuer))
    own_cluster.assert_no_leaks()
