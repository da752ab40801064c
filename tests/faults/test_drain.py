"""Stopping a worker."""

import signal

import pytest

from onward.admin.doctor import health
from onward.admin.inner import runtime_of
from onward.client.report import state_of
from onward.ledger import queues
from tests.faults import flows
from tests.faults.flows import TARGET, app  # noqa: F401
from tests.support.journal import entries, seen, switch_on, until


def wait_for_drain(cluster):
    until(lambda: any(worker.draining for worker in cluster.live_workers()))


def test_a_drain_finishes_what_it_can_heeds_cancels_and_hands_back_the_rest_for_free(own_cluster, pool):
    worker = own_cluster.start_worker(4, env={"ONWARD_DRAIN": "3"})
    runs = finishes, cancelled, endless = [flows.held.submit() for _ in range(3)]
    for run in runs:
        seen(run, "call")
    worker.process.terminate()
    wait_for_drain(own_cluster)
    assert health(app).level == "warning"

    # The worker's last pop is still pending, and must not keep this message.
    newcomer = flows.echo.submit("new")
    switch_on(finishes, "go")
    assert finishes.wait(30).status == "COMPLETED"
    cancelled.cancel()
    until(lambda: not any(cancelled.id.encode() in ref for ref in held_refs(own_cluster)))
    until(lambda: queues.count_messages(runtime_of(app).ledger, "default"))
    assert endless.report().steps["held_default"].status == "RUNNING"

    assert worker.process.wait(30) == 0
    assert newcomer.report().status == "PENDING"
    assert not own_cluster.live_workers()
    assert not own_cluster.redis.keys(f"{app.name}:session*")
    assert "Traceback" not in worker.log
    assert "ERROR" not in worker.log

    switch_on(endless, "go")
    own_cluster.start_worker()
    assert newcomer.wait(30).value == "new"
    assert endless.wait(30).steps["held_default"].attempts == 1
    assert (cancelled.report().status, len(entries(cancelled))) == ("CANCELLED", 1)


def held_refs(cluster):
    client = cluster.redis
    return [ref for session in client.keys(f"{app.name}:session:*") for ref in client.hvals(session)]


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_to_the_whole_group_drains_too(own_cluster, pool, signum):
    worker = own_cluster.start_worker(3)
    runs = [flows.held.submit(), flows.held_async.submit()]
    for run in runs:
        seen(run, "call")
    worker.signal_group(signum)
    wait_for_drain(own_cluster)
    for run in runs:
        switch_on(run, "go")
        assert run.wait(30).value == seen(run, "call")["pid"]
    assert worker.process.wait(30) == 0
    assert "Traceback" not in worker.log


def test_a_second_ctrl_c_hands_everything_back_at_once(own_cluster, pool):
    worker = own_cluster.start_worker(2)
    run = flows.held.submit()
    seen(run, "call")
    worker.signal_group(signal.SIGINT)
    wait_for_drain(own_cluster)
    worker.signal_group(signal.SIGINT)
    worker.process.wait(15)
    step = run.report().steps["held_default"]
    assert (state_of(step).phase, step.attempts, state_of(step).crashes) == ("ready", 0, 0)
    assert "Traceback" not in worker.log


def test_a_worker_stops_while_redis_is_away(own_cluster):
    worker = own_cluster.start_worker(1, env={"ONWARD_DRAIN": "0.5"})
    run = flows.held.submit()
    seen(run, "call")
    own_cluster.server.kill()
    switch_on(run, "go")
    until(lambda: "Cannot connect" in worker.log)
    assert worker.stop(20) == 0
    assert "another worker will take over" in worker.log
    assert "Traceback" not in worker.log


def test_a_stop_that_meets_a_message_does_not_wait_out_the_drain(own_cluster):
    workers = [own_cluster.start_worker(1, wait=False) for _ in range(4)]
    for worker in workers:
        worker.ready()
    for worker in workers:
        for _ in range(20):
            flows.echo.submit("x")
        assert worker.stop(15) == 0
