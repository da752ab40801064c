"""Steps that 0.1.0 left waiting for tasks, children and dispatches go on from where they were."""

from tests.stored.samples import load
from tests.stored.waiting_app import ITEMS, TARGET, app, shop
from tests.support.journal import entries, events

__all__ = ["TARGET"]


def test_nothing_is_sent_started_or_asked_again(own_cluster):
    sample = load(own_cluster.redis, "waiting-format-1.json")
    runs = {name: app.run(run_id) for name, run_id in sample["runs"].items()}
    unwanted = [runs["unwanted tasks"], runs["unwanted children"]]
    assert all(run.cancel() for run in unwanted)
    for number, task_id in enumerate(sample["tasks"]):
        shop.backend.mark_as_done(task_id, number)

    worker = own_cluster.start_worker(1)
    assert runs["tasks"].wait(30).value == [0, 1, 2]
    assert runs["children"].wait(30).value == [2 * number for number in ITEMS]
    assert runs["supervised"].wait(30).value == ["tea 1 in search", "tea 2 in search"]
    assert [run.wait(30, settled=True).status for run in unwanted] == ["CANCELLED"] * 2
    assert [entry["round"] for entry in entries(runs.pop("supervised"))] == [2, 3]
    assert [event for run in runs.values() for event in events(run)] == []
    assert "Traceback" not in worker.log, worker.log
    own_cluster.assert_no_leaks()
