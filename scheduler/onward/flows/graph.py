"""A declared flow as the runtime sees it: a graph of nodes, each with handlers whose parameters are edges."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, cast

from onward.errors import NOTHING, DefinitionError, InputError
from onward.flows.names import (
    check_called,
    check_function,
    check_options,
    checked_name,
    optional_seconds,
    switch,
    whole,
)
from onward.flows.plan import FALLBACK, MAX_STEPS, RECONCILE, RUN, UNDO, EdgePlan, HandlerPlan, Mode, Plan
from onward.flows.policy import Breaker, HandlerOptions, Limit, MapOptions, Retry, StepOptions
from onward.flows.timing import with_limits
from onward.values.arguments import Arguments
from onward.values.codec import Codec
from onward.values.compatibility import item_type

P = ParamSpec("P")
R = TypeVar("R")
N = TypeVar("N", bound="Node")


@dataclass(frozen=True, eq=False)
class Edge:
    """What `needs`, `maybe` and the others leave as a parameter's default."""

    mode: Mode
    graph: Graph
    sources: tuple[Node, ...] = ()
    trusted: bool = False


def _is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


class Handler:
    """One function of a step. `given` leading parameters are filled by Onward, not by edges."""

    def __init__(
        self,
        graph: Graph,
        fn: Callable[..., Any],
        options: HandlerOptions,
        *,
        name: str | None = None,
        queue: str = "default",
        given: int = 0,
    ) -> None:
        self.fn = fn
        self.name = name or getattr(fn, "__name__", type(fn).__name__)
        self.label = f"{graph.name}.{self.name}"
        if not callable(fn):
            raise DefinitionError(f"{self.label}: {fn!r} is not a function")
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise DefinitionError(f"{self.label} is a generator; return a list instead of yielding")
        self.is_async = _is_async(inspect.unwrap(fn, stop=_is_async))
        self.is_wrapped = self.is_async and not _is_async(fn)  # a sync wrapper around an async function
        self.queue = checked_name(options.get("queue", queue), f"the queue of {self.label}")
        self.retry = options.get("retry", Retry())
        if not isinstance(self.retry, Retry):
            raise DefinitionError(f"{self.label}: retry is {self.retry!r}; write retry=Retry(3)")
        self.timeout = optional_seconds(options.get("timeout"), f"{self.label}: timeout")
        self.kill_after = optional_seconds(options.get("kill_after"), f"{self.label}: kill_after")
        self.signature = inspect.signature(fn)
        parameters = list(self.signature.parameters.values())
        if len(parameters) < given:
            raise DefinitionError(f"{self.label} needs a first parameter, which receives the step's value")
        self.given = [parameter.name for parameter in parameters[:given]]
        self.edges: dict[str, Edge] = {}
        self.arguments: list[str] = []
        for parameter in parameters[given:]:
            self._read_parameter(graph, parameter)

    def _read_parameter(self, graph: Graph, parameter: inspect.Parameter) -> None:
        where = f"{self.label}: parameter {parameter.name!r}"
        default = parameter.default
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DefinitionError(f"{where} cannot be passed by name; give each input a plain parameter")
        if isinstance(default, Edge):
            if default.graph is not graph:
                raise DefinitionError(
                    f"{where} reads from flow {default.graph.name!r}; an edge stays within its flow, "
                    f"so declare that step on {graph.name!r} or run the other flow with @flow.child"
                )
            self.edges[parameter.name] = default
        elif parameter.name in graph.parameters:
            self.arguments.append(parameter.name)
        elif default is parameter.empty or hasattr(default, "graph"):
            raise DefinitionError(
                f"{where} has no edge; give it a default such as needs(step), maybe(step) or {graph.name}.input"
            )

    def require_annotations(self) -> None:
        """Values are checked against annotations, so a step's own handlers must have them."""
        for name in self.edges:
            if self.signature.parameters[name].annotation is inspect.Parameter.empty:
                raise DefinitionError(f"{self.label}: parameter {name!r} has no annotation; add its type")
        if self.signature.return_annotation is inspect.Signature.empty:
            raise DefinitionError(f"{self.label} has no return annotation; add one, such as '-> None'")

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The annotations, resolved late so that they may name classes defined further down."""
        try:
            return typing.get_type_hints(self.fn, include_extras=True)
        except (NameError, TypeError) as error:
            raise DefinitionError(
                f"{self.label}: an annotation cannot be resolved ({error}); "
                f"import or define the type at the top level of its module"
            ) from None

    @cached_property
    def plan(self) -> HandlerPlan:
        """This handler as data."""
        edges = [
            EdgePlan(name, edge.mode, tuple(source.name for source in edge.sources), edge.trusted)
            for name, edge in self.edges.items()
        ]
        return HandlerPlan(
            name=self.name,
            queue=self.queue,
            max_retries=self.retry.max_retries,
            backoff=self.retry.backoff,
            max_backoff=self.retry.max_backoff,
            timeout=self.timeout,
            kill_after=self.kill_after,
            is_async=self.is_async,
            edges=tuple(edges),
        )


class Node:
    """A step as the runtime sees it, without its type parameters."""

    is_map = False
    is_signal = False

    def __init__(self, graph: Graph, name: str, fn: Callable[..., Any], options: MapOptions) -> None:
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
    def each(self) -> Node | None:
        """The step that a map's items come from, or `None` where they come from the input."""
        edge = next(edge for edge in self.handlers[RUN].edges.values() if edge.mode is Mode.EACH)
        return edge.sources[0] if edge.sources else None

    @property
    def upstream(self) -> Node | None:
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


