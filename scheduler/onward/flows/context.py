"""What a running handler can learn about its own attempt."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol, cast

from onward.errors import OnwardError
from onward.outcomes import Failure
from onward.statuses import StepStatus


@dataclass(frozen=True, slots=True)
class InputMarks:
    """An input's status and trust, and which version of it was read."""

    status: StepStatus
    trusted: bool
    version: int = 1


class Context(Protocol):
    """The attempt that is running. Get it from `context()`."""

    @property
    def run_id(self) -> str:
        """The run's id."""

    @property
    def flow(self) -> str:
        """The flow's name."""

    @property
    def step(self) -> str:
        """The step's name, also inside its fallbacks, compensator, reconciler and undo."""

    @property
    def role(self) -> str:
        """Which handler this is: "run", "fallback:0", "compensate", "reconcile" or "undo"."""

    @property
    def key(self) -> str | int | None:
        """In a map, the item's key."""

    @property
    def attempt(self) -> int:
        """Counts this handler's attempts from 1."""

    @property
    def idempotency_key(self) -> str:
        """The same for this step and item across retries, crashes and replays, and new after an undo."""

    @property
    def remaining(self) -> float:
        """Seconds until this attempt times out."""

    @property
    def cancelled(self) -> bool:
        """Whether nobody awaits this attempt any more."""

    @property
    def inputs(self) -> Mapping[str, InputMarks]:
        """The marks of each step that this handler reads."""

    @property
    def failure(self) -> Failure | None:
        """The step's latest failure: in a compensator, the one to repair."""

    @property
    def partial(self) -> Any:
        """In a compensator, the partial value that the step raised with, or `None`."""

    @property
    def trace(self) -> Mapping[str, str]:
        """The trace headers of the request that submitted the run."""

    @property
    def rulings(self) -> Mapping[str, Any]:
        """What people have decided about this run's conflicts, by claim."""


@dataclass(frozen=True, slots=True, repr=False)
class _AttemptView:
    """What users get of an attempt: the members of `Context`, and none of the worker's own objects."""

    _attempt: Context

    def __repr__(self) -> str:
        return f"Context({self._attempt.flow}.{self._attempt.step} in run {self._attempt.run_id})"


for _name, _member in vars(Context).items():
    if isinstance(_member, property):
        setattr(_AttemptView, _name, property(attrgetter(f"_attempt.{_name}"), doc=_member.__doc__))

running: ContextVar[Context | None] = ContextVar("onward_attempt", default=None)


def current() -> Context | None:
    """The worker's own object for the running attempt, or `None` outside a step."""
    return running.get()


def running_attempt() -> Context:
    """Like `current`, for code that only a step may call."""
    attempt = running.get()
    if attempt is None:
        raise OnwardError("context() works only while a worker or the test kit is running a step")
    return attempt


def context() -> Context:
    """The running attempt: its run, step, idempotency key, time left and the marks of its inputs."""
    return cast(Context, _AttemptView(running_attempt()))
