"""Celery's remote control against real workers: each command works, or says what to use."""

import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from celery.worker.control import Panel

from onward.admin.inner import runtime_of
from onward.celery_adapter.control import RemoteControl
from onward.ledger.queues import count_messages
from tests.faults.steered import TARGET, app, make
from tests.support.cluster import attach, is_running, unsubscribe
from tests.support.journal import events, folder, seen, switch_on, until

UNCHANGED = {"clock", "conf", "election", "heartbeat", "hello", "memdump", "memsample", "objgraph", "ping", "report"}
UNCHANGED |= {"active_queues", "registered", "revoke_by_stamped_headers", "revoked", "scheduled", "shutdown", "stats"}


class Remote:
    """One worker, and a client of its Celery app."""

    def __init__(self, cluster, celery, processes, queues):
        self.cluster, self.celery = cluster, celery
        self.worker = cluster.start_worker(processes, queues)
        self.name = self.info.name

    @property
    def info(self):
        (info,) = (one for one in self.cluster.live_workers() if one.pid == self.worker.pid)
        return info

    def __call__(self, command, **arguments):
        (reply,) = self.celery.control.broadcast(command, arguments, [self.name], reply=True, timeout=20)
        return reply[self.name]

    def processes(self):
        return set(self("stats")["pool"]["processes"])

    def queues(self):
        return {queue["name"] for queue in self("active_queues")}


@pytest.fixture
def start(own_cluster):
    client = make()
    attach(client, own_cluster.url)
    with client.celery as celery:
        yield lambda processes=1, queues=None: Remote(own_cluster, celery, processes, queues)
        unsubscribe(celery)
    assert not any("Traceback" in worker.log for worker in own_cluster.workers)


def running(job):
    run = app.submit(job, {})
    return run, seen(run, "call")["pid"]


def finish(*runs):
    for run in runs:
        switch_on(run, "go")
        assert run.wait(20).status == "COMPLETED"
        assert events(run) == ["call"]


@contextmanager
def task_events(celery):
    heard, listening = [], threading.Event()
    with celery.connection_for_read() as connection:
        receiver = celery.events.Receiver(connection, handlers={"task-received": heard.append})
        receiver.on_iteration = listening.set
        thread = threading.Thread(target=receiver.capture, kwargs={"wakeup": False})
        thread.start()
        try:
            assert listening.wait(20)
            until(lambda: app.submit("where", {}).wait(20) and heard)
            yield heard
        finally:
            receiver.should_stop = True
            thread.join()


def test_every_command_of_celerys_is_replaced_or_known_to_be_true():
    replaced = {name for name in vars(RemoteControl) if not name.startswith("_")}
    assert Panel.meta.keys() - replaced == UNCHANGED
    assert replaced <= Panel.meta.keys()


def test_running_attempts_are_listed_under_the_ids_of_their_events_and_cannot_be_revoked(start, pool):
    remote = start(2)
    with task_events(remote.celery) as heard:
        (first, first_pid), (second, second_pid) = running("held"), running("awaited")
        until(lambda: {first.id, second.id} <= {one["root_id"] for one in heard})
    announced = {one["root_id"]: one for one in heard}
    expected = {
        announced[run.id]["uuid"]: (announced[run.id]["name"], {"run_id": run.id}, pid)
        for run, pid in ((first, first_pid), (second, second_pid))
    }
    for command in ("active", "dump_active"):
        assert {one["id"]: (one["name"], one["kwargs"], one["worker_pid"]) for one in remote(command)} == expected
    assert remote("reserved") == remote("scheduled") == []
    attempt = announced[first.id]["uuid"]
    ((found, (state, _)),) = remote("query_task", ids=[attempt, "other"]).items()
    assert (found, state) == (attempt, "active")

    advice = f"`onward runs cancel {first.id}`"
    assert advice in remote("revoke", task_id=[attempt, "theirs"], terminate=True)["error"]
    assert advice in remote("terminate", task_id=attempt, signal="KILL")["error"]
    assert advice in remote.worker.log
    assert remote("revoked") == ["theirs"]
    finish(first, second)
    assert remote("active") == []


def test_consumers_decide_which_ready_lists_a_worker_takes_from(start, pool):
    remote = start(1, "default")
    waiting = app.submit("where_a", {})
    assert "ok" in remote("add_consumer", queue="a")
    assert waiting.wait(20).value == remote.worker.pid
    assert remote.queues() == {"steered:queue:default", "steered:queue:a"}
    until(lambda: remote.info.queues == ["default", "a"])

    assert "ok" in remote("cancel_consumer", queue="steered:queue:default")
    until(lambda: remote.info.queues == ["a"])
    left = app.submit("where", {})
    for _ in range(3):  # a process that is awake looks at every list that it serves
        app.submit("where_a", {}).wait(20)
    assert left.report().status == "PENDING"
    assert count_messages(runtime_of(app).ledger, "default") == 1
    assert remote.queues() == {"steered:queue:a"}
    assert "ok" in remote("add_consumer", queue="steered:queue:default")
    assert left.wait(20).value == remote.worker.pid


def test_a_worker_with_no_queue_left_finishes_its_work_and_says_so_and_policy_gives_none_back(start, pool):
    remote = start()
    run, _ = running("held")
    for queue in remote.info.queues:
        assert "ok" in remote("cancel_consumer", queue=queue)
    finish(run)
    until(lambda: remote.info.queues == [])
    assert remote.queues() == set()
    health = remote.cluster.onward("health")
    assert "serves no queue" in health.stdout + health.stderr
    app.policy.set("where", queue="b")
    until(lambda: remote.info.queues == ["b"])
    assert app.submit("where", {}).wait(20).value == remote.worker.pid


