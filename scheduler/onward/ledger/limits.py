"""Reading how limits and breakers stand."""

import msgspec
from msgspec import Struct

from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger, pairs


class StoredBreaker(Struct):
    """A breaker that has seen a failure since its step last answered."""

    failures: int = 0
    opens_at: int = 0  # when it lets a probe through; 0 while it is closed


def read_totals(ledger: Ledger) -> dict[str, int]:
    """Counts over all of a limit's keys, under "NAME|running" and "NAME|waiting". Zeros are left out."""
    return {field.decode(): int(count) for field, count in pairs(ledger.ask("HGETALL", Key.LIMIT_TOTALS)).items()}


def read_breakers(ledger: Ledger) -> dict[str, StoredBreaker]:
    """By "FLOW.STEP"."""
    stored = pairs(ledger.ask("HGETALL", Key.BREAKERS))
    return {path.decode(): msgspec.msgpack.decode(packed, type=StoredBreaker) for path, packed in stored.items()}
