"""The values that a repair may yet change, and running again what was made from drafts."""

from collections.abc import Set

from onward.coordinator.admission import is_stale
from onward.coordinator.decision import Decision
from onward.coordinator.resetting import reset, with_downstream
from onward.coordinator.standing import kept_after_repair
from onward.coordinator.state import Phase, StepState
from onward.flows.plan import StepPlan
from onward.statuses import StepStatus


def provisional(decision: Decision) -> set[str]:
    """The steps that are being repaired or have read a value that was, and all that is made from them."""
    found: set[str] = set()
    if not may_have_drafts(decision):
        return found
    kept = kept_after_repair(decision.plan, decision.run)
    for step in decision.plan.steps:
        state, tally = decision.state(step), decision.tally(step)
        repairing = state.status is StepStatus.COMPENSATING
        # An open map gets its new version only when it ends.
        repairs_items = state.phase is Phase.OPEN and not state.closed and (tally.repairing or tally.repaired)
        # A write that was stopped while it waited must not let the writes below it go ahead.
        inherits = step.name not in kept or state.status is StepStatus.CANCELLED
        outdated = step.name not in kept and _is_outdated(decision, step)
        if repairing or repairs_items or outdated or (inherits and not found.isdisjoint(step.sources)):
            found.add(step.name)
    return found


def may_have_drafts(decision: Decision) -> bool:
    """A cheap test that spares most runs the search."""
    states = decision.run.states.values()
    return decision.head.provisional or any(
        state.version > 1 or state.status is StepStatus.COMPENSATING for state in states
    )


def waits_for_repair(decision: Decision, step: StepPlan, may_change: Set[str]) -> list[str]:
    """The inputs that hold the step back because they may change. A missed deadline ends the wait."""
    if not may_change or step.name not in decision.plan.final_readers:
        return []
    return [name for name in step.sources if name in may_change and name not in decision.state(step).late]


def held_steps(decision: Decision, may_change: Set[str]) -> list[StepPlan]:
    """The steps that cannot start before a repair has reached them."""
    idle = (step for step in decision.plan.steps if not decision.state(step).closed and not decision.state(step).phase)
    return [step for step in idle if waits_for_repair(decision, step, may_change)]


def update_flag(decision: Decision) -> None:
    """Tell the ledger whether it may start writes by itself."""
    states = decision.run.states
    # What a step has read is known only when its attempt ends.
    may_hold_draft = decision.head.provisional and any(
        states[name].version > 1 for step in decision.plan.steps if states[step.name].phase for name in step.sources
    )
    decision.head.provisional = may_hold_draft or bool(provisional(decision))


def rerun_outdated(decision: Decision) -> bool:
    """Run again what read a draft that was repaired, or left a question that was answered.

    That is done once no step is at work, or for a step that waits for it, once nothing reads the old values.
    """
    plan, run = decision.plan, decision.run
    is_quiet = not any(_is_busy(decision, step) for step in plan.steps)
    outdated = {question.step for question in run.questions.values() if question.answered and is_quiet}
    may_change = provisional(decision)
    if is_quiet and all(state.closed for state in run.states.values()):
        wanted = may_change
    else:
        wanted = may_change & plan.ancestors(step.name for step in held_steps(decision, may_change))
    if not outdated and not wanted:
        return False
    outdated.update(name for name in wanted if _is_outdated(decision, plan.by_name[name]))
    steps = with_downstream(plan, outdated, kept_after_repair(plan, run))
    readers = [*steps, *(consumer for step in steps for consumer in plan.consumers[step.name])]
    if not is_quiet and (any(_is_busy(decision, step) for step in readers) or _is_streaming(decision)):
        return False
    reset(decision, [step for step in steps if decision.state(step).closed], keep_values=True)
    return bool(steps)


def _is_outdated(decision: Decision, step: StepPlan) -> bool:
    state = decision.state(step)
    has_read = (state.closed and state.status is not StepStatus.CANCELLED) or state.phase is Phase.OPEN
    return has_read and not step.is_signal and is_stale(state, decision.inputs(step))


def _is_busy(decision: Decision, step: StepPlan) -> bool:
    state = decision.state(step)
    waits_for_person = state.phase is Phase.PARKED and not state.delegated
    return bool(state.phase and not waits_for_person) or bool(decision.tally(step).busy)


def _is_streaming(decision: Decision) -> bool:
    """Whether a map still hands its items on one by one. A reset would end that for the whole run."""
    states = decision.run.states
    followed = (states[step.upstream] for step in decision.plan.steps if step.upstream and states[step.name].phase)
    return not decision.head.barrier and any(map(_has_items_to_come, followed))


def _has_items_to_come(state: StepState) -> bool:
    return not state.closed or state.status is StepStatus.COMPENSATING