def test_work_on_a_queue_that_policy_no_longer_names_is_still_taken(start):
    remote = start()
    run, _ = running("held")
    app.policy.set("where", queue="b")
    until(lambda: "b" in remote.info.queues)
    app.policy.set("where_a", queue="b")
    waiting = app.submit("where", {})
    app.policy.unset("where", "queue")
    app.policy.unset("where_a", "queue")
    finish(run)
    assert waiting.wait(20).value == remote.worker.pid


def test_the_pool_grows_shrinks_and_restarts_and_no_attempt_is_cut_short(start, pool):
    remote = start()
    assert "ok" in remote("pool_grow", n=2)
    until(lambda: remote.info.processes == 3 == len(remote.processes()))
    runs, pids = zip(*(running("held") for _ in range(3)), strict=True)
    assert pool == "async" or len(set(pids)) == 3

    assert "must keep a process" in remote("pool_shrink", n=3)["error"]
    assert "ok" in remote("pool_shrink", n=2)
    until(lambda: remote.info.processes == 1)
    finish(*runs)
    until(lambda: len(remote.processes()) == 1)
    stats = remote("stats")
    assert (stats["pool"]["max-concurrency"], stats["prefetch_count"]) == (1, 1)

    run, pid = running("held")
    assert "`onward worker`" in remote("pool_restart", reload=True)["error"]
    assert "ok" in remote("pool_restart")
    finish(run)
    until(lambda: not is_running(pid))
    assert app.submit("where", {}).wait(20).value == remote.worker.pid
    until(lambda: len(remote.processes()) == 1)


def test_shutdown_drains(start, pool):
    remote = start()
    run, _ = running("held")
    remote.celery.control.shutdown([remote.name])
    until(lambda: remote.info.draining)
    finish(run)
    assert remote.worker.process.wait(30) == 0
    assert remote.cluster.live_workers() == []


def test_what_cannot_work_names_what_does_and_the_rest_answers(start):
    remote = start()
    for name in ("onward.work", "onward.join", "held", "held.held"):
        assert "`onward policy set" in remote("rate_limit", task_name=name, rate_limit="1/m")["error"]
        assert "`onward policy set" in remote("time_limit", task_name=name, soft=1, hard=2)["error"]
    assert "pool_grow" in remote("autoscale", max=3, min=1)["error"]
    for command in ("pool_grow", "pool_shrink"):
        for n in (0, -1, "2", 1.5):
            assert "n is" in remote(command, n=n)["error"]
    assert "cannot name a queue" in remote("add_consumer", queue="steered:queue:a:b")["error"]
    assert remote("registered") == ["endless", "now", "onward.join", "onward.work"]
    for command in ("ping", "clock", "conf", "report", "stats"):
        assert "error" not in remote(command)
    assert remote.info.processes == 1


def test_events_of_attempts_can_be_turned_off_and_on(start):
    remote = start()
    with task_events(remote.celery) as heard:
        assert remote("disable_events") == {"ok": "task events disabled"}
        unheard = app.submit("where", {})
        unheard.wait(20)
        assert "ok" in remote("enable_events")
        last = app.submit("where", {})
        until(lambda: heard[-1]["root_id"] == last.id)
    assert unheard.id not in {one["root_id"] for one in heard}


def test_ordinary_tasks_are_steered_as_in_celery(start, pool):
    remote = start(2 if pool == "prefork" else 1)
    now, endless = remote.celery.tasks["now"], remote.celery.tasks["endless"]
    theirs = now.apply_async(queue="theirs")
    assert "ok" in remote("add_consumer", queue="theirs")
    assert theirs.get(20)
    assert "ok" in remote("cancel_consumer", queue="theirs")
    until(lambda: "theirs" not in remote.queues())
    assert "theirs" not in remote.info.queues

    beside, _ = running("awaited")
    task = endless.apply_async(ignore_result=True)
    until((folder() / "began").exists)
    until(lambda: [one["id"] for one in remote("active") if one["name"] == "endless"] == [task.id])
    assert task.id in remote("revoke", task_id=task.id, terminate=True)["ok"]
    until((folder() / "ended").exists)
    finish(beside)

    assert "ok" in remote("time_limit", task_name="endless", soft=0.1)
    assert endless.delay().get(20) == "out of time"
    assert "ok" in remote("rate_limit", task_name="now", rate_limit="2/s")
    times = [result.get(20) for result in [now.delay() for _ in range(4)]]
    assert max(times) - min(times) > 1
    later = now.apply_async(countdown=600, ignore_result=True)
    until(lambda: [one["request"]["id"] for one in remote("scheduled")] == [later.id])


def test_the_celery_command_inspects_workers_and_starts_none_on_onwards_queues(start, own_cluster):
    module = TARGET.partition(":")[0]
    (own_cluster.folder / "named.py").write_text(f"from {module} import app\n\ncelery = app.celery\n")

    def celery(*args):
        command = [sys.executable, "-m", "celery", "-A", "named.celery", *args]
        options = {"env": own_cluster.env, "cwd": own_cluster.folder, "timeout": 60}
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    name = start().name
    assert "pong" in celery("inspect", "ping", "--timeout", "20", "-d", name).stdout
    refused = celery("worker", "--pool", "solo")
    assert (refused.returncode, "start `onward worker`" in refused.stderr) == (1, True)
