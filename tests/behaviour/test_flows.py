"""Flows that succeed: edges, maps, branches, values and the clients."""

import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from onward import (
    App,
    InputError,
    KeyConflictError,
    NotFoundError,
    NoValueError,
    Outcome,
    context,
    each,
    gathered,
    maybe,
    needs,
    one_of,
)
from onward.client.report import snapshot_of
from tests.support.cluster import attach
from tests.support.journal import entries, events, record, seen, switch_on, wait_at

app = App("flows")
pytestmark = pytest.mark.usefixtures("cluster")


class Line(BaseModel):
    price: Decimal
    day: date


@app.job()
def add(a: int, b: int = 10) -> int:
    record()
    return a + b


@app.job()
async def echo(line: Line) -> Line:
    return line


@app.job()
def length(text: str) -> int:
    return len(text)


@app.job()
def held() -> None:
    record()
    wait_at("go")


@app.job()
def own_loop() -> int:
    return asyncio.run(asyncio.sleep(0, 7))


diamond = app.flow("diamond", input=int, output=str)


@diamond.step()
def top(n: int = diamond.input) -> int:
    return n + 1


@diamond.step()
async def left(n: int = needs(top)) -> int:
    return n * 2


@diamond.step(queue="slow")
def right(n: int = needs(top)) -> None:
    return None


@diamond.result()
def bottom(a: int = needs(left, trusted=True), b: Outcome[None] = maybe(right)) -> str:
    marks = context().inputs
    return f"{a} {b.ok} {b.value} {marks['left'].status} {marks['right'].trusted}"


squares = app.flow("squares", input=list[int], output=list[str])


@squares.map(key=lambda n: f"n{n}")
def square(n: int = each(squares.input)) -> int:
    return n * n


@squares.step()
def size(every: list[int] = squares.input) -> int:
    return len(every)


@squares.map()
async def label(n: int = each(square), count: int = needs(size)) -> str:
    return f"{context().key}={n}/{count}"


@squares.result()
def labels(found: list[str] = needs(label)) -> list[str]:
    return found


stream = app.flow("stream", input=list[int], output=int)


@stream.map()
def first(n: int = each(stream.input)) -> int:
    if n == 0:
        wait_at("go")
    return n


@stream.map()
def second(n: int = each(first)) -> int:
    record()
    return n


@stream.result()
def total(found: list[Outcome[int]] = gathered(second)) -> int:
    return sum(one.value for one in found)


narrow = app.flow("narrow", input=int, output=int)


@narrow.step()
def numbers(count: int = narrow.input) -> list[int]:
    return list(range(count))


@narrow.map(concurrency=2)
async def busy(n: int = each(numbers)) -> int:
    record("in")
    await asyncio.sleep(0.01)
    record("out")
    return n


@narrow.result()
def count(found: list[int] = needs(busy)) -> int:
    return len(found)


fork = app.flow("fork", input=int, output=str)


@fork.step(when=lambda n=fork.input: n > 0)
def positive() -> str:
    record()
    return "positive"


@fork.step(when=lambda n=fork.input: n < 0)
def negative() -> str:
    record()
    return "negative"


@fork.step()
def loud(word: str = needs(negative)) -> str:
    record()
    return word.upper()


@fork.result()
def sign(word: str = one_of(positive, loud)) -> str:
    return word


long = app.flow("long", input=int, output=int)


def _chain(length):
    edge = long.input
    for index in range(length):

        def link(n: int = edge) -> int:
            return n + 1

        edge = needs((long.result if index == length - 1 else long.step)(name=f"link{index}")(link))


_chain(1000)

broad = app.flow("broad", input=int, output=int)


def _branch(index):
    @broad.step(name=f"branch{index}")
    def branch(n: int = broad.input) -> int:
        return n + index

    return branch


def _join(**found):
    return sum(found.values())


