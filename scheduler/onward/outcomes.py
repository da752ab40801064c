"""What a step hands to its consumers: a value or a gap, and how far it can be trusted."""

from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

from onward.errors import NOTHING, Nothing, NoValueError
from onward.statuses import ANSWERED, Kind, StepStatus

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why an attempt failed. `id` is the same however often the failure is acted on."""

    kind: Kind
    type: str
    message: str
    traceback: str = ""
    retry_after: float | None = None
    id: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class Outcome(Generic[T_co]):
    """An optional input: a value, or the reason why there is none."""

    __slots__ = ("_value", "error", "key", "status", "trusted")

    def __init__(
        self,
        value: T_co | Nothing = NOTHING,
        *,
        status: StepStatus = StepStatus.SUCCESS,
        trusted: bool = False,
        error: Failure | None = None,
        key: str | int | None = None,
    ) -> None:
        self._value = value
        self.status = status
        self.trusted = trusted
        self.error = error
        self.key = key

    @property
    def ok(self) -> bool:
        """Whether the step, its fallback or its compensator answered. False for a default or a draft."""
        return self.status in ANSWERED and self.has_value

    @property
    def has_value(self) -> bool:
        """Whether `value` can be read. True for a default or a draft too."""
        return self._value is not NOTHING

    @property
    def value(self) -> T_co:
        """The value, which may be `None`. Raises `NoValueError` if there is none."""
        if isinstance(self._value, Nothing):
            why = f" ({self.error})" if self.error else ""
            raise NoValueError(f"this outcome is {self.status} and has no value{why}; check .ok first")
        return self._value

    def __bool__(self) -> NoReturn:
        raise TypeError("an Outcome is neither true nor false: test outcome.ok, then read outcome.value")

    def __repr__(self) -> str:
        return f"Outcome({self._value!r}, status={self.status}, trusted={self.trusted}, error={self.error})"
