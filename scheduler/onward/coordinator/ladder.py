"""The ladder: what a unit does after an attempt. A failure goes to a retry, a fallback, a compensator, and the end."""

from dataclasses import dataclass
from dataclasses import replace as amended

from msgspec.structs import replace

from onward.coordinator.state import DEFAULT, PARTIAL, Entry, Move, Phase, StepState
from onward.flows.plan import COMPENSATE, RECONCILE, RUN, UNDO, StepPlan, is_forward
from onward.flows.resuming import Wait
from onward.outcomes import Failure
from onward.statuses import RETRYABLE, Kind, StepStatus

MAX_CRASHES = 3


@dataclass(frozen=True, slots=True)
class RetryContext:
    """A unit's step, and the time and randomness that the ladder is given so that it stays pure."""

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


def succeed(state: StepState, value: bytes | None, *, untrusted: bool = False) -> Move:
    """The handler returned. `value` is `None` from an undo, or a compensator that only cleans up."""
    role = state.resume if state.role == RECONCILE else state.role
    if role == UNDO:
        status = StepStatus.UNDONE if state.answered else state.status
        return Move(replace(state, status=status, phase=Phase.IDLE, undone=True, draft=""), "undone")
    if value is None:
        return Move(replace(state, phase=Phase.IDLE), "cleaned up")
    untrusted = untrusted or (state.role == RECONCILE and state.untrusted)
    done = replace(state, phase=Phase.IDLE, role=role, draft="", write_uncertain=False, untrusted=untrusted)
    if role == COMPENSATE:
        done.status, done.version = StepStatus.COMPENSATED, state.version + 1
        return Move(done, "repaired", value=value)
    if role == RUN:
        done.status, done.error = StepStatus.SUCCESS, None
    else:
        done.status = StepStatus.DEGRADED
    return Move(done, "the write had happened" if state.role == RECONCILE else "succeeded", value=value)


def fail(context: RetryContext, state: StepState, failure: Failure, *, partial: bytes | None = None) -> Move:
    """The handler failed. `partial` is the draft that it raised with."""
    state = (
        replace(state, checks=state.checks + 1) if state.role == RECONCILE else replace(state, tries=state.tries + 1)
    )
    if partial is not None and is_forward(state.role):
        state.draft = PARTIAL
    number = state.checks if state.role == RECONCILE else state.tries
    words = f"{failure.kind}, attempt {number} of {context.step.handlers[state.role].max_retries + 1}"
    move = _prefixed(words, _after(context, state, failure))
    if partial is not None and is_forward(state.role) and move.state.draft == PARTIAL:
        move.value = partial
    return move


def lose(
    context: RetryContext,
    state: StepState,
    failure: Failure,
    *,
    charged: bool,
    words: str = "interrupted, not charged",
) -> Move:
    """The handler's process went away. A crash is charged only to a unit that ran alone in it."""
    state = replace(state, crashes=state.crashes + charged)
    if context.is_write(state.role):
        failure = amended(failure, kind=Kind.UNCERTAIN)
    words = f"crash {state.crashes} of {MAX_CRASHES}" if charged else words
    return _prefixed(words, _after(context, state, failure, lost=True))


def not_written(context: RetryContext, state: StepState) -> Move:
    """The reconciler found no trace of the write, so it is safe to try again or fall back."""
    state = replace(state, write_uncertain=False, role=state.resume, checks=0)
    if state.error:
        state.error = amended(state.error, kind=Kind.TRANSIENT)
    retry_after = state.error.retry_after if state.error else None
    return _prefixed("the write had not happened", _retry(context, state, retry_after) or descend(context, state))


def unstart(state: StepState, *, delay: float = 0, reason: str = "") -> Move:
    """Give back a unit whose handler was not called, at no cost in attempts."""
    waiting = StepStatus.FAILED_RETRYABLE if state.error else StepStatus.PENDING
    phase = Phase.DELAYED if delay else Phase.READY
    return Move(
        replace(state, status=state.status if state.closed else waiting, phase=phase, reason=reason), delay=delay
    )


