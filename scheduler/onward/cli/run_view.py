"""A run, a step and a map's items, laid out for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from onward.cli import output
from onward.cli.exits import inert
from onward.client.report import AttemptRecord, ItemCounts
from onward.client.views import ItemView, RunDetail, RunSummary, Shown, StepView
from onward.outcomes import Failure
from onward.statuses import StepStatus

_CELL = 160
_WHOLE = 2000
_LEAST_PREVIEW = 20
_LATEST_ATTEMPTS = 30


def runs_table(runs: Sequence[RunSummary]) -> Table:
    """One line for each run."""
    rows = (
        (run.id, run.flow, output.status(run.status), output.ago(run.updated), output.duration(run.seconds), run.key)
        for run in runs
    )
    header = ("Run", "Flow", "Status", "Since", "Took", "Key")
    return output.table(header, rows, loose=("Flow", "Key"), spare=("Key", "Took", "Since"))


def run_parts(run: RunDetail) -> Iterator[RenderableType]:
    """What matters most comes first: how it stands and why, then its steps, then what went wrong in them."""
    steps = {step.name: step for step in run.steps}

    def cause(name: str) -> str:
        return f"{name}: {_error(error)}" if name in steps and (error := steps[name].error) else name

    yield output.facts(
        ("Run", run.id),
        ("Flow", run.flow),
        ("Status", Text.assemble(output.status(run.status), "" if run.trusted or not run.value else ", not trusted")),
        *(("Blocker", output.text(cause(name), "red")) for name in run.blockers),
        *(("Gap", output.text(cause(name), "yellow")) for name in run.gaps),
        *(("Conflict", _conflict(one.claim, one.kind, one.kept, one.candidates)) for one in run.conflicts),
        *(("Dead letter", f"{letter.id} ({letter.step}, {letter.reason})") for letter in run.dead_letters),
        ("Key", run.key),
        ("Priority", None if run.priority == "normal" else run.priority),
        ("Parent", run.parent),
        ("Submitted", run.created),
        ("Took", output.duration(run.seconds)),
        *(
            (("Operator", f"{output.text(note.at)} {note.action}{f' by {note.by}' * bool(note.by)}"))
            for note in run.notes
        ),
        ("Input", _value(run.input, _CELL * 2)),
        *(("Earlier input", _value(one, _CELL * 2)) for one in run.earlier_inputs),
        ("Value", _value(run.value, _WHOLE)),
    )
    # A value's preview keeps to one line; an error may wrap.
    taken = max(len("Step"), *map(len, steps)) + max(len(step.status) for step in run.steps)
    room = output.console().width - taken - len("    Tries  999 ms  ")
    rows = (
        (step.name, output.status(step.status), step.attempts or None, _took(step), _gist(step, room))
        for step in run.steps
    )
    yield output.table(("Step", "Status", "Tries", "Took", "Detail"), rows, loose=("Step", "Detail"), spare=("Took",))
    troubled = [step for step in run.steps if any(one.error or one.role != "run" for one in step.history)]
    if attempts := sorted(((step.name, one) for step in troubled for one in step.history), key=lambda x: x[1].started):
        yield _attempts(attempts[-_LATEST_ATTEMPTS:])
    if children := [child for step in run.steps for child in step.children]:
        yield runs_table(children)


def step_parts(step: StepView, rounds: Sequence[Mapping[str, Any]] = ()) -> Iterator[RenderableType]:
    """One step in full, with its traceback. `rounds` are a supervisor's."""
    reads = [
        f"{edge.param} = {edge.mode}({', '.join(edge.sources)})" if edge.sources else f"{edge.param} = the run's input"
        for edge in step.inputs
    ]
    yield output.facts(
        ("Step", step.name),
        (
            "Status",
            Text.assemble(output.status(step.status), "" if step.trusted or not step.value else ", not trusted"),
        ),
        ("Waiting", step.waiting),
        ("Write", "it may or may not have happened" if step.uncertain else None),
        ("Worker", step.worker),
        ("Reads", "; ".join(reads)),
        ("Items", _counts(step.counts) if step.counts else None),
        ("Error", f"{step.error} ({step.error.kind})" if step.error else None),
        ("Gave up", str(step.stuck or "")),
        (f"Value ({step.draft})" if step.draft else "Value", _value(step.value, _WHOLE)),
    )
    if step.history:
        yield _attempts([("", attempt) for attempt in step.history])
    if step.items and step.items.items:
        yield items_table(step.items.items)
    if rounds:
        rows = ((one["number"], output.block("\n".join(_round(one)))) for one in rounds)
        yield output.table(("Round", "Decision"), rows, loose=("Decision",))
    if step.children:
        yield runs_table(step.children)
    if trace := next((error.traceback for error in (step.stuck, step.error) if error and error.traceback), None):
        yield output.traceback(trace)


