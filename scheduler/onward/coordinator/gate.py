"""The gate: a run's status, gaps and blockers, from the states of its steps."""

from onward.coordinator.state import Phase, RunState
from onward.flows.plan import Plan, StepPlan
from onward.statuses import RunStatus, StepStatus

_MISSING = frozenset(
    {
        StepStatus.SKIPPED,
        StepStatus.BLOCKED,
        StepStatus.CANCELLED,
        StepStatus.COMPENSATING,
        StepStatus.FAILED_FINAL,
    }
)


def blockers(run: RunState) -> list[str]:
    """The causes that fail the run: where it aborted, what stays uncertain, and what ran out of time."""
    causes: list[str] = []
    for name, state in run.states.items():
        if state.write_uncertain and state.closed:
            causes.append(name)
        elif state.aborted:
            causes.extend(state.causes or (name,))
    return list(dict.fromkeys((*causes, *run.head.overdue)))


def gaps(run: RunState) -> list[str]:
    """The steps whose values the run lacks in whole or in part, other than what fails it."""
    late = {name for state in run.states.values() for name in state.late}
    causes = set(blockers(run))
    stopped = run.head.cancelled or bool(causes)
    return [
        name
        for name, state in run.states.items()
        if (name in late or state.gap or state.status in _MISSING)
        and name not in causes
        and not state.aborted
        and not (stopped and state.status is StepStatus.CANCELLED and name not in late)
    ]


def main_path_done(run: RunState) -> bool:
    """Whether every step has ended, and no question holds the run back."""
    if not all(state.closed for state in run.states.values()):
        return False
    return run.head.cancelled or not run.has_open_question or bool(blockers(run))


def status(run: RunState, plan: Plan) -> RunStatus:
    """The first status that fits."""
    states = run.states.values()
    if run.head.cancelled:
        return RunStatus.CANCELLED
    if not main_path_done(run):
        under_way = [step for step in plan.steps if run.states[step.name].phase and not run.states[step.name].closed]
        if (under_way or run.has_open_question) and all(_asks(run, step) for step in under_way):
            return RunStatus.WAITING
        if run.head.ended:
            return RunStatus.COMPENSATING
        return RunStatus.PENDING if run.head.status is RunStatus.PENDING else RunStatus.RUNNING
    if blockers(run):
        return RunStatus.FAILED
    statuses = {state.status for state in states}
    if StepStatus.COMPENSATING in statuses:
        return RunStatus.COMPENSATING
    if gaps(run):
        return RunStatus.PARTIAL
    if StepStatus.COMPENSATED in statuses:
        return RunStatus.COMPLETED_WITH_COMPENSATION
    if StepStatus.DEGRADED in statuses:
        return RunStatus.COMPLETED_WITH_DEGRADATION
    return RunStatus.COMPLETED


def _asks(run: RunState, step: StepPlan) -> bool:
    """Whether a step that is under way only waits for a person, itself or through its child runs."""
    state, tally = run.states[step.name], run.tallies.get(step.name)
    if state.phase is Phase.OPEN and tally and tally.asking:
        return tally.asking in (tally.total - tally.closed, step.concurrency)
    return state.phase is Phase.PARKED and (step.is_signal or state.waits_for_person)
