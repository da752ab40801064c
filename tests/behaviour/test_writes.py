"""Writes: idempotency keys, reconciling, and undoing."""

import pytest

from onward import NOTHING, App, InputError, Nothing, Outcome, ReplayError, maybe, needs
from tests.support.journal import entries, events, seen, switch_on, until
from tests.support.script import QUICK, Script, aact, act, calls, letters_of, play, settle, shown, statuses, topics

app = App("writes")
pytestmark = pytest.mark.usefixtures("cluster")


def keys(run, *handlers):
    return {entry["idempotency_key"] for handler in handlers for entry in entries(run, handler)}


@app.job(effect=True, retry=QUICK)
def blind(script: Script) -> str:
    return act(script, "sent")


@app.job(effect=True, idempotent=True, retry=QUICK)
def safe(script: Script) -> str:
    return act(script, "sent")


@app.job(retry=QUICK, timeout=1)
async def checked(script: Script) -> str:
    return await aact(script, "sent")


@checked.reconcile(retry=QUICK)
def look_up(script: Script) -> str | Nothing:
    return act(script, "found")


@blind.fallback()
@safe.fallback()
@checked.fallback()
def by_post(script: Script) -> str:
    return act(script, "posted")


trip = app.flow("trip", input=Script, output=str)


@trip.step()
def flight(script: Script = trip.input) -> str:
    return act(script, "flight")


@trip.step()
def dates(_flight: str = needs(flight), script: Script = trip.input) -> str:
    return act(script, "dates")


@trip.step()
def hotel(_dates: str = needs(dates), script: Script = trip.input) -> str:
    return act(script, "hotel")


@trip.step()
async def car(_dates: str = needs(dates), script: Script = trip.input) -> str:
    return await aact(script, "car")


@flight.undo(retry=QUICK)
@hotel.undo(retry=QUICK)
@car.undo(retry=QUICK)
def give_back(booking: str, script: Script = trip.input) -> None:
    act(script, booking)


@trip.step(effect=True, on_final_failure="skip")
def notice(_flight: str = needs(flight), script: Script = trip.input) -> str:
    return act(script, "notice")


@trip.result()
def plan(
    a: str = needs(hotel), b: str = needs(car), c: Outcome[str] = maybe(notice), script: Script = trip.input
) -> str:
    return act(script, f"{a} {b} {shown(c)}")


billed = app.flow("billed", input=Script, output=str)


@billed.step(default="guess")
def amount(script: Script = billed.input) -> str:
    return act(script, "exact")


@billed.result(effect=True)
def bill(value: str = needs(amount), script: Script = billed.input) -> str:
    return act(script, value)


@amount.fallback()
def estimate(script: Script = billed.input) -> str:
    return act(script, "rough")


@bill.reconcile()
def find_bill() -> str | Nothing:
    return "found"


@pytest.mark.parametrize("fault", ["uncertain", "reset", "timeout", "bug", "invalid"])
def test_an_uncertain_write_is_neither_retried_nor_sent_to_a_fallback(fault):
    run, report = play(blind, blind=fault)
    assert (report.status, report.steps["blind"].error.kind, events(run)) == ("FAILED", "uncertain", ["blind"])
    assert topics(app, run) == [("blind", "uncertain")]


@pytest.mark.parametrize(("fault", "tries"), [("transient", 3), ("refused", 3), ("final", 1)])
def test_a_write_that_certainly_failed_goes_down_the_ladder_under_one_key(fault, tries):
    run, report = play(blind, blind=fault)
    assert (report.value, calls(run, "blind")) == ("posted", tries)
    assert len(keys(run, "blind", "blind.fallback0")) == 1
    assert keys(run, "blind") != keys(play(blind)[0], "blind")


def test_an_idempotent_write_is_retried_and_stays_uncertain_if_no_retry_settles_it():
    run, report = play(safe, safe="reset,reset,ok")
    assert (report.status, calls(run, "safe"), len(keys(run, "safe"))) == ("COMPLETED", 3, 1)
    run, report = play(safe, safe="reset,refused,refused,ok")
    assert (topics(app, run), calls(run, "safe.fallback0")) == ([("safe", "uncertain")], 0)
    assert (settle(run.replay()).value, len(keys(run, "safe"))) == ("sent", 1)


@pytest.mark.parametrize("fault", ["reset", "hang"])
def test_a_write_that_the_reconciler_finds_is_done(fault):
    run, report = play(checked, checked=fault)
    assert (report.status, report.value, report.trusted, calls(run, "checked")) == ("COMPLETED", "found", True, 1)
    assert len(keys(run, "checked", "checked.reconcile")) == 1


def test_a_write_that_the_reconciler_does_not_find_is_retried_and_then_falls_back():
    run, report = play(checked, {"checked": "reset", "checked.reconcile": "nothing"})
    assert (events(run), report.value) == (["checked", "checked.reconcile"] * 3 + ["checked.fallback0"], "posted")


def test_an_uncertain_fallback_is_reconciled_too():
    _, report = play(checked, {"checked": "final", "checked.fallback0": "reset"})
    assert (report.status, report.value) == ("COMPLETED_WITH_DEGRADATION", "found")


def test_a_reconciler_that_runs_out_leaves_a_letter_and_a_replay_asks_it_first():
    run, report = play(checked, {"checked": "reset", "checked.reconcile": "transient,transient,transient,ok"})
    assert (report.status, topics(app, run)) == ("FAILED", [("checked", "uncertain")])
    assert (settle(run.replay()).value, calls(run, "checked")) == ("found", 1)