def wait(state: StepState, awaited: Wait) -> Move:
    """The handler raised `Wait`. That costs no attempt."""
    move = unstart(state, delay=awaited.seconds, reason=awaited.reason)
    waits = move.state
    waits.children, waits.any_child = tuple(awaited.children), awaited.any_child
    waits.signal, waits.due = awaited.signal, 0
    waits.delegated = awaited.delegated or bool(waits.children)
    if waits.children or waits.signal:
        waits.phase = Phase.PARKED
    if waits.delegated:
        waits.status = state.status
    return move


def strand(context: RetryContext, state: StepState, reason: str) -> Move:
    """Give up on work that no worker could run. It becomes a dead letter whatever the step's policy says."""
    failure = Failure(Kind.FINAL, "Stranded", reason)
    if not is_forward(state.role):
        return _give_up(context, state, failure) if state.role != RECONCILE else _stay_uncertain(state)
    ended = replace(state, status=StepStatus.FAILED_FINAL, phase=Phase.IDLE, aborted=True, draft="", reason="")
    ended.error = failure
    return Move(ended, "no worker could run it")


def logged(move: Move, attempt: StepState, took: float, failure: Failure | None = None, *, lost: bool = False) -> Move:
    """Add an attempt, as it was when it started, to its unit's history."""
    state = move.state
    where = (attempt.role, attempt.worker, attempt.started)
    move.entry = Entry(state.logged, *where, took, move.words, failure, state.read, lost)
    state.logged += 1
    return move


def descend(context: RetryContext, state: StepState) -> Move:
    """Leave the current handler for the next fallback, else the compensator, else `conclude`."""
    step = context.step
    if state.write_uncertain:
        return _stay_uncertain(state)
    if context.lists_items:
        return conclude(context, state)
    fresh = replace(state, tries=0, crashes=0, suspect="", delegated=False)
    if fallback := _next_fallback(context, state):
        fresh.status, fresh.phase, fresh.role = StepStatus.FAILED_RETRYABLE, Phase.READY, fallback
        return Move(fresh, "sent to fallback")
    if COMPENSATE not in step.handlers or not step.use_compensation:
        return conclude(context, state)
    if not step.repairs:
        move = conclude(context, fresh)
        move.state.phase, move.state.role = Phase.READY, COMPENSATE
        return _prefixed("sent to clean-up", move)
    move = Move(fresh, "sent to compensation") if state.draft == PARTIAL else _with_default(context, fresh)
    move.state.status, move.state.phase, move.state.role = StepStatus.COMPENSATING, Phase.READY, COMPENSATE
    move.words = "sent to compensation"
    return move


def conclude(context: RetryContext, state: StepState, status: StepStatus | None = None) -> Move:
    """A final failure: skip the unit, or abort the run. A blocked or late unit ends here too, with `status`."""
    step = context.step
    aborts = step.aborts and (not context.is_item or step.min_ok == 1)
    ended = replace(state, phase=Phase.IDLE, awaiting=False, aborted=aborts, draft="", reason="")
    ended.status = status or (StepStatus.FAILED_FINAL if aborts else StepStatus.SKIPPED)
    move = Move(ended) if aborts else _with_default(context, ended)
    move.words = "aborted" if aborts else "default used" if move.value else "skipped"
    return move


def _next_fallback(context: RetryContext, state: StepState) -> str | None:
    """The role of the fallback that may take over. None may while a write is uncertain."""
    step = context.step
    if not step.use_fallback or not is_forward(state.role) or state.write_uncertain or context.lists_items:
        return None
    later = step.fallbacks if state.role == RUN else step.fallbacks[step.fallbacks.index(state.role) + 1 :]
    return later[0] if later else None


