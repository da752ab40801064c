"""Replicas lag, die and are promoted, with Sentinel and without."""

import asyncio
import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import pytest

from onward import UnavailableError
from onward.admin.doctor import diagnose
from onward.admin.inner import runtime_of
from onward.coordinator.decision import Decision
from onward.ledger import replication, runs, server
from tests.faults import writing
from tests.faults.proxy import Proxy
from tests.faults.writing import TARGET, app, echo
from tests.support.cluster import Cluster, attach
from tests.support.journal import entries, seen, switch_on, until
from tests.support.replicated import Group, client_of


@contextmanager
def replicated(folder, **shape):
    with Group(folder, **shape) as group, Cluster(app, TARGET, folder, url=group.url) as cluster:
        yield group, cluster


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(replication, "GIVE_UP_SECONDS", 0.3)


def calls_of(server, command):
    return client_of(server.port).info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def is_stored(server, run):
    return client_of(server.port).exists(f"{app.name}:run:{run.id}")


def finding():
    return next(one for one in diagnose(app) if one.name == "replicas")


def test_a_forced_failover_under_load_loses_no_submit_and_repeats_no_write(tmp_path):
    with replicated(tmp_path) as (group, cluster), ThreadPoolExecutor() as threads:
        for cluster.pool in ("prefork", "async"):
            cluster.start_worker(1)
        held, sent, enough = writing.held_write.submit(), [], Event()
        seen(held, "call")
        waiter = threads.submit(held.wait, 60)

        def submit():
            for n in itertools.takewhile(lambda _: not enough.wait(0.005), itertools.count()):
                with suppress(UnavailableError):
                    sent.append((n, (writing.write if n % 2 else writing.slow_write).submit(n)))

        submitter = threads.submit(submit)
        try:
            until(lambda: len(sent) > 100)
            old = client_of(group.fail_over().port)
            so_far = len(sent)
            until(lambda: len(sent) > so_far + 100)
        finally:
            enough.set()
        submitter.result()

        # The sentinels demote the old master after 8 s at the earliest, and only that would close its connections.
        until(lambda: not old.pubsub_channels(f"{app.name}:*") and not old.info("clients")["blocked_clients"])
        switch_on(held, "go")
        assert waiter.result().value == "written"
        assert old.role()[0] == b"master"
        assert [run.wait(30).value for _, run in sent] == [n for n, _ in sent]
        assert {len(entries(run, "call")) for run in (held, *(run for _, run in sent))} == {1}
        assert not app.dead_letters.list()
        assert not any("Traceback" in worker.log for worker in cluster.workers)


def test_a_new_process_does_not_trust_an_old_master_that_its_only_sentinel_still_names(tmp_path):
    with replicated(tmp_path) as (group, _), ThreadPoolExecutor() as threads:
        old = group.master
        failover = threads.submit(group.fail_over)
        until(lambda: len(client_of(old.port).role()[2]) < 2)
        attach(app, f"sentinel://127.0.0.1:{group.sentinels[0]}/main/0")
        run = echo.submit(1)
        failover.result()
        assert is_stored(group.master, run)


def test_a_dead_replica_is_left_behind_only_while_most_sentinels_agree(tmp_path, monkeypatch):
    with replicated(tmp_path) as (group, _):
        master, kept, dead = group.servers
        echo.submit(0)
        dead.kill()
        assert is_stored(kept, echo.submit(1))
        assert finding().level == "ok"
        before = calls_of(master, "wait")
        assert all(is_stored(kept, echo.submit(n)) for n in range(20))
        assert calls_of(master, "wait") - before < 30

        for process in group.sentinel_processes[1:]:
            process.kill()
            process.wait()
        monkeypatch.setattr(replication, "GIVE_UP_SECONDS", 0.3)
        attach(app, group.url)
        with pytest.raises(UnavailableError, match="its master may be changing"):
            echo.submit(2)


def test_a_group_with_all_its_replicas_works_on_without_its_sentinels(tmp_path):
    with replicated(tmp_path, replicas=1, sentinels=1) as (group, _):
        echo.submit(0)
        group.sentinel_processes[0].kill()
        ends = time.monotonic() + 2 * replication.TRUST_SECONDS
        while time.monotonic() < ends:
            assert is_stored(group.servers[1], echo.submit(1))


def test_nothing_is_acknowledged_that_a_lagging_replica_lacks(tmp_path, request):
    with replicated(tmp_path, replicas=0, sentinels=0) as (group, _), Proxy(group.master.port) as link:
        replica = group.add_replica(link.port)
        acknowledged = [echo.submit(n) for n in range(20)]
        waiting, doomed = writing.approval.submit(1), writing.approval.submit(2)
        request.getfixturevalue("impatient")
        link.go_silent()
        for call in (
            lambda: echo.submit(1),
            lambda: echo.submit_many(range(3)),
            lambda: asyncio.run(echo.asubmit(1)),
            lambda: echo.options(key="again").submit(1),
            lambda: echo.options(key="again").submit(1),
            lambda: waiting.signal("answer", 1),
            lambda: waiting.signal("answer", 1),
            doomed.cancel,
            lambda: app.policy.pause("flow", "echo"),
            lambda: app.policy.pause("flow", "echo"),
        ):
            with pytest.raises(UnavailableError, match="only 0 of 1 replicas confirmed"):
                call()
        assert until(lambda: finding().level == "error")
        group.master.kill()
        client_of(replica.port).replicaof("NO", "ONE")
        assert all(is_stored(replica, run) for run in acknowledged)


