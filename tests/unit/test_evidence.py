import json
import re
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from pydantic_core import to_json

from onward.agents import Conflict, Evidence, Merged, Rule, merge
from onward.errors import DefinitionError, InputError
from onward.flows.context import running
from onward.ledger.records import read_answer
from onward.values.codec import Codec

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def piece(artifact, value, source="web", at=0, claim="price", **more):
    when = NOON + timedelta(seconds=at)
    return Evidence(artifact_id=artifact, claim=claim, value=value, source=source, observed_at=when, **more)


def verdict(items, **rule):
    merged = merge(items, rules={"price": Rule(**rule)}, now=NOON)
    if merged.conflicts:
        (conflict,) = merged.conflicts
        assert not merged.facts
        return f"{conflict.kind} conflict"
    return merged.facts["price"].value, merged.reasons.get("price")


DISPUTE = [piece("a", 1, "shop"), piece("b", 2, "web")]


@pytest.mark.parametrize(
    ("items", "rule", "expected"),
    [
        ([piece("a", 1), piece("a", 1, at=5), piece("b", 1.0, "shop")], {}, (1, None)),
        ([piece("a", {"x": 1, "y": [2]}), piece("b", {"y": [2], "x": 1})], {}, ({"x": 1, "y": [2]}, None)),
        ([piece("a", [1]), piece("b", [True])], {}, "value conflict"),
        ([piece("a", 1), piece("b", None, at=1)], {}, (None, "newer")),
        ([piece("a", 1), piece("b", 2, at=60)], {"tolerance": 60}, "time conflict"),
        ([piece("a", 1), piece("b", 2, at=61)], {"tolerance": 60}, (2, "newer")),
        (DISPUTE, {}, "source conflict"),
        ([*DISPUTE, piece("c", 2, "blog"), piece("d", 2, "news")], {}, "source conflict"),
        ([*DISPUTE, piece("c", 3, at=1)], {}, "source conflict"),
        ([*DISPUTE, piece("c", 1, at=1)], {}, (1, "newer")),
        ([piece("a", 1, "shop"), piece("b", 2, at=0.005)], {}, "source conflict"),
        ([piece("a", 1, "shop"), piece("b", 2, at=86400)], {"max_age": 60}, "source conflict"),
        ([piece("a", 1, "shop"), piece("b", 2, at=0.005)], {"freshest": True}, (2, "freshness")),
        ([piece("a", 1, "shop"), piece("b", 2, at=61)], {"tolerance": 60}, (2, "newer")),
        ([piece("a", 1, "shop", version=2), piece("b", 2, at=1, version=1)], {"latest_version": True}, (1, "version")),
        (
            [piece("a", 1, "shop", claim_type="price"), piece("b", 2, at=9, claim_type="x")],
            {"tolerance": 1},
            "source conflict",
        ),
        (DISPUTE, {"sources": ["shop"]}, (1, "source")),
        (DISPUTE, {"sources": ["maker"], "latest_version": True, "freshest": True}, "source conflict"),
        ([piece("a", 1, "shop"), piece("b", 2, at=1)], {"sources": ["shop"]}, (1, "source")),
        ([*DISPUTE, piece("c", 3, "shop")], {"sources": ["shop"]}, "value conflict"),
        (
            [piece("a", 1, version="v10"), piece("b", 2, version="v9")],
            {"latest_version": True},
            (1, "version"),
        ),
        ([piece("a", 1, version=3), piece("b", 2)], {"latest_version": True}, "value conflict"),
        ([piece("a", 1), piece("b", 2, at=1)], {"tolerance": 9, "freshest": True}, (2, "freshness")),
        ([piece("a", 1), piece("a", 2, at=999)], {"sources": ["web"], "freshest": True}, "value conflict"),
        ([piece("a", 1), piece("a", 2), piece("b", 3, "shop")], {"sources": ["shop"]}, (3, "source")),
        ([piece("a", 1), piece("a", 2), piece("b", 3, at=1)], {}, (3, "newer")),
        ([piece("a", 1, at=-11), piece("b", 2, at=-10)], {"tolerance": 5, "max_age": 10}, (2, None)),
    ],
)
def test_verdicts(items, rule, expected):
    assert verdict(items, **rule) == verdict(items[::-1], **rule) == expected


def test_a_rule_holds_only_for_its_claim_type():
    rules = {"price": Rule(sources=["shop"]), "rumour": Rule(sources=["web"])}
    items = [
        piece(source, source, source, claim=claim, claim_type=kind)
        for claim, kinds in {
            "tea": ("price", None),
            "jam": ("stock",) * 2,
            "oil": ("price", "rumour"),
        }.items()
        for source, kind in zip(("shop", "web"), kinds, strict=True)
    ]
    merged = merge(items, rules=rules)
    assert {claim: fact.value for claim, fact in merged.facts.items()} == {"tea": "shop"}
    assert [conflict.claim for conflict in merged.conflicts] == ["jam", "oil"]


def test_a_claim_with_only_old_evidence_is_stale():
    assert merge([piece("a", 1)], rules={"price": Rule(max_age=timedelta(days=1))}) == Merged(stale=["price"])


def test_the_repeated_hour_is_ordered_by_the_instant():
    early = datetime(2024, 10, 27, 2, 45, tzinfo=ZoneInfo("Europe/Berlin"))
    times = {"early": early, "late": early.replace(minute=15, fold=1)}
    items = [Evidence(artifact_id=k, claim="c", value=k, source="s", observed_at=at) for k, at in times.items()]
    assert merge(items).facts["c"].value == "late"


