"""A user's function, with the edges that its parameters declare."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onward.flows.errors import DefinitionError
from onward.flows.names import checked_name, nearest, optional_seconds
from onward.flows.plan import EdgePlan, HandlerPlan, Mode
from onward.flows.policy import HandlerOptions, Retry

if TYPE_CHECKING:
    from onward.flows.flow import Graph
    from onward.flows.steps import Node


@dataclass(frozen=True, eq=False)
class Edge:
    """What `needs`, `maybe` and the others leave as a parameter's default."""

    mode: Mode
    graph: "Graph"
    sources: "tuple[Node, ...]" = ()
    trusted: bool = False


def check_options(options: typing.Mapping[str, object], allowed: type, label: str) -> None:
    """Refuse an option that the decorator does not have."""
    for option in options.keys() - allowed.__annotations__.keys():
        raise DefinitionError(f"{label}: there is no option {option!r}{nearest(option, allowed.__annotations__)}")


def check_called(misuse: tuple[object, ...], decorator: str) -> None:
    """Refuse a decorator that was given its function, or an option, by position."""
    if misuse:
        raise DefinitionError(f"write @{decorator}() with its parentheses, and its options by name")


def _is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


class Handler:
    """One function of a step. `given` leading parameters are filled by Onward, not by edges."""

    def __init__(
        self,
        graph: "Graph",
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

    def _read_parameter(self, graph: "Graph", parameter: inspect.Parameter) -> None:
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
