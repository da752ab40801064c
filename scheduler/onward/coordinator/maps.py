"""How a map stands, from the counts of its items."""

from msgspec.structs import replace

from onward.coordinator.decision import Decision
from onward.coordinator.ladder import RetryContext, conclude
from onward.coordinator.resetting import afresh
from onward.coordinator.state import PARTIAL, Move, Phase, StepState, Tally
from onward.flows.plan import UNDO, StepPlan
from onward.outcomes import Failure
from onward.statuses import Kind, StepStatus

LOOK_AGAIN_MS = 200


def review_map(decision: Decision, step: StepPlan) -> None:
    """End a map whose items have ended, and work out its status again when their repairs or undos have."""
    state, tally = decision.state(step), decision.tally(step)
    if state.phase is Phase.OPEN and state.role == UNDO:
        if not tally.busy:
            # An item whose result came late, after the undo had listed its items, needs another pass.
            has_missed = step.effect and tally.ok > tally.undo_failed
            undone = not tally.undo_failed and not has_missed
            status = StepStatus.UNDONE if undone and state.answered else state.status
            stuck = None if undone or has_missed else tally.stuck
            decision.amend(step, phase=Phase.IDLE, status=status, undone=undone, stuck=stuck, draft="")
    elif state.phase is Phase.OPEN and tally.closed == tally.total:
        # A map that follows item by item may have read drafts that were repaired before this one ended.
        followed = any(consumer.upstream == step.name for consumer in decision.plan.consumers[step.name])
        outdates = bool(tally.repaired) and followed and not decision.head.barrier
        decision.move(step, sum_up(step, replace(state, version=state.version + outdates), tally))
    elif state.status is StepStatus.COMPENSATING and not tally.repairing:
        decision.move(step, sum_up(step, replace(state, version=state.version + bool(tally.repaired)), tally))


def stop_streaming(decision: Decision, step: StepPlan) -> None:
    """After a question, a map of writes starts no more items. Once those under way have ended, it waits as a whole."""
    state = decision.state(step)
    if not (state.streaming or step.name in decision.plan.streamed) or state.closed or state.halted:
        return
    if state.phase is Phase.RUNNING or (state.streaming and decision.tally(step).busy):
        decision.wake(decision.run.now + LOOK_AGAIN_MS)  # neither its opening nor an item's end brings a decision
    elif state.streaming:
        decision.move(step, Move(replace(afresh(step, state).state, refresh=True)))


def is_lost(step: StepPlan, tally: Tally) -> bool:
    """Whether too many items have failed for the map to reach `min_ok`."""
    return not _enough(step, tally, tally.total - tally.closed + tally.ok + tally.repairing)


def sum_up(step: StepPlan, state: StepState, tally: Tally, cut: Failure | None = None) -> Move:
    """The map's status from its items. `cut` says why the unfinished ones are not waited for."""
    lost = tally.total - tally.ok
    error = (tally.error or cut or state.error) if lost else None
    ended = replace(state, phase=Phase.IDLE, error=error, gap="", draft="")
    ended.untrusted = bool(state.untrusted or lost or tally.untrusted)
    draft = PARTIAL if tally.valued == tally.total else ""
    if tally.write_uncertain:
        ended.status, ended.aborted, ended.write_uncertain = StepStatus.FAILED_FINAL, True, True
        ended.error = doubt_of(tally)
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
        ended = conclude(RetryContext(step), ended, StepStatus.CANCELLED if cut else None).state
        if step.upstream and tally.blocked == lost:
            ended.causes = (step.upstream,)
    return Move(ended)


def doubt_of(tally: Tally) -> Failure:
    """The error of a map that has uncertain writes."""
    return Failure(Kind.UNCERTAIN, "Uncertain", f"{tally.write_uncertain} of its writes stay uncertain")


def _enough(step: StepPlan, tally: Tally, ok: int) -> bool:
    return ok >= step.min_ok * tally.total - 1e-9
