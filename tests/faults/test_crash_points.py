"""A process dies just before and just after each thing that it tells Redis."""

from tests.faults.crashing import app, flow, trigger  # noqa: F401
from tests.support.journal import entries, until

TARGET = "tests.faults.trapped:app"
POINTS = ["claim", "settling top", "settling left", "body", "settling join", "decision"]


def crash_at(point):
    trigger(point).touch()
    run = flow.submit(0)
    until(lambda: not trigger(point).exists(), what=f"the crash {point}")
    return run


def assert_committed_once(run, point):
    report = run.wait(30, settled=True)
    assert (report.status, report.gaps) == ("PARTIAL", ["missing"]), point
    stored = {name: report.steps[name].value for name in ("top", "left", "right")}
    for name, value in stored.items():
        assert value == entries(run, name)[-1]["value"], point
    assert {entry["value"] for entry in entries(run, "read")} == {stored["top"]}, point
    assert report.value == [stored["left"], stored["right"]], point
    assert len(entries(run, "join")) == 1 + (point == "before settling join"), point
    if point.startswith("after settling"):
        assert len(entries(run, point.split()[-1])) == 1, point


def test_a_crash_at_any_point_ends_the_run_and_commits_nothing_twice(own_cluster, pool):
    worker = own_cluster.start_worker(3)
    for point in (f"{side} {point}" for point in POINTS for side in ("before", "after")):
        assert_committed_once(crash_at(point), point)
    assert "Traceback" not in worker.log
    own_cluster.assert_no_leaks()


def test_a_worker_that_dies_while_it_recovers_a_child_is_recovered_in_turn(own_cluster):
    first = own_cluster.start_worker(1)
    trigger("before recovery").touch()
    run = crash_at("before settling top")
    first.process.wait(30)
    own_cluster.start_worker(2)
    assert_committed_once(run, "before recovery")
    own_cluster.assert_no_leaks()
