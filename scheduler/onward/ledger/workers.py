"""The calls of a worker's main process: its heartbeat, and the notices that ask for an earlier one."""

from collections.abc import Callable
from typing import Any

import msgspec
import redis
from msgspec import Struct

from onward.ledger import records
from onward.ledger.evictions import ServerReport
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.link import Link

_QUIET_SECONDS = 5.0


class WorkerInfo(Struct):
    """What a live worker says of itself."""

    name: str
    queues: list[str]
    processes: int
    pool: str
    pid: int
    draining: bool = False
    consuming: bool = True


class Renewal(Struct):
    """What a heartbeat adds when it renews the lease. Times are in ms."""

    info: WorkerInfo
    lease: int
    grace: int
    probe: tuple[str, str] | None = None  # a channel and a message, to learn whether anyone listens
    server: ServerReport | None = None


class HeartbeatReply(Struct):
    """The fields from `known` on come only with a renewal."""

    now: int
    revision: str
    decide: list[str]
    ready_lists: list[str]
    errors: list[str]  # of timers that failed, and will be tried again
    has_stops: bool
    has_chores: bool
    next: int | None = None  # when something is next due
    known: bool = True  # false at first, and after the lease had run out
    sessions: list[tuple[str, int]] = []  # the worker's own, each with the sequence number of its last call
    expired: list[tuple[str, str, bool]] = []  # worker, session, and whether its grace period is over
    mended: list[str] = []  # the refs of units that the audit found with nothing to move them
    listeners: int = 0
    announced: bool = True  # false once the ledger has lost the worker's release
    releases_changed: bool = False
    has_evicted: bool | None = None  # comes only with a report on the server


_read_reply = msgspec.msgpack.Decoder(HeartbeatReply).decode


def heartbeat(
    ledger: Ledger, *, since: int, room: int, renewal: Renewal | None = None, link: Link | None = None
) -> HeartbeatReply:
    """Sweep what is due. `since` is the last heartbeat's time, and `room` how many decisions the caller takes on."""
    request: dict[str, Any] = {"since": since, "room": room}
    if renewal:
        request |= {"renews": True, "worker": renewal.info.name, "info": records.to_json(renewal.info).decode()}
        request |= {"lease": renewal.lease, "grace": renewal.grace, "probe": renewal.probe or False}
        request["server"] = renewal.server or False
    return _read_reply((link or ledger.link).call(ledger.command("heartbeat", records.pack(request))))


def leave(ledger: Ledger, worker: str) -> None:
    """Give up the lease."""
    ledger.run("leave", worker)


def follow_notices(ledger: Ledger, on_notice: Callable[[float], None]) -> None:
    """Call back with the seconds until something is due, first with 0. Returns when the subscription is lost."""
    connection = ledger.link.connection()
    try:
        connection.send_command("SUBSCRIBE", f"{ledger.prefix}{Key.WORKER_CHANNEL}{ledger.address.db}")
        connection.read_response()
        on_notice(0)
        while True:
            if not connection.can_read(timeout=_QUIET_SECONDS):
                connection.send_command("PING")  # a connection that died silently times out on the answer
            kind, *rest = connection.read_response()
            if kind == b"message":
                on_notice(int(rest[1]) / 1000)
    except (redis.RedisError, OSError, ValueError):
        return
    finally:
        connection.disconnect()
