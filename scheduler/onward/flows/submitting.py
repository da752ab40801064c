"""Submitting a flow or a job, with or without options."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Protocol, TypeAlias, TypeVar
from uuid import UUID

from onward.flows.errors import DefinitionError, InputError
from onward.flows.names import Duration, seconds
from onward.flows.plan import Plan

if TYPE_CHECKING:
    from onward.client.run import Run
    from onward.flows.flow import Graph

P = ParamSpec("P")
T = TypeVar("T")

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


class Submitter(Protocol):
    """The app, as a flow sees it."""

    def load(self) -> None:
        """Import the app's modules and check its flows, once."""

    def send(self, plan: Plan, data: bytes, options: Options) -> "Run[Any]":
        """Store one run."""

    async def asend(self, plan: Plan, data: bytes, options: Options) -> "Run[Any]":
        """Store one run without blocking the event loop."""

    def send_many(self, plan: Plan, inputs: Iterable[tuple[bytes, str | None]], options: Options) -> "list[Run[Any]]":
        """Store a run for each input and key, once all of them have come."""


class Submittable(Generic[P, T]):
    """Submits runs of one flow or job."""

    graph: "Graph"
    _options = NO_OPTIONS

    def options(
        self,
        *,
        key: Key | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        priority: Priority | int | None = None,
    ) -> "Submittable[P, T]":
        """Submit with a key (the same key and input give the same run), later, or ahead of other work."""
        earlier = self._options
        if delay is None and at is None:
            delay, at = earlier.delay or None, earlier.at
        key, priority = earlier.key if key is None else key, earlier.priority if priority is None else priority
        chosen: Submittable[P, T] = Submittable()
        chosen.graph = self.graph
        chosen._options = Options.checked(key, delay, at, priority)
        return chosen

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run[T]":
        """Check the input and store a run. Once this returns, the run is accepted."""
        graph = self.graph
        return graph.submitter.send(graph.plan, graph.encode_call(args, kwargs), self._options)

    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run[T]":
        """`submit` for async code."""
        graph = self.graph
        return await graph.submitter.asend(graph.plan, graph.encode_call(args, kwargs), self._options)

    def submit_many(self, inputs: Iterable[Any], *, key: Callable[[Any], Key] | None = None) -> "list[Run[T]]":
        """Submit a run for each input, after checking them all. `key` gives each input its submit key.

        A job with one parameter takes values; with several, mappings or tuples of arguments.
        """
        if self._options.key is not None:
            raise InputError("one key cannot name many runs; use submit_many(inputs, key=function)")
        if key is not None and not callable(key):
            raise InputError(f"key is {key!r:.80}; give a function of the input, as in key=lambda order: order.id")
        if isinstance(inputs, str | bytes | Mapping):
            raise InputError(
                f"submit_many takes a list or a generator, not {type(inputs).__name__}; for one, use submit"
            )
        graph = self.graph

        def encoded() -> Iterator[tuple[bytes, str | None]]:
            for position, value in enumerate(inputs):
                try:
                    yield graph.encode_input(value), checked_key(key(value)) if key else None
                except InputError as error:
                    raise InputError(f"input {position}: {error}; nothing was submitted") from None

        return graph.submitter.send_many(graph.plan, encoded(), self._options)


def graph_of(work: object, taker: str) -> "Graph":
    """The graph of a flow or a job that something else will submit."""
    if not isinstance(work, Submittable):
        raise DefinitionError(f"{taker} takes a flow or a job, not {work!r}")
    if work._options != NO_OPTIONS:
        raise DefinitionError(f"{taker} takes {work.graph.name} itself; options() are only for a submit")
    return work.graph
