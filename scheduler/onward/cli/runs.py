"""`onward runs`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import click
from rich.console import RenderableType

from onward.admin.inner import runtime_of
from onward.app import App
from onward.cli import inputs, output, run_view
from onward.cli.choosing import flow_option, run_filters
from onward.cli.exits import Exit, code_of_runs, note
from onward.cli.loading import pass_app
from onward.cli.output import json_option, limit_option
from onward.cli.purge import purge
from onward.cli.replaying import replay_options
from onward.cli.times import since_option, until_option
from onward.cli.waiting import Waiter, timeout_option, wait_option
from onward.client import operating
from onward.client.describing import scrubbed
from onward.client.operating import ReplayRequest
from onward.client.report import snapshot_of
from onward.client.views import RunDetail, RunSummary, StepView
from onward.errors import NotFoundError
from onward.flows.names import nearest

_PAGE = 1000
_WATCH_INTERVAL = 0.5


@click.group()
def runs() -> None:
    """List, show, cancel, replay, signal and purge runs."""


runs.add_command(purge)


@runs.command("list")
@run_filters
@limit_option
@json_option
@pass_app
def list_(app: App, status: tuple[str, ...], limit: int, as_json: bool, **wanted: Any) -> None:
    """List runs, by when they got their status, newest first."""
    found: list[RunSummary] = []
    cursor = None
    while len(found) < limit:
        page = app.runs.list(status=status or None, limit=min(_PAGE, limit - len(found)), cursor=cursor, **wanted)
        found += page.runs
        if not (cursor := page.cursor):
            break
    output.listing(as_json, found, lambda: run_view.runs_table(found), "No run matches.")
    if cursor and not as_json:
        note(f"These are the newest {len(found):,}. Raise --limit for more, or see `onward runs count`.")


@runs.command()
@flow_option
@since_option
@until_option
@json_option
@pass_app
def count(app: App, flow: str | None, since: datetime | None, until: datetime | None, as_json: bool) -> None:
    """Count the stored runs of each status."""
    counts = app.runs.counts(flow, since, until)
    rows = [(output.status(status), number) for status, number in counts.items() if number]
    if as_json:
        output.print_json(counts)
    else:
        output.show(output.table(("Status", "Runs"), [*rows, ("all", sum(counts.values()))]))


@runs.command()
@click.argument("run")
@click.argument("step", required=False)
@click.option("--watch", is_flag=True, help="Follow the run until it has settled, and exit by how it went.")
@json_option
@pass_app
def show(app: App, run: str, step: str | None, watch: bool, as_json: bool) -> None:
    """Show a run, or one of its steps with every attempt and its traceback."""

    def parts(detail: RunDetail) -> list[RenderableType]:
        if step is None:
            return list(run_view.run_parts(detail))
        return list(run_view.step_parts(_step(detail, step), _rounds(app, detail, step)))

    detail = app.runs.detail(run)
    if step is not None:
        _step(detail, step)
    if watch:
        with _watcher(parts, live=sys.stdout.isatty() and not as_json) as update:
            while not detail.settled:
                update(detail)
                with contextlib.suppress(TimeoutError):
                    app.run(run).wait(_WATCH_INTERVAL, settled=True)
                detail = app.runs.detail(run)
    if as_json:
        output.print_json(
            detail if step is None else {**vars(_step(detail, step)), "rounds": _rounds(app, detail, step)}
        )
    else:
        output.show(*parts(detail))
    if watch:
        sys.exit(code_of_runs(detail.status))


@runs.command()
@click.argument("run")
@click.argument("step", required=False)
@click.option("--input", "of_input", is_flag=True, help="The run's input instead.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
@pass_app
def value(app: App, run: str, step: str | None, of_input: bool) -> None:
    """Print the whole of a run's result, or of a step's value, as JSON. Secrets are masked."""
    if of_input and step is not None:
        raise click.UsageError("give STEP or --input, not both")
    report = app.run(run).report()
    if step is None and not of_input:
        if not report.has_value:
            _ = report.value  # raises, with the reason
        step = snapshot_of(report).plan.result
    output.print_json(app.runs.value(report, step))


@runs.command()
@click.argument("run")
@click.argument("step")
@click.option("--failed", is_flag=True, help="Only those that are not plain successes.")
@click.option("--start", type=click.IntRange(min=0), default=0, metavar="N", help="The first index. Default: 0.")
@limit_option
@json_option
@pass_app
def items(app: App, run: str, step: str, failed: bool, start: int, limit: int, as_json: bool) -> None:
    """List the items of a map."""
    page = app.runs.items(run, step, failed=failed, start=start, limit=limit)
    output.listing(as_json, page.items, lambda: run_view.items_table(page.items), "No item matches.")
    if page.next is not None and not as_json:
        note(f"There are more: --start {page.next}")


@runs.command()
@click.argument("ids", nargs=-1, required=True, metavar="RUN...")
@json_option
@pass_app
def cancel(app: App, ids: tuple[str, ...], as_json: bool) -> None:
    """Stop runs, and undo their writes. A run that has ended stays as it is."""
    handles = [app.run(run_id) for run_id in ids]
    for run in handles:
        run.report()  # a wrong id is found before anything is cancelled
    results = []
    for run in handles:
        cancelled, status = run.cancel(), run.report().status
        results.append({"id": run.id, "cancelled": cancelled, "status": status})
        if not as_json:
            output.say(f"Cancelled {run.id}." if cancelled else f"Left {run.id} as it is: {status}.")
    if as_json:
        output.print_json(results)


@runs.command()
@click.argument("run")
@replay_options
@wait_option
@timeout_option
@json_option
@pass_app
def replay(app: App, run: str, request: ReplayRequest, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Run again what failed and what lies downstream, on today's code. The run keeps its id."""
    Waiter.check(wait, timeout)
    runtime_of(app).follow_policy()
    steps = operating.replay(runtime_of(app), run, request)
    if steps:
        sentence = f"{'Would run' if request.dry_run else 'Running'} again: {', '.join(steps)}."
    else:
        sentence = f"No step has to run again; the run is {app.run(run).report().status}."
    if wait:
        note(sentence)
        Waiter(app, timeout).finish_one(run, as_json)
    output.answer(as_json, {"id": run, "steps": steps, "dry_run": request.dry_run}, sentence)


