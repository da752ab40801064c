"""How a map stands, from the counts of its items."""

from msgspec.structs import replace

from onward.coordinator.decision import Decision
from onward.coordinator.ladder import Spot, conclude
from onward.coordinator.resetting import afresh
from onward.coordinator.state import PARTIAL, Move, Phase, Tally, Unit
from onward.flows.plan import UNDO, StepPlan
from onward.outcomes import Failure
from onward.statuses import Kind, StepStatus

LOOK_AGAIN_MS = 200


def review_map(decision: Decision, step: StepPlan) -> None:
    """End a map whose items have ended, and again when their repairs or undos have."""
    unit, tally = decision.unit(step), decision.tally(step)
    if unit.phase is Phase.OPEN and unit.role == UNDO:
        if not tally.busy:
            undone = not tally.undo_failed
            status = StepStatus.UNDONE if undone and unit.answered else unit.status
            stuck = None if undone else tally.stuck
            decision.amend(step, phase=Phase.IDLE, status=status, undone=undone, stuck=stuck, draft="")
    elif unit.phase is Phase.OPEN and tally.closed == tally.total:
        # A map that follows item by item may have read drafts that were repaired before this one ended.
        followed = any(consumer.upstream == step.name for consumer in decision.plan.consumers[step.name])
        outdates = bool(tally.repaired) and followed and not decision.head.barrier
        decision.move(step, sum_up(step, replace(unit, version=unit.version + outdates), tally))
    elif unit.status is StepStatus.COMPENSATING and not tally.repairing:
        decision.move(step, sum_up(step, replace(unit, version=unit.version + bool(tally.repaired)), tally))


def stop_streaming(decision: Decision, step: StepPlan) -> None:
    """After a question, a map of writes starts no more items. Once those under way have ended, it waits as a whole."""
    unit = decision.unit(step)
    if not (unit.streaming or step.name in decision.plan.streamed) or unit.closed or unit.halted:
        return
    if unit.phase is Phase.RUNNING or (unit.streaming and decision.tally(step).busy):
        decision.wake(decision.run.now + LOOK_AGAIN_MS)  # neither its opening nor an item's end brings a decision
    elif unit.streaming:
        decision.move(step, Move(replace(afresh(step, unit).unit, refresh=True)))


def is_lost(step: StepPlan, tally: Tally) -> bool:
    """Whether too many items have failed for the map to reach `min_ok`."""
    return not _enough(step, tally, tally.total - tally.closed + tally.ok + tally.repairing)


def sum_up(step: StepPlan, unit: Unit, tally: Tally, cut: Failure | None = None) -> Move:
    """The map's status from its items. `cut` says why the unfinished ones are not waited for."""
    lost = tally.total - tally.ok
    error = (tally.error or cut or unit.error) if lost else None
    ended = replace(unit, phase=Phase.IDLE, error=error, gap="", draft="")
    ended.untrusted = bool(unit.untrusted or lost or tally.untrusted)
    draft = PARTIAL if tally.valued == tally.total else ""
    if tally.unsure:
        ended.status, ended.aborted, ended.unsure = StepStatus.FAILED_FINAL, True, True
        ended.error = Failure(Kind.UNCERTAIN, "Uncertain", f"{tally.unsure} of its writes stay uncertain")
    elif tally.repairing:
        ended.status, ended.draft = StepStatus.COMPENSATING, draft
    elif _enough(step, tally, tally.ok):
        plain = StepStatus.DEGRADED if tally.degraded else StepStatus.SUCCESS
        ended.status = StepStatus.COMPENSATED if tally.repaired else plain
        if lost or tally.gaps:
            ended.gap = f"{lost + tally.gaps} of {tally.total} items have gaps"
    elif draft and step.keeps_draft:
        ended.status, ended.draft = StepStatus.SKIPPED, draft
    else:
        ended = conclude(Spot(step), ended, StepStatus.CANCELLED if cut else None).unit
        if step.upstream and tally.blocked == lost:
            ended.causes = (step.upstream,)
    return Move(ended)


def _enough(step: StepPlan, tally: Tally, ok: int) -> bool:
    return ok >= step.min_ok * tally.total - 1e-9
