"""The part of a flow that a drill runs. Whatever could write is cut out of it, not merely skipped."""

from collections.abc import Collection

from msgspec.structs import replace

from onward.errors import InputError
from onward.flows.names import nearest
from onward.flows.plan import RUN, EdgePlan, Mode, Plan, StepPlan, is_forward, with_final_actions


def why_not_drilled(step: StepPlan) -> str:
    """Why a step cannot be drilled, or "" if it can."""
    if not step.fallbacks:
        return "has no fallback"
    return "is a write, so its fallback is one too, and a drill performs no write" if step.writes else ""


def drill_plan(plan: Plan, step: StepPlan, role: str, given: Collection[str]) -> Plan:
    """`step` as the result, with one fallback, and the steps before it. Those in `given` await their values."""
    _check_given(plan, step, given)
    kept = {step.name: _drilled(step, role)}
    unseen = list(kept[step.name].sources)
    while unseen:
        if (name := unseen.pop()) not in kept:
            earlier = plan.by_name[name]
            kept[name] = _awaiting_value(earlier) if name in given else _harmless(plan, step, earlier)
            unseen += kept[name].sources
    steps = tuple(kept[one.name] for one in plan.steps if one.name in kept)
    return with_final_actions(replace(plan, steps=steps, result=step.name, trial_of=step.name))


def _check_given(plan: Plan, step: StepPlan, given: Collection[str]) -> None:
    before = plan.ancestors([step.name])
    for name in given:
        if name not in before:
            raise InputError(f"{plan.name}.{step.name} does not depend on a step {name!r}{nearest(name, before)}")
        if plan.by_name[name].is_map:
            raise InputError(f"{plan.name}.{name} is a map, which cannot be given a value; give a step after it")


def _drilled(step: StepPlan, role: str) -> StepPlan:
    fallback = step.handlers[role]
    # The primary is never called, so its own workers need not be up.
    handlers = {RUN: replace(step.handlers[RUN], queue=fallback.queue), role: fallback}
    return replace(
        step, handlers=handlers, is_result=True, default=None, min_ok=1.0, repairs=False, limit=None, breaker=None
    )


def _harmless(plan: Plan, drilled: StepPlan, step: StepPlan) -> StepPlan:
    if step.writes or step.is_signal or step.delegates:
        # A child is a run of its own, with compensators, figures and dead letters.
        what = "a write" if step.writes else "a signal" if step.is_signal else "a step that starts other runs or tasks"
        remedy = "a step between the two" if step.is_map else repr(step.name)
        raise InputError(
            f"{plan.name}.{drilled.name} depends on {step.name}, {what}, which a drill leaves alone; "
            f"give a value for {remedy}"
        )
    handlers = {role: handler for role, handler in step.handlers.items() if is_forward(role)}
    return replace(step, handlers=handlers, is_result=False, repairs=False, breaker=None)


def _awaiting_value(step: StepPlan) -> StepPlan:
    # A step that waits for itself is never started, even if its value never comes.
    edges = () if step.is_signal else (EdgePlan("value", Mode.NEEDS, (step.name,)),)
    handlers = {RUN: replace(step.handlers[RUN], edges=edges, timeout=None)}
    return StepPlan(step.name, step.type, handlers, effect=step.effect, is_signal=step.is_signal)
