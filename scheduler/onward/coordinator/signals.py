"""Signals: asking for one, its timeout, and the values that its answer counts for."""

import hashlib

from msgspec.structs import replace

from onward.coordinator.decision import Decision
from onward.coordinator.ladder import RetryContext, descend
from onward.coordinator.resetting import reset
from onward.coordinator.state import Phase, StepState
from onward.flows.plan import RUN, StepPlan
from onward.outcomes import Failure
from onward.statuses import Kind, StepStatus


def await_signal(decision: Decision, step: StepPlan) -> None:
    """Ask for the signal once a reader lacks nothing else, and drop it once no reader is left."""
    state = decision.state(step)
    if state.closed or state.role != RUN:
        return
    consumers = [decision.state(consumer) for consumer in decision.plan.consumers[step.name]]
    timeout = step.handlers[RUN].timeout
    if all(consumer.closed for consumer in consumers):
        decision.amend(step, status=StepStatus.NOT_TAKEN, phase=Phase.IDLE, reason="")
    elif not state.phase and any(consumer.awaiting for consumer in consumers):
        due = decision.run.now + int(timeout * 1000) if timeout else 0
        decision.amend(step, phase=Phase.PARKED, due=due, reason="waits for its signal")
        if due:
            decision.wake(due)


def check_clock(decision: Decision, step: StepPlan) -> None:
    """Fail a signal whose time is up, which leads to its fallback or its default."""
    state = decision.state(step)
    if state.phase is not Phase.PARKED or not state.due:
        return
    if decision.run.now < state.due:
        decision.wake(state.due)
        return
    error = Failure(Kind.TIMEOUT, "SignalTimedOut", "no signal came in time", id=f"{decision.run.id}.{step.name}")
    decision.move(step, descend(RetryContext(step), replace(state, error=error, due=0, reason="")))


def end_wait(decision: Decision, step: StepPlan) -> None:
    """Have a step's handler called again once the signal that it waits for has ended."""
    state = decision.state(step)
    if state.signal and state.phase is Phase.PARKED and decision.run.states[state.signal].closed:
        decision.amend(step, phase=Phase.READY, children=(), signal="", due=0, waits_for_person=False)


def remember_values(decision: Decision, signal: StepPlan) -> None:
    """Tie an answer to those of its readers' inputs that exist by now. The others are tied as a reader starts."""
    basis = decision.state(signal).basis
    for reader in decision.plan.steps:
        if signal.name in decision.plan.signal_readers.get(reader.name, ()):
            basis = _digests(decision, reader, all_inputs=bool(decision.state(reader).started)) | basis
    decision.amend(signal, basis=basis)


def check_answers(decision: Decision, reader: StepPlan) -> None:
    """Before a reader starts, ask again for each signal that was answered for other values than it has now."""
    signals = [decision.plan.by_name[name] for name in sorted(decision.plan.signal_readers[reader.name])]
    answered = [signal for signal in signals if decision.state(signal).has_value and not decision.state(signal).phase]
    digests = _digests(decision, reader, all_inputs=True) if answered else {}
    for signal in answered:
        basis = decision.state(signal).basis
        if all(basis.get(name, digest) == digest for name, digest in digests.items()):
            decision.amend(signal, basis=basis | digests)
        else:
            reset(decision, [signal])


def _digests(decision: Decision, reader: StepPlan, *, all_inputs: bool) -> dict[str, str]:
    inputs, late = decision.inputs(reader), decision.state(reader).late
    return {
        f"{reader.name}|{name}": "late" if name in late else _digest(decision, name, inputs[name])
        for name in decision.plan.awaited[reader.name]
        if name not in decision.plan.relays and (all_inputs or inputs[name].has_value)
    }


def _digest(decision: Decision, name: str, source: StepState) -> str:
    if decision.plan.by_name[name].is_map:
        return f"version {source.version}"  # a decision never reads items
    return hashlib.blake2b(decision.value(name), digest_size=12).hexdigest() if source.has_value else "none"