def _declare_broad():
    import inspect

    kind = inspect.Parameter.KEYWORD_ONLY
    edges = [inspect.Parameter(f"b{i}", kind, default=needs(_branch(i)), annotation=int) for i in range(300)]
    _join.__signature__ = inspect.Signature(edges, return_annotation=int)
    _join.__annotations__ = {"return": int}
    broad.result(name="join")(_join)


_declare_broad()


def test_a_job_completes_with_a_trusted_value():
    report = add.submit(1, b=2).wait(10)
    assert (report.status, report.value, report.trusted) == ("COMPLETED", 3, True)
    assert (report.gaps, report.blockers, report.settled) == ([], [], True)
    step = report.steps["add"]
    assert (step.status, step.attempts, step.error, step.value) == ("SUCCESS", 1, None, 3)
    assert [attempt.decision for attempt in step.history()] == ["succeeded"]


def test_typed_values_come_back_equal():
    line = Line(price=Decimal("9.90"), day=date(2027, 1, 31))
    assert echo.submit(line).wait(10).value == line


def test_a_value_of_16_mib_passes():
    assert length.submit("x" * (16 << 20)).wait(60).value == 16 << 20


def test_a_sync_step_may_run_its_own_event_loop():
    assert own_loop.submit().wait(10).value == 7


def test_edges_carry_values_and_marks_across_queues():
    assert diamond.submit(1).wait(10).value == "4 True None SUCCESS True"


@pytest.mark.parametrize("size", [0, 1, 3, 9000])
def test_map_after_map_keeps_item_order_and_keys(size):
    report = squares.submit(list(range(size))).wait(60)
    assert report.value == [f"n{n}={n * n}/{size}" for n in range(size)]
    assert report.trusted
    assert [item.key for item in report.steps["square"].items(0, 2)] == ["n0", "n1"][:size]


def test_duplicate_item_keys_fail_the_map():
    report = squares.submit([2, 2]).wait(10)
    assert report.status == "FAILED"
    assert "two items have the key 'n2'" in report.steps["square"].error.message


def test_map_after_map_has_no_barrier():
    run = stream.submit([0, 1, 2])
    seen(run, "second", 2)
    assert run.report().steps["first"].status == "RUNNING"
    switch_on(run, "go")
    assert run.wait(10).value == 3


def test_a_map_keeps_to_its_concurrency():
    run = narrow.submit(20)
    assert run.wait(20).value == 20
    depth = deepest = 0
    for event in events(run):
        depth += 1 if event == "in" else -1
        deepest = max(deepest, depth)
    assert deepest == 2


@pytest.mark.parametrize(
    ("n", "value", "called"), [(1, "positive", ["positive"]), (-1, "NEGATIVE", ["negative", "loud"])]
)
def test_only_the_taken_branch_runs_and_leaves_no_gap(n, value, called):
    run = fork.submit(n)
    report = run.wait(10)
    assert (report.status, report.value, report.gaps, report.trusted) == ("COMPLETED", value, [], True)
    assert events(run) == called
    assert {step.status for step in report.steps.values() if step.name not in (*called, "sign")} == {"NOT_TAKEN"}


def test_a_result_that_is_not_taken_has_no_value():
    report = fork.submit(0).wait(10)
    assert (report.status, report.steps["sign"].status) == ("COMPLETED", "NOT_TAKEN")
    with pytest.raises(NoValueError):
        _ = report.value


def test_a_long_chain_and_a_broad_join():
    assert long.submit(0).wait(60).value == 1000
    assert broad.submit(1).wait(60).value == 300 + sum(range(300))


def test_the_same_key_and_input_give_the_same_run():
    run = add.options(key="sum é 1").submit(1, 10)
    assert add.options(key="sum é 1").submit(b=10, a=1) == run
    assert add.options(key="sum é 1").submit(1) == run
    run.wait(10)
    assert add.options(key="sum é 1").submit(1, 10) == run
    assert events(run) == ["add"]
    with pytest.raises(KeyConflictError, match=run.id):
        add.options(key="sum é 1").submit(2)


