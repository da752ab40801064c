"""When a write may be made: after every repair above it, and never once the run has gone on without it."""

import pytest

from onward import App, Outcome, ReplayError, each, gathered, maybe, needs, one_of
from tests.support.journal import entries, events, seen, switch_on, until
from tests.support.script import Script, act, calls, keys_called, letters_of, play, settle, shown, statuses

app = App("late-writes")
pytestmark = pytest.mark.usefixtures("cluster")
PROCESSES = 4
REPAIRED = {"total": "partial", "total.compensate": "wait"}


def written(run, name):
    return [entry["value"] for entry in entries(run, name)]


def repairing(name):
    """A flow whose `with_tax` is made from a `total` that may be a draft."""
    flow = app.flow(name, input=Script, output=str)

    @flow.step()
    def total(script: Script = flow.input) -> str:
        return act(script, "total")

    @total.compensate()
    def recount(script: Script = flow.input) -> str:
        return act(script, "mended")

    @flow.step()
    def with_tax(value: str = needs(total), script: Script = flow.input) -> str:
        return act(script, f"{value}+tax")

    return flow, with_tax


billing, billed = repairing("billing")


@billing.step()
def aside(script: Script = billing.input) -> str:
    return act(script, "aside")


@billing.result(effect=True)
def charge(value: str = needs(billed), script: Script = billing.input) -> str:
    return act(script, value)


@charge.fallback()
def invoice(value: str = needs(billed), script: Script = billing.input) -> str:
    return act(script, value)


def after_the_draft(flow, **script):
    run = flow.submit(REPAIRED | script)
    until(lambda: run.report().steps["with_tax"].status == "SUCCESS")
    switch_on(run, "total.compensate")
    return run


def test_a_write_waits_for_a_repair_two_steps_above_it():
    run = after_the_draft(billing, charge="final")
    report = settle(run)
    assert written(run, "charge") == written(run, "charge.fallback0") == ["mended+tax"]
    assert (report.status, report.value, report.gaps) == ("COMPLETED_WITH_COMPENSATION", "mended+tax", [])


def test_a_write_does_not_take_a_value_that_was_under_way_when_the_repair_came():
    run = billing.submit(REPAIRED | {"with_tax": "wait"})
    seen(run, "with_tax")
    switch_on(run, "total.compensate")
    until(lambda: run.report().steps["total"].status == "COMPENSATED")
    switch_on(run, "with_tax")
    settle(run)
    assert written(run, "charge") == ["mended+tax"]


def test_a_repair_reaches_its_write_while_another_branch_is_still_running():
    run = after_the_draft(billing, aside="wait")
    assert seen(run, "charge")["value"] == "mended+tax"
    switch_on(run, "aside")
    settle(run)


def test_a_write_that_waits_for_a_repair_is_stopped_when_the_run_is_lost():
    run = after_the_draft(billing, aside="final")
    assert settle(run).status == "FAILED"
    assert "draft+tax" not in written(run, "charge")


choosing, chosen = repairing("choosing")


@choosing.result(effect=True, when=lambda value=needs(chosen): value.startswith("mended"))
def reward(script: Script = choosing.input) -> str:
    return act(script, "rewarded")


def test_the_predicate_of_a_write_is_asked_on_the_repair():
    assert settle(after_the_draft(choosing)).value == "rewarded"


@app.job(effect=True)
def pay(script: Script, amount: str) -> str:
    return act(script, amount)


delegating, delegated = repairing("delegating")


@delegating.child(pay)
def payment(value: str = needs(delegated)) -> dict[str, object]:
    return {"script": {}, "amount": value}


@delegating.result()
def paid(value: str = needs(payment)) -> str:
    return value


def test_a_child_that_writes_waits_for_the_repair():
    report = settle(after_the_draft(delegating))
    assert written(report.steps["payment"].children[0], "pay") == ["mended+tax"]


hurried, hurried_tax = repairing("hurried")


@hurried.result(effect=True, deadline=0.3)
def store(value: Outcome[str] = maybe(hurried_tax)) -> str:
    return shown(value)


def test_the_deadline_of_a_write_ends_its_wait_without_the_draft():
    run = hurried.submit(REPAIRED)
    assert run.wait(30).value == "<timeout>"
    switch_on(run, "total.compensate")
    assert settle(run).gaps == ["with_tax"]


lines = app.flow("lines", input=Script, output=list[str])


@lines.step()
def names() -> list[str]:
    return ["a", "b"]


@lines.map()
def price(name: str = each(names), script: Script = lines.input) -> str:
    return act(script, name)


@price.compensate()
def reprice(script: Script = lines.input) -> str:
    return act(script, "mended")


@lines.map()
def taxed(value: str = each(price)) -> str:
    return act({}, f"{value}+tax")


@lines.map(effect=True, on_final_failure="abort")
def book(value: str = each(taxed)) -> str:
    return act({}, value)


@lines.result(effect=True)
def close(values: list[str] = needs(taxed)) -> list[str]:
    return act({}, values)


def test_writes_below_maps_after_maps_wait_for_the_repair_of_an_item():
    run = lines.submit({"price[1]": "partial", "price.compensate": "wait"})
    seen(run, "taxed", 2)
    switch_on(run, "price.compensate")
    settle(run)
    assert [sorted(written(run, "book"))] == written(run, "close") == [["a+tax", "mended+tax"]]


paying = app.flow("paying", input=Script, output=str)


@paying.step(effect=True, on_final_failure="skip")
def card(script: Script = paying.input) -> str:
    return act(script, "card")


@paying.step(effect=True, on_final_failure="skip", when=lambda first=maybe(card): not first.ok)
def transfer(script: Script = paying.input) -> str:
    return act(script, "transfer")


