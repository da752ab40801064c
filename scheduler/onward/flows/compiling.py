"""Checks a declared graph as a whole, and turns it into a plan."""

import graphlib
import typing
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from onward.errors import NOTHING, DefinitionError, InputError, Nothing
from onward.flows.children import MAX_NESTING, undo_children
from onward.flows.deploys import SHAPES
from onward.flows.graph import Edge, Graph, Handler, Node
from onward.flows.options import check_step
from onward.flows.plan import (
    COMPENSATE,
    RECONCILE,
    RUN,
    UNDO,
    BreakerPlan,
    LimitPlan,
    Mode,
    Plan,
    StepPlan,
    required_sources,
    with_final_actions,
)
from onward.flows.timing import check_order
from onward.outcomes import Outcome
from onward.values.compatibility import cannot_match, item_type

_refused: "WeakKeyDictionary[Graph, str]" = WeakKeyDictionary()


def refuse(graph: Graph, reason: str) -> None:
    """Have a graph fail to compile, for a fault that shows only beside the app's other flows."""
    graph.compiled, _refused[graph] = None, reason


def compile_plan(graph: Graph) -> Plan:
    """Raise `DefinitionError`, with the step's name and the fix, for a graph that cannot work."""
    if graph in _refused:
        raise DefinitionError(_refused[graph])
    result = graph.result_node
    if result is None:
        raise DefinitionError(f"flow {graph.name!r} has no result step; mark one with @{graph.name}.result()")
    _check_nesting(graph, [])
    _check_type(result.label, "returns", result.value_type, graph.output_type, "the flow's output")
    if result.on_final_failure == "skip" or result.default is not NOTHING:
        raise DefinitionError(
            f"{result.label} is the result, which always aborts; use a fallback instead of skip or default"
        )
    readers: dict[str, set[Mode]] = {name: set() for name in graph.nodes}
    for node in graph.nodes.values():
        _check_node(node)
        for _, _, edge in _edges(node):
            for source in edge.sources:
                readers[source.name].add(edge.mode)
    for node in graph.nodes.values():
        if node.is_signal and not readers[node.name]:
            raise DefinitionError(f"no step reads the signal {node.label}; give one needs({node.name})")
    ordered = _in_dependency_order(graph)
    min_ok: dict[str, float] = {}
    for node in reversed(ordered):
        min_ok[node.name] = _min_ok(node, readers[node.name], followed_whole=node.name in min_ok)
        if node.upstream and min_ok[node.name] == 1:
            min_ok[node.upstream.name] = 1
    plan = with_final_actions(
        Plan(
            name=graph.name,
            steps=tuple(_plan_step(node, min_ok[node.name]) for node in ordered),
            result=result.name,
            input_type=graph.input_codec.type_name,
            schemas=_schemas(graph),
            parameters=graph.parameters if graph.job_fn else None,
            timeout=graph.timeout,
            conflict_timeout=graph.conflict_timeout,
            fail_fast=graph.fail_fast,
        )
    )
    for step in plan.steps:
        check_step(graph.nodes[step.name], step)
    check_order(plan)
    _check_writes(plan)
    return plan


def _edges(node: Node) -> Iterator[tuple[Handler, str, Edge]]:
    for handler in filter(None, (node.when, *node.handlers.values())):
        for name, edge in handler.edges.items():
            yield handler, name, edge


