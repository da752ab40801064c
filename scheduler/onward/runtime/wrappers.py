"""Calling a sync wrapper around an async function.

Only a call shows whether it passes the coroutine on or runs it on a loop of its own, as with `asyncio.run`. The second
kind cannot be called on a running loop, so a wrapper is called in a thread until it has given something to await.
"""

import asyncio
import contextlib
import contextvars
import ctypes
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from onward.errors import StepCancelled
from onward.runtime.variables import adopt

_passing_on: set[Callable[..., Any]] = set()


def raise_in_thread(thread: int, error: type[BaseException]) -> None:
    """The thread raises it before its next Python instruction."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))


async def call_wrapper(wrapper: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """The value of the function inside."""
    result = wrapper(**arguments) if wrapper in _passing_on else await _call_in_thread(wrapper, arguments)
    if not inspect.isawaitable(result):
        return result
    _passing_on.add(wrapper)
    return await result


async def _call_in_thread(wrapper: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """When cancelled, it interrupts the thread and waits for it, so that no retry runs beside it."""
    context, interrupting = contextvars.copy_context(), threading.Lock()
    outcome: Future[tuple[Any, BaseException | None]] = Future()
    thread, cancelled = 0, False

    def call() -> None:
        nonlocal thread
        try:
            try:
                thread = threading.get_ident()
                if cancelled:
                    raise StepCancelled
                value = context.run(wrapper, **arguments)
            finally:
                with interrupting:
                    thread = 0
        except BaseException as error:
            outcome.set_result((None, error))
        else:
            outcome.set_result((value, None))

    threading.Thread(target=call, name="onward-wrapper").start()
    ended = asyncio.wrap_future(outcome)
    try:
        value, error = await asyncio.shield(ended)
    except asyncio.CancelledError:
        cancelled = True
        with interrupting:
            if thread:
                raise_in_thread(thread, StepCancelled)
        while not ended.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.shield(ended)
        raise
    if error:
        raise error
    adopt(context)
    return value
