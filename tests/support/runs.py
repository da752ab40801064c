"""Looking at runs that wait: for a person, or for other runs."""

from onward.admin.inner import runtime_of
from onward.ledger.runs import read_children
from tests.support.journal import folder, until


def in_status(run, status="WAITING"):
    """The run's report, once it has this status."""
    try:
        return until(lambda: (report := run.report()).status == status and report, 20)
    except AssertionError:
        raise AssertionError(f"never {status}: {run.report()} {list(run.report().steps.values())}") from None


def children(app, run, step, count=1):
    """The runs that a step has started, once there are `count`."""
    found = until(
        lambda: len(ids := read_children(runtime_of(app).ledger, run.id, step)) >= count and ids, 20, "a child"
    )
    return [app.run(run_id) for run_id in found]


def letters(app, run):
    return [letter for letter in app.dead_letters.list() if letter.run_id == run.id]


def statuses(report):
    return {name: step.status for name, step in report.steps.items()}


def switch_off(run, name):
    (folder() / f"{run.id}.{name}").unlink()
