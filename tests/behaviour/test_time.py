"""Timeouts, deadlines, fail_fast and cancels."""

import time

import pytest

from onward import App, Outcome, Retry, context, maybe, needs
from tests.support.journal import entries, events, record, seen, switch_on, until
from tests.support.script import ONCE, Script, aact, act, calls, play, settle, shown, statuses, topics

app = App("time")
pytestmark = pytest.mark.usefixtures("cluster")
BRIEF = {"timeout": 0.2, "kill_after": 20, "retry": Retry(1, backoff=0)}


@app.job(**BRIEF, name="slow")
def slow_sync(script: Script) -> str:
    return act(script, "primary")


@app.job(**BRIEF)
async def slow_async(script: Script) -> str:
    return await aact(script, "primary")


@slow_sync.fallback()
@slow_async.fallback()
def instead() -> str:
    return "fallback"


@app.job(retry=Retry(1, backoff=3600, max_backoff=3600), name="long")
def long_sync(script: Script) -> str:
    return act(script, "done")


@app.job()
async def long_async(script: Script) -> str:
    return await aact(script, "done")


@app.job()
def careless() -> None:
    record()
    try:
        while True:
            try:
                time.sleep(0.005)
            except Exception:
                record("swallowed")
    finally:
        record("finally", cancelled=context().cancelled)


bounded = app.flow("bounded", input=Script, output=str, timeout=2)


@bounded.step()
def hold(script: Script = bounded.input) -> str:
    return act(script, "held")


@hold.undo()
def let_go(_value: str, script: Script = bounded.input) -> None:
    act(script, remaining=context().remaining)


@bounded.step(retry=Retry(1, backoff=60))
def work(_held: str = needs(hold), script: Script = bounded.input) -> str:
    return act(script, "worked", remaining=context().remaining)


@bounded.result(queue="last")
def finish(value: str = needs(work)) -> str:
    return value


joined = app.flow("joined", input=Script, output=str)


@joined.step()
def before(script: Script = joined.input) -> str:
    return act(script, "before")


@joined.step()
async def must(_ready: str = needs(before), script: Script = joined.input) -> str:
    return await aact(script, "must")


@joined.step()
def extra(_ready: str = needs(before), script: Script = joined.input) -> str:
    return act(script, "extra")


@extra.fallback()
def spare(script: Script = joined.input) -> str:
    return act(script, "spare")


@joined.step(timeout=0.2, retry=ONCE, default="usual")
async def brief(_ready: str = needs(before), script: Script = joined.input) -> str:
    return await aact(script, "brief")


@joined.step(effect=True, on_final_failure="skip")
async def log(_ready: str = needs(before), script: Script = joined.input) -> str:
    return await aact(script, "logged")


@joined.result(deadline=1.5)
def join(
    _ready: str = needs(before),
    a: str = needs(must),
    b: Outcome[str] = maybe(extra),
    c: str = needs(brief),
    d: Outcome[str] = maybe(log),
) -> str:
    record()
    return f"{a} {shown(b)} {c} {shown(d)}"


shared = app.flow("shared", input=Script, output=str)


@shared.step()
def source(script: Script = shared.input) -> str:
    return act(script, "source")


@shared.step(deadline=0.1)
def impatient(value: Outcome[str] = maybe(source)) -> str:
    record()
    return shown(value)


@shared.result()
def patient(a: str = needs(impatient), b: str = needs(source)) -> str:
    return f"{a} {b}"


def fork(name, **options):
    flow = app.flow(name, input=Script, output=str, **options)

    @flow.step()
    async def left(script: Script = flow.input) -> str:
        return await aact(script, "left")

    @flow.step()
    def right(script: Script = flow.input) -> str:
        return act(script, "right")

    @flow.step()
    async def optional(script: Script = flow.input) -> str:
        return await aact(script, "optional")

    @flow.result()
    def end(a: str = needs(left), b: str = needs(right), c: Outcome[str] = maybe(optional)) -> str:
        return f"{a} {b} {shown(c)}"

    return flow


hasty, thorough = fork("hasty", fail_fast=True), fork("thorough")


@pytest.mark.parametrize("job", [slow_sync, slow_async], ids=["sync", "async"])
@pytest.mark.parametrize("manner", ["hang", "swallow"])
def test_a_step_that_outlasts_its_timeout_is_stopped_and_its_late_value_never_counts(job, manner):
    run, report = play(job, {job.name: manner})
    step = report.steps[job.name]
    assert (report.status, report.value, step.error.kind) == ("COMPLETED_WITH_DEGRADATION", "fallback", "timeout")
    assert events(run) == [job.name, f"{job.name} stopped"] * 2


def test_a_step_gets_no_more_time_than_the_run_has_and_an_undo_has_its_own_clock():
    run, report = play(bounded, work="hang,ok")
    assert (report.status, report.blockers, report.steps["work"].error.kind) == ("FAILED", ["work"], "timeout")
    assert seen(run, "work")["remaining"] <= 2 < seen(run, "hold.undo")["remaining"]
    assert [step for step, _ in topics(app, run)] == ["work"]
    seen(run, "work stopped")
    assert settle(run.replay()).value == "worked"


def test_a_retry_that_cannot_come_in_time_is_not_waited_for():
    run, report = play(bounded, work="transient")
    assert (report.steps["work"].error.kind, topics(app, run)) == ("transient", [("work", "failed")])


