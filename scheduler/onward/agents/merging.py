"""Merge evidence into facts, and keep what disagrees in sight."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, cast

from pydantic import ValidationError

from onward.agents.evidence import Evidence
from onward.agents.rules import Reason, Rule
from onward.conflicts import MAX_CANDIDATES, Conflict, ConflictKind, record
from onward.coordinator.state import Answer
from onward.errors import InputError
from onward.flows.context import current
from onward.runtime.attempt_context import AttemptContext
from onward.values.faults import describe

_NO_RULE = Rule()
_OWN_IDENTITY = frozenset({str, int, float})
_artifact = attrgetter("artifact_id")
_time_and_id = attrgetter("observed_at", "artifact_id")


@dataclass(frozen=True, slots=True)
class Merged:
    """The result of `merge`. Each claim is in exactly one of `facts`, `conflicts` and `stale`.

    `reasons` says, for each fact that other evidence contradicts, why it stands.
    """

    facts: dict[str, Evidence] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    reasons: dict[str, Reason] = field(default_factory=dict)


def merge(
    items: Iterable[Evidence],
    *,
    rules: Mapping[str, Rule] | None = None,
    keep: bool | Collection[str] = False,
    rulings: Mapping[str, Any] | None = None,
    now: datetime | None = None,
) -> Merged:
    """Turn evidence into facts and conflicts. The order of `items` never matters.

    `rules` are by claim type. `keep` names the claims whose conflicts need not hold up the run, or is
    `True` for all. `rulings` settle conflicts by claim: an artifact id, a new piece of evidence, or
    `{"keep": True}`. `now` is what `max_age` counts from. Inside a step, the run's own rulings apply too,
    and the gate learns the result.
    """
    rules = rules or {}
    if not isinstance(rules, Mapping) or not all(isinstance(rule, Rule) for rule in rules.values()):
        raise InputError("merge: rules must be a dict from claim type to Rule")
    if isinstance(keep, str):
        raise InputError(f"merge: keep must be True or a list of claims, such as [{keep!r}]")
    if now is not None and now.utcoffset() is None:
        raise InputError("merge: now must have a time zone")
    now = now or datetime.now(UTC)
    kept = () if isinstance(keep, bool) else frozenset(keep)
    step = cast(AttemptContext | None, current())
    by_claim = _by_claim(items)
    merged = Merged()
    for claim in sorted(by_claim):
        pieces = by_claim[claim]
        rule = _rule_for(claim, pieces, rules) if rules else _NO_RULE
        if rule.max_age is not None:
            pieces = [piece for piece in pieces if now - piece.observed_at <= rule.max_age]
        if len(pieces) == 1:
            merged.facts[claim] = pieces[0]
        elif not pieces:
            merged.stale.append(claim)
        else:
            _weigh(claim, pieces, rule, keep is True or claim in kept, merged)
    if merged.conflicts:
        merged = _apply_rulings(merged, by_claim, step.questions.answers() if step else {}, rulings or {})
    if step:
        record(step.questions, merged.conflicts, merged.facts.keys())
    return merged


def _by_claim(items: Iterable[Evidence]) -> dict[str, list[Evidence]]:
    by_claim = defaultdict(list)
    for piece in items:
        if type(piece) is not Evidence and not isinstance(piece, Evidence):
            raise InputError(f"merge: each item must be an Evidence, and one is a {type(piece).__name__}")
        by_claim[piece.claim].append(piece)
    return by_claim


def _rule_for(claim: str, pieces: list[Evidence], rules: Mapping[str, Rule]) -> Rule:
    types = {piece.claim_type for piece in pieces if piece.claim_type}
    if len(types) < 2:
        return rules.get(types.pop() if types else claim, _NO_RULE)
    # The pieces dispute even the claim's type, so no type's preferences may pick a winner.
    tolerances = [given for name in types if (given := rules.get(name, _NO_RULE).tolerance) is not None]
    return Rule(tolerance=max(tolerances)) if len(tolerances) == len(types) else _NO_RULE


def _identity(value: Any) -> Hashable:
    """Equal for equal JSON: 1 is 1.0 and key order is nothing, but `True` is not 1."""
    if type(value) in _OWN_IDENTITY:
        return value  # type: ignore[no-any-return]
    if isinstance(value, dict):
        return frozenset((name, _identity(part)) for name, part in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return (bool, value) if isinstance(value, bool) else value


def _agree(pieces: list[Evidence]) -> bool:
    first = _identity(pieces[0].value)
    for piece in pieces[1:]:  # noqa: SIM110 (all() costs twice as much on the usual two or three pieces)
        if _identity(piece.value) != first:
            return False
    return True


def _whole(piece: Evidence) -> tuple[datetime, str, str]:
    return piece.observed_at, piece.artifact_id, piece.model_dump_json()


def _newest_first(pieces: list[Evidence]) -> tuple[list[Evidence], Collection[str]]:
    """The pieces without duplicates, in an order of their own, and the artifacts that hold several values."""
    if len(set(map(_artifact, pieces))) == len(pieces):
        return sorted(pieces, key=_time_and_id, reverse=True), ()
    tied = len(set(map(_time_and_id, pieces))) < len(pieces)
    distinct: dict[tuple[str, Hashable], Evidence] = {}
    for piece in sorted(pieces, key=_whole if tied else _time_and_id, reverse=True):
        distinct.setdefault((piece.artifact_id, _identity(piece.value)), piece)
    seen: set[str] = set()
    torn: set[str] = set()
    for artifact, _ in distinct:
        (torn if artifact in seen else seen).add(artifact)
    return list(distinct.values()), torn


def _weigh(claim: str, pieces: list[Evidence], rule: Rule, kept: bool, merged: Merged) -> None:
    """Add the claim's fact, or its conflict, to `merged`."""
    pieces, torn = _newest_first(pieces)
    if _agree(pieces):
        merged.facts[claim] = pieces[0]
        return
    latest = left = rule.current(pieces)
    reason = Reason.NEWER
    narrowings = rule.narrowings(latest)
    # An artifact that contradicts itself never wins, though a rule may prefer another one.
    while _any_of(torn, left) or not _agree(left):
        if (narrower := next(narrowings, None)) is None:
            if torn:
                artifacts = set(map(_artifact, latest))
                latest = [piece for piece in pieces if piece.artifact_id in artifacts]
            kind = ConflictKind.VALUE if _any_of(torn, left) else _kind_of(left)
            merged.conflicts.append(Conflict(claim, kind, kept, tuple(map(_candidate, latest))))
            return
        reason, left = narrower
    merged.facts[claim] = left[0]
    merged.reasons[claim] = reason


