"""A supervisor keeps any decider within its bounds."""

import contextlib
import json
import os
import signal
import time
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import jsonschema
import pytest
from pydantic import BaseModel, SecretStr

from onward import App, DefinitionError, FinalError, Outcome, Retry, TransientError, maybe, needs
from onward.admin.inner import runtime_of
from onward.agents import (
    Assignment,
    Decision,
    Dispatch,
    Role,
    State,
    Supervision,
    decision_schema,
    rounds_of,
    supervisor,
)
from onward.client.report import snapshot_of
from onward.coordinator.state import RUN_INPUT
from onward.ledger.journals import read_journal
from tests.support.journal import entries, events, folder, is_on, record, seen, switch_on, wait_at
from tests.support.runs import children, in_status

app = App("supervised")

STOP = {"stop": True}


class Script(BaseModel):
    """What the decider answers, round by round. It repeats its last answer."""

    answers: list
    topic: str = "tea"
    tags: set[str] = set("abcdefgh")
    may_audit: bool = False
    token: SecretStr = SecretStr("hunter2")


def ask(goal="look", role="scout", **fields):
    return {"role": role, "goal": goal, "expects": "str", "reason": "to know", "budget": 1} | fields


def do(*dispatches):
    return {"dispatches": list(dispatches)}


@app.job(retry=Retry(1, backoff=0.01))
def scout(task: Assignment) -> str:
    """Looks around."""
    calls = record(inputs=task.inputs, budget=task.budget)
    verb, _, noun = task.goal.partition(" ")
    if verb == "hold":
        wait_at("go")
    if verb == "stumble" and calls == 1:
        raise TransientError("a loose stone")
    if verb in ("fail", "limp") and not (folder() / f"mended-{noun}").exists():
        raise FinalError("lost")
    return "x" * 10_000 if verb == "ramble" else f"saw {task.goal}"


@scout.fallback()
def hearsay(task: Assignment) -> str:
    if not task.goal.startswith("limp"):
        raise FinalError("lost")
    return "heard"


audit = app.flow("audit", input=Assignment, output=str)
verdict = audit.signal("verdict", str)


@audit.result()
def audited(word: str = needs(verdict)) -> str:
    return word


@app.job()
def buyer(task: Assignment) -> str:
    record()
    return task.goal


@buyer.undo()
def take_back(_: str) -> None:
    record("take_back")


class Login(BaseModel):
    user: str
    password: SecretStr


@app.job()
def locksmith(task: Assignment) -> Login:
    return Login(user=task.read("script", Script).topic, password=SecretStr("swordfish"))


def may_audit(dispatch: Dispatch, script: Script) -> bool:
    return script.may_audit


ROLES = [Role(scout, cost=1), Role(audit, cost=2, permit=may_audit), Role(buyer, cost=1), Role(locksmith, cost=1)]


def recite(state, script):
    calls = record("asked", state=state.model_dump(mode="json"))
    answer = script.answers[min(state.round, len(script.answers)) - 1]
    if answer == "new goal":
        return do(ask(f"look {state.round}"))
    if answer == "parse":
        return Decision.model_validate_json("Sure! Here is my plan")
    if answer == "stumble":
        if calls == state.round:
            raise TransientError("the model is overloaded")
        return Decision(stop=True)
    if answer == "dawdle":
        time.sleep(state.seconds_left + 0.01)
        return do(ask())
    if answer == "leak":
        return do(ask(f"use {script.token.get_secret_value()}", "locksmith", expects="Login", inputs=["script"]))
    return answer


def supervised(name, *, is_async=False, **options):
    flow = app.flow(name, input=Script, output=Supervision)

    @flow.step(retry=Retry(0))
    def hint(script: Script = flow.input) -> str:
        if script.topic == "unknown" and not is_on("mended"):
            raise FinalError("no hint")
        return script.topic

    def decide(state: State, script: Script = flow.input, clue: Outcome[str] = maybe(hint)) -> object:
        return recite(state, script)

    async def decide_async(state: State, script: Script = flow.input, clue: Outcome[str] = maybe(hint)) -> object:
        return recite(state, script)

    options = {"name": "lead", "budget": 5, "max_rounds": 4, "retry": Retry(1, backoff=0.01)} | options
    lead = supervisor(flow, roles=ROLES, **options)(decide_async if is_async else decide)

    @flow.result()
    def summary(done: Supervision = needs(lead)) -> Supervision:
        if is_on("broken"):
            raise FinalError("no paper")
        return done

    return flow


