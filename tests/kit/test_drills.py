"""Drills, on real workers."""

import pytest

from onward import App, InputError, NotFoundError, Retry, each, needs
from onward.admin.inner import runtime_of
from onward.drills.results import read_pending
from tests.support.cluster import Cluster
from tests.support.journal import entries, events, record, until, wait_at

app = App("drills")


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with Cluster(app, f"{__name__}:app", tmp_path_factory.mktemp("drills")) as shared:
        shared.start_worker(2, "default,fallback,compensation")
        yield shared
        shared.assert_no_leaks()


quote = app.flow("quote", input=str, output=int)


@quote.step(retry=Retry(0))
def wish(text: str = quote.input) -> str:
    record()
    if text == "no wish":
        raise KeyError("wish")
    return text


@wish.compensate()
def mend_wish() -> str:
    record("mend_wish")
    return "mended"


@quote.step(effect=True, on_final_failure="abort")
def notify() -> None:
    record()


@quote.step(default=0)
def rate(text: str = needs(wish)) -> int:
    record()
    return 1


@rate.fallback()
def cached_rate(text: str = needs(wish)) -> int:
    record("cached_rate")
    if text == "hang":
        wait_at("never")
    return "high" if text == "wrong type" else 2


@rate.fallback()
async def fixed_rate(text: str = needs(wish)) -> int:
    record("fixed_rate")
    return 1 // (text != "raise")


@rate.compensate()
def mend_rate() -> int:
    record("mend_rate")
    return 4


@quote.result()
def total(amount: int = needs(rate)) -> int:
    record()
    return amount


order = app.flow("order", input=list[int], output=int)
approval = order.signal("approval", bool, timeout=60)


@approval.fallback()
def small_enough(lines: list[int] = order.input) -> bool:
    return sum(lines) < 10


@order.step()
def charge() -> int:
    record()
    return 1


@charge.undo()
def refund(receipt: int) -> None:
    record("refund")


@charge.fallback()
def charge_later() -> int:
    record("charge_later")
    return 2


@order.map()
def weight(line: int = each(order.input)) -> int:
    record()
    return line


@weight.fallback()
def guessed_weight(line: int = each(order.input)) -> int:
    return 10 // line


@order.map(effect=True)
def reserve(line: int = each(order.input)) -> int:
    record()
    return line


@order.step(when=lambda approved=needs(approval): approved)
def label(receipt: int = needs(charge)) -> int:
    return receipt


@label.fallback()
def plain_label(receipt: int = needs(charge)) -> int:
    record("plain_label", receipt=receipt)
    return 1 // receipt


@order.result()
def slip(reserved: list[int] = needs(reserve), weights: list[int] = needs(weight)) -> int:
    return 0


@slip.fallback()
def blank_slip() -> int:
    return 0


@app.job()
def lookup(n: int) -> int:
    return n


@lookup.fallback()
def slow_lookup(n: int) -> int:
    return n


@app.job()
def abroad() -> None: ...


@abroad.fallback(queue="far")
def far_away() -> None: ...


def verdicts(results):
    return [(result.fallback, result.passed) for result in results]


def test_each_fallback_runs_after_the_steps_before_it_and_nothing_else_does():
    results = app.drills.run("quote.rate", "fine")
    assert verdicts(results) == [("cached_rate", True), ("fixed_rate", True)]
    assert [events(result.run_id) for result in results] == [["wish", "cached_rate"], ["wish", "fixed_rate"]]
    assert [result for result in app.drills.results() if result.step == "rate"] == results


@pytest.mark.parametrize(
    ("text", "broken", "reason"),
    [("wrong type", "cached_rate", "the value of quote.rate"), ("raise", "fixed_rate", "ZeroDivisionError")],
)
def test_a_rotten_fallback_fails_until_it_passes_again(text, broken, reason):
    (failed,) = [result for result in app.drills.run("quote.rate", text) if not result.passed]
    assert failed.fallback == broken and reason in failed.reason
    assert events(failed.run_id) == ["wish", broken]
    assert failed in app.drills.failed()
    app.drills.run("quote.rate", "fine")
    assert "rate" not in [result.step for result in app.drills.failed()]


def test_a_step_before_it_that_fails_is_named_and_not_compensated():
    result = app.drills.run("quote.rate", "no wish")[0]
    assert result.reason == "it was not reached, since wish failed: KeyError: 'wish'"
    assert events(result.run_id) == ["wish"]


