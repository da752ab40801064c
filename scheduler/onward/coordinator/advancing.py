"""The coordinator's one decision: bring a run's steps and status in line with what has happened.

It looks at states, not at events, so making it twice, or late, does no harm.
"""

from msgspec.structs import replace

from onward.coordinator import gate, halting
from onward.coordinator.admission import Verdict, admit, is_stale, refuse
from onward.coordinator.decision import Decision
from onward.coordinator.ladder import Spot, descend
from onward.coordinator.letters import write_letters
from onward.coordinator.maps import is_lost, review_map
from onward.coordinator.resetting import reset, with_downstream
from onward.coordinator.state import Move, Phase, Unit
from onward.coordinator.undoing import start_undos
from onward.flows.outcomes import Failure
from onward.flows.plan import RUN, StepPlan
from onward.flows.statuses import Kind, StepStatus


def advance(decision: Decision) -> None:
    """Move every step that can move, then pass the run through the gate."""
    plan, run, head = decision.plan, decision.run, decision.head
    for step in plan.steps:
        if step.is_map:
            review_map(decision, step)
    _advance_main_path(decision)
    if gate.main_path_done(run):
        head.ended, head.deadline = True, 0
    if head.cancelled or gate.blockers(run):
        if gate.main_path_done(run):
            start_undos(decision)
    elif _rerun_outdated(decision):
        _advance_main_path(decision)
    write_letters(decision)
    head.status = gate.status(run, plan)
    head.open = sum(not unit.closed for unit in run.units.values())
    at_work = any(unit.phase for unit in run.units.values()) or any(t.busy for t in run.tallies.values())
    head.settled = gate.main_path_done(run) and not at_work
    head.irregular = True
    if head.settled:
        decision.wake_at = 0


def _advance_main_path(decision: Decision) -> None:
    head = decision.head
    halting.check_run_clock(decision)
    _check_conflict_clocks(decision)
    if head.cancelled or head.overdue:
        halting.halt_all(decision, halting.CANCELLED if head.cancelled else halting.OUT_OF_TIME)
        return
    for name in decision.plan.signals:
        _check_signal_clock(decision, decision.plan.by_name[name])
    halting.check_deadlines(decision)
    for step in decision.plan.steps:
        unit = decision.unit(step)
        if unit.status is StepStatus.PENDING and not unit.phase and not step.is_signal:
            _admit(decision, step, unit)
    if halting.is_doomed(decision):
        _wind_down(decision)
    for name in decision.plan.signals:
        _await_signal(decision, decision.plan.by_name[name])


def _admit(decision: Decision, step: StepPlan, unit: Unit) -> None:
    inputs = decision.inputs(step)
    streams = step.upstream if not decision.head.barrier and step.upstream else None
    waiting = sum(
        not inputs[name].closed and not (name == streams and inputs[name].listed)
        for name in decision.plan.awaited[step.name]
    )
    verdict, blocking = admit(step, step.edges if unit.role == RUN else step.handlers[unit.role].edges, inputs)
    if verdict is Verdict.BLOCKED and not any(inputs[name].aborted for name in blocking):
        # It may yet turn out not to be taken, which leaves no gap, and only a worker can ask its predicate.
        if waiting and step.name in decision.plan.conditional:
            verdict = Verdict.WAIT
        elif step.when is not None and (asked := admit(step, step.when, inputs)[0]) is not Verdict.BLOCKED:
            verdict = asked
    if verdict in (Verdict.BLOCKED, Verdict.NOT_TAKEN) and unit.role == RUN:
        decision.move(step, refuse(Spot(step), unit, verdict, blocking, inputs))
        return
    held = (
        waiting
        or (unit.awaiting and verdict is Verdict.WAIT)
        or (verdict is Verdict.WAIT and all(source.closed for source in inputs.values()))
        or (step.upstream and not streams and inputs[step.upstream].status is StepStatus.COMPENSATING)
        or (step.writes and gate.open_disputes(decision.run))
    )
    if not held:
        decision.move(step, Move(replace(unit, phase=Phase.READY, waiting=0, awaiting=False, reason="")))
    elif unit.waiting >= 0 or waiting != len(decision.plan.awaited[step.name]) or not waiting:
        decision.amend(step, waiting=waiting, doubt=unit.doubt or _has_missing(inputs))
        decision.head.watched = decision.head.watched or not waiting


