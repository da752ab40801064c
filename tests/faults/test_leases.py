"""Faults that take a lease to notice. They happen at the same time, so that the wait is shared."""

import os
import signal
import time

import psutil

from onward.admin.doctor import health
from tests.faults import flows
from tests.faults.flows import TARGET, app  # noqa: F401
from tests.support.journal import entries, seen, switch_on, until


def start_workers(cluster, **processes_by_queue):
    workers = [cluster.start_worker(count, queue, wait=False) for queue, count in processes_by_queue.items()]
    return [worker.ready() for worker in workers]


def started(job, *args):
    run = job.submit(*args)
    seen(run, "call")
    return run


def test_the_steps_of_dead_and_frozen_workers_move_on_and_those_of_slow_ones_do_not(own_cluster, pool):
    killed, frozen, living, draining = start_workers(own_cluster, a=2, b=1, c=4, d=1)
    of_killed, cancelled = started(flows.held_a), started(flows.held_a)
    of_frozen, of_draining = started(flows.held_b), started(flows.held_d)
    gil_holder = started(flows.holds_the_gil, 7)
    bystander, blocker = flows.shares_a_loop.submit_many([False, True])
    seen(blocker, "call")
    rescuer = own_cluster.start_worker(4, "a,b,d")
    of_frozen_child = started(flows.held_c)

    struck_at = time.time()
    killed.kill()
    frozen.signal_all(signal.SIGSTOP)
    os.kill(seen(of_frozen_child, "call")["pid"], signal.SIGSTOP)
    draining.process.terminate()
    assert cancelled.cancel()

    for run in (of_killed, of_frozen, of_frozen_child):
        again = seen(run, "call", 2)
        assert again["at"] - struck_at < 10
        assert again["parent"] == (living if run is of_frozen_child else rescuer).pid
        switch_on(run, "go")
        assert run.wait(30).value == again["pid"]

    # The frozen worker finishes its step too, and is refused.
    committed = of_frozen.report().value
    frozen.signal_all(signal.SIGCONT)
    assert seen(of_frozen, "done", 2)["parent"] == frozen.pid

    # A loop that one step keeps is replaced, at no cost to the step beside it.
    assert seen(bystander, "call", 2)["pid"] != seen(bystander, "call")["pid"]
    for run in (bystander, blocker):
        switch_on(run, "go")
    assert [run.wait(30).steps["shares_a_loop"].attempts for run in (bystander, blocker)] == [1, 1]

    switch_on(of_draining, "go")
    for run in (gil_holder, of_draining):
        assert run.wait(30).status == "COMPLETED"
        assert len(entries(run, "call")) == 1
    assert (cancelled.wait(30).status, len(entries(cancelled))) == ("CANCELLED", 1)

    rescuer.kill()
    fresh = flows.held_b.submit()
    switch_on(fresh, "go")
    assert seen(fresh, "done")["parent"] == frozen.pid
    assert of_frozen.report().value == committed
    assert draining.process.wait(30) == 0
    assert not any("Traceback" in worker.log for worker in own_cluster.workers)


def test_a_cancelled_step_that_resists_is_killed_and_a_lone_main_process_takes_its_children_along(own_cluster, pool):
    worker = own_cluster.start_worker(1, "c")
    run = started(flows.resists_a_cancel)
    run.cancel()
    assert run.wait(30).status == "CANCELLED"
    until(lambda: not psutil.pid_exists(seen(run, "call")["pid"]), 10)

    child = psutil.Process(seen(started(flows.held_c), "call")["pid"])
    assert health(app).level == "ok"
    worker.process.kill()
    until(lambda: not child.is_running() or child.status() == "zombie", 10)