def _any_of(artifacts: Collection[str], pieces: list[Evidence]) -> bool:
    return bool(artifacts) and not set(map(_artifact, pieces)).isdisjoint(artifacts)


def _kind_of(pieces: list[Evidence]) -> ConflictKind:
    if len({piece.source for piece in pieces}) > 1:
        return ConflictKind.SOURCE
    said = {(piece.observed_at, _identity(piece.value)) for piece in pieces}
    return ConflictKind.TIME if len(said) == len({moment for moment, _ in said}) else ConflictKind.VALUE


def _candidate(piece: Evidence) -> dict[str, Any]:
    return {
        "artifact_id": piece.artifact_id,
        "value": piece.value,
        "source": piece.source,
        "observed_at": piece.observed_at.isoformat(),
    }


def _apply_rulings(
    merged: Merged,
    by_claim: Mapping[str, list[Evidence]],
    signalled: Mapping[str, Answer],
    given: Mapping[str, Any],
) -> Merged:
    if not signalled and not given:
        return merged
    conflicts = []
    for conflict in merged.conflicts:
        claim = conflict.claim
        rulings = given if claim in given else _still_valid(conflict, signalled)
        if claim not in rulings:
            conflicts.append(conflict)
        elif rulings[claim] == {"keep": True}:
            conflicts.append(replace(conflict, kept=True))
        else:
            try:
                merged.facts[claim] = _chosen(conflict, rulings[claim], by_claim[claim])
                merged.reasons[claim] = Reason.RULING
            except InputError:
                if claim in given:
                    raise
                # A person's slip must not fail the run: the conflict stays open for another ruling.
                conflicts.append(conflict)
    return Merged(dict(sorted(merged.facts.items())), conflicts, merged.stale, merged.reasons)


def _still_valid(conflict: Conflict, signalled: Mapping[str, Answer]) -> dict[str, Any]:
    """The run's ruling on the conflict, by its claim, unless the sources now say something else than they did."""
    if (stored := signalled.get(conflict.claim)) is None:
        return {}
    if stored.details is None:
        return {conflict.claim: stored.value}
    then, now = (
        {(one["source"], _identity(one["value"])) for one in candidates[:MAX_CANDIDATES]}
        for candidates in (stored.details["candidates"], conflict.candidates)
    )
    return {conflict.claim: stored.value} if then == now else {}


def _chosen(conflict: Conflict, ruling: object, pieces: list[Evidence]) -> Evidence:
    where = f"merge: the ruling on {conflict.claim!r}"
    if isinstance(ruling, str):
        count = sum(candidate["artifact_id"] == ruling for candidate in conflict.candidates)
        if count != 1:
            why = "holds several values; give a new piece of evidence" if count else "is not a candidate"
            raise InputError(f"{where}: the artifact {ruling!r} {why}")
        return _newest_first([piece for piece in pieces if piece.artifact_id == ruling])[0][0]
    try:
        piece = Evidence.model_validate({"claim": conflict.claim, **ruling} if isinstance(ruling, dict) else ruling)
    except ValidationError as error:
        raise InputError(f"{where}: {describe(error, has_secrets=False)}") from None
    if piece.claim != conflict.claim:
        raise InputError(f"{where}: its evidence is about {piece.claim!r}")
    return piece
