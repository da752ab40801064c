"""Steps that start other runs and wait for them: child flows, and what builds on them."""

import asyncio
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

from onward.errors import FinalError, GapError
from onward.flows.graph import Graph
from onward.flows.resuming import Resumable, Wait, resumable
from onward.outcomes import Outcome
from onward.statuses import Kind, RunStatus

MAX_NESTING = 16
WAITS_FOR_CHILDREN = "waits for its child runs"

PASSED = "passed"
"""Under this key a journal entry may list child runs that its step has moved past. No replay makes their writes."""


@dataclass(frozen=True)
class Child:
    """A child run that has settled."""

    id: str
    status: RunStatus
    outcome: Outcome[Any]
    gaps: Sequence[str]
    blockers: Sequence[str]
    data: bytes | None  # its value as stored
    has_written: bool  # one of its writes stands
    taken_back: bool  # it had ended with a result when its parent cancelled it

    @property
    def ending(self) -> str:
        """How it ended, in words."""
        where = f" at {', '.join(self.blockers)}" if self.blockers else ""
        why = f": {self.outcome.error}" if self.blockers and self.outcome.error else ""
        return f"ended {self.status}{where}{why}"


class Started(NamedTuple):
    """A child run that was started, and how often it has been replayed."""

    id: str
    replays: int


class ChildRuns(Protocol):
    """How a step starts and reads its child runs."""

    def start(self, name: str, graph: Graph, data: bytes, *, replays: int | None = None) -> Started:
        """Start the child that has this name within the step.

        One that exists is replayed if it was cancelled or had another input, or if its count of `replays`
        is still the one given. So asking twice, or after a person did, replays it once.
        """

    def read(self, name: str, graph: Graph) -> Child:
        """Read a child that has settled."""

    def inherit(self, child: Child) -> None:
        """Let the child's status, trust and gaps count as this step's."""

    def leave_gap(self, reason: str) -> None:
        """Mark the step's value as incomplete, which makes the run `PARTIAL`."""

    def roll_back(self) -> None:
        """Undo the writes of all of the step's children, raising `Wait` until that is done."""


class _Parent(Resumable, Protocol):
    child_runs: ChildRuns


def child_runs() -> ChildRuns:
    """The child runs of the running step."""
    return cast(_Parent, resumable()).child_runs


def child_handler(build_input: Callable[..., Any], graph: Graph) -> Callable[..., Any]:
    """A handler that runs `graph` on what `build_input` returns, and has that run's value as its own."""

    def start(value: object) -> Wait:
        step = resumable()
        attempt = [step.life, step.failures]
        *earlier, replays = json.loads(next(iter(step.journal.read()), b"[null]"))
        child = child_runs().start(
            "", graph, graph.encode_input(value), replays=None if earlier == attempt else replays
        )
        step.journal.append(json.dumps([*attempt, child.replays]).encode(), reset=True)
        return Wait(children=[child.id], reason=WAITS_FOR_CHILDREN)

    def collect() -> object:
        child = child_runs().read("", graph)
        if not child.outcome.has_value:
            cause = child.outcome.error
            error = GapError if cause and cause.kind is Kind.GAP else FinalError
            raise error(f"the child run of {graph.name} {child.ending}")
        child_runs().inherit(child)
        return child.outcome.value

    @functools.wraps(build_input)
    def run(**inputs: object) -> object:
        if resumable().delegated:
            return collect()
        raise start(build_input(**inputs))

    @functools.wraps(build_input)
    async def run_async(**inputs: object) -> object:
        if resumable().delegated:
            return await asyncio.to_thread(collect)
        raise await asyncio.to_thread(start, await build_input(**inputs))

    return run_async if inspect.iscoroutinefunction(build_input) else run


def undo_children(_value: object) -> None:
    """The undo of a step that has child runs."""
    child_runs().roll_back()
