"""How full the server is, and when it will be full. Workers keep an hour of samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import linear_regression

from onward.ledger.constants import WATCH_MS
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.server import server_time

WINDOWS = (300, 3600)  # seconds: one for a sudden rise, and one for a slow one
NOISE = 0.03  # a change of less than this share of the limit is no trend


@dataclass(frozen=True)
class Memory:
    """Bytes. `limit` is maxmemory, or 0. `full_in` is seconds at the present rate, and `None` without growth."""

    used: int
    limit: int
    full_in: float | None


def read_memory(ledger: Ledger, info: Mapping[str, str]) -> Memory:
    """Without a maxmemory, the server is full when its machine is."""
    used, limit = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    stored = (sample.split() for sample in ledger.ask("LRANGE", Key.MEMORY, 0, -1))
    samples = [*((int(at) / 1000, int(size)) for at, size in stored), (server_time(ledger) / 1000, used)]
    room = limit or int(info.get("total_system_memory", 0))
    return Memory(used, limit, seconds_until_full(samples, room) if room else None)


def seconds_until_full(samples: Sequence[tuple[float, int]], limit: int) -> float | None:
    """From pairs of a time and a size, the last of which is the present."""
    now, used = samples[-1]
    # What came before a purge says nothing of the rate since.
    drops = [i for i in range(1, len(samples)) if samples[i - 1][1] - samples[i][1] > NOISE * limit]
    rates = []
    for window in WINDOWS:
        recent = [(at - now, size) for at, size in samples[max(drops, default=0) :] if 0 <= now - at <= window]
        if (span := -recent[0][0]) >= WATCH_MS / 1000:
            rate = linear_regression(*zip(*recent, strict=True)).slope
            rates += [rate] * (rate * span > NOISE * limit)
    return max(limit - used, 0) / max(rates) if rates else None
