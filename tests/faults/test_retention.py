"""What is kept, for how long, and in how much memory."""

import pytest

from onward import NotFoundError
from onward.client.report import snapshot_of
from tests.faults import flows
from tests.faults.flows import TARGET, app  # noqa: F401
from tests.support.journal import seen, switch_on, until

DAY_MS = 86_400_000


def is_gone(run):
    try:
        run.report()
    except NotFoundError:
        return True
    return False


def test_retention_starts_at_the_end_and_spares_live_runs_and_dead_letters(own_cluster):
    own_cluster.start_worker(2, env={"ONWARD_KEEP_COMPLETED": "1", "ONWARD_KEEP_OTHER": "0"})
    live, lettered = flows.held.submit(), flows.fails.submit(1)
    seen(live, "call")
    lettered.wait(30)
    ended = flows.echo.options(key="kept").submit("x")
    until(lambda: is_gone(ended))

    assert (live.report().status, lettered.report().status) == ("RUNNING", "FAILED")
    assert flows.echo.options(key="kept").submit("x") == ended  # a key outlives its run
    assert 29 * DAY_MS < own_cluster.redis.pttl("faults:key:echo:kept") <= 30 * DAY_MS
    switch_on(live, "go")
    assert live.wait(30).status == "COMPLETED"
    (letter,) = app.dead_letters.list()
    app.dead_letters.discard(letter.id)
    until(lambda: is_gone(live) and is_gone(lettered))
    assert own_cluster.leaked_keys() == []


def test_the_defaults_are_a_day_and_a_week_and_an_ended_run_takes_at_most_2_kb(own_cluster):
    own_cluster.start_worker(1)
    client = own_cluster.redis
    completed, cancelled = flows.five.submit(0), flows.echo.options(delay=600).submit("x")
    cancelled.cancel()
    for run, days in ((completed, 1), (cancelled, 7)):
        now = snapshot_of(run.wait(30, settled=True)).now
        assert client.zscore("faults:expiry", run.id) - now == pytest.approx(days * DAY_MS, abs=60_000)

    def dataset():
        return client.info("memory")["used_memory_dataset"] + client.memory_stats()["db.0"]["overhead.hashtable.main"]

    before = dataset()
    runs = flows.five.submit_many(range(2000))
    assert [run.wait(60).value for run in runs] == [*range(5, 2005)]
    assert 200 < (dataset() - before) / len(runs) <= 2048
