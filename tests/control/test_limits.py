"""Limits on real workers: concurrency and rate, overall and by key."""

import asyncio
import time

import pytest

from onward import App, FinalError, Limit, Retry, TransientError, each, needs
from onward.client.report import snapshot_of
from tests.support.journal import await_at, entries, events, record, seen, switch_on, until, wait_at

app = App("limits")
PROCESSES = 4
pytestmark = pytest.mark.usefixtures("cluster")

shared = Limit(name="shared", concurrency=2)


@app.job(limit=shared)
def sync_call() -> None:
    record("begin")
    time.sleep(0.01)
    record("end")


@app.job(limit=shared)
async def async_call() -> None:
    record("begin")
    await asyncio.sleep(0.01)
    record("end")


@app.job(limit=Limit(concurrency=1, by=lambda shop: shop))
def gated(shop: str) -> None:
    record("begin")
    wait_at("go")


@app.job(limit=Limit(rate="20/s"))
async def paced() -> None:
    record("begin")


@app.job(limit=Limit(rate="100/s", cost=lambda tokens: tokens))
def costly(tokens: float) -> None:
    record("begin")


@app.job(limit=Limit(rate="1/h", by=lambda given: given["shop"]))
def hourly(shop: str, order: int) -> None:
    record("begin")


@app.job(limit=Limit(concurrency=1), retry=Retry(1, backoff=0))
def brittle() -> str:
    record("begin")
    raise TransientError("down")


@brittle.fallback()
async def spare() -> str:
    record("fallback")
    await await_at("go")
    return "spare"


@app.job(limit=Limit(concurrency=1, by=lambda divisor: 1 / divisor))
def badly_keyed(divisor: int) -> None: ...


@app.job()
def free() -> None: ...


crawl = app.flow("crawl", input=list[str], output=int)


@crawl.map(limit=Limit(concurrency=1, by=lambda page: page.partition("/")[0]))
async def fetch(page: str = each(crawl.input)) -> int:
    record("begin", site=page.partition("/")[0])
    if page.endswith("held"):
        await await_at("go")
    if page.endswith("bad"):
        raise FinalError(page)
    await asyncio.sleep(0.002)
    record("end", site=page.partition("/")[0])
    return 1


@crawl.result()
def pages(counts: list[int] = needs(fetch)) -> int:
    return sum(counts)


def state(name):
    return next(limit for limit in app.limits() if limit.name == name)


def stands(name, running, waiting):
    until(lambda: (state(name).running, state(name).waiting) == (running, waiting), what=f"{running}, {waiting}")


def most_at_once(calls):
    level = peak = 0
    for entry in sorted(calls, key=lambda entry: entry["at"]):
        level += 1 if entry["event"] == "begin" else -1
        peak = max(peak, level)
    return peak


def finish(runs):
    assert {run.wait(30).status for run in runs} == {"COMPLETED"}


def release(runs):
    for run in runs:
        switch_on(run, "go")
    finish(runs)


def assert_within_bucket(calls, rate, since):
    """Calls are recorded after they are allowed, so no load on the machine can break this bound."""
    spent = 0
    for at, cost in sorted(calls):
        spent += cost
        assert spent <= rate + rate * (at - since + 0.002)


def test_steps_share_a_limit_by_name():
    runs = [job.submit() for _ in range(20) for job in (sync_call, async_call)]
    finish(runs)
    assert most_at_once(entry for run in runs for entry in entries(run)) <= 2
    assert {step.attempts for run in runs for step in run.report().steps.values()} == {1}
    assert state("shared").steps == ("async_call.async_call", "sync_call.sync_call")
    stands("shared", 0, 0)


def test_waiting_work_holds_no_worker_and_other_keys_go_on(cluster):
    first = gated.submit("busy")
    seen(first, "begin")
    waiting = gated.submit_many(["busy"] * 20)
    stands("gated.gated", 1, 20)
    assert waiting[0].report().steps["gated"].waiting == "waits for its limit"
    assert waiting[0].report().steps["gated"].status == "PENDING"
    release([gated.submit("quiet | \n: key")])

    def revisions():
        return [snapshot_of(run.report()).head.revision for run in waiting]

    before = revisions()
    free.options(delay=0.5).submit().wait(30)
    assert revisions() == before, "waiting work was touched"
    assert not any(map(events, waiting))
    release([first, *waiting])


def test_waiters_go_in_order_of_arrival():
    runs = [gated.submit("line")]
    seen(runs[0], "begin")
    for place in range(1, 6):
        runs.append(gated.submit("line"))
        stands("gated.gated", 1, place)
    release(runs)
    assert sorted(runs, key=lambda run: seen(run, "begin")["at"]) == runs


