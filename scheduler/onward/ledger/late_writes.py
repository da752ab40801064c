"""Reading and recording the result of a write whose attempt had lost its token."""

import msgspec

from onward.coordinator.late_writes import LateResult
from onward.coordinator.state import LateWrite, Move
from onward.ledger import records
from onward.ledger.attempts import FACTS_HEADER, Settlement
from onward.ledger.keys import Field, Key, RunKey
from onward.ledger.ledger import Ledger
from onward.statuses import Kind


class RefusedSettlement:
    """A settlement that was refused, read back."""

    def __init__(self, ledger: Ledger, settlement: Settlement) -> None:
        self._ledger = ledger
        facts, state, value = settlement
        self._ref, self.run_id, self.step, item, *_, outcome = msgspec.msgpack.decode(FACTS_HEADER + facts)[:8]
        self.was_called = bool(outcome)
        given = value if outcome == "success" else None
        self.result = LateResult(
            records.unpack_state(state), given, outcome == Kind.UNCERTAIN, int(item) if item else None
        )

    def read_state(self) -> bytes | None:
        """The unit's state as it is stored now."""
        key, item = Key.RUN + self.run_id, self.result.item
        where = (
            (key, Field.STATE + self.step) if item is None else (key + RunKey.ITEMS + self.step, f"{Field.STATE}{item}")
        )
        return self._ledger.ask("HGET", *where)  # type: ignore[no-any-return]

    def record(self, judged: bytes, move: Move, note: LateWrite | None) -> bool:
        """False if the unit's state is no longer the one that was `judged`."""
        arguments = (*records.move_arguments(move), records.pack(note) if note else b"")
        return bool(self._ledger.run("record_late_write", self._ref, judged, *arguments))
