"""Random graphs, policies and failures on a real worker: every run ends, and as the rules say.

For a longer search, set RANDOM_FLOWS (how many) and RANDOM_SEED.
"""

import os
import random
import time
from collections import Counter
from functools import partial

from onward import NOTHING, App
from onward.client.report import state_of
from tests.behaviour.random_flows.building import build
from tests.behaviour.random_flows.model import ANSWERED, forecast, moved_past, status_by_table
from tests.behaviour.random_flows.shapes import APPROVAL, ITEMS, approved_shape, random_script, random_shape, value_of
from tests.support.journal import entries, switch_on, until

SEED = int(os.environ.get("RANDOM_SEED", 1))
RUNS_PER_FLOW = 4

app = App("random")
shapes = [
    random_shape(f"f{number}", random.Random(f"{SEED} {number}"))
    for number in range(int(os.environ.get("RANDOM_FLOWS", 100)))
]
approved = [approved_shape(f"a{number}", random.Random(f"{SEED} a{number}")) for number in range(len(shapes) // 4)]
flows = {shape.name: build(app, shape) for shape in shapes + approved}


def units_of(report, step):
    """A step's status and error by item, or under `None`."""
    found = report.steps[step.name]
    return dict(enumerate(found.items())) if step.over else {None: found}


def is_uncertain(unit):
    return unit.status == "FAILED_FINAL" and unit.error.kind == "uncertain"


def standing_writes(run):
    """How many of each step's or item's writes are in the world."""
    undone = {entry["idempotency_key"] for entry in entries(run, "undone")}
    applied = entries(run, "applied")
    assert len({entry["idempotency_key"] for entry in applied}) == len(applied), "a key was applied twice"
    return Counter((entry["step"], entry["key"]) for entry in applied if entry["idempotency_key"] not in undone)


def check_table(shape, report, letters, cancelled, written_on_gaps=frozenset()):
    steps = report.steps.values()
    statuses = {step.status for step in steps}
    statuses |= {unit.status for step in shape.steps for unit in units_of(report, step).values()}
    assert not statuses & {"PENDING", "RUNNING", "FAILED_RETRYABLE", "COMPENSATING"}
    if cancelled:
        assert report.status == "CANCELLED"
    elif "FAILED_FINAL" in {step.status for step in steps} or report.blockers:
        assert (report.status, bool(report.blockers), bool(letters)) == ("FAILED", True, True)
    else:
        units = {step.name: [report.steps[step.name], *units_of(report, step).values()] for step in shape.steps}
        lacking = {name for name in units for unit in units[name] if unit.status in ("SKIPPED", "BLOCKED", "CANCELLED")}
        assert report.status == status_by_table(statuses, report.gaps)
        assert lacking <= set(report.gaps)
        assert lacking or shape.races or set(report.gaps) <= written_on_gaps
        assert report.has_value or report.steps[shape.steps[-1].name].status == "NOT_TAKEN"
        assert "UNDONE" not in statuses


def check_forecast(shape, script, run, report):
    expected = forecast(shape, script)
    assert report.status == expected.status
    if expected.status != "FAILED":
        assert sorted(report.gaps) == expected.gaps
        for name, end in expected.ends.items():
            step = report.steps[name]
            assert (name, step.status, step.trusted) == (name, end.status, end.trusted)
            assert not step.has_value or (name, step.value) == (name, end.value)
        for write in entries(run, "applied"):
            name = write["step"] + ("" if write["key"] is None else f"[{write['key']}]")
            assert (name, write["read"]) == (name, expected.reads[name]), "a write did not wait for a repair"


def check_left_behind(shape, run, report):
    """No write needs a step that the result went without, and has been made."""
    late = {step.name for step in shape.steps if not step.over} & {*state_of(report.steps[shape.steps[-1].name]).late}
    written = {entry["step"] for entry in entries(run, "applied")}
    for step in (step for step in shape.steps[:-1] if step.name in written):
        assert not any(edge.mode == "needs" and edge.sources[0] in late for edge in step.edges), step.name


def writes_moved_past(shape, run, report):
    units = {(step.name, key): unit for step in shape.steps for key, unit in units_of(report, step).items()}
    # A blind write is resolved truthfully. Any other may stand, for all that the replay knows.
    blind = {step.name for step in shape.steps if step.write == "blind"}
    on_gaps = {(name, key) for (name, key), unit in units.items() if is_uncertain(unit) and name not in blind}
    on_gaps |= {(name, key) for name, key in standing_writes(run) if not report.steps[name].trusted}
    statuses = {name: unit.status for name, unit in units.items()}
    for step in (step for step in shape.steps if step.over and not units_of(report, step)):
        statuses |= {(step.name, int(key)): report.steps[step.name].status for key in ITEMS}
    # What blocks a failed run is no gap that the run has gone on with.
    aborted = {step.name for step in report.steps.values() if state_of(step).aborted}
    return {(name, key) for name, key in moved_past(shape, statuses, on_gaps) if name not in aborted}


def check_writes(shape, run, report, letters):
    standing = standing_writes(run)
    all_undone = report.status in ("FAILED", "CANCELLED") and all(letter.reason != "undo" for letter in letters)
    for step in (step for step in shape.steps if step.write):
        for key, unit in units_of(report, step).items():
            expected = (0, 1) if is_uncertain(unit) else (unit.status in ANSWERED,)
            assert standing[step.name, key] in expected, (step.name, key)
            assert not (all_undone and step.undo and unit.status in ANSWERED), (step.name, key)
            assert not is_uncertain(unit) or (step.name, "uncertain") in {(one.step, one.reason) for one in letters}


def check_undo_order(shape, run):
    by_name, undone = {step.name: step for step in shape.steps}, [entry["step"] for entry in entries(run, "undone")]
    for place, name in enumerate(undone):
        assert not shape.above(by_name[name]).intersection(undone[:place])


def heal_and_replay(shape, run, report):
    """Replay with every fault gone, telling the truth about the writes that nothing can look up."""
    switch_on(run, "healed")
    standing = standing_writes(run)
    resolve = {
        step.name + ("" if key is None else f"[{key}]"): value_of(step, "run") if standing[step.name, key] else NOTHING
        for step in shape.steps
        for key, unit in units_of(report, step).items()
        if step.write == "blind" and is_uncertain(unit)
    }
    run.replay(resolve=resolve)


def writes_on_gaps(shape, run, report):
    """The writes that stand although something above them had a gap, or for items was untrusted."""
    standing = {name for name, _ in standing_writes(run)}
    return {
        step.name
        for step in shape.steps
        if step.name in standing
        and (shape.above(step).intersection(report.gaps) or (step.over and not report.steps[step.name].trusted))
    }


def cancel_soon(run, rng):
    time.sleep(rng.random() / 100)
    return run.cancel()


def may_stay_short(shape):
    """A write that stands is not run again, so an edge that takes only trust may stay blocked below it."""
    writes = {step.name for step in shape.steps if step.write}
    return shape.races or any(
        edge.mode == "trusted" and writes & shape.above(step) for step in shape.steps for edge in step.all_edges
    )


def test_every_run_ends_as_the_rules_say_and_a_replay_completes_it(cluster):
    rng, cases, seen, written_on_gaps, passed = random.Random(SEED), [], Counter(), {}, {}
    for shape in shapes:
        for step in (step for step in shape.steps if step.policy):
            app.policy.set(f"{shape.name}.{step.name}", **step.policy)
    for shape in shapes:
        for script in [random_script(shape, rng) for _ in range(RUNS_PER_FLOW)]:
            run = flows[shape.name].submit(script)
            cases.append((shape, script, run, rng.random() < 0.15 and cancel_soon(run, rng)))

    def check_each(check):
        reports = [run.wait(120, settled=True) for _, _, run, _ in cases]
        letters = app.dead_letters.list()
        for (shape, script, run, cancelled), report in zip(cases, reports, strict=True):
            try:
                check(shape, script, run, cancelled, report, [one for one in letters if one.run_id == run.id])
            except Exception as error:
                error.add_note("\n".join(map(repr, [shape, script, report, *report.steps.values()])))
                raise

    def first_life(shape, script, run, cancelled, report, letters):
        seen[report.status] += 1
        check_table(shape, report, letters, cancelled)
        if not cancelled and not shape.races:
            check_forecast(shape, script, run, report)
        check_writes(shape, run, report, letters)
        check_undo_order(shape, run)
        check_left_behind(shape, run, report)
        passed[run.id] = writes_moved_past(shape, run, report)
        written_on_gaps[run.id] = writes_on_gaps(shape, run, report)
        heal_and_replay(shape, run, report)

    def second_life(shape, _script, run, _cancelled, report, letters):
        check_table(shape, report, letters, cancelled=False, written_on_gaps=written_on_gaps[run.id])
        check_writes(shape, run, report, letters)
        assert not passed[run.id] & standing_writes(run).keys(), "a write was made after the run had moved past it"
        only_old_writes = report.status == "PARTIAL" and set(report.gaps) <= written_on_gaps[run.id]
        assert may_stay_short(shape) or passed[run.id] or only_old_writes or report.status.startswith("COMPLETED")

    check_each(first_life)
    check_each(second_life)
    assert len(seen) == 6, seen
    assert any(passed.values())


def test_a_write_is_made_only_on_the_values_that_were_approved(cluster):
    rng, asked = random.Random(SEED), Counter()
    cases = []
    for shape in approved:
        for script in [random_script(shape, rng) for _ in range(RUNS_PER_FLOW)]:
            script = {name: act for name, act in script.items() if act not in ("lost", "unsent")}
            cases.append((shape, flows[shape.name].submit(script | {"send": "final"})))

    def shown(shape, report):
        steps = [report.steps[edge.sources[0]] for edge in shape.steps[-1].edges[1:]]
        return [step.value if step.has_value else None for step in steps]

    def approve_until_settled(shape, run):
        report = run.report()
        if shape.approval == "asked" and report.steps[APPROVAL].waiting:
            asked[run.id] += run.signal(APPROVAL, [repr(shown(shape, report))])
        return report.settled

    for shape, run in cases:
        until(partial(approve_until_settled, shape, run), 60)
        switch_on(run, "healed")
        run.replay()
    for shape, run in cases:
        until(partial(approve_until_settled, shape, run), 60)
        (write,) = entries(run, "applied")
        approval, *read = write["read"]
        assert read == shown(shape, run.report()), shape
        assert approval == [repr(read) if shape.approval == "asked" else "silence"], shape
    assert set(asked.values()) == {1, 2}