@paying.result()
def receipt(a: Outcome[str] = maybe(card), b: Outcome[str] = maybe(transfer), script: Script = paying.input) -> str:
    return act(script, " ".join(one.value for one in (a, b) if one.ok))


def test_a_skipped_write_is_not_redone_after_another_has_acted_in_its_place():
    run, _ = play(paying, card="final,ok", receipt="final,ok")
    assert run.would_replay() == ["receipt"]
    report = settle(run.replay())
    assert (report.status, report.value, report.gaps, calls(run, "card")) == ("PARTIAL", "transfer", ["card"], 1)
    assert settle(run.replay(from_step="card")).value == "card transfer"


def test_a_skipped_write_is_redone_if_nothing_has_acted_in_its_place():
    run, _ = play(paying, card="final,ok", transfer="final,ok")
    assert (settle(run.replay()).value, calls(run, "transfer")) == ("card", 1)


forking = app.flow("forking", input=Script, output=str)


@forking.step()
def rating(script: Script = forking.input) -> str:
    return act(script, "good")


@forking.step(effect=True, when=lambda found=maybe(rating): found.ok)
def on_credit() -> str:
    return act({}, "credit")


@forking.step(effect=True, when=lambda found=maybe(rating): not found.ok)
def in_advance() -> str:
    return act({}, "advance")


@forking.result()
def terms(how: str = one_of(on_credit, in_advance)) -> str:
    return how


def test_a_replay_does_not_take_the_other_branch_of_a_write_that_stands():
    run, _ = play(forking, rating="final,ok")
    report = settle(run.replay())
    assert (report.status, report.value, calls(run, "on_credit")) == ("PARTIAL", "advance", 0)


batch = app.flow("batch", input=Script, output=str)


@batch.step()
def orders() -> list[str]:
    return ["a", "b"]


@batch.map(effect=True, on_final_failure="skip")
def reserve(order: str = each(orders), script: Script = batch.input) -> str:
    return act(script, order)


@batch.map(effect=True, on_final_failure="skip")
def ship(order: str = each(reserve)) -> str:
    return act({}, order)


@batch.result(effect=True, when=lambda script=batch.input: "refund" in script)
def refund(_: list[Outcome[str]] = gathered(ship)) -> str:
    return act({}, "refunded the rest")


def test_the_failed_items_of_a_map_are_redone_only_if_no_write_has_gone_on_without_them():
    run, _ = play(batch, {"reserve[1]": "final,ok"})
    assert (settle(run.replay()).status, keys_called(run, "ship")) == ("COMPLETED", [0, 1])

    run, _ = play(batch, {"reserve[1]": "final,ok", "refund": "ok"})
    (letter,) = letters_of(app, run)
    with pytest.raises(ReplayError, match="went on without the write reserve, and refund has acted"):
        app.dead_letters.replay(letter.id)
    assert (settle(run.replay()).status, keys_called(run, "reserve"), letters_of(app, run)) == (
        "PARTIAL",
        [0, 1],
        [letter],
    )


replacing = app.flow("replacing", input=Script, output=str)


@replacing.step()
def extra(script: Script = replacing.input) -> str:
    return act(script, "extra")


@replacing.child(pay)
def by_card(_: Outcome[str] = maybe(extra)) -> dict[str, object]:
    return {"script": {"pay": "final,ok"}, "amount": "card"}


@by_card.fallback()
def by_transfer() -> str:
    return act({}, "transfer")


@replacing.result()
def settled_by(how: str = needs(by_card)) -> str:
    return how


def test_a_child_is_not_redone_once_a_fallback_has_answered_for_it():
    run, report = play(replacing, extra="final,ok")
    child = app.run(report.steps["by_card"].children[0])
    with pytest.raises(ReplayError, match="went on without the writes of its child"):
        app.dead_letters.replay(letters_of(app, child)[0].id)
    assert (settle(run.replay()).value, calls(child, "pay"), calls(run, "by_card.fallback0")) == ("transfer", 1, 1)


def shopping(name, *, through_a_join=False, reads_the_write=False):
    flow = app.flow(name, input=Script, output=str)

    @flow.step()
    def delivery(script: Script = flow.input) -> str:
        return act(script, "tomorrow")

    @flow.step()
    def basket(day: str = needs(delivery)) -> str:
        return act({}, day)

    @flow.step(effect=True, on_final_failure="abort")
    def checkout(day: str = needs(basket)) -> str:
        return act({}, day)

    def answer(day: Outcome[str] = maybe(delivery)) -> str:
        return "ordered" if day.ok else "cannot order"

    def confirm(day: Outcome[str] = maybe(delivery), order: Outcome[str] = maybe(checkout)) -> str:
        return answer(order)

    joined = (flow.step if through_a_join else flow.result)(deadline=0.5)(confirm if reads_the_write else answer)
    if through_a_join:

        @flow.result()
        def reply(text: str = needs(joined)) -> str:
            return text

    return flow


shops = [shopping("shop"), shopping("joined-shop", through_a_join=True), shopping("reader", reads_the_write=True)]


@pytest.mark.parametrize("shop", shops, ids=["result", "join", "reader"])
def test_the_reply_comes_at_the_deadline_and_nothing_is_written_on_the_late_branch(shop):
    run, report = play(shop, delivery="wait")
    assert (report.status, report.value) == ("PARTIAL", "cannot order")
    assert (report.gaps, statuses(report)["checkout"]) == (["delivery", "basket", "checkout"], "CANCELLED")
    assert "checkout" not in events(run)
    switch_on(run, "delivery")
    report = settle(run.replay())
    assert calls(run, "checkout") == (report.value == "ordered")
