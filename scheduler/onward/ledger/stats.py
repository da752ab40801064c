"""The counters that the scripts keep, and how full the queues are."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from onward.ledger.fleet import Lane
from onward.ledger.ledger import Ledger, pairs

TIME_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0)  # as in settle.lua; one more takes the rest
COUNTED_MESSAGES = 2000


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
