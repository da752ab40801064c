"""Drills that are under way, and the last result of each fallback."""

from datetime import datetime

import msgspec
from msgspec import Struct

from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.link import Command
from onward.ledger.records import to_json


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
    ledger.ask("HSET", Key.PENDING_DRILLS, pending.drill.run_id, to_json(pending))


def read_pending(ledger: Ledger) -> list[Pending]:
    """The drills that have no result yet."""
    return [msgspec.json.decode(stored, type=Pending) for stored in ledger.ask("HVALS", Key.PENDING_DRILLS)]


def record(ledger: Ledger, result: DrillResult) -> None:
    """Keep a result, unless a drill that began later has one already."""
    commands: list[Command] = [("HDEL", ledger.prefix + Key.PENDING_DRILLS, result.run_id)]
    stored = ledger.ask("HGET", Key.DRILLS, result.name)
    if not stored or msgspec.json.decode(stored, type=DrillResult).at <= result.at:
        commands.insert(0, ("HSET", ledger.prefix + Key.DRILLS, result.name, to_json(result)))
    ledger.link.call_many(commands)


def read_results(ledger: Ledger) -> list[DrillResult]:
    """The last result of every fallback that was ever drilled, by name."""
    results = (msgspec.json.decode(stored, type=DrillResult) for stored in ledger.ask("HVALS", Key.DRILLS))
    return sorted(results, key=lambda result: result.name)
