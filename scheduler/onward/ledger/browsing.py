"""Finding runs, and reading parts of one without reading all of it."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, product
from typing import Literal, TypeAlias

from onward.coordinator.state import Head, StepState, Tally
from onward.ledger import records
from onward.ledger.keys import Field, Key, RunKey, value_field
from onward.ledger.ledger import Ledger
from onward.ledger.link import Command
from onward.ledger.runs import PAGE
from onward.statuses import RunStatus, StepStatus

Index: TypeAlias = tuple[str, RunStatus]
Position: TypeAlias = tuple[int, str]  # when a run got its status, and its id

Small: TypeAlias = bytes | int
ItemPart: TypeAlias = Literal["value", "argument", "key"]
_ITEM_FIELDS = {"value": Field.VALUE, "argument": Field.ARGUMENT, "key": Field.ITEM_KEY}
SMALL_HISTORY = 20_000
_UNEVENTFUL = frozenset({StepStatus.PENDING, StepStatus.RUNNING, StepStatus.SUCCESS})


def flow_names(ledger: Ledger) -> list[str]:
    """Every flow that was ever registered."""
    return sorted(name.decode() for name in ledger.ask("HKEYS", Key.FLOWS))


def _key(ledger: Ledger, index: Index) -> str:
    return f"{ledger.prefix}{Key.RUN_INDEX}{index[0]}:{index[1]}"


def _ask_many(ledger: Ledger, commands: Sequence[Command]) -> list[list[bytes]]:
    return ledger.link.call_many(commands) if commands else []


def count_runs(ledger: Ledger, flows: Sequence[str], since: float, until: float) -> dict[Index, int]:
    """How many stored runs got each status in a span of time. What has none is left out."""
    indexes = list(product(flows, RunStatus))
    commands = [("ZCOUNT", _key(ledger, index), since, until) for index in indexes]
    counts = ledger.link.call_many(commands) if commands else []
    return {index: count for index, count in zip(indexes, counts, strict=True) if count}


def newest_runs(
    ledger: Ledger, indexes: Sequence[Index], since: float, until: float, before: Position | None, limit: int
) -> list[Position]:
    """The latest runs of some indexes, newest first. With `before`, those that come after it in that order."""
    spans: list[tuple[object, float, int]] = [(until, since, limit)]
    if before and before[0] <= until:
        # A batch shares one millisecond, and the earlier page may have ended inside it.
        spans = [(f"({before[0]}", since, limit), (before[0], max(before[0], since), -1)]
    commands = [
        ("ZRANGE", _key(ledger, index), high, low, "BYSCORE", "REV", "LIMIT", 0, count, "WITHSCORES")
        for index in indexes
        for high, low, count in spans
    ]
    lists = [
        ((int(at), run_id.decode()) for run_id, at in zip(reply[::2], reply[1::2], strict=True))
        for reply in _ask_many(ledger, commands)
    ]
    merged = heapq.merge(*lists, reverse=True)
    return list(islice((position for position in merged if before is None or position < before), limit))


def read_heads(ledger: Ledger, ids: Sequence[str]) -> dict[str, Head]:
    """The heads of those runs that are still stored, in the order given."""
    stored = _ask_many(ledger, [("HMGET", ledger.prefix + Key.RUN + run_id, Field.HEAD) for run_id in ids])
    return {run_id: records.unpack_head(head) for run_id, (head,) in zip(ids, stored, strict=True) if head}


def read_small_values(ledger: Ledger, run_id: str, names: Sequence[str], each: int, total: int) -> dict[str, Small]:
    """A run's values by their names. One that is over `each` bytes, or past `total`, gives only its size."""
    found = _read_small(ledger, Key.RUN + run_id, [*map(value_field, names)], each, total)
    return {name: found[field] for name in names if (field := value_field(name)) in found}


def read_small_items(
    ledger: Ledger, run_id: str, step: str, part: ItemPart, indexes: Collection[int], each: int, total: int
) -> dict[int, Small]:
    """The same for one part of some of a map's items."""
    fields = {index: f"{_ITEM_FIELDS[part]}{index}" for index in indexes}
    found = _read_small(ledger, Key.RUN + run_id + RunKey.ITEMS + step, [*fields.values()], each, total)
    return {index: found[field] for index, field in fields.items() if field in found}


def _read_small(ledger: Ledger, key: str, fields: Sequence[str], each: int, total: int) -> dict[str, Small]:
    key = ledger.prefix + key
    sizes = ledger.link.call_many([("HSTRLEN", key, field) for field in fields]) if fields else []
    found: dict[str, bytes | int] = {field: size for field, size in zip(fields, sizes, strict=True) if size}
    small = []
    for field, size in zip(fields, sizes, strict=True):
        if 0 < size <= min(each, total):
            small.append(field)
            total -= size
    values = ledger.link.call(("HMGET", key, *small)) if small else []
    return found | {field: value for field, value in zip(small, values, strict=True) if value}


def item_states(ledger: Ledger, run_id: str, step: str, indexes: Sequence[int]) -> Iterator[tuple[int, StepState]]:
    """The records of some of a map's items, a page at a time."""
    for first in range(0, len(indexes), PAGE):
        page = indexes[first : first + PAGE]
        stored = ledger.ask(
            "HMGET", Key.RUN + run_id + RunKey.ITEMS + step, *[f"{Field.STATE}{index}" for index in page]
        )
        yield from zip(page, map(records.unpack_state, stored), strict=True)


def troubled_items(
    ledger: Ledger, run_id: str, step: str, tally: Tally, start: int, limit: int
) -> list[tuple[int, StepState]]:
    """The items from `start` on that are not plain successes, nor on their way to one."""

    def among(indexes: Sequence[int]) -> Iterator[tuple[int, StepState]]:
        return (pair for pair in item_states(ledger, run_id, step, indexes) if pair[1].status not in _UNEVENTFUL)

    # An item that failed has a history, so a few failures are found without reading every item.
    if ledger.ask("HLEN", Key.RUN + run_id + RunKey.HISTORY) <= SMALL_HISTORY:
        fields = (field.split(b"|") for field in ledger.ask("HKEYS", Key.RUN + run_id + RunKey.HISTORY))
        name = step.encode()
        logged = list(among(sorted({int(item) for owner, item, _ in fields if owner == name and item})))
        if sum(state.closed for _, state in logged) >= tally.closed - tally.ok + tally.degraded + tally.repaired:
            return [pair for pair in logged if start <= pair[0] < tally.total][:limit]
    return list(islice(among(range(start, tally.total)), limit))


def count_children(ledger: Ledger, run_id: str, step: str) -> int:
    """How many runs a step has started."""
    return int(ledger.ask("LLEN", Key.RUN + run_id + RunKey.CHILDREN + step))
