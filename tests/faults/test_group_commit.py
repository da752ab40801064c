"""Cheap steps are claimed and committed together, which must cost none of them its result."""

from onward import App, context
from tests.faults.flows import die
from tests.support.journal import entries, record, seen, switch_on, wait_at

app = App("grouped")


def act(manner):
    if manner != "unrecorded" and record("call") == 1 and manner == "crash":
        die()
    if manner == "slow":
        wait_at("go")
    return context().attempt


@app.job()
def cheap(manner: str) -> int:
    return act(manner)


@app.job(effect=True)
def cheap_write(manner: str) -> int:
    return act(manner)


def warm_up(cluster, job):
    """One process, and a step that is known to be cheap. Gives how many calls 1,000 runs then take."""
    cluster.start_worker(1)
    for _ in range(3):
        app.policy.pause("flow", job.name)
        runs = job.submit_many(["unrecorded"] * 1000)
        before = cluster.redis.info("commandstats")["cmdstat_fcall"]["calls"]
        app.policy.resume("flow", job.name)
        runs[-1].wait(30)
    return cluster.redis.info("commandstats")["cmdstat_fcall"]["calls"] - before


def test_cheap_steps_share_calls_and_a_result_does_not_wait_for_a_slow_step_behind_it(own_cluster):
    assert warm_up(own_cluster, cheap) < 500
    *quick, slow = cheap.submit_many(["unrecorded"] * 3 + ["slow"])
    seen(slow, "call")
    assert [run.wait(10).value for run in quick] == [1, 1, 1]
    switch_on(slow, "go")
    assert slow.wait(10).value == 1


def test_a_result_survives_the_crash_of_the_next_step_and_those_behind_are_not_charged(own_cluster):
    warm_up(own_cluster, cheap)
    before, crashing, behind = cheap.submit_many(["recorded", "crash", "recorded"])
    assert [run.wait(30).value for run in (before, crashing, behind)] == [1, 2, 1]
    assert [len(entries(run)) for run in (before, crashing, behind)] == [1, 2, 1]
    assert [attempt.error for attempt in behind.report().steps["cheap"].history()] == [None]


def test_a_write_is_claimed_alone_so_a_crash_leaves_only_that_one_uncertain(own_cluster):
    assert warm_up(own_cluster, cheap_write) >= 1000
    runs = cheap_write.submit_many(["recorded", "crash", "recorded"])
    assert [run.wait(30).status for run in runs] == ["COMPLETED", "FAILED", "COMPLETED"]
    assert [len(entries(run)) for run in runs] == [1, 1, 1]