def test_a_rate_is_a_bucket_of_one_second():
    since = time.time()
    runs = paced.submit_many([()] * 35)
    finish(runs)
    assert_within_bucket([(seen(run, "begin")["at"], 1) for run in runs], 20, since)


def test_costs_are_charged():
    costs, since = [50, 1, 0, 30, 2.5, 60, 1, 1, 20], time.time()
    runs = costly.submit_many(costs)
    finish(runs)
    assert_within_bucket([(seen(run, "begin")["at"], cost) for run, cost in zip(runs, costs, strict=True)], 100, since)


def test_a_cost_above_the_burst_runs_and_is_paid_off():
    since = time.time()
    finish([costly.submit(130)])
    after = costly.submit(1)
    assert seen(after, "begin")["at"] - since >= 0.3
    finish([after])


@pytest.mark.parametrize(("job", "value", "said"), [(costly, -1, "cost is -1"), (badly_keyed, 0, "division by zero")])
def test_a_bad_key_or_cost_fails_its_run_only(job, value, said):
    report = job.submit(value).wait(30)
    assert report.status == "FAILED"
    assert said in report.steps[job.graph.name].error.message


def test_each_key_has_its_own_rate_and_a_raised_rate_applies_to_waiters():
    finish([hourly.submit("a", 1), hourly.submit("b", 1)])
    waiting = [hourly.submit("a", order) for order in range(2, 6)]
    stands("hourly.hourly", 0, 4)
    app.policy.set("hourly", rate="1000/s")
    finish(waiting)
    app.policy.unset("hourly")


def test_concurrency_changes_live():
    runs = gated.submit_many(["live"] * 5)
    stands("gated.gated", 1, 4)
    app.policy.set("gated", concurrency=3)
    stands("gated.gated", 3, 2)
    assert state("gated.gated").concurrency == 3
    app.policy.unset("gated")
    started = until(lambda: len(begun := [run for run in runs if events(run)]) == 3 and begun)
    release(started[:2])
    stands("gated.gated", 1, 2)
    release(runs)


def test_cancelled_waiters_never_run_and_can_be_replayed():
    first = gated.submit("cancel")
    seen(first, "begin")
    doomed = gated.submit_many(["cancel"] * 30)
    stands("gated.gated", 1, 30)
    last = gated.submit("cancel")
    for run in doomed:
        run.cancel()
    assert {run.wait(30).status for run in doomed} == {"CANCELLED"}
    release([first, last])
    assert not any(map(events, doomed))
    release([doomed[0].replay()])
    stands("gated.gated", 0, 0)


def test_a_cancelled_call_gives_its_slot_back():
    first = gated.submit("stop")
    seen(first, "begin")
    second = gated.submit("stop")
    stands("gated.gated", 1, 1)
    first.cancel()
    release([second])


def test_a_fallback_is_not_limited():
    runs = [brittle.submit() for _ in range(2)]
    for run in runs:
        seen(run, "fallback")
    assert state("brittle.brittle").running == 0
    for run in runs:
        switch_on(run, "go")
        assert run.wait(30).value == "spare"
        assert events(run) == ["begin", "begin", "fallback"]


def test_a_map_is_limited_by_each_items_key():
    run = crawl.submit([f"{site}/{page}" for page in range(15) for site in "abc"])
    assert run.wait(30).value == 45
    for site in "abc":
        assert most_at_once(entry for entry in entries(run) if entry["site"] == site) == 1


def test_a_cancelled_map_does_not_hold_up_its_limit():
    holder = crawl.submit(["a/held"])
    seen(holder, "begin")
    doomed = crawl.submit([f"a/{page}" for page in range(60)])
    stands("crawl.fetch", 1, 60)
    last = crawl.submit(["a/last"])
    doomed.cancel()
    assert doomed.wait(30).status == "CANCELLED"
    release([holder, last])
    assert not events(doomed)
    assert doomed.replay().wait(30).value == 60
    assert events(doomed).count("begin") == 60


def test_a_map_that_is_replayed_while_its_items_wait_runs_each_once():
    holder = crawl.submit(["a/held"])
    seen(holder, "begin")
    run = crawl.submit([f"a/{page}" for page in range(10)])
    stands("crawl.fetch", 1, 10)
    run.cancel()
    run.wait(30, settled=True)
    run.replay()
    release([holder, run])
    assert events(run).count("begin") == 10
    stands("crawl.fetch", 0, 0)
