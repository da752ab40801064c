"""The threads of a worker's main process: they renew its lease, sweep, and watch its children.

They are threads because Celery's timers stop during a drain and around an outage.
"""

import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from onward.flows.errors import OnwardError
from onward.ledger import holds
from onward.ledger.holds import Beat, HoldNews, WorkerInfo
from onward.runtime import recovery
from onward.runtime.courier import Post
from onward.runtime.decisions import decide
from onward.runtime.events import event_message
from onward.runtime.host import Host
from onward.runtime.recovery import Cause, Loss
from onward.runtime.slots import Slot
from onward.runtime.stranded import StrandedQueues
from onward.runtime.watch import HELD_SECONDS, TICK, Child, Deliveries

logger = logging.getLogger("onward")

BEAT_SECONDS = 0.04
PROBE_SECONDS = 0.25
LOOK_SECONDS = 1.0
FORK_PATIENCE = 2.0
DECISIONS_AT_ONCE = 200
CONSUMER_SILENCE = 10.0


class Keeper:
    """One for each worker."""

    def __init__(self, host: Host, post: Post, processes: int) -> None:
        self.host, self.post, self.processes = host, post, processes
        self.children: list[Child] = []
        self.queues = list(post.queues or host.all_queues())
        self.consumer_seen_at = time.monotonic()
        self.chores: list[Callable[[], object]] = [StrandedQueues(host, post.worker).look]
        """Called about once a second, off the thread that renews the lease."""
        self.unfinished_messages: Callable[[], list[str]] = list
        self.start_failed = False
        self._departed: deque[Child] = deque(maxlen=processes)
        self._deliveries = Deliveries()
        self._between_tasks = threading.Lock()
        self._made = 0
        self._drain_ends: float | None = None
        self._stopping = threading.Event()
        self._sweeper = ThreadPoolExecutor(1, thread_name_prefix="onward-sweep")
        self._sweeping: set[object] = set()
        self._told: WorkerInfo | None = None
        self._last_beat = 0
        self._listening = 0
        self._probed_at = self._looked_at = self._warned_at = 0.0
        self._threads = [
            threading.Thread(target=self._repeat, args=(task,), name=f"onward{task.__name__}", daemon=True)
            for task in (self._watch, self._beat)
        ]

    def new_slot(self) -> Slot:
        """A slot for the child that is about to be forked."""
        self._made += 1
        slot = Slot.shared(self._made)
        slot.draining, slot.listening = self._drain_ends is not None, self._listening
        self.children.append(Child(slot))
        return slot

    @contextmanager
    def at_rest(self) -> Iterator[None]:
        """Keep the sweep between two tasks, so that a fork copies no lock that it holds."""
        rests = self._between_tasks.acquire(timeout=FORK_PATIENCE)
        try:
            yield
        finally:
            if rests:
                self._between_tasks.release()

    def expects_exit(self, pid: int) -> bool:
        """Whether a child's end is no news: the worker is stopping, or has killed it and said why."""
        killed = any(child.slot.pid == pid and child.loss for child in (*self.children, *self._departed))
        return killed or self._drain_ends is not None

    def send_again(self, messages: list[str]) -> None:
        """Put back those of some messages that no process has claimed."""
        self._later(tuple(messages), partial(holds.resend, self.host.ledger, messages))

    def start(self) -> None:
        """Take the lease, and keep it."""
        self._beat()
        for thread in self._threads:
            thread.start()

    def drain(self, seconds: float) -> None:
        """Start nothing new, and hand back whatever is still running after `seconds`."""
        self._drain_ends = min(self._drain_ends or float("inf"), time.monotonic() + seconds)
        for child in self.children:
            child.slot.draining = 1

    def stop(self) -> None:
        """End any child that is left, and give back what they held, and the lease."""
        self._stopping.set()
        for child in self.children:
            if child.is_alive():
                child.kill(Cause.BLAMELESS)
        for thread in self._threads:
            thread.join()
        self._sweeper.shutdown(cancel_futures=True)
        try:
            for hold in self._ask(room=0).holds:
                recovery.recover(self.host, self.post.worker, hold.id, self._loss_of(hold.id))
            holds.leave(self.host.ledger, self.post.worker)
        except OnwardError as error:
            logger.warning("%s; another worker will take over when the lease runs out", error)

    def _repeat(self, task: Callable[[], float]) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            pause = self._attempt(task) or 0.2

    def _attempt(self, task: Callable[[], float | None]) -> float | None:
        try:
            return task()
        except Exception as error:
            # If one connection died silently, so did the idle ones, and waiting for each would cost the lease.
            self.host.ledger.link.close()
            if time.monotonic() - self._warned_at > 10:
                self._warned_at = time.monotonic()
                logger.warning("%s; trying again", error, exc_info=not isinstance(error, OnwardError))
            return None

    def _watch(self) -> float:
        now = time.monotonic()
        for child in list(self.children):
            child.enforce_times(now)
            if self._drain_ends is not None and now > self._drain_ends:
                child.kill(Cause.BLAMELESS)
            if child.slot.broken and not self.start_failed:
                self.start_failed = True
                os.kill(os.getpid(), signal.SIGTERM)
        return TICK

    def _beat(self) -> float:
        children = list(self.children)
        gone = [child for child in children if not child.is_alive()]
        answered = {child.slot.hold_id(self.post.worker): (child, child.slot.seq) for child in children}
        room = max(0, DECISIONS_AT_ONCE - len(self._sweeping))
        news = self._ask(room)
        if slow := self._deliveries.slow(self.unfinished_messages(), time.monotonic()):
            holds.resend(self.host.ledger, slow)
        for hold in news.holds:
            child, seq = answered.get(hold.id, (None, 0))
            if child and child not in gone and hold.seq >= seq:
                self._tend(child, hold)
            elif child or not any(hold.id == other.slot.hold_id(self.post.worker) for other in self.children):
                self._recover(self.post.worker, hold.id, self._loss_of(hold.id))
        for child in gone:
            if all(hold.id != child.slot.hold_id(self.post.worker) for hold in news.holds):
                self._departed.append(child)
                self.children.remove(child)
        self._sweep(news)
        if news.next is None or room <= len(news.decide):
            return BEAT_SECONDS
        return min(BEAT_SECONDS, max((news.next - news.now) / 1000, 0.002))

    def _ask(self, room: int) -> Beat:
        now, ledger = time.monotonic(), self.host.ledger
        info = WorkerInfo(
            name=self.post.worker,
            queues=self.queues,
            processes=self.processes,
            pool="async" if self.post.threads else "prefork",
            pid=os.getpid(),
            draining=self._drain_ends is not None,
            consuming=now - self.consumer_seen_at < CONSUMER_SILENCE,
        )
        probe = None
        if now - self._probed_at > PROBE_SECONDS:
            self._probed_at, probe = now, event_message(ledger, [])
        changed = None if info == self._told else info
        news = holds.beat(ledger, self.post.worker, since=self._last_beat, room=room, info=changed, probe=probe)
        self._last_beat, self._told = news.now, info if news.known else None
        if news.listeners is not None:
            self._listening = news.listeners
            for child in self.children:
                child.slot.listening = news.listeners
        return news

    def _tend(self, child: Child, hold: HoldNews) -> None:
        """Deliver cancels, and take back work that waits behind something slow."""
        slot, now = child.slot, time.monotonic()
        child.stop_attempts(hold.stops)
        number, since = slot.hold, slot.holding_since
        exchange, revoked = (number, slot.seq), slot.revoked
        if since and exchange != child.released_at and (now - since > HELD_SECONDS or slot.draining):
            holds.release(self.host.ledger, hold.id)
            child.released_at = exchange
        if revoked > slot.begun and (number, revoked) != child.taken_back:
            recovery.take_back(self.host, self.post.worker, hold.id, range(slot.begun + 1, revoked + 1))
            child.taken_back = (number, revoked)
        elif slot.executing and slot.started > slot.begun and now - slot.started_at > HELD_SECONDS:
            slot.revoked = slot.started
            if slot.hold != number:
                slot.revoked = 0  # it has just begun a new hold

    def _loss_of(self, hold: str) -> Loss:
        for child in self.children:
            if child.slot.hold_id(self.post.worker) == hold and not child.is_alive():
                return replace(child.loss or Loss(Cause.CRASH), begun=child.slot.begun)
        return Loss(Cause.BLAMELESS)

    def _sweep(self, news: Beat) -> None:
        if news.revision.encode() != self.host.policy.revision:
            self.host.follow_policy()
            self.queues = list(self.post.queues or dict.fromkeys((*self.queues, *self.host.all_queues())))
        for worker, hold in news.dead:
            self._recover(worker, hold, Loss(Cause.CRASH))
        for run_id in news.decide:
            self._later(run_id, partial(decide, self.host, run_id))
        if time.monotonic() - self._looked_at > LOOK_SECONDS:
            self._looked_at = time.monotonic()
            for chore in self.chores:
                self._later(chore, chore)

    def _recover(self, worker: str, hold: str, loss: Loss) -> None:
        self._later(hold, partial(recovery.recover, self.host, worker, hold, loss))

    def _later(self, key: object, task: Callable[[], object]) -> None:
        """Run a task off this thread, so that no amount of sweeping can cost the lease."""

        def run() -> None:
            self._sweeping.discard(key)
            with self._between_tasks:
                self._attempt(task)  # type: ignore[arg-type]

        if key not in self._sweeping and not self._stopping.is_set():
            self._sweeping.add(key)
            self._sweeper.submit(run)
