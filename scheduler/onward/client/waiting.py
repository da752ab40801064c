"""Waiting for a run by notification."""

import asyncio
import contextlib
import math
import os
import threading
import time
from typing import Any

from onward.client.batching import Batchers
from onward.client.read_ahead import ReadAhead
from onward.errors import OnwardError, UnavailableError
from onward.flows.context import current
from onward.flows.names import Duration, seconds
from onward.ledger import runs
from onward.ledger.link import Command
from onward.ledger.notices import Notices
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.attempt import Attempt
from onward.runtime.subprocesses import owning_attempt

ASK_AGAIN = 15.0  # in case a failover forgot who is waiting
RETRY_AFTER = 0.25
OUTAGE_PATIENCE = 60.0


class _Wait:
    """One caller's wait: its clock, and what it does with each reply."""

    def __init__(self, run_id: str, timeout: Duration | None) -> None:
        self.run_id = run_id
        self.timeout = math.inf if timeout is None else seconds(timeout, "timeout", zero=True)
        self.ends = time.monotonic() + self.timeout
        self.outage: tuple[float, UnavailableError] | None = None

    def failed(self, error: UnavailableError) -> None:
        """A wait outlives a restart of Redis, and raises once Redis has been away for `OUTAGE_PATIENCE`."""
        self.outage = self.outage or (time.monotonic(), error)
        if time.monotonic() - self.outage[0] > OUTAGE_PATIENCE:
            raise error

    def pause(self) -> float:
        left = self.ends - time.monotonic()
        if left <= 0:
            if self.outage:
                raise TimeoutError(f"run {self.run_id} could not be read: {self.outage[1]}")
            raise TimeoutError(
                f"run {self.run_id} has not ended after {self.timeout:g} s; it goes on, and "
                f"`onward runs show {self.run_id}` says what it waits for"
            )
        return min(left, RETRY_AFTER if self.outage else ASK_AGAIN)


class Waiting:
    """The waits of one process, sync and async."""

    def __init__(self, runtime: AppRuntime) -> None:
        self._runtime = runtime
        self._notices: Notices | None = None
        self.steps_may_wait = False  # true in a worker of the async pool, which takes more work meanwhile
        self.batchers = Batchers()
        self.confirming = Batchers()  # apart, so that reads never wait for replicas
        self.ahead = ReadAhead(runtime)

    def _own_notices(self) -> Notices:
        notices = self._notices
        if notices is None or notices.pid != os.getpid():
            notices = self._notices = Notices(self._runtime.ledger)
        return notices

    def _command(self, run_id: str, notices: Notices, settled: bool) -> Command:
        return runs.read_command(self._runtime.ledger, run_id, notices.watcher, settled=settled)

    def _refuse_a_stall(self, wait: _Wait, *, blocks: bool) -> None:
        """A step that waits for a run of its own app may hold the very process that the run needs."""
        attempt = current() or owning_attempt()
        if not wait.timeout or not isinstance(attempt, Attempt) or attempt.runtime is not self._runtime:
            return
        if not self.steps_may_wait:
            raise OnwardError(
                f"{attempt.label} waits for a run, which on the prefork pool takes a process that the run may need; "
                "run the other flow with @flow.child, which holds no process, or start the worker with -P async"
            )
        if blocks and asyncio._get_running_loop() and attempt.bound.is_async:
            raise OnwardError(
                f"{attempt.label} calls run.wait(), which blocks the event loop that the run may need; "
                "write `await run`, or run the other flow with @flow.child"
            )

    def wait(self, run_id: str, timeout: Duration | None, settled: bool) -> runs.Snapshot:
        """The run once it has ended. Until then a read answers 0, and has the ledger notify this process."""
        ledger, notices, wait = self._runtime.ledger, self._own_notices(), _Wait(run_id, timeout)
        self._refuse_a_stall(wait, blocks=True)
        command = self._command(run_id, notices, settled)
        told = threading.Lock()  # used as an event, which costs far more
        told.acquire()

        def tell() -> None:
            with contextlib.suppress(RuntimeError):
                told.release()

        notices.add(run_id, tell)
        try:
            while True:
                try:
                    if (reply := ledger.link.call(command)) != 0:
                        return runs.Snapshot(ledger, run_id, reply)
                    wait.outage = None
                except UnavailableError as error:
                    wait.failed(error)
                notices.listen()
                told.acquire(timeout=wait.pause())
        finally:
            notices.remove(run_id, tell)

    async def await_(self, run_id: str, timeout: Duration | None, settled: bool) -> runs.Snapshot:
        """The same for async code. A waiter costs no connection and no thread."""
        ledger, notices, wait = self._runtime.ledger, self._own_notices(), _Wait(run_id, timeout)
        self._refuse_a_stall(wait, blocks=False)
        command, loop, told = (
            self._command(run_id, notices, settled),
            asyncio.get_running_loop(),
            asyncio.Event(),
        )

        def tell() -> Any:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                loop.call_soon_threadsafe(told.set)

        notices.add(run_id, tell)
        try:
            while True:
                told.clear()
                try:
                    if (reply := (await self.batchers.call(ledger.link, [command]))[0]) != 0:
                        return runs.Snapshot(ledger, run_id, reply)
                    wait.outage = None
                except UnavailableError as error:
                    wait.failed(error)
                notices.listen()
                timer = loop.call_later(wait.pause(), told.set)
                await told.wait()
                timer.cancel()
        finally:
            notices.remove(run_id, tell)
