"""The fault matrix."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr

from onward import App, GapError, InputError, NotFoundError, Nothing, Outcome, each, gathered, maybe, needs
from onward.testing import check
from onward.testing.samples import sample
from onward.values.codec import Codec

app = App("check")
effects = []


@pytest.fixture(autouse=True)
def no_effects_yet():
    effects.clear()


@app.on_dead_letter
def page_somebody(letter):
    effects.append("page")


def news_flow(name, compose, cached=lambda: 0):
    flow = app.flow(name, input=int, output=str)

    @flow.step()
    def stock(n: int = flow.input) -> int:
        return 10 // n

    @stock.fallback()
    def cached_stock() -> int:
        return cached()

    @flow.step()
    async def news() -> str:
        return "news"

    @flow.step()
    def digest(text: str = needs(news)) -> str:
        return text

    @flow.result()
    def reply(count: int = needs(stock), text: Outcome[str] = maybe(digest)) -> str:
        return f"{count} {compose(text)}"

    return flow


def no_answer():
    raise GapError("nothing is cached")


sound = news_flow("sound", lambda text: text.value if text.ok else "unknown")
careless = news_flow("careless", lambda text: text.value)
rotten = news_flow("rotten", lambda text: text.ok, cached=lambda: "many")
buggy = news_flow("buggy", lambda text: text.ok, cached=lambda: {}["key"])
honest = news_flow("honest", lambda text: text.ok, cached=no_answer)


@app.job()
def find_customer(name: str) -> int:
    return 1 if name == "ann" else no_answer()


class Receipt(BaseModel):
    id: Annotated[str, Field(pattern=r"^r-\d+$")]
    token: SecretStr


@app.job(effect=True)
def send_mail(to: str) -> None:
    effects.append("send_mail")


payment = app.flow("payment", input=int, output=Receipt)
approval = payment.signal("approval", bool, timeout=60)


@payment.step()
def charge(approved: bool = needs(approval)) -> Receipt:
    effects.append("charge")
    return Receipt(id="r-1", token="hunter2")


@charge.fallback()
def charge_elsewhere() -> Receipt:
    effects.append("charge_elsewhere")
    return Receipt(id="r-2", token="hunter2")


@charge.reconcile()
def find_charge() -> Receipt | Nothing:
    effects.append("find_charge")
    return Receipt(id="r-3", token="hunter2")


@charge.undo()
def refund(receipt: Receipt) -> None:
    effects.append("refund")


@payment.result()
def confirm(receipt: Receipt = needs(charge)) -> Receipt:
    send_mail.submit("ann@example.com")
    return receipt


@confirm.compensate()
def tidy() -> None:
    effects.append("tidy")


basket = app.flow("basket", input=list[int], output=int)


@basket.child_map(payment)
def paid(amount: int = each(basket.input)) -> int:
    return amount


@basket.result()
def count(receipts: list[Outcome[Receipt]] = gathered(paid)) -> int:
    return sum(receipt.ok for receipt in receipts)


RECEIPT = {"id": "r-9", "token": "hunter2"}


def test_each_step_fails_and_times_out_in_turn():
    matrix = check(app, sound, 5)
    rows = [(case.step, case.fault, case.status, case.result, case.gaps, case.blocked) for case in matrix.cases]
    without_news = ("PARTIAL", '"2 unknown"')
    assert rows == [
        ("", "none", "COMPLETED", '"2 news"', [], []),
        ("stock", "fails", "COMPLETED_WITH_DEGRADATION", '"0 news"', [], []),
        ("stock", "times out", "COMPLETED_WITH_DEGRADATION", '"0 news"', [], []),
        ("stock", "fails, cached_stock too", "FAILED", None, [], ["reply"]),
        ("news", "fails", *without_news, ["news", "digest"], ["digest"]),
        ("news", "times out", *without_news, ["news", "digest"], ["digest"]),
        ("digest", "fails", *without_news, ["digest"], []),
        ("digest", "times out", *without_news, ["digest"], []),
        ("reply", "fails", "FAILED", None, [], []),
        ("reply", "times out", "FAILED", None, [], []),
    ]
    assert matrix.ok
    assert len(str(matrix).splitlines()) == 11
    assert json.loads(json.dumps(matrix.as_json()))["cases"][3]["blockers"] == ["stock"]


@pytest.mark.parametrize(
    ("flow", "problem"),
    [
        (careless, "when news fails: reply crashes on a gap: NoValueError"),
        (rotten, "when stock fails: stock's fallback cached_stock fails its schema"),
        (buggy, "when stock fails: stock's fallback cached_stock raises KeyError"),
    ],
)
def test_a_fault_in_the_flows_own_code_is_flagged(flow, problem):
    matrix = check(app, flow, 5)
    assert not matrix.ok
    assert matrix.problems[0].startswith(problem)
    assert f"PROBLEM {problem}" in str(matrix)


def test_a_failure_that_names_its_kind_is_not_a_problem():
    matrix = check(app, honest, 5)
    assert (matrix.ok, matrix.case("stock").status) == (True, "FAILED")


def test_a_flow_that_fails_unforced_is_flagged_once():
    assert check(app, "sound", 0).problems == [
        "with no fault: stock raises ZeroDivisionError: integer division or modulo by zero"
    ]


def test_a_run_that_fails_on_a_made_up_input_asks_for_a_real_one():
    matrix = check(app, find_customer)
    assert matrix.problems == [
        "with no fault: the run fails at find_customer; its input was made up, so give a real one"
    ]
    assert check(app, find_customer, "ann").ok


def test_nothing_is_written_and_no_secret_is_shown():
    matrix = check(app, payment, given={"charge": RECEIPT})
    assert (effects, matrix.problems) == ([], [])
    assert {"payment.charge", "payment.charge_elsewhere", "payment.find_charge", "payment.refund", "payment.tidy"} <= {
        *matrix.stubbed
    }
    assert "r-9" in matrix.cases[0].result and "hunter2" not in json.dumps(matrix.as_json())
    assert matrix.case("approval", "times out").blockers == ["approval"]


def test_children_get_their_signals_and_write_nothing():
    matrix = check(app, basket, given={"payment.charge": RECEIPT})
    assert (effects, matrix.problems) == ([], [])
    assert (matrix.cases[0].result, matrix.case("paid", "loses one item").result) == ("2", "1")


def test_writes_are_performed_when_asked_for():
    assert check(app, payment, writes=True).stubbed == []
    assert {"charge", "charge_elsewhere", "find_charge", "refund", "tidy"} <= {*effects}
    assert "page" not in effects


def test_what_cannot_be_made_up_or_found_is_refused():
    with pytest.raises(InputError, match=r"give a value for payment\.charge"):
        check(app, payment)
    with pytest.raises(InputError, match=r"the value of payment\.charge"):
        check(app, payment, given={"charge": 1})
    with pytest.raises(NotFoundError, match="the nearest is 'charge'"):
        check(app, payment, given={"chrage": RECEIPT})
    with pytest.raises(NotFoundError, match="the nearest is 'payment'"):
        check(app, "paymnet")
    assert effects == []


class Colour(Enum):
    RED = "red"


class Tree(BaseModel):
    parent: "Tree | None"
    children: "list[Tree]"


@pytest.mark.parametrize(
    "annotation",
    [
        *(None, bool, int, float, str, bytes, Decimal, date, datetime, timedelta, UUID, SecretStr, Colour, Tree),
        *(Literal["a"], int | None, tuple[int, str], set[str], dict[str, int], list[list[int]]),
        Annotated[int, Field(gt=10, lt=12)],
        Annotated[float, Field(gt=0, lt=1)],
        Annotated[int, Field(lt=0)],
        Annotated[str, Field(min_length=20)],
        Annotated[str, Field(max_length=2)],
        Annotated[str, Field(pattern=r"^\d+$", examples=["17"])],
        Annotated[list[int], Field(min_length=3)],
    ],
    ids=str,
)
def test_a_valid_value_is_made_up(annotation):
    codec = Codec(annotation, "a value")
    data = sample(codec, "give one")
    assert codec.encode(codec.decode(data)) == data


patient = app.flow("patient", input=int, output=int)


@patient.step(timeout=None)
def bounded_by_its_reader() -> int:
    return 1


@patient.result(timeout=None, deadline=5)
def unbounded(found: Outcome[int] = maybe(bounded_by_its_reader)) -> int:
    return 1


def test_a_step_without_a_limit_times_out_only_where_another_clock_ends_it():
    cases = check(app, patient, 1).cases
    assert [case.step for case in cases if case.fault == "times out"] == ["bounded_by_its_reader"]
    assert not any(case.problems for case in cases)
