"""Settling attempts in the place of a process that died, was killed, or has not begun them."""

import logging
import random
import time
from dataclasses import dataclass
from enum import Enum, auto

from msgspec.structs import replace

from onward.coordinator import ladder
from onward.coordinator.state import Move
from onward.flows.outcomes import Failure
from onward.flows.plan import RUN
from onward.flows.statuses import Kind
from onward.ledger import fleet, holds
from onward.ledger.holds import Settlement, Work
from onward.runtime import events, guards
from onward.runtime.decisions import decide
from onward.runtime.host import Host
from onward.runtime.situation import attempt_id

logger = logging.getLogger("onward")


class Cause(Enum):
    """Why a hold is taken from its process."""

    CRASH = auto()  # the process or its whole worker died or froze
    KILLED = auto()  # an attempt resisted its timeout or its cancellation, or kept the loop from others
    BLAMELESS = auto()  # a drain ran out, or Redis forgot part of the conversation


@dataclass(frozen=True)
class Loss:
    """What the main process knows of a child's end. Of a dead worker's children nothing is known."""

    cause: Cause
    begun: float = float("inf")  # later serials never ran
    overdue: int = 0  # the serial whose kill_after passed
    executing: int = 0  # the serial that had the loop


def recover(host: Host, worker: str, hold: str, loss: Loss) -> None:
    """End a hold. Any worker may do this, and doing it twice does no harm."""
    while True:
        now, crowd, works = holds.seize(host.ledger, worker, hold)
        if not works:
            return
        news: list[dict[str, object]] = []
        settlements = [settle_lost(host, work, loss, crowd, now, news) for work in works]
        for run_id in holds.recover(host.ledger, hold, settlements):
            decide(host, run_id)
        fleet.publish(host.ledger, *events.event_message(host.ledger, news))


def take_back(host: Host, worker: str, hold: str, serials: range) -> None:
    """Hand back attempts that a living process has not begun, because another keeps it busy."""
    while works := holds.seize(host.ledger, worker, hold, serials)[2]:
        settlements = [holds.settlement(work, ladder.unstart(work.unit)) for work in works]
        for run_id in holds.recover(host.ledger, hold, settlements):
            decide(host, run_id)


def spot_of(host: Host, work: Work, now: int) -> ladder.Spot:
    """A unit's place, from its stored plan alone: the worker need not have its code."""
    step = host.policy.applied_to(host.ledger.plan(work.head.plan)).by_name[work.step]
    left = (work.head.deadline - now) / 1000 if work.head.deadline else None
    return ladder.Spot(step, work.item is not None, left, random.random())


def settle_lost(host: Host, work: Work, loss: Loss, crowd: int, now: int, news: list[dict[str, object]]) -> Settlement:
    """The settlement of one attempt whose process is gone. Its events are added to `news`."""
    unit, spot = work.unit, spot_of(host, work, now)
    if unit.serial > loss.begun:
        return holds.settlement(work, ladder.unstart(unit))
    move, failure, counts = _judge(spot, work, loss, crowd)
    move.unit.attempts += counts and unit.role == RUN and not spot.lists_items
    ladder.logged(move, unit, now - unit.started, failure)
    label = f"{host.ledger.plan(work.head.plan).name}.{work.step}"
    logger.warning("%s in run %s: %s (%s)", label, work.run_id, failure, move.words)
    news += events.start_events(work, label, unit.attempts + 1, unit.started / 1000)
    news.append(events.end_event(work, move, failure, (now - unit.started) / 1000, time.time()))
    breaker, extras = spot.step.breaker, None
    if breaker and unit.role == RUN and failure.kind is Kind.TIMEOUT:
        extras = {"breaker": guards.breaker_news(breaker, failure)}
    return holds.settlement(work, move, failure.kind if counts else "", extras=extras)


def _judge(spot: ladder.Spot, work: Work, loss: Loss, crowd: int) -> tuple[Move, Failure, bool]:
    """The move, the failure to record, and whether the attempt counts."""
    unit, failure_id = work.unit, attempt_id(work.ref, work.unit.logged)
    if loss.cause is Cause.KILLED and unit.serial == loss.overdue and loss.executing in (0, unit.serial):
        kind = Kind.UNCERTAIN if spot.is_write(unit.role) else Kind.TIMEOUT
        failure = Failure(kind, "StepKilled", "it resisted its timeout and was killed", id=failure_id)
        return ladder.fail(spot, replace(unit, alone=crowd > 1 or unit.alone), failure), failure, True
    crashed = loss.cause is Cause.CRASH
    charged = crashed and crowd == 1
    suspect = (crashed and crowd > 1) or (loss.cause is Cause.KILLED and unit.serial == loss.executing)
    if crashed:
        failure = Failure(Kind.CRASH, "ProcessDied", f"its process on {unit.worker} died", id=failure_id)
    else:
        failure = Failure(Kind.CRASH, "ProcessStopped", f"its process on {unit.worker} was stopped", id=failure_id)
    return (
        ladder.lose(spot, replace(unit, alone=suspect or unit.alone), failure, charged=charged),
        failure,
        charged,
    )
