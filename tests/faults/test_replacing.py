"""Replacing a worker's processes by `--max-steps` and `--max-memory`."""

import os
from collections import Counter

import psutil
import pytest

from onward import App, DefinitionError, Outcome, each, gathered
from onward.client.report import state_of
from tests.support.cluster import is_running
from tests.support.journal import await_at, entries, folder, record, seen, switch_on, until

app = App("replacing")
leaked = []


@app.on_worker_stop
def note_stop():
    (folder() / f"stopped-{os.getpid()}").touch()


@app.job(effect=True)
def write(n: int) -> int:
    record("call")
    return os.getpid()


@app.job()
async def read(n: int) -> int:
    record("call")
    return os.getpid()


wide = app.flow("wide", input=list[int], output=list[int])


@wide.step()
def numbers(given: list[int] = wide.input) -> list[int]:
    return given


@wide.map()
def item(n: int = each(numbers)) -> int:
    record("call")
    return os.getpid()


@wide.result()
def pids(found: list[Outcome[int]] = gathered(item)) -> list[int]:
    return [outcome.value for outcome in found]


@app.job()
def leaks(mebibytes: int) -> int:
    leaked.append(b"x" * (mebibytes << 20))
    return os.getpid()


@app.job()
async def held() -> int:
    record("call")
    await await_at("go")
    return os.getpid()


def assert_quiet_stop(worker):
    assert worker.stop() == 0
    assert not any(word in worker.log for word in ("Traceback", "ERROR", "WARNING/")), worker.log


def test_no_process_runs_more_than_max_steps_and_no_step_is_charged_or_lost(own_cluster, pool):
    worker = own_cluster.start_worker(2, options=["--max-steps", "5"])
    runs = [*write.submit_many(range(20)), *read.submit_many(range(20))]
    mapped = wide.submit(list(range(12)))
    reports = [run.wait(60) for run in runs]
    steps = [step for report in reports for step in report.steps.values()]
    assert {(step.status, step.attempts, state_of(step).crashes) for step in steps} == {("SUCCESS", 1, 0)}
    assert {len(entries(run)) for run in runs} == {1}
    by_process = Counter([*(report.value for report in reports), *mapped.wait(60).value])
    assert (max(by_process.values()), len(entries(mapped))) == (5, 12)
    assert_quiet_stop(worker)
    assert all((folder() / f"stopped-{pid}").exists() for pid in by_process)


def test_a_process_that_grows_past_max_memory_is_replaced(own_cluster, pool):
    worker = own_cluster.start_worker(1, options=["--max-memory", "0.2G"])
    first, same, last, other = (leaks.submit(mebibytes).wait(30).value for mebibytes in (1, 1, 200, 1))
    assert first == same == last != other
    until(lambda: not is_running(first))
    assert psutil.Process(other).memory_info().rss < 200 << 20
    assert "has grown to" in worker.log
    assert_quiet_stop(worker)


def test_a_limit_below_the_apps_own_size_still_lets_work_go_on(own_cluster):
    own_cluster.start_worker(1, options=["--max-memory", "1"])
    assert len({run.wait(30).value for run in write.submit_many(range(3))}) > 1


@pytest.mark.parametrize("pool", ["async"])
def test_a_long_step_finishes_in_its_process_while_the_successor_works(own_cluster, pool):
    worker = own_cluster.start_worker(1, options=["--max-steps", "3"])
    long = held.submit()
    old = seen(long, "call")["pid"]
    assert len({run.wait(30).value for run in read.submit_many(range(10))}) > 3
    switch_on(long, "go")
    assert (long.wait(30).value, len(entries(long))) == (old, 1)
    until(lambda: not is_running(old) and len(worker.children()) == 1)
    assert_quiet_stop(worker)


@pytest.mark.parametrize("command", ["worker", "dev"])
def test_a_bad_limit_is_refused_by_its_name(own_cluster, command):
    for option, value in (("--max-steps", "0"), ("--max-memory", "lots"), ("--max-memory", "5K")):
        refusal = own_cluster.onward(command, option, value)
        assert (refusal.returncode, f"Invalid value for '{option}'" in refusal.stderr) == (2, True)


def test_serve_refuses_a_bad_limit():
    for option, value in (("max_steps", 0), ("max_steps", 1.5), ("max_memory", -1), ("max_memory", True)):
        with pytest.raises(DefinitionError, match=option):
            app.serve(**{option: value})
