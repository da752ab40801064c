"""Steps that wait for other runs without holding a worker: child flows, and what builds on them."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from onward.flows.context import context
from onward.flows.errors import FinalError
from onward.flows.outcomes import Outcome
from onward.flows.statuses import RunStatus

if TYPE_CHECKING:
    from onward.flows.flow import Graph

MAX_NESTING = 16


class Suspend(BaseException):
    """Ends the attempt at no cost, and has the handler called again from the top.

    That is once the runs in `children` have settled, else after `delay` seconds. `memo` is stored first.
    """

    def __init__(self, children: Sequence[str] = (), *, delay: float = 0, memo: bytes | None = None) -> None:
        self.children = tuple(children)
        self.delay = delay
        self.memo = memo


@dataclass(frozen=True)
class Child:
    """A child run that has settled."""

    id: str
    status: RunStatus
    outcome: Outcome[Any]
    gaps: Sequence[str]
    blockers: Sequence[str]


class Nest(Protocol):
    """What a nested step may do beyond returning a value."""

    @property
    def resumed(self) -> bool:
        """Whether this call follows a wait for children. False at first, and again after a replay."""

    @property
    def life(self) -> int:
        """A number that changes when the step is replayed or run again after a repair."""

    def memo(self) -> bytes | None:
        """What the last `Suspend` stored. It outlives crashes and replays."""

    def start(self, name: str, graph: "Graph", data: bytes, *, replay: bool = True) -> str:
        """Start the child that has this name within the step, and give its id.

        If it exists already, `replay` says whether what it lacks is run again.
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
        return Suspend([context().nest.start("", graph, graph.encode_input(value))])

    def collect() -> object:
        nest = context().nest
        child = nest.child("", graph)
        if not child.outcome.has_value:
            why = f" at {', '.join(child.blockers)}: {child.outcome.error}" if child.blockers else ""
            raise FinalError(f"the child run of {graph.name} ended {child.status}{why}")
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
            return collect()
        raise start(await build_input(**inputs))

    return run_async if inspect.iscoroutinefunction(build_input) else run


def undo_children(_value: object) -> None:
    """The undo of a nested step."""
    context().nest.roll_back()
