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


class _Running:
    """One running attempt, and the means to interrupt it."""

    __slots__ = ("attempt", "exit", "owner", "task", "thread")

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.owner = Owner()
        self.exit: BaseException | None = None  # what one of its tasks or callbacks tried to end the process with
        self.task: asyncio.Task[None] | None = None
        self.thread: int | None = None


class RunningAttempts:
    """Everything here runs on the event loop, but for `_in_thread`."""

    def __init__(
        self,
        slot: Slot,
        events: Events,
        capacity: int,
        begin: Callable[[Attempt], bool],
        on_finished: Callable[[Attempt, Settlement | None], None],
    ) -> None:
        self._slot, self._events, self._begin, self._on_finished = slot, events, begin, on_finished
        self._by_id: dict[int, _Running] = {}
        self._kill_times: list[tuple[float, int]] = []
        self._threads = ThreadPoolExecutor(capacity, thread_name_prefix="onward-step")
        self._interrupting = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._by_id)

    def launch(self, attempt: Attempt) -> None:
        """Run an attempt beside the others."""
        entry = self._by_id[id(attempt)] = _Running(attempt)
        task = asyncio.get_running_loop().create_task(self._run(entry))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def stop(self, numbers: set[int] | None) -> None:
        """Cancel some attempts, or all."""
        for entry in self._by_id.values():
            attempt = entry.attempt
            if not attempt.cancelled and (numbers is None or attempt.work.state.attempt_number in numbers):
                attempt.cancelled = True
                self._kill_after(attempt, attempt.bound.grace)
                self._interrupt(entry, StepCancelled)

    def fail(self, attempt: Context, error: BaseException) -> bool:
        """End an attempt with an error that one of its tasks or callbacks raised. False if it has ended already."""
        entry = self._by_id.get(id(attempt))
        if entry and entry.task and not entry.exit:
            entry.exit = error
            entry.task.cancel()
        return entry is not None

    async def _run(self, entry: _Running) -> None:
        attempt, loop = entry.attempt, asyncio.get_running_loop()
        self._slot.side_by_side += 1
        if not self._begin(attempt):
            return self._finish(attempt, attempt.handed_back())
        timer = loop.call_later(attempt.timeout, self._time_out, entry)
        self._kill_after(attempt, attempt.timeout + attempt.bound.grace)
        running.set(attempt)
        own_decimal_context()
        entry.owner.enter(attempt)
        try:
            if attempt.bound.is_async:
                blocks = attempt.bound.may_block or attempt.work.inputs is None
                fn = await self._off_loop(attempt.prepare) if blocks else attempt.prepare()
                if attempt.cancelled or attempt.timed_out:
                    raise StepTimeout
                entry.task = asyncio.current_task()
                value = await call_async(attempt, fn, self._events, self._slot)
            else:
                value, error = await self._off_loop(self._in_thread, entry)
                if error:
                    raise error
        except BaseException as error:
            if entry.owner.numbers and isinstance(error, Exception):
                timer.cancel()
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(SIGNAL_SECONDS)
            settlement = settle_error(attempt, entry.exit or error, entry.owner, self._slot)
        else:
            settlement = attempt.raised(entry.exit) if entry.exit else attempt.returned(value)
        timer.cancel()
        if entry.owner.end(attempt):
            cleaned = self._off_loop(entry.owner.clean_up, self._slot)
            cleaned.add_done_callback(lambda _: self._finish(attempt, settlement))
        else:
            self._finish(attempt, settlement)

    def _off_loop(self, fn: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
        return asyncio.get_running_loop().run_in_executor(self._threads, contextvars.copy_context().run, fn, *args)

    def _in_thread(self, entry: _Running) -> tuple[Any, BaseException | None]:
        """The exception is handed over as a value, since a future would refuse or rewrite some kinds."""
        try:
            try:
                entry.thread = threading.get_ident()
                if entry.attempt.cancelled or entry.attempt.timed_out:
                    raise StepTimeout
                return call_sync(entry.attempt, self._events), None
            finally:
                with self._interrupting:
                    entry.thread = None
        except BaseException as error:
            return None, error

    def _time_out(self, entry: _Running) -> None:
        entry.attempt.timed_out = True
        self._interrupt(entry, StepTimeout)

    def _interrupt(self, entry: _Running, error: type[BaseException]) -> None:
        entry.owner.interrupt(entry.attempt.bound.grace)
        if entry.task:
            entry.task.cancel()
        with self._interrupting:
            if entry.thread:
                raise_in_thread(entry.thread, error)
                entry.thread = None

    def _finish(self, attempt: Attempt, settlement: Settlement | None) -> None:
        del self._by_id[id(attempt)]
        attempt.kill_at = 0
        self._slot.side_by_side -= 1
        self._show_next_kill()
        self._on_finished(attempt, settlement)

    def _kill_after(self, attempt: Attempt, delay: float) -> None:
        at = time.monotonic() + delay
        if not attempt.kill_at or at < attempt.kill_at:
            attempt.kill_at = at
            heapq.heappush(self._kill_times, (at, id(attempt)))
            self._show_next_kill()

    def _show_next_kill(self) -> None:
        times, by_id = self._kill_times, self._by_id
        if len(times) > 2 * len(by_id) + 1000:
            times[:] = sorted((one.attempt.kill_at, key) for key, one in by_id.items() if one.attempt.kill_at)
        while times and (times[0][1] not in by_id or by_id[times[0][1]].attempt.kill_at != times[0][0]):
            heapq.heappop(times)
        self._slot.kill_number = by_id[times[0][1]].attempt.work.state.attempt_number if times else 0
        self._slot.kill_at = times[0][0] if times else 0
