"""Running a worker: a Celery worker, a keeper in its main process, and an engine in each child."""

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
from celery.worker import state

from onward.ledger.fleet import celery_queue
from onward.runtime import interpreter, marks
from onward.runtime.celery_app import declare_queue
from onward.runtime.courier import Post
from onward.runtime.host import Host
from onward.runtime.keeper import Keeper
from onward.runtime.process import Assignment, MessageLoop, PoolProcess
from onward.runtime.quota import Quota

logger = logging.getLogger("onward")

TICK_SECONDS = 0.1
EXIT_MESSAGE = "Process %r pid:%r exited with %r"  # billiard's


class Worker:
    """Ties Onward's parts to the moments in a Celery worker's life."""

    def __init__(
        self, host: Host, celery: Celery, queues: Sequence[str] | None, processes: int, pool: str, quota: Quota | None
    ) -> None:
        self.host, self.celery = host, celery
        name = f"{os.urandom(4).hex()}@{socket.gethostname()}"
        self.post = Post(name, queues, threads=pool == "async")
        self.keeper = celery.onward_keeper = Keeper(host, self.post, processes)
        self.keeper.unfinished_messages = lambda: [key for key in list(state.requests) if isinstance(key, str)]
        self._process = PoolProcess(host, celery, Assignment(self.post, quota))
        self._family = marks.new_family()
        self._told_to_stop = False

    def run(self, log_level: str = "WARNING") -> int:
        """Serve until told to stop, and give the exit code."""
        hooks: dict[Any, Callable[..., None]] = {
            signals.worker_before_create_process: self._before_fork,
            signals.worker_shutting_down: self._on_shutdown,
            signals.worker_ready: self._on_ready,
        }
        for moment, hook in hooks.items():
            moment.connect(hook, weak=False)
        self.celery.steps["consumer"].add(_following(self.keeper))
        self.celery.steps["worker"].add(_draining(self.keeper))
        self._quiet_celery()
        worker = self.celery.Worker(
            hostname=self.post.worker,
            concurrency=self.keeper.processes,
            pool_cls=_pool(self.keeper),
            queues=[celery_queue(self.host.catalog.name, queue) for queue in self.keeper.queues],
            loglevel=log_level,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
        )
        logger.setLevel(min(logging.INFO, logging.getLogger().level))
        interpreter.write_lines_at_once()
        interpreter.flush_files()
        with open(marks.start_reaper(self._family), "wb") as lifeline:
            self._process.after_fork += [lifeline.close, interpreter.disown_finalizers]
            self.keeper.start()
            try:
                worker.start()
            finally:
                self.keeper.stop()
        return 1 if self.keeper.start_failed else 0 if self._told_to_stop else worker.exitcode or 0

    def _quiet_celery(self) -> None:
        """An exit that this worker caused, and has explained, is no error."""

        def is_news(record: logging.LogRecord) -> bool:
            is_exit = record.msg == EXIT_MESSAGE and isinstance(record.args, tuple)
            return not (is_exit and self.keeper.expects_exit(record.args[1]))  # type: ignore[index,arg-type]

        logging.getLogger("multiprocessing").addFilter(is_news)

    def _on_ready(self, **_: Any) -> None:
        # Advice on Celery's own options, which are not the user's to set. Its log set-up undoes an earlier filter.
        warnings.filterwarnings("ignore", category=CPendingDeprecationWarning)
        signal.signal(signal.SIGQUIT, self._hurry)
        post, keeper = self.post, self.keeper
        pool = "async" if post.threads else "prefork"
        logger.info("worker %s is ready: %d x %s on %s", post.worker, keeper.processes, pool, ", ".join(keeper.queues))

    def _on_shutdown(self, how: str, **_: Any) -> None:
        self._told_to_stop = True
        self.keeper.drain(self.host.settings.drain if how == "Warm" else 0)
        signal.signal(signal.SIGINT, self._hurry)

    def _hurry(self, *_: object) -> None:
        """End the drain now. Celery's cold shutdown would first wait for the children."""
        self.keeper.drain(0)
        if not self._told_to_stop:
            os.kill(os.getpid(), signal.SIGTERM)

    def _before_fork(self, **_: Any) -> None:
        self._process.slot = self.keeper.new_slot()
        self._process.slot.family = self._family


def _pool(keeper: Keeper) -> type:
    class Processes(AsynPool):  # type: ignore[misc]
        Worker = MessageLoop

        def _create_worker_process(self, index: int) -> Any:
            with keeper.at_rest():
                return super()._create_worker_process(index)

        def _repopulate_pool(self, exitcodes: list[int]) -> None:
            """On the async pool, a process that is being replaced finishes its steps beside its successor."""
            slots = [child.slot for child in keeper.children] if keeper.post.threads else []
            retiring = {slot.pid for slot in slots if slot.retiring and slot.in_flight}
            leaving = [process for process in self._pool if process.pid in retiring]
            for process in leaving:
                self._all_inqueues.discard(process.inqW_fd)
            self._processes = keeper.processes + min(len(leaving), keeper.processes)
            self.on_grow(0)
            super()._repopulate_pool(exitcodes)

    class Prefork(TaskPool):  # type: ignore[misc]
        """Both pools are Celery's processes. The async pool's loops are in them, so a stuck one can be replaced."""

        Pool = Processes

    return Prefork


def _draining(keeper: Keeper) -> type:
    class Draining(bootsteps.StartStopStep):  # type: ignore[misc]
        """Bounds a shutdown that no SIGTERM began, such as one after an error in Celery."""

        def close(self, worker: Any) -> None:
            keeper.drain(keeper.host.settings.drain)

    return Draining


def _following(keeper: Keeper) -> type:
    class Following(bootsteps.StartStopStep):  # type: ignore[misc]
        """Shows that the consumer is alive, replaces dead children, and takes up queues that policy has added."""

        requires = ("celery.worker.consumer.tasks:Tasks",)
        timer: Any = None

        def start(self, consumer: Any) -> None:
            self.timer = consumer.timer.call_repeatedly(TICK_SECONDS, self.tick, (consumer,))

        def stop(self, consumer: Any) -> None:
            if self.timer:
                self.timer.cancel()
            if consumer.task_consumer:
                # Celery has just dropped what it had received and not yet handed to a child.
                keeper.send_again(consumer.task_consumer.channel.unacknowledged())

        def tick(self, consumer: Any) -> None:
            keeper.consumer_seen_at = time.monotonic()
            # Celery hears of an exit a moment before it can reap the child, and then looks again only after 5 s.
            consumer.pool.maintain_pool()
            for queue in keeper.queues:
                name = celery_queue(keeper.host.catalog.name, queue)
                if not consumer.task_consumer.consuming_from(name):
                    consumer.app.amqp.queues.select_add(declare_queue(name))
                    consumer.add_task_queue(name)

    return Following
