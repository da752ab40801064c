"""The shipped research flow."""

import pytest

from onward.agents import rounds_of
from tests.support.runs import in_status
from workers.app import app
from workers.research import Brief, research

TARGET = "workers.app:app"
pytestmark = pytest.mark.usefixtures("cluster")


def test_a_specialist_is_added_and_a_signal_settles_the_conflict(cluster):
    run = research.submit(Brief(topic="kettles"))
    report = in_status(run)
    first, second = rounds_of(report, "follow_up")
    assert [(one["role"], one["goal"], one["status"]) for one in first["dispatches"]] == [
        ("specialist", "Look up Aurora", "COMPLETED")
    ]
    assert second["stopped"]
    (conflict,) = report.conflicts
    assert (conflict.claim, conflict.kind) == ("price of Aurora", "source")
    signalled = cluster.onward("runs", "signal", run.id, "conflict:price of Aurora", '"maker/kettles"')
    assert signalled.returncode == 0, signalled.stderr
    report = run.wait(20)
    assert (report.status, report.trusted, report.value.disputed) == ("COMPLETED", True, [])
    assert report.value.facts["price of Aurora"] == 69
    assert len(rounds_of(report, "follow_up")) == 2


def test_known_products_need_no_specialist():
    report = research.submit(Brief(topic="toasters")).wait(20)
    assert report.value.facts == {"price of Duo": 30, "rating of Duo": 3.9, "weight of Duo": 0.9}
    assert (report.status, report.steps["follow_up"].value.spent) == ("COMPLETED", 0)


def test_a_specialist_that_is_down_leaves_a_gap():
    run = research.submit(Brief(topic="kettles", trouble={"down": ["specialist"]}))
    report = run.wait(20)
    assert (report.status, report.gaps, report.trusted) == ("PARTIAL", ["follow_up"], False)
    assert report.value.facts["price of Aurora"] == 59
    assert app.run(report.steps["follow_up"].children[0]).report().steps["specialist"].attempts == 2
