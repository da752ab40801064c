"""Schedules as they are stored. Times are milliseconds on Redis's clock."""

import os
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from onward.flows.timetable import next_tick
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger


class Spec(Struct, omit_defaults=True):
    """What a deploy says of a schedule."""

    name: str
    source: str
    target: str
    plan: str  # the digest of the flow that a tick starts
    input: str
    drill: bool = False
    cron: str | None = None
    zone: str | None = None
    every: int | None = None
    overlap: bool = False
    skip_missed: bool = False
    priority: str = "normal"


class Stored(Struct):
    """A schedule and how it stands. With neither `next` nor `after`, it is paused."""

    spec: Spec
    next: int = 0
    after: int = 0  # the next tick is the cron line's first after this, and is not armed yet
    last: int = 0
    run: str | None = None
    fired: int = 0
    skipped: int = 0

    @property
    def next_tick(self) -> int:
        """The time of the next tick, or 0 during a pause."""
        if not (self.after and self.spec.cron and self.spec.zone):
            return self.next
        tick = next_tick(self.spec.cron, self.spec.zone, datetime.fromtimestamp(self.after / 1000, UTC))
        return int(tick.timestamp()) * 1000


_unpack = msgspec.msgpack.Decoder(Stored).decode


def read_all(ledger: Ledger) -> list[Stored]:
    """Every schedule, by name."""
    return sorted(map(_unpack, ledger.ask("HVALS", Key.SCHEDULES)), key=lambda stored: stored.spec.name)


def arm(ledger: Ledger) -> None:
    """Give each cron schedule that has fired its next tick. Any number of workers may do this at once."""
    if names := ledger.ask("SMEMBERS", Key.UNARMED_SCHEDULES):
        for stored in map(_unpack, filter(None, ledger.ask("HMGET", Key.SCHEDULES, *names))):
            if stored.after:
                spec = stored.spec
                ledger.run("arm_schedule", spec.name, spec.cron, spec.zone, stored.after, stored.next_tick)


def set_paused(ledger: Ledger, name: str, paused: bool) -> bool:
    """False if there is no such schedule."""
    return bool(ledger.run("pause_schedule", name, b"1" if paused else b"", confirmed=True))


def trigger(ledger: Ledger, name: str) -> str | None:
    """Start what a tick would, and give the run's id. `None` if there is no such schedule."""
    run_id: bytes | None = ledger.run("trigger_schedule", name, f"manual-{os.urandom(6).hex()}", confirmed=True)
    return run_id.decode() if run_id else None
