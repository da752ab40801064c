"""The life of one pool process: its start hooks, its signals, its wait for messages, and its exit."""

import logging
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from celery import Celery, current_app, signals
from celery.concurrency import asynpool
from celery.platforms import set_pdeathsig

from onward.runtime import interpreter, subprocesses
from onward.runtime.engine import AsyncEngine, Engine
from onward.runtime.host import Host
from onward.runtime.quota import Quota
from onward.runtime.session import LedgerSession, WorkerIdentity
from onward.runtime.slots import INTERRUPT, Slot

logger = logging.getLogger("onward")

EXIT_SECONDS = 120  # for the stop hooks and the atexit handlers


@dataclass(frozen=True)
class Assignment:
    """What a worker tells each of its processes."""

    identity: WorkerIdentity
    quota: Quota | None


class PoolProcess:
    """Made before Celery's worker is, and then told its slot. Celery's signals call it in the new process."""

    slot: Slot
    engine: Engine

    def __init__(self, host: Host, celery: Celery, assignment: Assignment) -> None:
        self._host, self._celery, self._assignment = host, celery, assignment
        self._users_celery = current_app._get_current_object()
        self.after_fork: list[Callable[[], object]] = []
        celery.onward_process = self
        signals.worker_process_init.connect(self._start, weak=False)
        signals.worker_process_shutdown.connect(self._exit, weak=False)

    def _start(self, **_: Any) -> None:
        slot, identity = self.slot, self._assignment.identity
        slot.pid = os.getpid()
        signal.signal(INTERRUPT, signal.SIG_IGN)
        interpreter.allow_children(f"ForkPoolWorker-{slot.number}")
        if self._users_celery.main != "default":
            # The pool has made ours the current app, which would send the user's shared tasks to our queues.
            self._users_celery.set_current()
            self._users_celery.set_default()
        kind = AsyncEngine if identity.threads and not identity.suspects else Engine
        engine = self.engine = self._celery.onward_engine = kind(LedgerSession(self._host, identity, slot))
        engine.quota = self._assignment.quota
        signal.signal(INTERRUPT, engine.on_interrupt)
        try:
            engine.run_hooks([*self.after_fork, *self._host.catalog.on_start])
        except BaseException:
            logger.critical("a start hook failed, so this worker stops", exc_info=True)
            slot.broken = slot.draining = 1
        subprocesses.install(slot.family)  # what the hooks have started is theirs to end

    def run_suspects(self) -> NoReturn:
        """Be a process outside the pool, which runs one group of suspects of a crash and exits."""
        try:
            self._assignment = replace(
                self._assignment, identity=replace(self._assignment.identity, suspects=True), quota=None
            )
            set_pdeathsig(signal.SIGKILL)
            self.take_signals()
            self._start()
            self.engine.work()
            self._exit()
        finally:
            os._exit(0)

    def take_signals(self) -> None:
        """No handler raises, since an exit could land in a finaliser or in the middle of Celery's work."""

        def retire(*_: object) -> None:
            self.slot.signalled = 1
            self.slot.retire()

        for signum in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(signum, retire)
        signal.signal(signal.SIGINT, lambda *_: None)  # commands would inherit SIG_IGN

    def await_message(self, pipe: "select.poll") -> None:
        """Return when the main process has sent something. Exit instead once this process is to be replaced."""
        slot = self.slot
        while not slot.retiring or len(self.engine.flight):
            if pipe.poll(20 if slot.retiring or self.engine.quota else 250):
                return
        raise SystemExit

    def _exit(self, **_: Any) -> None:
        engine, slot = self.engine, self.slot
        engine.finish()
        slot.kill_at = time.monotonic() + EXIT_SECONDS
        for hook in () if slot.broken else reversed(self._host.catalog.on_stop):
            try:
                engine.run_hooks([hook])
            except BaseException:
                logger.exception("a stop hook failed")
        interpreter.exit_in_order()


class MessageLoop(asynpool.Worker):  # type: ignore[misc]
    """billiard's loop in a pool process, which here can also end between two messages."""

    wait_for_job: Callable[[], Any]

    def on_loop_start(self, pid: int) -> None:
        """billiard has just set its own signal handlers."""
        process: PoolProcess = self.initargs[0].onward_process
        process.take_signals()
        receive, pipe = self.wait_for_job, select.poll()
        pipe.register(self.inq._reader, select.POLLIN)

        def wait_for_job() -> Any:
            process.await_message(pipe)
            return receive()

        self.wait_for_job = wait_for_job
        super().on_loop_start(pid)
