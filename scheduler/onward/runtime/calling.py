"""Calling a handler: with its context set, inside the app's hooks, and reported to Flower."""

import time
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import ExitStack
from typing import Any

from onward.runtime.attempt import Attempt
from onward.runtime.events import Events
from onward.runtime.slots import Slot


def _entered(attempt: Attempt) -> ExitStack:
    with ExitStack() as stack:
        for hook in attempt.host.catalog.around:
            stack.enter_context(hook(attempt))
        return stack.pop_all()


def call_sync(attempt: Attempt, events: Events) -> Any:
    """Prepare and call a sync handler."""
    fn = attempt.prepare()
    if not attempt.host.catalog.around:
        events.calling(attempt)
        return fn(**attempt.arguments)
    with _entered(attempt):
        events.calling(attempt)
        return fn(**attempt.arguments)
    raise RuntimeError("a hook around the attempt swallowed its exception")


async def call_async(attempt: Attempt, fn: Callable[..., Any], events: Events, slot: Slot) -> Any:
    """Call an async handler that was prepared."""
    with _entered(attempt):
        events.calling(attempt)
        result = fn(**attempt.arguments)
        return await _measured(result, attempt, slot) if isinstance(result, Coroutine) else result
    raise RuntimeError("a hook around the attempt swallowed its exception")


@types.coroutine
def _measured(coroutine: Coroutine[Any, Any, Any], attempt: Attempt, slot: Slot) -> Generator[Any, Any, Any]:
    """Await a coroutine, timing how long it keeps the loop and showing the main process that it has it."""
    serial = attempt.work.unit.serial
    resume: Callable[[Any], Any] = coroutine.send
    given: Any = None
    while True:
        slot.executing_since = since = time.monotonic()
        slot.executing = serial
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
