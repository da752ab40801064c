"""Reading dead letters. They are written and removed only by a decision about their run."""

from collections.abc import Sequence
from dataclasses import dataclass

from onward.coordinator.state import Letter
from onward.ledger.constants import LETTER_GROUP_LENGTH
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.link import Command
from onward.ledger.records import read_letter


def read_letters(ledger: Ledger, ids: Sequence[str]) -> list[Letter]:
    """Those of the letters that are open."""
    stored = ledger.ask("HMGET", Key.LETTERS, *ids) if ids else []
    return [read_letter(letter[LETTER_GROUP_LENGTH:]) for letter in stored if letter]


def _index(ledger: Ledger, group: str | None) -> str:
    return f"{ledger.prefix}{Key.LETTER_GROUP}{group}" if group else f"{ledger.prefix}{Key.LETTERS_BY_TIME}"


def newest_ids(
    ledger: Ledger, groups: Sequence[str] | None, since: float, until: float, limit: int | None
) -> list[str]:
    """The ids of the letters in some groups, or in all, newest first."""
    bounds = (until, since, "BYSCORE", "REV", "LIMIT", 0, -1 if limit is None else limit)
    indexes = [_index(ledger, group) for group in ([None] if groups is None else groups)]
    if len(indexes) == 1:
        return [letter.decode() for letter in ledger.link.call(("ZRANGE", indexes[0], *bounds))]
    replies = ledger.link.call_many([("ZRANGE", index, *bounds, "WITHSCORES") for index in indexes]) if indexes else []
    found = [(float(at), letter) for reply in replies for letter, at in zip(reply[::2], reply[1::2], strict=True)]
    return [letter.decode() for _, letter in sorted(found, reverse=True)[:limit]]


@dataclass(frozen=True)
class Group:
    """The letters of one flow, step, reason and type of error. `sample` is the newest."""

    id: str
    count: int
    first: int
    sample: Letter


def read_groups(ledger: Ledger, since: float, until: float) -> list[Group]:
    """Every group that has letters in a span of time."""
    ids = [group.decode() for group in ledger.ask("SMEMBERS", Key.LETTER_GROUPS)]
    commands: list[Command] = []
    for index in (_index(ledger, group) for group in ids):
        commands += [
            ("ZCOUNT", index, since, until),
            ("ZRANGE", index, since, until, "BYSCORE", "LIMIT", 0, 1, "WITHSCORES"),
            ("ZRANGE", index, until, since, "BYSCORE", "REV", "LIMIT", 0, 1),
        ]
    replies = ledger.link.call_many(commands) if commands else []
    rows = [row for row in zip(ids, replies[::3], replies[1::3], replies[2::3], strict=True) if all(row)]
    samples = {letter.id: letter for letter in read_letters(ledger, [row[3][0].decode() for row in rows])}
    return [
        Group(group, count, int(float(oldest[1])), samples[newest[0].decode()])
        for group, count, oldest, newest in rows
        if newest[0].decode() in samples
    ]
