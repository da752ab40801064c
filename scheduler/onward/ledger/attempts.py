"""A worker process's side of the ledger: claiming attempts and settling them.

What an attempt stores between its claim and its settlement is confirmed by the replicas. Those calls have no sequence
number, so nothing would show that a failover had lost one.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from onward.coordinator.state import Head, Move, StepState
from onward.flows.plan import Plan
from onward.ledger import records
from onward.ledger.constants import READ_BYTES, Reply
from onward.ledger.keys import Field, Key
from onward.ledger.ledger import Ledger
from onward.statuses import StepStatus

LAST_NUMBER = 2**52
_ARRAY_HEADER = 1  # without it a short array is a row of values, which Lua reads without making a table
FACTS_HEADER = b"\x9d"  # MessagePack's header for an array of 13, which a settlement's facts are sent without
_SUCCESS = StepStatus.SUCCESS

Settlement: TypeAlias = tuple[bytes, bytes, bytes]
"""How an attempt ended: a row of facts, the unit's next state, and its value."""


class Work:
    """A unit that a claim has started, with its inputs if they were few and small."""

    __slots__ = ("abandoned", "argument", "head", "inputs", "item", "key", "ref", "run_id", "state", "step", "upstream")

    def __init__(self, row: list[Any]) -> None:
        self.ref: str = row[0].decode()
        self.head: Head = records.unpack_head(row[1])
        self.state: StepState = records.unpack_state(row[2])
        self.inputs: list[bytes | None] | None = row[3]
        self.abandoned = bool(row[4])  # its run had stopped waiting for it when it started
        run_id, step, *item = self.ref.split("|")
        self.run_id: str = run_id
        self.step: str = step
        self.item = int(item[0]) if item else None
        self.argument: bytes | None
        self.upstream: bytes | None  # the record of the item before this one, in a map after a map
        self.key: bytes | None
        self.argument, self.upstream, self.key = row[5:] or (None, None, None)


def settlement(
    work: Work, move: Move, outcome: str = "", cost: float = -1, extras: Mapping[str, Any] | None = None
) -> Settlement:
    """`outcome` goes into the statistics, and `cost`, in seconds, into the size of batches."""
    state, item = move.state, "" if work.item is None else str(work.item)
    entry = move.entry is not None and records.to_json(move.entry).decode()
    delay = records.delay_of(move) if move.delay else 0
    plain = state.status is _SUCCESS and not (entry or state.untrusted or state.gap or state.phase or state.stuck)
    token = (work.ref, work.run_id, work.step, item, work.state.session_id, work.state.attempt_number)
    facts = records.pack((*token, plain, outcome, int(cost * 1e6), state.took, delay, entry, extras or False))
    state.session_id, state.attempt_number = "", 0
    return facts[_ARRAY_HEADER:], records.pack(state), move.value or b""


class ProcessProfile(Struct, omit_defaults=True):
    """Who a process is, and what it takes."""

    worker: str
    queues: dict[str, bool]
    lease: int  # ms, for a worker whose first heartbeat has not come yet
    capacity: int  # the most attempts that run side by side
    batch: int  # the most sync attempts in one claim; with 1 it takes from the ready lists only when woken
    threads: bool = False  # sync handlers run side by side too
    suspects: bool = False  # it takes one group of attempts that are suspected of a crash, and nothing else
    before: int = 0  # it takes whatever was ready before this time, to give it up as stranded


class FollowUps(Struct):
    """What a call leaves for its caller to do."""

    decide: list[str] = []  # each also has a timer, in case the caller dies
    refused: list[int] = []  # among the settlements, the positions of writes whose token was refused
    more: bool = False  # another call could claim more at once
    lost: bool = False  # the session has ended, and with it every attempt that it had


class ClaimReply(Struct, gc=False):
    """The reply to `complete_and_claim`."""

    revision: bytes
    follow_ups: FollowUps | None
    started: list[Work]


_read_follow_ups = msgspec.msgpack.Decoder(FollowUps).decode


def complete_and_claim(
    ledger: Ledger,
    profile: bytes,
    session: str,
    sequence: int,
    settlements: Sequence[Settlement],
    room: int,
    side_by_side: int = 0,
    in_turn: int = 0,
    woken: bool = False,
    bodies: Sequence[str] = (),
    confirmed: bool = False,
) -> ClaimReply:
    """Settle and start, in one round trip.

    The process has `room` for more attempts. It has `side_by_side` ones under way, and `in_turn` sync ones that it has
    yet to begin. `woken` says that it got a Celery message. If that was a chord's body, `bodies` names its join.
    """
    flat = settlements[0] if len(settlements) == 1 else [part for one in settlements for part in one]
    request = records.pack((session, sequence, room, side_by_side, in_turn, woken, bodies))[_ARRAY_HEADER:]
    reply = (ledger.replicas if confirmed else ledger.link).call((*ledger.claim_prefix, profile, request, *flat))
    return ClaimReply(reply[1], reply[2] and _read_follow_ups(reply[2]), [*map(Work, reply[3:])])


