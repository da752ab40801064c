"""Work on a queue that no worker serves: reported at once, and dead-lettered in the end."""

import logging
import os

from onward.coordinator import ladder
from onward.ledger import fleet, holds
from onward.runtime.decisions import decide
from onward.runtime.host import Host
from onward.runtime.recovery import Cause, Loss, recover, spot_of

logger = logging.getLogger("onward")

WARN_AFTER_MS = 5000
MESSAGES_A_LOOK = 200


class StrandedQueues:
    """Only time that this worker has watched counts, so a backlog from before every worker was down is safe."""

    def __init__(self, host: Host, worker: str) -> None:
        self._host, self._worker = host, worker
        self._unserved_since: dict[str, int] = {}
        self._warned: set[str] = set()

    def look(self) -> None:
        """Check every queue that has messages."""
        ledger = self._host.ledger
        lanes = fleet.lanes(ledger)
        served = {queue for worker in fleet.live_workers(ledger) for queue in worker.queues} if lanes else set()
        now, patience = fleet.server_time(ledger), self._host.settings.stranded_after * 1000
        lanes = [lane for lane in lanes if lane.queue not in served]
        self._unserved_since = {lane.queue: self._unserved_since.get(lane.queue, now) for lane in lanes}
        self._warned &= self._unserved_since.keys()
        for lane in lanes:
            waited = now - self._unserved_since[lane.queue]
            if waited >= WARN_AFTER_MS and lane.queue not in self._warned:
                self._warned.add(lane.queue)
                logger.warning("queue %s has work and no worker; start one with -Q %s", lane.queue, lane.queue)
            if waited >= patience:
                self._give_up(lane.queue, fleet.messages_before(ledger, lane, int(now - patience), MESSAGES_A_LOOK))
                fleet.trim(ledger, lane)

    def _give_up(self, queue: str, messages: list[str]) -> None:
        host = self._host
        # Under a lease of its own, which nobody renews: the main process knows only its children's holds.
        owner = f"{os.urandom(4).hex()}@stranded"
        who = holds.profile(owner, [queue], threads=True)
        for message in messages:
            hold = f"{owner}.{message}"
            turn = holds.exchange(
                host.ledger, hold, 1, who, (), room=holds.SERIALS, running=0, held=0, messages=message
            )
            works = turn.started if turn else []
            reason = f"no worker serves the queue {queue}"
            moves = [(work, ladder.strand(spot_of(host, work, work.unit.started), work.unit, reason)) for work in works]
            for run_id in holds.recover(host.ledger, hold, [holds.settlement(*move) for move in moves]):
                decide(host, run_id)
            recover(host, owner, hold, Loss(Cause.BLAMELESS, begun=0))
