"""The third rung: drafts, repairs, reruns on the repair, and clean-ups."""

import pytest

from onward import App, Outcome, context, maybe, needs
from tests.support.journal import entries, events, seen, switch_on, until
from tests.support.script import QUICK, Script, aact, act, calls, letters_of, play, settle, shown, statuses, topics

app = App("compensation")
pytestmark = pytest.mark.usefixtures("cluster")

drafted = app.flow("drafted", input=Script, output=str)


@drafted.step()
def text(script: Script = drafted.input) -> str:
    return act(script, "text")


@text.compensate(retry=QUICK)
def mend(script: Script = drafted.input) -> str:
    attempt = context()
    return act(script, f"mended {attempt.partial}", failure=attempt.failure.id, message=attempt.failure.message)


@drafted.step()
async def loud(value: str = needs(text), script: Script = drafted.input) -> str:
    return await aact(script, value.upper())


@drafted.step()
def aside(script: Script = drafted.input) -> str:
    return act(script, "aside")


@drafted.result()
def page(value: str = needs(loud), _other: str = needs(aside), script: Script = drafted.input) -> str:
    return act(script, f"[{value}]")


lenient = app.flow("lenient", input=Script, output=str)


@lenient.step(default="usual")
def rate(script: Script = lenient.input) -> str:
    return act(script, "rate")


@rate.compensate()
async def find_rate(script: Script = lenient.input) -> str:
    return await aact(script, "found")


@lenient.step()
def note(script: Script = lenient.input) -> str:
    return act(script, "note")


@note.fallback()
def spare_note(script: Script = lenient.input) -> str:
    return act(script, "spare")


@note.compensate()
def find_note(script: Script = lenient.input) -> str:
    return act(script, "found")


@lenient.result()
def both(a: str = needs(rate), b: Outcome[str] = maybe(note)) -> str:
    return f"{a} {shown(b)}"


posted = app.flow("posted", input=Script, output=str)


@posted.step()
def body(script: Script = posted.input) -> str:
    return act(script, "body")


@body.compensate()
def mend_body(script: Script = posted.input) -> str:
    return act(script, "mended")


@posted.step(effect=True, on_final_failure="skip")
def send(value: str = needs(body), script: Script = posted.input) -> str:
    return act(script, f"sent {value}")


@posted.step(effect=True, on_final_failure="skip")
def preview(value: Outcome[str] = maybe(body), script: Script = posted.input) -> str:
    return act(script, f"previewed {shown(value)}")


@posted.result()
def receipts(a: Outcome[str] = maybe(send), b: Outcome[str] = maybe(preview)) -> str:
    return f"{shown(a)}, {shown(b)}"


tidy = app.flow("tidy", input=Script, output=str)


@tidy.step()
def upload(script: Script = tidy.input) -> str:
    return act(script, "uploaded")


@upload.compensate(retry=QUICK)
def remove_scraps(script: Script = tidy.input) -> None:
    act(script)


@tidy.result()
def told(value: Outcome[str] = maybe(upload)) -> str:
    return shown(value)


def test_consumers_go_on_with_the_draft_and_run_again_on_the_repair():
    run = drafted.submit({"text": "partial", "text.compensate": "wait"})
    early = run.wait(30)
    assert (early.status, early.value, early.trusted, early.settled) == ("COMPENSATING", "[DRAFT]", False, False)
    assert (early.steps["text"].status, early.gaps) == ("COMPENSATING", ["text"])
    switch_on(run, "text.compensate")
    report = settle(run)
    assert (report.status, report.value, report.gaps) == ("COMPLETED_WITH_COMPENSATION", "[MENDED DRAFT]", [])
    assert (report.steps["text"].status, report.trusted) == ("COMPENSATED", False)
    assert [calls(run, name) for name in ("text", "text.compensate", "loud", "aside", "page")] == [1, 1, 2, 1, 2]
    assert [attempt.read for attempt in report.steps["loud"].history()] == [{"text": 1}, {"text": 2}]
    repair = seen(run, "text.compensate")
    assert (repair["failure"], repair["message"]) == (report.steps["text"].error.id, "half done")


def test_a_repair_changes_no_input_while_it_is_being_read():
    run = drafted.submit({"text": "partial", "text.compensate": "wait", "loud": "wait"})
    seen(run, "loud")
    switch_on(run, "text.compensate")
    until(lambda: run.report().steps["text"].status == "COMPENSATED")
    switch_on(run, "loud")
    assert settle(run).value == "[MENDED DRAFT]"
    assert [entry["value"] for entry in entries(run, "loud")] == ["DRAFT", "MENDED DRAFT"]


