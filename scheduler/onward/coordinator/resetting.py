"""Making steps pending again: for a replay, after a repair, and after the answer to a question."""

from collections.abc import Collection, Iterable

from onward.coordinator.admission import versions
from onward.coordinator.decision import Decision, keeping_history
from onward.coordinator.state import STALE, Move, StepState
from onward.flows.plan import RECONCILE, RUN, Plan, StepPlan
from onward.statuses import StepStatus


def afresh(step: StepPlan, state: StepState, *, is_item: bool = False, keep_value: bool = False) -> Move:
    """The unit with fresh budgets. Its idempotency key changes only if it was undone."""
    new = StepState(version=state.version + 1, epoch=state.epoch + state.undone, logged=state.logged, waiting=0)
    new.spawned, new.new_input = state.spawned, state.new_input and not state.listed
    if step.is_signal and state.status is StepStatus.NOT_TAKEN:
        new.version = state.version  # nothing was read from it
    if keep_value and state.has_value:
        new.draft = STALE
    if state.write_uncertain and (is_item or not step.is_map):
        new.write_uncertain, new.error, new.gap = True, state.error, state.gap
        if RECONCILE in step.handlers:
            was = state.resume if state.role == RECONCILE else state.role
            new.role, new.resume = RECONCILE, was if was in step.handlers else RUN
    return keeping_history(state, new)


def with_downstream(plan: Plan, names: Iterable[str], kept: Collection[str]) -> list[StepPlan]:
    """The named steps and all that depend on them, as far as the steps that are kept."""
    chosen, found = set(names), {}
    for step in plan.steps:
        reached = step.name in chosen or any(source in found for source in step.sources)
        if reached and step.name not in kept:
            found[step.name] = step
    return list(found.values())


def reset(decision: Decision, steps: Iterable[StepPlan], *, keep_values: bool = False) -> None:
    """Make the steps pending. Their questions go with them, and the signals that they did without are wanted again."""
    plan, names = decision.plan, {step.name for step in steps}
    read = {source for name in names for source in plan.by_name[name].sources}
    names |= {name for name in plan.signals & read if decision.run.states[name].status is StepStatus.NOT_TAKEN}
    for step in (step for step in plan.steps if step.name in names):
        move = afresh(step, decision.state(step), keep_value=keep_values and not step.is_signal)
        move.state.refresh = keep_values and step.is_map
        decision.move(step, move)
        inputs = decision.inputs(step)
        # Should it end without reading them, it must not look outdated for ever.
        move.state.read = versions(inputs)
        # A write that its reconciler finds was made on the old inputs.
        move.state.untrusted = move.state.write_uncertain and not all(source.closed for source in inputs.values())
    for subject, question in list(decision.run.questions.items()):
        if question.step in names:
            decision.questions[subject] = None
            del decision.run.questions[subject]
    if names - plan.signals:
        decision.head.barrier = True
