"""What the scripts need to know of a plan: counters, successors, queues and the fields to read."""

from typing import Any

import msgspec

from onward.coordinator.overrides import setting_name
from onward.flows.plan import Mode, Plan, StepPlan, required_sources
from onward.ledger.keys import Field

MAX_INLINE_SOURCES = 64


def read_sources(step: StepPlan, is_item: bool) -> list[str]:
    """The steps whose records a unit is given. An item gets its own argument instead of the whole list."""
    edges = [edge for edge in step.all_edges if not (is_item and edge.mode is Mode.EACH)]
    return list(dict.fromkeys(source for edge in edges for source in edge.sources))


def reads_input(plan: Plan, step: StepPlan, is_item: bool) -> bool:
    """Whether a unit is given the run's input."""
    if plan.parameters is not None or (step.limit and not step.is_map):
        return True
    modes = (Mode.INPUT,) if is_item else (Mode.INPUT, Mode.EACH)
    return any(edge.mode in modes and not edge.sources for edge in step.all_edges)


def input_fields(plan: Plan, step: StepPlan, is_item: bool, *, with_input: bool = False) -> list[str]:
    """The run's fields for a unit: each source's record and value, the input, and for an item its map."""
    fields = [kind + source for source in read_sources(step, is_item) for kind in (Field.STATE, Field.VALUE)]
    if with_input or reads_input(plan, step, is_item):
        fields.append(Field.INPUT)
    if is_item:
        fields.append(Field.STATE + step.name)
    return fields


def plan_for_lua(plan: Plan) -> bytes:
    """The plan as the scripts read it, in JSON. What is unset is left out, since Lua takes JSON's null for true."""
    clocks: dict[str, list[str]] = {}
    for step in plan.steps:
        for branch in plan.branches(step) if step.deadline else ():
            clocks.setdefault(branch, []).append(step.name)
    roots = [step for step in plan.steps if is_root(plan, step)]
    hard = {step.name: required_sources(step) for step in plan.steps}
    chords = _chord_roles(plan, bool(clocks))
    flow = {
        "name": plan.name,
        "size": len(plan.steps),
        "timeout": plan.timeout,
        "fail_fast": plan.fail_fast,
        "unlisted": plan.unlisted,
        "signals": bool(plan.signals),
        "deadlines": bool(clocks),
        "roots": [step.name for step in roots],
        "steps_with_keys": [step.name for step in plan.steps if step.is_map or step.child_flows],
        "steps": {
            step.name: _step_for_lua(plan, step, clocks.get(step.name), hard) | chords[step.name] for step in plan.steps
        },
    }
    return msgspec.json.encode(_set_only(flow))


def is_root(plan: Plan, step: StepPlan) -> bool:
    """Whether the step is ready as soon as its run starts."""
    return not step.is_signal and not plan.awaited[step.name]


def _chord_roles(plan: Plan, has_deadlines: bool) -> dict[str, dict[str, Any]]:
    """For each step, the join at which it meets other branches, and for a map the one at which its items meet."""
    joins, meetings = set(), _meetings(plan)
    for step in plan.steps:
        sources = [plan.by_name[name] for name in plan.awaited[step.name]]
        if len(sources) > 1 or any(source.is_map and source.name != step.upstream for source in sources):
            joins.add(step.name)
    order, nearest = {step.name: position for position, step in enumerate(plan.steps)}, dict[str, str | None]()
    for step in reversed(plan.steps):
        below = (one.name if one.name in joins else nearest.get(one.name) for one in plan.consumers[step.name])
        nearest[step.name] = min(filter(None, below), key=order.__getitem__, default=None)
    return {
        name: _set_only(
            {
                "join": meetings.get(name),
                "items_join": plan.by_name[name].is_map and nearest[name],
                "follows_one": len(plan.awaited[name]) == 1 and name not in joins and not has_deadlines,
            }
        )
        for name in order
    }


def _meetings(plan: Plan) -> dict[str, str]:
    """For each step that has one, the first step below it that can also be reached without it.

    From a step's sources, this walks back to the fork that they share. A step is a bit, and the run's start is bit 0.
    """
    bits = {step.name: position for position, step in enumerate(plan.steps, 1)}
    forks, meetings = [0], dict[str, str]()
    for step in plan.steps:
        tips = sum(1 << bits[source] for source in set(plan.awaited[step.name])) or 1
        while tips.bit_count() > 1:
            last = tips.bit_length() - 1
            meetings.setdefault(plan.steps[last - 1].name, step.name)
            tips = tips ^ (1 << last) | 1 << forks[last]
        forks.append(tips.bit_length() - 1)
    return meetings


def _step_for_lua(plan: Plan, step: StepPlan, clocks: list[str] | None, hard: dict[str, set[str]]) -> dict[str, Any]:
    consumers = [] if step.is_signal else plan.consumers[step.name]
    few = len(step.sources) <= MAX_INLINE_SOURCES
    links = [
        {
            "step": consumer.name,
            "follows": consumer.upstream == step.name,
            "streams": plan.streamed.get(consumer.name) == step.name,
            "required": step.name in hard[consumer.name] or consumer.upstream == step.name,
        }
        for consumer in consumers
    ]
    handlers = {
        role: {
            "queue": handler.queue,
            "queue_setting": setting_name(role, "queue"),
            "is_async": handler.is_async,
        }
        for role, handler in step.handlers.items()
    }
    return _set_only(
        {
            "root": is_root(plan, step),
            "inputs": len(plan.awaited[step.name]),
            "next": [_set_only(link) for link in links],
            "streamed": any(link["follows"] for link in links),
            "handlers": handlers,
            "fields": input_fields(plan, step, False) if few else None,
            "item_fields": input_fields(plan, step, True) if few and step.is_map else None,
            "starts_deadlines": clocks,
            "deadline": step.deadline,
            "effect": step.effect,
            "acts": step.acts,
            "writes": step.writes,
            "has_children": bool(step.child_flows),
            "keeps_permit": bool(step.limit) and step.can_keep_permit(f"{plan.name}.{step.name}"),
            "limited": step.limit is not None,
            # A fallback, a predicate or a supervisor may get on without the call that the breaker guards.
            "waits_for_breaker": bool(step.breaker)
            and not (step.fallbacks or step.is_supervisor)
            and step.when is None,
            "map": step.is_map,
            "concurrency": step.concurrency,
            "upstream": step.upstream,
            "keyed_by": step.keyed_by,
        }
    )


def _set_only(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value is not False}
