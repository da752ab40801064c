"""The engine of a worker process: it claims attempts from the ledger, runs them, and commits their results."""

import asyncio
import contextvars
import inspect
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from onward.errors import StepCancelled, StepTimeout
from onward.flows.context import running
from onward.ledger.attempts import Settlement
from onward.ledger.constants import CLAIM_SIZE, READ_BYTES
from onward.runtime.attempt import Attempt
from onward.runtime.calling import call_sync, settle_error
from onward.runtime.django_db import LoopThreads
from onward.runtime.events import Events
from onward.runtime.loops import run_past_exits
from onward.runtime.quota import Quota
from onward.runtime.results import RESULT_SECONDS, ResultWriter
from onward.runtime.running_attempts import RunningAttempts
from onward.runtime.session import LedgerSession
from onward.runtime.slots import STOP_ALL
from onward.runtime.subprocesses import Owner
from onward.runtime.variables import adopt, own_decimal_context

logger = logging.getLogger("onward")

MOST_SETTLEMENTS = 256  # in one call, so that it holds Redis only for a few milliseconds
ROOM = 2 * CLAIM_SIZE  # more than one claim, so that the ledger says when more is ready
AFTER_CALL_SECONDS = 60  # for checking a value or classifying an error, which runs users' code too


async def _awaited(result: Awaitable[Any]) -> None:
    await result


class Engine:
    """The prefork pool's engine. Sync handlers have the main thread, where a signal can interrupt them."""

    def __init__(self, session: LedgerSession) -> None:
        self.session, self.slot = session, session.slot
        self.events = Events(session.runtime.ledger, self.slot)
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(LoopThreads(thread_name_prefix="asyncio"))
        self.running_attempts = RunningAttempts(
            self.slot, self.events, session.identity.capacity, self._begin, self._on_finished_in_loop
        )
        self.quota: Quota | None = None
        self._started: deque[Attempt] = deque()
        self._finished: list[Settlement] = []
        self._changed = asyncio.Event()
        self._ledger_thread = ThreadPoolExecutor(1, thread_name_prefix="onward-ledger")
        self._results = ResultWriter(self.slot.results)
        self._must_commit = False  # before the next sync attempt begins
        self._interruptible: Attempt | None = None
        self._owner = Owner()  # of the interruptible attempt
        self._stops_read = 0
        self._stopped: set[int] = set()

    def run_hooks(self, hooks: Iterable[Callable[[], Any]]) -> None:
        """Call start or stop hooks. Async ones run on the loop that async handlers use."""
        for hook in hooks:
            if inspect.isawaitable(result := hook()):
                context = contextvars.copy_context()
                self.loop.run_until_complete(self.loop.create_task(_awaited(result), context=context))
                adopt(context)

    def work(self, bodies: Sequence[str] = ()) -> None:
        """Answer a Celery message: take ready work, and go on for as long as the ledger gives more."""
        self.slot.woken_at = time.monotonic()
        started = self._started
        try:
            self._take(self._next_call(woken=True, bodies=bodies)())
            while started or self._finished or self.session.more_is_ready:
                if started and self._shares(started[0]):
                    self._run_on_loop(self._run_until_empty())
                elif started and not self._must_commit:
                    self._run_here(started.popleft())
                else:
                    self._take(self._next_call()())
        except BaseException:
            started.clear()
            self.session.restart()
            raise

    def finish(self) -> None:
        """Before the process exits: let running attempts end, and send the last events."""
        self.events.flush()

    def on_interrupt(self, *_: object) -> None:
        """Handle the main process's signal: an attempt is out of time, or nobody awaits it."""
        end = self.slot.stop_count
        if numbers := set(self.slot.stops_since(self._stops_read, end)):
            self._stops_read = end
            if STOP_ALL in numbers:
                numbers.update(range(max(self.slot.begun, self.slot.started - 2 * CLAIM_SIZE), self.slot.started + 1))
            self._stopped = numbers | {number for number in self._stopped if number > self.slot.begun}
            if len(self.running_attempts):
                self.loop.call_soon_threadsafe(self.running_attempts.stop, None if STOP_ALL in numbers else numbers)
        attempt = self._interruptible
        if attempt is None:
            return
        # Raise at most once for each reason, so that the handler's `finally` blocks can run.
        if attempt.work.state.attempt_number in numbers and not attempt.cancelled:
            attempt.cancelled = True
            self._owner.interrupt(attempt.bound.grace)
            raise StepCancelled
        if not attempt.remaining and not attempt.timed_out and not attempt.cancelled:
            attempt.timed_out = True
            self._owner.interrupt(attempt.bound.grace)
            raise StepTimeout

    def _run_on_loop(self, work: Coroutine[Any, Any, None]) -> None:
        run_past_exits(self.loop.create_task(work), self.running_attempts.fail)

    def _shares(self, attempt: Attempt) -> bool:
        return attempt.bound.is_async or self.session.identity.threads

    def _next_call(self, *, woken: bool = False, bodies: Sequence[str] = ()) -> Callable[[], list[Attempt] | None]:
        """A call to the ledger with the results so far, or as many of them as one call may carry."""
        finished, count, size = self._finished, 0, 0
        while count < len(finished) and count < MOST_SETTLEMENTS and size < READ_BYTES:
            count, size = count + 1, size + len(finished[count][2])
        sent, self._finished, self._must_commit = finished[:count], finished[count:], False
        self._results.sending()
        for left_over in self._finished:  # the reply to this call clears all that was shared before it
            self._results.add(left_over)
        side_by_side = sum(map(self._shares, self._started))
        in_turn = len(self._started) - side_by_side + bool(self._finished)  # results left over are unfinished work too
        room = self.quota.room(ROOM, self.slot) if self.quota else ROOM
        under_way = side_by_side + len(self.running_attempts)
        return partial(self.session.complete_and_claim, sent, room, under_way, in_turn, woken, bodies)

    def _take(self, attempts: list[Attempt] | None) -> None:
        self._results.delivered()
        if attempts is None:
            self._started.clear()
            self._stopped.clear()
            self.running_attempts.stop(None)
        else:
            self._started.extend(attempts)
            if self.quota:
                self.quota.count(len(attempts), self.slot)

    def _begin(self, attempt: Attempt) -> bool:
        # The main process sets `revoked` and later reads `begun`; this does the reverse, so one sees the other.
        self.slot.begun = number = attempt.work.state.attempt_number
        attempt.began = time.monotonic()
        return number > self.slot.revoked and number not in self._stopped and not attempt.cancelled

    def _on_finished(self, attempt: Attempt, settlement: Settlement | None) -> None:
        if attempt.announced:
            self.events.ended(attempt)
        if settlement:
            self._finished.append(settlement)
            if self._started or len(self.running_attempts):  # one of those could keep this process from sending it
                self._must_commit = self._results.add(settlement) > RESULT_SECONDS
        else:
            self.session.more_is_ready = True  # it waits for a limit or a breaker, which leaves room for another

    def _on_finished_in_loop(self, attempt: Attempt, settlement: Settlement | None) -> None:
        self._on_finished(attempt, settlement)
        self._changed.set()

    def _run_here(self, attempt: Attempt) -> None:
        slot = self.slot
        if not self._begin(attempt):
            return self._on_finished(attempt, attempt.handed_back())
        slot.executing = slot.kill_number = attempt.work.state.attempt_number
        slot.timeout_at = timeout_at = attempt.began + attempt.timeout
        slot.kill_at = timeout_at + attempt.bound.grace
        owner = self._owner = Owner()
        try:
            try:
                self._interruptible = attempt
                value = contextvars.copy_context().run(self._call, attempt)
            finally:
                self._interruptible = None
        except BaseException as error:
            slot.timeout_at, slot.kill_at = 0, slot.kill_at + AFTER_CALL_SECONDS
            settlement = settle_error(attempt, error, owner, slot)
        else:
            slot.timeout_at, slot.kill_at = 0, slot.kill_at + AFTER_CALL_SECONDS
            settlement = attempt.returned(value)
        if owner.end(attempt):
            owner.clean_up(slot)
        slot.executing = slot.kill_at = 0
        self._on_finished(attempt, settlement)

    def _call(self, attempt: Attempt) -> Any:
        running.set(attempt)
        own_decimal_context()
        self._owner.enter(attempt)
        return call_sync(attempt, self.events)

    def _launch_started(self) -> None:
        while self._started and self._shares(self._started[0]):
            self.running_attempts.launch(self._started.popleft())

    async def _call_ledger(self, *, woken: bool = False, bodies: Sequence[str] = ()) -> None:
        """One call for everything that has finished. It leaves the loop only if others need the loop."""
        call = self._next_call(woken=woken, bodies=bodies)
        self._take(await self.loop.run_in_executor(self._ledger_thread, call) if len(self.running_attempts) else call())
        self._launch_started()

    async def _run_until_empty(self) -> None:
        self._launch_started()
        while len(self.running_attempts):
            if not self._finished and not self.session.more_is_ready:
                self._changed.clear()
                await self._changed.wait()
            await self._call_ledger()


