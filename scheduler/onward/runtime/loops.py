"""An event loop that outlives `sys.exit` in one of its tasks or callbacks."""

import asyncio
import contextvars
import logging
import traceback
from collections.abc import Callable
from typing import Any

from onward.flows.context import Context, running

logger = logging.getLogger("onward")


def run_past_exits(task: "asyncio.Task[Any]", fail: Callable[[Context, BaseException], bool]) -> None:
    """Run a task's loop until the task is done.

    asyncio lets `SystemExit` and `KeyboardInterrupt` end the loop. They go to `fail` instead, with the attempt that
    made the task or the callback. It says whether that attempt was still running.
    """
    while True:
        try:
            task.get_loop().run_until_complete(task)
            return
        except (SystemExit, KeyboardInterrupt) as error:
            context = _context_of(error)
            if context is None or (task.done() and task.exception() is error):
                raise  # a signal's handler raised it, or the task itself
            attempt = context.get(running)
            if attempt is None or not fail(attempt, error):
                logger.error("a task that belongs to no running step raised %r, which is ignored", error)


def _context_of(error: BaseException) -> contextvars.Context | None:
    """The context of the callback that the loop was running. Each step of a task is such a callback."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if isinstance(handle := frame.f_locals.get("self"), asyncio.Handle):
            return handle._context  # type: ignore[attr-defined,no-any-return]  # get_context() from Python 3.12
    return None
