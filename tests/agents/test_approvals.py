"""What a person or a supervisor has decided counts for the values that it was decided on."""

from datetime import UTC, datetime

import pytest

from onward import App, FinalError, Outcome, ReplayError, each, maybe, needs
from onward.agents import Assignment, Decision, Dispatch, Evidence, Merged, Role, State, Supervision, merge, supervisor
from tests.support.journal import entries, folder, record, seen, switch_on, until, wait_at
from tests.support.runs import children, in_status, letters
from tests.support.script import Script, act, calls, keys_called, settle, shown

app = App("approvals")
pytestmark = pytest.mark.usefixtures("cluster")


def mailing(name, relays=0, **options):
    flow = app.flow(name, input=Script, output=str)
    approved = flow.signal("approved", bool, **options)
    for number in range(relays):

        @flow.step(name=f"relay{number}")
        def approved(yes: bool = needs(approved)) -> bool:
            return yes

    @flow.step()
    def source(script: Script = flow.input) -> str:
        return act(script, "source")

    @source.compensate()
    def mend(script: Script = flow.input) -> str:
        return act({"source.compensate": "final"} | script, "mended")

    @flow.step()
    def draft(found: Outcome[str] = maybe(source), script: Script = flow.input) -> str:
        return act(script, "fixed" if "fixed" in script else shown(found))

    @flow.result(effect=True)
    def send(text: str = needs(draft), yes: bool = needs(approved), script: Script = flow.input) -> str:
        return act(script, f"{text} {yes}")

    return flow


mail, silent = mailing("mail"), mailing("silent", timeout=0.1, default=False)
relayed = mailing("relayed", relays=2)
either_mail = pytest.mark.parametrize("mail", [mail, relayed], ids=["direct", "relayed"])


def approved_and_failed(mail, **script):
    run = mail.submit({"source": "final,ok", "send": "final,ok"} | script)
    in_status(run)
    assert run.signal("approved", True)
    assert settle(run).status == "FAILED"
    return run


@either_mail
def test_a_replay_that_changes_the_draft_asks_again(mail):
    run = approved_and_failed(mail)
    report = in_status(run.replay())
    assert (report.steps["draft"].value, calls(run, "send")) == ("source", 1)
    assert run.signal("approved", False)
    assert settle(run).value == "source False"


@either_mail
def test_a_replay_that_makes_the_same_draft_keeps_the_answer(mail):
    run = approved_and_failed(mail, fixed="ok")
    assert (settle(run.replay()).value, calls(run, "draft")) == ("fixed True", 2)


@either_mail
def test_a_new_input_asks_again(mail):
    run = approved_and_failed(mail, fixed="ok")
    in_status(run.replay(input={"fixed": "ok"}))
    assert run.signal("approved", False)
    assert settle(run).value == "fixed False"


def test_nobody_is_asked_about_a_draft_and_an_answer_to_one_does_not_count_for_the_repair():
    run = mail.submit({"source": "partial", "source.compensate": "wait"})
    report = until(lambda: (found := run.report()).steps["draft"].has_value and found)
    assert (report.steps["draft"].value, report.steps["approved"].waiting) == ("draft", None)
    assert run.signal("approved", True)
    switch_on(run, "source.compensate")
    in_status(run)
    assert run.signal("approved", False)
    assert settle(run).value == "mended False"


def test_a_relayed_answer_to_a_draft_does_not_count_for_the_repair():
    run = relayed.submit({"source": "partial", "source.compensate": "wait"})
    until(lambda: run.report().steps["draft"].has_value)
    assert run.signal("approved", True)
    until(lambda: run.report().steps["relay1"].has_value)
    switch_on(run, "source.compensate")
    in_status(run)
    assert run.signal("approved", False)
    assert (settle(run).value, calls(run, "send")) == ("mended False", 1)


def test_a_write_takes_the_default_of_a_signal_and_a_replay_does_not_ask_afterwards():
    run = silent.submit({})
    report = settle(run)
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "source False", ["approved"])
    assert run.would_replay() == []


quoting = app.flow("quoting", input=list[int], output=str)
accepted = quoting.signal("accepted", bool)


@quoting.step()
def weigh(prices: list[int] = quoting.input) -> Merged:
    fields = {"claim": "price", "observed_at": datetime(2025, 1, 1, tzinfo=UTC)}
    return merge(
        Evidence(artifact_id=n, source=n, value=price, **fields) for n, price in zip("ab", prices, strict=True)
    )


@quoting.step(when=lambda merged=needs(weigh): bool(merged.facts))
def agreed(merged: Merged = needs(weigh)) -> int:
    return merged.facts["price"].value


@quoting.step(effect=True, on_final_failure="skip")
def publish(price: int = needs(agreed)) -> int:
    record()
    return price


@quoting.result()
def quote(price: Outcome[int] = maybe(agreed), yes: bool = needs(accepted)) -> str:
    return f"{shown(price)} {yes}"


