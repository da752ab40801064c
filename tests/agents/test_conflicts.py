"""The gate does not let a run complete over a conflict."""

from datetime import UTC, datetime, timedelta

import pytest

from onward import App, FinalError, InputError, NotFoundError, context, each, needs
from onward.agents import Evidence, Merged, Rule, merge
from onward.client.report import snapshot_of
from tests.support.journal import entries, events, record, switch_on, until, wait_at
from tests.support.runs import in_status, letters

app = App("conflicts")
pytestmark = pytest.mark.usefixtures("cluster")

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def said(source, value, claim="price", at=NOON):
    return Evidence(artifact_id=f"{source}-1", claim=claim, value=value, source=source, observed_at=at)


def disputed(claim="price"):
    return [said("shop", 40, claim), said("blog", 35, claim)]


def values(merged):
    return {claim: fact.value for claim, fact in merged.facts.items()}


def pricing(name, *, keep=False, writes=False, **options):
    flow = app.flow(name, input=list[Evidence], output=dict[str, int], **options)

    @flow.step()
    def look(found: list[Evidence] = flow.input) -> list[Evidence]:
        record()
        return found

    @flow.step()
    def weigh(found: list[Evidence] = needs(look)) -> Merged:
        record(rulings=context().rulings)
        return merge(found, keep=keep)

    @flow.result(effect=writes)
    def answer(merged: Merged = needs(weigh)) -> dict[str, int]:
        record(facts=values(merged))
        return values(merged)

    return flow


plain = pricing("plain")
keeping = pricing("keeping", keep=["price"])
writing = pricing("writing", writes=True)
impatient = pricing("impatient", conflict_timeout=0.3, writes=True)

digging = app.flow("digging", input=bool, output=dict[str, int])


@digging.step()
def first() -> Merged:
    return merge(disputed())


@digging.result()
def second(fails: bool = digging.input, _: Merged = needs(first)) -> dict[str, int]:
    if fails:
        raise FinalError("nothing to be found")
    found = [*disputed(), said("maker", 38, at=NOON + timedelta(hours=1))]
    return values(merge(found, rules={"price": Rule(sources=["maker"])}))


apart = app.flow("apart", input=None, output=None)


@apart.step()
def doubter() -> Merged:
    return merge(disputed())


@apart.step()
def bystander() -> Merged:
    wait_at("go")
    return merge([said("shop", 40)])


@apart.result()
def both(a: Merged = needs(doubter), b: Merged = needs(bystander)) -> None: ...


busy = app.flow("busy", input=None, output=dict[str, int], conflict_timeout=2)


@busy.step()
def early() -> Merged:
    return merge(disputed())


@busy.step()
def slow() -> None:
    wait_at("go")


@busy.result()
def joined(merged: Merged = needs(early), _: None = needs(slow)) -> dict[str, int]:
    return values(merged)


basket = app.flow("basket", input=list[str], output=list[dict[str, int]])


@basket.map()
def price_of(product: str = each(basket.input)) -> Merged:
    record()
    return merge([said("shop", 1, product)] if product == "salt" else disputed(product))


@basket.result()
def prices(found: list[Merged] = needs(price_of)) -> list[dict[str, int]]:
    return [values(merged) for merged in found]


def waiting(flow, found=None):
    run = flow.submit(disputed() if found is None else found)
    in_status(run)
    return run


def test_a_conflict_holds_the_run_until_a_ruling():
    run = waiting(plain)
    report = run.report()
    (conflict,) = report.conflicts
    assert (conflict.claim, conflict.kind, conflict.kept, report.has_value) == ("price", "source", False, False)
    assert {candidate["value"] for candidate in conflict.candidates} == {35, 40}
    assert run.signal("conflict:price", "blog-1")
    assert not run.signal("conflict:price", "shop-1")
    report = run.wait(20)
    assert (report.status, report.value, report.conflicts, report.trusted) == ("COMPLETED", {"price": 35}, [], True)
    assert report.steps["weigh"].value.reasons == {"price": "ruling"}
    assert events(run) == ["look", "weigh", "answer", "weigh", "answer"]
    assert [call["rulings"] for call in entries(run, "weigh")] == [{}, {"price": "blog-1"}]


