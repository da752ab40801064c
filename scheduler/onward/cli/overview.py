"""`onward flows`, `queues`, `workers` and `limits`."""

from collections.abc import Iterator

import click
from rich.console import RenderableType

from onward.app import App
from onward.cli import output
from onward.cli.exits import note
from onward.cli.loading import pass_app
from onward.cli.output import json_option, share
from onward.client.overview import FlowView
from onward.statuses import RunStatus

_LIVE = (RunStatus.PENDING, RunStatus.RUNNING, RunStatus.WAITING, RunStatus.COMPENSATING)


@click.command()
@click.argument("flow", required=False)
@json_option
@pass_app
def flows(app: App, flow: str | None, as_json: bool) -> None:
    """Show how each flow and job fares, or each step of one."""
    views = app.overview.flows(flow)
    if flow is None:
        output.listing(as_json, views, lambda: _flows_table(views), "The app has no flows.")
    elif as_json:
        output.print_json(views[0])
    else:
        output.show(*_flow_parts(app, views[0]))


@click.command()
@json_option
@pass_app
def queues(app: App, as_json: bool) -> None:
    """Show each queue's backlog, in steps, and who serves it."""
    views = app.overview.queues()
    rows = (
        (
            one.name,
            one.depth,
            output.duration(one.age if one.depth else None),
            len(one.workers),
            one.processes,
            output.text("paused", "yellow") if one.paused else output.text("" if one.workers else "no worker", "red"),
        )
        for one in views
    )
    header = ("Queue", "Waiting", "Oldest", "Workers", "Processes", "State")
    output.listing(as_json, views, lambda: output.table(header, rows, loose=("Queue",)), "The app has no queues.")


@click.command()
@json_option
@pass_app
def workers(app: App, as_json: bool) -> None:
    """List the workers whose lease is running."""
    live = app.overview.workers()
    rows = (
        (
            one.name,
            str(one.pid),
            f"{one.processes} x {one.pool}",
            "draining" if one.draining else "serving" if one.consuming else output.text("not consuming", "red"),
            ", ".join(one.queues),
        )
        for one in live
    )
    header = ("Worker", "Process", "Pool", "State", "Queues")
    output.listing(
        as_json, live, lambda: output.table(header, rows, loose=("Worker", "Queues")), "No worker is running."
    )


@click.command()
@json_option
@pass_app
def limits(app: App, as_json: bool) -> None:
    """Show each limit's use and each breaker's state."""
    shared, breakers = app.limits(), app.breakers()
    if as_json:
        output.print_json({"limits": shared, "breakers": breakers})
        return
    limit_rows = [
        (one.name, one.concurrency, one.rate, one.running, one.waiting, ", ".join(one.steps)) for one in shared
    ]
    breaker_rows = [
        (one.step, one.state, f"{one.failures} of {one.threshold}", output.ago(one.probe_at)) for one in breakers
    ]
    tables = [
        output.table(("Limit", "At once", "Rate", "Running", "Waiting", "Steps"), limit_rows, loose=("Limit", "Steps")),
        output.table(("Breaker", "State", "Failures", "Probe"), breaker_rows, loose=("Breaker",)),
    ]
    if shared or breakers:
        output.show(*(table for table in tables if table.row_count))
    else:
        note("The app has no limits or breakers.")


def _flows_table(views: list[FlowView]) -> RenderableType:
    rows = (
        (
            one.name,
            sum(one.stored.get(status, 0) for status in _LIVE),
            sum(one.ended.values()),
            share(one.failure_rate),
            one.letters,
            output.text("paused" if one.paused else "", "yellow"),
            ", ".join(one.queues),
        )
        for one in views
    )
    header = ("Flow", "Live", "Ended", "Failed", "Dead letters", "State", "Queues")
    return output.table(header, rows, loose=("Flow", "Queues"), spare=("Queues",))


def _flow_parts(app: App, flow: FlowView) -> Iterator[RenderableType]:
    drills = [one for one in app.drills.results() if one.flow == flow.name]
    yield output.facts(
        ("Flow", f"{flow.name} (paused)" if flow.paused else flow.name),
        ("Input", app.plan(flow.name).input_type),
        ("Queues", ", ".join(flow.queues)),
        ("Stored runs", ", ".join(f"{number:,} {status}" for status, number in flow.stored.items() if number)),
        ("Dead letters", flow.letters or None),
        *(
            ("Override", f"{one.target} {one.key}={one.value} ({one.source})")
            for one in flow.policy
            if one.source != "code"
        ),
        *(("Drill", f"{one.fallback} {'passed' if one.passed else 'failed'} {output.ago(one.at)}") for one in drills),
    )
    rows = (
        (
            step.name,
            step.attempts,
            output.duration(step.mean_seconds),
            share(step.failure_rate),
            share(step.fallback_rate),
            ", ".join(f"{number:,} {kind}" for kind, number in step.failures.items()),
        )
        for step in flow.steps
    )
    yield output.table(
        ("Step", "Attempts", "Mean", "Failed", "Fell back", "Failures"), rows, loose=("Step", "Failures")
    )
