"""A worker's side of the ledger: claiming, settling, leases and recovery."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from onward.coordinator.state import Head, Move, Unit
from onward.flows.plan import Plan
from onward.flows.statuses import StepStatus
from onward.ledger import records
from onward.ledger.ledger import Ledger

SERIALS = 1024
_ARRAY_HEADER = 1  # without it a short array is a row of values, which Lua reads without making a table
_SUCCESS = StepStatus.SUCCESS
Settlement: TypeAlias = tuple[Any, ...]


class Work:
    """A unit that was started under a hold, with its inputs if they were few and small."""

    __slots__ = ("argument", "head", "inputs", "item", "key", "ref", "run_id", "step", "unit", "upstream")

    def __init__(self, reply: list[Any]) -> None:
        self.ref: str = reply[0].decode()
        self.head: Head = records.unpack_head(reply[1])
        self.unit: Unit = records.unpack_unit(reply[2])
        self.inputs: list[bytes | None] | None = reply[3]
        run_id, step, *item = self.ref.split("|")
        self.run_id: str = run_id
        self.step: str = step
        self.item = int(item[0]) if item else None
        self.argument: bytes | None
        self.upstream: bytes | None  # the record of the item before this one, in a map after a map
        self.key: bytes | None
        self.argument, self.upstream, self.key = reply[4:] or (None, None, None)


def settlement(
    work: Work, move: Move, outcome: str = "", cost: float = -1, extras: Mapping[str, Any] | None = None
) -> Settlement:
    """How an attempt ended. `outcome` goes into the statistics, and `cost`, in seconds, into chunk sizes."""
    unit, item = move.unit, "" if work.item is None else str(work.item)
    entry = move.entry is not None and records.to_json(move.entry).decode()
    delay = records.delay_of(move) if move.delay else 0
    plain = unit.status is _SUCCESS and not (entry or unit.untrusted or unit.gap or unit.phase or unit.stuck)
    where = (work.ref, work.run_id, work.step, item, work.unit.serial)
    facts = records.pack((*where, plain, outcome, int(cost * 1e6), unit.took, delay, entry, extras or False))
    unit.hold, unit.serial = "", 0
    return facts[_ARRAY_HEADER:], records.pack(unit), move.value or b""


class Errands(Struct):
    """What an exchange leaves for its caller to do. Each is also recorded as due, in case the caller dies."""

    decide: list[str] = []
    chords: list[list[str]] = []
    body: str | None = None
    suspect: bool = False  # a suspect of a crash waits for this process to be empty


class Turn(Struct, gc=False):
    """The reply to an exchange."""

    now: int
    revision: bytes
    held: int
    errands: Errands | None
    started: list[Work]


_read_errands = msgspec.msgpack.Decoder(Errands).decode


def profile(worker: str, queues: Iterable[str], *, threads: bool) -> bytes:
    """Who a process is, what it serves, and whether it can run sync handlers side by side."""
    return records.pack({"worker": worker, "queues": dict.fromkeys(queues, True), "threads": threads})


def exchange(
    ledger: Ledger,
    hold: str,
    seq: int,
    who: bytes,
    settlements: Sequence[Settlement],
    room: int,
    running: int,
    held: int,
    messages: str = "",
    in_chord: bool = False,
) -> Turn | None:
    """Settle, claim and start, in one round trip. `None` if the hold was taken away."""
    flat = settlements[0] if len(settlements) == 1 else [part for one in settlements for part in one]
    wish = records.pack((hold, seq, room, running, held, in_chord, messages))[_ARRAY_HEADER:]
    reply = ledger.link.call((*ledger.exchange_prefix, who, wish, *flat))
    if type(reply) is bytes:
        return None
    return Turn(reply[0], reply[1], reply[2], reply[3] and _read_errands(reply[3]), [*map(Work, reply[4:])])


def acquire(ledger: Ledger, work: Work, wish: Mapping[str, Any]) -> bool | float:
    """True to go on; False if the unit now waits for its limit; else the seconds that its breaker stays open."""
    given = {name: value for name, value in wish.items() if value is not None}
    reply = ledger.run("acquire", work.unit.hold, work.unit.serial, records.pack(given))
    return reply / 1000 if isinstance(reply, int) else bool(reply == b"GO")


def spawn(ledger: Ledger, work: Work, child_id: str, plan: Plan, data: bytes) -> bool:
    """Start a child run. False if it exists already."""
    args = (work.ref, work.unit.hold, work.unit.serial, child_id, plan.digest, data)
    if (reply := ledger.run("spawn", *args)) == b"NO_PLAN":
        ledger.register(plan)
        reply = ledger.run("spawn", *args)
    return bool(reply != b"EXISTS")


def stage(
    ledger: Ledger,
    work: Work,
    *,
    clear: bool,
    todo: Iterable[int],
    fields: Sequence[bytes],
    moves: Mapping[int, Move | None],
) -> bool:
    """Store some of a map's items; a move of `None` drops one. False if the attempt no longer owns the map."""
    changes: list[Any] = []
    for index, move in moves.items():
        unit, _, value, entry = records.move_arguments(move) if move else (b"", 0, b"", b"")
        changes += (index, unit, value, entry)
    token = (work.ref, work.unit.hold, work.unit.serial)
    return bool(ledger.run("stage", *token, int(clear), " ".join(map(str, todo)), len(fields), *fields, *changes))


def release(ledger: Ledger, hold: str) -> None:
    """Put a process's held work back in its queues."""
    ledger.run("release", hold)


def resend(ledger: Ledger, messages: Iterable[str]) -> None:
    """Push recorded messages as plain ones."""
    ledger.run("resend", *messages)


def seize(ledger: Ledger, worker: str, hold: str, serials: range | None = None) -> tuple[int, int, list[Work]]:
    """The time, how many attempts shared the process, and some of them. Without `serials` the hold is ended."""
    bounds = (serials.start, serials.stop - 1) if serials else ("all",)
    now, crowd, *found = ledger.run("seize", worker, hold, *bounds)
    return now, crowd, [Work(reply) for reply in found]


def recover(ledger: Ledger, hold: str, settlements: Iterable[Settlement]) -> list[str]:
    """Settle attempts in their process's place. Gives the runs that need a decision."""
    return [run_id.decode() for run_id in ledger.run("recover", hold, *(part for one in settlements for part in one))]


class WorkerInfo(Struct):
    """What a live worker says of itself."""

    name: str
    queues: list[str]
    processes: int
    pool: str
    pid: int
    draining: bool = False
    consuming: bool = True


class HoldNews(Struct):
    """One of the worker's own holds, and its attempts that nobody awaits."""

    id: str
    seq: int
    stops: list[int]


class Beat(Struct):
    """The reply to a beat."""

    now: int
    revision: str
    known: bool
    holds: list[HoldNews]
    decide: list[str]
    dead: list[tuple[str, str]]
    listeners: int | None = None
    next: int | None = None


_read_beat = msgspec.msgpack.Decoder(Beat).decode


def beat(
    ledger: Ledger,
    worker: str,
    *,
    since: int,
    room: int,
    info: WorkerInfo | None = None,
    probe: tuple[str, str] | None = None,
) -> Beat:
    """Renew the lease and sweep. `room` is how many decisions the caller will take on."""
    wish: dict[str, Any] = {"worker": worker, "since": since, "room": room}
    if info:
        wish["info"] = records.to_json(info).decode()
    if probe:
        wish["probe"] = probe
    return _read_beat(ledger.run("beat", records.pack(wish)))


def leave(ledger: Ledger, worker: str) -> None:
    """Give up the lease."""
    ledger.run("leave", worker)