def test_a_conflict_lists_each_candidate_once_as_json():
    (conflict,) = merge([piece("a", 1), piece("a", 1), piece("a", 2, at=60), piece("old", 3, at=-1)]).conflicts
    assert json.loads(json.dumps(asdict(conflict))) == {
        "claim": "price",
        "kind": "value",
        "kept": False,
        "candidates": [
            {"artifact_id": "a", "value": 2, "source": "web", "observed_at": "2025-03-01T12:01:00+00:00"},
            {"artifact_id": "a", "value": 1, "source": "web", "observed_at": "2025-03-01T12:00:00+00:00"},
        ],
    }


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"keep": True}, True),
        ({"keep": ["price"]}, True),
        ({"keep": ["stock"]}, False),
        ({"rulings": {"price": {"keep": True}}}, True),
    ],
)
def test_a_kept_conflict_is_still_no_fact(options, kept):
    merged = merge(DISPUTE, **options)
    assert ([conflict.kept for conflict in merged.conflicts], merged.facts) == ([kept], {})


def test_a_ruling_picks_a_candidate_or_brings_evidence():
    assert merge(DISPUTE, rulings={"price": "a"}) == Merged({"price": DISPUTE[0]}, reasons={"price": "ruling"})
    call = piece("call", 3, "phone", at=-5)
    for ruling in (call, call.model_dump(mode="json", exclude={"claim"})):
        assert merge(DISPUTE, rulings={"price": ruling}).facts == {"price": call}
    assert (
        merge([*DISPUTE, piece("c", 9, at=1), piece("d", 9, "shop", at=1)], rulings={"price": "a"}).facts["price"].value
        == 9
    )


@pytest.mark.parametrize("ruling", ["nobody", "torn", 5, {"value": 3}, piece("c", 3, claim="stock")])
def test_a_bad_ruling_is_an_error_from_code_and_leaves_the_conflict_open_from_a_signal(ruling):
    items = [*DISPUTE, piece("torn", 1), piece("torn", 2)]
    with pytest.raises(InputError, match="the ruling on 'price'"):
        merge(items, rulings={"price": ruling})
    assert merge_in_step(items, {"price": ruling}) == (merge(items).conflicts, [])


def merge_in_step(items, rulings):
    asked, withdrawn = [], []
    questions = SimpleNamespace(
        asked=asked,
        ask=lambda topic, claim, details, waived: asked.append(Conflict(**details)),
        withdraw=withdrawn.extend,
        answers=lambda: {claim: read_answer(to_json(one)) for claim, one in rulings.items()},
    )
    step = SimpleNamespace(questions=questions)
    token = running.set(step)
    try:
        merge(items)
    finally:
        running.reset(token)
    return asked, withdrawn


def test_in_a_step_the_gate_is_told_once():
    items = [*DISPUTE, piece("s", 5, claim="stock")]
    assert merge_in_step(items, {}) == (merge(items).conflicts, ["stock"])
    assert merge_in_step(items, {"price": "b"}) == ([], ["price", "stock"])


def test_bad_input_is_refused():
    for fields in (
        {"observed_at": datetime(2025, 1, 1)},
        {"value": float("nan")},
        {"value": {1}},
        {"claim": ""},
    ):
        with pytest.raises(ValidationError, match=next(iter(fields))):
            Evidence(**DISPUTE[0].model_dump() | fields)
    for rule in ({"tolerance": -1}, {"max_age": float("nan")}, {"sources": "shop"}, {"sources": {"a", "b"}}):
        with pytest.raises(DefinitionError, match=next(iter(rule))):
            Rule(**rule)
    for options in ({"rules": [Rule()]}, {"keep": "price"}, {"now": datetime(2025, 1, 1)}):
        with pytest.raises(InputError, match=next(iter(options))):
            merge(DISPUTE, **options)
    with pytest.raises(InputError, match="one is a list"):
        merge([DISPUTE])


PIECES = st.builds(
    piece,
    artifact=st.sampled_from("abcd"),
    value=st.sampled_from([1, 1.0, True, "1", None, [1], {"x": 1, "y": 2}, {"y": 2, "x": 1}]),
    source=st.sampled_from(["shop", "web", "blog"]),
    at=st.integers(-3, 0),
    claim=st.sampled_from(["price", "stock"]),
    claim_type=st.sampled_from([None, None, "price", "other"]),
    version=st.sampled_from([None, 1, "1", "v2"]),
)
RULES = st.builds(
    Rule,
    tolerance=st.integers(0, 3),
    sources=st.sampled_from([(), ("shop",), ("web", "shop")]),
    latest_version=st.booleans(),
    freshest=st.booleans(),
    max_age=st.sampled_from([None, 1]),
)
CODEC = Codec(Merged, "merge")


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(PIECES, min_size=2, max_size=8), RULES, st.randoms(use_true_random=False))
def test_order_and_repetition_never_matter(items, rule, random):
    merged = merge(items, rules={"price": rule}, now=NOON)
    shuffled = [*items, *random.sample(items, random.randint(0, 2))]
    random.shuffle(shuffled)
    stored = CODEC.encode(merged)
    assert CODEC.encode(merge(shuffled, rules={"price": rule}, now=NOON)) == stored
    assert CODEC.decode(stored) == merged
    claims = [*merged.facts, *merged.stale, *(conflict.claim for conflict in merged.conflicts)]
    assert sorted(claims) == sorted({item.claim for item in items})


def test_the_example_in_the_docs_prints_what_it_says(capsys):
    page = (Path(__file__).parents[2] / "docs" / "evidence.md").read_text()
    code, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.S).groups()
    exec(code, {})
    assert capsys.readouterr().out == printed
