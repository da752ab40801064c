"""The upgrade from format 1: beside old workers and clients, under kills, and on a restricted server."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from onward import ConfigError, RedisFullError
from onward.admin.inner import runtime_of
from onward.ledger import server
from onward.ledger.ledger import Ledger
from tests.stored.finishing import check_and_finish
from tests.stored.sample_app import app, double
from tests.stored.samples import TARGET, load
from tests.support.cluster import attach
from tests.support.journal import until

__all__ = ["TARGET"]

SAMPLE = "format-1-busy.json"
CONFIG = "sample:config"

# Opens the data, and is killed as soon as one call of the given stage has been made.
DIES_IN_STAGE = """
import os, sys
from onward.ledger.link import Link
from tests.stored.sample_app import app

def call(link, command, call=Link.call):
    reply = call(link, command)
    if command[0] == "FCALL" and reply[0] == sys.argv[1].encode():
        os.kill(os.getpid(), 9)
    return reply

Link.call = call
app.dead_letters.list()
"""


def add_backlog(client, sample, count):
    """Copies of a queued run, in messages as 0.1.0 made them. Gives their refs, oldest first."""
    fields = client.hgetall(f"sample:run:{sample['more']['note 0']}")
    refs = [f"{number:024x}|note" for number in range(count)]
    with client.pipeline(transaction=False) as pipe:
        for position, ref in enumerate(refs):
            pipe.hset(f"sample:run:{ref.removesuffix('|note')}", mapping=fields)
            message = f"later:normal:1-{position // 200}"
            pipe.rpush(f"sample:message:{message}", ref)
            pipe.zadd("sample:sent:later:normal", {message: 1})
        pipe.execute()
    return refs


def everything(client):
    return {key: client.dump(key) for key in client.scan_iter(count=1000)}


def take_lease(cluster):
    cluster.redis.zadd("sample:leases", {"old@host": (cluster.redis.time()[0] + 600) * 1000})


def upgrade_once(cluster):
    command = runtime_of(app).ledger.command("upgrade")
    cluster.redis.function_load(runtime_of(app).ledger.link.library.source, replace=True)
    return cluster.redis.execute_command(*command)


def assert_order(cluster, sample, backlog):
    notes = [f"{sample['more'][f'note {number}']}|note" for number in range(12)]
    refs = [entry.decode().split()[1] for entry in cluster.redis.lrange("sample:ready:later:normal", 0, -1)]
    assert (refs[: len(backlog)], refs[-12:]) == (backlog, notes)
    assert len(refs) == len(set(refs))
    messages = (
        json.loads(one) for key in cluster.redis.keys("sample:queue:*") for one in cluster.redis.lrange(key, 0, -1)
    )
    others = [one["headers"] for one in messages if not one["properties"]["delivery_tag"].startswith("onward-")]
    assert [headers["argsrepr"] for headers in others] == ["('c',)", "('b',)", "('a',)"]


def test_an_upgrade_that_is_killed_in_each_stage_is_taken_up_again(own_cluster):
    sample = load(own_cluster.redis, SAMPLE)
    backlog = add_backlog(own_cluster.redis, sample, 2400)
    for stage in ("fence", "plans", "keys", "lists", "runs"):
        dying = subprocess.run([sys.executable, "-c", DIES_IN_STAGE, stage], env=own_cluster.env, timeout=60)
        assert dying.returncode == -signal.SIGKILL
        # Both releases refuse this format, and the stage was left unfinished.
        assert own_cluster.redis.hmget(CONFIG, "format", "upgrade_stage") == [b"1.5", stage.encode()]
        if stage in ("keys", "runs"):
            own_cluster.server.kill()
            own_cluster.server.start()
    server.check_access(runtime_of(app).ledger)
    assert_order(own_cluster, sample, backlog)
    check_and_finish(own_cluster, sample)


def test_several_processes_upgrade_at_once(own_cluster):
    sample = load(own_cluster.redis, SAMPLE)
    backlog = add_backlog(own_cluster.redis, sample, 2400)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(server.check_access, [Ledger(app.name, runtime_of(app).ledger.address) for _ in range(4)]))
    assert_order(own_cluster, sample, backlog)
    check_and_finish(own_cluster, sample)


def test_nothing_changes_while_an_old_worker_lives(own_cluster):
    sample = load(own_cluster.redis, SAMPLE)
    take_lease(own_cluster)
    before = everything(own_cluster.redis)
    with pytest.raises(ConfigError, match=r"data of Onward 0\.1\.0.*still running: old@host"):
        double.submit(1)
    worker = own_cluster.start_worker(wait=False)
    until(lambda: "this worker waits" in worker.log)
    assert "still running: old@host" in worker.log
    assert everything(own_cluster.redis) == before

    own_cluster.redis.zrem("sample:leases", "old@host")
    worker.ready()
    assert app.run(sample["runs"]["queued"]).wait(30).value == 6


def test_an_old_worker_that_starts_before_it_sees_the_new_format_gets_the_data_back(own_cluster):
    load(own_cluster.redis, SAMPLE)
    before = own_cluster.redis.hgetall(CONFIG)
    assert upgrade_once(own_cluster) == [b"fence"]
    take_lease(own_cluster)
    assert upgrade_once(own_cluster) == [b"workers", b"old@host"]
    assert own_cluster.redis.hgetall(CONFIG) == before


def test_the_wait_for_old_clients_begins_again_when_one_writes_its_format_back(own_cluster):
    load(own_cluster.redis, SAMPLE)
    upgrade_once(own_cluster)
    own_cluster.redis.hset(CONFIG, mapping={"format": 1, "upgrade_cursor": 1})  # and the wait is long over
    upgrade_once(own_cluster)
    assert own_cluster.redis.hmget(CONFIG, "format", "upgrade_stage") == [b"1.5", b"fence"]


def test_a_full_server_changes_nothing_until_the_scripts_fit_and_then_upgrades(own_cluster):
    sample, client = load(own_cluster.redis, SAMPLE), own_cluster.redis
    before = everything(client)
    client.config_set("maxmemory", 1)
    with pytest.raises(RedisFullError):
        app.dead_letters.list()
    assert everything(client) == before

    client.config_set("maxmemory", 0)
    client.function_load(runtime_of(app).ledger.link.library.source)
    client.config_set("maxmemory", 1)
    assert len(app.dead_letters.list()) == 1
    assert_order(own_cluster, sample, [])


def test_the_documented_acl_user_can_upgrade_and_touches_no_other_app(own_cluster):
    sample, client = load(own_cluster.redis, SAMPLE), own_cluster.redis
    client.rpush("sample2:held:x", "default:normal a|b")
    client.execute_command("ACL", "SETUSER", "ann", "on", ">pw", "~sample:*", "&*", "+@all", "-@dangerous", "+info")
    attach(app, f"redis://ann:pw@127.0.0.1:{own_cluster.server.port}/0")
    assert len(app.dead_letters.list()) == 1
    assert_order(own_cluster, sample, [])
    assert (client.acl_log(), client.llen("sample2:held:x")) == ([], 1)
