"""Each rung of the ladder, each kind of failure, and the statuses that they lead to."""

import pytest
from pydantic import BaseModel, SecretStr

from onward import App, Kind, NoValueError, Outcome, Retry, context, maybe, needs
from tests.support.journal import entries, events, record, seen, switch_on, until
from tests.support.script import (
    ONCE,
    QUICK,
    Script,
    aact,
    act,
    calls,
    letters_of,
    play,
    settle,
    shown,
    statuses,
    topics,
)

app = App("ladder")
pytestmark = pytest.mark.usefixtures("cluster")


@app.job(retry=QUICK)
def job(script: Script) -> str:
    return act(script, "done")


@app.job(retry=Retry(1, backoff=3600, max_backoff=3600))
def patient(script: Script) -> str:
    return act(script, "done")


@app.job(retry=Retry(3, backoff=0.1, max_backoff=0.2))
async def backs_off(script: Script) -> str:
    return await aact(script, "done")


@app.job(retry=Retry(1, backoff=0, on=KeyError, never=lambda error: "peer" in str(error)))
def ruled(script: Script) -> str:
    return act(script, "done")


class Busy(Exception):
    pass


@app.classify
def busy_is_a_resource(error):
    return Kind.RESOURCE if isinstance(error, Busy) else None


@app.job(retry=Retry(1, backoff=0))
def always_busy() -> None:
    raise Busy


@app.job(retry=Retry(1, backoff=0, never=Busy))
def never_busy() -> None:
    raise Busy


class Login(BaseModel):
    user: str
    password: SecretStr


@app.job(retry=ONCE)
def log_in(login: Login) -> None:
    raise ValueError(f"{login.user} with {login.password.get_secret_value()} at redis://me:hunter2@db:6379/0")


backed = app.flow("backed", input=Script, output=str)


@backed.step(retry=QUICK)
def source(script: Script = backed.input) -> str:
    return act(script, "live")


@source.fallback(retry=QUICK)
async def cached(script: Script = backed.input) -> str:
    return await aact(script, "cached")


@source.fallback(queue="archive")
def archived(script: Script = backed.input) -> str:
    return act(script, "archived")


@backed.step()
def middle(value: str = needs(source)) -> str:
    marks = context().inputs["source"]
    return f"{value} {marks.status} {marks.trusted}"


@backed.result()
def end(value: str = needs(middle)) -> str:
    marks = context().inputs["middle"]
    return f"{value}, {marks.status} {marks.trusted}"


strict = app.flow("strict", input=Script, output=str)


@strict.step()
def quote(script: Script = strict.input) -> str:
    return act(script, "live")


@quote.fallback()
def old_quote() -> str:
    return "old"


@strict.result()
def trade(price: str = needs(quote, trusted=True)) -> str:
    record()
    return price


mixed = app.flow("mixed", input=Script, output=str)


@mixed.step()
def required(script: Script = mixed.input) -> str:
    return act(script, "required")


@mixed.step()
async def optional(script: Script = mixed.input) -> str:
    return await aact(script, "optional")


@mixed.step()
def follower(value: str = needs(optional), script: Script = mixed.input) -> str:
    return act(script, f"after {value}")


@mixed.step(default="usual")
def defaulted(script: Script = mixed.input) -> str:
    return act(script, "fresh")


@mixed.step(on_final_failure="abort")
def vital(script: Script = mixed.input) -> str:
    return act(script, "vital")


@mixed.step()
def unread(script: Script = mixed.input) -> str:
    return act(script, "unread")


@mixed.result()
def summary(
    a: str = needs(required),
    b: Outcome[str] = maybe(follower),
    c: str = needs(defaulted),
    d: Outcome[str] = maybe(defaulted),
    e: Outcome[str] = maybe(vital),
) -> str:
    record()
    return f"{a}, {shown(b)}, {c} {d.ok}"


