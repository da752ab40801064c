"""What must hold when a repair, a replay or a change of policy comes in the middle of a run."""

import pytest

from onward import (
    App,
    FinalError,
    Outcome,
    ResourceError,
    Retry,
    TransientError,
    UncertainError,
    context,
    each,
    gathered,
    maybe,
    needs,
)
from onward.testing import Kit

app = App("midway")
down, paid = set(), []


@pytest.fixture(autouse=True)
def kit():
    down.clear()
    paid.clear()
    with Kit(app) as own:
        yield own


drafting = app.flow("drafting", input=list[int], output=list[str])


@drafting.map()
def word(n: int = each(drafting.input)) -> str:
    if n == 0:
        raise FinalError("half done", partial="draft")
    if context().attempt == 1:
        raise ResourceError("later", retry_after=30)
    return "good"


@word.compensate()
def finish(n: int = each(drafting.input)) -> str:
    if context().attempt == 1:
        raise TransientError("once")
    return "repaired"


@drafting.map()
def shout(text: str = each(word)) -> str:
    return text.upper()


@drafting.result()
def shouts(texts: list[str] = needs(shout)) -> list[str]:
    return texts


def test_an_item_repaired_while_its_map_is_open_reaches_the_next_map():
    report = drafting.submit([0, 1]).wait(settled=True)
    assert (report.status, report.value) == ("COMPLETED_WITH_COMPENSATION", ["REPAIRED", "GOOD"])


payroll = app.flow("payroll", input=list[str], output=int)


@payroll.map()
def look_up(name: str = each(payroll.input)) -> str:
    return name


@payroll.map(effect=True)
def pay(name: str = each(look_up)) -> None:
    if name in down:
        raise FinalError("no account")
    paid.append(name)


@payroll.result()
def payments(receipts: list[None] = needs(pay)) -> int:
    return len(receipts)


def test_a_reordered_list_repeats_no_write_of_a_following_map():
    down.add("b")
    run = payroll.submit(["a", "b"])
    run.wait(settled=True)
    down.clear()
    report = run.replay(input=["b", "a"]).wait(settled=True)
    assert (report.status, paid) == ("FAILED", ["a"])
    assert "the list has changed" in report.steps["look_up"].error.message


growing = app.flow("growing", input=list[str], output=int)


@growing.map()
def fetch(name: str = each(growing.input)) -> str:
    if name in down:
        raise FinalError("down")
    return name


@growing.step()
def found(names: list[Outcome[str]] = gathered(fetch)) -> list[str]:
    return [name.value for name in names if name.ok]


@growing.map(effect=True)
def send(name: str = each(found)) -> None:
    paid.append(name)


@growing.result()
def sent(receipts: list[None] = needs(send)) -> int:
    return len(receipts)


def test_a_replay_writes_the_items_that_it_adds_to_a_list():
    down.add("c")
    run = growing.submit(["a", "b", "c"])
    assert run.wait(settled=True).status == "PARTIAL"
    down.clear()
    assert run.replay().wait(settled=True).value == 3
    assert sorted(paid) == ["a", "b", "c"]


doubtful = app.flow("doubtful", input=list[int], output=int)


@doubtful.map(effect=True, idempotent=True, retry=Retry(0))
def wire(n: int = each(doubtful.input)) -> int:
    raise UncertainError("no receipt")


@doubtful.result()
def wired(amounts: list[int] = needs(wire)) -> int:
    return sum(amounts)


def test_an_uncertain_item_keeps_its_letter_through_a_cancelled_replay():
    run = doubtful.submit([1])
    run.wait(settled=True)
    run.replay().cancel()
    assert run.wait(settled=True).status == "CANCELLED"
    assert [(letter.step, letter.reason) for letter in app.dead_letters.list()] == [("wire", "uncertain")]


screening = app.flow("screening", input=int, output=str)


@screening.step(default=0)
def risk(n: int = screening.input) -> int:
    raise FinalError("down")


@screening.step(when=lambda score=needs(risk): score > 5)
def review() -> str:
    return "reject"


@screening.result()
def verdict(reviewed: Outcome[str] = maybe(review)) -> str:
    return reviewed.value if reviewed.ok else "accept"


def test_a_branch_passed_over_on_a_default_leaves_the_result_untrusted():
    report = screening.submit(1).wait()
    assert (report.value, report.trusted) == ("accept", False)


pair = app.flow("pair", input=int, output=int)


@pair.step()
def near(n: int = pair.input) -> int:
    return n


@pair.step(queue="far")
def far(n: int = pair.input) -> int:
    return n


@pair.result()
def both(a: int = needs(near), b: int = needs(far)) -> int:
    return a + b


def test_a_first_step_runs_although_its_queue_was_changed_back():
    app.policy.set("pair.near", queue="far")
    run = pair.submit(1)
    app.policy.unset("pair.near", "queue")
    assert run.wait().value == 2


@app.job()
def fragile(n: int) -> int:
    if down:
        raise FinalError("down")
    return n


def test_reading_ahead_does_not_hide_a_replay(kit):
    down.add("all")
    runs = [fragile.submit(n) for n in range(6)]
    kit.advance()
    down.clear()
    letter = next(letter for letter in app.dead_letters.list() if letter.run_id == runs[3].id)
    assert [run.wait().status for run in runs[:3]] == ["FAILED"] * 3
    app.dead_letters.replay(letter.id)
    assert runs[3].wait().value == 3


greeting = app.flow("greeting", input=list[str], output=int)


@greeting.step()
def title() -> str:
    if down:
        raise FinalError("down")
    return "Dr"


@greeting.map(effect=True)
def greet(name: str = each(greeting.input), known: Outcome[str] = maybe(title)) -> None:
    paid.append(name)


@greeting.result()
def greeted(receipts: list[None] = needs(greet)) -> int:
    return len(receipts)


def test_items_that_were_written_on_a_gap_keep_the_run_partial():
    down.add("title")
    run = greeting.submit(["a"])
    assert run.wait(settled=True).gaps == ["title"]
    down.clear()
    report = run.replay().wait(settled=True)
    assert (report.status, report.gaps, paid) == ("PARTIAL", ["greet"], ["a"])
