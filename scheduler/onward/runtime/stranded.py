"""Work on a queue that no worker serves: reported at once, and dead-lettered in the end."""

import logging
import os

from onward.coordinator import ladder
from onward.ledger import attempts, queues, records, server
from onward.ledger.constants import CLAIM_SIZE
from onward.runtime import recovery
from onward.runtime.app_runtime import AppRuntime

logger = logging.getLogger("onward")

WARN_AFTER_MS = 5000
CLAIMS_A_LOOK = 50


class StrandedQueues:
    """The wait counts from when this worker saw the queue unserved, so an outage of all workers strands nothing."""

    def __init__(self, runtime: AppRuntime) -> None:
        self._runtime = runtime
        self._unserved_since: dict[str, int] = {}
        self._warned: set[str] = set()

    def look(self, waiting: set[str]) -> None:
        """`waiting` are the queues that have ready work, and that this worker does not serve."""
        if not waiting and not self._unserved_since:
            return
        ledger = self._runtime.ledger
        unserved = waiting - {queue for worker in server.live_workers(ledger) for queue in worker.queues}
        now, patience = server.server_time(ledger), self._runtime.settings.stranded_after * 1000
        self._unserved_since = {queue: self._unserved_since.get(queue, now) for queue in unserved}
        self._warned &= unserved
        for queue, since in self._unserved_since.items():
            if now - since >= WARN_AFTER_MS and queue not in self._warned:
                self._warned.add(queue)
                logger.warning("queue %s has work and no worker; start one with -Q %s", queue, queue)
            if now - since >= patience:
                self._give_up(queue, int(now - patience))

    def _give_up(self, queue: str, before: int) -> None:
        runtime, reason = self._runtime, f"no worker serves the queue {queue}"
        # Under a lease of its own, which nobody renews: the main process knows only its children's sessions.
        owner, lease = f"{os.urandom(4).hex()}@stranded", int(runtime.settings.lease * 1000)
        taker = attempts.ProcessProfile(owner, {queue: True}, lease, CLAIM_SIZE, 1, threads=True, before=before)
        profile = records.pack(taker)
        for sequence in range(1, CLAIMS_A_LOOK):
            works = attempts.complete_and_claim(runtime.ledger, profile, owner, sequence, (), CLAIM_SIZE).started
            if not works:
                break
            contexts = (recovery.retry_context_of(runtime, work, work.state.started) for work in works)
            moves = (ladder.strand(context, work.state, reason) for context, work in zip(contexts, works, strict=True))
            recovery.commit(runtime, list(map(attempts.settlement, works, moves)))
        attempts.close_session(runtime.ledger, owner, owner)
        queues.drop_messages(runtime.ledger, queue)
