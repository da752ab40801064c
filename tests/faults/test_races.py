"""Moments at which two things meet: a cancel and a write's end, a lost reply and a crash, two releases."""

import time

from onward import App, FinalError, each, needs
from onward.admin.inner import runtime_of
from onward.ledger import attempts, library, records
from onward.runtime import recovery
from tests.support.cluster import attach
from tests.support.journal import record, seen, until, wait_at

app = App("races")

mailing = app.flow("mailing", input=list[int], output=int)


@mailing.map(concurrency=1)
def send(n: int = each(mailing.input)) -> int:
    time.sleep(0.002)
    return n


@send.undo()
def recall(n: int) -> None:
    if n < 0:
        record("recall")
        wait_at("never")


@mailing.result()
def count(sent: list[int] = needs(send)) -> int:
    raise FinalError("no summary")


@app.job(effect=True)
async def pay(n: int) -> int:
    return n


def test_a_cancel_that_meets_the_end_of_a_write_still_ends_the_run(own_cluster):
    own_cluster.start_worker(1)
    for _ in range(60):
        run = mailing.submit(list(range(300)))
        until(lambda run=run: run.report().steps["send"].counts.ok >= 2)
        run.cancel()
        assert run.wait(20, settled=True).steps["send"].counts.ok == 0


def test_writes_from_a_repeated_reply_are_uncertain_after_a_crash(own_cluster):
    runs = pay.submit_many(range(700))
    profile = records.pack(attempts.ProcessProfile("worker", {"default": True}, 5000, 4096, 128, threads=True))
    started = []
    for sequence in (1, 2, 3):
        first, again = (
            attempts.complete_and_claim(
                runtime_of(app).ledger, profile, "session", sequence, (), 1000, woken=True
            ).started
            for _ in range(2)
        )
        assert [work.ref for work in first] == [work.ref for work in again]
        started += again
    loss = recovery.Loss(recovery.Cause.CRASH, begun=started[-1].state.attempt_number)
    recovery.recover(runtime_of(app), "worker", "session", loss)
    assert {run.report().steps["pay"].error.kind for run in runs} == {"uncertain"}


def test_undos_of_items_that_nobody_serves_become_a_letter(own_cluster):
    own_cluster.start_worker(1, "default", env={"ONWARD_STRANDED_AFTER": "1"})
    undoing = own_cluster.start_worker(1, "compensation", env={"ONWARD_DRAIN": "0"})
    run = mailing.submit([-1, -2])
    seen(run, "recall")
    undoing.stop()
    assert run.wait(40, settled=True).steps["send"].status == "SUCCESS"
    assert ("send", "undo") in [(letter.step, letter.reason) for letter in app.dead_letters.list()]


def test_another_release_can_resume_what_is_paused(own_cluster, monkeypatch):
    ours = library.build()
    theirs = library.Library(f"{ours.name}x", ours.source.replace(ours.name, f"{ours.name}x"))
    monkeypatch.setattr(library, "build", lambda **_: theirs)
    attach(app, own_cluster.url)
    own_cluster.start_worker(1)
    for n in range(5):
        app.policy.pause("flow", "pay")

        def is_set_aside(n=n):
            pay.submit(n)
            return own_cluster.redis.exists("races:paused:flow:pay")

        until(is_set_aside, what="the pause")
        run = pay.submit(n)
        app.policy.resume("flow", "pay")
        assert run.wait(10).value == n
        until(lambda: not own_cluster.redis.exists("races:paused:flow:pay"), 10)
