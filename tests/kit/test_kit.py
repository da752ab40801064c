"""The test kit: forcing, virtual time, and leaving the app as it was."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from onward import (
    NOTHING,
    App,
    Breaker,
    InputError,
    Limit,
    NotFoundError,
    Nothing,
    Outcome,
    ResourceError,
    Retry,
    context,
    each,
    gathered,
    maybe,
    needs,
)
from onward.testing import Kit

app = App("kit")
charges = {}


@pytest.fixture
def kit():
    charges.clear()
    with Kit(app) as entered:
        yield entered


@app.job(retry=Retry(3, backoff=3600, max_backoff=3600))
def double(n: int) -> int:
    return 2 * n


@app.job()
def thread_name() -> str:
    return threading.current_thread().name


@app.job(timeout=0.05, retry=Retry(0))
def sleeper() -> None:
    time.sleep(60)


@app.job(timeout=0.05, retry=Retry(0))
async def async_sleeper() -> None:
    await asyncio.sleep(60)


@app.job()
def delegate(n: int) -> int:
    return double.submit(n).wait().value


@app.job()
async def async_delegate(n: int) -> int:
    return (await (await double.asubmit(n))).value


@app.job(limit=Limit(rate="1/s"))
def paced(n: int) -> int:
    return n


@app.job(limit=Limit(concurrency=1))
def single(n: int) -> int:
    return n


@app.job(breaker=Breaker(failures=2, reset_after=60), retry=Retry(0))
def guarded() -> str:
    return "primary"


@guarded.fallback()
def unguarded() -> str:
    return "fallback"


@app.job()
def interrupted() -> None:
    raise KeyboardInterrupt


answer = app.flow("answer", input=int, output=str, timeout=30)


@answer.step(timeout=3, retry=Retry(0))
def stock(n: int = answer.input) -> int:
    return n


@stock.fallback()
def cached_stock() -> int:
    return -1


@answer.step(timeout=20)
async def delivery() -> str:
    return "monday"


@answer.result(deadline=10)
def reply(count: int = needs(stock), day: Outcome[str] = maybe(delivery)) -> str:
    return f"{count} {day.value if day.ok else day.error.kind}"


prices = app.flow("prices", input=list[str], output=list[int | None])


@prices.map(key=lambda shop: shop)
async def price(shop: str = each(prices.input)) -> int:
    return len(shop)


@prices.result(deadline=100)
def listed(found: list[Outcome[int]] = gathered(price)) -> list[int | None]:
    return [one.value if one.ok else None for one in found]


order = app.flow("order", input=int, output=str)
approval = order.signal("approval", bool, timeout=timedelta(days=3))


@order.step()
def charge(amount: int = order.input) -> int:
    charges[context().idempotency_key] = amount
    return amount


@charge.reconcile()
def find_charge() -> int | Nothing:
    return charges.get(context().idempotency_key, NOTHING)


@charge.undo()
def refund(amount: int) -> None:
    del charges[context().idempotency_key]


@order.child(double)
def points(amount: int = needs(charge)) -> int:
    return amount


@order.result()
def ship(earned: int = needs(points), approved: bool = needs(approval)) -> str:
    return f"{earned} {approved}"


draft = app.flow("draft", input=None, output=str)


@draft.step()
def text() -> str:
    return "whole"


@text.compensate()
def repair() -> str:
    return f"{context().partial} repaired"


@draft.result()
def page(body: str = needs(text)) -> str:
    return body.upper()


def test_handlers_run_in_the_tests_own_thread(kit):
    assert thread_name.submit().wait().value == threading.current_thread().name
    assert answer.submit(4).wait().value == "4 monday"


def test_hours_of_backoff_pass_in_virtual_time(kit):
    kit.fail(double, "transient", times=3)
    began = kit.now
    report = double.submit(4).wait()
    assert (report.value, report.steps["double"].attempts) == (8, 4)
    assert timedelta(hours=1.5) <= kit.now - began <= timedelta(hours=3, seconds=1)
    assert [call.forced for call in kit.calls(double)] == [True, True, True, False]


def test_attempts_are_counted_for_each_run(kit):
    kit.fail("double", "transient", times=1)
    assert [run.wait().steps["double"].attempts for run in double.submit_many([1, 2])] == [2, 2]


@pytest.mark.parametrize(
    ("kind", "attempts"),
    [("transient", 4), ("resource", 4), ("timeout", 4), ("final", 1), ("gap", 1), ("crash", 3)],
)
def test_each_kind_of_failure_takes_its_own_way_down(kit, kind, attempts):
    kit.fail(double, kind)
    report = double.submit(1).wait()
    step = report.steps["double"]
    assert (report.status, step.error.kind, step.attempts) == ("FAILED", kind, attempts)


def test_an_exception_is_classified_as_in_a_worker(kit):
    kit.fail(double, ResourceError(retry_after=timedelta(days=2)), times=1)
    kit.fail(double, ConnectionResetError("gone"), times=1)
    began = kit.now
    history = double.submit(1).wait().steps["double"].history()
    assert [attempt.error and attempt.error.kind for attempt in history] == ["resource", "transient", None]
    assert kit.now - began > timedelta(days=2)


def test_a_forced_value_must_pass_the_schema(kit):
    kit.returns(stock, 7)
    assert answer.submit(1).wait().value == "7 monday"
    kit.returns(stock, "many")
    report = answer.submit(1).wait()
    assert (report.value, report.steps["stock"].error.type) == ("-1 monday", "InputError")


def test_a_timeout_takes_its_time_and_holds_up_no_other_branch(kit):
    kit.time_out(stock)
    began = kit.now
    report = answer.submit(1).wait()
    assert (report.status, report.value) == ("COMPLETED_WITH_DEGRADATION", "-1 monday")
    assert kit.now - began == timedelta(seconds=3)


def test_a_deadline_passes_while_a_branch_hangs(kit):
    kit.time_out(delivery)
    began = kit.now
    report = answer.submit(1).wait()
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "1 timeout", ["delivery"])
    assert kit.now - began == timedelta(seconds=10)


@pytest.mark.parametrize(("seconds", "value"), [(9.9, "1 friday"), (10.1, "1 timeout")])
def test_a_slow_answer_counts_only_before_the_deadline(kit, seconds, value):
    kit.returns(delivery, "friday", after=seconds)
    assert answer.submit(1).wait().value == value


def test_a_fallback_is_forced_by_its_function_or_its_role(kit):
    kit.fail(stock)
    kit.returns(cached_stock, 5)
    assert answer.submit(1).wait().value == "5 monday"
    kit.fail("answer.stock", role="fallback")
    assert answer.submit(1).wait().blockers == ["stock"]


@pytest.mark.parametrize("kind", ["final", "crash", "timeout"])
def test_one_item_of_a_map_fails(kit, kind):
    kit.fail(price, kind, item="bb")
    report = prices.submit(["a", "bb", "ccc"]).wait(settled=True)
    assert (report.status, report.value) == ("PARTIAL", [1, None, 3])


@pytest.mark.parametrize("kind", ["uncertain", "crash", "timeout"])
@pytest.mark.parametrize("applied", [True, False])
def test_an_uncertain_write_is_reconciled(kit, kind, applied):
    kit.fail(charge, kind, times=1, applied=applied)
    run = order.submit(5)
    run.signal("approval", True)
    assert run.wait().value == "10 True"
    assert [call.role for call in kit.calls() if call.step == "charge"] == ["run", "reconcile"] + ["run"] * (
        not applied
    )
    assert list(charges.values()) == [5]


def test_a_signal_is_awaited_for_as_long_as_the_test_lets_pass(kit):
    run = order.submit(5)
    with pytest.raises(TimeoutError, match="WAITING after 60 s of virtual time: approval waits for its signal"):
        run.wait(60)
    kit.advance(timedelta(days=2))
    assert run.report().status == "WAITING"
    assert run.wait(settled=True).blockers == ["approval"]
    assert charges == {}


def test_cancel_undoes_a_write(kit):
    run = order.submit(5)
    kit.advance()
    assert list(charges.values()) == [5]
    run.cancel()
    assert (run.wait(settled=True).status, charges) == ("CANCELLED", {})


def test_a_dead_letter_is_replayed_once_the_fault_is_gone(kit):
    kit.fail(double)
    run = double.submit(2)
    assert run.wait().status == "FAILED"
    kit.restore(double)
    (letter,) = app.dead_letters.list()
    assert app.dead_letters.replay(letter.id).wait().value == 4


def test_a_draft_is_read_and_then_repaired(kit):
    kit.fail(text, partial="half")
    report = draft.submit(None).wait(settled=True)
    assert (report.status, report.value) == ("COMPLETED_WITH_COMPENSATION", "HALF REPAIRED")
    assert kit.calls(page)[-1].arguments == {"body": "half repaired"}


def test_a_delayed_run_starts_on_the_millisecond(kit):
    run = double.options(delay=timedelta(days=30)).submit(1)
    kit.advance(timedelta(days=30) - timedelta(milliseconds=1))
    assert run.report().status == "PENDING"
    kit.advance(0.001)
    kit.advance(timedelta(days=400))
    assert run.report().value == 2


def test_priorities_order_the_work(kit):
    for n, priority in enumerate(["low", "normal", "high"]):
        double.options(priority=priority).submit(n)
    kit.advance()
    assert [call.arguments["n"] for call in kit.calls()] == [2, 1, 0]


def test_limits_and_breakers_follow_virtual_time(kit):
    began = kit.now
    assert [run.wait().value for run in paced.submit_many(range(5))] == [0, 1, 2, 3, 4]
    assert (kit.now - began).seconds == 4

    began = kit.now
    kit.returns(single, 0, after=10)
    for run in single.submit_many(range(3)):
        run.wait()
    assert kit.now - began == timedelta(seconds=30)

    kit.fail(guarded, "transient")
    assert [guarded.submit().wait().value for _ in range(3)] == ["fallback"] * 3
    assert len(kit.calls(guarded)) == 2
    kit.restore()
    kit.advance(60)
    assert guarded.submit().wait().value == "primary"


def test_a_drill_runs_in_the_kit_long_after_its_start(kit):
    kit.advance(timedelta(days=7))
    assert app.drills.run("answer.stock", 1)[0].passed
    kit.time_out(cached_stock)
    assert app.drills.run("answer.stock", 1, timeout=5)[0].reason == "no answer in 5 s"


def test_a_wait_that_could_never_end_raises(kit):
    app.policy.pause("flow", "double")
    run = double.submit(1)
    with pytest.raises(TimeoutError, match="nothing is due"):
        run.wait()
    app.policy.resume("flow", "double")
    assert run.wait().value == 2


@pytest.mark.parametrize("job", [sleeper, async_sleeper])
def test_a_handler_that_really_hangs_is_stopped(kit, job):
    assert job.submit().wait().steps[job.name].error.kind == "timeout"


@pytest.mark.parametrize("job", [delegate, async_delegate])
def test_a_handler_may_wait_for_another_run(kit, job):
    kit.fail(double, "transient", times=1)
    assert [run.wait().value for run in job.submit_many([1, 2])] == [2, 4]


def test_async_code_submits_and_awaits(kit):
    async def ask(n):
        return (await (await answer.asubmit(n))).value

    async def main():
        kit.advance(1)
        return [*await asyncio.gather(ask(1), ask(2)), answer.submit(3).wait().value]

    kit.fail(delivery, "transient", times=1)
    assert asyncio.run(main()) == ["1 monday", "2 monday", "3 monday"]


def test_threads_submit_and_wait(kit):
    kit.fail(double, "transient", times=1)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: double.submit(n).wait().value, range(12))) == list(range(0, 24, 2))


def test_ctrl_c_in_a_handler_reaches_the_test(kit):
    with pytest.raises(KeyboardInterrupt):
        interrupted.submit().wait()


@pytest.mark.parametrize(
    ("wish", "error", "words"),
    [
        (lambda kit: kit.fail("answer.stok"), NotFoundError, "the nearest is 'answer.stock'"),
        (lambda kit: kit.fail(stock, "transent"), InputError, "the nearest is 'transient'"),
        (lambda kit: kit.fail(stock, role="undo"), NotFoundError, "has no undo handler"),
        (lambda kit: kit.fail(stock, item=0), InputError, "not a map"),
        (lambda kit: kit.fail(stock, time=1), InputError, "the nearest is 'times'"),
        (lambda kit: kit.fail(stock, times=0), ValueError, "1 or more"),
        (lambda kit: kit.fail(approval), InputError, "is a signal"),
        (lambda kit: kit.fail(print), NotFoundError, "no step or handler"),
        (lambda kit: Kit(app).advance(), InputError, "not entered"),
        (lambda kit: Kit(answer), InputError, "takes the App"),
    ],
)
def test_a_wish_that_cannot_apply_is_refused(kit, wish, error, words):
    with pytest.raises(error, match=words):
        wish(kit)


def test_a_kit_starts_empty_and_gives_the_outer_one_back(kit):
    kit.returns(double, 0)
    outer = double.options(key="one").submit(1)
    with Kit(app):
        assert double.options(key="one").submit(2).wait().value == 4
    assert outer.wait().value == 0