class AsyncEngine(Engine):
    """The async pool's engine. Its loop has a thread of its own, and keeps taking messages while steps wait."""

    def __init__(self, session: LedgerSession) -> None:
        super().__init__(session)
        self._message: Sequence[str] | None = None
        self._has_room = threading.Event()
        self._waiter = False  # a Celery task waits for `_has_room`
        self._closing = False
        self._variables = contextvars.Context()  # the main thread's, once the start hooks have run
        self._thread = threading.Thread(target=self._run_loop, name="onward-loop", daemon=True)

    def work(self, bodies: Sequence[str] = ()) -> None:
        """Hand a message to the loop. Celery sends no other until this returns, which is the flow control."""
        if self._thread.ident is None:
            self._variables = contextvars.copy_context()
            self._thread.start()
        self.slot.woken_at = time.monotonic()
        self._has_room.clear()
        self.loop.call_soon_threadsafe(self._arrive, bodies)
        self._has_room.wait()

    def finish(self) -> None:
        if self._thread.is_alive():
            self._closing = True
            self.loop.call_soon_threadsafe(self._changed.set)
            self._thread.join()
        super().finish()

    def _arrive(self, bodies: Sequence[str]) -> None:
        self._message = bodies
        self._changed.set()
        self._waiter = True

    def _run_loop(self) -> None:
        adopt(self._variables)
        try:
            self._run_on_loop(self._serve())
        except BaseException:
            logger.critical("the event loop failed; this process is replaced", exc_info=True)
            os._exit(1)

    async def _serve(self) -> None:
        while not (self._closing and not len(self.running_attempts) and not self._finished):
            bodies, self._message = self._message, None
            if bodies is not None or self._finished or self.session.more_is_ready:
                await self._call_ledger(woken=bodies is not None, bodies=bodies or ())
            else:
                self._changed.clear()
                await self._changed.wait()
            if self._waiter and self._message is None and self._can_take_more():
                self._waiter = False
                self._has_room.set()

    def _can_take_more(self) -> bool:
        has_room = len(self.running_attempts) < self.session.identity.capacity
        return has_room or bool(self.slot.retiring)  # a retiring process claims nothing, so it need not wait
