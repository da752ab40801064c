"""Every flow in workers/ handles each fault that the matrix can force."""

from pathlib import Path

import pytest

from onward.admin.inner import runtime_of
from onward.testing import check
from workers.app import app
from workers.files import FOLDER_VARIABLE

app.load()
POLICIES = sorted((Path(__file__).parents[2] / "config" / "policies").glob("*.toml"))
# The other flows take an input that is made up.
INPUTS = {
    "answer": {"product": "kettle"},
    "support": {"order": "A-100"},
    "research": {"topic": "toasters"},
    "specialist": {"task": {"goal": "Look up Aurora", "budget": 2, "inputs": {"brief": {"topic": "kettles"}}}},
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))


def assert_sound(flow, **options):
    matrix = check(app, flow, *([INPUTS[flow]] if flow in INPUTS else []), **options)
    assert matrix.ok, str(matrix)
    assert matrix.cases[0].status == "COMPLETED", str(matrix)


@pytest.mark.parametrize("flow", runtime_of(app).catalog.graphs)
def test_a_shipped_flow_handles_every_fault(flow):
    assert_sound(flow)


@pytest.mark.parametrize("policy", POLICIES, ids=lambda path: path.stem)
def test_the_pipeline_does_under_each_policy(policy):
    assert_sound("report", policy=policy)
