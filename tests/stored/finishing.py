"""What must be true of a sample once it is loaded. The first sample of all has no `more` runs."""

from decimal import Decimal

from tests.stored.sample_app import app, double
from tests.support.journal import entries, folder, until

PIPELINES = ("repairing", "streaming", "unopened")
VALUES = {
    "paused": "LATER",
    "breaking": "through",
    "refused": "through",
    "parent": [1, 2, 3],
    "narrow": [0, 1, 4, 9, 16],
    "wide": [number * number for number in range(12)],
    "repairing": [10, 20, 30],
    "streaming": [10, 20],
    "unopened": [10, 20],
    "supervised": ["tea 0", "tea 1"],
    **{f"note {number}": number for number in range(12)},
    **{f"behind {text}": 2 for text in "abc"},
}


def check_and_finish(cluster, sample):
    runs = {state: app.run(run_id) for state, run_id in sample["runs"].items()}
    assert {state: run.report().status for state, run in runs.items()} == {
        "completed": "COMPLETED",
        "failed": "FAILED",
        "waiting": "WAITING",
        "running": "RUNNING",
        "retrying": "RUNNING",
        "delayed": "PENDING",
        "queued": "PENDING",
    }
    assert runs["completed"].report().value == Decimal("2.20")
    assert double.options(key="first").submit(Decimal("1.10")) == runs["completed"]
    assert cluster.redis.zrange("sample:expiry:completed", 0, -1).count(runs["completed"].id.encode()) == 1
    assert cluster.redis.zrange("sample:expiry:keys", 0, -1) == [b"double:first"]
    failed = runs["failed"].report()
    assert (failed.blockers, failed.steps["charge"].status) == (["ship"], "UNDONE")
    assert "no carrier" in failed.steps["ship"].error.traceback
    (letter,) = app.dead_letters.list()
    assert (letter.run_id, letter.step, letter.error.message) == (runs["failed"].id, "ship", "no carrier")
    assert [(one.key, one.value) for one in app.policy.show("order.ship") if one.source == "live"] == [
        ("max_retries", 7)
    ]
    assert app.policy.history()[-1].by == "sample"

    (folder() / "mended").touch()
    (folder() / "found").touch()
    worker = cluster.start_worker(env={"ONWARD_GRACE": "0"})
    assert runs["queued"].wait(30).value == 6
    assert runs["retrying"].wait(30).value == "at last"
    assert runs["running"].wait(30).value == 6
    assert runs["waiting"].signal("approved", True)
    assert runs["waiting"].wait(30).value == "8 True"
    assert app.dead_letters.replay(letter.id).wait(30).value == "shipped on receipt for Zoë"
    assert runs["delayed"].cancel()
    if "more" in sample:
        more = {state: app.run(run_id) for state, run_id in sample["more"].items()}
        finish_more(cluster, more, from_first_release="sample:wirings" in sample["keys"])
    app.schedules.pause("yearly")  # or its next tick would count as a leak
    assert "Traceback" not in worker.log, worker.log
    cluster.assert_no_leaks()


def finish_more(cluster, runs, from_first_release):
    writing = runs.pop("writing")
    assert writing.wait(30).steps["transfer"].error.kind == "uncertain"
    assert not entries(writing)

    until(lambda: runs["unopened"].report().steps["factor"].status == "SUCCESS")
    assert runs["unopened"].report().steps["store"].status == "PENDING"
    (folder() / "readable").touch()

    until(lambda: cluster.redis.exists("sample:paused:flow:memo", "sample:paused:step:study.lead") == 2)
    assert runs["paused"].report().status == "PENDING"
    app.policy.resume("flow", "memo")
    app.policy.resume("step", "study.lead")
    assert {state: run.wait(30).value for state, run in runs.items()} == VALUES

    # Only 0.1.0 let the writes of "streaming" start before the maps above them had ended.
    written = {state: sorted(one["number"] for one in entries(runs[state], "store")) for state in PIPELINES}
    assert written == {"repairing": [2, 3], "streaming": [2] if from_first_release else [1, 2], "unopened": [1, 2]}
    assert app.schedules.get("yearly").fired >= 1
    until(lambda: (path := folder() / "plain").exists() and sorted(path.read_text()) == list("abc"))