def _with_default(context: RetryContext, state: StepState) -> Move:
    default = None if context.lists_items else context.step.default
    state.draft = "" if default is None else DEFAULT
    return Move(state, value=None if default is None else default.encode())


def _after(context: RetryContext, state: StepState, failure: Failure, *, lost: bool = False) -> Move:
    brief = amended(failure, traceback="")
    again = lost or failure.kind in RETRYABLE or failure.kind is Kind.UNCERTAIN
    retry_after = failure.retry_after
    if state.role == RECONCILE:
        move = (again and _retry(context, state, retry_after, at_once=lost)) or _stay_uncertain(state)
    elif not is_forward(state.role):
        move = (again and _retry(context, state, retry_after, at_once=lost)) or _give_up(context, state, brief)
    else:
        # A fallback that finds no answer must not hide the fault that came before it.
        hides_fault = failure.kind is Kind.GAP and state.role != RUN and state.error
        failed = replace(state, error=state.error if hides_fault else brief)
        failed.write_uncertain = state.write_uncertain or failure.kind is Kind.UNCERTAIN
        if failed.write_uncertain and RECONCILE in context.step.handlers:
            move = Move(_for_reconciler(failed), "sent to reconcile")
        elif failed.write_uncertain and not context.step.idempotent:
            move = _stay_uncertain(failed)
        else:
            move = (again and _retry(context, failed, retry_after, at_once=lost)) or descend(context, failed)
    return move


def _retry(
    context: RetryContext, state: StepState, retry_after: float | None = None, *, at_once: bool = False
) -> Move | None:
    handler = context.step.handlers[state.role]
    failures = state.checks if state.role == RECONCILE else state.tries
    if failures > handler.max_retries or state.crashes >= MAX_CRASHES:
        return None
    if at_once or not failures:
        delay = 0.0
    elif retry_after is None:
        ceiling = min(handler.max_backoff, handler.backoff * 2 ** min(failures - 1, 40))
        delay = ceiling * (1 + context.jitter) / 2
    elif retry_after > handler.max_backoff and _next_fallback(context, state):
        return None
    else:
        delay = retry_after
    # Repeating an idempotent write is how it gets resolved, and the run's timeout does not limit that.
    if (
        is_forward(state.role)
        and not state.write_uncertain
        and context.time_left is not None
        and delay >= context.time_left
    ):
        return None
    status = state.status if state.closed else StepStatus.FAILED_RETRYABLE
    waits = replace(state, status=status, phase=Phase.DELAYED if delay else Phase.READY)
    waits.delegated = state.delegated and at_once  # a crash here does not stop the work elsewhere
    return Move(waits, f"retry in {delay:.3g} s" if delay else "run again", delay)


def _for_reconciler(state: StepState) -> StepState:
    return replace(
        state,
        status=StepStatus.FAILED_RETRYABLE,
        phase=Phase.READY,
        role=RECONCILE,
        resume=state.role,
        checks=0,
    )


def _stay_uncertain(state: StepState) -> Move:
    ended = replace(state, status=StepStatus.FAILED_FINAL, phase=Phase.IDLE, aborted=True, draft="")
    if state.error:
        ended.error = amended(state.error, kind=Kind.UNCERTAIN)
    return Move(ended, "the write stays uncertain")


def _give_up(context: RetryContext, state: StepState, failure: Failure) -> Move:
    stuck = replace(state, phase=Phase.IDLE, stuck=failure)
    if state.status is not StepStatus.COMPENSATING:
        return Move(stuck, "dead-lettered")
    if state.draft == PARTIAL and context.step.keeps_draft:
        stuck.status = StepStatus.SKIPPED
        return Move(stuck, "dead-lettered, the draft stands")
    return _prefixed("dead-lettered", conclude(context, stuck))


def _prefixed(first: str, move: Move) -> Move:
    move.words = f"{first}, {move.words}"
    return move
