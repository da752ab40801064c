"""How the evidence on one type of claim is weighed."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from enum import StrEnum
from functools import lru_cache
from typing import Any

from onward.agents.evidence import Evidence
from onward.errors import DefinitionError

_DIGITS = re.compile(r"([0-9]{1,100})")


class Reason(StrEnum):
    """Why a fact stands although other evidence gives another value."""

    NEWER = "newer"
    SOURCE = "source"
    VERSION = "version"
    FRESHNESS = "freshness"
    RULING = "ruling"


class Rule:
    """The rule for one type of claim. Durations are seconds or `timedelta`.

    Evidence older than `max_age` is left out. Each source's newest observation counts. With a `tolerance`, those
    count instead that are at most so long before the newest of any source. If they disagree, these narrow them
    down, in this order:

    - `sources`: the sources to believe, best first. The others come last, as equals.
    - `latest_version`: the highest `version`, if every piece has one.
    - `freshest`: the newest observation, however small its lead.
    """

    __slots__ = ("_ranks", "freshest", "latest_version", "max_age", "sources", "tolerance")

    def __init__(
        self,
        *,
        tolerance: float | timedelta | None = None,
        sources: Sequence[str] = (),
        latest_version: bool = False,
        freshest: bool = False,
        max_age: float | timedelta | None = None,
    ) -> None:
        if isinstance(sources, str) or not isinstance(sources, Sequence) or len(set(sources)) < len(sources):
            raise DefinitionError(f"Rule: sources must be a list of distinct names, not {sources!r}")
        self.tolerance = None if tolerance is None else _duration(tolerance, "tolerance")
        self.max_age = None if max_age is None else _duration(max_age, "max_age")
        self.sources = tuple(sources)
        self.latest_version = latest_version
        self.freshest = freshest
        self._ranks = {source: rank for rank, source in enumerate(sources)}

    def current(self, pieces: list[Evidence]) -> list[Evidence]:
        """The pieces that a later observation has not overtaken. They come and stay newest first."""
        if self.tolerance is not None:
            return [one for one in pieces if pieces[0].observed_at - one.observed_at <= self.tolerance]
        newest = {one.source: one.observed_at for one in reversed(pieces)}
        return [one for one in pieces if one.observed_at == newest[one.source]]

    def narrowings(self, pieces: list[Evidence]) -> Iterator[tuple[Reason, list[Evidence]]]:
        """What is left of `pieces` after each preference that this rule has."""
        if self.sources:
            pieces = _highest(pieces, [-self._ranks.get(one.source, len(self._ranks)) for one in pieces])
            yield Reason.SOURCE, pieces
        if self.latest_version and all(one.version is not None for one in pieces):
            pieces = _highest(pieces, [_version_order(str(one.version)) for one in pieces])
            yield Reason.VERSION, pieces
        if self.freshest:
            yield Reason.FRESHNESS, _highest(pieces, [one.observed_at for one in pieces])


def _duration(value: float | timedelta, name: str) -> timedelta:
    try:
        duration = value if isinstance(value, timedelta) else timedelta(seconds=value)
    except (TypeError, ValueError, OverflowError):
        duration = timedelta.min
    if duration < timedelta(0):
        raise DefinitionError(f"Rule: {name} must be zero or more seconds, or a timedelta, not {value!r}")
    return duration


def _highest(pieces: list[Evidence], scores: list[Any]) -> list[Evidence]:
    best = max(scores)
    return [piece for piece, score in zip(pieces, scores, strict=True) if score == best]


@lru_cache(maxsize=1024)
def _version_order(version: str) -> tuple[str | int, ...]:
    """Compare runs of digits as numbers, so that "v10" follows "v9"."""
    return tuple(int(part) if place % 2 else part for place, part in enumerate(_DIGITS.split(version)))