def test_submit_many_takes_values_mappings_and_keys():
    assert [run.wait(20).value for run in length.submit_many(["a" * n for n in range(1200)])] == list(range(1200))
    runs = add.submit_many([{"a": 1}, (2, 3), {"a": 1}], key=repr)
    assert [run.wait(10).value for run in runs] == [11, 5, 11]
    assert runs[0] == runs[2]


def test_bad_input_stores_nothing(cluster):
    before = set(cluster.redis.scan_iter("flows:run:*"))
    with pytest.raises(InputError, match="a"):
        add.submit("one")
    with pytest.raises(InputError, match=r"input 1: .*nothing was submitted"):
        length.submit_many(["fine", 5])
    assert set(cluster.redis.scan_iter("flows:run:*")) == before


def test_submit_by_name_needs_none_of_the_code(cluster):
    stranger = App("flows")
    attach(stranger, cluster.url)
    assert stranger.submit("add", {"a": 1}).wait(10).value == 11
    assert stranger.submit("length", "abc").wait(10).value == 3
    assert stranger.submit("squares", [2]).wait(10).value == ["n2=4/1"]
    line = {"price": "1.5", "day": "2027-01-01"}
    assert stranger.submit("echo", {"line": line}).wait(10).value == line
    with pytest.raises(InputError, match="day"):
        stranger.submit("echo", {"line": line | {"day": "soon"}})
    with pytest.raises(NotFoundError, match="the nearest is 'squares'"):
        stranger.submit("sqares", [])


def test_the_async_client():
    async def main():
        runs = await asyncio.gather(*(length.asubmit("a" * n) for n in range(300)))
        return [report.value for report in await asyncio.gather(*runs)]

    assert asyncio.run(main()) == list(range(300))


def test_wait_times_out_and_the_run_goes_on():
    run = held.submit()
    seen(run, "held")
    assert run.report().status == "RUNNING"
    with pytest.raises(TimeoutError):
        run.wait(0.05)
    switch_on(run, "go")
    assert app.run(run.id).wait(10).status == "COMPLETED"


def test_waiting_does_not_poll(cluster):
    run = held.submit()
    seen(run, "held")
    with cluster.redis.monitor() as monitor:
        threading.Timer(1, switch_on, (run, "go")).start()
        run.wait(10)
        cluster.redis.echo("done")
        reads = 0
        while (command := monitor.next_command()["command"]) != "ECHO done":
            reads += "_read " in command and run.id in command
    assert reads <= 3


def test_an_unknown_run_is_named():
    with pytest.raises(NotFoundError, match="nope"):
        app.run("nope").wait(5)


def test_threads_and_forks_submit_and_wait():
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: add.submit(n).wait(20).value, range(64))) == list(range(10, 74))
    if (pid := os.fork()) == 0:
        try:
            os._exit(int(any(add.submit(n).wait(20).value != n + 10 for n in range(20))))
        finally:
            os._exit(2)
    assert [add.submit(n, 0).wait(20).value for n in range(20)] == list(range(20))
    assert os.waitpid(pid, 0)[1] == 0


def test_delay_and_at_hold_a_run_until_its_time():
    start = time.time()
    delayed = add.options(delay=0.4).submit(1)
    timed = add.options(at=datetime.now(UTC) + timedelta(seconds=0.4)).submit(1)
    report = delayed.report()
    assert report.status == "PENDING"
    assert report.steps["add"].waiting.startswith("starts at")
    for run in (delayed, timed):
        run.wait(10)
        assert entries(run)[0]["at"] >= start + 0.39


def test_keys_and_priorities_may_be_numbers():
    run = add.options(key=17, priority=0).submit(1)
    assert add.options(key="17").submit(1) == run
    assert snapshot_of(run.wait(10)).head.priority == "high"
    with pytest.raises(InputError, match=r"0 \(first\) to 9"):
        add.options(priority=10)


def test_async_calls_one_after_another():
    async def main():
        return [(await (await length.asubmit("a" * n))).value for n in range(20)]

    assert asyncio.run(main()) == list(range(20))
