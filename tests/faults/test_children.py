"""A worker's child that dies, resists or is slow, while the worker lives."""

import os
import signal
import time

import psutil
import pytest

from tests.faults import flows
from tests.faults.flows import TARGET, app  # noqa: F401
from tests.support.cluster import is_running
from tests.support.journal import entries, seen, switch_on, until

PROCESSES = 3


@pytest.fixture(autouse=True)
def whole_pool(cluster):
    """After each test every slot is back, and Celery has had nothing to say about a lost task."""
    yield
    worker = cluster.workers[0]
    until(lambda: sum(map(is_running, worker.children())) == PROCESSES)
    assert "WorkerLostError" not in worker.log


@pytest.mark.parametrize("job", [flows.held, flows.held_async])
def test_a_killed_childs_step_starts_elsewhere_within_two_seconds(job):
    run = job.submit()
    first = seen(run, "call")
    killed_at = time.time()
    os.kill(first["pid"], signal.SIGKILL)
    second = seen(run, "call", 2)
    assert second["at"] - killed_at < 2
    switch_on(run, "go")
    report = run.wait(30)
    assert (report.status, report.value) == ("COMPLETED", second["pid"])
    assert report.steps[job.name].history()[0].error.kind == "crash"


def test_the_third_crash_is_final_and_leaves_a_letter_that_replays():
    run = flows.crashes.submit()
    assert run.wait(30).status == "FAILED"
    assert len(entries(run)) == 3
    (letter,) = app.dead_letters.list(flow="crashes")
    assert (letter.run_id, letter.error.kind) == (run.id, "crash")
    assert app.dead_letters.replay(letter.id).wait(30).status == "FAILED"
    assert len(entries(run)) == 6


def test_jobs_that_shared_a_process_with_a_crash_run_again_alone_and_are_not_charged():
    runs = flows.neighbour.submit_many([False] * 3 + [True] + [False] * 3)
    reports = [run.wait(30) for run in runs]
    guilty = reports.pop(3).steps["neighbour"]
    assert (guilty.status, guilty.error.kind, guilty.attempts) == ("FAILED_FINAL", "crash", 3)
    assert len({entries(run)[0]["pid"] for run in runs}) == 1
    assert [(report.value, report.steps["neighbour"].attempts) for report in reports] == [("fine", 1)] * 6


def test_an_item_that_crashes_fails_alone():
    run = flows.batch.submit([0, 1, 2, -1, *range(14)])
    report = run.wait(30)
    assert (report.status, report.value) == ("PARTIAL", ["ok"] * 3 + ["crash"] + ["ok"] * 14)
    assert sum(entry["key"] == 3 for entry in entries(run)) == 4  # once in company, and three times alone


def test_steps_that_resist_their_timeout_are_killed(cluster):
    jobs = [flows.resists, flows.resists_with_the_gil, flows.resists_async, flows.resists_on_the_loop]
    exits_logged = cluster.workers[0].log.count("exited with")
    for job, kind in [*((job, "timeout") for job in jobs), (flows.write_resists, "uncertain")]:
        run = job.submit()
        error = run.wait(30).steps[job.name].error
        assert (error.kind, error.type) == (kind, "StepKilled"), job.name
        (call,) = entries(run)
        until(lambda: not psutil.pid_exists(call["pid"]))  # noqa: B023
    assert cluster.workers[0].log.count("exited with") == exits_logged


def test_a_kill_costs_the_steps_beside_it_nothing_and_every_slot_comes_back():
    bystander = flows.held_async.submit()
    seen(bystander, "call")
    for run in flows.resists_async.submit_many([{}] * PROCESSES):
        assert run.wait(30).status == "FAILED"
    switch_on(bystander, "go")
    assert bystander.wait(30).steps["held_async"].attempts == 1
    runs = [flows.held.submit() for _ in range(PROCESSES)]
    for run in runs:
        seen(run, "call")
    for run in runs:
        switch_on(run, "go")
        assert run.wait(30).status == "COMPLETED"


@pytest.mark.parametrize("job", [flows.mostly_quick, flows.mostly_quick_async])
def test_held_work_is_never_stuck_behind_slow_work(job):
    for _ in range(3):  # so that the step is known to be cheap, and is held
        for run in job.submit_many(["unrecorded"] * 50):
            run.wait(30)
    slow, *behind = job.submit_many(["slow", *["quick"] * 20])
    began = seen(slow, "call")["at"]
    later = [job.submit("quick") for _ in range(PROCESSES * 2) if not time.sleep(0.02)]
    for run in (*behind, *later):
        assert run.wait(30).steps[job.name].attempts == 1
        (call,) = entries(run)
        assert call["at"] - began < 3  # sooner than a lost message is sent again; the benchmark measures the 250 ms
    switch_on(slow, "go")
    assert slow.wait(30).status == "COMPLETED"
    assert len(entries(slow)) == 1
