"""Steps, maps and signals, and the further handlers that they can declare."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from onward.errors import Nothing
from onward.flows.graph import Node, Plain
from onward.flows.plan import COMPENSATE, FALLBACK, RECONCILE, RUN, UNDO
from onward.flows.policy import HandlerOptions

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Returning(Protocol[T]):
    """A decorator for a `def` or `async def` that returns `T`."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Callable[P, T]: ...


class Undoing(Protocol[T]):
    """A decorator for a function whose first parameter takes `T`."""

    def __call__(self, fn: Callable[Concatenate[T, P], R], /) -> Callable[Concatenate[T, P], R]: ...


class Ladder(Node, Generic[T]):
    """The fallbacks, compensator, reconciler and undo that a step with values of type `T` can declare."""

    def fallback(self, *misuse: None, **options: Unpack[HandlerOptions]) -> Returning[T]:
        """Declare another way to the same value. Several are tried in order, on the `fallback` queue."""
        return self.attach(FALLBACK, "fallback", options, misuse)  # type: ignore[no-any-return]

    def compensate(self, *misuse: None, **options: Unpack[HandlerOptions]) -> Returning[T | None]:
        """Declare a repair that runs without holding up the run. Annotated `-> None`, it only cleans up."""
        return self.attach(COMPENSATE, "compensation", options, misuse)  # type: ignore[no-any-return]

    def reconcile(self, *misuse: None, **options: Unpack[HandlerOptions]) -> Returning[T | Nothing]:
        """Declare how to look an uncertain write up by its idempotency key: its value, or `NOTHING`."""
        return self.attach(RECONCILE, self.handlers[RUN].queue, options, misuse)  # type: ignore[no-any-return]

    def undo(self, *misuse: None, **options: Unpack[HandlerOptions]) -> Undoing[T]:
        """Declare how to take the write back when its run fails or is cancelled. It is given the value."""
        return self.attach(UNDO, "compensation", options, misuse)  # type: ignore[no-any-return]


class Single(Ladder[T]):
    """A source of one value."""


class Many(Ladder[T]):
    """A source of one value an item."""

    is_map = True


class Step(Single[T], Plain[P, R], Generic[P, R, T]):
    """A step of a flow. It can still be called as the plain function."""


class Map(Many[T], Plain[P, R], Generic[P, R, T]):
    """A step that runs once for each item of a list. It can still be called as the plain function."""


class Signal(Single[T]):
    """A step whose value comes from outside, through `run.signal`."""

    is_signal = True
