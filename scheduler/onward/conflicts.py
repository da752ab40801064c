"""Claims on which the evidence disagrees. A run keeps each as a question for a person, and a ruling is the answer."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from onward.coordinator import questions
from onward.coordinator.decision import Decision
from onward.coordinator.state import RunState
from onward.errors import FinalError, InputError, NotFoundError
from onward.flows.names import nearest
from onward.ledger import runs
from onward.runtime import decisions
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.questions import AttemptQuestions
from onward.values.schemas import encode_by_schema

TOPIC = "conflict"
CONFLICT_PREFIX = f"{TOPIC}:"  # before the claim, in the name of a blocker and of the signal that rules on it
MAX_CONFLICTS = 10_000  # of one step
MAX_CANDIDATES = 20  # of one conflict, as a run stores it

_TEXT = {"type": "string", "minLength": 1}
_EVIDENCE = {
    "required": ["artifact_id", "value", "source", "observed_at"],
    "properties": {"artifact_id": _TEXT, "source": _TEXT, "observed_at": {"type": "string", "format": "date-time"}},
}
# A ruling names a candidate, keeps the conflict, or brings new evidence.
_RULING = {"type": ["string", "object"], "if": {"const": {"keep": True}}, "else": _EVIDENCE}


class ConflictKind(StrEnum):
    """Why the evidence on a claim gives no fact."""

    VALUE = "value"
    """One artifact holds two values, or one source gave two at the same instant."""

    TIME = "time"
    """One source gave two values, too close in time to say which is newer."""

    SOURCE = "source"
    """Different sources disagree."""


@dataclass(frozen=True, slots=True)
class Conflict:
    """A disagreement that no rule settled. Unless it is `kept`, the gate does not let the run complete.

    `candidates` are JSON objects with `artifact_id`, `value`, `source` and `observed_at`, newest first.
    """

    claim: str
    kind: ConflictKind
    kept: bool
    candidates: tuple[dict[str, Any], ...]


def record(attempt: AttemptQuestions, conflicts: Iterable[Conflict], settled: Iterable[str]) -> None:
    """Tell the run which claims a merge left in conflict, and which it settled."""
    attempt.withdraw(settled)
    for conflict in conflicts:
        details = asdict(replace(conflict, candidates=conflict.candidates[:MAX_CANDIDATES]))
        attempt.ask(TOPIC, conflict.claim, details, waived=conflict.kept)
    if (count := len(attempt.asked)) > MAX_CONFLICTS:
        raise FinalError(f"{count:,} conflicts are past the limit of {MAX_CONFLICTS:,} a step; add rules")


def conflicts_in(run: RunState) -> list[Conflict]:
    """The run's conflicts that are open or were kept, by claim."""
    return [
        Conflict(claim, ConflictKind(one.details["kind"]), one.waived, tuple(one.details["candidates"]))
        for claim, one in sorted(run.questions.items())
        if one.topic == TOPIC
    ]


def rule(runtime: AppRuntime, run_id: str, name: str, choice: object, by: str) -> bool:
    """Settle the conflict that is named "conflict:CLAIM". False if a ruling had counted already."""
    claim = name.removeprefix(CONFLICT_PREFIX)
    ruling = encode_by_schema(_RULING, choice, f"the ruling on {claim}")

    def change(decision: Decision) -> bool:
        asked = decision.run.questions
        if claim not in asked:
            if claim in runs.read_answers(runtime.ledger, run_id):
                return False
            raise NotFoundError(f"run {run_id} has no conflict on {claim!r}{nearest(claim, asked)}")
        known = [candidate["artifact_id"] for candidate in asked[claim].details["candidates"]]
        if isinstance(choice, str) and choice not in known:
            raise InputError(f"{choice!r} is not evidence in the conflict on {claim!r}; choose among {known}")
        if counts := questions.answer(decision, claim, ruling):
            decision.note(f"ruled on {claim}", by)
        return counts

    return decisions.intervene(runtime, run_id, change)