@pytest.mark.parametrize(
    ("fault", "kind", "error_type", "attempts"),
    [
        ("transient", "transient", "TransientError", 3),
        ("reset", "transient", "ConnectionResetError", 3),
        ("timeout", "timeout", "TimeoutError", 3),
        ("final", "final", "FinalError", 1),
        ("bug", "final", "KeyError", 1),
        ("invalid", "final", "InputError", 1),
        ("gap", "gap", "GapError", 1),
        ("uncertain", "uncertain", "UncertainError", 1),
    ],
)
def test_the_kind_decides_whether_a_step_is_retried(fault, kind, error_type, attempts):
    run, report = play(job, job=fault)
    step = report.steps["job"]
    assert (report.status, step.status, report.blockers) == ("FAILED", "FAILED_FINAL", ["job"])
    assert (step.error.kind, step.error.type) == (kind, error_type)
    assert step.attempts == calls(run, "job") == attempts
    (letter,) = letters_of(app, run)
    assert (letter.step, letter.error.kind) == ("job", kind)
    with pytest.raises(NoValueError, match=error_type):
        _ = report.value


def test_a_retry_that_succeeds_is_a_trusted_success_with_a_history():
    run, report = play(job, job="transient,timeout,ok")
    step = report.steps["job"]
    assert (report.status, report.value, report.trusted, step.error) == ("COMPLETED", "done", True, None)
    assert [entry["attempt"] for entry in entries(run)] == [1, 2, 3]
    assert [one.error and one.error.kind for one in step.history()] == ["transient", "timeout", None]
    assert "TransientError: try again" in step.history()[0].error.traceback
    assert not letters_of(app, run)


def test_a_resource_is_retried_no_sooner_than_it_asks():
    run, report = play(job, job="resource,ok")
    first, second = entries(run)
    assert report.steps["job"].history()[0].error.kind == "resource"
    assert second["at"] - first["at"] >= 0.299


def test_backoff_doubles_up_to_its_ceiling_with_jitter():
    run, report = play(backs_off, backs_off="transient")
    history, times = report.steps["backs_off"].history(), [entry["at"] for entry in entries(run)]
    delays = [float(attempt.decision.split()[-2]) for attempt in history[:3]]
    for number, ceiling in enumerate([0.1, 0.2, 0.2]):
        assert ceiling / 2 <= delays[number] <= ceiling
        assert times[number + 1] - times[number] >= delays[number] - 0.002


def test_a_run_shows_pending_running_and_retryable():
    later = patient.options(delay=3600).submit({})
    assert (later.report().status, statuses(later.report())) == ("PENDING", {"patient": "PENDING"})
    run = patient.submit({"patient": "wait+transient"})
    seen(run, "patient")
    assert (run.report().status, statuses(run.report())) == ("RUNNING", {"patient": "RUNNING"})
    switch_on(run, "patient")
    until(lambda: statuses(run.report()) == {"patient": "FAILED_RETRYABLE"})
    assert (run.report().status, run.report().steps["patient"].error.kind) == ("RUNNING", "transient")
    assert later.cancel() and run.cancel()


def test_a_steps_own_rules_override_the_kinds():
    assert play(ruled, ruled="bug,ok")[1].value == "done"
    run, report = play(ruled, ruled="reset,ok")
    assert (report.status, calls(run, "ruled")) == ("FAILED", 1)


def test_an_apps_rule_applies_to_every_step_that_has_none_of_its_own():
    step = settle(always_busy.submit()).steps["always_busy"]
    assert (step.error.kind, step.attempts) == ("resource", 2)
    assert settle(never_busy.submit()).steps["never_busy"].attempts == 1


def test_secrets_appear_in_no_error_letter_or_log(cluster):
    run = log_in.submit(Login(user="ann", password=SecretStr("open-sesame")))
    error = settle(run).steps["log_in"].error
    for text in (error.message, error.traceback, repr(letters_of(app, run)), cluster.workers[0].log):
        assert "ann with" in text
        assert "open-sesame" not in text and "hunter2" not in text


