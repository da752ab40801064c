"""Attempts that run side by side in one process: async handlers on its loop, sync ones in threads."""

import asyncio
import contextvars
import heapq
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from onward.errors import StepCancelled, StepTimeout
from onward.flows.context import Context, running
from onward.ledger.attempts import Settlement
from onward.runtime.attempt import Attempt
from onward.runtime.calling import call_async, call_sync, settle_error
from onward.runtime.events import Events
from onward.runtime.slots import Slot
from onward.runtime.subprocesses import Owner
from onward.runtime.variables import own_decimal_context
from onward.runtime.wrappers import raise_in_thread

SIGNAL_SECONDS = 0.2  # for the main thread to note a signal that has also ended an attempt's command


class _Passenger:
    """One attempt in flight, and the means to interrupt it."""

    __slots__ = ("attempt", "exit", "owner", "task", "thread")

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.owner = Owner()
        self.exit: BaseException | None = None  # what one of its tasks or callbacks tried to end the process with
        self.task: asyncio.Task[None] | None = None
        self.thread: int | None = None


class Flight:
    """Everything here runs on the event loop, but for `_in_thread`."""

    def __init__(
        self,
        slot: Slot,
        events: Events,
        capacity: int,
        begin: Callable[[Attempt], bool],
        landed: Callable[[Attempt, Settlement | None], None],
    ) -> None:
        self._slot, self._events, self._begin, self._landed = slot, events, begin, landed
        self.aboard: dict[int, _Passenger] = {}
        self._kill_times: list[tuple[float, int]] = []
        self._threads = ThreadPoolExecutor(capacity, thread_name_prefix="onward-step")
        self._interrupting = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self.aboard)

    def launch(self, attempt: Attempt) -> None:
        """Run an attempt beside the others."""
        passenger = self.aboard[id(attempt)] = _Passenger(attempt)
        task = asyncio.get_running_loop().create_task(self._fly(passenger))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def stop(self, serials: set[int] | None) -> None:
        """Cancel some attempts, or all."""
        for passenger in self.aboard.values():
            attempt = passenger.attempt
            if not attempt.cancelled and (serials is None or attempt.work.unit.serial in serials):
                attempt.cancelled = True
                self._kill_after(attempt, attempt.routine.grace)
                self._interrupt(passenger, StepCancelled)

    def fail(self, attempt: Context, error: BaseException) -> bool:
        """End an attempt with an error that one of its tasks or callbacks raised. False if it has ended already."""
        passenger = self.aboard.get(id(attempt))
        if passenger and passenger.task and not passenger.exit:
            passenger.exit = error
            passenger.task.cancel()
        return passenger is not None

    async def _fly(self, passenger: _Passenger) -> None:
        attempt, loop = passenger.attempt, asyncio.get_running_loop()
        self._slot.in_flight += 1
        if not self._begin(attempt):
            return self._land(attempt, attempt.handed_back())
        timer = loop.call_later(attempt.timeout, self._time_out, passenger)
        self._kill_after(attempt, attempt.timeout + attempt.routine.grace)
        running.set(attempt)
        own_decimal_context()
        passenger.owner.enter()
        try:
            if attempt.routine.is_async:
                blocks = attempt.routine.may_block or attempt.work.inputs is None
                fn = await self._off_loop(attempt.prepare) if blocks else attempt.prepare()
                if attempt.cancelled or attempt.timed_out:
                    raise StepTimeout
                passenger.task = asyncio.current_task()
                value = await call_async(attempt, fn, self._events, self._slot)
            else:
                value, error = await self._off_loop(self._in_thread, passenger)
                if error:
                    raise error
        except BaseException as error:
            if passenger.owner.numbers and isinstance(error, Exception):
                timer.cancel()
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(SIGNAL_SECONDS)
            settlement = settle_error(attempt, passenger.exit or error, passenger.owner, self._slot)
        else:
            settlement = attempt.raised(passenger.exit) if passenger.exit else attempt.returned(value)
        timer.cancel()
        if passenger.owner.end(attempt):
            self._off_loop(passenger.owner.clean_up).add_done_callback(lambda _: self._land(attempt, settlement))
        else:
            self._land(attempt, settlement)

    def _off_loop(self, fn: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
        return asyncio.get_running_loop().run_in_executor(self._threads, contextvars.copy_context().run, fn, *args)

    def _in_thread(self, passenger: _Passenger) -> tuple[Any, BaseException | None]:
        """The exception is handed over as a value, since a future would refuse or rewrite some kinds."""
        try:
            try:
                passenger.thread = threading.get_ident()
                if passenger.attempt.cancelled or passenger.attempt.timed_out:
                    raise StepTimeout
                return call_sync(passenger.attempt, self._events), None
            finally:
                with self._interrupting:
                    passenger.thread = None
        except BaseException as error:
            return None, error

    def _time_out(self, passenger: _Passenger) -> None:
        passenger.attempt.timed_out = True
        self._interrupt(passenger, StepTimeout)

    def _interrupt(self, passenger: _Passenger, error: type[BaseException]) -> None:
        passenger.owner.interrupt(passenger.attempt.routine.grace)
        if passenger.task:
            passenger.task.cancel()
        with self._interrupting:
            if passenger.thread:
                raise_in_thread(passenger.thread, error)
                passenger.thread = None

    def _land(self, attempt: Attempt, settlement: Settlement | None) -> None:
        del self.aboard[id(attempt)]
        attempt.kill_at = 0
        self._slot.in_flight -= 1
        self._show_next_kill()
        self._landed(attempt, settlement)

    def _kill_after(self, attempt: Attempt, delay: float) -> None:
        at = time.monotonic() + delay
        if not attempt.kill_at or at < attempt.kill_at:
            attempt.kill_at = at
            heapq.heappush(self._kill_times, (at, id(attempt)))
            self._show_next_kill()

    def _show_next_kill(self) -> None:
        times, aboard = self._kill_times, self.aboard
        if len(times) > 2 * len(aboard) + 1000:
            times[:] = sorted((one.attempt.kill_at, key) for key, one in aboard.items() if one.attempt.kill_at)
        while times and (times[0][1] not in aboard or aboard[times[0][1]].attempt.kill_at != times[0][0]):
            heapq.heappop(times)
        self._slot.kill_serial = aboard[times[0][1]].attempt.work.unit.serial if times else 0
        self._slot.kill_at = times[0][0] if times else 0
