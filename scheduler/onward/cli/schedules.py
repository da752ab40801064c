"""`onward schedules`."""

import click

from onward.app import App
from onward.cli import output
from onward.cli.exits import note
from onward.cli.loading import pass_app
from onward.cli.output import json_option
from onward.cli.waiting import Waiter, timeout_option, wait_option


@click.group()
def schedules() -> None:
    """List, pause, resume and trigger the schedules that the latest worker started with."""


@schedules.command("list")
@json_option
@pass_app
def list_(app: App, as_json: bool) -> None:
    """List the schedules, with their next and last ticks."""
    found = app.schedules.list()
    rows = (
        (
            one.name,
            f"drill {one.target}" if one.kind == "drill" else one.target,
            one.when,
            output.text("paused", "yellow") if one.paused else output.ago(one.next_at),
            output.ago(one.last_at),
            one.fired,
            one.skipped,
        )
        for one in found
    )
    header = ("Schedule", "Starts", "When", "Next", "Last", "Fired", "Skipped")
    output.listing(
        as_json,
        found,
        lambda: output.table(header, rows, loose=header[:3], spare=("Skipped", "Fired", "Last")),
        "There are no schedules. A worker registers them as it starts.",
    )


@schedules.command()
@click.argument("name")
@json_option
@pass_app
def pause(app: App, name: str, as_json: bool) -> None:
    """Fire no more ticks until it is resumed. Runs that have started go on."""
    app.schedules.pause(name)
    output.answer(as_json, app.schedules.get(name), f"Paused {name}.")


@schedules.command()
@click.argument("name")
@json_option
@pass_app
def resume(app: App, name: str, as_json: bool) -> None:
    """Go on with the next tick. Those of the pause are not made up for."""
    app.schedules.resume(name)
    schedule = app.schedules.get(name)
    output.answer(as_json, schedule, f"Resumed {name}. Its next tick is at {output.text(schedule.next_at)}.")


@schedules.command()
@click.argument("name")
@wait_option
@timeout_option
@json_option
@pass_app
def trigger(app: App, name: str, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Start a run now, even during a pause, and print its id. The next tick stays as it is."""
    Waiter.check(wait, timeout)
    run = app.schedules.trigger(name)
    if wait:
        note(f"Submitted {run.id}")
        Waiter(app, timeout).finish_one(run.id, as_json)
    output.answer(as_json, {"id": run.id, "schedule": name}, run.id)
