"""Settling attempts in the place of a process that died, was killed, went silent, or has not begun them."""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from msgspec.structs import replace

from onward.coordinator import ladder
from onward.coordinator.state import LostAttempt, Move, StepState
from onward.flows.plan import RUN
from onward.ledger import attempts, server
from onward.ledger.attempts import LAST_NUMBER, Settlement, Work
from onward.outcomes import Failure
from onward.runtime import events, guards, late_writes
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.attempt_context import attempt_id
from onward.runtime.decisions import decide
from onward.statuses import Kind

logger = logging.getLogger("onward")

PAGE = 200
REMEMBERED_LOSSES = 8


class Cause(Enum):
    """Why attempts are taken from their process."""

    CRASH = auto()  # the process died or froze
    KILLED = auto()  # an attempt resisted its timeout or its cancellation, or kept the loop from others
    BLAMELESS = auto()  # a drain ran out, or Redis lost some of the session's calls
    SILENT = auto()  # its worker has lost its lease, and may be dead or only cut off
    GONE = auto()  # that worker has not come back within the grace period


@dataclass(frozen=True)
class Loss:
    """What the main process knows of a child's end. Of another worker's children nothing is known."""

    cause: Cause
    begun: int = LAST_NUMBER  # attempts with higher numbers never ran
    overdue: int = 0  # the attempt whose kill_after passed
    executing: int = 0  # the attempt that had the loop


def commit(
    runtime: AppRuntime, settlements: Sequence[Settlement], *, to_front: bool = False, silent_worker: str = ""
) -> None:
    """Settle attempts in their process's place, and make the decisions that follow."""
    pages = [settlements[first : first + PAGE] for first in range(0, len(settlements), PAGE)]
    undecided = []
    for page in reversed(pages) if to_front else pages:
        follow_ups = attempts.settle(runtime.ledger, page, to_front=to_front, silent_worker=silent_worker)
        undecided += follow_ups.decide
        if not to_front:  # what goes to the front was lost or not begun, and so has no late result
            late_writes.deliver(runtime, (page[position] for position in follow_ups.refused))
    for run_id in dict.fromkeys(undecided):
        decide(runtime, run_id)


def recover(runtime: AppRuntime, worker: str, session: str, loss: Loss) -> None:
    """Give back a session's attempts, to the front of their queues. Any worker may, and twice does no harm."""
    silent = worker if loss.cause in (Cause.SILENT, Cause.GONE) else ""
    ends = loss.cause is not Cause.SILENT
    owned = attempts.list_attempts(runtime.ledger, session, begun=loss.begun, ends=ends, silent_worker=silent)
    returns = attempts.returns_of(runtime.ledger, list({lost.worker for one in owned.works for lost in one.state.lost}))
    for_flower: list[dict[str, object]] = []
    settlements = []
    for position, work in enumerate(owned.works):
        shared = SharedProcess(owned.begun, half=f"{session}.{int(2 * position >= owned.begun)}")
        if settlement := settle_lost(runtime, work, loss, shared, owned.now, for_flower, returns):
            settlements.append(settlement)
    commit(runtime, settlements, to_front=True, silent_worker=silent)
    attempts.close_session(runtime.ledger, worker, session, silent=bool(silent))
    for first in range(0, len(for_flower), 1000):
        server.publish(runtime.ledger, *events.event_message(runtime.ledger, for_flower[first : first + 1000]))


def take_back(runtime: AppRuntime, session: str, numbers: range) -> None:
    """Hand back attempts that a living process has not begun, because another keeps it busy."""
    works = attempts.list_attempts(runtime.ledger, session, numbers).works
    commit(runtime, [attempts.settlement(work, ladder.unstart(work.state)) for work in works], to_front=True)


def retry_context_of(runtime: AppRuntime, work: Work, now: int) -> ladder.RetryContext:
    """What the ladder needs, from the stored plan alone: the worker need not have its code."""
    step = runtime.policy.applied_to(runtime.ledger.plan(work.head.plan)).by_name[work.step]
    left = (work.head.deadline - now) / 1000 if work.head.deadline else None
    return ladder.RetryContext(step, work.item is not None, left, random.random())


@dataclass(frozen=True)
class SharedProcess:
    """How many attempts shared the process, and a name for the half of them that this one is in."""

    size: int = 1
    half: str = ""


