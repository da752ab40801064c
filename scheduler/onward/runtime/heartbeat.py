"""A worker's heartbeat: it renews the lease, sweeps what is due, and starts the tasks that follow from that.

It beats twice a second. The ledger sends a notice of anything that is due sooner, so an idle worker does not poll.
"""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from onward.ledger import workers
from onward.ledger.constants import HEARTBEAT_MS, KEEP_STOPS_MS
from onward.ledger.evictions import ServerReport
from onward.ledger.link import Link
from onward.ledger.queues import ReadyList
from onward.ledger.workers import HeartbeatReply, Renewal, WorkerInfo
from onward.runtime import recovery
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.background import Background
from onward.runtime.decisions import decide
from onward.runtime.events import event_message
from onward.runtime.monitor import ChildMonitor
from onward.runtime.recovery import Cause, Loss
from onward.runtime.stranded import StrandedQueues

logger = logging.getLogger("onward")

INTERVAL = HEARTBEAT_MS / 1000
SHORTEST_PAUSE = 0.002
WITHOUT_NOTICES = 0.04  # how often it asks while it has no subscription, as on a full server
DECISIONS_AT_ONCE = 200


class Heartbeat:
    """`describe` gives the worker as it is now."""

    def __init__(
        self, runtime: AppRuntime, background: Background, monitor: ChildMonitor, describe: Callable[[], WorkerInfo]
    ) -> None:
        self._runtime, self._background, self._monitor, self._describe = runtime, background, monitor, describe
        self.chores: list[Callable[[], object]] = []
        """Called, off this thread, while one of the ledger's `CHORE_KEYS` exists."""
        self.server_report: ServerReport | None = None
        """Goes with the next renewal, which saves an idle worker a call."""
        self.on_renewal: Callable[[HeartbeatReply], object] = lambda reply: None
        self.on_policy: Callable[[], object] = lambda: None
        # A call that goes unanswered is given up early, so that the worker is back soon after its connection is.
        self._link = Link(runtime.ledger.address, runtime.ledger.link.library, timeout=runtime.settings.lease / 6)
        self._stranded = StrandedQueues(runtime)
        self._due = threading.Condition()
        self._beat_at = self._renew_at = self._complained_at = 0.0
        self._since = 0  # the ledger's time at the last beat whose reply was fully acted on
        self._has_notices = False

    def start(self) -> None:
        """Take the lease, and keep it."""
        self._beat(self._runtime.ledger.link)
        self._background.loop("heartbeat", self._wait_and_beat)
        self._background.loop("notices", self._follow_notices, joined=False)

    def hurry(self) -> None:
        """Renew at once, which also looks at the worker's own sessions and replaces lost messages."""
        with self._due:
            self._renew_at = 0
            self._due.notify()

    def own_sessions(self) -> list[str]:
        """The sessions that the ledger has for this worker."""
        reply = workers.heartbeat(self._runtime.ledger, since=self._since, room=0, renewal=self._renewal())
        return [session for session, _ in reply.sessions]

    def _follow_notices(self) -> None:
        workers.follow_notices(self._runtime.ledger, self._on_notice)
        self._has_notices = False
        self._background.stopping.wait(INTERVAL)

    def _on_notice(self, seconds: float) -> None:
        self._has_notices = True
        self._beat_within(seconds)

    def _beat_within(self, seconds: float) -> None:
        with self._due:
            self._beat_at = min(self._beat_at, time.monotonic() + max(seconds, SHORTEST_PAUSE))
            self._due.notify()

    def _wait_and_beat(self) -> None:
        with self._due:
            while (left := min(self._beat_at, self._renew_at) - time.monotonic()) > 0:
                self._due.wait(left)
        try:
            if not self._background.stopping.is_set():
                self._beat(self._link)
        except Exception:
            self._renew_at = 0
            raise

    def _renewal(self) -> Renewal:
        settings, probe = self._runtime.settings, event_message(self._runtime.ledger, [])
        report, self.server_report = self.server_report, None
        return Renewal(self._describe(), int(settings.lease * 1000), int(settings.grace * 1000), probe, report)

    def _beat(self, link: Link) -> None:
        runtime, monitor, now = self._runtime, self._monitor, time.monotonic()
        with self._due:
            self._beat_at = now + (INTERVAL if self._has_notices else WITHOUT_NOTICES)
            if renews := now >= self._renew_at:
                self._renew_at = now + INTERVAL
        room = max(0, DECISIONS_AT_ONCE - self._background.backlog("decisions"))
        children, renewal = monitor.snapshot(), self._renewal() if renews else None
        moves = runtime.ledger.replicas.moves
        reply = workers.heartbeat(runtime.ledger, since=self._since, room=room, renewal=renewal, link=link)
        sessions = dict(reply.sessions)
        is_behind = renews and any(sessions.get(name, 0) < seen.sequence for name, seen in children.items())
        if is_behind and runtime.ledger.replicas.has_moved(moves):
            return self.hurry()  # a child may have found the new master first, and lost nothing
        if reply.next is not None:
            self._beat_within(WITHOUT_NOTICES if room <= len(reply.decide) else (reply.next - reply.now) / 1000)
        if reply.revision.encode() != runtime.policy.revision:
            runtime.follow_policy()
            self.on_policy()
        self._start_tasks(reply)
        if renewal:
            self.on_renewal(reply)
            monitor.set_listening(reply.listeners)
            monitor.compare_sessions(children, sessions)
            self._check_stranded(reply, renewal.info)
        missed_stops = not reply.known or reply.now - self._since > KEEP_STOPS_MS / 2
        if missed_stops or reply.has_stops:
            monitor.stop_unwanted(0 if missed_stops else self._since)
        self._since = reply.now

    def _start_tasks(self, reply: HeartbeatReply) -> None:
        runtime, submit = self._runtime, self._background.submit
        for run_id in reply.decide:
            submit("decisions", run_id, partial(decide, runtime, run_id))
        for worker, session, is_gone in reply.expired:
            loss = Loss(Cause.GONE if is_gone else Cause.SILENT)
            submit("recovery", session, partial(recovery.recover, runtime, worker, session, loss))
        for chore in self.chores if reply.has_chores else ():
            submit("chores", chore, chore)
        suspected = {one.queue for one in map(ReadyList.named, reply.ready_lists) if one.has_suspects}
        self._monitor.suspects_wait = bool(suspected) and not suspected.isdisjoint(self._describe().queues)
        if reply.mended:
            logger.error("the audit mended work that nothing would have moved: %s", ", ".join(reply.mended[:20]))
        if reply.errors and time.monotonic() - self._complained_at > 10:
            self._complained_at = time.monotonic()
            logger.error("the sweep failed on %s; nothing is lost, and it is tried again", "; ".join(reply.errors))

    def _check_stranded(self, reply: HeartbeatReply, info: WorkerInfo) -> None:
        elsewhere = {ReadyList.named(name).queue for name in reply.ready_lists}.difference(info.queues)
        self._background.submit("chores", "stranded", partial(self._stranded.look, elsewhere))