def test_a_write_is_not_called_before_a_replica_has_its_start(tmp_path, pool):
    with replicated(tmp_path, replicas=0, sentinels=0) as (group, cluster), Proxy(group.master.port) as link:
        master, replica = group.master, group.add_replica(link.port)
        with Proxy(master.port) as endpoint:
            cluster.pool = pool
            app.policy.pause("flow", "write")
            worker = cluster.start_worker(1, env={"ONWARD_REDIS_URL": endpoint.url})
            read, write = writing.held_read.submit(), writing.write.submit(7)
            seen(read, "call")
            link.go_silent()
            switch_on(read, "go")
            assert read.wait(30).value == "read"  # other steps do not wait for replicas

            runtime_of(app).ledger.replicas.minimum = 0
            app.policy.resume("flow", "write")
            until(lambda: "only 0 of 1 replicas confirmed" in worker.log)
            assert not entries(write)

            endpoint.upstream = replica.port
            master.kill()
            client_of(replica.port).replicaof("NO", "ONE")
            attach(app, replica.url)
            app.policy.resume("flow", "write")
            assert write.wait(30).value == 7
            assert len(entries(write, "call")) == 1


def test_the_start_of_a_child_run_waits_for_a_lagging_replica_at_no_cost(tmp_path):
    with replicated(tmp_path, replicas=0, sentinels=0) as (group, cluster), Proxy(group.master.port) as link:
        group.add_replica(link.port)
        cluster.start_worker(1)
        run = writing.parent.submit(7)
        seen(run, "call")
        link.go_silent()
        switch_on(run, "go")
        until(lambda: len(entries(run, "call")) > 1 or run.report().ended)
        client_of(group.master.port).client_kill_filter(_type="replica")
        assert run.wait(30).value == 7


def test_a_result_that_only_the_old_primary_got_is_sent_again(tmp_path, pool):
    with replicated(tmp_path, replicas=0, sentinels=0) as (group, cluster), Proxy(group.master.port) as link:
        master, replica = group.master, group.add_replica(link.port)
        with Proxy(master.port) as endpoint:
            cluster.pool = pool
            cluster.start_worker(1, env={"ONWARD_REDIS_URL": endpoint.url})
            run = writing.held_write.submit()
            seen(run, "call")
            link.go_silent()
            switch_on(run, "go")
            run.wait(30)

            endpoint.upstream = replica.port
            master.kill()
            client_of(replica.port).replicaof("NO", "ONE")
            attach(app, replica.url)
            assert app.run(run.id).wait(30).value == "written"
            assert len(entries(run, "call")) == 1


def test_a_decision_made_on_the_old_primary_is_stale_on_the_new_one(tmp_path):
    with replicated(tmp_path, replicas=1, sentinels=0) as (group, _):
        run, old = writing.approval.submit(1), runtime_of(app).ledger
        old.replicas.minimum, promoted = 0, group.servers[1]
        client_of(promoted.port).replicaof("NO", "ONE")
        run.signal("answer", 1)
        read = runs.read_to_decide(old, run.id, busy=False)
        until(lambda: server.server_time(old) > read.run_state.now)

        attach(app, promoted.url)
        app.run(run.id).signal("answer", 2)
        decision = Decision(read.plan, read.run_state, read.value, "late")
        assert not runs.commit(runtime_of(app).ledger, decision, read.head.revision)


def test_replicas_are_waited_for_as_they_come_and_go(tmp_path):
    with replicated(tmp_path, replicas=0, sentinels=0) as (group, _):
        master = group.master
        echo.submit_many(range(20))
        assert not calls_of(master, "wait")
        steady, frozen = group.add_replica(), group.add_replica()
        until(lambda: echo.submit(0) and calls_of(master, "wait"))

        os.kill(frozen.pid, signal.SIGSTOP)
        assert is_stored(steady, echo.submit(1))
        before = calls_of(master, "wait")
        assert all(is_stored(steady, echo.submit(n)) for n in range(20))
        assert calls_of(master, "wait") - before < 30
        assert until(lambda: finding().level == "warning")

        os.kill(frozen.pid, signal.SIGCONT)
        until(lambda: finding().level == "ok")
        assert all(is_stored(frozen, echo.submit(n)) for n in range(200))

        steady.kill()
        frozen.kill()
        echo.submit(2)
        before = calls_of(master, "wait")
        echo.submit(3)
        assert calls_of(master, "wait") == before
