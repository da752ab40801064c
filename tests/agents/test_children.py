"""Flows as steps of other flows."""

from datetime import UTC, datetime

import pytest

from onward import (
    App,
    DefinitionError,
    FinalError,
    GapError,
    Outcome,
    context,
    each,
    gathered,
    maybe,
    needs,
)
from onward.agents import Evidence, merge
from tests.support.journal import entries, events, folder, record, seen, switch_on, until, wait_at
from tests.support.runs import children, in_status, letters, statuses

app = App("children")
pytestmark = pytest.mark.usefixtures("cluster")


def is_broken(order):
    """Orders name their trouble. A file mends it, for every run that has the order."""
    return not (folder() / f"mended-{order}").exists()


def mend(order):
    (folder() / f"mended-{order}").touch()


shipping = app.flow("shipping", input=str, output=str)


@shipping.step(effect=True)
def book(order: str = shipping.input) -> str:
    record(remaining=context().remaining)
    return order


@book.undo()
def unbook(order: str) -> None:
    record("unbook")
    if order.startswith("stuck") and is_broken(order):
        raise FinalError("the carrier refuses")


@shipping.step()
def weight(order: str = needs(book)) -> int:
    record()
    if order.startswith(("degraded", "repaired", "gap")) and is_broken(order):
        raise FinalError("no scales")
    return 1


@weight.fallback()
def guess(order: str = needs(book)) -> int:
    if not order.startswith("degraded"):
        raise GapError("no idea")
    return 2


@weight.compensate()
def reweigh(order: str = needs(book)) -> int:
    if not order.startswith("repaired"):
        raise FinalError("still no scales")
    return 3


@shipping.result()
def label(order: str = needs(book), kilos: Outcome[int] = maybe(weight)) -> str:
    record()
    if order.startswith("slow") and is_broken(order):
        wait_at("go")
    if order.startswith("fails") and is_broken(order):
        raise FinalError("out of labels")
    if order.startswith("disputed"):
        fields = {"claim": "zone", "observed_at": datetime(2025, 1, 1, tzinfo=UTC)}
        merge([Evidence(artifact_id=name, source=name, value=name, **fields) for name in "ab"], keep=True)
    return f"label {kilos.value if kilos.ok else '?'}"


def ordering(name, **options):
    flow = app.flow(name, input=str, output=str, **options)

    @flow.step(effect=True)
    def charge(order: str = flow.input) -> str:
        record()
        return order

    @charge.undo()
    def repay(_: str) -> None:
        record("repay")

    @flow.child(shipping)
    def ship(order: str = needs(charge)) -> str:
        return order

    @flow.result()
    def confirm(order: str = flow.input, shipped: str = needs(ship)) -> str:
        record()
        if order.startswith(("late", "stuck")) and is_broken(order):
            raise FinalError("no mail")
        return shipped

    return flow


order = ordering("order")
rushed = ordering("rushed", timeout=3)

batch = app.flow("batch", input=list[str], output=list[str])


@batch.child_map(shipping, concurrency=4)
async def parcel(one: str = each(batch.input)) -> str:
    return one


@batch.result()
def manifest(names: list[str] = batch.input, parcels: list[Outcome[str]] = gathered(parcel)) -> list[str]:
    if "late" in names:
        raise FinalError("no mail")
    return [one.value if one.ok else one.status for one in parcels]


asking = app.flow("asking", input=int, output=int)
number = asking.signal("number", int)


@asking.result()
def plus(base: int = asking.input, more: int = needs(number)) -> int:
    return base + more


def wrapping(name, inner):
    flow = app.flow(name, input=int, output=int)

    @flow.child(inner)
    def below(n: int = flow.input) -> int:
        return n

    @flow.result()
    def above(n: int = needs(below)) -> int:
        return n

    return flow


grandparent = wrapping("grandparent", wrapping("parent", asking))

drafting = app.flow("drafting", input=None, output=int)


@drafting.step()
def estimate() -> int:
    raise FinalError("only roughly", partial=100)


@estimate.compensate()
def recount() -> int:
    wait_at("go")
    return 200


@drafting.child(asking)
def topped_up(n: int = needs(estimate)) -> int:
    return n


@drafting.result()
def final(n: int = needs(topped_up)) -> int:
    return n


racing = app.flow("racing", input=None, output=str)


@racing.child(asking)
def straggler() -> int:
    return 1


@racing.result(deadline=2)
def without(late: Outcome[int] = maybe(straggler)) -> str:
    return late.error.kind


poll = app.flow("poll", input=list[int], output=int)


@poll.child_map(asking, concurrency=2)
def vote(n: int = each(poll.input)) -> int:
    return n


@poll.result()
def total(votes: list[int] = needs(vote)) -> int:
    return sum(votes)


