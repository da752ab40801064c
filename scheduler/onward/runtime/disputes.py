"""The conflicts that a step's merges report, on their way to the gate."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from onward.coordinator.state import Dispute
from onward.flows.conflicts import MAX_CANDIDATES, Conflict
from onward.flows.errors import FinalError
from onward.flows.plan import Plan
from onward.ledger import runs
from onward.ledger.attempts import Work
from onward.ledger.ledger import Ledger
from onward.ledger.records import to_json

MAX_CONFLICTS = 10_000


class Findings:
    """What one attempt's merges found. A later merge has the last word on a claim."""

    def __init__(self, ledger: Ledger, plan: Plan, work: Work) -> None:
        self._work = work
        self._found: dict[str, Conflict] = {}
        self._settled: set[str] = set()
        # Only a step that comes after a conflict has seen enough to settle it.
        known = runs.read_run(ledger, work.run_id).state.disputes if work.head.conflicted else {}
        above = plan.ancestors([work.step]) if known else set()
        self._inherited = {claim for claim, dispute in known.items() if dispute.step in above}

    def note(self, conflicts: Sequence[Conflict], settled: Iterable[str]) -> None:
        """Take in one merge."""
        for claim in settled if self._inherited or self._found else ():
            self._found.pop(claim, None)
            if claim in self._inherited:
                self._settled.add(claim)
        self._found.update((conflict.claim, conflict) for conflict in conflicts)
        if len(self._found) > MAX_CONFLICTS:
            raise FinalError(
                f"{len(self._found):,} conflicts are past the limit of {MAX_CONFLICTS:,} a step; add rules"
            )

    @property
    def leaves_open(self) -> bool:
        """Whether a conflict is neither settled nor kept."""
        return any(not conflict.kept for conflict in self._found.values())

    def extras(self) -> dict[str, Any]:
        """What the settlement carries."""
        disputes = {claim: to_json(self._dispute(conflict)).decode() for claim, conflict in self._found.items()}
        return {name: found for name, found in (("disputes", disputes), ("settled", list(self._settled))) if found}

    def _dispute(self, conflict: Conflict) -> Dispute:
        stored = asdict(conflict) | {"candidates": conflict.candidates[:MAX_CANDIDATES]}
        return Dispute(self._work.step, self._work.unit.started, stored, kept=conflict.kept)