def test_a_drill_leaves_no_trace_among_real_runs(cluster):
    assert not any(result.passed for result in app.drills.run("quote.rate", "no wish"))
    lookup.submit(1).wait(30)
    until(lambda: any(b"lookup" in field for field in cluster.redis.hkeys("drills:stats")))
    assert not [field for field in cluster.redis.hkeys("drills:stats") if b"quote" in field]
    assert not cluster.redis.keys("drills:runs:quote:*")
    assert not list(app.dead_letters.list())
    assert runtime_of(app).ledger.current_plan("quote").trial_of is None


def test_a_fallback_that_hangs_fails_and_is_stopped():
    (result, _) = app.drills.run("quote.rate", "hang", timeout=0.5)
    assert result.reason.startswith("no answer in 0.5 s")
    assert app.run(result.run_id).wait(30).status == "CANCELLED"


@pytest.mark.parametrize("receipt", [7, 0])
def test_writes_and_signals_are_given_and_never_run_or_undone(receipt):
    (result,) = app.drills.run("order.label", [], given={"charge": receipt, "approval": True})
    assert result.passed == bool(receipt)
    assert app.run(result.run_id).wait(30, settled=True).settled
    assert [(entry["event"], entry.get("receipt")) for entry in entries(result.run_id)] == [("plain_label", receipt)]


def test_a_step_that_is_not_taken_proves_nothing():
    (result,) = app.drills.run("order.label", [], given={"charge": 1, "approval": False})
    assert (result.passed, result.reason) == (False, "the step is not taken on this input")


@pytest.mark.parametrize(("lines", "reason"), [([1, 2], ""), ([1, 0], "ZeroDivisionError"), ([], "no items")])
def test_a_maps_fallback_must_answer_for_every_item(lines, reason):
    (result,) = app.drills.run("order.weight", lines)
    assert result.passed == (not reason) and reason in result.reason
    assert events(result.run_id) == []


def test_a_signals_and_a_jobs_fallback_are_drilled():
    assert verdicts(app.drills.run("order.approval", [1])) == [("small_enough", True)]
    assert verdicts(app.drills.run("lookup", {"n": 1})) == [("slow_lookup", True)]


def test_a_fallback_is_drilled_before_policy_switches_it_on():
    app.policy.set("lookup", fallback=False)
    assert verdicts(app.drills.run("lookup", 1)) == [("slow_lookup", True)]
    app.policy.unset("lookup")


def test_a_queue_without_a_worker_fails_at_once():
    (result,) = app.drills.run("abroad")
    assert (result.passed, result.reason) == (False, "no worker serves the queue far")
    assert result in app.drills.failed()


def test_the_workers_code_is_not_needed(cluster):
    bare = App("drills", cluster.url)
    assert verdicts(bare.drills.run("order.label", [], given={"charge": 1, "approval": True})) == [
        ("plain_label", True)
    ]
    with pytest.raises(InputError, match=r"the value of order\.charge: should be integer"):
        bare.drills.run("order.label", [], given={"charge": "one", "approval": True})


def test_a_drill_that_nobody_awaits_is_recorded_by_a_worker():
    started = app.drills.start("quote.rate", "raise")
    until(lambda: not read_pending(runtime_of(app).ledger))
    results = [result for result in app.drills.results() if result.step == "rate"]
    assert [result.run_id for result in results] == [drill.run_id for drill in started]
    assert verdicts(results) == [("cached_rate", True), ("fixed_rate", False)]


@pytest.mark.parametrize(
    ("target", "given", "error", "words"),
    [
        ("order.charge", {}, InputError, "is a write"),
        ("order.label", {"approval": True}, InputError, "charge, a write.*give a value for 'charge'"),
        ("order.label", {"charge": 1}, InputError, "approval, a signal"),
        ("order.label", {"chrage": 1}, InputError, "the nearest is 'charge'"),
        ("order.slip", {}, InputError, "reserve, a write"),
        ("order.slip", {"reserve": [1]}, InputError, "is a map"),
        ("order.reserve", {}, InputError, "has no fallback"),
        ("order.lable", {}, NotFoundError, "the nearest is 'label'"),
        ("order", {}, NotFoundError, "write FLOW.STEP"),
        ("quote.rate", {}, InputError, "the input of quote"),
    ],
)
def test_a_drill_that_cannot_be_held_is_refused(target, given, error, words):
    with pytest.raises(error, match=words):
        app.drills.run(target, [1], given=given)
