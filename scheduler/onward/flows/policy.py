"""The policy that a step declares: retries, limits and breakers."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict

from onward.errors import NOTHING, DefinitionError, Nothing
from onward.flows.names import Duration, check_function, checked_name, seconds, whole

Matcher: TypeAlias = type[BaseException] | Callable[[Any], bool]
FinalAction: TypeAlias = Literal["skip", "abort"]

_RATE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*/\s*(s|sec|second|m|min|minute|h|hour|d|day)\s*")
_PERIODS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Retry:
    """Exponential backoff with jitter. `on` and `never` take exception types or predicates.

    `max_backoff` is by default a minute, or `backoff` if that is longer.
    """

    def __init__(
        self,
        max_retries: int = 3,
        backoff: Duration = 1,
        max_backoff: Duration | Nothing = NOTHING,
        on: Matcher | Iterable[Matcher] = (),
        never: Matcher | Iterable[Matcher] = (),
    ) -> None:
        self.max_retries = whole(max_retries, "Retry's max_retries", least=0)
        self.backoff = seconds(backoff, "Retry's backoff", zero=True)
        longest = max(60, self.backoff) if max_backoff is NOTHING else max_backoff
        self.max_backoff = seconds(longest, "Retry's max_backoff", zero=True)
        self.on = _matchers(on, "on")
        self.never = _matchers(never, "never")


def _matchers(given: Matcher | Iterable[Matcher], option: str) -> tuple[Matcher, ...]:
    matchers = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(issubclass(one, BaseException) if isinstance(one, type) else callable(one) for one in matchers):
        raise DefinitionError(
            f"Retry's {option} is {given!r}: give exception types or a predicate, as in {option}=[KeyError]"
        )
    for matcher in matchers:
        if not isinstance(matcher, type):
            check_function(matcher, f"Retry's {option}", f"{option}=lambda error: 'busy' in str(error)")
    return matchers


def per_second(rate: object) -> float:
    """A rate such as "20/s" or "100/m", in tokens a second."""
    match = _RATE.fullmatch(rate) if isinstance(rate, str) else None
    if not match or float(match[1]) == 0:
        raise DefinitionError(f"the rate {rate!r} is not a count per s, m, h or d, as in '20/s' or '100/m'")
    return float(match[1]) / _PERIODS[match[2][0]]


@dataclass(frozen=True, kw_only=True)
class Limit:
    """Concurrency and rate across all workers. Steps that give the same `name` share the limit.

    `by` gives each key a limit of its own, and `cost` says how many of the rate's tokens a call takes.
    Both see the map's item, else the run's input.
    """

    name: str | None = None
    concurrency: int | None = None
    rate: str | None = None
    by: Callable[[Any], object] | None = None
    cost: Callable[[Any], float] | None = None

    def __post_init__(self) -> None:
        if self.name is not None:
            checked_name(self.name, "a limit")
        if self.concurrency is None and self.rate is None:
            raise DefinitionError("a Limit needs concurrency or rate, as in Limit(concurrency=5, rate='20/s')")
        if self.concurrency is not None:
            whole(self.concurrency, "Limit's concurrency", least=1)
        if self.rate is not None:
            per_second(self.rate)
        if self.by is not None:
            check_function(self.by, "Limit's by", "by=lambda order: order.shop")
        if self.cost is not None:
            check_function(self.cost, "Limit's cost", "cost=lambda text: len(text) / 4")
            if self.rate is None:
                raise DefinitionError("Limit's cost counts a rate's tokens, not slots; add a rate, as in rate='20/s'")


class Breaker:
    """After `failures` retryable failures in a row, stop calling the step for `reset_after` seconds."""

    def __init__(self, failures: int = 5, reset_after: Duration = 30) -> None:
        self.failures = whole(failures, "Breaker's failures", least=1)
        self.reset_after = seconds(reset_after, "Breaker's reset_after")


class FlowOptions(TypedDict, total=False):
    """The options of a flow."""

    timeout: Duration | None
    fail_fast: bool
    conflict_timeout: Duration | None


class HandlerOptions(TypedDict, total=False):
    """The options of a fallback, compensator, reconciler or undo. A time of `None` is no limit."""

    queue: str
    retry: Retry
    timeout: Duration | None
    kill_after: Duration | None


class StepOptions(HandlerOptions, total=False):
    """The options of a step, map, result or job."""

    name: str
    deadline: Duration | None
    when: Callable[..., bool] | None
    default: object
    on_final_failure: FinalAction | None
    effect: bool
    idempotent: bool
    limit: Limit | None
    breaker: Breaker | None


class MapOptions(StepOptions, total=False):
    """The options of a map."""

    concurrency: int | None
    min_ok: float | None
    key: Callable[[Any], str | int] | None
