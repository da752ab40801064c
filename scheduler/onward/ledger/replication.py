"""Confirming a change: waiting until a failover can no longer lose it.

Any replica may be the one that is promoted, so all that keep up must have the change. Replication is ordered, so they
then have everything before it too.
"""

import math
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from onward.errors import UnavailableError
from onward.ledger.link import Command, Link

WAIT_MS = 250  # between two looks at the replicas and the sentinels
LAG_SECONDS = 2.0  # a replica that takes longer is left behind, if another has the change
GIVE_UP_SECONDS = 4.0
TRUST_SECONDS = 1.0  # how long it is believed that there is no replica, or that the sentinels agree

_INFO: Command = ("INFO", "replication")
_REPLICA = re.compile(rb"^slave\d+:(.*),state=online,offset=(\d+),lag=(\d+)", re.MULTILINE)
_HISTORY = re.compile(rb"master_replid:(\w+)")
_OFFSET = re.compile(rb"master_repl_offset:(\d+)")


class Progress(NamedTuple):
    """How far a master and its replicas have got."""

    history: bytes  # changes when a replica is promoted or the server restarts
    offset: int
    replicas: dict[bytes, int]
    silent: set[bytes]


def _read_progress(info: bytes) -> Progress:
    """From the reply to INFO. A replica that is still loading its first copy does not count."""
    history, offset, rows = _HISTORY.search(info), _OFFSET.search(info), _REPLICA.findall(info)
    replicas = {name: int(reached) for name, reached, _ in rows}
    silent = {name for name, _, lag in rows if int(lag) > LAG_SECONDS}
    return Progress(history[1] if history else b"", int(offset[1]) if offset else 0, replicas, silent)


class Replicas:
    """A server's replicas. At least `minimum` must confirm a change, and with 0 none is waited for."""

    def __init__(self, link: Link, channel: str, minimum: int | None) -> None:
        self._link, self._sentinels, self.minimum = link, link.address.sentinels, minimum
        # WAIT covers only what its own connection wrote, and a repeated transition writes nothing.
        self._marker: Command = ("PUBLISH", channel, b"")
        self._expected = 0
        self._absent_until = 0.0
        self._lagging: set[bytes] = set()
        self._furthest = 0  # the offset of the best replica at the last look
        self._vouched: tuple[object, float] = (None, 0.0)

    def are_absent(self) -> bool:
        """Whether there is known to be nothing to wait for. It never asks."""
        return self.minimum == 0 or time.monotonic() < self._absent_until

    def exist(self) -> bool:
        """Whether changes need confirming. It asks if that is not known."""
        if not (self._expected or self._sentinels or self.are_absent()):
            self.confirm(())
        return not self.are_absent()

    def call(self, command: Command) -> Any:
        """The reply to one command, once it is confirmed."""
        return self._link.call(command) if self.are_absent() else self.confirm((command,))[0]

    def confirm(self, commands: Sequence[Command], *, keep_errors: bool = False) -> list[Any]:
        """The replies to commands, once they are confirmed. A new master is sent them again."""
        if self.are_absent():
            return self._link.call_many(commands, keep_errors=keep_errors) if commands else []
        before, wanted, copies = self._expected, self._expected, 0
        began, replies, origin, target = math.inf, None, None, 0
        while time.monotonic() - began < GIVE_UP_SECONDS:
            moves = self.moves
            answers, copies, progress = self._send(commands if replies is None else (), wanted, keep_errors)
            began = min(began, time.monotonic())
            if replies is None:
                replies, origin, target = answers, (moves, progress.history), progress.offset
            if origin != (self.moves, progress.history):
                replies, before, wanted = None, 0, 0
                continue
            behind = {name for name, offset in progress.replicas.items() if offset < target}
            copies = max(copies, len(progress.replicas) - len(behind))
            is_late = time.monotonic() - began > LAG_SECONDS
            wanted = self._count(progress, behind if is_late else set())
            if not is_late and not self._sentinels:
                wanted = max(wanted, before)  # one that has just gone may come back, or be taking over
            if copies < wanted:
                continue
            if self._is_vouched_for(moves, copies, progress):
                self._expected = wanted
                if not wanted and not self._sentinels:
                    self._absent_until = time.monotonic() + TRUST_SECONDS
                return replies
            time.sleep(0.05 if self.moves == moves else 0)
        why = f"only {copies} of {wanted} replicas confirmed it" if copies < wanted else "its master may be changing"
        raise UnavailableError(
            f"Redis at {self._link.address.label} may have the change, but {why}, so a failover could lose it; "
            "repeat the call, and a submit with the same key"
        )

    def progress(self) -> Progress:
        """How they are doing now."""
        return _read_progress(self._link.call(_INFO))

    @property
    def moves(self) -> int:
        """How often the sentinels have named a new master."""
        return self._sentinels.moves if self._sentinels else 0

    def has_moved(self, moves: int) -> bool:
        """Whether what was read since `moves` may have come from an old master."""
        return self._sentinels is not None and self._sentinels.has_moved(moves)

    def _send(self, commands: Sequence[Command], wanted: int, keep_errors: bool) -> tuple[list[Any], int, Progress]:
        wait = (self._marker, ("WAIT", wanted, WAIT_MS)) if wanted else ()
        replies = self._link.call_many((*commands, *wait, _INFO), keep_errors=keep_errors)
        for reply in replies[len(commands) :]:
            if isinstance(reply, Exception):
                raise self._link.translate(reply)
        return replies[: len(commands)], replies[-2] if wanted else 0, _read_progress(replies[-1])

    def _count(self, progress: Progress, too_slow: set[bytes]) -> int:
        """How many replicas to wait for: those that keep up, and one for as long as the master has any."""
        replicas = progress.replicas
        still = {name for name in self._lagging if replicas.get(name, math.inf) < self._furthest}
        self._lagging, self._furthest = still | too_slow | progress.silent, max(replicas.values(), default=0)
        return max(len(replicas.keys() - self._lagging), min(len(replicas), 1), self.minimum or 0)

    def _is_vouched_for(self, moves: int, copies: int, progress: Progress) -> bool:
        """A replica that is promoted leaves the old master's list, so the sentinels are asked again if it changes."""
        observed, now = (moves, copies, progress.history, set(progress.replicas)), time.monotonic()
        vouched, until = self._vouched
        if self._sentinels is None or (observed == vouched and now < until):
            return True
        if not self._sentinels.vouch_for(moves, copies):
            return False
        self._vouched = (observed, now + TRUST_SECONDS + 10 * (time.monotonic() - now))
        return True
