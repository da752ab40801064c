"""Applying forced outcomes to real attempts. An attempt that takes virtual time is parked until that has passed.

A parked attempt stays running in the ledger, with its permit, while the engine gets on with other work.
"""

import asyncio
import inspect
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from onward.errors import FinalError, StepCancelled, StepTimeout
from onward.ledger.attempts import Settlement
from onward.runtime import recovery
from onward.runtime.attempt import Attempt, NoCall
from onward.runtime.slots import INTERRUPT
from onward.testing.forcing import Forced, Script, sends_celery_task


@dataclass(eq=False)
class _Parked:
    attempt: Attempt
    due: int
    forced: Forced | None  # None: its time is up by then


class Interceptor:
    """Implements `AppRuntime.intercept`."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._parked: list[_Parked] = []
        self.interrupt: KeyboardInterrupt | None = None  # the engine takes one in a handler for a failure

    @property
    def next_due(self) -> int | None:
        """When the first parked attempt ends."""
        return min((parked.due for parked in self._parked), default=None)

    def intercept(self, attempt: Attempt, fn: Callable[..., Any]) -> Callable[..., Any]:
        """The function that the engine calls in the place of `fn`."""
        forced = self._script.consult(attempt)
        calls_handler = forced is None or forced.applied
        if calls_handler and sends_celery_task(attempt.bound.node, attempt.role):
            # Its broker is a real one, and its worker would not keep up with virtual time.
            raise FinalError(f"the kit sends no Celery task; say what {attempt.label} does, as with kit.returns")

        def call(**arguments: Any) -> Any:
            with self._watching(attempt), _real_timeout(attempt):
                value = fn(**arguments) if calls_handler else None
            return self._force(attempt, forced) if forced else value

        async def call_async(**arguments: Any) -> Any:
            with self._watching(attempt):
                value = fn(**arguments) if calls_handler else None
                value = await value if inspect.isawaitable(value) else value
            return self._force(attempt, forced) if forced else value

        return call_async if attempt.bound.is_async else call

    @contextmanager
    def _watching(self, attempt: Attempt) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as interrupt:
            self.interrupt = interrupt
            raise
        except (StepTimeout, asyncio.CancelledError):
            if attempt.timed_out:
                self._park(attempt, attempt.timeout, None)
            raise

    def _force(self, attempt: Attempt, forced: Forced) -> object:
        if forced.hangs or forced.after >= attempt.timeout:
            self._park(attempt, attempt.timeout, None)
        if forced.after or forced.crashes:
            self._park(attempt, forced.after, forced)
        return forced.outcome()

    def _park(self, attempt: Attempt, seconds: float, forced: Forced | None) -> NoReturn:
        self._parked.append(_Parked(attempt, attempt.work.state.started + round(seconds * 1000), forced))
        raise NoCall(None)

    def release(self, now: int, stops: set[tuple[str, int]]) -> bool:
        """Settle the parked attempts that are due, or that nobody awaits any more. False if there are none."""
        released = False
        for parked in list(self._parked):
            attempt, state = parked.attempt, parked.attempt.work.state
            attempt.cancelled = (state.session_id, state.attempt_number) in stops
            if attempt.cancelled or parked.due <= now:
                self._parked.remove(parked)
                released = True
                attempt.began = time.monotonic() - (now - state.started) / 1000
                settlement = _settlement(attempt, parked.forced, now)
                recovery.commit(attempt.runtime, [settlement] if settlement else [])
        return released


def _settlement(attempt: Attempt, forced: Forced | None, now: int) -> Settlement | None:
    if attempt.cancelled:
        return attempt.raised(StepCancelled())
    if forced is None:
        attempt.timed_out = True
        return attempt.raised(StepTimeout())
    if forced.crashes:
        crash = recovery.Loss(recovery.Cause.CRASH)
        return recovery.settle_lost(attempt.runtime, attempt.work, crash, recovery.SharedProcess(), now, [], {})
    try:
        value = forced.outcome()
    except BaseException as error:
        return attempt.raised(error)
    return attempt.returned(value)


@contextmanager
def _real_timeout(attempt: Attempt) -> Iterator[None]:
    """Stop a sync handler that really hangs, as a worker's main process would. Only the main thread can be."""
    on_main_thread = threading.current_thread() is threading.main_thread()

    def on_signal(*_: object) -> None:
        if attempt.timed_out:
            raise StepTimeout

    def ring() -> None:
        attempt.timed_out = True
        if on_main_thread:
            signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)

    usual = signal.signal(INTERRUPT, on_signal) if on_main_thread else None
    timer = threading.Timer(attempt.remaining, ring)
    timer.daemon = True
    try:
        try:
            timer.start()
            yield
        finally:
            timer.cancel()
            timer.join()
    finally:
        if on_main_thread:
            signal.signal(INTERRUPT, usual)
    if attempt.timed_out:
        raise StepTimeout
