"""Redis restarts, stalls, drops connections, fills up and fails over."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack

import psutil
import pytest
import redis

from onward import RedisFullError, UnavailableError
from onward.admin.doctor import diagnose
from onward.admin.inner import runtime_of
from onward.private_redis import PrivateRedis, find_server, free_port
from tests.faults import flows
from tests.faults.flows import TARGET, app
from tests.faults.inspecting import shown_to_flower
from tests.faults.proxy import Proxy
from tests.support.cluster import Cluster, attach
from tests.support.journal import entries, seen, switch_on, until


def two_busy_workers(cluster, **options):
    """One of each pool, each with a step that ends during the fault and one that outlasts it."""
    workers = []
    for cluster.pool, queue in (("prefork", "a"), ("async", "b")):
        workers.append(cluster.start_worker(3, queue, wait=False, **options))
    runs = [job.submit() for _ in range(2) for job in (flows.held_a, flows.held_b)]
    for run in runs:
        seen(run, "call")
    return workers, runs[:2], runs[2:]


def finish(runs):
    for run in runs:
        switch_on(run, "go")
        seen(run, "done")


def assert_unharmed(workers, runs):
    """Each step ran once, so no result was dropped and no worker was taken for dead. And both workers consume."""
    fresh = [flows.held_a.submit(), flows.held_b.submit()]
    finish([*fresh, *runs])
    for run in (*runs, *fresh):
        assert run.wait(30).value == seen(run, "call")["pid"]
        assert len(entries(run, "call")) == 1
    for worker in workers:
        assert "Traceback" not in worker.log
        assert "Deprecation" not in worker.log


def test_workers_ride_out_a_restart_and_a_stall_that_is_longer_than_their_lease(own_cluster):
    server = own_cluster.server
    workers, during_restart, during_stall = two_busy_workers(own_cluster)
    server.kill()
    finish(during_restart)
    until(lambda: all("Cannot connect" in worker.log for worker in workers))
    server.start()
    assert_unharmed(workers, during_restart)

    os.kill(server.pid, signal.SIGSTOP)
    stalled_at = time.monotonic()
    finish(during_stall[:1])
    for _ in range(2):
        asked_at = time.monotonic()
        with pytest.raises(UnavailableError):
            flows.echo_a.options(key="once").submit("x")
        assert time.monotonic() - asked_at < 5
    assert time.monotonic() - stalled_at > 5
    os.kill(server.pid, signal.SIGCONT)
    assert_unharmed(workers, during_stall)


def test_runs_end_after_a_power_cut_has_lost_the_last_writes(own_cluster, pool):
    server = own_cluster.server
    data, earlier = server.directory / "appendonlydir", own_cluster.folder / "earlier"
    worker = own_cluster.start_worker(2)
    finished = flows.held.submit()
    seen(finished, "call")
    claimed = flows.held.options(delay=0.5).submit()
    shutil.copytree(data, earlier)
    seen(claimed, "call")
    finish([finished])
    finished.wait(30)

    server.kill()
    shutil.rmtree(data)
    earlier.rename(data)
    server.start()
    switch_on(claimed, "go")
    for run in (finished, claimed):
        assert run.wait(30).status == "COMPLETED"
    assert len(entries(finished, "call")) == 2
    assert finished.report().steps["held_default"].attempts == 1
    assert "Traceback" not in worker.log
    own_cluster.assert_no_leaks()


def test_workers_notice_connections_that_were_dropped_in_silence(own_cluster):
    with Proxy(own_cluster.server.port) as proxy:
        workers, ending, lasting = two_busy_workers(own_cluster, env={"ONWARD_REDIS_URL": proxy.url})
        own_cluster.start_worker(1, "c")  # keeps sweeping, so that no pause is forgiven
        proxy.go_silent()
        finish(ending)
        assert_unharmed(workers, ending + lasting)


def test_a_submit_that_got_no_answer_is_repeated_with_its_key_and_gives_one_run(own_cluster):
    with Proxy(own_cluster.server.port) as proxy:
        attach(app, proxy.url)
        flows.echo.submit("first")
        proxy.swallow_replies = True
        with pytest.raises(UnavailableError):
            flows.echo.options(key="order-1").submit("x")
        proxy.swallow_replies = False
        pending = f"{app.name}:runs:echo:PENDING"
        stored = own_cluster.redis.zrange(pending, 0, -1)
        assert len(stored) == 2
        assert flows.echo.options(key="order-1").submit("x").id.encode() in stored
        assert own_cluster.redis.zcard(pending) == 2


def test_a_submit_is_stored_although_redis_loses_its_flow_twice(own_cluster, monkeypatch):
    flows.echo.submit("first")
    ledger = runtime_of(app).ledger
    register = ledger.register

    def register_and_lose(plan):
        register(plan)
        own_cluster.redis.flushall()
        monkeypatch.setattr(ledger, "register", register)

    own_cluster.redis.flushall()
    monkeypatch.setattr(ledger, "register", register_and_lose)
    monkeypatch.setattr(ledger.replicas, "minimum", 0)  # so that the submit takes its short path
    assert flows.echo.submit("second").report().status == "PENDING"


def test_fifty_thousand_jobs_for_tomorrow_hold_up_nothing_and_outlive_a_restart(own_cluster):
    worker = own_cluster.start_worker(1)
    flows.echo.submit("warm").wait(30)

    def memory():
        return sum(psutil.Process(pid).memory_info().rss for pid in (worker.pid, *worker.children()))

    before = memory()
    later = flows.echo.options(delay=86400).submit_many(["tomorrow"] * 50_000)
    assert flows.echo.submit("today").wait(5).value == "today"
    assert memory() - before < 5 << 20
    own_cluster.server.kill()
    own_cluster.server.start()
    assert own_cluster.redis.zcard(f"{app.name}:due") == 50_000
    assert later[-1].report().steps["echo"].waiting.startswith("starts at")
    assert flows.echo.submit("still today").wait(30).value == "still today"


def test_a_full_server_refuses_submits_and_accepted_runs_finish(own_cluster, pool):
    fans, chains = flows.fan.submit_many(range(20)), flows.five.submit_many(range(500))
    failing = flows.fails.submit(1)
    own_cluster.redis.config_set("maxmemory", 1 << 19)
    with pytest.raises(RedisFullError, match="is full"):
        flows.echo.submit("one too many")
    assert ("memory", "error") in [(finding.name, finding.level) for finding in diagnose(app)]

    worker = own_cluster.start_worker(2)
    assert [run.wait(30).value for run in fans] == [[n + 1, n + 2] for n in range(20)]
    assert [run.wait(30).value for run in chains] == [n + 5 for n in range(500)]
    assert failing.wait(30).status == "FAILED"
    assert [letter.run_id for letter in app.dead_letters.list()] == [failing.id]
    own_cluster.redis.config_set("maxmemory", 0)
    own_cluster.assert_no_leaks()
    assert flows.echo.submit("room again").wait(30).value == "room again"
    assert "Connection to broker lost" not in worker.log
    assert "Traceback" not in worker.log


def start_sentinel(stack, folder, master):
    port, config = free_port(), folder / "sentinel.conf"
    config.write_text(
        f"port {port}\nbind 127.0.0.1\ndir {folder}\nrequirepass watcher-secret\n"
        f"sentinel monitor main 127.0.0.1 {master.port} 1\nsentinel auth-pass main data-secret\n"
        "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 5000\n"
    )
    process = subprocess.Popen([find_server(), config, "--sentinel"], stdout=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    client = redis.Redis(port=port, password="watcher-secret", protocol=2)

    def knows_the_replica():
        try:
            return [one for one in client.sentinel_slaves("main") if one.get("master-link-status") == "ok"]
        except redis.ConnectionError:
            return False

    until(knows_the_replica)
    return port


def test_a_sentinel_failover_keeps_every_acknowledged_submit_and_every_worker(tmp_path):
    options = ["--requirepass", "data-secret", "--masterauth", "data-secret", "--repl-diskless-sync-delay", "0"]
    with ExitStack() as stack:
        master = stack.enter_context(PrivateRedis(tmp_path / "master", port=free_port(), options=options))
        following = [*options, "--replicaof", "127.0.0.1", str(master.port)]
        replica = stack.enter_context(PrivateRedis(tmp_path / "replica", port=free_port(), options=following))
        promoted = redis.Redis(port=replica.port, password="data-secret", protocol=2)
        until(lambda: promoted.info("replication")["master_link_status"] == "up")
        sentinels = f"127.0.0.1:{start_sentinel(stack, tmp_path, master)}"
        url = f"sentinel://:data-secret@{sentinels},{sentinels}/main/0?sentinel_password=watcher-secret"
        cluster = stack.enter_context(Cluster(app, TARGET, tmp_path, url=url))
        workers, ending, lasting = two_busy_workers(cluster)

        acknowledged = [flows.echo.submit(str(n)) for n in range(50)]
        master.kill()
        finish(ending)
        until(lambda: promoted.info("replication")["role"] == "master")
        promoted.function_flush()  # as if the scripts had never reached it

        def refusal():
            with pytest.raises(UnavailableError) as caught:
                flows.echo.options(key="unconfirmed").submit("x")
            return str(caught.value)

        runtime_of(app).ledger.replicas.minimum = 1
        until(lambda: "only 0 of 1 replicas" in refusal())
        runtime_of(app).ledger.replicas.minimum = None
        assert_unharmed(workers, ending + lasting)
        cluster.start_worker(1)
        assert [run.wait(30).value for run in acknowledged] == [*map(str, range(50))]
        assert "-secret" not in shown_to_flower(cluster, cluster.live_workers()[0].name)
        assert not any("secret" in worker.log for worker in cluster.workers)


def test_busy_workers_go_on_when_the_server_loses_everything(own_cluster, pool):
    worker = own_cluster.start_worker(2)
    for _ in range(3):
        doomed = [*flows.fan.submit_many(range(100)), *flows.five.submit_many(range(1000))]
        doomed[0].wait(30)
        own_cluster.redis.flushall()
        assert [run.wait(30).value for run in flows.fan.submit_many(range(20))] == [[n + 1, n + 2] for n in range(20)]
    assert "Traceback" not in worker.log
    own_cluster.assert_no_leaks()
