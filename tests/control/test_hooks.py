"""Start and stop hooks, and log handlers, on real workers."""

import asyncio
import logging
import os

from onward import App
from tests.support.journal import folder, until

app = App("hooks")
loops = []

if os.environ.get("OWN_LOG_FORMAT"):
    logging.basicConfig(format=os.environ["OWN_LOG_FORMAT"])


def note(event):
    with (folder() / f"life-{os.getpid()}").open("a") as file:
        file.write(event + "\n")
    if os.environ.get("FAILING_HOOK") == event:
        raise OSError(f"{event} has no database")


def lives():
    return [path.read_text().split() for path in folder().glob("life-*")]


@app.on_worker_start
def start_sync():
    note("start_sync")


@app.on_worker_start
async def start_async():
    loops.append(asyncio.get_running_loop())
    note("start_async")


@app.on_worker_stop
def stop_sync():
    note("stop_sync")


@app.on_worker_stop
async def stop_async():
    note("stop_async" if loops == [asyncio.get_running_loop()] else "stop_on_another_loop")


@app.job()
async def same_loop() -> bool:
    return loops == [asyncio.get_running_loop()]


@app.job()
def stock() -> None:
    logging.getLogger("shop.stock").warning("looking")


def test_each_process_starts_and_stops_on_one_loop(pool, own_cluster):
    worker = own_cluster.start_worker(2)
    assert same_loop.submit().wait(30).value
    until(lambda: [len(life) for life in lives()] == [2, 2])
    assert worker.stop() == 0
    assert lives() == [["start_sync", "start_async", "stop_async", "stop_sync"]] * 2


def test_a_failing_start_hook_stops_the_worker_and_costs_no_attempt(pool, own_cluster):
    run = same_loop.submit()
    worker = own_cluster.start_worker(1, env={"FAILING_HOOK": "start_sync"}, wait=False)
    assert worker.process.wait(30) == 1
    assert "start_sync has no database" in worker.log
    assert (run.report().steps["same_loop"].status, lives()) == ("PENDING", [["start_sync"]])
    own_cluster.start_worker(1)
    assert run.wait(30).steps["same_loop"].attempts == 1


def test_a_failing_stop_hook_does_not_keep_the_others_from_running(own_cluster):
    worker = own_cluster.start_worker(1, env={"FAILING_HOOK": "stop_async"})
    same_loop.submit().wait(30)
    worker.stop()
    assert "stop_async has no database" in worker.log
    assert lives()[0][-1] == "stop_sync"


def test_the_apps_own_log_handlers_are_kept(own_cluster):
    own_format = "<%(onward_run)s|%(onward_step)s|%(onward_role)s|%(onward_attempt)d> %(message)s"
    worker = own_cluster.start_worker(1, env={"OWN_LOG_FORMAT": own_format})
    run = stock.submit()
    run.wait(30)
    assert f"<{run.id}|stock.stock|run|1> looking" in worker.log
    assert "<|||0> worker" in worker.log
    assert worker.log.count("looking") == 1
