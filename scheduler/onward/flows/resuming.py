"""The journal and the wait, with which a handler outlasts its attempt without holding a worker.

The handler notes what it has done in its journal and raises `Wait`. When the wait is over it is called again from
the top, and the journal tells it where it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, cast

from onward.flows.context import Context, running_attempt


@dataclass(eq=False, kw_only=True)
class Wait(BaseException):
    """Ends the attempt at no cost. The handler is called again at the first of these, or with none of them at once."""

    seconds: float = 0
    children: Sequence[str] = ()  # until all of these runs have settled
    any_child: bool = False  # until one of them has
    signal: str = ""  # until this signal of the run has come; not for a map's item
    reason: str = ""  # for people
    # Work that the step started goes on elsewhere, as it does with `children`. The step then keeps its permit, is not
    # admitted anew, and is called again even if the run no longer awaits it, so that it can stop that work.
    delegated: bool = False


class Journal(Protocol):
    """The entries of one step or item, each of them JSON. They outlive crashes and replays, and go with the run."""

    def read(self) -> list[bytes]:
        """The stored entries, oldest first."""

    def append(self, entry: bytes, *, reset: bool = False) -> None:
        """Add an entry, with `reset` in the place of all others. It is stored with the attempt's end, or by `flush`."""

    def flush(self) -> None:
        """Store the new entries now. Raises `StepCancelled` if the attempt has lost its step."""


class Resumable(Context, Protocol):
    """The running attempt, as a handler that waits needs it."""

    @property
    def journal(self) -> Journal:
        """The journal of the step, or of the map's item."""

    @property
    def delegated(self) -> bool:
        """Whether this call follows a delegated wait. False at first, and after a failure or a replay."""

    @property
    def life(self) -> int:
        """A number that changes when the step is replayed or run again after a repair."""

    @property
    def failures(self) -> int:
        """How often the handler has failed since `life` last changed. Crashes do not count."""

    @property
    def now(self) -> float:
        """Seconds since the epoch, on the ledger's clock."""

    @property
    def deadline(self) -> float | None:
        """When the run's time is up."""

    @property
    def is_wanted(self) -> bool:
        """Whether the run awaited the step when this call began. If not, any error ends the step as cancelled."""


def resumable() -> Resumable:
    """The running attempt."""
    return cast(Resumable, running_attempt())
