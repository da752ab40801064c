"""Running a worker: a Celery worker, with a heartbeat in its main process and an engine in each child."""

import logging
import os
import signal
import socket
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from celery import Celery, bootsteps, signals
from celery.concurrency.asynpool import AsynPool
from celery.concurrency.prefork import TaskPool
from celery.exceptions import CPendingDeprecationWarning

from onward.celery_adapter import control
from onward.celery_adapter.app import follow_queues
from onward.celery_adapter.process import Assignment, MessageLoop, PoolProcess
from onward.celery_adapter.reexec import Program
from onward.ledger.messages import celery_queue
from onward.ledger.releases import Release
from onward.runtime import interpreter, marks
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.leftovers import Leftovers
from onward.runtime.main_process import MainProcess
from onward.runtime.quota import Quota
from onward.runtime.session import WorkerIdentity

logger = logging.getLogger("onward")

TICK_SECONDS = 0.1
EXIT_MESSAGE = "Process %r pid:%r exited with %r"  # billiard's
CANNOT_IMPORT = (
    "importing the app left connections or threads open, and its processes cannot import it for themselves (%s); "
    "they are forked with those connections closed and without those threads, so open what cannot reconnect "
    "in an @app.on_worker_start hook"
)


class Worker:
    """Ties Onward's parts to the moments in a Celery worker's life."""

    def __init__(
        self,
        runtime: AppRuntime,
        celery: Celery,
        release: Release,
        queues: Sequence[str] | None,
        processes: int,
        pool: str,
        quota: Quota | None,
    ) -> None:
        self.runtime, self.celery = runtime, celery
        name = f"{os.urandom(4).hex()}@{socket.gethostname()}"
        self.identity = WorkerIdentity(name, queues, threads=pool == "async")
        self.main = MainProcess(runtime, self.identity, processes, release)
        celery.on_process_lost = self.main.heartbeat.hurry
        self._process = PoolProcess(runtime, celery, Assignment(self.identity, quota))
        self._family = marks.new_family()
        self._told_to_stop = False

    def run(self, log_level: str, leftovers: Leftovers, program: Program | None) -> int:
        """Serve until told to stop, and give the exit code. With a program, each process imports the app again."""
        hooks: dict[Any, Callable[..., None]] = {
            signals.worker_before_create_process: self._before_fork,
            signals.worker_shutting_down: self._on_shutdown,
            signals.worker_ready: self._on_ready,
        }
        for moment, hook in hooks.items():
            moment.connect(hook, weak=False)
        self.celery.steps["consumer"].add(_following(self.main, self._start_quarantine))
        self.celery.steps["worker"].add(_draining(self.main))
        control.install(self.main)
        self._quiet_celery()
        worker = self.celery.Worker(
            hostname=self.identity.worker,
            concurrency=self.main.processes,
            pool_cls=_pool(self.main),
            queues=[celery_queue(self.runtime.catalog.name, queue) for queue in self.main.queues],
            loglevel=log_level,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
        )
        logger.setLevel(min(logging.INFO, logging.getLogger().level))
        interpreter.write_lines_at_once()
        interpreter.flush_files()
        if program and (obstacle := program.obstacle()):
            logger.warning(CANNOT_IMPORT, obstacle)
            program = None
        self._process.program = program
        with open(marks.start_reaper(self._family), "wb") as lifeline:
            self._process.after_fork += [lifeline.close]
            if not program:
                self._process.after_fork += [interpreter.disown_finalizers, leftovers.disconnect]
            self.main.start()
            try:
                worker.start()
            finally:
                self.main.stop()
        return 1 if self.main.monitor.start_failed else 0 if self._told_to_stop else worker.exitcode or 0

    def _quiet_celery(self) -> None:
        """An exit that this worker caused, and has explained, is no error."""

        def is_news(record: logging.LogRecord) -> bool:
            is_exit = record.msg == EXIT_MESSAGE and isinstance(record.args, tuple)
            return not (is_exit and self.main.monitor.expects_exit(record.args[1]))  # type: ignore[index,arg-type]

        logging.getLogger("multiprocessing").addFilter(is_news)

    def _on_ready(self, **_: Any) -> None:
        # Advice on Celery's own options, which are not the user's to set. Its log set-up undoes an earlier filter.
        warnings.filterwarnings("ignore", category=CPendingDeprecationWarning)
        signal.signal(signal.SIGQUIT, self._hurry)
        identity, main = self.identity, self.main
        pool = "async" if identity.threads else "prefork"
        logger.info("worker %s is ready: %d x %s on %s", identity.worker, main.processes, pool, ", ".join(main.queues))

    def _on_shutdown(self, how: str, **_: Any) -> None:
        self._told_to_stop = True
        self.main.monitor.drain(self.runtime.settings.drain if how == "Warm" else 0)
        signal.signal(signal.SIGINT, self._hurry)

    def _hurry(self, *_: object) -> None:
        """End the drain now. Celery's cold shutdown would first wait for the children."""
        self.main.monitor.drain(0)
        if not self._told_to_stop:
            os.kill(os.getpid(), signal.SIGTERM)

    def _before_fork(self, **_: Any) -> None:
        self._process.slot = self.main.monitor.new_slot()
        self._process.slot.family = self._family

    def _start_quarantine(self) -> None:
        with self.main.background.at_rest():
            slot = self.main.monitor.new_slot(quarantine=True)
            slot.family = self._family
            if pid := os.fork():
                slot.pid = pid
                return
        self._process.slot = slot
        self._process.run_suspects()


