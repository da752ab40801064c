"""Conflicts and drills as 0.1.0 encoded them. The samples have neither, and their fields have other names today."""

import msgspec
import pytest

from onward import RunStatus
from onward.coordinator.state import Answer, Head, Question, StepState
from onward.flows.plan import Plan
from onward.ledger.records import read_answer

RECORDS = {
    b'{"step":"weigh","since":5,"conflict":{"claim":"price"},"kept":true,"ruled":true}': Question(
        "weigh", 5, {"claim": "price"}, waived=True, answered=True
    ),
    b'{"plan":"p","status":"WAITING","created":1,"conflicted":true}': Head(
        "p", RunStatus.WAITING, 1, has_questions=True
    ),
    b'{"conflicted":true}': StepState(has_questions=True),
    b'{"name":"quote","steps":[],"result":"stock","input_type":"str","drill":"stock"}': Plan(
        "quote", (), "stock", "str", trial_of="stock"
    ),
}


@pytest.mark.parametrize("stored", RECORDS)
def test_a_record_keeps_its_stored_names(stored):
    assert msgspec.json.decode(stored, type=type(RECORDS[stored])) == RECORDS[stored]


@pytest.mark.parametrize("ruling", ["blog-1", {"keep": True}, {"artifact_id": "call", "value": 3, "details": {}}])
def test_a_ruling_that_was_stored_alone_is_an_answer(ruling):
    assert read_answer(msgspec.json.encode(ruling)) == Answer(ruling, None)
