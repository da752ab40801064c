"""What a worker's main process does beside Celery: it keeps the heartbeat, and watches its children."""

import logging
import os
import time

from onward.flows.errors import OnwardError
from onward.ledger import workers
from onward.ledger.workers import WorkerInfo
from onward.runtime.background import Background
from onward.runtime.heartbeat import Heartbeat
from onward.runtime.host import Host
from onward.runtime.monitor import ChildMonitor
from onward.runtime.recovery import Cause
from onward.runtime.session import WorkerIdentity

logger = logging.getLogger("onward")

CONSUMER_SILENCE = 10.0


class MainProcess:
    """One for each worker."""

    def __init__(self, host: Host, identity: WorkerIdentity, processes: int) -> None:
        self.host, self.identity, self.processes = host, identity, processes
        self.queues = list(identity.queues or host.all_queues())
        self.consumer_seen_at = time.monotonic()
        # If one connection died silently, so did the idle ones, and waiting for each would take long.
        self.background = Background(on_error=host.ledger.link.close)
        self.monitor = ChildMonitor(host, identity.worker, self.background)
        self.heartbeat = Heartbeat(host, self.background, self.monitor, self._describe)
        self.monitor.hurry_heartbeat, self.heartbeat.on_policy = self.heartbeat.hurry, self._follow_queues

    def start(self) -> None:
        """Take the lease, and keep it."""
        self.heartbeat.start()
        self.background.loop("monitor", self.monitor.tick)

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
            workers.leave(self.host.ledger, self.identity.worker)
        except OnwardError as error:
            logger.warning("%s; another worker will take over when the lease runs out", error)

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

    def _follow_queues(self) -> None:
        self.queues = list(self.identity.queues or dict.fromkeys((*self.queues, *self.host.all_queues())))
