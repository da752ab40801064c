"""Every public name. Import them from `onward`."""

from onward.app import App
from onward.celery_adapter.steps import CeleryTask, celery_map, celery_step
from onward.client.dead_letters import DeadLetter, LetterGroup
from onward.client.flow import Flow, Job
from onward.client.guards import BreakerState, LimitState
from onward.client.report import AttemptRecord, Report, StepReport
from onward.client.run import Run
from onward.client.schedules import Schedule
from onward.conflicts import Conflict
from onward.drills.results import DrillResult
from onward.errors import (
    NOTHING,
    ConfigError,
    DefinitionError,
    FinalError,
    GapError,
    InputError,
    KeyConflictError,
    NotFoundError,
    Nothing,
    NoValueError,
    OnwardError,
    PolicyError,
    RedisFullError,
    ReplayError,
    ResourceError,
    StepCancelled,
    StepError,
    StepTimeout,
    TransientError,
    UnavailableError,
    UncertainError,
)
from onward.flows.context import Context, context
from onward.flows.edges import each, gathered, maybe, needs, one_of
from onward.flows.policy import Breaker, Limit, Retry
from onward.flows.steps import Map, Signal, Step
from onward.outcomes import Failure, Outcome
from onward.statuses import Kind, RunStatus, StepStatus

__all__ = [
    "NOTHING",
    "App",
    "AttemptRecord",
    "Breaker",
    "BreakerState",
    "CeleryTask",
    "ConfigError",
    "Conflict",
    "Context",
    "DeadLetter",
    "DefinitionError",
    "DrillResult",
    "Failure",
    "FinalError",
    "Flow",
    "GapError",
    "InputError",
    "Job",
    "KeyConflictError",
    "Kind",
    "LetterGroup",
    "Limit",
    "LimitState",
    "Map",
    "NoValueError",
    "NotFoundError",
    "Nothing",
    "OnwardError",
    "Outcome",
    "PolicyError",
    "RedisFullError",
    "ReplayError",
    "Report",
    "ResourceError",
    "Retry",
    "Run",
    "RunStatus",
    "Schedule",
    "Signal",
    "Step",
    "StepCancelled",
    "StepError",
    "StepReport",
    "StepStatus",
    "StepTimeout",
    "TransientError",
    "UnavailableError",
    "UncertainError",
    "celery_map",
    "celery_step",
    "context",
    "each",
    "gathered",
    "maybe",
    "needs",
    "one_of",
]  # fmt: skip
