"""What is kept, for how long, and in how much memory."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from onward import InputError, NotFoundError, RedisFullError
from onward.ledger.purging import Purged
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
    switch_on(live, "go")
    assert live.wait(30).status == "COMPLETED"
    (letter,) = app.dead_letters.list()
    app.dead_letters.discard(letter.id)
    until(lambda: is_gone(live) and is_gone(lettered))
    assert own_cluster.leaked_keys() == ["expiry:keys", "key:echo:kept"]


def test_the_defaults_are_a_day_and_a_week_and_an_ended_run_takes_at_most_2_kb(own_cluster):
    own_cluster.start_worker(1)
    client = own_cluster.redis
    for index, days in (("completed", 1), ("other", 7), ("keys", 30)):
        early, due = (flows.echo.options(key=f"{index}{n}", delay=600 * (index == "other")).submit("x") for n in (0, 1))
        for n, run in enumerate((early, due)):
            if index == "other":
                run.cancel()
            run.wait(30, settled=True)
            member = f"echo:keys{n}" if index == "keys" else run.id
            client.zincrby(f"faults:expiry:{index}", -days * DAY_MS + 60_000 * (run is early), member)
        until(lambda: client.zscore(f"faults:expiry:{index}", member) is None)  # noqa: B023
        if index == "keys":
            assert [client.exists(f"faults:key:echo:keys{n}") for n in (0, 1)] == [1, 0]
        else:
            assert (is_gone(early), is_gone(due)) == (False, True)

    def dataset():
        return client.info("memory")["used_memory_dataset"] + client.memory_stats()["db.0"]["overhead.hashtable.main"]

    before = dataset()
    runs = flows.five.submit_many(range(2000))
    assert [run.wait(60).value for run in runs] == [*range(5, 2005)]
    assert 200 < (dataset() - before) / len(runs) <= 2048


def test_a_new_retention_applies_to_runs_and_keys_that_have_ended(own_cluster):
    def keeping(seconds):
        return {"ONWARD_KEEP_COMPLETED": seconds, "ONWARD_KEEP_KEYS": seconds}

    short = own_cluster.start_worker(1, env=keeping("3600"))
    runs = [*flows.five.submit_many(range(1500)), flows.echo.options(key="once").submit("x")]
    cancelled = flows.echo.options(delay=600).submit("x")
    cancelled.cancel()
    for run in runs:
        run.wait(30, settled=True)
    assert short.stop() == 0
    own_cluster.redis.zincrby("faults:expiry:completed", -2 * 3_600_000, runs[0].id)

    longer = own_cluster.start_worker(1, env=keeping("1e9"))
    flows.echo.submit("x").wait(30)
    assert not is_gone(runs[0])
    assert longer.stop() == 0

    own_cluster.start_worker(1, env=keeping("0"))
    until(lambda: not app.runs.counts()["COMPLETED"])
    assert not is_gone(cancelled)
    until(lambda: not own_cluster.redis.exists("faults:key:echo:once"))
    assert flows.echo.options(key="once").submit("x") != runs[-1]


def test_a_replay_leaves_a_key_alone_that_has_passed_to_another_run(own_cluster):
    own_cluster.start_worker(1, env={"ONWARD_KEEP_KEYS": "0"})
    first = flows.echo.options(key="shared").submit("x")
    until(lambda: not own_cluster.redis.exists("faults:key:echo:shared"))
    second = flows.echo.options(key="shared", delay=600).submit("x")
    first.replay(from_step="echo").wait(30, settled=True)
    flows.echo.options(key="later").submit("x")
    until(lambda: not own_cluster.redis.exists("faults:key:echo:later"))
    assert flows.echo.options(key="shared").submit("x") == second != first


def test_purge_frees_a_full_server_and_spares_what_is_unsettled_or_has_a_letter(own_cluster):
    worker, client = own_cluster.start_worker(1), own_cluster.redis
    lettered, waiting = flows.fails.submit(1), flows.echo.options(delay=600).submit("x")
    keyed, other = flows.echo.options(key="once").submit("x"), flows.fan.submit(1)
    for run in (lettered, keyed, other, *flows.echo.submit_many(["x" * 5000] * 700)):
        run.wait(30, settled=True)
    assert worker.stop() == 0
    client.config_set("maxmemory", client.info("memory")["used_memory"] - (2 << 20))
    with pytest.raises(RedisFullError):
        flows.echo.submit("x")

    def purge(*args, code=0):
        ended = own_cluster.onward("runs", "purge", *args, input="")
        assert ended.returncode == code, ended.stderr
        return " ".join((ended.stdout + ended.stderr).split())

    assert "in one way" in purge(code=2)
    assert purge("--all", "--dry-run") == "Would delete 702 runs. Would keep 1 unsettled, 1 with an open dead letter."
    assert "would delete 701 runs; add --yes" in purge("--flow", "echo", code=2)
    assert app.runs.purge(until=datetime.now(UTC) - timedelta(hours=1)) == Purged()
    assert app.runs.purge(status="failed") == Purged(with_letters=1)
    with pytest.raises(InputError, match="is empty"):
        app.runs.purge(status=[])
    assert sum(app.runs.counts().values()) == 704

    assert app.runs.purge(key="once") == Purged(deleted=1)
    done = json.loads(purge("--flow", "echo", "--yes", "--json"))
    assert done == {"deleted": 700, "unsettled": 1, "with_letters": 0, "children": 0, "dry_run": False}
    assert [is_gone(run) for run in (keyed, other, lettered, waiting)] == [True, False, False, False]
    assert flows.echo.options(key="once").submit("x") == keyed
    assert client.zrange("faults:expiry:completed", 0, -1) == [other.id.encode()]
    waiting.cancel()
    own_cluster.start_worker(1)
    own_cluster.assert_no_leaks()
