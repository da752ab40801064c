"""The coordinator's one decision: bring a run's steps and status in line with what has happened.

It looks at states, not at events, so making it twice, or late, does no harm.
"""

from msgspec.structs import replace

from onward.coordinator import gate, halting, late_writes, questions, repairs, signals
from onward.coordinator.admission import Verdict, admit, refuse, streamed_from
from onward.coordinator.decision import Decision
from onward.coordinator.ladder import RetryContext
from onward.coordinator.letters import write_letters
from onward.coordinator.maps import is_lost, review_map, stop_streaming
from onward.coordinator.state import Move, Phase, StepState
from onward.coordinator.undoing import start_undos
from onward.flows.plan import RUN, StepPlan
from onward.statuses import StepStatus

PROPOSAL_RETRY_MS = 1000


def advance(decision: Decision) -> None:
    """Move every step that can move, start undos, add dead letters, and have the gate give the run's status."""
    plan, run, head = decision.plan, decision.run, decision.head
    if head.proposal and not head.cancelled:
        decision.wake(run.now + PROPOSAL_RETRY_MS)  # only a process with the flow's code can judge it
        return
    head.proposal = None
    late_writes.review(decision)
    for step in plan.steps:
        if step.is_map:
            review_map(decision, step)
    _advance_main_path(decision)
    if gate.main_path_done(run):
        head.ended, head.deadline = True, 0
    if head.cancelled or gate.blockers(run):
        if gate.main_path_done(run):
            start_undos(decision)
    elif repairs.rerun_outdated(decision):
        _advance_main_path(decision)
        if not any(state.phase for state in run.states.values()):
            decision.wake(run.now)  # nothing was started, so no step's end will bring the next decision
    repairs.update_flag(decision)
    write_letters(decision)
    head.status = gate.status(run, plan)
    head.open = sum(not state.closed for state in run.states.values())
    at_work = any(state.phase for state in run.states.values()) or any(t.busy for t in run.tallies.values())
    head.settled = gate.main_path_done(run) and not at_work
    head.needs_gate = True
    if head.settled:
        decision.wake_at = 0


def _advance_main_path(decision: Decision) -> None:
    head = decision.head
    halting.check_run_clock(decision)
    questions.check_clocks(decision)
    if head.cancelled or head.overdue:
        halting.halt_all(decision, halting.CANCELLED if head.cancelled else halting.OUT_OF_TIME)
        return
    for name in decision.plan.signals:
        signals.check_clock(decision, decision.plan.by_name[name])
    may_change = repairs.provisional(decision)
    halting.check_deadlines(decision, may_change)
    for step in decision.plan.steps:
        if head.has_questions and step.writes:
            stop_streaming(decision, step)
        signals.end_wait(decision, step)
        state = decision.state(step)
        if state.status is StepStatus.PENDING and not state.phase and not step.is_signal:
            _admit(decision, step, state, may_change)
    if halting.is_doomed(decision) or gate.blockers(decision.run):
        _wind_down(decision, may_change)
    for name in decision.plan.signals:
        signals.await_signal(decision, decision.plan.by_name[name])


def _admit(decision: Decision, step: StepPlan, state: StepState, may_change: set[str]) -> None:
    plan, inputs = decision.plan, decision.inputs(step)
    streams = streamed_from(plan, step, decision.head)
    waiting = sum(
        not inputs[name].closed and not (name == streams and inputs[name].listed) for name in plan.awaited[step.name]
    )
    repairing = repairs.waits_for_repair(decision, step, may_change)
    reads_signal = step.name in plan.signal_readers
    edges = step.edges if state.role == RUN else step.handlers[state.role].edges
    verdict, blocking = admit(step, edges, inputs, plan.signals)
    if repairing and not any(inputs[name].aborted for name in blocking):
        verdict = Verdict.WAIT  # the repair may also change whether it is taken or blocked
    elif verdict is Verdict.BLOCKED and not any(inputs[name].aborted for name in blocking):
        # It may yet turn out not to be taken, which leaves no gap, and only a worker can ask its predicate.
        if waiting and step.name in plan.conditional:
            verdict = Verdict.WAIT
        elif (
            step.when is not None and (asked := admit(step, step.when, inputs, plan.signals)[0]) is not Verdict.BLOCKED
        ):
            verdict = asked
    if verdict in (Verdict.BLOCKED, Verdict.NOT_TAKEN) and state.role == RUN:
        decision.move(step, refuse(RetryContext(step), state, verdict, blocking, inputs))
        return
    held = (
        waiting
        or repairing
        or (state.awaiting and verdict is Verdict.WAIT)
        or (verdict is Verdict.WAIT and all(source.closed for source in inputs.values()))
        or (step.upstream and not streams and inputs[step.upstream].status is StepStatus.COMPENSATING)
        or (step.writes and decision.run.has_open_question)
    )
    if not held and reads_signal:
        signals.check_answers(decision, step)
        # What relayed an answer that no longer counts is outdated now, and runs again on the next one.
        may_change |= repairs.provisional(decision)
        relays = (name for name in plan.awaited[step.name] if name in plan.relays)
        held = any(name in may_change and name not in state.late for name in relays)
    if not held:
        decision.move(step, Move(replace(state, phase=Phase.READY, waiting=0, awaiting=False, reason="")))
    elif state.waiting >= 0 or waiting != len(plan.awaited[step.name]) or not waiting or reads_signal:
        # The reader of a signal always comes back here, to have the answer checked against its inputs.
        needs_admission = state.needs_admission or reads_signal or _has_missing(inputs)
        decision.amend(
            step, waiting=waiting, needs_admission=needs_admission, awaiting=state.awaiting and not repairing
        )
        decision.head.decide_every_step = decision.head.decide_every_step or not waiting


def _has_missing(inputs: dict[str, StepState]) -> bool:
    return any(source.closed and not source.answered for source in inputs.values())


def _wind_down(decision: Decision, may_change: set[str]) -> None:
    """Other branches finish, unless the flow fails fast. No signal is awaited for a run that must fail.

    Nothing runs again after a repair either, so what waits for that is stopped.
    """
    if decision.plan.fail_fast:
        for step in decision.plan.steps:
            halting.halt(decision, step, halting.DOOMED)
            state = decision.state(step)
            # The map whose items doomed the run is its cause, not one more branch that was stopped.
            was_cut = state.listed and state.status is StepStatus.CANCELLED
            if was_cut and step.aborts and is_lost(step, decision.tally(step)):
                decision.amend(step, status=StepStatus.FAILED_FINAL, aborted=True)
        return
    stopped = decision.plan.signals | {step.name for step in repairs.held_steps(decision, may_change)}
    in_question = decision.run.has_open_question
    for step in decision.plan.steps:
        state = decision.state(step)
        if step.name in stopped or (in_question and step.writes and not state.phase):
            halting.halt(decision, step, halting.DOOMED)
        elif state.status is StepStatus.PENDING and not state.phase:
            _admit(decision, step, state, may_change)
