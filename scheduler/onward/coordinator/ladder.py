"""The ladder: what one unit does after a success or a failure. Every rung has a next one."""

from dataclasses import dataclass
from dataclasses import replace as amended

from msgspec.structs import replace

from onward.coordinator.state import DEFAULT, PARTIAL, Entry, Move, Phase, Unit
from onward.flows.plan import COMPENSATE, RECONCILE, RUN, UNDO, StepPlan, is_forward
from onward.flows.resuming import Wait
from onward.outcomes import Failure
from onward.statuses import RETRYABLE, Kind, StepStatus

MAX_CRASHES = 3


@dataclass(frozen=True, slots=True)
class Spot:
    """Where a unit stands: its step, and what the ladder may not work out for itself."""

    step: StepPlan
    is_item: bool = False
    time_left: float | None = None
    jitter: float = 0.5  # from 0 to 1

    @property
    def lists_items(self) -> bool:
        """A map's own unit only lists the items. Its handlers belong to them."""
        return self.step.is_map and not self.is_item

    def is_write(self, role: str) -> bool:
        """Whether an attempt in this role changes the world."""
        return self.step.effect and is_forward(role) and not self.lists_items


def succeed(unit: Unit, value: bytes | None, *, untrusted: bool = False) -> Move:
    """The handler returned. `value` is `None` from an undo, or a compensator that only cleans up."""
    role = unit.resume if unit.role == RECONCILE else unit.role
    if role == UNDO:
        status = StepStatus.UNDONE if unit.answered else unit.status
        return Move(replace(unit, status=status, phase=Phase.IDLE, undone=True, draft=""), "undone")
    if value is None:
        return Move(replace(unit, phase=Phase.IDLE), "cleaned up")
    untrusted = untrusted or (unit.role == RECONCILE and unit.untrusted)
    done = replace(unit, phase=Phase.IDLE, role=role, draft="", unsure=False, untrusted=untrusted)
    if role == COMPENSATE:
        done.status, done.version = StepStatus.COMPENSATED, unit.version + 1
        return Move(done, "repaired", value=value)
    if role == RUN:
        done.status, done.error = StepStatus.SUCCESS, None
    else:
        done.status = StepStatus.DEGRADED
    return Move(done, "the write had happened" if unit.role == RECONCILE else "succeeded", value=value)


def fail(spot: Spot, unit: Unit, failure: Failure, *, partial: bytes | None = None) -> Move:
    """The handler failed. `partial` is the draft that it raised with."""
    unit = replace(unit, checks=unit.checks + 1) if unit.role == RECONCILE else replace(unit, tries=unit.tries + 1)
    if partial is not None and is_forward(unit.role):
        unit.draft = PARTIAL
    number = unit.checks if unit.role == RECONCILE else unit.tries
    words = f"{failure.kind}, attempt {number} of {spot.step.handlers[unit.role].max_retries + 1}"
    move = _said(words, _after(spot, unit, failure))
    if partial is not None and is_forward(unit.role) and move.unit.draft == PARTIAL:
        move.value = partial
    return move


def lose(spot: Spot, unit: Unit, failure: Failure, *, charged: bool, words: str = "interrupted, not charged") -> Move:
    """The handler's process went away. A crash is charged only to a unit that ran alone in it."""
    unit = replace(unit, crashes=unit.crashes + charged)
    if spot.is_write(unit.role):
        failure = amended(failure, kind=Kind.UNCERTAIN)
    words = f"crash {unit.crashes} of {MAX_CRASHES}" if charged else words
    return _said(words, _after(spot, unit, failure, lost=True))


def not_written(spot: Spot, unit: Unit) -> Move:
    """The reconciler found no trace of the write, so it is safe to try again or fall back."""
    unit = replace(unit, unsure=False, role=unit.resume, checks=0)
    if unit.error:
        unit.error = amended(unit.error, kind=Kind.TRANSIENT)
    retry_after = unit.error.retry_after if unit.error else None
    return _said("the write had not happened", _retry(spot, unit, retry_after) or descend(spot, unit))