def _in_dependency_order(graph: Graph) -> list[Node]:
    sources = {
        node.name: [source.name for _, _, edge in _edges(node) for source in edge.sources]
        for node in graph.nodes.values()
    }
    position = {name: index for index, name in enumerate(sources)}
    if all(position[source] < position[name] for name in sources for source in sources[name]):
        return list(graph.nodes.values())
    try:
        return [graph.nodes[name] for name in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        raise DefinitionError(
            f"flow {graph.name!r} has the cycle {' -> '.join(error.args[1])}; "
            f"a fallback, compensator or undo cannot read its own step or one that comes after it"
        ) from None


def _check_nesting(graph: Graph, above: list[str]) -> None:
    path = [*above, graph.name]
    if graph.name in above or len(path) > MAX_NESTING:
        raise DefinitionError(
            f"child flows nest as {' -> '.join(path)}; they may not recur or go deeper than {MAX_NESTING}"
        )
    for child in {child for node in graph.nodes.values() for child in node.children}:
        if child.catalog is not graph.catalog:
            raise DefinitionError(f"{graph.name} runs {child.name} of another app; declare both on one app")
        _check_nesting(child, path)


def _check_node(node: Node) -> None:
    primary = node.handlers[RUN]
    items = [edge for edge in primary.edges.values() if edge.mode is Mode.EACH]
    if len(items) != node.is_map:
        fix = "give it exactly one" if node.is_map else f"declare it with @{node.graph.name}.map()"
        raise DefinitionError(f"{node.label} has {len(items)} each() parameters; {fix}")
    for handler, name, edge in _edges(node):
        if edge.mode is Mode.EACH and (handler is node.when or not items or edge.sources != items[0].sources):
            raise DefinitionError(
                f"{handler.label}: each() fits only a map's own handlers, on the same source as the map"
            )
        for offered in _offered(handler, edge):
            _check_type(handler.label, f"parameter {name!r} gets", offered, handler.hints.get(name, Any))
    if node.upstream:
        _check_follower(node, node.upstream)
    if node.is_signal and any(edge.sources for _, _, edge in _edges(node)):
        raise DefinitionError(f"{node.label} is a signal, so its handlers can read only {node.graph.name}.input")
    if node.deadline and not any(edge.sources for _, _, edge in _edges(node)):
        raise DefinitionError(f"{node.label} has a deadline and no branches to wait for; use timeout=")
    if node.children and node.effect:
        raise DefinitionError(f"{node.label} runs other flows; declare effect=True on the steps that write")
    if node.child_value and not node.child_value.job_fn:
        _check_type(node.label, "returns", primary.hints["return"], node.child_value.input_type, "its child's input")
    for role, handler in node.handlers.items():
        _check_handler(node, role, handler)


def _check_follower(node: Node, upstream: Node) -> None:
    if node.key:
        raise DefinitionError(f"{node.label} takes its items' keys from {upstream.name}; set key= there")
    for handler, name, edge in _edges(node):
        if edge.mode is not Mode.EACH and upstream in edge.sources:
            raise DefinitionError(
                f"{handler.label} follows {upstream.name} item by item, so {name!r} cannot read all of it too; "
                f"read it through a step in between"
            )


def _check_handler(node: Node, role: str, handler: Handler) -> None:
    returns, wanted = handler.hints["return"], node.value_type
    if role == UNDO:
        first = handler.given[0]
        _check_type(handler.label, f"parameter {first!r} gets", wanted, handler.hints.get(first, Any))
    elif role == RECONCILE:
        _check_type(handler.label, "returns", returns, typing.Union[wanted, Nothing], f"{node.name}'s value")  # noqa: UP007
    elif role != RUN and (role != COMPENSATE or returns is not type(None)):
        _check_type(handler.label, "returns", returns, wanted, f"{node.name}'s value")
    if node.graph.job_fn:
        for name in handler.arguments:
            offered = node.handlers[RUN].hints.get(name, Any)
            _check_type(handler.label, f"parameter {name!r} gets", offered, handler.hints.get(name, Any))


def _offered(handler: Handler, edge: Edge) -> Iterator[Any]:
    """The types that an edge can hand to its parameter."""
    for source in edge.sources or (None,):
        value: Any = source.value_type if source else edge.graph.input_type
        is_map = source is not None and source.is_map
        whole: Any = list[value] if is_map else value
        if edge.mode is Mode.EACH and not is_map:
            item = item_type(value)
            if item is None:
                what = source.name if source else "the input"
                raise DefinitionError(f"{handler.label}: each() needs a list, and {what} is {_spelled(value)}")
            yield item
        else:
            shapes = {Mode.EACH: value, Mode.MAYBE: Outcome[whole], Mode.GATHERED: list[Outcome[value]]}
            yield shapes.get(edge.mode, whole)


def _check_type(label: str, verb: str, offered: Any, wanted: Any, whose: str = "its annotation") -> None:
    if cannot_match(offered, wanted):
        raise DefinitionError(
            f"{label}: {verb} {_spelled(offered)}, but {whose} is {_spelled(wanted)}; make the two agree"
        )


def _spelled(annotation: Any) -> str:
    plain = isinstance(annotation, type)
    return annotation.__name__ if plain else str(annotation).replace("onward.outcomes.", "")


def _check_writes(plan: Plan) -> None:
    needed = {source for step in plan.steps if step.aborts for source in required_sources(step)}
    for step in plan.steps:
        if step.effect and not step.on_final_failure and step.name != plan.result and step.name not in needed:
            raise DefinitionError(
                f"{plan.name}.{step.name} is a write that no aborting step needs; "
                f"say whether the run can do without it: on_final_failure='skip' or 'abort'"
            )


def _schemas(graph: Graph) -> dict[str, dict[str, Any]]:
    """Schemas let a process without the code check what comes from outside, and mask secrets."""
    kept = {
        node.name: node.codec.schema()
        for node in graph.nodes.values()
        if node.is_signal or node.effect or node.codec.has_secrets
    }
    items = {
        f"{node.name}[]": node.item_codec.schema()
        for node in graph.nodes.values()
        if node.is_map and node.item_codec.has_secrets
    }
    shapes = {node.name: node.codec.shape for node in graph.nodes.values()}
    return {"": graph.input_codec.schema(), **kept, **items, SHAPES: shapes}


def _plan_step(node: Node, min_ok: float) -> StepPlan:
    below = [step for child in node.children for step in child.compile().steps]
    if UNDO not in node.handlers and any(UNDO in step.handlers for step in below):
        node.handlers[UNDO] = Handler(node.graph, undo_children, {}, queue="compensation", given=1)
    compensator = node.handlers.get(COMPENSATE)
    limit, breaker = node.limit, node.breaker
    first = node
    while first.upstream:
        first = first.upstream
    return StepPlan(
        name=node.name,
        type=node.codec.type_name,
        handlers={role: handler.plan for role, handler in node.handlers.items()},
        when=node.when.plan.edges if node.when else None,
        deadline=node.deadline,
        default=_default(node),
        on_final_failure=node.on_final_failure,
        is_result=node is node.graph.result_node,
        effect=node.effect,
        idempotent=node.idempotent,
        limit=LimitPlan(limit.name or node.label, limit.concurrency, limit.rate) if limit else None,
        breaker=BreakerPlan(breaker.failures, breaker.reset_after) if breaker else None,
        repairs=compensator is not None and compensator.hints["return"] is not type(None),
        is_signal=node.is_signal,
        delegates=node.delegates,
        child_flows=tuple(child.name for child in node.children),
        child_writes=any(step.writes for step in below),
        is_map=node.is_map,
        concurrency=node.concurrency,
        min_ok=min_ok,
        upstream=node.upstream.name if node.upstream else None,
        keyed_by=first.name if first.key else None,
    )


def _default(node: Node) -> str | None:
    try:
        return None if node.default is NOTHING else node.codec.encode(node.default).decode()
    except InputError as error:
        raise DefinitionError(f"{node.label}: the default does not fit the step's type: {error}") from None


def _min_ok(node: Node, readers: set[Mode], *, followed_whole: bool) -> float:
    """`followed_whole` says that the map after this one can lose no item."""
    read_whole = bool(readers - {Mode.GATHERED, Mode.EACH})
    if node.min_ok is None:
        return 1.0 if read_whole or followed_whole or not readers or not node.is_map else 0.0
    if node.min_ok < 1 and read_whole:
        raise DefinitionError(
            f"{node.label} may lose items (min_ok={node.min_ok}), so it cannot be read as a plain list; "
            f"use gathered({node.name})"
        )
    return float(node.min_ok)
