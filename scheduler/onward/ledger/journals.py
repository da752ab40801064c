"""A unit's journal, as the attempt that owns the unit writes it and as anybody reads it."""

from typing import Any, Literal

from onward.errors import StepCancelled
from onward.ledger import records
from onward.ledger.attempts import Work
from onward.ledger.keys import Key, RunKey
from onward.ledger.ledger import Ledger
from onward.ledger.runs import PAGE, read_bounded

FIRST_PAGE = 8


def read_journal(ledger: Ledger, ref: str) -> list[bytes]:
    """The entries of the step or item `ref`, oldest first."""
    key, entries = Key.RUN + ref.partition("|")[0] + RunKey.JOURNALS, list[bytes]()
    while True:
        page = range(len(entries), len(entries) + min(FIRST_PAGE + len(entries), PAGE))
        for entry in read_bounded(ledger, key, [f"{ref}#{index}" for index in page]):
            if entry is None:
                return entries
            entries.append(entry)


class AttemptJournal:
    """Implements `Journal`. An attempt numbers its changes, so that the ledger applies each of them once."""

    def __init__(self, ledger: Ledger, work: Work) -> None:
        self._ledger, self._work = ledger, work
        self._stored = 0
        self._changes: list[str | Literal[False]] = []  # False empties the journal

    def read(self) -> list[bytes]:
        return read_journal(self._ledger, self._work.ref)

    def append(self, entry: bytes, *, reset: bool = False) -> None:
        self._changes += [False, entry.decode()] if reset else [entry.decode()]

    def flush(self) -> None:
        work, count = self._work, len(self._changes)
        token = (work.ref, work.state.session_id, work.state.attempt_number)
        if not self._ledger.run("append", *token, records.pack(self._unstored()), confirmed=True):
            raise StepCancelled
        self._stored += count
        del self._changes[:count]

    def extras(self) -> dict[str, Any]:
        """What the attempt's settlement has yet to store."""
        return {"journal": self._unstored()} if self._changes else {}

    def _unstored(self) -> dict[str, Any]:
        return {"after": self._stored, "changes": self._changes}
