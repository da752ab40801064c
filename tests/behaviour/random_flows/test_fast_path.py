"""Where the ledger's scripts move a run on by themselves, the coordinator would have done the same."""

import random
from collections import Counter

from msgspec.structs import asdict

from onward import App
from onward.admin.inner import runtime_of
from onward.coordinator.advancing import advance
from onward.coordinator.decision import Decision
from onward.ledger import attempts, runs
from onward.testing import Kit
from tests.behaviour.random_flows.building import build
from tests.behaviour.random_flows.shapes import random_script, random_shape
from tests.support.journal import FOLDER_VARIABLE

app = App("fast-path")
shapes = [random_shape(f"f{number}", random.Random(f"fast {number}")) for number in range(60)]
flows = {shape.name: build(app, shape) for shape in shapes}


def facts(state):
    """All but the countdown, which either side may write before the other needs to."""
    units = {name: asdict(unit) | {"waiting": None, "needs_admission": None} for name, unit in state.states.items()}
    head = state.head
    return {"head": (head.status, head.ended, head.settled, head.open), **units}


def test_advance_changes_nothing_after_the_scripts(monkeypatch, tmp_path):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    rng, compared, differences, watched = random.Random(1), Counter(), [], []
    real = attempts.complete_and_claim

    def compare_afterwards(ledger, *request, **options):
        reply = real(ledger, *request, **options)
        shape, script, run = watched[-1]
        snapshot = runs.read_run(ledger, run.id)
        due = ledger.ask("ZSCORE", "due", f"decide|{run.id}")
        is_handed_over = (reply.follow_ups and reply.follow_ups.decide) or (due and float(due) <= snapshot.now)
        if not is_handed_over:
            before = facts(snapshot.run_state)
            decision = Decision(runtime_of(app).policy.applied_to(snapshot.plan), snapshot.run_state, snapshot.value)
            advance(decision)
            compared[snapshot.head.status] += 1
            if (after := facts(decision.run)) != before or decision.new_letters:
                changed = {name: (before[name], after[name]) for name in before if before[name] != after[name]}
                differences.append((shape, script, changed))
        return reply

    monkeypatch.setattr(attempts, "complete_and_claim", compare_afterwards)
    with Kit(app) as kit:
        for shape in shapes:
            for script in ({}, random_script(shape, rng), random_script(shape, rng)):
                watched.append((shape, script, flows[shape.name].submit(script)))
                watched[-1][2].wait(settled=True)
                kit.advance()
    assert not differences, (len(differences), differences[0])
    assert compared["RUNNING"] > 500
    assert compared["COMPLETED"] > 30
