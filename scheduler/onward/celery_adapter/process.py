"""The life of one pool process: its start hooks, its signals, its wait for messages, and its exit."""

import logging
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn

import billiard
from billiard.connection import Connection
from celery import Celery, current_app, current_task, signals
from celery.app.trace import setup_worker_optimizations
from celery.concurrency import asynpool, prefork
from celery.platforms import set_pdeathsig

from onward.celery_adapter.reexec import Program
from onward.ledger.messages import OWN_TASKS
from onward.runtime import interpreter, subprocesses
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.engine import AsyncEngine, Engine
from onward.runtime.quota import Quota
from onward.runtime.session import LedgerSession, WorkerIdentity
from onward.runtime.slots import INTERRUPT, Slot

logger = logging.getLogger("onward")

READER_SECONDS = 1.0
EXIT_SECONDS = 120  # for the stop hooks and the atexit handlers


@dataclass(frozen=True)
class Assignment:
    """What a worker tells each of its processes."""

    identity: WorkerIdentity
    quota: Quota | None


@dataclass(frozen=True)
class Handover:
    """What a forked process knows, for the interpreter that replaces it."""

    assignment: Assignment
    slot_file: int
    queues: list[tuple[type, int, int]]  # billiard's two, each with the ends of its pipe; none outside the pool
    log_level: int

    def resume(self, runtime: AppRuntime, celery: Celery) -> NoReturn:
        """Go on where the forked process left off."""
        process = PoolProcess(runtime, celery, self.assignment)
        process.slot = Slot.in_file(open(self.slot_file, "r+b"))  # noqa: SIM115
        billiard.current_process().name = f"ForkPoolWorker-{process.slot.number}"
        celery.log.setup(self.log_level)
        if not self.queues:
            process.run_suspects()
        arguments = (celery, self.assignment.identity.worker)
        setup_worker_optimizations(*arguments)
        queues = [kind() for kind, _, _ in self.queues]
        for queue, (_, reader, writer) in zip(queues, self.queues, strict=True):
            queue._reader, queue._writer = Connection(reader), Connection(writer)
        MessageLoop(
            *queues,
            None,
            prefork.process_initializer,
            arguments,
            on_exit=prefork.process_destructor,
            sigprotection=False,
        )()
        os._exit(1)


class PoolProcess:
    """Made before Celery's worker is, and then told its slot. Celery's signals call it in the new process."""

    current: ClassVar["PoolProcess"]
    slot: Slot
    engine: Engine
    program: Program | None = None  # what imports the app again

    def __init__(self, runtime: AppRuntime, celery: Celery, assignment: Assignment) -> None:
        self._runtime, self._celery, self._assignment = runtime, celery, assignment
        # The pool makes ours the current app, which would send the user's shared tasks to our queues.
        has_own = current_app.main != "default"
        self._restore_users_celery = [current_app.set_current, current_app.set_default] if has_own else []
        self.after_fork: list[Callable[[], object]] = []
        PoolProcess.current = self
        signals.worker_process_init.connect(self._start, weak=False)
        signals.worker_process_shutdown.connect(self._exit, weak=False)

    def leave_fork(self, *queues: Any) -> None:
        """Just after the fork: become a new interpreter, if the app must be imported again."""
        if self.program:
            slot_file = self.slot.file.fileno()
            self.slot.pid = os.getpid()
            for hook in self.after_fork:
                hook()
            ends = [(type(queue), queue._reader.fileno(), queue._writer.fileno()) for queue in queues]
            self.program.become(Handover(self._assignment, slot_file, ends, logging.getLogger().level), slot_file)

    def _start(self, **_: Any) -> None:
        slot, identity = self.slot, self._assignment.identity
        slot.pid = os.getpid()
        signal.signal(INTERRUPT, signal.SIG_IGN)
        logger.setLevel(min(logging.INFO, logging.getLogger().level))
        interpreter.allow_children(f"ForkPoolWorker-{slot.number}")
        for restore in self._restore_users_celery:
            restore()
        kind = AsyncEngine if identity.threads and not identity.suspects else Engine
        engine = self.engine = kind(LedgerSession(self._runtime, identity, slot))
        self._celery.on_message = engine.work
        engine.quota = self._assignment.quota
        signal.signal(INTERRUPT, engine.on_interrupt)
        try:
            engine.run_hooks([*self.after_fork, *self._runtime.catalog.on_start])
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
            self.leave_fork()
            self.take_signals()
            self._start()
            self.engine.work()
            self._exit()
        finally:
            os._exit(0)

    def take_signals(self) -> None:
        """An exit could be raised in a finaliser or in Celery's own code, so only a terminated task gets one."""

        def retire(*_: object) -> None:
            self.slot.signalled = 1
            self.slot.retire()
            if self.slot.terminated and current_task and current_task.name not in OWN_TASKS:
                self.slot.terminated = 0
                raise SystemExit

        for signum in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(signum, retire)
        signal.signal(signal.SIGINT, lambda *_: None)  # commands would inherit SIG_IGN

    def await_message(self, pipe: "select.poll") -> None:
        """Return when the main process has sent something. Exit instead once this process is to be replaced."""
        slot = self.slot
        while not slot.retiring or len(self.engine.running_attempts):
            if pipe.poll(20 if slot.retiring or self.engine.quota else 250):
                return
        raise SystemExit

    def _exit(self, **_: Any) -> None:
        engine, slot = self.engine, self.slot
        engine.finish()
        slot.kill_at = time.monotonic() + EXIT_SECONDS
        for hook in () if slot.broken else reversed(self._runtime.catalog.on_stop):
            try:
                engine.run_hooks([hook])
            except BaseException:
                logger.exception("a stop hook failed")
        interpreter.exit_in_order()


class MessageLoop(asynpool.Worker):  # type: ignore[misc]
    """billiard's loop in a pool process, which here can also end between two messages."""

    wait_for_job: Callable[[], Any]
    on_ready_counter: Any
    _jobs = 0

    def __call__(self) -> None:
        """The first thing that the forked process does."""
        PoolProcess.current.leave_fork(self.inq, self.outq)
        super().__call__()

    def on_loop_start(self, pid: int) -> None:
        """billiard has just set its own signal handlers."""
        process = PoolProcess.current
        process.take_signals()
        receive, pipe = self.wait_for_job, select.poll()
        pipe.register(self.inq._reader, select.POLLIN)

        def wait_for_job() -> Any:
            try:
                process.await_message(pipe)
                job = receive()
            except SystemExit:
                if process.slot.signalled or not process.slot.retiring:
                    self._wait_briefly_for_reader()
                raise
            self._jobs += bool(job)
            return job

        self.wait_for_job = wait_for_job
        super().on_loop_start(pid)

    def _wait_briefly_for_reader(self) -> None:
        """billiard waits 30 s for the main process to count each result, and one that stops may miss the last."""
        give_up = time.monotonic() + READER_SECONDS
        while self.on_ready_counter and self.on_ready_counter.value < self._jobs and time.monotonic() < give_up:
            time.sleep(0.02)
        self.on_ready_counter = None
