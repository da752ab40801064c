"""Stopping work that nobody awaits: deadlines, the run's timeout, cancels and fail_fast."""

from collections.abc import Set

from msgspec.structs import replace

from onward.coordinator.admission import LATE
from onward.coordinator.decision import Decision
from onward.coordinator.ladder import logged
from onward.coordinator.maps import is_lost, sum_up
from onward.coordinator.repairs import waits_for_repair
from onward.coordinator.state import Move, Phase, StepState, must_finish
from onward.flows.plan import RUN, StepPlan
from onward.outcomes import Failure
from onward.statuses import Kind, StepStatus

OUT_OF_TIME = Failure(Kind.TIMEOUT, "RunTimedOut", "the run's time ran out")
CANCELLED = Failure(Kind.FINAL, "Cancelled", "the run was cancelled")
DOOMED = Failure(Kind.FINAL, "Cancelled", "the run was bound to fail")


def halt(decision: Decision, step: StepPlan, why: Failure) -> None:
    """End a step now, or mark one that may not be cut short so that it goes no further."""
    state, tally = decision.state(step), decision.tally(step)
    if state.closed:
        return
    if step.child_flows and not state.halted:
        decision.cancel_children.append(step.name)
    if state.phase is Phase.OPEN:
        decision.stops = decision.stops or not state.halted
        if tally.busy:
            decision.amend(step, halted=True)
        else:
            move = sum_up(step, replace(state, halted=True), tally, why)
            move.state.aborted = move.state.write_uncertain
            decision.move(step, move)
    elif must_finish(state.phase, False, step.is_map, state.write_uncertain or state.delegated, step.acts):
        decision.amend(step, halted=True)
    else:
        ended = replace(state, status=StepStatus.CANCELLED, phase=Phase.IDLE, session_id="", awaiting=False, draft="")
        ended.error, ended.reason = state.error if state.write_uncertain else why, ""
        move = Move(ended, "stopped")
        if state.phase is Phase.RUNNING:
            decision.stops = True
            ended.attempts += not step.is_map and state.role == RUN
            logged(move, state, decision.run.now - state.started, why)
        decision.move(step, move)


def halt_all(decision: Decision, why: Failure) -> None:
    """Stop the main path."""
    for step in decision.plan.steps:
        halt(decision, step, why)


def check_run_clock(decision: Decision) -> None:
    """Note what was under way when the run's time ran out."""
    head, run = decision.head, decision.run
    if not head.deadline or head.overdue or head.cancelled:
        return
    if run.now < head.deadline:
        decision.wake(head.deadline)
        return
    unfinished = [name for name, state in run.states.items() if not state.closed]
    under_way = [name for name in unfinished if run.states[name].phase]
    head.overdue = tuple(under_way or list(run.open_questions) or unfinished[:1])[:100]


def check_deadlines(decision: Decision, may_change: Set[str]) -> None:
    """Let joins whose deadline has passed go on, and stop the branches that nobody awaits any more."""
    plan, states = decision.plan, decision.run.states
    for step in plan.steps:
        state = states[step.name]
        if not state.deadline or state.late or state.status is not StepStatus.PENDING or state.phase:
            continue
        if decision.run.now < state.deadline:
            decision.wake(state.deadline)
        else:
            repairing = waits_for_repair(decision, step, may_change)
            late = (name for name in step.sources if _keeps_waiting(step, name, states[name], name in repairing))
            decision.amend(step, late=tuple(late))
    if not any(state.late for state in states.values()):
        return
    _halt_left_behind(decision)
    abandoned: set[str] = set()
    for step in reversed(plan.steps):
        gone = [step.name in states[c.name].late or c.name in abandoned for c in plan.consumers[step.name]]
        done = [states[consumer.name].closed for consumer in plan.consumers[step.name]]
        if any(gone) and all(map(max, gone, done)):
            abandoned.add(step.name)
            halt(decision, step, LATE)


def _halt_left_behind(decision: Decision) -> None:
    """Stop the branches that the result goes without, and all that would build on them, whoever else awaits them."""
    plan, states = decision.plan, decision.run.states
    used = {plan.result}
    missed: set[str] = set()
    for step in reversed(plan.steps):
        if step.name in used:
            missed.update(states[step.name].late)
            used.update(name for name in step.sources if name not in states[step.name].late)
    missed -= used
    missed |= {name for name in plan.ancestors(missed) - used if not states[name].closed}
    for step in plan.steps:
        if step.name not in used and not states[step.name].closed and not missed.isdisjoint((step.name, *step.sources)):
            missed.add(step.name)
            halt(decision, step, LATE)


def _keeps_waiting(step: StepPlan, name: str, source: StepState, awaits_repair: bool) -> bool:
    if name == step.upstream and source.listed:
        return False  # its items are followed one by one
    return awaits_repair or not source.closed or (source.status is StepStatus.COMPENSATING and not source.draft)


def is_doomed(decision: Decision) -> bool:
    """Whether the run can only fail."""
    return any(
        decision.state(step).aborted
        or (step.aborts and decision.state(step).phase is Phase.OPEN and is_lost(step, decision.tally(step)))
        for step in decision.plan.steps
    )
