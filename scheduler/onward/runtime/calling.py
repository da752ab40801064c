"""Calling a handler: with its context set, inside the app's hooks, and reported to Flower."""

import time
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import ExitStack
from typing import Any

from onward.flows.context import context
from onward.ledger.attempts import Settlement
from onward.runtime import django_db, recovery
from onward.runtime.attempt import Attempt
from onward.runtime.events import Events
from onward.runtime.slots import Slot
from onward.runtime.subprocesses import Owner
from onward.runtime.wrappers import call_wrapper


def _entered(attempt: Attempt) -> ExitStack:
    with ExitStack() as stack:
        if django_db.in_use() and not attempt.runtime.intercept:  # a test's transaction must outlive the kit's attempts
            stack.enter_context(django_db.fresh_connections(in_this_thread=not attempt.bound.is_async))
        for hook in attempt.runtime.catalog.around:
            stack.enter_context(hook(context()))
        return stack.pop_all()


def call_sync(attempt: Attempt, events: Events) -> Any:
    """Prepare and call a sync handler."""
    fn = attempt.prepare()
    if not attempt.runtime.catalog.around and not django_db.in_use():
        attempt.called = True
        events.calling(attempt)
        return fn(**attempt.arguments)
    with _entered(attempt):
        attempt.called = True
        events.calling(attempt)
        return fn(**attempt.arguments)
    raise RuntimeError("a hook around the attempt swallowed its exception")


async def call_async(attempt: Attempt, fn: Callable[..., Any], events: Events, slot: Slot) -> Any:
    """Call an async handler that was prepared."""
    with _entered(attempt):
        attempt.called = True
        events.calling(attempt)
        handler = attempt.bound.handler
        is_wrapper = handler.is_wrapped and fn is handler.fn
        result = call_wrapper(fn, attempt.arguments) if is_wrapper else fn(**attempt.arguments)
        return await _measured(result, attempt, slot) if isinstance(result, Coroutine) else result
    raise RuntimeError("a hook around the attempt swallowed its exception")


def settle_error(attempt: Attempt, error: BaseException, owner: Owner, slot: Slot) -> Settlement | None:
    """An attempt that fails after a signal to stop is handed back if it ran a command, which systemd signals too."""
    if (
        not (slot.signalled and owner.numbers and isinstance(error, Exception))
        or attempt.cancelled
        or attempt.timed_out
    ):
        return attempt.raised(error)
    owner.has_failed = True
    now = attempt.work.state.started + round((time.monotonic() - attempt.began) * 1000)
    loss = recovery.Loss(recovery.Cause.BLAMELESS)
    return recovery.settle_lost(attempt.runtime, attempt.work, loss, recovery.SharedProcess(), now, [], {})


@types.coroutine
def _measured(coroutine: Coroutine[Any, Any, Any], attempt: Attempt, slot: Slot) -> Generator[Any, Any, Any]:
    """Await a coroutine, timing how long it keeps the loop and noting in the slot whose turn it is."""
    attempt_number = attempt.work.state.attempt_number
    resume: Callable[[Any], Any] = coroutine.send
    given: Any = None
    while True:
        slot.executing_since = since = time.monotonic()
        slot.executing = attempt_number
        try:
            awaited = resume(given)
        except StopIteration as stop:
            return stop.value
        finally:
            slot.executing = 0
            attempt.cost += time.monotonic() - since
        try:
            resume, given = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, given = coroutine.throw, error