@app.job()
def divide(a: int, b: int) -> int:
    if not b:
        raise GapError("no such number")
    return a // b


sums = app.flow("sums", input=int, output=int)


@sums.child(divide, default=-1)
def share(n: int = sums.input) -> dict[str, int]:
    return {"a": 12, "b": n}


@sums.result()
def shared(n: int = needs(share)) -> int:
    return n


@pytest.mark.parametrize(
    ("name", "status", "value", "trusted"),
    [
        ("plain", "COMPLETED", "label 1", True),
        ("degraded", "COMPLETED_WITH_DEGRADATION", "label 2", False),
        ("repaired", "COMPLETED_WITH_COMPENSATION", "label 3", False),
        ("gap", "PARTIAL", "label ?", False),
        ("disputed", "COMPLETED", "label 1", False),
    ],
)
def test_status_and_trust_reach_the_parent(name, status, value, trusted):
    report = order.submit(name).wait(20, settled=True)
    assert (report.status, report.value, report.trusted) == (status, value, trusted)
    assert report.gaps == (["ship"] if status == "PARTIAL" else [])
    assert report.steps["ship"].attempts == 1


@app.job(effect=True)
def wire(order: str) -> str:
    record()
    raise ConnectionResetError("no receipt")


paying = app.flow("paying", input=str, output=str)


@paying.child(wire)
def pay(order: str = paying.input) -> str:
    return order


@pay.fallback()
def pay_by_card(order: str = paying.input) -> str:
    record()
    return "card"


@paying.result()
def paid(how: str = needs(pay)) -> str:
    return how


def test_an_uncertain_write_in_a_child_reaches_no_fallback_of_its_parent():
    run = paying.submit("order")
    for _ in range(2):
        report = run.wait(20, settled=True)
        assert (report.status, report.blockers) == ("FAILED", ["pay"])
        assert report.steps["pay"].error.kind == "uncertain"
        run.replay()
    run.wait(20, settled=True)
    child = app.run(report.steps["pay"].children[0])
    child.replay(resolve={"wire": "wired"})
    assert run.wait(20).value == "wired"
    assert (events(run), events(child)) == ([], ["wire"])


def test_a_job_is_a_child_too_and_its_gap_is_no_fault():
    assert sums.submit(4).wait(20).value == 3
    report = sums.submit(0).wait(20)
    assert (report.value, report.gaps, report.faults) == (-1, ["share"], [])


def test_a_failed_child_fails_its_step_with_the_cause():
    run = order.submit("fails")
    report = run.wait(20, settled=True)
    assert (report.status, report.blockers) == ("FAILED", ["ship"])
    assert "ended FAILED at label: FinalError: out of labels" in report.steps["ship"].error.message
    assert events(children(app, run, "ship")[0]) == ["book", "weight", "label", "unbook"]
    assert events(run) == ["charge", "repay"]


def test_a_cancel_reaches_the_child_and_its_undo_comes_first():
    run = order.submit("slow-1")
    (child,) = children(app, run, "ship")
    seen(child, "label")
    assert run.cancel()
    assert run.wait(20, settled=True).status == child.report().status == "CANCELLED"
    assert seen(child, "unbook")["at"] < seen(run, "repay")["at"]
    mend("slow-1")
    assert run.replay().wait(20).status == child.report().status == "COMPLETED"
    assert events(child).count("book") == 2


def test_the_child_has_only_the_parents_time():
    run = rushed.submit("slow-2")
    report = run.wait(20, settled=True)
    (child,) = children(app, run, "ship")
    assert (report.status, report.blockers) == ("FAILED", ["ship"])
    assert (child.report().settled, events(child)[-1]) == (True, "unbook")
    mend("slow-2")
    assert run.replay().wait(20).status == "COMPLETED"
    assert [entry["remaining"] < 3 for entry in entries(child, "book")] == [True, True]


def test_a_completed_child_is_undone_when_the_parent_fails_and_redone_by_a_replay():
    run = order.submit("late-1")
    report = run.wait(20, settled=True)
    (child,) = children(app, run, "ship")
    assert statuses(report) == {"charge": "UNDONE", "ship": "UNDONE", "confirm": "FAILED_FINAL"}
    assert seen(child, "unbook")["at"] < seen(run, "repay")["at"]
    mend("late-1")
    assert run.replay().wait(20).status == child.report().status == "COMPLETED"
    assert events(child) == ["book", "weight", "label", "unbook", "book", "weight", "label"]


