"""Steps, maps and signals, and the handlers that can be hung on them."""

import functools
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from onward.flows.compatibility import item_type
from onward.flows.errors import NOTHING, DefinitionError, Nothing
from onward.flows.handlers import Handler, check_called, check_options
from onward.flows.names import check_function, optional_seconds, switch, whole
from onward.flows.plan import COMPENSATE, FALLBACK, RECONCILE, RUN, UNDO, Mode
from onward.flows.policy import Breaker, HandlerOptions, Limit, MapOptions
from onward.flows.timing import with_limits
from onward.flows.values import Codec

if TYPE_CHECKING:
    from onward.flows.flow import Graph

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


class Node:
    """A step as the runtime sees it, without its type parameters."""

    is_map = False
    is_signal = False

    def __init__(self, graph: "Graph", name: str, fn: Callable[..., Any], options: MapOptions) -> None:
        self.graph = graph
        self.name = name
        self.label = label = f"{graph.name}.{name}"
        self.handlers = {RUN: Handler(graph, fn, with_limits(options), name=name)}
        self.handlers[RUN].require_annotations()
        predicate = options.get("when")
        self.when = None if predicate is None else Handler(graph, predicate, {}, name=f"{name}'s when")
        if self.when and self.when.is_async:
            raise DefinitionError(f"{label}: when must be a plain function; do the waiting in a step before it")
        self.deadline = optional_seconds(options.get("deadline"), f"{label}: deadline")
        self.default = options.get("default", NOTHING)
        self.on_final_failure = options.get("on_final_failure")
        if self.on_final_failure not in (None, "skip", "abort"):
            raise DefinitionError(f"{label}: on_final_failure is {self.on_final_failure!r}; use 'skip' or 'abort'")
        self.idempotent = switch(options.get("idempotent", False), f"{label}: idempotent")
        self.effect = switch(options.get("effect", False), f"{label}: effect")
        self.limit = options.get("limit")
        self.breaker = options.get("breaker")
        if not isinstance(self.limit, Limit | None) or not isinstance(self.breaker, Breaker | None):
            raise DefinitionError(f"{label}: write limit=Limit(concurrency=5) and breaker=Breaker(failures=5)")
        self.key = options.get("key")
        if self.key is not None:
            check_function(self.key, f"{label}: key", "key=lambda shop: shop.id")
        self.concurrency = options.get("concurrency")
        if self.concurrency is not None:
            whole(self.concurrency, f"{label}: concurrency", least=1)
        self.min_ok = options.get("min_ok")
        is_number = isinstance(self.min_ok, int | float) and not isinstance(self.min_ok, bool)
        if self.min_ok is not None and not (is_number and 0 <= self.min_ok <= 1):
            raise DefinitionError(f"{label}: min_ok is {self.min_ok!r}; give a fraction from 0 to 1, as in 0.8")
        self.delegates = False
        self.asks_guards = False  # its handler asks the limit and the breaker itself, for some of its calls
        self.children: list[Graph] = []
        self.child_value: Graph | None = None  # the child whose output is this step's value
        self.declared_type: Any = NOTHING

    @property
    def value_type(self) -> Any:
        """The type of the step's value, or of one item's value for a map."""
        if self.child_value:
            child = self.child_value
            return child.result_node.value_type if child.job_fn and child.result_node else child.output_type
        declared = self.declared_type
        return self.handlers[RUN].hints["return"] if declared is NOTHING else declared

    @cached_property
    def codec(self) -> Codec[Any]:
        """Checks and carries the step's value."""
        return Codec(self.value_type, f"the value of {self.label}")

    @cached_property
    def each(self) -> "Node | None":
        """The step that a map's items come from, or `None` where they come from the input."""
        edge = next(edge for edge in self.handlers[RUN].edges.values() if edge.mode is Mode.EACH)
        return edge.sources[0] if edge.sources else None

    @property
    def upstream(self) -> "Node | None":
        """The map that this map follows item by item."""
        return self.each if self.is_map and self.each and self.each.is_map else None

    @cached_property
    def item_codec(self) -> Codec[Any]:
        """Carries one of the items that a map is given."""
        if self.upstream:
            return self.upstream.codec
        listed = self.each.value_type if self.each else self.graph.input_type
        return Codec(item_type(listed) or Any, f"an item of {self.label}")

    def attach(self, role: str, queue: str, options: HandlerOptions, misuse: tuple[None, ...] = ()) -> Any:
        """A decorator that makes a function this step's handler for `role`."""
        check_called(misuse, f"{self.name}.{role}")
        check_options(options, HandlerOptions, f"{self.label}: {role}")

        def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
            self.graph.check_open()
            slot = role
            if role == FALLBACK:
                slot = f"{FALLBACK}:{sum(name.startswith(FALLBACK) for name in self.handlers)}"
            elif role in self.handlers:
                raise DefinitionError(f"{self.label} has its {role} handler already; merge the two into one")
            handler = Handler(self.graph, fn, with_limits(options), queue=queue, given=role == UNDO)
            handler.require_annotations()
            self.handlers[slot] = handler
            self.effect = self.effect or (role in (UNDO, RECONCILE) and not self.children)
            return fn

        return decorate


class Ladder(Node, Generic[T]):
    """The rungs that a step with values of type `T` can declare."""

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


class Plain(Generic[P, R]):
    """Keeps a decorated function callable, as in a unit test."""

    __wrapped__: Callable[..., Any]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)  # type: ignore[no-any-return]

    def wrap(self, fn: Callable[..., Any]) -> None:
        """Take on the name, docstring and behaviour of `fn`."""
        functools.update_wrapper(self, fn, updated=())


class Step(Single[T], Plain[P, R], Generic[P, R, T]):
    """A step of a flow. It can still be called as the plain function."""


class Map(Many[T], Plain[P, R], Generic[P, R, T]):
    """A step that runs once for each item of a list. It can still be called as the plain function."""


class Signal(Single[T]):
    """A step whose value comes from outside, through `run.signal`."""

    is_signal = True