def test_each_conflict_needs_its_own_ruling():
    run = waiting(plain, disputed("tea") + disputed("jam"))
    run.signal("conflict:tea", "shop-1")
    assert [conflict.claim for conflict in in_status(run).conflicts] == ["jam"]
    run.signal("conflict:jam", said("maker", 7, "jam"))
    assert run.wait(20).value == {"tea": 40, "jam": 7}


def test_later_evidence_settles_it():
    report = digging.submit(False).wait(20)
    assert (report.status, report.value, report.conflicts) == ("COMPLETED", {"price": 38}, [])


def test_a_branch_that_never_saw_the_conflict_does_not_settle_it():
    run = apart.submit(None)
    until(lambda: run.report().conflicts)
    switch_on(run, "go")
    assert [conflict.claim for conflict in in_status(run).conflicts] == ["price"]
    assert run.cancel()
    assert run.wait(20, settled=True).status == "CANCELLED"


def test_a_run_that_fails_does_not_wait_for_a_ruling():
    report = digging.submit(True).wait(20)
    assert (report.status, report.blockers) == ("FAILED", ["second"])


def test_a_kept_conflict_is_listed():
    by_ruling = waiting(plain)
    by_ruling.signal("conflict:price", {"keep": True})
    for run in (keeping.submit(disputed()), by_ruling):
        report = run.wait(20)
        assert (report.status, report.value, report.trusted) == ("COMPLETED", {}, False)
        assert [(conflict.claim, conflict.kept) for conflict in report.conflicts] == [("price", True)]


def test_a_ruling_that_does_not_fit_leaves_the_conflict_open():
    run = waiting(plain)
    with pytest.raises(InputError, match="choose among"):
        run.signal("conflict:price", "nobody-1")
    with pytest.raises(NotFoundError, match="'price'"):
        run.signal("conflict:prize", "shop-1")
    with pytest.raises(InputError, match="artifact_id"):
        run.signal("conflict:price", {"value": 3})
    run.signal("conflict:price", said("maker", 3, "another claim"))
    assert [conflict.claim for conflict in in_status(run).conflicts] == ["price"]
    assert run.signal("conflict:price", "shop-1")
    assert run.wait(20).value == {"price": 40}


def test_a_write_waits_for_the_ruling():
    run = waiting(writing)
    assert "answer" not in events(run)
    run.signal("conflict:price", "shop-1")
    assert run.wait(20).status == "COMPLETED"
    assert [entry["facts"] for entry in entries(run, "answer")] == [{"price": 40}]


def test_a_conflict_that_nobody_settles_is_the_blocker():
    run = impatient.submit(disputed())
    report = run.wait(20, settled=True)
    assert (report.status, report.blockers) == ("FAILED", ["conflict:price"])
    assert "answer" not in events(run)
    (letter,) = letters(app, run)
    assert (letter.step, letter.reason) == ("weigh", "conflict")
    assert run.replay(input=[said("shop", 40)]).wait(20).value == {"price": 40}


def test_a_ruling_stops_the_clock():
    run = busy.submit(None)
    until(lambda: run.report().conflicts)
    run.signal("conflict:price", "shop-1")
    ruled_at = snapshot_of(run.report()).now
    until(lambda: snapshot_of(run.report()).now > ruled_at + 2000)
    switch_on(run, "go")
    assert run.wait(20).value == {"price": 40}


def test_only_the_items_in_conflict_run_again():
    run = waiting(basket, ["tea", "salt", "jam"])
    assert [conflict.claim for conflict in run.report().conflicts] == ["jam", "tea"]
    run.signal("conflict:tea", "shop-1")
    in_status(run)
    run.signal("conflict:jam", "blog-1")
    assert run.wait(20).value == [{"tea": 40}, {"salt": 1}, {"jam": 35}]
    assert [entry["key"] for entry in entries(run)].count(1) == 1
