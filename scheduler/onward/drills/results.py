"""Drills that are under way, and the last result of each fallback."""

from datetime import datetime

from msgspec import Struct

from onward.ledger import tables
from onward.ledger.ledger import Ledger
from onward.ledger.tables import Table


class DrillResult(Struct, frozen=True):
    """How one fallback did. `at` is when the drill began; `run_id` is empty if it could not start."""

    flow: str
    step: str
    fallback: str
    at: datetime
    run_id: str = ""
    passed: bool = False
    reason: str = ""
    seconds: float = 0.0

    @property
    def name(self) -> str:
        """The fallback's full name: "flow.step.function"."""
        return f"{self.flow}.{self.step}.{self.fallback}"


class Pending(Struct, frozen=True):
    """A drill whose run has not been judged, and the seconds that it may take."""

    drill: DrillResult
    timeout: float


def add_pending(ledger: Ledger, pending: Pending) -> None:
    """Leave a drill for whoever sees its run end."""
    tables.put(ledger, Table.PENDING_DRILLS, pending.drill.run_id, pending)


def read_pending(ledger: Ledger) -> list[Pending]:
    """The drills that have no result yet."""
    return tables.read(ledger, Table.PENDING_DRILLS, Pending)


def record(ledger: Ledger, result: DrillResult) -> None:
    """Keep a result, unless a drill that began later has one already."""
    if not any(other.name == result.name and other.at > result.at for other in read_results(ledger)):
        tables.put(ledger, Table.DRILLS, result.name, result)
    tables.delete(ledger, Table.PENDING_DRILLS, result.run_id)


def read_results(ledger: Ledger) -> list[DrillResult]:
    """The last result of every fallback that was ever drilled, by name."""
    return sorted(tables.read(ledger, Table.DRILLS, DrillResult), key=lambda result: result.name)
