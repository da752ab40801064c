"""Flow control where the number of workers matters: several, one that dies, or a single process."""

import contextlib
import os
import signal
import time

from onward import App, Breaker, Limit, Retry, needs
from tests.support.journal import events, record, seen, switch_on, until, wait_at

app = App("across")
scarce = Limit(name="scarce", concurrency=1, by=lambda key: key)


@app.job(queue="east", limit=scarce)
def east(key: str) -> None:
    record("begin")
    wait_at("go")


@app.job(queue="west", limit=scarce)
def west(key: str) -> None:
    record("begin")
    if key == "busy":
        wait_at("go")


@app.job()
def note() -> None:
    record("begin")


@app.job(retry=Retry(0), timeout=0.1, kill_after=0.3, breaker=Breaker(failures=1, reset_after=3600))
def hangs() -> None:
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(60)


pair = app.flow("pair", input=None, output=None)


@pair.step(queue="east")
def ahead() -> None: ...


@pair.result(queue="later")
def behind(_: None = needs(ahead)) -> None:
    record("begin")


def waiting():
    return app.limits()[0].waiting


def in_order_of_start(runs):
    return sorted(runs, key=lambda run: seen(run, "begin")["at"])


def test_a_limit_holds_across_workers_and_a_dead_ones_slot_comes_back(own_cluster):
    doomed = own_cluster.start_worker(1, "east", wait=False)
    own_cluster.start_worker(1, "west")
    holder = east.submit("key")
    seen(holder, "begin")
    waiter = west.submit("key")
    until(waiting)
    killed_at = time.time()
    doomed.kill()
    assert waiter.wait(30).status == "COMPLETED"
    assert seen(waiter, "begin")["at"] > killed_at
    holder.cancel()
    own_cluster.start_worker(1, "east")
    own_cluster.assert_no_leaks()


def test_a_killed_process_gives_its_slot_back(pool, own_cluster):
    own_cluster.start_worker(2)
    first = east.submit("key")
    pid = seen(first, "begin")["pid"]
    second = west.submit("key")
    until(waiting)
    os.kill(pid, signal.SIGKILL)
    assert second.wait(30).status == "COMPLETED"
    switch_on(first, "go")
    assert first.wait(30).status == "COMPLETED"
    own_cluster.assert_no_leaks()


def test_a_step_that_had_to_be_killed_counts_against_its_breaker(own_cluster):
    own_cluster.start_worker(1)
    assert hangs.submit().wait(30).steps["hangs"].error.type == "StepKilled"
    assert app.breakers()[0].state == "open"


def test_room_is_not_kept_for_work_that_cannot_come(own_cluster):
    own_cluster.start_worker(2)
    holder = east.submit("key")
    seen(holder, "begin")
    paused = west.submit("key")
    until(waiting)
    app.policy.pause("queue", "west")
    last = east.submit("key")
    for run in (holder, last):
        switch_on(run, "go")
    assert last.wait(30).status == "COMPLETED"
    app.policy.resume("queue", "west")
    assert paused.wait(30).status == "COMPLETED"


def test_a_busy_key_takes_turns_with_others_in_one_process(own_cluster):
    own_cluster.start_worker(1, "east", wait=False)
    own_cluster.start_worker(1, "west")
    holder = east.submit("busy")
    seen(holder, "begin")
    busy = west.submit_many(["busy"] * 20)
    until(lambda: waiting() == 20)
    switch_on(holder, "go")
    until(lambda: any(map(events, busy)))
    quiet = west.submit("quiet")
    for run in busy:
        switch_on(run, "go")
    assert in_order_of_start([*busy, quiet]).index(quiet) <= 2


def test_higher_priority_starts_first(own_cluster):
    runs = {level: note.options(priority=level).submit_many([()] * 3) for level in ("low", "normal", "high")}
    own_cluster.start_worker(1)
    assert in_order_of_start([*runs["low"], *runs["normal"], *runs["high"]]) == [
        *runs["high"],
        *runs["normal"],
        *runs["low"],
    ]


def test_a_runs_priority_holds_for_its_later_steps(own_cluster):
    own_cluster.start_worker(1, "east")
    runs = [pair.options(priority=level).submit(None) for level in ("low", "normal", "high")]
    until(lambda: all(run.report().steps["ahead"].status == "SUCCESS" for run in runs))
    own_cluster.start_worker(1, "later")
    assert in_order_of_start(runs) == runs[::-1]
