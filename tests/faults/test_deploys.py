"""Runs that outlive the code that started them. This process has the old release."""

import signal

from onward.admin.doctor import diagnose
from tests.faults import releases
from tests.faults.releases import app
from tests.support.journal import entries, seen, switch_on, until

TARGET = "tests.faults.releases:app"
NEW = {"RELEASE": "new"}


def test_old_runs_go_on_under_new_code_or_become_letters_that_say_why(own_cluster, pool):
    old = own_cluster.start_worker(1, "early")
    fits, retyped, invalid = releases.grows.submit(1), releases.retyped.submit(2), releases.stricter.submit(50)
    for run, step in ((fits, "begin"), (retyped, "amount"), (invalid, "pack")):
        until(lambda: run.report().steps[step].status == "SUCCESS")  # noqa: B023
    old.kill()
    removed, moved = releases.only.submit(), releases.moved.submit()
    new = own_cluster.start_worker(2, env=NEW | {"ONWARD_STRANDED_AFTER": "2"})

    assert "no worker serves the queue retired" in moved.report().steps["moved"].waiting
    assert "retired" in next(one.message for one in diagnose(app) if (one.name, one.level) == ("queues", "error"))
    until(lambda: "no live worker has the flow only_old" in (removed.report().steps["only_old"].waiting or ""))
    assert fits.wait(30).value == "1 on new"
    assert not entries(fits)  # it keeps its graph, which has no step "added"

    reasons = {invalid: "weight", retyped: "was a step of int", removed: "only_old", moved: "the queue retired"}
    for run in reasons:
        assert run.wait(30).status == "FAILED"
    letters = {letter.run_id: letter for letter in app.dead_letters.list()}
    for run, reason in reasons.items():
        assert reason in letters[run.id].error.message
    assert app.dead_letters.replay(letters[moved.id].id).wait(30).value == "new"
    assert app.dead_letters.replay(letters[retyped.id].id).wait(30).value == "'2'"
    assert "Traceback" not in new.log
    own_cluster.assert_no_leaks()


def test_old_and_new_workers_side_by_side_each_get_what_only_they_can_run(own_cluster, pool):
    old, new = own_cluster.start_worker(2, wait=False), own_cluster.start_worker(2, env=NEW, wait=False)
    old.ready(), new.ready()
    wanted = {app.submit(f"only_{release}", {}): release for _ in range(10) for release in ("old", "new")}
    for run, release in wanted.items():
        report = run.wait(30)
        assert (report.value, report.steps[f"only_{release}"].attempts) == (release, 1)
    assert [run.wait(30).value for run in releases.retyped.submit_many(range(20))] == [*map(str, range(20))]


def test_a_deploy_under_load_loses_nothing(own_cluster):
    old = own_cluster.start_worker(2)
    slow = releases.gated.submit()
    seen(slow, "gated")
    own_cluster.start_worker(2, env=NEW)
    runs = releases.grows.submit_many(range(3000))
    runs[0].wait(30)
    old.signal_all(signal.SIGTERM)
    runs += releases.grows.submit_many(range(3000, 4000))
    until(lambda: any(worker.draining for worker in own_cluster.live_workers()))
    runs[-1].wait(30)
    old.kill()
    switch_on(slow, "go")
    for n, run in enumerate(runs):
        report = run.wait(30)
        assert report.value in (f"{n} on old", f"{n} on new")
        assert [step.attempts for step in report.steps.values()] == [1, 1]
    assert slow.wait(30).status == "COMPLETED"