plain = supervised("plain")
awaited = supervised("awaited", is_async=True)
lengthy = supervised("lengthy", budget=12, max_rounds=12)
timed = supervised("timed", time_limit=1.5)
strict = supervised("strict", may_stop=lambda state: bool(state.results))


@app.around_attempt
@contextlib.contextmanager
def die_after_a_decision(attempt):
    """The whole worker dies before it acts on a decision. Then a process does, having started the dispatches."""
    so_far = events(attempt.run_id) if attempt.step == "lead" and is_on("deadly") else []
    if so_far == ["asked"]:
        record("killed")
        os.killpg(0, signal.SIGKILL)
    try:
        yield
    finally:
        if so_far == ["asked", "killed"]:
            record("killed")
            os.kill(os.getpid(), signal.SIGKILL)


def play(*answers, flow=plain, **fields):
    return flow.submit(Script(answers=list(answers), **fields))


def states(run):
    return [entry["state"] for entry in entries(run, "asked")]


def refusals(report):
    return [[refusal["check"] for refusal in one["refusals"]] for one in rounds_of(report, "lead")]


def dispatched(run):
    return [app.run(run_id) for run_id in run.report().steps["lead"].children]


@pytest.mark.usefixtures("cluster")
class TestOnSharedWorkers:
    @pytest.mark.parametrize("flow", [plain, awaited])
    def test_rounds_build_on_each_other(self, flow):
        first = json.dumps(do(ask("look left", inputs=["clue"], budget=2), ask("look right")))
        run = play(first, do(ask("compare", inputs=["1.1", "1.2"])), STOP, flow=flow)
        report = run.wait(20)
        done = report.value
        assert (report.status, report.trusted) == ("COMPLETED", True)
        assert (done.ending, done.rounds, done.spent) == ("stopped", 3, 4)
        assert done.values(scout) == ["saw look left", "saw look right", "saw compare"]
        given = [entries(child)[0]["inputs"] for child in dispatched(run)]
        assert given == [{"clue": "tea"}, {}, {"1.1": "saw look left", "1.2": "saw look right"}]
        state = states(run)[1]
        assert (state["round"], state["rounds_left"], state["budget_left"]) == (2, 2, 2)
        assert state["inputs"] == ["script", "clue", "1.1", "1.2"]
        assert state["roles"][0] == {"name": "scout", "description": "Looks around.", "returns": "str", "cost": 1}
        assert [result["value"] for result in state["results"]] == ["saw look left", "saw look right"]

    def test_dispatches_run_in_parallel(self):
        run = play(do(ask("hold a"), ask("hold b")), STOP)
        both = children(app, run, "lead", 2)
        for child in both:
            seen(child, "scout")
        for child in both:
            switch_on(child, "go")
        assert run.wait(20).status == "COMPLETED"

    def test_each_dispatch_has_its_own_ladder(self):
        report = play(do(ask("stumble"), ask("limp home")), STOP).wait(20)
        assert (report.status, report.trusted) == ("COMPLETED_WITH_DEGRADATION", False)
        assert report.value.values(scout) == ["saw stumble", "heard"]

    def test_a_failed_dispatch_is_shown_and_leaves_a_gap(self):
        run = play(do(ask("fail badly")), do(ask(inputs=["1.1"])), STOP)
        report = run.wait(20)
        assert (report.status, report.gaps, report.value.values(scout)) == ("PARTIAL", ["lead"], [])
        assert "FinalError: lost" in states(run)[1]["results"][0]["error"]
        assert refusals(report) == [[], ["input"], []]

    def test_the_state_stays_compact(self):
        run = play(do(ask("ramble")), do(ask(inputs=["1.1"])), STOP)
        assert len(run.wait(20).value.values(scout)[0]) == 10_000
        assert states(run)[1]["results"][0]["cut"]
        assert len(json.dumps(states(run)[1])) < 5000
        assert len(entries(dispatched(run)[1])[0]["inputs"]["1.1"]) == 10_000

    def test_a_decider_that_loops_for_ever_runs_out_of_rounds(self):
        run = play("new goal")
        report = run.wait(20)
        assert (report.status, report.gaps, report.trusted) == ("PARTIAL", ["lead"], False)
        assert (report.value.ending, len(report.value.results), len(states(run))) == ("out of rounds", 4, 4)

    def test_a_late_round_stores_no_more_than_an_early_one(self):
        run = play("new goal", flow=lengthy)
        assert run.wait(30).value.rounds == 12
        sizes = list(map(len, read_journal(runtime_of(app).ledger, f"{run.id}|lead")))
        assert (len(sizes), sum(sizes[-2:]) < 1.2 * sum(sizes[2:4])) == (24, True)

    def test_a_decider_that_repeats_itself_pays_once(self):
        run = play(do(ask("look here"), ask("Look  HERE ")))
        report = run.wait(20)
        assert refusals(report) == [["duplicate"]] + [["duplicate", "duplicate"]] * 3
        assert (report.status, report.value.spent, len(dispatched(run))) == ("PARTIAL", 1, 1)

    def test_a_decider_that_overspends_runs_out_of_budget(self):
        run = play(do(ask("a", budget=6)), do(ask("b", budget=3), ask("c", budget=3), ask("d", budget=1.5)))
        report = run.wait(20)
        assert refusals(report) == [["budget"], ["budget"]]
        assert (report.status, report.value.ending, report.value.spent) == ("PARTIAL", "out of budget", 4.5)

    def test_a_budget_that_was_just_enough_is_no_gap(self):
        assert play(do(ask(budget=5)), STOP).wait(20).status == "COMPLETED"

    @pytest.mark.parametrize(
        ("answer", "check", "words"),
        [
            (do(ask(role="wizard")), "unknown_role", "choose among ['scout'"),
            (do(ask(role="plain")), "unknown_role", "no role 'plain'"),
            (do(ask(role="audit", budget=2)), "forbidden", "not permitted"),
            (do(ask(inputs=["diary"])), "input", "no input 'diary'"),
            (do(ask(expects="int")), "schema", "returns 'str'"),
            (do(ask(budget=0.01)), "budget", "at least 1"),
            (do(ask(budget=-3)), "malformed", "budget"),
            (json.dumps(do(ask(budget=float("nan")))), "malformed", "budget"),
            (do(*(ask(f"look {n}") for n in range(21))), "malformed", "a round takes 20"),
            (do(ask()) | STOP, "malformed", "either"),
            ({"stop": True, "status": "COMPLETED"}, "malformed", "status"),
            ({}, "malformed", "either"),
            ("I think we are done", "malformed", "JSON"),
            ("[" * 5000, "malformed", "JSON"),
            ("parse", "malformed", "JSON"),
            (None, "malformed", "dictionary"),
        ],
        ids=lambda value: value[:12] if isinstance(value, str) else "",
    )
    def test_a_refusal_is_shown_in_the_next_round(self, answer, check, words):
        run = play(answer, STOP)
        report = run.wait(20)
        (refusal,) = states(run)[1]["refusals"]
        assert refusal["check"] == check
        assert words in refusal["message"]
        assert rounds_of(report, "lead")[0]["refusals"] == [refusal]
        assert (report.steps["lead"].attempts, report.value.spent, dispatched(run)) == (1, 0, [])

    def test_endless_garbage_ends_honestly(self):
        report = play("gibberish", flow=awaited).wait(20)
        assert (report.status, report.value.ending) == ("PARTIAL", "out of rounds")

    def test_a_decider_that_stops_early_completes_nothing(self):
        run = play(do(ask("hold on")), STOP)
        switch_on(run, "broken")
        switch_on(children(app, run, "lead")[0], "go")
        assert run.wait(20).status == "FAILED"
        report = play(STOP, do(ask()), STOP, flow=strict).wait(20)
        assert (report.status, refusals(report)) == ("COMPLETED", [["early_stop"], [], []])
        report = play(STOP | {"missing": "the price"}, flow=strict).wait(20)
        assert (report.status, report.gaps) == ("PARTIAL", ["lead"])

    def test_nothing_is_dispatched_after_the_time_is_up(self):
        report = play("dawdle", flow=timed).wait(20)
        assert (report.status, report.value.ending, refusals(report)) == ("PARTIAL", "out of time", [["time"]])

    def test_a_decider_that_raises_is_retried_in_the_same_round(self):
        run = play(do(ask()), "stumble")
        assert run.wait(20).status == "COMPLETED"
        assert [state["round"] for state in states(run)] == [1, 2, 2]
        assert [events(child) for child in dispatched(run)] == [["scout"]]

    def test_it_waits_with_a_role_that_asks_a_person(self):
        run = play(do(ask(role="audit", budget=2), ask()), STOP, may_audit=True)
        (first,) = rounds_of(in_status(run), "lead")
        assert [dispatch["status"] for dispatch in first["dispatches"]] == ["WAITING", "COMPLETED"]
        app.run(first["dispatches"][0]["run_id"]).signal("verdict", "clean")
        assert run.wait(20).value.values(audit) == ["clean"]

    def test_a_cancel_asks_no_more_and_undoes_the_latest_first(self):
        run = play(do(ask("buy tea", "buyer")), do(ask("buy cups", "buyer")), do(ask("hold on")), STOP)
        tea, cups, held = children(app, run, "lead", 3)
        seen(held, "scout")
        run.cancel()
        assert run.wait(20, settled=True).status == held.report().status == "CANCELLED"
        assert len(states(run)) == 3
        assert seen(cups, "take_back")["at"] < seen(tea, "take_back")["at"]
        switch_on(held, "go")
        report = run.replay().wait(20)
        assert (report.status, report.value.spent, len(states(run))) == ("COMPLETED", 3, 4)
        assert events(tea) == ["buyer", "take_back", "buyer"]

    @pytest.mark.parametrize("side", ["supervisor", "dispatch"])
    def test_a_replay_neither_asks_again_nor_spends_twice(self, side):
        run = play(do(ask(inputs=["script"]), ask(f"fail {side}")), STOP)
        assert run.wait(20, settled=True).status == "PARTIAL"
        good, bad = dispatched(run)
        (folder() / f"mended-{side}").touch()
        (run if side == "supervisor" else bad).replay()
        report = run.wait(20)
        assert (report.status, report.value.spent, len(states(run))) == ("COMPLETED", 2, 2)
        assert (len(events(good)), len(events(bad))) == (1, 2)

    def test_new_inputs_reopen_a_stop_and_outdate_what_was_built_on_the_old(self):
        answers = [do(ask("a", inputs=["clue"]), ask("b")), STOP, do(ask("a", inputs=["clue"])), STOP]
        run = play(*answers)
        run.wait(20, settled=True)
        report = run.replay(input=Script(answers=answers, topic="jam")).wait(20)
        assert [state["round"] for state in states(run)] == [1, 2, 3, 4]
        assert ([result.id for result in report.value.results], report.value.spent) == (["1.2", "3.1"], 3)
        assert [dispatch["outdated"] for dispatch in rounds_of(report, "lead")[0]["dispatches"]] == [True, False]
        assert [entries(child)[-1]["inputs"] for child in dispatched(run)] == [{"clue": "tea"}, {}, {"clue": "jam"}]

    def test_a_missing_input_cannot_be_referred_to(self):
        assert refusals(play(do(ask(inputs=["clue"])), STOP, topic="unknown").wait(20)) == [["input"], []]

    def test_rounds_are_read_without_the_code_and_hold_no_secret(self, cluster):
        run = play("leak", STOP)
        assert run.wait(20).value.values(locksmith)[0].user == "tea"
        report = App("supervised", cluster.url).run(run.id).report()
        rounds = rounds_of(report, "lead")
        assert [(one["number"], one["stopped"]) for one in rounds] == [(1, False), (2, True)]
        assert rounds[0]["dispatches"][0]["goal"] == "use **********"
        given = snapshot_of(dispatched(run)[0].report()).value(RUN_INPUT).decode()
        shown = json.dumps([rounds, states(run), report.value, given])
        assert "hunter2" not in shown
        assert "swordfish" not in shown
        assert rounds_of(report, "hint") == rounds_of(report, "nothing") == []