def items_table(items: Sequence[ItemView]) -> Table:
    """Some of a map's items."""
    rows = (
        (
            item.index,
            None if item.key == item.index else str(item.key),
            output.status(item.status),
            _value(item.input, _CELL // 2),
            _value(item.value, _CELL) or (_error(item.error) if item.error else None),
            item.child,
        )
        for item in items
    )
    header = ("Item", "Key", "Status", "Input", "Detail", "Child run")
    return output.table(header, rows, loose=("Key", "Input", "Detail"), spare=("Input",))


def _attempts(attempts: Sequence[tuple[str, AttemptRecord]]) -> Table:
    rows = (
        (
            f"{one.started.astimezone():%H:%M:%S}",
            " ".join(filter(None, (step, "" if step and one.role == "run" else one.role.partition(":")[0]))),
            output.duration(one.seconds),
            one.worker,
            f"{one.error.type}: {one.decision}" if one.error else one.decision,
        )
        for step, one in attempts
    )
    header = ("At", "Attempt", "Took", "Worker", "What happened")
    return output.table(header, rows, loose=("Attempt", "What happened"), spare=("Worker",))


def _round(held: Mapping[str, Any]) -> Iterator[str]:
    lines = [
        f"{'stop' if held['stopped'] else 'go on'}: {held['reason'] or 'no reason given'}",
        *(f"{one['role']} ({one['status'] or 'not started'}): {one['goal']}" for one in held["dispatches"]),
        *(f"refused ({one['check']}): {one['message']}" for one in held["refusals"]),
    ]
    return (inert(output.clipped(line, _CELL)) for line in lines)


def _gist(step: StepView, room: int) -> str | None:
    if step.counts and step.counts.total:
        return "; ".join(filter(None, (_counts(step.counts), step.waiting)))
    if step.awaits_signal:
        return "waits for its signal"
    if step.waiting:
        return step.waiting
    if step.status is StepStatus.BLOCKED and step.error:
        return step.error.message
    if error := step.stuck or (None if step.value and not step.draft else step.error):
        return f"may or may not have happened; {_error(error)}" if step.uncertain else _error(error)
    return _value(step.value, min(max(room, _LEAST_PREVIEW), _CELL))


def _took(step: StepView) -> str:
    times = [attempt.seconds for attempt in step.history if attempt.seconds is not None]
    return output.duration(sum(times) if times else None)


def _counts(counts: ItemCounts) -> str:
    others = [f"{number:,} {name}" for name, number in vars(counts).items() if number and name not in ("total", "ok")]
    return ", ".join([f"{counts.ok:,} of {counts.total:,} ok", *others])


def _error(error: Failure) -> str:
    return output.clipped(str(error), _CELL)


def _value(shown: Shown | None, most: int) -> str | None:
    if shown and shown.omitted:
        return f"({shown.size:,} bytes; see `onward runs value`)"
    return output.compact(shown.json, most) if shown else None


def _conflict(claim: str, kind: str, kept: bool, candidates: Sequence[Mapping[str, Any]]) -> str:
    sides = (f"{one['artifact_id']} says {output.compact(one['value'], _CELL // 2)}" for one in candidates)
    return f"{claim} ({kind}, {'kept' if kept else 'open'}): {'; '.join(sides)}"