def unstart(unit: Unit, *, delay: float = 0, reason: str = "") -> Move:
    """Give back a unit whose handler was not called, at no cost in attempts."""
    waiting = StepStatus.FAILED_RETRYABLE if unit.error else StepStatus.PENDING
    phase = Phase.DELAYED if delay else Phase.READY
    return Move(replace(unit, status=unit.status if unit.closed else waiting, phase=phase, reason=reason), delay=delay)


def wait(unit: Unit, awaited: Wait) -> Move:
    """The handler raised `Wait`. That costs no attempt."""
    move = unstart(unit, delay=awaited.seconds, reason=awaited.reason)
    waits = move.unit
    waits.children, waits.any_child = tuple(awaited.children), awaited.any_child
    waits.signal, waits.due = awaited.signal, 0
    waits.delegated = awaited.delegated or bool(waits.children)
    if waits.children or waits.signal:
        waits.phase = Phase.PARKED
    if waits.delegated:
        waits.status = unit.status
    return move


def strand(spot: Spot, unit: Unit, reason: str) -> Move:
    """Give up on work that no worker could run. It becomes a dead letter whatever the step's policy says."""
    failure = Failure(Kind.FINAL, "Stranded", reason)
    if not is_forward(unit.role):
        return _give_up(spot, unit, failure) if unit.role != RECONCILE else _stay_uncertain(unit)
    ended = replace(unit, status=StepStatus.FAILED_FINAL, phase=Phase.IDLE, aborted=True, draft="", reason="")
    ended.error = failure
    return Move(ended, "no worker could run it")


def logged(move: Move, attempt: Unit, took: float, failure: Failure | None = None, *, lost: bool = False) -> Move:
    """Add an attempt, as it was when it started, to its unit's history."""
    unit = move.unit
    where = (attempt.role, attempt.worker, attempt.started)
    move.entry = Entry(unit.logged, *where, took, move.words, failure, unit.read, lost)
    unit.logged += 1
    return move


def descend(spot: Spot, unit: Unit) -> Move:
    """Leave the current handler for the next fallback, else the compensator, else the final rung."""
    step = spot.step
    if unit.unsure:
        return _stay_uncertain(unit)
    if spot.lists_items:
        return conclude(spot, unit)
    fresh = replace(unit, tries=0, crashes=0, suspect="", delegated=False)
    if fallback := _next_fallback(spot, unit):
        fresh.status, fresh.phase, fresh.role = StepStatus.FAILED_RETRYABLE, Phase.READY, fallback
        return Move(fresh, "sent to fallback")
    if COMPENSATE not in step.handlers or not step.use_compensation:
        return conclude(spot, unit)
    if not step.repairs:
        move = conclude(spot, fresh)
        move.unit.phase, move.unit.role = Phase.READY, COMPENSATE
        return _said("sent to clean-up", move)
    move = Move(fresh, "sent to compensation") if unit.draft == PARTIAL else _with_default(spot, fresh)
    move.unit.status, move.unit.phase, move.unit.role = StepStatus.COMPENSATING, Phase.READY, COMPENSATE
    move.words = "sent to compensation"
    return move


def conclude(spot: Spot, unit: Unit, status: StepStatus | None = None) -> Move:
    """The final rung: skip or abort. A blocked or late unit keeps `status` and gets the same treatment."""
    step = spot.step
    aborts = step.aborts and (not spot.is_item or step.min_ok == 1)
    ended = replace(unit, phase=Phase.IDLE, awaiting=False, aborted=aborts, draft="", reason="")
    ended.status = status or (StepStatus.FAILED_FINAL if aborts else StepStatus.SKIPPED)
    move = Move(ended) if aborts else _with_default(spot, ended)
    move.words = "aborted" if aborts else "default used" if move.value else "skipped"
    return move


def _next_fallback(spot: Spot, unit: Unit) -> str | None:
    """The role of the fallback that may take over. None may while a write is in doubt."""
    step = spot.step
    if not step.use_fallback or not is_forward(unit.role) or unit.unsure or spot.lists_items:
        return None
    later = step.fallbacks if unit.role == RUN else step.fallbacks[step.fallbacks.index(unit.role) + 1 :]
    return later[0] if later else None


