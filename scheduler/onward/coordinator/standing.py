"""Which writes must stay as they are when what lies above them runs again."""

from onward.coordinator.state import DEFAULT, RunState, StepState, Tally
from onward.flows.plan import RUN, UNDO, Plan, StepPlan
from onward.statuses import StepStatus


def stands(step: StepPlan, state: StepState, tally: Tally) -> bool:
    """Whether the step is a write that must not run again."""
    return step.effect and state.answered and tally.ok == tally.total


def was_replaced(step: StepPlan, state: StepState) -> bool:
    """Whether a fallback or a compensator has answered in place of a child run that writes."""
    return step.child_writes and state.answered and state.role not in (RUN, UNDO)


def has_written(step: StepPlan, state: StepState, tally: Tally) -> bool:
    """Whether something that the step wrote, itself or through children, has or may have taken effect."""
    if step.is_map:
        return step.writes and bool(tally.ok or tally.spawned or (tally.write_uncertain and state.write_uncertain))
    return step.writes and (state.write_uncertain or ((state.answered or state.spawned) and not state.undone))


def moved_past(plan: Plan, run: RunState) -> dict[str, str]:
    """The writes that did not happen and must not happen late, each with the step that acted in its place.

    A signal is among them once a write has acted on its default.
    """
    found: dict[str, str] = {}
    acted_below: dict[str, str] = {}
    written = [step for step in plan.steps if has_written(step, run.states[step.name], _tally(run, step))]
    # A trusted write lacked nothing, so whatever is missing above it was lost afterwards.
    on_gaps = {step.name for step in written if not run.states[step.name].trusted}
    for step in reversed(plan.steps):
        state = run.states[step.name]
        for consumer in plan.consumers[step.name]:
            follows = consumer.upstream == step.name  # its items are judged one by one
            if later := consumer.name if consumer.name in on_gaps and not follows else acted_below.get(consumer.name):
                acted_below[step.name] = later
        if was_replaced(step, state):
            found[step.name] = step.handlers[state.role].name if state.role in step.handlers else step.name
        elif step.name in acted_below and _is_missing(step, state):
            found[step.name] = acted_below[step.name]
    return _untaken_alternatives(plan, run, written) | found


def _tally(run: RunState, step: StepPlan) -> Tally:
    return run.tallies.get(step.name) or Tally()


def _is_missing(step: StepPlan, state: StepState) -> bool:
    """Whether the run went on without the step's write, or without a part of it."""
    if step.is_signal:
        return state.draft == DEFAULT
    was_being_redone = state.status is StepStatus.CANCELLED and state.epoch
    if not step.writes or not state.closed or state.aborted or state.write_uncertain or was_being_redone:
        return False
    if state.answered or state.status is StepStatus.UNDONE:
        return bool(state.gap) and (step.is_map or (step.child_writes and state.answered))
    return True


def _untaken_alternatives(plan: Plan, run: RunState, written: list[StepPlan]) -> dict[str, str]:
    """The writes on a branch that was not taken, where the same values chose a branch whose write stands."""
    untaken = [step for step in plan.steps if step.writes and run.states[step.name].status is StepStatus.NOT_TAKEN]
    if not untaken or not written:
        return {}
    forks: dict[str, frozenset[str]] = {}  # the steps with a predicate, at or above each step
    for step in plan.steps:
        own = frozenset([step.name] if step.when is not None else [])
        forks[step.name] = own.union(*(forks[name] for name in step.sources))

    def asked(names: frozenset[str]) -> set[str]:
        return {source for name in names for edge in plan.by_name[name].when or () for source in edge.sources or ("",)}

    return {
        step.name: other.name
        for step in untaken
        for other in written
        if asked(forks[step.name] - forks[other.name]) & asked(forks[other.name] - forks[step.name])
    }


def kept_in_replay(plan: Plan, run: RunState) -> set[str]:
    """The steps that a replay leaves alone. A map lists its items again, unless the run has moved past it."""
    standing = {step.name for step in plan.steps if not step.is_map and stands(step, run.states[step.name], Tally())}
    return standing | {name for name in moved_past(plan, run) if not _tally(run, plan.by_name[name]).undone}


def kept_after_repair(plan: Plan, run: RunState) -> set[str]:
    """The steps that no repair or answer runs again. A write that was never called is not among them."""
    never_called = (StepStatus.NOT_TAKEN, StepStatus.BLOCKED)
    ended = (step.name for step in plan.steps if step.effect and run.states[step.name].closed)
    return {name for name in ended if run.states[name].status not in never_called} | moved_past(plan, run).keys()
