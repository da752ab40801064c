"""The counters that the scripts keep, and how full the queues and limits are."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from onward.ledger.fleet import Lane
from onward.ledger.ledger import Ledger, pairs

TIME_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0)  # as in settle.lua; one more takes the rest
COUNTED_MESSAGES = 2000
COUNTED_KEYS = 1000


@dataclass
class StepStats:
    """One step's attempts by role and outcome, and how long they took."""

    attempts: Counter[tuple[str, str]] = field(default_factory=Counter)
    buckets: list[int] = field(default_factory=lambda: [0] * (len(TIME_BUCKETS) + 1))
    seconds: float = 0.0


@dataclass
class Stats:
    """What has happened since the app first ran. Workers add to it twice a second."""

    steps: defaultdict[str, StepStats] = field(default_factory=lambda: defaultdict(StepStats))  # by "flow.step"
    ended: Counter[tuple[str, str]] = field(default_factory=Counter)  # runs by flow and status
    letters: Counter[str] = field(default_factory=Counter)  # by flow


def read_stats(ledger: Ledger) -> Stats:
    """Every counter."""
    stats = Stats()
    for name, stored in pairs(ledger.ask("HGETALL", "stats")).items():
        amount = float(stored)
        match name.decode().split("|"):
            case ["attempts", path, role, outcome, bucket]:
                stats.steps[path].attempts[role, outcome] += int(amount)
                stats.steps[path].buckets[int(bucket) - 1] += int(amount)
            case ["ms", path]:
                stats.steps[path].seconds = amount / 1000
            case ["runs", flow, status]:
                stats.ended[flow, status] = int(amount)
            case ["letters", flow]:
                stats.letters[flow] = int(amount)
    return stats


def lane_depth(ledger: Ledger, lane: Lane) -> int:
    """The units of work in a lane's messages. Past `COUNTED_MESSAGES` it is scaled up from a random sample."""
    ids = ledger.ask("ZRANDMEMBER", f"sent:{lane.queue}:{lane.priority}", COUNTED_MESSAGES)
    if not ids:
        return 0
    units = sum(ledger.link.call_many([("LLEN", f"{ledger.prefix}message:{one.decode()}") for one in ids]))
    return int(units if len(ids) < COUNTED_MESSAGES else units * lane.messages / len(ids))


def limit_use(ledger: Ledger, names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """For each limit, how many attempts hold it and wait for it. With `by`, only keys that are held back count."""
    active = [key.decode() for key in ledger.ask("ZRANGE", "limits", 0, COUNTED_KEYS - 1)] if names else []
    use = dict.fromkeys(names, (0, 0))
    keys = [key for key in {*names, *active} if key in use or key.rpartition(":")[0] in use]
    stored = [f"{ledger.prefix}limit:{key}" for key in keys]
    commands = [command for key in stored for command in (("GET", key), ("LLEN", f"{key}:waiting"))]
    replies = ledger.link.call_many(commands) if commands else []
    for key, packed, waiting in zip(keys, replies[::2], replies[1::2], strict=True):
        name = key if key in use else key.rpartition(":")[0]
        running = msgspec.msgpack.decode(packed)["running"] if packed else 0
        use[name] = (use[name][0] + running, use[name][1] + waiting)
    return use


def breaker_states(ledger: Ledger) -> dict[str, tuple[int, int]]:
    """By "flow.step": the failures in a row, and when an open breaker lets a probe through (0 if it is closed)."""
    stored = {path: msgspec.msgpack.decode(packed) for path, packed in pairs(ledger.ask("HGETALL", "breakers")).items()}
    return {path.decode(): (one["failures"], int(one.get("opens_at", 0))) for path, one in stored.items()}