def settle_lost(
    runtime: AppRuntime,
    work: Work,
    loss: Loss,
    shared: SharedProcess,
    now: int,
    for_flower: list[dict[str, object]],
    returns: Mapping[str, int],
) -> Settlement | None:
    """The settlement of one attempt, or `None` if it waits for its worker. Its events are added to `for_flower`."""
    context = retry_context_of(runtime, work, now)
    if work.state.attempt_number > loss.begun:
        return attempts.settlement(work, ladder.unstart(work.state))
    role = work.state.role
    unreturned = (lost for lost in work.state.lost if lost.role == role and returns.get(lost.worker, 0) < lost.at)
    state = replace(work.state, lost=tuple(unreturned))
    if loss.cause is Cause.SILENT and _awaits_its_worker(context, state, shared):
        return None
    state.suspect = _group_of(state, loss, shared)
    move, failure, counts = _judge(context, state, loss, shared, now, attempt_id(work.ref, state.logged))
    move.state.attempts += counts and state.role == RUN and not context.lists_items
    ladder.logged(move, state, now - state.started, failure, lost=True)
    label = f"{runtime.ledger.plan(work.head.plan).name}.{work.step}"
    logger.warning("%s in run %s: %s (%s)", label, work.run_id, failure, move.words)
    for_flower += events.start_events(work, label, state.attempts + 1, state.started / 1000)
    for_flower.append(events.end_event(work, move, failure, (now - state.started) / 1000, time.time()))
    breaker, extras = context.step.breaker, None
    if breaker and state.role == RUN and failure.kind is Kind.TIMEOUT:
        extras = {"breaker": guards.breaker_report(breaker, failure)}
    return attempts.settlement(work, move, failure.kind if counts else "", extras=extras)


def _crashes(state: StepState) -> int:
    return state.crashes + sum(lost.was_alone for lost in state.lost)


def _awaits_its_worker(context: ladder.RetryContext, state: StepState, shared: SharedProcess) -> bool:
    """A write may still be under way there, and a last crash would fail a step whose worker may be alive."""
    is_last_crash = shared.size == 1 and _crashes(state) + 1 >= ladder.MAX_CRASHES
    return is_last_crash or (context.is_write(state.role) and not context.step.idempotent)


def _group_of(state: StepState, loss: Loss, shared: SharedProcess) -> str:
    """With whom the attempt runs again, apart from other work; "" if it is not suspected.

    Each crash halves a group, so the one at fault soon runs alone and can be charged.
    """
    if shared.size == 1 or loss.cause is Cause.BLAMELESS:
        return state.suspect
    if state.attempt_number in (loss.executing, loss.overdue):
        return f"{shared.half}.{state.attempt_number}"
    if loss.cause is Cause.KILLED:
        return ""
    # One lost worker says nothing of the steps that it ran. A second one does.
    return shared.half if loss.cause is Cause.CRASH or state.lost or state.suspect else ""


def _judge(
    context: ladder.RetryContext, state: StepState, loss: Loss, shared: SharedProcess, now: int, failure_id: str
) -> tuple[Move, Failure, bool]:
    """The move, the failure to record, and whether the attempt counts."""
    if (
        loss.cause is Cause.KILLED
        and state.attempt_number == loss.overdue
        and loss.executing in (0, state.attempt_number)
    ):
        kind = Kind.UNCERTAIN if context.is_write(state.role) else Kind.TIMEOUT
        failure = Failure(kind, "StepKilled", "it resisted its timeout and was killed", id=failure_id)
        return ladder.fail(context, state, failure), failure, True
    if loss.cause in (Cause.KILLED, Cause.BLAMELESS):
        failure = Failure(Kind.CRASH, "ProcessStopped", f"its process on {state.worker} was stopped", id=failure_id)
        return ladder.lose(context, state, failure, charged=False), failure, False
    how = "died" if loss.cause is Cause.CRASH else "died or was cut off"
    failure = Failure(Kind.CRASH, "ProcessDied", f"its process on {state.worker} {how}", id=failure_id)
    if loss.cause is Cause.SILENT:
        state.lost = (*state.lost, LostAttempt(state.worker, now, state.role, shared.size == 1))[-REMEMBERED_LOSSES:]
        return ladder.lose(context, state, failure, charged=False, words="its worker went silent"), failure, False
    if charged := shared.size == 1:
        state.crashes, state.lost = _crashes(state), ()
    return ladder.lose(context, state, failure, charged=charged), failure, charged
