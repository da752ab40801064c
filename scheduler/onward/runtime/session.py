"""A worker process's session: its numbered calls to `complete_and_claim`."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from onward.errors import OnwardError, UnavailableError
from onward.ledger import attempts, records
from onward.ledger.attempts import ClaimReply, FollowUps, ProcessProfile, Settlement
from onward.ledger.ledger import patiently
from onward.runtime import late_writes
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.attempt import Attempt
from onward.runtime.bound_handler import bind_handler
from onward.runtime.decisions import decide
from onward.runtime.slots import Slot

logger = logging.getLogger("onward")


@dataclass(frozen=True)
class WorkerIdentity:
    """Which worker a process belongs to, and what it takes."""

    worker: str
    queues: Sequence[str] | None  # None is all of the app's
    threads: bool  # sync handlers run side by side too
    batch: int = 128  # the most cheap sync attempts that are claimed, and committed, together
    suspects: bool = False  # it runs one group of suspects of a crash, and nothing else

    @property
    def capacity(self) -> int:
        """The most attempts that one process runs side by side."""
        return 4096 if self.threads else 256


class LedgerSession:
    """Calls are numbered, so that one can be sent again. Results are kept until Redis answers."""

    def __init__(self, runtime: AppRuntime, identity: WorkerIdentity, slot: Slot) -> None:
        self.runtime, self.identity, self.slot = runtime, identity, slot
        self.more_is_ready = False
        self._has_writes = False  # a write may be under way, or its result not yet sent
        self._warned_at = 0.0
        self._describe_process()
        self.restart()

    def _describe_process(self) -> None:
        who, lease = self.identity, int(self.runtime.settings.lease * 1000)
        self._told_queues = told = self.slot.queues  # empty where there is no main process, as in the test kit
        queues = dict.fromkeys(told.decode(errors="ignore").split() if told else self.runtime.all_queues(), True)
        profile = ProcessProfile(who.worker, queues, lease, who.capacity, who.batch, who.threads, who.suspects)
        self._profile = records.pack(profile)

    def restart(self) -> None:
        """Begin a new session. The main process gives back whatever the last one still owns."""
        slot = self.slot
        slot.sequence = slot.started = slot.begun = slot.revoked = 0
        slot.session_count += 1
        self.id, self._sequence = slot.current_session(self.identity.worker), 0

    def complete_and_claim(
        self,
        settlements: Sequence[Settlement],
        room: int,
        side_by_side: int,
        in_turn: int,
        woken: bool = False,
        bodies: Sequence[str] = (),
    ) -> list[Attempt] | None:
        """The attempts that were started. `None` if the session was lost, and with it every attempt under way."""
        slot, runtime = self.slot, self.runtime
        self._sequence += 1
        if slot.queues != self._told_queues:
            self._describe_process()
        request = (settlements, 0 if slot.draining else room, side_by_side, in_turn, woken, bodies)
        call = partial(attempts.complete_and_claim, runtime.ledger, self._profile, self.id, self._sequence, *request)
        slot.results.calling_since = time.monotonic()
        reply = patiently(partial(self._confirm_writes, call), self._warn)
        slot.results.calling_since = 0
        if not (side_by_side or in_turn):
            self._has_writes = self._has_writes and self._starts_write(reply)
        follow_ups, started = reply.follow_ups, reply.started
        self.more_is_ready, slot.woken_at = False, 0
        if follow_ups and follow_ups.refused:
            patiently(partial(late_writes.deliver, runtime, [settlements[i] for i in follow_ups.refused]), self._warn)
        if follow_ups and follow_ups.lost:
            self.restart()
            self._follow_up(follow_ups)
            if side_by_side or in_turn:
                self.more_is_ready = True
                return None
            return self.complete_and_claim((), room, 0, 0, True, bodies)
        slot.sequence = self._sequence
        if started:
            slot.started, slot.started_at = started[-1].state.attempt_number, time.monotonic()
        if reply.revision != runtime.policy.revision:
            patiently(runtime.follow_policy, self._warn)
            self._describe_process()
        if follow_ups:
            self._follow_up(follow_ups)
        return patiently(lambda: [Attempt(runtime, work) for work in started], self._warn)

    def _confirm_writes(self, call: Callable[..., ClaimReply]) -> ClaimReply:
        """Replicas confirm every call from a write's claim to its result, so a failover loses no part of that."""
        reply = call(confirmed=self._has_writes)
        if not self._has_writes and self._starts_write(reply):
            self._has_writes = True
            if self.runtime.ledger.replicas.exist():
                first, reply = reply, call(confirmed=True)
                reply.follow_ups = reply.follow_ups or first.follow_ups  # a repeat does not give them all
        return reply

    def _starts_write(self, reply: ClaimReply) -> bool:
        """An undo or a compensator counts, since a failover must not lose the failure that started it."""
        for work in reply.started:
            bound = bind_handler(self.runtime, work)
            if bound.step.effect or not bound.is_forward:
                return True
        return False

    def _follow_up(self, follow_ups: FollowUps) -> None:
        self.more_is_ready = follow_ups.more
        try:
            for run_id in follow_ups.decide:
                decide(self.runtime, run_id)
        except OnwardError as error:
            logger.warning("%s; the sweep will finish this", error)

    def _warn(self, error: UnavailableError) -> None:
        if time.monotonic() - self._warned_at > 10:
            self._warned_at = time.monotonic()
            logger.warning("%s; trying again", error)
