"""A run as pages and commands show it: plain data, with secrets masked and sizes bounded.

`msgspec.to_builtins` and `msgspec.json.encode` take any of these.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onward.client.dead_letters import DeadLetter
from onward.client.report import AttemptRecord, ItemCounts
from onward.conflicts import Conflict
from onward.flows.plan import EdgePlan
from onward.outcomes import Failure
from onward.statuses import RunStatus, StepStatus


@dataclass(frozen=True)
class RunSummary:
    """One line of a listing. `updated` is when it got its status; `seconds` is set once it has ended."""

    id: str
    flow: str
    status: RunStatus
    key: str | None
    created: datetime
    updated: datetime
    seconds: float | None
    replays: int
    letters: int
    parent: str | None


@dataclass(frozen=True)
class RunPage:
    """Some runs, newest first. `cursor` gives the next page, and is `None` on the last."""

    runs: list[RunSummary]
    cursor: str | None


@dataclass(frozen=True)
class Shown:
    """A stored value of `size` bytes. If it is `omitted` for its size, `Runs.value` gives it."""

    json: Any
    size: int
    omitted: bool = False


@dataclass(frozen=True)
class ItemView:
    """One item of a map."""

    index: int
    key: str | int
    status: StepStatus
    uncertain: bool
    input: Shown | None
    value: Shown | None
    error: Failure | None
    history: list[AttemptRecord]
    child: str | None


@dataclass(frozen=True)
class ItemPage:
    """Some of a map's items. `next` is the `start` of the next page, and `None` on the last."""

    items: list[ItemView]
    next: int | None


@dataclass(frozen=True)
class StepView:
    """One step. `inputs` name the steps whose values it was given; with no sources it is the run's input.

    `draft` says why a step that did not answer has a value: "partial", "default" or "stale". `uncertain` is a
    write that may or may not have happened. `stuck` is the failure of a compensator or undo that gave up.
    `items` are a map's first that are not plain successes, else its first.
    """

    name: str
    status: StepStatus
    trusted: bool
    attempts: int
    worker: str | None
    waiting: str | None
    inputs: list[EdgePlan]
    value: Shown | None
    draft: str | None
    gap: str | None
    error: Failure | None
    stuck: Failure | None
    uncertain: bool
    awaits_signal: bool
    history: list[AttemptRecord]
    counts: ItemCounts | None
    items: ItemPage | None
    children: list[RunSummary]
    child_count: int


@dataclass(frozen=True)
class NoteView:
    """Something that an operator did to a run."""

    at: datetime
    action: str
    by: str


@dataclass(frozen=True)
class RunDetail(RunSummary):
    """A whole run. `result` names the step that holds its value."""

    now: datetime
    ended: bool
    settled: bool
    trusted: bool
    priority: str
    deadline: datetime | None
    input: Shown | None
    earlier_inputs: list[Shown | None]
    result: str
    value: Shown | None
    gaps: list[str]
    blockers: list[str]
    conflicts: list[Conflict]
    dead_letters: list[DeadLetter]
    notes: list[NoteView]
    steps: list[StepView]