def test_an_undo_that_gives_up_in_the_child_holds_back_the_parents():
    run = order.submit("stuck")
    run.wait(20, settled=True)
    (child,) = children(app, run, "ship")
    assert "repay" not in events(run)
    mend("stuck")
    for stopped in (child, run):
        (letter,) = [letter for letter in letters(app, stopped) if letter.reason == "undo"]
        app.dead_letters.replay(letter.id).wait(20, settled=True)
    assert (events(child).count("unbook"), events(run)[-1]) == (2, "repay")


@pytest.mark.parametrize("side", ["parent", "child"])
@pytest.mark.parametrize("way", ["run", "letter"])
def test_a_replay_from_either_side_mends_both(side, way):
    name = f"fails-{side}-{way}"
    run = order.submit(name)
    run.wait(20, settled=True)
    (child,) = children(app, run, "ship")
    chosen = run if side == "parent" else child

    def replay():
        chosen.replay() if way == "run" else app.dead_letters.replay(letters(app, chosen)[0].id)
        return run.wait(20, settled=True)

    assert replay().status == "FAILED"
    assert events(child).count("label") == 2
    mend(name)
    assert replay().status == child.report().status == "COMPLETED"
    assert letters(app, run) == letters(app, child) == []


def test_a_replay_fills_the_childs_gap_and_repeats_no_write():
    run = order.submit("gap-1")
    assert run.wait(20, settled=True).status == "PARTIAL"
    mend("gap-1")
    report = run.replay().wait(20)
    assert (report.status, report.value, report.trusted) == ("COMPLETED", "label 1", True)
    assert events(children(app, run, "ship")[0]).count("book") == events(run).count("charge") == 1


def test_a_flow_is_the_body_of_a_map():
    run = batch.submit(["plain"] * 10 + ["fails-item", "degraded"])
    report = run.wait(30, settled=True)
    assert (report.status, report.value) == ("PARTIAL", ["label 1"] * 10 + ["SKIPPED", "label 2"])
    mend("fails-item")
    report = run.replay().wait(20)
    assert (report.status, report.value[10]) == ("COMPLETED_WITH_DEGRADATION", "label 1")
    assert sorted(events(child).count("book") for child in children(app, run, "parcel")) == [1] * 11 + [2]


def test_the_children_of_a_map_are_undone():
    run = batch.submit(["plain", "late", "fails"])
    assert run.wait(20, settled=True).status == "FAILED"
    assert [events(child).count("unbook") for child in children(app, run, "parcel")] == [1, 1, 1]


def test_parents_wait_with_their_children_and_hold_no_worker():
    runs = grandparent.submit_many(range(8))
    for run in runs:
        in_status(run)
    for run in runs:
        children(app, children(app, run, "below")[0], "below")[0].signal("number", 10)
    assert [run.wait(20).value for run in runs] == list(range(10, 18))


def test_a_child_that_was_started_on_a_draft_runs_again_on_the_repair():
    run = drafting.submit(None)
    (child,) = children(app, run, "topped_up")
    switch_on(run, "go")
    until(lambda: run.report().steps["estimate"].status == "COMPENSATED")
    child.signal("number", 1)
    until(lambda: child.report().earlier_inputs == [100])
    assert child.signal("number", 2)  # the first answer was for the draft
    report = run.wait(20, settled=True)
    assert (report.status, report.value) == ("COMPLETED_WITH_COMPENSATION", 202)


def test_a_deadline_cancels_the_child_that_missed_it():
    run = racing.submit(None)
    assert run.wait(20, settled=True).value == "timeout"
    assert children(app, run, "straggler")[0].report().status == "CANCELLED"


def test_a_map_waits_with_its_children():
    run = poll.submit([1, 2, 3])
    for answered in range(3):
        in_status(run)
        children(app, run, "vote", answered + 1)[answered].signal("number", 10)
    assert run.wait(20).value == 36


@pytest.mark.parametrize(("flow", "value", "step"), [(grandparent, 1, "below"), (poll, [1, 2], "vote")])
def test_a_cancel_reaches_children_that_wait(flow, value, step):
    run = flow.submit(value)
    until(lambda: all(child.report().status == "WAITING" for child in children(app, run, step)))
    run.cancel()
    assert run.wait(20, settled=True).status == "CANCELLED"
    assert {child.report().status for child in children(app, run, step)} == {"CANCELLED"}


@pytest.mark.parametrize("depth", [0, 17])
def test_nesting_is_limited(depth):
    own = App("deep")
    flows = [own.flow(f"level{n}", input=None, output=None) for n in range(depth + 1)]
    for outer, inner in zip(flows, [*flows[1:], flows[0]], strict=True):

        def nothing() -> None: ...

        outer.result(name="end")(nothing)
        if inner is not flows[0] or not depth:
            outer.child(inner)(nothing)
    with pytest.raises(DefinitionError, match="may not recur or go deeper than 16"):
        own.load()