def _pool(main: MainProcess) -> type:
    class Processes(AsynPool):  # type: ignore[misc]
        Worker = MessageLoop

        def _create_worker_process(self, index: int) -> Any:
            with main.background.at_rest():
                return super()._create_worker_process(index)

        def terminate_job(self, pid: int, sig: int | None = None) -> None:
            for child in list(main.monitor.children):
                if child.slot.pid == pid:
                    child.slot.terminated = 1
            super().terminate_job(pid, sig)

        def _repopulate_pool(self, exitcodes: list[int]) -> None:
            """On the async pool, a process that is being replaced finishes its steps beside its successor."""
            slots = [child.slot for child in main.monitor.children] if main.identity.threads else []
            retiring = {slot.pid for slot in slots if slot.retiring and slot.side_by_side}
            leaving = [process for process in self._pool if process.pid in retiring]
            for process in leaving:
                self._all_inqueues.discard(process.inqW_fd)
            self._processes = main.processes + min(len(leaving), main.processes)
            self.on_grow(0)
            super()._repopulate_pool(exitcodes)

    class Prefork(TaskPool):  # type: ignore[misc]
        """Both pools are Celery's processes. The async pool's loops are in them, so a stuck one can be replaced."""

        Pool = Processes

    return Prefork


def _draining(main: MainProcess) -> type:
    class Draining(bootsteps.StartStopStep):  # type: ignore[misc]
        """Bounds a shutdown that no SIGTERM began, such as one after an error in Celery."""

        def close(self, worker: Any) -> None:
            main.monitor.drain(main.runtime.settings.drain)

    return Draining


def _following(main: MainProcess, start_quarantine: Callable[[], None]) -> type:
    class Following(bootsteps.StartStopStep):  # type: ignore[misc]
        """Shows that the consumer is alive, replaces dead children, and takes up queues that policy has added."""

        requires = ("celery.worker.consumer.tasks:Tasks",)
        timer: Any = None

        def start(self, consumer: Any) -> None:
            self.timer = consumer.timer.call_repeatedly(TICK_SECONDS, self.tick, (consumer,))

        def stop(self, consumer: Any) -> None:
            if self.timer:
                self.timer.cancel()

        def tick(self, consumer: Any) -> None:
            main.consumer_seen_at = time.monotonic()
            # Celery hears of an exit a moment before it can reap the child, and then looks again only after 5 s.
            consumer.pool.maintain_pool()
            follow_queues(consumer, main.queues)
            if main.monitor.wants_quarantine():
                start_quarantine()  # on Celery's own thread, so that the fork copies no lock that Celery holds

    return Following
