"""A worker process's conversation with the ledger, under one hold at a time."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from onward.flows.errors import OnwardError, UnavailableError
from onward.ledger import holds
from onward.ledger.holds import Errands, Settlement, Turn
from onward.ledger.ledger import patiently
from onward.runtime.attempt import Attempt
from onward.runtime.decisions import decide
from onward.runtime.host import Host
from onward.runtime.slots import Slot

logger = logging.getLogger("onward")


@dataclass(frozen=True)
class Post:
    """Which worker a process belongs to, and what it serves."""

    worker: str
    queues: Sequence[str] | None  # None is all of the app's
    threads: bool  # sync handlers run side by side too


class Courier:
    """Finished results are kept, and sent again, until Redis answers."""

    def __init__(self, host: Host, post: Post, slot: Slot, publish_chord: Callable[[list[str]], None]) -> None:
        self.host, self.post, self.slot = host, post, slot
        self._publish_chord = publish_chord
        self._warned_at = 0.0
        self.body: str | None = None  # the join that the last branch of a chord has released
        self.suspect_waits = False  # a suspect of a crash runs here, or waits for an empty process
        self._introduce()
        self.new_hold()

    def _introduce(self) -> None:
        queues = self.post.queues or self.host.all_queues()
        self._profile = holds.profile(self.post.worker, queues, threads=self.post.threads)

    def new_hold(self) -> None:
        """Abandon the current hold. The main process gives back whatever is left in it."""
        slot = self.slot
        slot.seq = slot.started = slot.begun = slot.revoked = slot.holding_since = 0
        slot.hold += 1
        self.hold, self._seq, self._held = slot.hold_id(self.post.worker), 0, 0

    def exchange(
        self,
        settlements: Sequence[Settlement],
        room: int,
        running: int,
        messages: str = "",
        in_chord: bool = False,
    ) -> list[Attempt] | None:
        """Settle, claim and start. `None` if the hold was lost, and with it every attempt in flight."""
        slot, host = self.slot, self.host
        self._seq += 1
        wish = (settlements, 0 if slot.draining else room, running, self._held, messages, in_chord)
        try:
            turn = holds.exchange(host.ledger, self.hold, self._seq, self._profile, *wish)
        except UnavailableError:
            turn = self._exchange_patiently(wish)
        if turn is None:
            self.new_hold()
            if messages and not running:
                return self.exchange((), room=room, running=0, messages=messages, in_chord=in_chord)
            return None
        slot.seq, self._held = self._seq, turn.held
        if not turn.held:
            slot.holding_since = 0
        elif messages or not slot.holding_since:
            slot.holding_since = time.monotonic()
        if turn.started:
            slot.started, slot.started_at = turn.started[-1].unit.serial, time.monotonic()
        if turn.revision != host.policy.revision:
            patiently(host.follow_policy, self._complain)
            self._introduce()
        if turn.errands:
            self._run_errands(turn.errands)
        if self.post.threads and any(work.unit.alone for work in turn.started):
            self.suspect_waits = True
        try:
            return [Attempt(host, work) for work in turn.started]
        except UnavailableError:
            return self._attempts_patiently(turn)

    def _exchange_patiently(self, wish: tuple[Any, ...]) -> Turn | None:
        again = partial(holds.exchange, self.host.ledger, self.hold, self._seq, self._profile, *wish)
        return patiently(again, self._complain)

    def _attempts_patiently(self, turn: Turn) -> list[Attempt]:
        return patiently(lambda: [Attempt(self.host, work) for work in turn.started], self._complain)

    def _run_errands(self, errands: Errands) -> None:
        self.body = errands.body or self.body
        self.suspect_waits = self.suspect_waits or errands.suspect
        try:
            for headers in errands.chords:
                self._publish_chord(headers)
            for run_id in errands.decide:
                decide(self.host, run_id)
        except OnwardError as error:
            logger.warning("%s; the sweep will finish this", error)

    def _complain(self, error: UnavailableError) -> None:
        if time.monotonic() - self._warned_at > 10:
            self._warned_at = time.monotonic()
            logger.warning("%s; trying again", error)
