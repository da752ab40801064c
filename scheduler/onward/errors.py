"""Errors that Onward raises to its callers, and errors that steps raise to Onward."""

from datetime import timedelta
from typing import ClassVar, Final, final

from onward.statuses import Kind


@final
class Nothing:
    """The type of `NOTHING`."""

    def __repr__(self) -> str:
        return "NOTHING"


NOTHING: Final = Nothing()
"""No value at all, where `None` would be one. A reconciler returns it for a write that did not happen."""


class OnwardError(Exception):
    """The base of every error that Onward defines."""


class DefinitionError(OnwardError, ValueError):
    """An app, flow or step is declared in a way that cannot work."""

    is_in_graph = False  # it was found as a flow's graph was checked, and not in the arguments of a call


class ConfigError(OnwardError, ValueError):
    """A setting is missing or wrong, or the server is not fit to hold the ledger."""


class InputError(OnwardError, ValueError):
    """A value fails its schema or is past a limit. Nothing was stored."""


class KeyConflictError(InputError):
    """The submit key was already used with another input."""


class PolicyError(OnwardError, ValueError):
    """A change of policy was refused whole."""


class NotFoundError(OnwardError, LookupError):
    """There is no such flow, step, run or dead letter."""


class NoValueError(OnwardError, LookupError):
    """`.value` was read from an outcome or a report that has none."""


class ReplayError(OnwardError):
    """The run cannot be replayed as it stands."""


class UnavailableError(OnwardError, ConnectionError):
    """Redis did not answer, so the call may or may not have taken effect."""


class RedisFullError(UnavailableError):
    """Redis is out of memory and took nothing."""


class StepError(OnwardError):
    """A failure that names its own kind. `partial` is a draft for consumers while a compensator repairs it."""

    kind: ClassVar[Kind] = Kind.FINAL

    def __init__(self, *args: object, partial: object = NOTHING) -> None:
        super().__init__(*args)
        self.partial = partial


class TransientError(StepError):
    """A passing fault: the step is retried."""

    kind = Kind.TRANSIENT


class ResourceError(StepError):
    """Something is exhausted: the step is retried, after `retry_after` seconds in place of its backoff."""

    kind = Kind.RESOURCE

    def __init__(self, *args: object, retry_after: float | timedelta | None = None, partial: object = NOTHING) -> None:
        super().__init__(*args, partial=partial)
        self.retry_after = retry_after.total_seconds() if isinstance(retry_after, timedelta) else retry_after


class FinalError(StepError):
    """Trying again cannot help: the step goes on down the ladder."""


class GapError(StepError):
    """The source answered, and has no answer. Never retried, and reported apart from faults."""

    kind = Kind.GAP


class UncertainError(StepError):
    """A write may or may not have happened: it is reconciled before anything else."""

    kind = Kind.UNCERTAIN


class StepTimeout(BaseException):
    """Raised inside a sync step whose time is up. `except Exception` does not catch it."""


class StepCancelled(BaseException):
    """Raised inside a sync step that nobody awaits any more. `except Exception` does not catch it."""