def test_a_fallback_answers_after_the_retries_and_its_doubt_travels_down():
    run, report = play(backed, source="transient")
    assert events(run) == ["source"] * 3 + ["source.fallback0"]
    assert (report.status, report.trusted, report.gaps) == ("COMPLETED_WITH_DEGRADATION", False, [])
    assert report.value == "cached DEGRADED False, SUCCESS False"
    assert report.steps["source"].error.kind == "transient"
    assert play(backed)[1].value == "live SUCCESS True, SUCCESS True"


@pytest.mark.parametrize(("fault", "tries"), [("transient", 3), ("final", 1), ("invalid", 1), ("gap", 1)])
def test_fallbacks_are_tried_in_order_each_with_its_own_retries_and_the_steps_schema(fault, tries):
    run, report = play(backed, {"source": "final", "source.fallback0": fault})
    assert events(run) == ["source", *["source.fallback0"] * tries, "source.fallback1"]
    assert report.steps["source"].value == "archived"


def test_when_every_fallback_fails_the_run_fails_at_its_cause():
    run, report = play(backed, {"source": "bug", "source.fallback0": "gap", "source.fallback1": "gap"})
    assert statuses(report) == {"source": "FAILED_FINAL", "middle": "BLOCKED", "end": "BLOCKED"}
    assert (report.status, report.blockers, topics(app, run)) == ("FAILED", ["source"], [("source", "failed")])
    assert report.steps["source"].error.type == "KeyError"


def test_a_fallback_waits_on_its_own_queue():
    app.policy.pause("queue", "archive")
    run = backed.submit({"source": "final", "source.fallback0": "final"})
    until(lambda: run.report().steps["source"].waiting == "the queue archive is paused")
    assert play(backed, source="final")[1].steps["source"].value == "cached"
    assert not calls(run, "source.fallback1")
    app.policy.resume("queue", "archive")
    assert settle(run).steps["source"].value == "archived"


def test_an_edge_that_asks_for_trust_takes_no_fallback_value():
    run, report = play(strict, quote="final")
    assert (report.status, report.blockers) == ("FAILED", ["quote"])
    assert statuses(report) == {"quote": "DEGRADED", "trade": "BLOCKED"}
    assert not calls(run, "trade")
    run.replay()
    assert settle(run).status == "FAILED" and calls(run, "quote") == 2


def test_a_skipped_step_blocks_what_needs_it_and_is_a_gap_to_the_rest():
    run, report = play(mixed, optional="final")
    assert (report.status, report.value, report.trusted) == ("PARTIAL", "required, <final>, fresh True", False)
    assert report.gaps == report.faults == ["optional", "follower"]
    assert (report.steps["optional"].status, report.steps["follower"].status) == ("SKIPPED", "BLOCKED")
    assert not calls(run, "follower") and not letters_of(app, run)


def test_a_source_with_no_answer_is_a_gap_and_no_fault():
    _, report = play(mixed, optional="gap")
    assert (report.status, report.gaps, report.faults) == ("PARTIAL", ["optional", "follower"], [])


def test_a_default_feeds_consumers_and_still_counts_as_a_gap():
    _, report = play(mixed, defaulted="final")
    assert (report.status, report.gaps) == ("PARTIAL", ["defaulted"])
    assert report.value == "required, after optional, usual False"
    assert (report.steps["defaulted"].status, report.steps["defaulted"].value) == ("SKIPPED", "usual")


@pytest.mark.parametrize("name", ["required", "vital", "unread"])
def test_a_step_aborts_if_it_is_needed_says_so_or_has_no_consumer(name):
    run, report = play(mixed, {name: "final"})
    assert (report.status, report.blockers, report.has_value) == ("FAILED", [name], False)
    assert (report.steps[name].status, topics(app, run)) == ("FAILED_FINAL", [(name, "failed")])
    assert report.steps["follower"].status == "SUCCESS"
    assert calls(run, "summary") == (name == "unread")


def test_every_cause_is_a_blocker_with_a_letter_and_gaps_stay_apart():
    run, report = play(mixed, required="final", vital="bug", optional="gap")
    assert (report.blockers, report.gaps) == (["required", "vital"], ["optional", "follower"])
    assert [letter.step for letter in letters_of(app, run)] == ["required", "vital"]