def acquire(ledger: Ledger, work: Work, request: Mapping[str, Any]) -> Literal["GO", "OPEN", "WAITS"]:
    """Whether the attempt may make its call, must go to its fallback, or has been taken back to wait."""
    given = {name: value for name, value in request.items() if value is not None}
    reply = ledger.run("acquire", work.state.session_id, work.state.attempt_number, records.pack(given), confirmed=True)
    return reply.decode()  # type: ignore[no-any-return]


def spawn(ledger: Ledger, work: Work, child_id: str, plan: Plan, data: bytes) -> bool:
    """Start a child run. False if it exists already."""
    args = (work.ref, work.state.session_id, work.state.attempt_number, child_id, plan.digest, data)
    while (reply := ledger.run("spawn", *args, confirmed=True)) == Reply.NO_PLAN.encode():
        ledger.register(plan)
    return bool(reply != b"EXISTS")


def stage(
    ledger: Ledger,
    work: Work,
    *,
    clear: bool,
    todo: Iterable[int],
    arguments: Mapping[int, bytes],
    keys: Mapping[int, bytes],
    moves: Mapping[int, Move | None],
) -> bool:
    """Store some of a map's items; a move of `None` drops one. False if the attempt no longer owns the map."""
    fields: list[Any] = []
    for kind, by_index in ((Field.ARGUMENT.encode(), arguments), (Field.ITEM_KEY.encode(), keys)):
        for index, data in by_index.items():
            fields += (b"%b%d" % (kind, index), data)
    changes: list[Any] = []
    for index, move in moves.items():
        state, _, value, entry = records.move_arguments(move) if move else (b"", 0, b"", b"")
        changes += (index, state, value, entry)
    token = (work.ref, work.state.session_id, work.state.attempt_number)
    first = size = 0
    for end in range(2, len(fields), 2):
        if (size := size + len(fields[end - 1])) > READ_BYTES:
            ledger.run("stage", *token, 0, "", end - first, *fields[first:end], confirmed=True)
            first, size = end, 0
    rest = fields[first:]
    args = (*token, int(clear), " ".join(map(str, todo)), len(rest), *rest, *changes)
    return bool(ledger.run("stage", *args, confirmed=True))


def settle(
    ledger: Ledger, settlements: Sequence[Settlement], *, to_front: bool = False, silent_worker: str = ""
) -> FollowUps:
    """Settle attempts in their process's place. A `silent_worker` is told to stop them if it comes back."""
    options = records.pack_set({"to_front": to_front, "silent_worker": silent_worker})
    decide, refused = ledger.run("settle", options, *(part for one in settlements for part in one))
    return FollowUps([run_id.decode() for run_id in decide], refused)


@dataclass
class OwnedAttempts:
    """What a session owns. `begun` is how many attempts its process had begun and not ended."""

    now: int
    begun: int
    works: list[Work]


def list_attempts(
    ledger: Ledger,
    session: str,
    numbers: range = range(LAST_NUMBER),
    *,
    begun: int = LAST_NUMBER,
    ends: bool = False,
    silent_worker: str = "",
) -> OwnedAttempts:
    """With `ends`, the process can claim nothing more. There are none once a `silent_worker` has come back."""
    found, first = OwnedAttempts(0, 0, []), numbers.start
    while True:
        bounds = {"first": first, "last": numbers.stop - 1, "begun": begun}
        request = bounds | {"ends": ends, "silent_worker": silent_worker or False}
        if (reply := ledger.run("list_attempts", session, records.pack(request))) is None:
            return OwnedAttempts(0, 0, [])
        now, count, *rows = reply
        if not rows:
            return found
        found = OwnedAttempts(now, found.begun or count, [*found.works, *map(Work, rows)])
        first = found.works[-1].state.attempt_number + 1


def close_session(ledger: Ledger, worker: str, session: str, *, silent: bool = False) -> None:
    """Delete a session that owns nothing. If its worker is `silent`, one that still does begins its grace period."""
    first = 0
    while first is not None:
        first = ledger.run("close_session", worker, session, "silent" if silent else "", first)


def find_unwanted(ledger: Ledger, session: str, since: int) -> list[int]:
    """The numbers of the attempts to stop, among runs that asked for that `since` a time, or with 0 among all."""
    cursor, unwanted = b"0", []
    while True:
        cursor, numbers = ledger.run("find_unwanted", session, cursor, since)
        unwanted += numbers
        if cursor == b"0":
            return unwanted


def returns_of(ledger: Ledger, workers: Sequence[str]) -> dict[str, int]:
    """When each of these workers last came back after losing its lease, or 0."""
    times = ledger.ask("ZMSCORE", Key.RETURNED, *workers) if workers else []
    return {worker: int(float(time or 0)) for worker, time in zip(workers, times, strict=True)}
