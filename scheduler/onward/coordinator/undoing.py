"""Undoing the writes of a run that failed or was cancelled, in reverse dependency order."""

from msgspec.structs import replace

from onward.coordinator.decision import Decision, keeping_history
from onward.coordinator.letters import topic
from onward.coordinator.state import Phase, StepState
from onward.flows.plan import UNDO


def start_undos(decision: Decision) -> None:
    """Start each undo that has no unfinished undo below it.

    An undo that gave up holds back those above it until its letter is replayed or discarded.
    """
    holding: set[str] = set()
    for step in reversed(decision.plan.steps):
        state, tally = decision.state(step), decision.tally(step)
        held = any(consumer.name in holding for consumer in decision.plan.consumers[step.name])
        if step.writes and (state.phase or tally.busy):
            held = True
        elif state.stuck and state.role == UNDO:
            about = topic(step.name, UNDO)
            held = held or about in decision.head.letters or about not in decision.head.letter_topics
        elif UNDO in step.handlers and not state.undone and (tally.ok or tally.spawned or owes_undo(state)):
            if not held:
                decision.move(step, keeping_history(state, for_undo(state, Phase.READY)))
            held = True
        if held:
            holding.add(step.name)


def owes_undo(state: StepState) -> bool:
    """Whether the unit has written something, itself or through children, that still stands."""
    return (state.answered or state.spawned) and not state.undone


def for_undo(state: StepState, phase: Phase) -> StepState:
    """The unit, handed to its undo with fresh budgets."""
    return replace(state, role=UNDO, phase=phase, tries=0, crashes=0, stuck=None, delegated=False)
