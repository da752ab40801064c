"""Writes whose results come after their attempts were given up for lost, as from a worker that was frozen.

Such a result is never dropped. It resolves the doubt, or its write is undone, or it becomes a dead letter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as amended

from msgspec.structs import replace

from onward.coordinator import gate, ladder
from onward.coordinator.decision import Decision
from onward.coordinator.letters import LATE, add_letter, topic, withdraw_letter
from onward.coordinator.state import Entry, LateWrite, Move, Phase, Unit
from onward.flows.plan import UNDO, StepPlan, is_forward
from onward.outcomes import Failure
from onward.statuses import Kind, StepStatus

WORDS = "its result came late"
PREVIEW = 300


@dataclass(frozen=True)
class LateResult:
    """The state that an attempt would have given its unit. It has a value if the write happened."""

    unit: Unit
    value: bytes | None
    is_uncertain: bool
    item: int | None


def judge(
    spot: ladder.Spot, unit: Unit, history: Sequence[Entry], late: LateResult, cancelled: bool
) -> tuple[Move, LateWrite | None] | None:
    """The unit's next state, and what its run must hear. `None` if the result is no news."""
    own = [entry for entry in history if (entry.worker, entry.started) == (late.unit.worker, late.unit.started)]
    if len(own) != 1 or not own[0].lost or not is_forward(own[0].role):
        return None  # it was committed in time, or has been judged already
    lost = own[0]
    is_running = unit.phase is Phase.RUNNING and is_forward(unit.role)
    was_sent_again = is_running or any(entry.number > lost.number and is_forward(entry.role) for entry in history)
    has_happened = late.value is not None
    if unit.answered or unit.undone or is_running or (unit.unsure and was_sent_again and not spot.step.idempotent):
        is_same_write = spot.step.idempotent and unit.epoch == late.unit.epoch and unit.role in (lost.role, UNDO)
        if not was_sent_again or is_same_write or not (has_happened or late.is_uncertain):
            return None
        move, news = Move(replace(unit)), _news(late, "although it was sent again", stands_apart=True)
    elif has_happened:
        move, news = _adopt(unit, lost, late, cancelled), _news(late, "after the run had gone on without it")
    elif late.is_uncertain and not unit.unsure and late.unit.error:
        if not unit.closed:
            move = ladder.lose(spot, replace(unit, role=lost.role), late.unit.error, charged=False)
        elif cancelled or unit.aborted:
            move = Move(replace(unit, unsure=True, error=late.unit.error))
        else:
            move = Move(replace(unit))
        news = _news(late, "after the run had gone on without it", stands_apart=not move.unit.unsure)
    elif not late.is_uncertain and unit.unsure and unit.closed and not was_sent_again:
        move, news = Move(replace(unit, unsure=False, error=late.unit.error)), LateWrite()
    else:
        return None
    move.words = WORDS
    attempt = replace(late.unit, role=lost.role)
    ladder.logged(move, attempt, late.unit.took, None if has_happened else late.unit.error)
    return move, news if unit.closed or news.stands_apart else None


def _adopt(unit: Unit, lost: Entry, late: LateResult, cancelled: bool) -> Move:
    taken = replace(unit, role=lost.role, hold="", serial=0, due=0, reason="", stuck=None, read=late.unit.read)
    taken.worker, taken.started, taken.took = lost.worker, lost.started, late.unit.took
    move = ladder.succeed(taken, late.value, untrusted=late.unit.untrusted or unit.version != late.unit.version)
    if unit.aborted:
        move.unit.error = Failure(Kind.FINAL, "LateResult", "the write happened, but the run had failed by then")
    elif unit.closed and not cancelled:
        move.unit.gap = "it was written after the run had gone on without it"
    return move


def _news(late: LateResult, when: str, *, stands_apart: bool = False) -> LateWrite:
    which = "the write" if late.item is None else f"the write of item {late.item}"
    if late.value is None:
        failure = Failure(Kind.UNCERTAIN, "LateWrite", f"{which} may have happened on {late.unit.worker}, {when}")
    else:
        value = late.value[:PREVIEW].decode(errors="ignore")
        failure = Failure(Kind.FINAL, "LateWrite", f"{which} happened on {late.unit.worker}, {when}; it gave {value}")
    return LateWrite(failure, stands_apart)


def review(decision: Decision) -> None:
    """Act on the late results that the ledger has noted on the run."""
    head = decision.head
    for name, news in head.late_writes.items():
        if step := decision.plan.by_name.get(name):
            _review_step(decision, step, news)
    head.late_writes = {}


def _review_step(decision: Decision, step: StepPlan, news: LateWrite) -> None:
    head, unit, tally = decision.head, decision.unit(step), decision.tally(step)
    if not news.stands_apart:
        withdraw_letter(decision, step.name)  # it is written anew, if the step still owes one
        if step.is_map and unit.closed and unit.unsure != bool(tally.unsure):
            error = tally.error if tally.unsure else unit.error and amended(unit.error, kind=Kind.FINAL)
            decision.amend(step, unsure=bool(tally.unsure), error=error)
        elif unit.answered and unit.aborted and not head.parent and _stands_alone(decision, step):
            decision.amend(step, aborted=False, error=None)
        if not news.failure or news.failure.kind is Kind.UNCERTAIN or (unit.aborted and not head.cancelled):
            return
        is_lost = head.cancelled or gate.blockers(decision.run)
        if is_lost and UNDO in step.handlers and not unit.undone and unit.role != UNDO:
            return
    if news.failure and topic(step.name, LATE) not in head.letters:
        add_letter(decision, step.name, LATE, news.failure)


def _stands_alone(decision: Decision, step: StepPlan) -> bool:
    """Whether nothing else was stopped or undone because of the doubt, so that the run can still complete."""
    others = (unit for name, unit in decision.run.units.items() if name != step.name)
    return not any(unit.role == UNDO or unit.status is StepStatus.CANCELLED or unit.aborted for unit in others)