def test_a_kill_between_decision_and_action_asks_and_spends_once(own_cluster):
    run = play(do(ask("a"), ask("fail for good")), STOP)
    switch_on(run, "deadly")
    own_cluster.start_worker(1, wait=False).process.wait(60)
    assert (events(run), dispatched(run)) == (["asked", "killed"], [])
    own_cluster.start_worker(2)
    assert run.wait(40).value.spent == 2
    assert events(run) == ["asked", "killed", "killed", "asked"]
    assert [state["round"] for state in states(run)] == [1, 2]
    assert [events(child) for child in dispatched(run)] == [["scout"], ["scout"]]


def test_the_schema_fits_a_decision_and_requires_every_field():
    schema = decision_schema()
    jsonschema.validate(Decision(dispatches=[Dispatch(**ask())]).model_dump(), schema)
    for part in (schema, schema["$defs"]["Dispatch"]):
        assert (part["required"], part["additionalProperties"]) == (list(part["properties"]), False)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"roles": []}, "at least one Role"),
        ({"roles": [scout]}, "at least one Role"),
        ({"roles": [Role(scout), Role(scout)]}, "twice"),
        ({"roles": [Role(audit, permit=may_audit)]}, "takes 'script', which the decider lacks"),
        ({"budget": float("nan")}, "budget"),
        ({"max_rounds": 0}, "max_rounds"),
        ({"max_round": 3}, "no option 'max_round'"),
    ],
)
def test_a_wrong_declaration_is_refused(options, words):
    def decide(state: State) -> Decision: ...

    with pytest.raises(DefinitionError, match=words):
        supervisor(App("x").flow("f", input=None, output=None), **{"roles": [Role(scout)], "budget": 1} | options)(
            decide
        )


