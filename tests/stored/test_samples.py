"""What a release stored opens whole, and its unfinished runs finish."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests.stored.sample_app import app, double
from tests.stored.samples import TARGET, load
from tests.support.journal import folder

__all__ = ["TARGET"]


@pytest.mark.parametrize("name", ["format-1.json"])
def test_a_sample_opens_and_finishes(own_cluster, name):
    sample = json.loads((Path(__file__).parent / name).read_text())
    load(app.host.ledger.link, sample["keys"])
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
    failed = runs["failed"].report()
    assert (failed.blockers, failed.steps["charge"].status) == (["ship"], "UNDONE")
    assert "no carrier" in failed.steps["ship"].error.traceback
    (letter,) = app.dead_letters.list()
    assert (letter.run_id, letter.step, letter.error.message) == (runs["failed"].id, "ship", "no carrier")
    assert [(one.key, one.value) for one in app.policy.show("order.ship") if one.source == "live"] == [
        ("max_retries", 7)
    ]
    assert [change.by for change in app.policy.history()] == ["sample"]

    (folder() / "mended").touch()
    own_cluster.start_worker()
    assert runs["queued"].wait(30).value == 6
    assert runs["retrying"].wait(30).value == "at last"
    assert runs["running"].wait(30).value == 6
    assert runs["waiting"].signal("approved", True)
    assert runs["waiting"].wait(30).value == "8 True"
    assert app.dead_letters.replay(letter.id).wait(30).value == "shipped on receipt for Zoë"
    assert runs["delayed"].cancel()
    own_cluster.assert_no_leaks()