def test_a_ruling_asks_again_starts_a_write_that_was_not_taken_and_counts_for_its_candidates_only():
    run = quoting.submit([1, 2])
    until(lambda: run.report().steps["accepted"].waiting)
    assert run.signal("accepted", True)
    until(lambda: run.report().steps["quote"].has_value)
    assert run.signal("conflict:price", "b")
    until(lambda: run.report().steps["accepted"].waiting)
    assert run.signal("accepted", False)
    assert (settle(run).value, calls(run, "publish")) == ("2 False", 1)

    assert settle(run.replay(from_step="weigh")).value == "2 False"
    run.replay(input=[1, 900])
    assert until(lambda: run.report().conflicts)[0].claim == "price"
    run.cancel()


listing = app.flow("listing", input=bool, output=list[int])


@listing.step()
def goods() -> list[str]:
    return ["tea", "jam", "oil"]


@listing.map()
def priced(name: str = each(goods), keep: bool = listing.input) -> int:
    if name != "tea":
        wait_at("go")
    fields = {"claim": name, "observed_at": datetime(2025, 1, 1, tzinfo=UTC)}
    found = [Evidence(artifact_id=n, source=n, value=1 + (name == "jam" and n == "b"), **fields) for n in "ab"]
    fact = merge(found, keep=keep).facts.get(name)
    return fact.value if fact else 0


@listing.map(effect=True)
def posted(price: int = each(priced)) -> int:
    record()
    return price


@listing.result()
def posts(prices: list[int] = needs(posted)) -> list[int]:
    return prices


@pytest.mark.parametrize("keep", [False, True])
def test_a_map_of_writes_that_follows_item_by_item_waits_for_a_ruling(keep):
    run = listing.submit(keep)
    seen(run, "posted")
    switch_on(run, "go")
    if not keep:
        in_status(run)
        assert run.signal("conflict:jam", "b")
    assert (settle(run).value, keys_called(run, "posted")) == ([1, 0 if keep else 2, 1], [0, 1, 2])


def is_declined(name):
    return (folder() / f"{name}.declined").exists()


@app.job(effect=True)
def card(task: Assignment) -> str:
    record()
    if is_declined(task.goal):
        raise FinalError("declined")
    return "card"


@app.job(effect=True)
def transfer(task: Assignment) -> str:
    record()
    return "transfer"


buying = app.flow("buying", input=Script, output=str)


@buying.step()
def note(script: Script = buying.input) -> str:
    return act(script, "note")


@supervisor(buying, roles=[Role(card), Role(transfer)], budget=9)
def buyer(state: State, script: Script = buying.input, hint: Outcome[str] = maybe(note)) -> Decision:
    if any(result.value for result in state.results) or (state.results and "patient" in script):
        return Decision(stop=True, reason="that is all")
    role, inputs = "transfer" if state.results else "card", ["script"] * ("reads" in script)
    order = Dispatch(role=role, goal=script["goal"], inputs=inputs, expects="str", reason="unpaid", budget=1)
    return Decision(dispatches=[order])


@buying.result()
def bought(done: Supervision = needs(buyer), script: Script = buying.input) -> str:
    return act(script, " ".join(result.value for result in done.results if result.value))


def declined_once(goal, **script):
    (folder() / f"{goal}.declined").touch()
    run = buying.submit({"goal": goal} | script)
    settle(run)
    (folder() / f"{goal}.declined").unlink()
    return run, children(app, run, "buyer")[0]


def test_a_declined_card_is_not_charged_after_the_transfer():
    run, declined = declined_once("tea", note="final,ok")
    (letter,) = letters(app, declined)
    for replay in (declined.replay, lambda: app.dead_letters.replay(letter.id)):
        with pytest.raises(ReplayError, match=f"run {run.id} went on without"):
            replay()
    assert (settle(run.replay()).value, len(entries(declined, "card"))) == ("transfer", 1)


def test_nor_is_it_when_the_run_has_failed_after_the_transfer():
    run, declined = declined_once("rice", bought="final,ok")
    assert (settle(run.replay()).value, len(entries(declined, "card"))) == ("transfer", 1)
    assert [calls(child, "transfer") for child in children(app, run, "buyer")] == [0, 1]


def test_a_declined_card_is_charged_again_if_nothing_was_paid_in_its_place():
    run, declined = declined_once("jam", patient="ok")
    app.dead_letters.replay(letters(app, declined)[0].id)
    seen(declined, "card", 2)
    assert settle(run).value == "card"


def test_a_dispatch_that_wrote_is_not_dispatched_again_for_new_inputs():
    run = buying.submit({"goal": "oil", "reads": "ok"})
    settle(run)
    report = settle(run.replay(input={"goal": "oil", "reads": "other"}))
    assert (report.status, report.value, len(report.steps["buyer"].children)) == ("PARTIAL", "card", 1)
