"""Parts for agent pipelines: evidence that is merged without hiding its conflicts, and a bounded supervisor."""

from onward.agents.evidence import Evidence
from onward.agents.merging import Merged, merge
from onward.agents.messages import (
    Assignment,
    Check,
    Decision,
    Dispatch,
    Ending,
    Offer,
    Refusal,
    Result,
    State,
    Supervision,
    decision_schema,
)
from onward.agents.options import Role
from onward.agents.round_log import rounds_of
from onward.agents.rules import Reason, Rule
from onward.agents.supervising import supervisor
from onward.conflicts import Conflict, ConflictKind

__all__ = [
    "Assignment",
    "Check",
    "Conflict",
    "ConflictKind",
    "Decision",
    "Dispatch",
    "Ending",
    "Evidence",
    "Merged",
    "Offer",
    "Reason",
    "Refusal",
    "Result",
    "Role",
    "Rule",
    "State",
    "Supervision",
    "decision_schema",
    "merge",
    "rounds_of",
    "supervisor",
]
