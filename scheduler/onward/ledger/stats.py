"""The counters that the scripts keep."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from onward.ledger.constants import TIME_BUCKETS_MS
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger, pairs

TIME_BUCKETS = tuple(bound / 1000 for bound in TIME_BUCKETS_MS)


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
    for name, stored in pairs(ledger.ask("HGETALL", Key.STATS)).items():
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