class Plain(Generic[P, R]):
    """Keeps a decorated function callable, as in a unit test."""

    __wrapped__: Callable[..., Any]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)  # type: ignore[no-any-return]

    def wrap(self, fn: Callable[..., Any]) -> None:
        """Take on the name, docstring and behaviour of `fn`."""
        functools.update_wrapper(self, fn, updated=())


class Compiler(Protocol):
    """The app's catalog, as a graph sees it."""

    def sound_plans(self) -> object:
        """Import the app's modules and check its flows, once."""

    def compile(self, graph: Graph) -> Plan:
        """Check one graph, and turn it into data."""


class Graph:
    """A flow or a job as the runtime sees it, without its type parameters."""

    def __init__(self, catalog: Compiler, name: str) -> None:
        self.catalog = catalog
        self.name = checked_name(name, "a flow")
        self.nodes: dict[str, Node] = {}
        self.result_node: Node | None = None
        self.input_type: Any = Any
        self.output_type: Any = Any
        self.timeout: float | None = None
        self.conflict_timeout = 86400.0
        self.fail_fast = False
        self.job_fn: Callable[..., Any] | None = None
        self.parameters: tuple[str, ...] = ()
        self.compiled: Plan | None = None

    @cached_property
    def plan(self) -> Plan:
        """The checked graph. First use loads the app, after which nothing can be added."""
        self.catalog.sound_plans()
        return self.compile()

    def compile(self) -> Plan:
        """Check the graph and turn it into data, once."""
        if self.compiled is None:
            try:
                self.compiled = self.catalog.compile(self)
            except DefinitionError as error:
                error.is_in_graph = True
                raise
        return self.compiled

    @cached_property
    def input_codec(self) -> Codec[Any] | Arguments:
        """Checks and carries a run's input."""
        label = f"the input of {self.name}"
        return Arguments(self.job_fn, label) if self.job_fn else Codec(self.input_type, label)

    def encode_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        """The stored input for a call of `submit`."""
        codec = self.input_codec
        if isinstance(codec, Arguments):
            return codec.encode_call(args, kwargs)
        if kwargs or len(args) != 1:
            raise InputError(f"{self.name} takes one input, by position: {self.name}.submit(value)")
        return codec.encode(args[0])

    def encode_input(self, value: object) -> bytes:
        """The stored input for one value: a job's only argument, or a mapping or tuple of its arguments."""
        if self.job_fn is None or len(self.parameters) == 1:
            return self.encode_call((value,), {})
        if isinstance(value, Mapping):
            return self.encode_call((), dict(value))
        if isinstance(value, tuple | list | None):
            return self.encode_call(tuple(value or ()), {})
        raise InputError(f"{self.name} takes a mapping or a tuple of its arguments {self.parameters}")

    def check_open(self) -> None:
        """Refuse a change once runs may rely on the graph."""
        if self.compiled is not None:
            raise DefinitionError(
                f"flow {self.name!r} is in use and cannot be added to; "
                f"name the module that adds to it in App(include=[...])"
            )

    def add(self, kind: type[N], fn: Callable[..., Any], options: StepOptions) -> N:
        """Declare `fn` as a step of this graph."""
        self.check_open()
        name = checked_name(options.get("name") or getattr(fn, "__name__", None), f"a step of {self.name}")
        check_options(options, MapOptions if kind.is_map else StepOptions, f"{self.name}.{name}")
        if name in self.nodes:
            raise DefinitionError(f"{self.name}.{name} is declared twice; rename one, or pass name=")
        if len(self.nodes) == MAX_STEPS:
            raise DefinitionError(f"flow {self.name!r} is past the limit of {MAX_STEPS:,} steps; use a map")
        node = self.nodes[name] = kind(self, name, fn, cast(MapOptions, options))
        if isinstance(node, Plain):
            node.wrap(fn)
        return node