def test_a_run_whose_step_never_starts_fails_when_its_time_is_up():
    app.policy.pause("queue", "last")
    run, report = play(bounded)
    app.policy.resume("queue", "last")
    assert (report.status, report.blockers, topics(app, run)) == ("FAILED", ["finish"], [("finish", "timeout")])
    assert statuses(report) == {"hold": "UNDONE", "work": "SUCCESS", "finish": "CANCELLED"}


def test_a_late_branch_is_a_timeout_that_really_stops_with_no_fallback():
    run, report = play(joined, extra="hang,ok")
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "must <timeout> brief logged", ["extra"])
    assert (report.steps["extra"].status, report.steps["extra"].error.kind) == ("CANCELLED", "timeout")
    seen(run, "extra stopped")
    assert (calls(run, "extra"), calls(run, "extra.fallback0")) == (1, 0)
    report = settle(run.replay())
    assert (report.status, report.value, calls(run, "must")) == ("COMPLETED", "must extra brief logged", 1)


def test_a_late_branch_that_is_needed_fails_the_run():
    run, report = play(joined, must="hang,ok")
    assert (report.status, report.blockers, calls(run, "join")) == ("FAILED", ["must"], 0)
    assert topics(app, run) == [("must", "failed")]
    assert settle(run.replay()).status == "COMPLETED"


def test_the_clock_starts_with_the_branches_and_one_branchs_timeout_stops_no_other():
    run = joined.submit({"before": "wait", "brief": "hang", "extra": "wait"})
    began = seen(run, "before")["at"]
    until(lambda: time.time() > began + 1.6)
    switch_on(run, "before")
    seen(run, "brief stopped")
    switch_on(run, "extra")
    report = settle(run)
    assert (report.value, report.gaps) == ("must extra usual logged", ["brief"])


def test_a_late_write_finishes_and_is_reported_as_applied():
    run = joined.submit({"log": "wait"})
    seen(run, "join")
    switch_on(run, "log")
    report = settle(run)
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "must extra brief <timeout>", ["log"])
    assert (report.steps["log"].status, report.steps["log"].value) == ("SUCCESS", "logged")
    report = settle(run.replay())
    assert (report.status, report.value, calls(run, "log")) == ("COMPLETED", "must extra brief logged", 1)


def test_a_late_branch_goes_on_for_a_step_that_still_awaits_it():
    run = shared.submit({"source": "wait"})
    seen(run, "impatient")
    switch_on(run, "source")
    report = settle(run)
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "<timeout> source", ["source"])


def test_fail_fast_stops_the_other_branches_once_the_run_is_lost():
    run = hasty.submit({"left": "wait+final", "right": "hang"})
    seen(run, "right")
    switch_on(run, "left")
    report = settle(run)
    assert (report.status, report.blockers, report.steps["right"].status) == ("FAILED", ["left"], "CANCELLED")
    assert topics(app, run) == [("left", "failed")]
    seen(run, "right stopped")
    assert play(hasty, optional="final")[1].value == "left right <final>"


def test_otherwise_the_other_branches_finish_and_a_replay_keeps_their_work():
    run = thorough.submit({"left": "final,ok", "right": "wait"})
    until(lambda: run.report().steps["left"].status == "FAILED_FINAL")
    assert run.report().status == "RUNNING"
    switch_on(run, "right")
    assert settle(run).steps["right"].status == "SUCCESS"
    assert (settle(run.replay()).status, calls(run, "right")) == ("COMPLETED", 1)


@pytest.mark.parametrize("job", [long_sync, long_async], ids=["sync", "async"])
@pytest.mark.parametrize("manner", ["hang", "swallow"])
def test_a_cancel_reaches_a_running_step_and_no_late_result_changes_it(job, manner):
    run = job.submit({job.name: f"{manner},ok"})
    seen(run, job.name)
    assert run.cancel() and not run.cancel()
    seen(run, f"{job.name} stopped")
    assert play(job)[1].status == "COMPLETED"
    report = settle(run)
    assert (report.status, report.has_value, statuses(report)) == ("CANCELLED", False, {job.name: "CANCELLED"})
    assert not topics(app, run)
    assert settle(run.replay()).value == "done"


def test_a_cancel_runs_finally_blocks_and_passes_through_except_exception():
    run = careless.submit()
    seen(run, "careless")
    run.cancel()
    assert seen(run, "finally")["cancelled"]
    assert events(run) == ["careless", "finally"]


def test_a_cancel_reaches_queued_delayed_and_retrying_steps():
    retrying = long_sync.submit({"long": "transient"})
    until(lambda: retrying.report().steps["long"].status == "FAILED_RETRYABLE")
    app.policy.pause("flow", "long")
    queued, delayed = long_sync.submit({}), long_sync.options(delay=0.05).submit({})
    for run in (retrying, queued, delayed):
        assert run.cancel()
        assert (run.report().status, run.report().settled) == ("CANCELLED", True)
    app.policy.resume("flow", "long")
    settle(long_sync.options(delay=0.1).submit({}))
    assert [len(entries(run)) for run in (retrying, queued, delayed)] == [1, 0, 0]


def test_a_run_that_has_ended_cannot_be_cancelled():
    run, _ = play(long_sync)
    assert (run.cancel(), run.report().status) == (False, "COMPLETED")
