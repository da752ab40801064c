"""Making steps pending again: for a replay, after a repair, and after a ruling on a conflict."""

from collections.abc import Iterable

from onward.coordinator.admission import versions
from onward.coordinator.decision import Decision, keeping_history
from onward.coordinator.state import STALE, Move, Tally, Unit
from onward.flows.plan import RECONCILE, RUN, StepPlan
from onward.flows.statuses import StepStatus


def stands(step: StepPlan, unit: Unit, tally: Tally) -> bool:
    """Whether the step is a write that must not run again."""
    return step.effect and unit.answered and tally.ok == tally.total


def afresh(step: StepPlan, unit: Unit, *, is_item: bool = False, keep_value: bool = False) -> Move:
    """The unit with fresh budgets. Its idempotency key changes only if it was undone."""
    new = Unit(version=unit.version + 1, epoch=unit.epoch + unit.undone, logged=unit.logged, waiting=0)
    new.spawned = unit.spawned
    if step.is_signal and unit.status is StepStatus.NOT_TAKEN:
        new.version = unit.version  # nothing was read from it
    if keep_value and unit.has_value:
        new.draft = STALE
    if unit.unsure and (is_item or not step.is_map):
        new.unsure, new.error = True, unit.error
        if RECONCILE in step.handlers:
            was = unit.resume if unit.role == RECONCILE else unit.role
            new.role, new.resume = RECONCILE, was if was in step.handlers else RUN
    return keeping_history(unit, new)


def with_downstream(decision: Decision, names: Iterable[str], *, past_writes: bool = True) -> list[StepPlan]:
    """The named steps and all that depend on them, as far as the writes that stand, or any that has ended."""
    chosen, found = set(names), {}
    for step in decision.plan.steps:
        reached = step.name in chosen or any(source in found for source in step.sources)
        unit = decision.unit(step)
        # A map lists its items again, which keeps the writes that stand and finds those that are new.
        standing = not step.is_map and stands(step, unit, decision.tally(step))
        kept = standing if past_writes else step.effect and unit.closed
        if reached and not kept:
            found[step.name] = step
    return list(found.values())


def reset(decision: Decision, steps: Iterable[StepPlan], *, keep_values: bool = False) -> None:
    """Make the steps pending. Their conflicts go with them."""
    names = set()
    for step in steps:
        names.add(step.name)
        move = afresh(step, decision.unit(step), keep_value=keep_values)
        move.unit.refresh = keep_values and step.is_map
        decision.move(step, move)
        inputs = decision.inputs(step)
        # Should it end without reading them, it must not look outdated for ever.
        move.unit.read = versions(inputs)
        # A write that its reconciler finds was made on the old inputs.
        move.unit.untrusted = move.unit.unsure and not all(source.closed for source in inputs.values())
    for claim, dispute in list(decision.run.disputes.items()):
        if dispute.step in names:
            decision.disputes[claim] = None
            del decision.run.disputes[claim]
    if names:
        decision.head.barrier = True
