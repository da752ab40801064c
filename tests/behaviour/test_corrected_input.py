"""A replay with a new input: it is checked by the flow's own type, and the earlier one is kept."""

import json

import pytest
from pydantic import BaseModel, field_validator

from onward import App, FinalError, InputError, each, needs
from tests.support.journal import entries, events, record
from tests.support.runs import letters
from tests.support.script import settle

app = App("corrected")


class Order(BaseModel):
    cents: int
    ships: bool = True

    @field_validator("cents")
    @classmethod
    def _is_positive(cls, cents: int) -> int:
        if cents <= 0:
            raise ValueError("must be above zero")
        return cents


order = app.flow("order", input=Order, output=int)


@order.step()
def amount(given: Order = order.input) -> int:
    record()
    return given.cents


@order.step(effect=True)
def charge(cents: int = needs(amount)) -> int:
    record()
    return cents


@order.result()
def ship(cents: int = needs(charge), given: Order = order.input) -> int:
    if not given.ships:
        raise FinalError("no carrier")
    return cents


refundable = app.flow("refundable", input=Order, output=int)


@refundable.result(effect=True)
def debit(given: Order = refundable.input) -> int:
    record()
    return given.cents


@debit.undo()
def refund(_: int) -> None:
    record("refund")


mailing = app.flow("mailing", input=list[str], output=list[str])


@mailing.map(effect=True)
def mail(address: str = each(mailing.input)) -> str:
    if "@" not in address:
        raise FinalError("no such address")
    record()
    return address


@mailing.result()
def mailed(addresses: list[str] = needs(mail)) -> list[str]:
    return addresses


splitting = app.flow("splitting", input=Order, output=list[int])


@splitting.step()
def shares() -> list[int]:
    return [1, 2]


@splitting.map(effect=True)
def pay_share(share: int = each(shares), given: Order = splitting.input) -> int:
    return share * given.cents


@splitting.result()
def paid(amounts: list[int] = needs(pay_share)) -> list[int]:
    return amounts


@pytest.fixture(params=["with the code", "without the code"])
def caller(request, cluster):
    return app if request.param == "with the code" else App("corrected", cluster.url)


def test_an_input_that_the_validator_rejects_changes_nothing(caller):
    failed, completed = order.submit(Order(cents=5, ships=False)), refundable.submit(Order(cents=5))
    for run in (failed, completed):
        before = settle(run), events(run), letters(app, run)
        with pytest.raises(InputError, match="must be above zero"):
            caller.run(run.id).replay(input={"cents": -1})
        report = settle(run)
        assert (report.status, events(run), letters(app, run)) == (before[0].status, *before[1:])
        assert (app.runs.value(run.id)["cents"], report.earlier_inputs) == (5, [])


def test_a_write_that_stands_on_the_earlier_input_makes_the_run_partial(caller):
    run = order.submit(Order(cents=5, ships=False))
    settle(run)
    report = settle(caller.run(run.id).replay(input={"cents": 7}))
    assert (report.status, report.gaps, report.value, report.trusted) == ("PARTIAL", ["charge"], 5, False)
    assert (len(entries(run, "charge")), report.earlier_inputs) == (1, [{"cents": 5, "ships": False}])


def test_the_input_of_a_run_with_nothing_to_redo_is_replaced_too(cluster):
    run = refundable.submit(Order(cents=5))
    settle(run)
    assert settle(run.replay(input=Order(cents=5))).status == "COMPLETED"
    for cents in (6, 7):
        assert settle(run.replay(input=Order(cents=cents))).gaps == ["debit"]
    assert [one["cents"] for one in run.report().earlier_inputs] == [5, 6]
    shown = json.loads(cluster.onward("runs", "show", run.id, "--json").stdout)
    assert len(shown["earlier_inputs"]) == 2


def test_an_item_is_a_gap_only_if_it_read_what_has_changed(cluster):
    run = mailing.submit(["a@b", "c"])
    settle(run)
    assert settle(run.replay(input=["a@b", "c@d"])).status == "COMPLETED"
    run = splitting.submit(Order(cents=5))
    settle(run)
    report = settle(run.replay(input=Order(cents=6)))
    assert (report.status, report.gaps, report.value) == ("PARTIAL", ["pay_share"], [5, 10])


def test_without_the_code_or_a_worker_the_input_waits_to_be_checked(own_cluster):
    worker = own_cluster.start_worker(1)
    good, bad = (order.submit(Order(cents=5, ships=False)) for _ in range(2))
    settle(good), settle(bad)
    worker.stop()
    stranger = App("corrected", own_cluster.url)
    stranger.run(good.id).replay(input={"cents": 5})
    stranger.run(bad.id).replay(input={"cents": 0})
    assert (bad.report().status, app.runs.value(bad.id)["cents"]) == ("PENDING", 5)
    own_cluster.start_worker(1)
    assert (settle(good).value, settle(bad).status, len(letters(app, bad))) == (5, "FAILED", 1)
    assert "must be above zero" in app.runs.detail(bad.id).notes[-1].action