def _has_missing(inputs: dict[str, Unit]) -> bool:
    return any(source.closed and not source.answered for source in inputs.values())


def _wind_down(decision: Decision) -> None:
    """Other branches finish, unless the flow fails fast. Nobody is asked to decide for a lost run."""
    if decision.plan.fail_fast:
        for step in decision.plan.steps:
            halting.halt(decision, step, halting.DOOMED)
            unit = decision.unit(step)
            # The map whose items doomed the run is its cause, not one more branch that was stopped.
            was_cut = unit.listed and unit.status is StepStatus.CANCELLED
            if was_cut and step.aborts and is_lost(step, decision.tally(step)):
                decision.amend(step, status=StepStatus.FAILED_FINAL, aborted=True)
        return
    asked = decision.plan.signals
    disputed = bool(gate.open_disputes(decision.run))
    for step in decision.plan.steps:
        unit = decision.unit(step)
        if step.name in asked or (disputed and step.writes and not unit.phase):
            halting.halt(decision, step, halting.DOOMED)
        elif unit.status is StepStatus.PENDING and not unit.phase:
            _admit(decision, step, unit)


def _await_signal(decision: Decision, step: StepPlan) -> None:
    unit = decision.unit(step)
    if unit.closed or unit.role != RUN:
        return
    consumers = [decision.unit(consumer) for consumer in decision.plan.consumers[step.name]]
    timeout = step.handlers[RUN].timeout
    if all(consumer.closed for consumer in consumers):
        decision.amend(step, status=StepStatus.NOT_TAKEN, phase=Phase.IDLE, reason="")
    elif not unit.phase and any(consumer.awaiting for consumer in consumers):
        due = decision.run.now + int(timeout * 1000) if timeout else 0
        decision.amend(step, phase=Phase.PARKED, due=due, reason="waits for its signal")
        if due:
            decision.wake(due)


def _check_signal_clock(decision: Decision, step: StepPlan) -> None:
    unit = decision.unit(step)
    if unit.phase is not Phase.PARKED or not unit.due:
        return
    if decision.run.now < unit.due:
        decision.wake(unit.due)
        return
    error = Failure(Kind.TIMEOUT, "SignalTimedOut", "no signal came in time", id=f"{decision.run.id}.{step.name}")
    decision.move(step, descend(Spot(step), replace(unit, error=error, due=0, reason="")))


def _check_conflict_clocks(decision: Decision) -> None:
    head, run = decision.head, decision.run
    for claim in [] if head.overdue or head.cancelled else gate.open_disputes(run):
        if run.disputes[claim].ruled:
            continue
        due = run.disputes[claim].since + int(decision.plan.conflict_timeout * 1000)
        if run.now < due:
            decision.wake(due)
        elif len(head.overdue) < 100:
            head.overdue = (*head.overdue, f"conflict:{claim}")


def _rerun_outdated(decision: Decision) -> bool:
    """Once all is quiet, run again what read a draft that was repaired, or left a conflict that was ruled on."""
    run = decision.run
    units = run.units.values()
    if any(unit.phase and not (unit.phase is Phase.PARKED and not unit.children) for unit in units):
        return False
    if any(tally.busy for tally in run.tallies.values()):
        return False
    outdated = {dispute.step for dispute in run.disputes.values() if dispute.ruled}
    if all(unit.closed for unit in units) and any(unit.version > 1 for unit in units):
        outdated.update(
            step.name
            for step in decision.plan.steps
            if not step.effect
            and not step.is_signal
            and decision.unit(step).status is not StepStatus.CANCELLED
            and is_stale(decision.unit(step), decision.inputs(step))
        )
    steps = with_downstream(decision, outdated, past_writes=False)
    reset(decision, [step for step in steps if decision.unit(step).closed], keep_values=True)
    return bool(steps)
