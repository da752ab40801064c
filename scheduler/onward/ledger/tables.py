"""Small tables of records by name, for features that need no transition of their own."""

from enum import Enum
from typing import TypeVar

import msgspec

from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.records import to_json

T = TypeVar("T")


class Table(Enum):
    """The tables that there are."""

    DRILLS = Key.DRILLS
    PENDING_DRILLS = Key.PENDING_DRILLS


def put(ledger: Ledger, table: Table, name: str, record: object) -> None:
    """Store a record, in the place of any with that name."""
    ledger.ask("HSET", table.value, name, to_json(record))


def delete(ledger: Ledger, table: Table, name: str) -> None:
    """Delete a record, if it is there."""
    ledger.ask("HDEL", table.value, name)


def read(ledger: Ledger, table: Table, kind: type[T]) -> list[T]:
    """Every record."""
    return [msgspec.json.decode(stored, type=kind) for stored in ledger.ask("HVALS", table.value)]
