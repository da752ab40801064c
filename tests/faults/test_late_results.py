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


def paying_each(name, *, undoes):
    flow = app.flow(name, input=list[int], output=int)

    @flow.map(effect=True)
    def pay(n: int = each(flow.input)) -> int:
        write()
        return n

    @pay.reconcile()
    def check() -> int:
        return NOTHING

    if undoes:

        @pay.undo()
        def refund(n: int) -> None:
            record("refunding")
            wait_at("refund")
            record("refunded", n=n)

    @flow.result()
    def count(paid: list[int] = needs(pay)) -> int:
        return len(paid)

    return flow


each_undone, each_lettered = paying_each("each_undone", undoes=True), paying_each("each_lettered", undoes=False)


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
    (letter,) = app.dead_letters.list(flow="batch")
    assert "no longer uncertain" in letter.error.message

    assert runs["order"].replay().wait(30).value == "shipped on receipt 1"
    assert runs["batch"].replay().wait(30).value == ["receipt 1"]
    assert runs["lettered"].replay().wait(30).value == "receipt 1"
    for name in ("undone", "lettered", "doubted", "order", "batch"):
        assert events(runs[name]).count("written") == 1, name
    assert not any("Traceback" in worker.log for worker in (frozen, rescuer))
    own_cluster.assert_no_leaks()


def test_late_items_of_a_cancelled_map_are_undone_before_during_and_after_its_undo(own_cluster):
    own_cluster.pool = "prefork"
    frozen = [own_cluster.start_worker(1, env=SHORT) for _ in range(3)]
    run = each_undone.submit([0, 1, 2])
    seen(run, "call", 3)
    for worker in frozen:
        worker.signal_all(signal.SIGSTOP)
    assert run.cancel()
    own_cluster.start_worker(2, env=SHORT)
    assert run.wait(60, settled=True).status == "CANCELLED"
    switch_on(run, "wake")

    def wake(worker):
        worker.signal_all(signal.SIGCONT)
        until(lambda: "its result came late" in worker.log)

    wake(frozen[0])
    seen(run, "refunding")
    wake(frozen[1])
    switch_on(run, "refund")
    seen(run, "refunded", 2)
    run.wait(30, settled=True)
    wake(frozen[2])
    seen(run, "refunded", 3)
    assert run.wait(30, settled=True).steps["pay"].counts.undone == 3
    assert sorted(entry["n"] for entry in entries(run, "refunded")) == [0, 1, 2]
    assert not reasons(run)
    own_cluster.assert_no_leaks()


def test_each_late_item_that_stands_has_a_letter_of_its_own(own_cluster):
    own_cluster.pool = "async"
    frozen = own_cluster.start_worker(1, env=SHORT)
    runs = each_lettered.submit([0, 1]), each_lettered.submit([0, 1])
    for run in runs:
        seen(run, "call", 2)
    frozen.signal_all(signal.SIGSTOP)
    assert runs[0].cancel()  # the other's items are sent again
    own_cluster.start_worker(1, env=SHORT)
    assert [run.wait(60, settled=True).status for run in runs] == ["CANCELLED", "COMPLETED"]
    for run in runs:
        switch_on(run, "wake")
    frozen.signal_all(signal.SIGCONT)
    until(lambda: [reasons(run) for run in runs] == [["late", "late"]] * 2, what="a letter for each item")

    for run in runs:
        letters = [letter for letter in app.dead_letters.list() if letter.run_id == run.id]
        named = sorted(letter.error.message.partition(" happened")[0] for letter in letters)
        assert named == ["the write of item 0", "the write of item 1"]
        for left, letter in zip((["late"], []), letters, strict=True):
            app.dead_letters.discard(letter.id)
            assert reasons(run) == left
    own_cluster.assert_no_leaks()


def test_a_write_that_ends_after_its_run_is_gone_is_logged(own_cluster):
    worker = own_cluster.start_worker(1)
    run = doubted.submit()
    seen(run, "call")
    own_cluster.redis.delete(f"{app.name}:run:{run.id}")
    switch_on(run, "wake")
    until(lambda: f"doubted in run {run.id}: it wrote, and its run was deleted" in worker.log)
