"""The options of a submit, checked where they are given."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias
from uuid import UUID

from onward.errors import DefinitionError, InputError
from onward.flows.graph import Graph
from onward.flows.names import Duration, seconds

Priority: TypeAlias = Literal["high", "normal", "low"]
Key: TypeAlias = str | int | UUID
MAX_KEY_LENGTH = 512
# As Celery numbers priorities on Redis: 0 is served first.
_NUMBERED: tuple[Priority, ...] = ("high",) * 3 + ("normal",) * 3 + ("low",) * 4


def checked_key(key: object) -> str:
    """A submit key is any text of a sane length. A number or a UUID stands for its text."""
    if type(key) is int or isinstance(key, UUID):
        key = str(key)
    if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_LENGTH or not key.isprintable():
        raise InputError(
            f"a key is printable text of 1 to {MAX_KEY_LENGTH} characters, as in key='order-17'; got {key!r:.80}"
        )
    return key


@dataclass(frozen=True, slots=True)
class Options:
    """How a run is submitted."""

    key: str | None = None
    delay: float = 0
    at: datetime | None = None
    priority: Priority = "normal"

    @classmethod
    def checked(
        cls,
        key: Key | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        priority: Priority | int | None = None,
    ) -> "Options":
        """Options as a user gave them."""
        if at is not None and (not isinstance(at, datetime) or at.utcoffset() is None):
            raise InputError(f"at={at!r} must be a datetime with a zone, as in datetime(2030, 1, 31, 9, tzinfo=UTC)")
        if at is not None and delay is not None:
            raise InputError("give delay or at, not both")
        if isinstance(priority, int) and not isinstance(priority, bool) and 0 <= priority < len(_NUMBERED):
            priority = _NUMBERED[priority]
        if isinstance(priority, int) or priority not in (None, "high", "normal", "low"):
            raise InputError(f"priority is {priority!r}; use 'high', 'normal' or 'low', or 0 (first) to 9 (last)")
        wait = 0 if delay is None else seconds(delay, "delay", zero=True)
        return cls(None if key is None else checked_key(key), wait, at, priority or "normal")


NO_OPTIONS = Options()


class Runnable:
    """A flow or a job, with the options that it would be submitted with."""

    graph: Graph
    _options = NO_OPTIONS


def graph_of(work: object, taker: str) -> Graph:
    """The graph of a flow or a job that something else will submit."""
    if not isinstance(work, Runnable):
        raise DefinitionError(f"{taker} takes a flow or a job, not {work!r}")
    if work._options != NO_OPTIONS:
        raise DefinitionError(f"{taker} takes {work.graph.name} itself; options() are only for a submit")
    return work.graph
