"""Breakers and pauses on real workers."""

import pytest

from onward import App, Breaker, FinalError, Limit, PolicyError, Retry, TransientError, each, needs
from tests.support.journal import await_at, entries, events, record, seen, switch_on, until, wait_at

app = App("breakers")
PROCESSES = 3
pytestmark = pytest.mark.usefixtures("cluster")


def act(how):
    record("call")
    if "held" in how:
        wait_at("go")
    if "down" in how:
        raise TransientError("down")
    if "refused" in how:
        raise FinalError("no such thing")
    return "primary"


def guarded(name, *, fallback=True, reset_after=3600, **options):
    job = app.job(name=name, retry=Retry(0), breaker=Breaker(failures=2, reset_after=reset_after), **options)(call)
    if fallback:
        job.fallback()(cached)
    return job


def call(how: str) -> str:
    return act(how)


def cached(how: str) -> str:
    return "cached"


opens, counts, tuned = guarded("opens"), guarded("counts"), guarded("tuned")
probes = guarded("probes", reset_after=0.3)
alone = guarded("alone", fallback=False, reset_after=0.3)
limited = guarded("limited", limit=Limit(concurrency=1))


@app.job(queue="other")
def marker() -> None: ...


order = app.flow("order", input=list[int], output=int)


@order.step()
async def first() -> None:
    record()
    await await_at("go")


@order.map(queue="items")
def item(number: int = each(order.input), _: None = needs(first)) -> int:
    record()
    return number


@order.result()
def total(numbers: list[int] = needs(item)) -> int:
    record()
    return sum(numbers)


def breaker(job):
    return next(one for one in app.breakers() if one.step.startswith(f"{job.graph.name}."))


def trip(job):
    for _ in range(2):
        job.submit("down").wait(30)


def half_open(job):
    until(lambda: breaker(job).state == "half-open")


def test_an_open_breaker_goes_straight_to_the_fallback():
    assert breaker(opens).state == "closed"
    trip(opens)
    assert (breaker(opens).state, breaker(opens).failures) == ("open", 2)
    run = opens.submit("fine")
    report = run.wait(30)
    assert (report.status, report.value, events(run)) == ("COMPLETED_WITH_DEGRADATION", "cached", [])
    assert (report.steps["opens"].attempts, report.steps["opens"].error.type) == (0, "BreakerOpen")


def test_only_retryable_failures_in_a_row_count():
    for how in ("down", "fine", "down", "refused", "refused", "down"):
        run = counts.submit(how)
        run.wait(30)
        assert events(run) == ["call"]
    assert (breaker(counts).state, breaker(counts).failures) == ("closed", 1)


def test_one_probe_goes_through_and_decides():
    trip(probes)
    for how, closes in (("held, down", False), ("held", True)):
        half_open(probes)
        before = breaker(probes).probe_at
        probe = probes.submit(how)
        seen(probe, "call")
        assert {run.wait(30).value for run in probes.submit_many(["fine"] * 5)} == {"cached"}
        switch_on(probe, "go")
        probe.wait(30)
        assert breaker(probes).state == "closed" if closes else breaker(probes).probe_at > before
    assert probes.submit("fine").wait(30).value == "primary"


def test_a_cancelled_probe_makes_way_for_another():
    trip(alone)
    probe = alone.submit("held")
    seen(probe, "call")
    after = alone.submit("fine")
    probe.cancel()
    assert after.wait(30).value == "primary"


def test_without_a_fallback_work_waits_and_spends_no_attempt():
    trip(alone)
    probe_at = breaker(alone).probe_at
    probe = alone.submit("held")
    assert seen(probe, "call")["at"] >= probe_at.timestamp() - 0.002
    waiting = alone.submit_many(["fine"] * 5)
    for run in waiting:
        until(lambda run=run: run.report().steps["alone"].waiting == "waits for its breaker to close")
    assert not any(map(events, waiting))
    switch_on(probe, "go")
    assert {(run.wait(30).value, run.report().steps["alone"].attempts) for run in waiting} == {("primary", 1)}


def test_work_behind_a_limit_follows_the_breaker():
    limited.submit("down").wait(30)
    holder = limited.submit("held, down")
    seen(holder, "call")
    waiting = limited.submit_many(["fine"] * 30)
    until(lambda: app.limits()[0].waiting == 30)
    switch_on(holder, "go")
    assert {run.wait(20).value for run in waiting} == {"cached"}


def test_a_breakers_numbers_change_live():
    app.policy.set("tuned", breaker_failures=1)
    tuned.submit("down").wait(30)
    assert (breaker(tuned).state, breaker(tuned).threshold) == ("open", 1)


def idle_a_while():
    marker.options(delay=0.2).submit().wait(30)


@pytest.mark.parametrize(
    ("scope", "name", "done"),
    [("flow", "order", 0), ("queue", "items", 0), ("step", "order.item", 0), ("step", "order.total", 3)],
)
def test_a_pause_lets_running_work_finish_and_starts_no_more(scope, name, done):
    run = order.submit([1, 2, 3])
    seen(run, "first")
    app.policy.pause(scope, name)
    assert app.policy.paused() == [f"{scope}:{name}"]
    switch_on(run, "go")
    until(lambda: run.report().steps["first"].status == "SUCCESS" and len(entries(run, "item")) == done)
    idle_a_while()
    assert events(run) == ["first", *["item"] * done]
    assert "paused" in run.report().steps["total" if done else "item"].waiting
    app.policy.resume(scope, name)
    assert run.wait(30).value == 6
    assert events(run) == ["first", "item", "item", "item", "total"]


def test_two_pauses_must_both_be_lifted_and_a_cancel_needs_neither():
    app.policy.pause("flow", "order")
    app.policy.pause("step", "order.first")
    run, doomed = order.submit([1]), order.submit([2])
    switch_on(run, "go")
    doomed.cancel()
    assert doomed.wait(30).status == "CANCELLED"
    app.policy.resume("flow", "order")
    idle_a_while()
    assert events(run) == []
    app.policy.resume("step", "order.first")
    assert run.wait(30).value == 1
    assert events(doomed) == []


def test_only_what_exists_can_be_paused():
    with pytest.raises(PolicyError, match=r"no step 'order.totl'; the nearest is 'order.total'"):
        app.policy.pause("step", "order.totl")