@runs.command()
@click.argument("run")
@click.argument("name")
@click.argument("value", default="null")
@json_option
@pass_app
def signal(app: App, run: str, name: str, value: str, as_json: bool) -> None:
    """Give a run a signal's value: JSON, @FILE or - for stdin. Exits with 1 if it came too late to count.

    The name conflict:CLAIM rules on a conflict. Its value is the artifact id that stands, as in '"a-17"', or
    '{"keep": true}', or new evidence.
    """
    counted = app.run(run).signal(name, inputs.read_value(value, "the value"))
    sentence = f"Signalled {name}." if counted else f"This did not count: {name} was settled already."
    output.answer(as_json, {"id": run, "signal": name, "counted": counted}, sentence)
    sys.exit(Exit.OK if counted else Exit.FAILED)


def _step(run: RunDetail, name: str) -> StepView:
    steps = {step.name: step for step in run.steps}
    if name not in steps:
        raise NotFoundError(f"flow {run.flow!r} has no step {name!r}{nearest(name, steps)}")
    return steps[name]


def _rounds(app: App, run: RunDetail, step: str) -> list[dict[str, Any]]:
    from onward.agents import rounds_of  # slow to import, and only one view needs it

    return list(scrubbed(rounds_of(app.run(run.id).report(), step), runtime_of(app).ledger.address))


@contextlib.contextmanager
def _watcher(parts: Callable[[RunDetail], list[RenderableType]], live: bool) -> Iterator[Callable[[RunDetail], None]]:
    """A terminal is redrawn. Elsewhere each change of a step's status is a line on stderr."""
    if live:
        from rich.live import Live

        with Live(console=output.console(), auto_refresh=False, transient=True) as screen:
            yield lambda run: screen.update(output.spaced(*parts(run)), refresh=True)
        return
    said: dict[str, str] = {}

    def tell(run: RunDetail) -> None:
        for step in run.steps:
            if said.get(step.name) != (
                line := f"{step.name}: {step.status}{f' ({step.waiting})' * bool(step.waiting)}"
            ):
                said[step.name] = line
                note(line)

    yield tell
