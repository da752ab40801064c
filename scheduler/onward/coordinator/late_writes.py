"""Writes whose results come after their attempts were given up for lost, as from a worker that was frozen.

Such a result is never dropped. It resolves an uncertain write, or the write is undone, or it becomes a dead letter.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from onward.coordinator import gate, ladder
from onward.coordinator.decision import Decision
from onward.coordinator.letters import LATE, add_letter, withdraw_letter
from onward.coordinator.maps import doubt_of
from onward.coordinator.state import Entry, LateWrite, Move, Phase, RunState, StepState
from onward.flows.plan import UNDO, StepPlan, is_forward
from onward.outcomes import Failure
from onward.statuses import Kind, StepStatus

WORDS = "its result came late"
PREVIEW = 300
_SETTLED = Failure(Kind.FINAL, "LateResult", "its writes are no longer uncertain, but the run had ended by then")


@dataclass(frozen=True)
class LateResult:
    """The state that an attempt would have given its unit. It has a value if the write happened."""

    state: StepState
    value: bytes | None
    is_uncertain: bool
    item: int | None


def judge(
    context: ladder.RetryContext, state: StepState, history: Sequence[Entry], late: LateResult, run: RunState
) -> tuple[Move, LateWrite | None] | None:
    """The unit's next state, and a note for its run's next decision. `None` if the result changes nothing."""
    own = [entry for entry in history if (entry.worker, entry.started) == (late.state.worker, late.state.started)]
    if len(own) != 1 or not own[0].lost or not is_forward(own[0].role):
        return None  # it was committed in time, or has been judged already
    lost, cancelled = own[0], run.head.cancelled
    is_running = state.phase is Phase.RUNNING and is_forward(state.role)
    was_sent_again = is_running or any(entry.number > lost.number and is_forward(entry.role) for entry in history)
    has_happened = late.value is not None
    if (
        state.answered
        or state.undone
        or is_running
        or (state.write_uncertain and was_sent_again and not context.step.idempotent)
    ):
        is_same_write = context.step.idempotent and state.epoch == late.state.epoch and state.role in (lost.role, UNDO)
        if not was_sent_again or is_same_write or not (has_happened or late.is_uncertain):
            return None
        move, note = Move(replace(state)), _note(late, "although it was sent again", stands_apart=True)
    elif has_happened:
        move, note = _adopt(state, lost, late, cancelled), _note(late, "after the run had gone on without it")
    elif late.is_uncertain and not state.write_uncertain and late.state.error:
        if not state.closed:
            move = ladder.lose(context, replace(state, role=lost.role), late.state.error, charged=False)
        elif cancelled or state.aborted:
            move = Move(replace(state, write_uncertain=True, error=late.state.error))
        else:
            move = Move(replace(state))
        note = _note(late, "after the run had gone on without it", stands_apart=not move.state.write_uncertain)
    elif not late.is_uncertain and state.write_uncertain and state.closed and not was_sent_again:
        move, note = Move(replace(state, write_uncertain=False, error=late.state.error)), LateWrite()
    else:
        return None
    move.words = WORDS
    attempt = replace(late.state, role=lost.role)
    ladder.logged(move, attempt, late.state.took, None if has_happened else late.state.error)
    has_ended = state.closed or run.states[context.step.name].closed  # a map that is stopped leaves its items open
    return move, note if has_ended or note.stands_apart else None


def _adopt(state: StepState, lost: Entry, late: LateResult, cancelled: bool) -> Move:
    taken = replace(
        state, role=lost.role, session_id="", attempt_number=0, due=0, reason="", stuck=None, read=late.state.read
    )
    taken.worker, taken.started, taken.took = lost.worker, lost.started, late.state.took
    move = ladder.succeed(taken, late.value, untrusted=late.state.untrusted or state.version != late.state.version)
    if state.aborted:
        move.state.error = Failure(Kind.FINAL, "LateResult", "the write happened, but the run had failed by then")
    elif state.closed and not cancelled:
        move.state.gap = "it was written after the run had gone on without it"
    return move


def _note(late: LateResult, when: str, *, stands_apart: bool = False) -> LateWrite:
    which = "the write" if late.item is None else f"the write of item {late.item}"
    if late.value is None:
        failure = Failure(Kind.UNCERTAIN, "LateWrite", f"{which} may have happened on {late.state.worker}, {when}")
    else:
        value = late.value[:PREVIEW].decode(errors="ignore")
        failure = Failure(Kind.FINAL, "LateWrite", f"{which} happened on {late.state.worker}, {when}; it gave {value}")
    return LateWrite(failure, stands_apart)


def review(decision: Decision) -> None:
    """Act on the late results that the ledger has noted on the run."""
    head = decision.head
    for unit, note in head.late_writes.items():
        if step := decision.plan.by_name.get(unit.partition("|")[0]):
            _review_step(decision, step, note)
    head.late_writes = {}


def _review_step(decision: Decision, step: StepPlan, note: LateWrite) -> None:
    head, state, tally = decision.head, decision.state(step), decision.tally(step)
    if not note.stands_apart:
        withdraw_letter(decision, step.name)  # it is written anew, if the step still owes one
        if step.is_map and state.undone and tally.ok:
            decision.amend(step, undone=False)
        if step.is_map and state.closed and (state.write_uncertain or tally.write_uncertain):
            error = doubt_of(tally) if tally.write_uncertain else _SETTLED
            decision.amend(step, write_uncertain=bool(tally.write_uncertain), error=error)
        elif state.answered and state.aborted and not head.parent and _stands_alone(decision, step):
            decision.amend(step, aborted=False, error=None)
        if not note.failure or note.failure.kind is Kind.UNCERTAIN or (state.aborted and not head.cancelled):
            return
        is_lost = head.cancelled or gate.blockers(decision.run)
        will_be_undone = not state.stuck if step.is_map else not state.undone and state.role != UNDO
        if is_lost and UNDO in step.handlers and will_be_undone:
            return
    if note.failure:
        add_letter(decision, step.name, LATE, note.failure)


def _stands_alone(decision: Decision, step: StepPlan) -> bool:
    """Whether nothing else was stopped or undone because of the uncertain write, so that the run can still complete."""
    others = (state for name, state in decision.run.states.items() if name != step.name)
    return not any(state.role == UNDO or state.status is StepStatus.CANCELLED or state.aborted for state in others)
