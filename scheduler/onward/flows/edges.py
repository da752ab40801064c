"""Edges, written as parameter defaults. Each is typed as what the parameter will receive."""

from collections.abc import Sequence
from typing import Any, TypeVar, overload

from onward.errors import DefinitionError
from onward.flows.graph import Edge, Node
from onward.flows.names import switch
from onward.flows.plan import Mode
from onward.flows.steps import Many, Single
from onward.outcomes import Outcome

T = TypeVar("T")
U = TypeVar("U")


def _edge(mode: Mode, *sources: object, trusted: bool = False) -> Any:
    nodes = [source for source in sources if isinstance(source, Node)]
    if any(isinstance(source, Edge) for source in sources):
        raise DefinitionError(f"{mode}() takes a step; for the run's input, write just `= flow.input`")
    if not nodes or len(nodes) < len(sources):
        raise DefinitionError(f"{mode}() takes a step that is declared with @flow.step(), not {sources!r}")
    if any(node.graph is not nodes[0].graph for node in nodes):
        raise DefinitionError(f"one_of() mixes steps of different flows: {[node.label for node in nodes]}")
    return Edge(mode, nodes[0].graph, tuple(nodes), trusted)


@overload
def needs(step: Single[T], *, trusted: bool = False) -> T: ...
@overload
def needs(step: Many[T], *, trusted: bool = False) -> list[T]: ...
def needs(step: object, *, trusted: bool = False) -> Any:
    """A required input: the handler is never called without it. `trusted=True` takes only a trusted value."""
    return _edge(Mode.NEEDS, step, trusted=switch(trusted, "trusted in needs()"))


@overload
def maybe(step: Single[T]) -> Outcome[T]: ...
@overload
def maybe(step: Many[T]) -> Outcome[list[T]]: ...
def maybe(step: object) -> Any:
    """An optional input, as an `Outcome` that may be a gap."""
    return _edge(Mode.MAYBE, step)


def gathered(step: Many[T]) -> list[Outcome[T]]:
    """The outcome of each item of a map, in item order."""
    if isinstance(step, Single):
        raise DefinitionError(f"gathered() takes a map, and {step.label} is a step; use maybe({step.name})")
    return _edge(Mode.GATHERED, step)  # type: ignore[no-any-return]


@overload
def each(source: Many[T]) -> T: ...
@overload
def each(source: Single[list[T]] | Single[Sequence[T]] | Single[tuple[T, ...]]) -> T: ...
@overload
def each(source: Sequence[T]) -> T: ...
def each(source: object) -> Any:
    """One item for each branch of a map: from a step's list, from `flow.input`, or from another map."""
    if isinstance(source, Edge) and source.mode is Mode.INPUT:
        return Edge(Mode.EACH, source.graph)
    return _edge(Mode.EACH, source)


@overload
def one_of(first: Single[T], second: Single[U], /) -> T | U: ...
@overload
def one_of(first: Single[T], second: Single[T], /, *more: Single[T]) -> T: ...
def one_of(*steps: object) -> Any:
    """The value of the branch that was taken; of the first listed, if several were."""
    return _edge(Mode.ONE_OF, *steps)
