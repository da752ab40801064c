"""The words for how a failure, a step and a run stand."""

from enum import StrEnum


class Kind(StrEnum):
    """What sort of failure a step met, which decides whether it is tried again."""

    TRANSIENT = "transient"
    TIMEOUT = "timeout"
    RESOURCE = "resource"
    FINAL = "final"
    GAP = "gap"
    UNCERTAIN = "uncertain"
    CRASH = "crash"


class StepStatus(StrEnum):
    """Where one step, or one item of a map, stands."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUCCESS = "SUCCESS"
    FAILED_RETRYABLE = "FAILED_RETRYABLE"
    DEGRADED = "DEGRADED"
    COMPENSATING = "COMPENSATING"
    COMPENSATED = "COMPENSATED"
    SKIPPED = "SKIPPED"
    BLOCKED = "BLOCKED"
    FAILED_FINAL = "FAILED_FINAL"
    NOT_TAKEN = "NOT_TAKEN"
    CANCELLED = "CANCELLED"
    UNDONE = "UNDONE"


class RunStatus(StrEnum):
    """Where a run stands. The gate decides, never a step."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    WAITING = "WAITING"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"
    COMPENSATING = "COMPENSATING"
    PARTIAL = "PARTIAL"
    COMPLETED_WITH_COMPENSATION = "COMPLETED_WITH_COMPENSATION"
    COMPLETED_WITH_DEGRADATION = "COMPLETED_WITH_DEGRADATION"
    COMPLETED = "COMPLETED"


RETRYABLE = frozenset({Kind.TRANSIENT, Kind.TIMEOUT, Kind.RESOURCE})

# The step produced its own value, as opposed to a default or a draft.
ANSWERED = frozenset({StepStatus.SUCCESS, StepStatus.DEGRADED, StepStatus.COMPENSATED})

COMPLETED = frozenset(
    {RunStatus.COMPLETED, RunStatus.COMPLETED_WITH_DEGRADATION, RunStatus.COMPLETED_WITH_COMPENSATION}
)
