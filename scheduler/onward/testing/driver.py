"""A worker inside the test's process. It works only while the test waits, and skips the time in between."""

import asyncio
import contextvars
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from onward.client.waiting import Waiting
from onward.errors import OnwardError
from onward.flows.context import running
from onward.flows.names import MAX_SECONDS, Duration, seconds
from onward.ledger import attempts, runs, virtual, workers
from onward.ledger.workers import WorkerInfo
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.attempt import Attempt
from onward.runtime.decisions import decide
from onward.runtime.engine import Engine
from onward.runtime.heartbeat import DECISIONS_AT_ONCE
from onward.runtime.session import LedgerSession, WorkerIdentity
from onward.runtime.slots import Slot
from onward.testing.intercepting import Interceptor

T = TypeVar("T")

WORKER = "kit@test"


class Driver(Waiting):
    """Takes the place of the app's waiting, and does the work instead of waiting for it."""

    def __init__(self, runtime: AppRuntime, interceptor: Interceptor) -> None:
        super().__init__(runtime)
        self._interceptor = interceptor
        self.now = time.time_ns() // 1_000_000
        self._never = self.now + MAX_SECONDS * 1000  # when retention would end
        self._last_beat = self.now
        self._engines: list[tuple[Engine, threading.Lock]] = []
        virtual.set_time(runtime.ledger, self.now)

    def start(self, *, hooks: bool) -> None:
        """Join the app as a worker of all its queues."""
        runtime = self._runtime
        info = WorkerInfo(WORKER, runtime.all_queues(), 1, "prefork", os.getpid())
        self._renewal = workers.Renewal(info, lease=MAX_SECONDS * 1000, grace=0)  # a lease that no clock outruns
        workers.heartbeat(runtime.ledger, since=0, room=0, renewal=self._renewal)
        self._add_engine()
        if hooks:
            _outside_loop(partial(self._engines[0][0].run_hooks, runtime.catalog.on_start))

    def stop(self, *, hooks: bool) -> None:
        """Call the stop hooks, and close the event loops."""
        try:
            if hooks:
                _outside_loop(partial(self._engines[0][0].run_hooks, reversed(self._runtime.catalog.on_stop)))
        finally:
            for engine, _ in self._engines:
                engine.loop.close()

    def wait(self, run_id: str, timeout: Duration | None, settled: bool) -> runs.Snapshot:
        """The run once it has ended. `timeout` is in virtual time."""
        limit = math.inf if timeout is None else seconds(timeout, "timeout", zero=True)

        def has_ended() -> bool:
            head = runs.read_run(self._runtime.ledger, run_id).head
            return head.settled if settled else head.ended

        ended = self.work(limit, has_ended)
        snapshot = runs.read_run(self._runtime.ledger, run_id)
        if ended:
            return snapshot
        reasons = [f"{name} {state.reason}" for name, state in snapshot.run_state.states.items() if state.reason]
        when = "and nothing is due that could end it" if timeout is None else f"after {limit:g} s of virtual time"
        raise TimeoutError(": ".join([f"run {run_id} is still {snapshot.head.status} {when}", *reasons[:1]]))

    async def await_(self, run_id: str, timeout: Duration | None, settled: bool) -> runs.Snapshot:
        """The same for async code."""
        return await asyncio.to_thread(self.wait, run_id, timeout, settled)

    def work(self, limit: float, is_done: Callable[[], bool]) -> bool:
        """Work until `is_done`, or until `limit` seconds have been skipped. Gives whether it is done."""
        until = self.now + round(limit * 1000) if limit < math.inf else None
        engine, turn = self._free_engine()

        def work() -> bool:
            while True:
                with turn:
                    if is_done():
                        return True
                    if not self._take_turn(engine, until):
                        return is_done()

        return _outside_loop(work)

    def _free_engine(self) -> tuple[Engine, threading.Lock]:
        """The first engine; for a handler that waits for a run, the one after its own."""
        attempt, own_sessions = running.get(), [engine.session.id for engine, _ in self._engines]
        if not isinstance(attempt, Attempt) or (session_id := attempt.work.state.session_id) not in own_sessions:
            return self._engines[0]
        if session_id == own_sessions[-1]:
            self._add_engine()
        return self._engines[own_sessions.index(session_id) + 1]

    def _add_engine(self) -> None:
        slot, identity = Slot(number=len(self._engines) + 1), WorkerIdentity(WORKER, None, threads=False, batch=1)
        self._engines.append((Engine(LedgerSession(self._runtime, identity, slot)), threading.Lock()))

    def _take_turn(self, engine: Engine, until: int | None) -> bool:
        """Do one thing: a message, else what is due, else a skip to what is due next. False if there is none."""
        runtime, interceptor = self._runtime, self._interceptor
        # The sweep comes first, so that a deadline beats work that was ready at the same moment.
        news = workers.heartbeat(runtime.ledger, since=self._last_beat, room=DECISIONS_AT_ONCE, renewal=self._renewal)
        if news.errors:
            raise OnwardError(f"the sweep failed on {news.errors[0]}")
        sessions = [session for session, _ in news.sessions] if news.has_stops and interceptor.next_due else []
        stops = {(one, number) for one in sessions for number in attempts.find_unwanted(runtime.ledger, one, 0)}
        self._last_beat = news.now
        runtime.follow_policy(news.revision.encode())
        for run_id in news.decide:
            decide(runtime, run_id)
        if news.decide or interceptor.release(self.now, stops):
            return True
        if (message := virtual.pop_message(runtime.ledger, runtime.all_queues())) is not None:
            engine.work(message)
            if interrupt := interceptor.interrupt:
                interceptor.interrupt = None
                raise interrupt
            return True
        due = min(moment for moment in (news.next, interceptor.next_due, self._never) if moment is not None)
        last = self._never - 1 if until is None else until
        if due <= last or until is not None:
            self.now = max(self.now, min(due, last))
            virtual.set_time(runtime.ledger, self.now)
        return due <= last


def _outside_loop(fn: Callable[[], T]) -> T:
    """The engine runs an event loop of its own, which a thread with a running one cannot."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, fn).result()
    return fn()
