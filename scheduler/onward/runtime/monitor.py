"""The main process's watch over its children. Its thread reads slots, sends signals and never waits for Redis."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onward.ledger import attempts
from onward.ledger.attempts import Work
from onward.runtime import recovery
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.background import Background
from onward.runtime.pool_child import TICK, Child
from onward.runtime.recovery import Cause, Loss
from onward.runtime.slots import Slot

UNBEGUN_SECONDS = 0.12  # with two ticks and two calls, work that is not begun is back within 250 ms
STARTING_SECONDS = 30  # a process for suspects that takes longer to start no longer holds up the next
QUARANTINES = 14  # processes for suspects: one for each halving of 4,096 attempts, and two to spare


class Seen(NamedTuple):
    """A child, as it was just before a heartbeat."""

    child: Child
    is_alive: bool
    sequence: int


class ChildMonitor:
    """One for each worker."""

    def __init__(self, runtime: AppRuntime, worker: str, background: Background) -> None:
        self._runtime, self._worker, self._background = runtime, worker, background
        self.children: list[Child] = []
        self.start_failed = False
        self.suspects_wait = False
        self.drain_ends: float | None = None
        self.hurry_heartbeat: Callable[[], object] = lambda: None
        self._killed: deque[int] = deque(maxlen=256)  # the process ids of killed children that have been removed
        self._made = self._listening = 0
        self._muted, self._queues = False, b""

    def new_slot(self, *, quarantine: bool = False) -> Slot:
        """A slot for the child that is about to be started."""
        self._made += 1
        slot = Slot.shared(self._made)
        self.children.append(Child(slot, quarantine=quarantine))
        slot.draining, slot.queues = self.drain_ends is not None, self._queues
        self.set_listening(self._listening)
        return slot

    def expects_exit(self, pid: int) -> bool:
        """Whether a child's exit needs no warning: the worker is stopping, or has killed it and said why."""
        killed = any(child.slot.pid == pid and child.loss for child in list(self.children))
        return killed or pid in self._killed or self.drain_ends is not None

    def drain(self, seconds: float) -> None:
        """Start nothing new, and kill whatever is still running after `seconds`."""
        self.drain_ends = min(self.drain_ends or float("inf"), time.monotonic() + seconds)
        for child in list(self.children):
            child.slot.draining = 1

    def set_listening(self, listeners: int) -> None:
        """Tell the children whether anybody receives their events."""
        self._listening = listeners
        for child in list(self.children):
            child.slot.listening = 0 if self._muted else listeners

    def mute(self, muted: bool) -> None:
        """Have the children send no events, whoever listens."""
        self._muted = muted
        self.set_listening(self._listening)

    def set_queues(self, queues: list[str]) -> None:
        """Tell the children which ready lists to take from."""
        self._queues = f"{' '.join(queues)} ".encode()
        for child in list(self.children):
            child.slot.queues = self._queues

    def retire_all_but(self, count: int, busy: Collection[int] = ()) -> None:
        """The others exit once their work has ended. Those with work, and the ids in `busy`, stay if they can."""
        pooled = [child for child in list(self.children) if child.is_alive() and not child.quarantine]
        slots = [child.slot for child in pooled if not child.slot.retiring]
        slots.sort(key=lambda slot: (slot.side_by_side, slot.pid in busy), reverse=True)
        for slot in slots[count:]:
            slot.retire()

    def attempts(self, *, running: bool) -> Iterator[tuple[int, Work]]:
        """The attempts that are running, or else those that are claimed and not begun, each with its process's id."""
        for session, (child, is_alive, _) in self.snapshot().items():
            works, slot = attempts.list_attempts(self._runtime.ledger, session).works if is_alive else [], child.slot
            for work in works:
                is_begun = work.state.attempt_number <= slot.begun
                has_ended = is_begun and not slot.side_by_side and work.state.attempt_number != slot.executing
                if is_begun == running and not has_ended:
                    yield slot.pid, work

    def wants_quarantine(self) -> bool:
        """Whether to start a process for one group of suspects now. Says so once for each."""
        apart, now = [child for child in list(self.children) if child.quarantine], time.monotonic()
        # One at a time, since only its first claim shows whether more groups are left.
        is_starting = any(not child.slot.sequence and now - child.made_at < STARTING_SECONDS for child in apart)
        if wanted := self.suspects_wait and self.drain_ends is None and len(apart) < QUARANTINES and not is_starting:
            self.suspects_wait = False
        return wanted

    def tick(self) -> None:
        """Look at every child, and then wait a moment."""
        now = time.monotonic()
        for child in list(self.children):
            if child.is_alive():
                self._watch(child, now)
            elif not child.noticed_gone:
                child.noticed_gone = True
                self.hurry_heartbeat()
        time.sleep(TICK)

    def _watch(self, child: Child, now: float) -> None:
        slot, submit = child.slot, self._background.submit
        child.enforce_times(now)
        if self.drain_ends is not None and now > self.drain_ends:
            child.kill(Cause.BLAMELESS)
        if slot.broken and not self.start_failed:
            self.start_failed = True
            os.kill(os.getpid(), signal.SIGTERM)
        if 0 < slot.woken_at < now - UNBEGUN_SECONDS:
            slot.woken_at = 0
            self.hurry_heartbeat()  # its message did not reach the ledger, so another process gets one
        results = slot.results
        if results.are_late(now) and results.version() != child.committed:
            submit("children", ("results", slot.number), partial(self._commit_results, child))
        number, revoked = slot.session_count, slot.revoked
        if revoked > slot.begun and (number, revoked) != child.taken_back:
            submit("children", ("unbegun", slot.number), partial(self._take_back, child))
        elif slot.started > max(slot.begun, revoked) and now - slot.started_at > UNBEGUN_SECONDS:
            slot.revoked = slot.started
            if slot.session_count != number:
                slot.revoked = 0  # it has just begun a new session

    def _commit_results(self, child: Child) -> None:
        version = child.slot.results.version()
        recovery.commit(self._runtime, child.slot.results.read())
        child.committed = version

    def _take_back(self, child: Child) -> None:
        slot = child.slot
        number, session = slot.session_count, slot.current_session(self._worker)
        revoked, begun = slot.revoked, slot.begun
        if revoked > begun and slot.session_count == number:
            recovery.take_back(self._runtime, session, range(begun + 1, revoked + 1))
        child.taken_back = (number, revoked)

    def snapshot(self) -> dict[str, Seen]:
        """The children by their sessions."""
        return {
            one.slot.current_session(self._worker): Seen(one, one.is_alive(), one.slot.sequence)
            for one in list(self.children)
        }

    def compare_sessions(self, before: Mapping[str, Seen], stored: Mapping[str, int]) -> None:
        """Recover the sessions that no child has, and stop the children whose sessions the ledger has lost."""
        current = {child.slot.current_session(self._worker) for child in list(self.children)}
        for session in stored.keys() - before.keys() - current:
            self._background.submit("recovery", session, partial(self.recover, session))
        for session, (child, is_alive, sequence) in before.items():
            is_behind = stored.get(session, 0) < sequence
            if session in stored and (is_behind or not is_alive):
                self._background.submit("recovery", session, partial(self.recover, session))
            if is_alive and is_behind:
                child.stop_all(session, self._worker)
            elif not is_alive and session not in stored:
                if child.loss:
                    self._killed.append(child.slot.pid)
                if child.slot.results.oldest():  # late, since the session has been recovered
                    self._background.submit("children", ("results", session), partial(self._commit_results, child))
                self.children.remove(child)
                child.reap()

    def stop_unwanted(self, since: int) -> None:
        """Tell the children which of their attempts nobody awaits, among runs that asked for stops `since` a time."""
        for session, (child, is_alive, _) in self.snapshot().items():
            unwanted = attempts.find_unwanted(self._runtime.ledger, session, since) if is_alive else []
            if unwanted and child.slot.current_session(self._worker) == session:
                child.stop_attempts(unwanted)

    def recover(self, session: str) -> None:
        """End one of this worker's own sessions."""
        loss = Loss(Cause.BLAMELESS)
        if (seen := self.snapshot().get(session)) and (seen.child.loss or not seen.is_alive):
            self._commit_results(seen.child)
            slot = seen.child.slot
            loss = replace(seen.child.loss or Loss(Cause.CRASH, executing=slot.executing), begun=slot.begun)
        recovery.recover(self._runtime, self._worker, session, loss)
        self.hurry_heartbeat()
