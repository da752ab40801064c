"""Steps that wait for other runs without holding a worker: child flows, and what builds on them."""

import asyncio
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from onward.flows.context import context
from onward.flows.errors import FinalError, GapError
from onward.flows.outcomes import Outcome
from onward.flows.statuses import Kind, RunStatus

if TYPE_CHECKING:
    from onward.flows.flow import Graph

MAX_NESTING = 16

PASSED = "passed"
"""Under this key a memo may list the child runs that its step has moved past. No replay makes their writes."""


class Suspend(BaseException):
    """Ends the attempt at no cost, and has the handler called again from the top. `memo` is stored first.

    That is after `delay` seconds, else once the runs in `children` have settled. A step that has named
    children, which with a delay may be work outside Onward, is called again even if nobody awaits it any more.
    """

    def __init__(
        self,
        children: Sequence[str] = (),
        *,
        delay: float = 0,
        memo: bytes | None = None,
        reason: str = "waits for its child runs",
    ) -> None:
        self.children = tuple(children)
        self.delay = delay
        self.memo = memo
        self.reason = reason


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


class Nest(Protocol):
    """What a nested step may do beyond returning a value."""

    @property
    def resumed(self) -> bool:
        """Whether this call follows a wait for children. False at first, and after a crash, a retry or a replay."""

    @property
    def life(self) -> int:
        """A number that changes when the step is replayed or run again after a repair."""

    @property
    def failures(self) -> int:
        """How often the handler has failed in this life. Crashes do not count."""

    @property
    def now(self) -> float:
        """Seconds since the epoch, on the ledger's clock."""

    @property
    def deadline(self) -> float | None:
        """When the run's time is up."""

    def is_wanted(self) -> bool:
        """Whether the run still awaits the step. If not, any error ends the step as cancelled."""

    def memo(self) -> bytes | None:
        """What the last `Suspend` stored. It outlives crashes and replays."""

    def start(self, name: str, graph: "Graph", data: bytes, *, replays: int | None = None) -> Started:
        """Start the child that has this name within the step.

        One that exists is replayed if it was cancelled or had another input, or if its count of `replays`
        is still the one given. So asking twice, or after a person did, replays it once.
        """

    def child(self, name: str, graph: "Graph") -> Child:
        """Read a child that has settled."""

    def inherit(self, child: Child) -> None:
        """Let the child's status, trust and gaps count as this step's."""

    def leave_gap(self, reason: str) -> None:
        """Mark the step's value as incomplete, which makes the run `PARTIAL`."""

    def roll_back(self) -> None:
        """Undo the writes of all of the step's children, suspending until that is done."""


def child_handler(build_input: Callable[..., Any], graph: "Graph") -> Callable[..., Any]:
    """A handler that runs `graph` on what `build_input` returns, and has that run's value as its own."""

    def start(value: object) -> Suspend:
        nest = context().nest
        attempt = [nest.life, nest.failures]
        *earlier, replays = json.loads(nest.memo() or "[null]")
        child = nest.start("", graph, graph.encode_input(value), replays=None if earlier == attempt else replays)
        return Suspend([child.id], memo=json.dumps([*attempt, child.replays]).encode())

    def collect() -> object:
        nest = context().nest
        child = nest.child("", graph)
        if not child.outcome.has_value:
            cause = child.outcome.error
            error = GapError if cause and cause.kind is Kind.GAP else FinalError
            raise error(f"the child run of {graph.name} {child.ending}")
        nest.inherit(child)
        return child.outcome.value

    @functools.wraps(build_input)
    def run(**inputs: object) -> object:
        if context().nest.resumed:
            return collect()
        raise start(build_input(**inputs))

    @functools.wraps(build_input)
    async def run_async(**inputs: object) -> object:
        if context().nest.resumed:
            return await asyncio.to_thread(collect)
        raise await asyncio.to_thread(start, await build_input(**inputs))

    return run_async if inspect.iscoroutinefunction(build_input) else run


def undo_children(_value: object) -> None:
    """The undo of a nested step."""
    context().nest.roll_back()
