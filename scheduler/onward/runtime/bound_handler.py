"""A stored step matched with today's code, worked out once and used for every attempt."""

import copy
from typing import Any, cast

from onward.flows.deploys import RunCodec, Version, input_reader, is_related, planned
from onward.flows.graph import Graph, Handler, Node
from onward.flows.plan import RECONCILE, RUN, UNDO, Mode, Plan, StepPlan, is_forward
from onward.flows.timing import DEFAULT_TIMEOUT, KILL_GRACE, allowance
from onward.ledger.attempts import Work
from onward.ledger.lua_plan import input_fields, read_sources, reads_input
from onward.runtime.app_runtime import AppRuntime
from onward.values.codec import Codec
from onward.values.iterables import draining
from onward.values.stored_form import READS_NOTES

MAX_CACHED_HANDLERS = 50_000


class BoundHandler:
    """One handler of one version of a step. If `misfit` is set, this worker's code cannot run it."""

    graph: Graph
    node: Node
    handler: Handler

    def __init__(self, runtime: AppRuntime, plan: Plan, step: StepPlan, role: str, is_item: bool) -> None:
        self.plan, self.step, self.role, self.is_item = plan, step, role, is_item
        self.lists_items = step.is_map and not is_item
        self.sources = read_sources(step, is_item)
        self.fields = input_fields(plan, step, is_item)
        self.reads_input = reads_input(plan, step, is_item)
        self.timeout, kill_after = allowance(step.handlers[role], role, plan.timeout)
        self.grace = kill_after - self.timeout
        if self.lists_items:
            self.timeout, self.grace = DEFAULT_TIMEOUT, KILL_GRACE  # the step's times are for each item
        self.is_async, self.is_forward = False, is_forward(role)
        self.misfit = self._match(runtime)
        if self.misfit:
            return
        graph, self._ledger = self.graph, runtime.ledger
        theirs = plan.schemas[""]
        # Set if the run's input was checked against another type than today's.
        self.input_schema = (
            None if _published(theirs) == _published(graph.compile().schemas[""]) else _published(theirs)
        )
        self.read_input = input_reader(graph.input_codec, plan) if self.input_schema else graph.input_codec.decode
        self.node = self._as_in_run(self.node)
        if self.node.codec.has_iterables and role != UNDO and not step.delegates:
            self.handler = copy.copy(self.handler)
            self.handler.fn = draining(self.handler.fn)
        self.edges = self.handler.plan.edges
        self.decoders = {name: self._codec(name).decode for name in self.sources if name in graph.nodes}
        self.when = self.node.when if role == RUN and not is_item else None
        self.is_async = self.handler.is_async and not self.lists_items
        self.is_guarded = (step.limit is not None or step.breaker is not None) and role == RUN and not self.lists_items
        asked = (*self.edges, *(self.when.plan.edges if self.when else ()))
        if role == RECONCILE:
            asked += step.edges  # what it finds is the write's own value
        self.used = list(dict.fromkeys(source for edge in asked for source in edge.sources))
        # Anything but a few small values takes calls to Redis, which must not block an event loop.
        reads_more = self.node.child_value is not None or any(plan.by_name[name].is_map for name in self.sources)
        self.may_block = self.is_guarded or reads_more

    def _codec(self, name: str) -> RunCodec:
        schema = self.plan.schemas[name] if name in self.plan.signals else None
        return RunCodec(self.graph.nodes[name].codec, planned(self.plan, name), self._is_latest, schema=schema)

    def _as_in_run(self, declared: Node) -> Node:
        """A copy of the step whose codecs know which types the run began with."""
        node = copy.copy(declared)
        node.codec = cast(Any, self._codec(node.name))
        if not node.is_map:
            return node
        item, source = declared.item_codec, declared.each
        if source:
            whole = None if source.is_map else source.codec
            codec = RunCodec(item, planned(self.plan, source.name), self._is_latest, whole=whole)
        elif listed := self.input_schema:
            schema = {"$defs": listed.get("$defs", {}), **listed.get("items", {})}
            whole = cast(Codec[Any], self.graph.input_codec)
            codec = RunCodec(item, Version(self.plan.input_type, ""), self._is_latest, schema=schema, whole=whole)
        else:
            return node
        node.item_codec = cast(Any, codec)
        return node

    def _is_latest(self) -> bool:
        """Whether the newest live release has this worker's version of the flow."""
        latest = self._ledger.current_plan(self.plan.name)
        return latest is None or latest.digest == self.graph.compile().digest

    def _match(self, runtime: AppRuntime) -> str:
        plan, step = self.plan, self.step
        graph = runtime.catalog.graphs.get(plan.name)
        if graph is None:
            return f"no live worker has the flow {plan.name}"
        node = graph.nodes.get(step.name)
        if node is None or self.role not in node.handlers:
            handler = "" if self.role == RUN else f"'s {self.role} handler"
            return f"no live worker has the step {plan.name}.{step.name}{handler}"
        self.graph, self.node, self.handler = graph, node, node.handlers[self.role]
        today = graph.compile()
        if today.digest == plan.digest:
            return ""
        now = today.by_name[step.name]
        edges = (*(now.when or ()), *now.handlers[self.role].edges)
        for name in (step.name, *(source for edge in edges for source in edge.sources)):
            if name != step.name and name not in step.sources:
                return f"{node.label} now reads {name}, which it did not when the run began"
            was, has = plan.by_name[name], today.by_name[name]
            if _kind(was) != _kind(has) or not is_related(was.type, graph.nodes[name].codec):
                return (
                    f"{plan.name}.{name} was {_kind(was)} of {was.type} when the run began, "
                    f"and is now {_kind(has)} of {has.type}"
                )
        if not self.reads_input and any(edge.mode is Mode.INPUT for edge in edges):
            self.reads_input, self.fields = True, input_fields(plan, step, self.is_item, with_input=True)
        return "" if _item_source(step) == _item_source(now) else f"{node.label} now maps over another list"


def _published(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema as this release would publish it."""
    return {**schema, READS_NOTES: True}


def _kind(step: StepPlan) -> str:
    kind = "map" if step.is_map else "signal" if step.is_signal else "step"
    return f"a {'writing ' if step.effect else ''}{kind}"


def _item_source(step: StepPlan) -> Any:
    return [edge.sources for edge in step.handlers[RUN].edges if edge.mode is Mode.EACH]


def bind_handler(runtime: AppRuntime, work: Work) -> BoundHandler:
    """The handler to call for a unit that was started."""
    policy = runtime.policy
    key = (work.head.plan, work.step, work.state.role, work.item is not None)
    bound: BoundHandler | None = policy.bound_handlers.get(key)
    if bound is None:
        if len(policy.bound_handlers) > MAX_CACHED_HANDLERS:
            policy.bound_handlers.clear()
        plan = policy.applied_to(runtime.ledger.plan(work.head.plan))
        bound = policy.bound_handlers[key] = BoundHandler(runtime, plan, plan.by_name[work.step], key[2], key[3])
    return bound