def test_a_role_must_take_an_assignment():
    with pytest.raises(DefinitionError, match="must be an Assignment"):
        Role(plain)
    with pytest.raises(DefinitionError, match="a job or a flow"):
        Role(recite)


class Booking(BaseModel):
    at: datetime
    guest: str | None = None
    more: dict[str, Any] = {}


@app.job()
def rebook(task: Assignment) -> Booking:
    (name,) = task.inputs
    assert "Berlin" not in task.model_dump_json()
    return task.read(name, list[Booking])[0] if name == "several" else task.read(name, Booking)


booking = app.flow("booking", input=Booking, output=list[Booking])


@booking.step()
def bookings(one: Booking = booking.input) -> list[Booking]:
    return [Booking(at=one.at)]


@supervisor(booking, roles=[Role(rebook)], budget=9)
def clerk(state: State, one: Booking = booking.input, several: list[Booking] = needs(bookings)) -> Decision:
    if state.round > 3:
        return STOP
    return do(ask(role="rebook", expects="Booking", inputs=[("one", "1.1", "several")[state.round - 1]]))


@booking.result()
def booked(done: Supervision = needs(clerk)) -> list[Booking]:
    return done.values(rebook)


@pytest.mark.usefixtures("cluster")
def test_unset_fields_zones_and_types_reach_the_roles_and_come_back():
    at = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin"))
    found = booking.submit(Booking(at=at, more={"paid": at})).wait(30).value
    assert [one.model_dump(exclude_unset=True) for one in found] == [{"at": at, "more": {"paid": at}}] * 2 + [
        {"at": at}
    ]
    assert {one.at.tzinfo for one in found} == {at.tzinfo}
