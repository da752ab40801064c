"""Dead letters, and what a replay runs again."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from onward import App, InputError, NotFoundError, Outcome, ReplayError, maybe, needs
from tests.support.journal import events, folder, seen, switch_on, until
from tests.support.script import QUICK, Script, act, calls, letters_of, play, settle, shown

app = App("replay")
pytestmark = pytest.mark.usefixtures("cluster")

chain = app.flow("chain", input=Script, output=str)


@chain.step()
def first(script: Script = chain.input) -> str:
    return act(script, "first")


@chain.step(retry=QUICK)
def second(value: str = needs(first), script: Script = chain.input) -> str:
    return act(script, f"{value} second")


@chain.step()
def side(script: Script = chain.input) -> str:
    return act(script, "side")


@chain.step()
def constant() -> str:
    return act({}, "constant")


@chain.result()
def last(
    a: str = needs(second), b: Outcome[str] = maybe(side), _c: str = needs(constant), script: Script = chain.input
) -> str:
    return act(script, f"{a} {shown(b)}")


@app.on_dead_letter
def tell(letter):
    path = folder() / f"letter-{letter.id}"
    if not path.exists():
        path.touch()
        raise RuntimeError("the pager is down")
    path.write_text(json.dumps([letter.run_id, letter.step, letter.error.type]))


def counts(run):
    return [calls(run, name) for name in ("first", "second", "side", "constant", "last")]


def test_a_replay_keeps_the_id_and_runs_only_what_failed_and_what_follows():
    run, _ = play(chain, second="final,ok")
    (letter,) = letters_of(app, run)
    assert app.dead_letters.get(letter.id) == letter
    assert (letter.run_id, letter.flow, letter.step, letter.error.message) == (run.id, "chain", "second", "no use")
    assert run.would_replay() == ["second", "last"]
    again = app.dead_letters.replay(letter.id)
    report = settle(again)
    assert (again.id, report.status, report.trusted, counts(run)) == (run.id, "COMPLETED", True, [1, 2, 1, 1, 1])
    assert [attempt.read for attempt in report.steps["last"].history()] == [{"second": 2, "side": 1, "constant": 1}]
    with pytest.raises(NotFoundError):
        app.dead_letters.get(letter.id)


def test_a_replay_has_fresh_budgets_and_a_new_letter_if_it_fails_again():
    run, _ = play(chain, second="transient")
    (old,) = letters_of(app, run)
    report = settle(run.replay())
    (new,) = letters_of(app, run)
    assert (report.steps["second"].attempts, calls(run, "second"), len(report.steps["second"].history())) == (3, 6, 6)
    app.dead_letters.replay(old.id)
    assert (new.id != old.id, letters_of(app, run), run.report().settled) == (True, [new], True)


def test_double_and_concurrent_replays_run_once():
    run, _ = play(chain, second="final,wait")
    (letter,) = letters_of(app, run)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda replay: replay(), [run.replay, lambda: app.dead_letters.replay(letter.id)] * 4))
    switch_on(run, "second")
    settle(run)
    app.dead_letters.replay(letter.id)
    assert (settle(run.replay()).status, counts(run)) == ("COMPLETED", [1, 2, 1, 1, 1])


def test_a_replay_fills_the_gaps_of_a_partial_run():
    run, report = play(chain, side="gap,ok")
    assert report.value == "first second <gap>"
    report = settle(run.replay())
    assert (report.status, report.value, counts(run)) == ("COMPLETED", "first second side", [1, 1, 2, 1, 2])


def test_from_step_runs_a_success_again_with_what_follows_it():
    run, _ = play(chain)
    with pytest.raises(NotFoundError, match="the nearest is 'second'"):
        run.replay(from_step="secnod")
    assert (settle(run.replay(from_step="second")).status, counts(run)) == ("COMPLETED", [1, 2, 1, 1, 2])


def test_a_corrected_input_runs_again_every_step_that_read_the_old_one():
    run, _ = play(chain, second="final")
    with pytest.raises(InputError, match="the input of chain"):
        run.replay(input={"second": 5})
    assert letters_of(app, run)
    assert (settle(run.replay(input={})).status, counts(run)) == ("COMPLETED", [2, 2, 2, 1, 1])


def test_a_run_that_has_not_ended_is_not_replayed():
    run = chain.submit({"first": "wait"})
    seen(run, "first")
    with pytest.raises(ReplayError, match="it has not ended"):
        run.replay()
    run.cancel()


def test_a_discarded_letter_is_gone_and_its_run_stays_failed():
    run, _ = play(chain, second="final,ok")
    (letter,) = letters_of(app, run)
    before = events(run)
    app.dead_letters.discard(letter.id)
    for action in (app.dead_letters.discard, app.dead_letters.replay, app.dead_letters.get):
        with pytest.raises(NotFoundError, match="no dead letter"):
            action(letter.id)
    assert (run.report().status, events(run), letters_of(app, run)) == ("FAILED", before, [])
    assert settle(run.replay()).status == "COMPLETED"


def test_letters_are_listed_newest_first_and_filtered():
    runs = [play(chain, first="bug")[0] for _ in range(3)]
    found = app.dead_letters.list(flow="chain", step="first", error="KeyError")
    assert {letter.run_id for letter in found} == {run.id for run in runs}
    assert found == sorted(found, key=lambda letter: letter.created, reverse=True)
    assert app.dead_letters.list(step="first", limit=1, offset=1) == found[1:2]
    assert [group.count for group in app.dead_letters.groups(step="first")] == [3]


def test_the_callback_hears_of_each_letter_and_is_retried():
    run, _ = play(chain, last="final")
    path = folder() / f"letter-{letters_of(app, run)[0].id}"
    assert json.loads(until(lambda: path.exists() and path.read_text())) == [run.id, "last", "FinalError"]


stored = app.flow("stored", input=Script, output=str)


@stored.step()
def extra(script: Script = stored.input) -> str:
    return act(script, "extra")


@stored.result(effect=True)
def store(found: Outcome[str] = maybe(extra)) -> str:
    return found.value if found.ok else "nothing"


def test_a_write_that_was_made_on_a_gap_keeps_the_run_partial():
    run = stored.submit({"extra": "final,ok"})
    assert settle(run).gaps == ["extra"]
    run.replay()
    report = settle(run)
    assert (report.status, report.gaps, report.value) == ("PARTIAL", ["store"], "nothing")
    assert report.steps["extra"].status == "SUCCESS" and run.would_replay() == []
