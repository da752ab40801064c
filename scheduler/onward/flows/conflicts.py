"""A claim on which the evidence disagrees, as the gate and the report see it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

MAX_CANDIDATES = 20  # of one conflict, as a run stores it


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