def test_a_consumer_that_needs_the_value_and_has_no_draft_waits():
    run = drafted.submit({"text": "final", "text.compensate": "wait"})
    seen(run, "text.compensate")
    until(lambda: run.report().steps["aside"].status == "SUCCESS")
    assert (run.report().status, run.report().steps["loud"].status) == ("RUNNING", "PENDING")
    switch_on(run, "text.compensate")
    report = settle(run)
    assert (report.status, report.value, calls(run, "loud")) == ("COMPLETED_WITH_COMPENSATION", "[MENDED NONE]", 1)


def test_a_default_or_a_gap_stands_in_until_the_repair():
    faults = {"rate": "final", "note": "final", "note.fallback0": "final"}
    run = lenient.submit(faults | {"rate.compensate": "wait", "note.compensate": "wait"})
    assert run.wait(30).value == "usual <final>"
    switch_on(run, "rate.compensate")
    switch_on(run, "note.compensate")
    assert settle(run).value == "found found"
    assert [event for event in events(run) if "note" in event] == ["note", "note.fallback0", "note.compensate"]


def test_a_repair_outranks_a_fallback_and_a_gap_outranks_both():
    assert play(lenient, rate="final", note="final")[1].status == "COMPLETED_WITH_COMPENSATION"
    _, report = play(lenient, {"rate": "final", "rate.compensate": "final", "note": "final"})
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "usual spare", ["rate"])


def test_a_compensator_that_runs_out_leaves_the_draft_as_a_gap_and_a_letter():
    run, report = play(drafted, {"text": "partial,ok", "text.compensate": "transient"})
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "[DRAFT]", ["text"])
    assert (calls(run, "text.compensate"), topics(app, run)) == (3, [("text", "compensate")])
    report = settle(app.dead_letters.replay(letters_of(app, run)[0].id))
    assert (report.status, report.value, topics(app, run)) == ("COMPLETED", "[TEXT]", [])


@pytest.mark.parametrize("fault", ["final", "invalid"])
def test_without_a_draft_a_failed_repair_goes_on_down_the_ladder(fault):
    run, report = play(drafted, {"text": "final", "text.compensate": fault})
    assert (report.status, report.blockers, topics(app, run)) == ("FAILED", ["text"], [("text", "compensate")])
    assert statuses(report) == {"text": "FAILED_FINAL", "loud": "BLOCKED", "aside": "SUCCESS", "page": "BLOCKED"}


def test_a_rerun_that_fails_on_the_repair_fails_the_run():
    run = drafted.submit({"text": "partial", "text.compensate": "wait", "loud": "ok,final"})
    run.wait(30)
    switch_on(run, "text.compensate")
    report = settle(run)
    assert (report.status, report.blockers, report.has_value) == ("FAILED", ["loud"], False)


def test_a_write_waits_for_the_repair_even_of_an_optional_input():
    run = posted.submit({"body": "partial", "body.compensate": "wait"})
    seen(run, "body.compensate")
    assert events(run) == ["body", "body.compensate"]
    switch_on(run, "body.compensate")
    assert settle(run).value == "sent mended, previewed mended"
    assert (calls(run, "send"), calls(run, "preview")) == (1, 1)


def test_a_write_is_blocked_if_the_draft_is_never_repaired():
    run, report = play(posted, {"body": "partial", "body.compensate": "final"})
    assert (report.status, report.steps["send"].status, calls(run, "send")) == ("PARTIAL", "BLOCKED", 0)


def test_a_compensator_that_only_cleans_up_holds_nothing_back():
    run = tidy.submit({"upload": "partial", "upload.compensate": "wait"})
    report = run.wait(30)
    assert (report.status, report.value, report.settled) == ("PARTIAL", "<final>", False)
    switch_on(run, "upload.compensate")
    report = settle(run)
    assert (report.status, report.steps["upload"].status, topics(app, run)) == ("PARTIAL", "SKIPPED", [])


def test_the_letter_of_a_clean_up_replays_only_the_clean_up():
    run, _ = play(tidy, {"upload": "final", "upload.compensate": "transient,transient,transient,ok"})
    (letter,) = letters_of(app, run)
    assert settle(app.dead_letters.replay(letter.id)).status == "PARTIAL"
    assert (calls(run, "upload"), calls(run, "upload.compensate"), topics(app, run)) == (1, 4, [])
