"""What a worker's main process does beside Celery: it keeps the heartbeat, and watches its children."""

import logging
import os
import threading
import time
from collections.abc import Collection

from onward.errors import OnwardError
from onward.ledger import evictions, server, workers
from onward.ledger.constants import WATCH_MS
from onward.ledger.link import EVICTED
from onward.ledger.releases import Release
from onward.ledger.workers import HeartbeatReply, WorkerInfo
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.background import Background
from onward.runtime.heartbeat import Heartbeat
from onward.runtime.monitor import ChildMonitor
from onward.runtime.recovery import Cause
from onward.runtime.releases import Announcer
from onward.runtime.session import WorkerIdentity

logger = logging.getLogger("onward")

CONSUMER_SILENCE = 10.0


class MainProcess:
    """One for each worker."""

    def __init__(self, runtime: AppRuntime, identity: WorkerIdentity, processes: int, release: Release) -> None:
        self.runtime, self.identity, self.processes = runtime, identity, processes
        self._announcer = Announcer(runtime, identity.worker, release)
        self._announcer.announce()
        self._announcer.follow()
        runtime.follow_policy()
        self.queues: list[str] = []
        self._chosen = dict.fromkeys(identity.queues or (), True)  # false for a queue that remote control took away
        self._choosing = threading.RLock()
        self.consumer_seen_at = time.monotonic()
        self._has_evicted = False
        # If one connection died silently, so did the idle ones, and waiting for each would take long.
        self.background = Background(on_error=runtime.ledger.link.close)
        self.monitor = ChildMonitor(runtime, identity.worker, self.background)
        self.heartbeat = Heartbeat(runtime, self.background, self.monitor, self._describe)
        self.monitor.hurry_heartbeat, self.heartbeat.on_policy = self.heartbeat.hurry, self._follow_queues
        self.heartbeat.on_renewal = self._on_renewal
        self._follow_queues()

    def start(self) -> None:
        """Take the lease, and keep it."""
        self.heartbeat.start()
        self.background.loop("monitor", self.monitor.tick)
        self.background.loop("server", self._watch_server)

    def stop(self) -> None:
        """End any child that is left, and give back what they had claimed, and the lease."""
        self.background.stopping.set()
        self.heartbeat.hurry()
        self.background.stop()
        for child in self.monitor.children:
            if child.is_alive():
                child.kill(Cause.BLAMELESS)
        try:
            for session in self.heartbeat.own_sessions():
                self.monitor.recover(session)
            workers.leave(self.runtime.ledger, self.identity.worker)
        except OnwardError as error:
            logger.warning("%s; another worker will take over when the lease runs out", error)

    def choose_queue(self, queue: str, wanted: bool) -> None:
        """Serve a queue or stop serving it, whatever the worker's options and the policy say."""
        with self._choosing:
            self._chosen[queue] = wanted
            self._follow_queues()
        self.heartbeat.hurry()

    def resize(self, processes: int, busy: Collection[int]) -> None:
        """The pool starts the processes that are missing. `busy` are the ids of those that it has given a task."""
        self.processes = processes
        self.monitor.retire_all_but(processes, busy)
        self.heartbeat.hurry()

    def _describe(self) -> WorkerInfo:
        return WorkerInfo(
            name=self.identity.worker,
            queues=self.queues,
            processes=self.processes,
            pool="async" if self.identity.threads else "prefork",
            pid=os.getpid(),
            draining=self.monitor.drain_ends is not None,
            consuming=time.monotonic() - self.consumer_seen_at < CONSUMER_SILENCE,
        )

    def _watch_server(self) -> None:
        ledger = self.runtime.ledger
        self.heartbeat.server_report = evictions.report_of_worker(ledger, server.server_info(ledger))
        self.background.stopping.wait(WATCH_MS / 1000)

    def _on_renewal(self, reply: HeartbeatReply) -> None:
        announces = not reply.announced
        if reply.has_evicted is not None:
            if reply.has_evicted and not self._has_evicted:
                logger.error("Redis %s", EVICTED)
            announces |= reply.has_evicted or self._has_evicted  # flows and schedules may be among what is gone
            self._has_evicted = reply.has_evicted
        if self.monitor.drain_ends is not None:
            return  # when all workers are stopped, the last to go must not take over
        if announces:
            self.background.submit("releases", "announce", self._announcer.announce)
        if announces or reply.releases_changed:
            self.background.submit("releases", "follow", self._announcer.follow)

    def _follow_queues(self) -> None:
        """A queue that policy no longer names is kept, since work may still wait on it."""
        with self._choosing:
            for queue in () if self.identity.queues else self.runtime.all_queues():
                self._chosen.setdefault(queue, True)
            queues = [queue for queue, wanted in self._chosen.items() if wanted]
            self.monitor.set_queues(queues)
            self.queues = queues
