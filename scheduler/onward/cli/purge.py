"""`onward runs purge`."""

import sys
from datetime import datetime
from typing import Any

import click

from onward.admin.inner import runtime_of
from onward.app import App
from onward.cli import output
from onward.cli.choosing import run_filters
from onward.cli.exits import Exit, Stop, code_of_error
from onward.cli.loading import pass_app
from onward.cli.output import count, json_option
from onward.cli.signals import noting_stops
from onward.client.report import moment
from onward.errors import OnwardError
from onward.ledger import server
from onward.ledger.purging import Purged


@click.command()
@run_filters
@click.option("--all", "everything", is_flag=True, help="Every run that has ended.")
@click.option("--dry-run", is_flag=True, help="Count them, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before deleting.")
@json_option
@pass_app
def purge(app: App, everything: bool, dry_run: bool, yes: bool, as_json: bool, **wanted: Any) -> None:
    """Delete ended runs now, to free memory. A run that is unsettled or has an open dead letter stays."""
    wanted["status"] = wanted["status"] or None
    if any(value is not None for value in wanted.values()) == everything:
        raise click.UsageError("choose the runs in one way: by filters such as --flow and --until, or with --all")
    # Runs that end while the question waits for its answer were not counted in it.
    now: datetime = moment(server.server_time(runtime_of(app).ledger))
    wanted["until"] = min(wanted["until"] or now, now)
    if not (dry_run or yes):
        if not (found := app.runs.purge(dry_run=True, **wanted)).deleted:
            return _report(found, dry_run, as_json)
        if not sys.stdin.isatty():
            raise Stop(Exit.REFUSED, f"this would delete {count(found.deleted, 'run')}; add --yes to do it")
        click.confirm(f"Delete {count(found.deleted, 'run')}?", abort=True, err=True)

    counts = app.runs.counts(wanted["flow"], wanted["since"], wanted["until"], wanted["key"])
    total = sum(number for status, number in counts.items() if status.lower() in (wanted["status"] or [status.lower()]))
    done = Purged()
    try:
        with noting_stops() as stops, output.progress("Looking" if dry_run else "Deleting", total) as advance:

            def on_progress(so_far: Purged) -> None:
                nonlocal done
                advance((done := so_far).seen)
                if stops:
                    raise Stop(Exit.INTERRUPTED, "interrupted")

            app.runs.purge(dry_run=dry_run, on_progress=on_progress, **wanted)
    except (Stop, OnwardError) as error:
        _report(done, dry_run, as_json)
        code = Exit(error.exit_code) if isinstance(error, Stop) else code_of_error(error)
        raise Stop(code, f"{error}; run the same command again for the rest") from None
    return _report(done, dry_run, as_json)


def _report(done: Purged, dry_run: bool, as_json: bool) -> None:
    reasons = (
        (done.unsettled, "unsettled"),
        (done.with_letters, "with an open dead letter"),
        (done.children, "whose parent is stored; workers delete a child after its parent"),
    )
    kept = ", ".join(f"{number:,} {words}" for number, words in reasons if number)
    sentence = f"{'Would delete' if dry_run else 'Deleted'} {count(done.deleted, 'run')}."
    if kept:
        sentence += f" {'Would keep' if dry_run else 'Kept'} {kept}."
    output.answer(as_json, {**vars(done), "dry_run": dry_run}, sentence)