def _with_default(spot: Spot, unit: Unit) -> Move:
    default = None if spot.lists_items else spot.step.default
    unit.draft = "" if default is None else DEFAULT
    return Move(unit, value=None if default is None else default.encode())


def _after(spot: Spot, unit: Unit, failure: Failure, *, lost: bool = False) -> Move:
    brief = amended(failure, traceback="")
    again = lost or failure.kind in RETRYABLE or failure.kind is Kind.UNCERTAIN
    retry_after = failure.retry_after
    if unit.role == RECONCILE:
        move = (again and _retry(spot, unit, retry_after, at_once=lost)) or _stay_uncertain(unit)
    elif not is_forward(unit.role):
        move = (again and _retry(spot, unit, retry_after, at_once=lost)) or _give_up(spot, unit, brief)
    else:
        # A source that has no answer must not hide the fault that came before it.
        hides_fault = failure.kind is Kind.GAP and unit.role != RUN and unit.error
        failed = replace(unit, error=unit.error if hides_fault else brief)
        failed.unsure = unit.unsure or failure.kind is Kind.UNCERTAIN
        if failed.unsure and RECONCILE in spot.step.handlers:
            move = Move(_for_reconciler(failed), "sent to reconcile")
        elif failed.unsure and not spot.step.idempotent:
            move = _stay_uncertain(failed)
        else:
            move = (again and _retry(spot, failed, retry_after, at_once=lost)) or descend(spot, failed)
    return move


def _retry(spot: Spot, unit: Unit, retry_after: float | None = None, *, at_once: bool = False) -> Move | None:
    handler = spot.step.handlers[unit.role]
    failures = unit.checks if unit.role == RECONCILE else unit.tries
    if failures > handler.max_retries or unit.crashes >= MAX_CRASHES:
        return None
    if at_once or not failures:
        delay = 0.0
    elif retry_after is None:
        ceiling = min(handler.max_backoff, handler.backoff * 2 ** min(failures - 1, 40))
        delay = ceiling * (1 + spot.jitter) / 2
    elif retry_after > handler.max_backoff and _next_fallback(spot, unit):
        return None
    else:
        delay = retry_after
    # Repeating an idempotent write is how it gets resolved, and resolving is not on the run's clock.
    if is_forward(unit.role) and not unit.unsure and spot.time_left is not None and delay >= spot.time_left:
        return None
    status = unit.status if unit.closed else StepStatus.FAILED_RETRYABLE
    waits = replace(unit, status=status, phase=Phase.DELAYED if delay else Phase.READY)
    waits.delegated = unit.delegated and at_once  # a crash here does not stop the work elsewhere
    return Move(waits, f"retry in {delay:.3g} s" if delay else "run again", delay)


def _for_reconciler(unit: Unit) -> Unit:
    return replace(
        unit,
        status=StepStatus.FAILED_RETRYABLE,
        phase=Phase.READY,
        role=RECONCILE,
        resume=unit.role,
        checks=0,
    )


def _stay_uncertain(unit: Unit) -> Move:
    ended = replace(unit, status=StepStatus.FAILED_FINAL, phase=Phase.IDLE, aborted=True, draft="")
    if unit.error:
        ended.error = amended(unit.error, kind=Kind.UNCERTAIN)
    return Move(ended, "the write stays uncertain")


def _give_up(spot: Spot, unit: Unit, failure: Failure) -> Move:
    stuck = replace(unit, phase=Phase.IDLE, stuck=failure)
    if unit.status is not StepStatus.COMPENSATING:
        return Move(stuck, "dead-lettered")
    if unit.draft == PARTIAL and spot.step.keeps_draft:
        stuck.status = StepStatus.SKIPPED
        return Move(stuck, "dead-lettered, the draft stands")
    return _said("dead-lettered", conclude(spot, stuck))


def _said(first: str, move: Move) -> Move:
    move.words = f"{first}, {move.words}"
    return move
