"""The threads of a worker's main process. They are threads because Celery's timers stop in a drain or an outage."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from onward.errors import OnwardError

logger = logging.getLogger("onward")

AFTER_ERROR = 0.1
FORK_PATIENCE = 2.0


class Background:
    """Loops, and tasks on threads by their kind, so that slow work of one kind holds up no other."""

    def __init__(self, on_error: Callable[[], object]) -> None:
        self.stopping = threading.Event()
        self._on_error = on_error
        self._loops: list[threading.Thread] = []
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._queued: defaultdict[str, set[Hashable]] = defaultdict(set)
        self._activity = threading.Condition()
        self._running = self._forks = 0
        self._warned_at = 0.0

    def loop(self, name: str, turn: Callable[[], object], *, joined: bool = True) -> None:
        """Call `turn` again and again on a thread. It must do its own waiting."""

        def repeat() -> None:
            while not self.stopping.is_set():
                if not self._attempt(turn):
                    self.stopping.wait(AFTER_ERROR)

        thread = threading.Thread(target=repeat, name=f"onward-{name}", daemon=True)
        thread.start()
        self._loops += [thread] * joined

    def submit(self, kind: str, key: Hashable, task: Callable[[], object]) -> None:
        """Run a task, unless one with this key is waiting already."""
        queued = self._queued[kind]

        def run() -> None:
            with self._activity:
                self._activity.wait_for(lambda: not self._forks)
                self._running += 1
            queued.discard(key)
            self._attempt(task)
            with self._activity:
                self._running -= 1
                self._activity.notify_all()

        with self._activity:
            if key not in queued and not self.stopping.is_set():
                queued.add(key)
                if kind not in self._threads:
                    self._threads[kind] = ThreadPoolExecutor(1, thread_name_prefix=f"onward-{kind}")
                self._threads[kind].submit(run)

    def backlog(self, kind: str) -> int:
        """How many tasks of a kind are waiting."""
        return len(self._queued[kind])

    @contextmanager
    def at_rest(self) -> Iterator[None]:
        """Keep every thread between two tasks, so that a fork copies no lock that one of them holds."""
        with self._activity:
            self._forks += 1
            self._activity.wait_for(lambda: not self._running, FORK_PATIENCE)
        try:
            yield
        finally:
            with self._activity:
                self._forks -= 1
                self._activity.notify_all()

    def stop(self) -> None:
        """Wait for what is running, and drop what is not."""
        with self._activity:
            self.stopping.set()
        for thread in self._loops:
            thread.join()
        for executor in self._threads.values():
            executor.shutdown(cancel_futures=True)

    def _attempt(self, task: Callable[[], object]) -> bool:
        try:
            task()
        except Exception as error:
            self._on_error()
            if time.monotonic() - self._warned_at > 10:
                self._warned_at = time.monotonic()
                logger.warning("%s; trying again", error, exc_info=not isinstance(error, OnwardError))
            return False
        return True