def test_the_operator_says_whether_an_uncertain_write_happened():
    run, _ = play(blind, blind="reset")
    with pytest.raises(ReplayError, match="nobody knows whether the write blind"):
        run.replay()
    with pytest.raises(InputError, match="the value of blind"):
        run.replay(resolve={"blind": 17})
    with pytest.raises(ReplayError, match="the nearest is 'blind'"):
        run.replay(resolve={"blnid": NOTHING})
    report = settle(app.dead_letters.replay(letters_of(app, run)[0].id, resolve={"blind": "by hand"}))
    assert (report.status, report.value, report.trusted, calls(run, "blind")) == ("COMPLETED", "by hand", False, 1)
    run, _ = play(blind, blind="reset,ok")
    assert (settle(run.replay(resolve={"blind": NOTHING})).value, len(keys(run, "blind"))) == ("sent", 1)


def test_an_optional_write_may_fail_but_may_not_stay_uncertain():
    run, report = play(trip, notice="final")
    assert (report.status, report.gaps, calls(run, "flight.undo")) == ("PARTIAL", ["notice"], 0)
    run, report = play(trip, notice="reset")
    assert (report.status, report.blockers, calls(run, "flight.undo")) == ("FAILED", ["notice"], 1)


def test_a_reconciled_write_is_trusted_no_more_than_its_inputs():
    _, report = play(billed, amount="final", bill="reset")
    assert (report.value, report.trusted) == ("found", False)


def test_a_write_takes_no_default():
    run, report = play(billed, {"amount": "final", "amount.fallback0": "final"})
    assert (report.status, report.blockers, calls(run, "bill")) == ("FAILED", ["amount"], 0)


def test_writes_are_undone_in_reverse_dependency_order_after_the_run_has_ended():
    run = trip.submit({"plan": "final", "hotel.undo": "wait"})
    assert (run.wait(30).status, run.report().settled) == ("FAILED", False)
    until(lambda: run.report().steps["car"].status == "UNDONE")
    with pytest.raises(ReplayError, match="the undo of hotel is running"):
        run.replay()
    assert not calls(run, "flight.undo")
    switch_on(run, "hotel.undo")
    report = settle(run)
    assert [report.steps[name].status for name in ("flight", "hotel", "car", "notice")] == ["UNDONE"] * 3 + ["SUCCESS"]
    assert (events(run)[-1], seen(run, "flight.undo")["value"]) == ("flight.undo", "flight")
    assert len(keys(run, "flight", "flight.undo")) == 1


def test_a_replay_redoes_undone_writes_under_new_keys_and_keeps_those_that_stand():
    run, _ = play(trip, hotel="final,ok")
    assert settle(run.replay()).value == "hotel car notice"
    assert [len(keys(run, name)) for name in ("flight", "car", "hotel")] == [2, 2, 1]
    assert calls(run, "notice") == 1
    with pytest.raises(ReplayError, match="a write that stands"):
        run.replay(from_step="flight")


def test_undos_wait_for_a_write_in_flight():
    run = trip.submit({"hotel": "wait", "car": "final"})
    until(lambda: run.report().steps["car"].status == "FAILED_FINAL")
    seen(run, "hotel")
    switch_on(run, "hotel")
    settle(run)
    assert [event for event in events(run) if "undo" in event] == ["hotel.undo", "flight.undo"]


def test_a_cancel_lets_a_write_in_flight_finish_and_then_undoes_it():
    run = trip.submit({"flight": "wait"})
    seen(run, "flight")
    assert run.cancel()
    assert (run.report().status, run.report().settled) == ("CANCELLED", False)
    switch_on(run, "flight")
    report = settle(run)
    assert (report.status, events(run)) == ("CANCELLED", ["flight", "flight.undo"])
    assert statuses(report) == dict.fromkeys(report.steps, "CANCELLED") | {"flight": "UNDONE"}


def test_a_cancelled_write_that_ends_uncertain_is_reconciled_or_lettered_and_never_retried():
    run = checked.submit({"checked": "wait+reset", "checked.reconcile": "nothing"})
    unknown = blind.submit({"blind": "wait+reset"})
    for one, name in ((run, "checked"), (unknown, "blind")):
        seen(one, name)
        one.cancel()
        switch_on(one, name)
        assert settle(one).status == "CANCELLED"
    assert (calls(run, "checked"), calls(run, "checked.reconcile"), topics(app, run)) == (1, 1, [])
    assert topics(app, unknown) == [("blind", "uncertain")]


def test_an_undo_is_retried_and_its_letter_holds_back_the_undos_above_it():
    run, report = play(trip, {"plan": "final", "hotel.undo": "transient,reset,transient,ok"})
    assert (calls(run, "hotel.undo"), report.steps["flight"].status) == (3, "SUCCESS")
    assert topics(app, run) == [("hotel", "undo"), ("plan", "failed")]
    report = settle(app.dead_letters.replay(letters_of(app, run)[0].id))
    assert (report.status, report.steps["flight"].status, calls(run, "plan")) == ("FAILED", "UNDONE", 1)
    assert topics(app, run) == [("plan", "failed")]


def test_discarding_an_undos_letter_lets_the_undos_above_it_go_on():
    run, _ = play(trip, {"plan": "final", "hotel.undo": "final"})
    app.dead_letters.discard(letters_of(app, run)[0].id)
    report = settle(run)
    assert (report.steps["hotel"].status, report.steps["flight"].status) == ("SUCCESS", "UNDONE")


def test_a_write_whose_undo_gave_up_stands_in_a_replay():
    run, _ = play(trip, {"plan": "final,ok", "hotel.undo": "final"})
    report = settle(run.replay())
    assert (report.status, calls(run, "hotel"), calls(run, "car"), topics(app, run)) == ("COMPLETED", 1, 2, [])
