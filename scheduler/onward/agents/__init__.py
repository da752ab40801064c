"""Parts for agent pipelines: evidence that is merged without hiding its conflicts."""

from onward.agents.evidence import Evidence
from onward.agents.merging import Merged, merge
from onward.agents.rules import Reason, Rule
from onward.flows.conflicts import Conflict, ConflictKind

__all__ = ["Conflict", "ConflictKind", "Evidence", "Merged", "Reason", "Rule", "merge"]
