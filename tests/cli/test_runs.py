"""`onward runs` and `onward dlq`."""

import re
import signal
import subprocess
import sys
import time

import pytest

from onward.cli.exits import Exit
from tests.cli import shop as flows
from tests.cli.shop import HOSTILE, Order, app
from tests.support.journal import events, seen, switch_on, until


def ended(run):
    run.wait(30, settled=True)
    return run


def letter_of(run):
    (letter,) = app.runs.detail(ended(run).id).dead_letters
    return letter.id


@pytest.fixture
def no_letters(onward):
    onward("dlq", "discard", "--all", "--yes")


def start(shop, *args):
    command = [sys.executable, "-m", "onward", *args]
    return subprocess.Popen(command, env=shop.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_list_filters_and_counts(onward):
    good, bad = ended(flows.halve.options(key="good").submit(2)), ended(flows.halve.submit(3))

    def ids(*options):
        return [run["id"] for run in onward("runs", "list", "--flow", "halve", *options, "--json").json]

    assert ids("-n", 2) == [bad.id, good.id] and ids("-n", 1, "--since", "1h") == [bad.id]
    assert ids("--key", "good") == [good.id] and ids("--until", "2001-01-01") == []
    assert bad.id in ids("--status", "FAILED") and good.id not in ids("--status", "failed", "--status", "partial")
    assert re.search(f"^{bad.id}  halve +FAILED", onward("runs", "list").out, re.M)
    assert "Raise --limit" in onward("runs", "list", "-n", 1).err
    assert onward("runs", "count", "--flow", "halve", "--json").json["FAILED"] == len(ids("--status", "failed"))
    assert "the nearest is 'halve'" in onward("runs", "list", "--flow", "halv", code=Exit.NOT_FOUND).error


def test_list_goes_beyond_one_page(onward):
    flows.parked.submit_many({"number": number} for number in range(1100))
    assert len({run["id"] for run in onward("runs", "list", "--flow", "parked", "-n", 1050, "--json").json}) == 1050


def test_show_puts_the_cause_first_and_a_step_has_its_traceback(operator):
    run = ended(flows.quote.submit(["stock", "delivery"]))
    shown = operator("runs", "show", run.id).out
    assert re.search(r"Status +FAILED\nBlocker +stock: KeyError: 'no such shelf'", shown)
    assert re.search(r"^reply +BLOCKED", shown, re.M) and "delivery fallback" in shown
    assert 'raise KeyError("no such shelf")' in operator("runs", "show", run.id, "stock").out
    assert operator("runs", "show", run.id, "--json").json["blockers"] == ["stock"]
    assert operator("runs", "show", run.id, "stock", "--json").json["error"]["kind"] == "final"
    assert "the nearest is 'stock'" in operator("runs", "show", run.id, "stok", code=Exit.NOT_FOUND).error
    assert "no run 'nope'" in operator("runs", "show", "nope", code=Exit.NOT_FOUND).error
    assert "no such shelf" in operator("runs", "value", run.id, code=Exit.FAILED).error


def test_items_and_large_values(onward):
    run = ended(flows.halves.submit([2, 3, 4]))
    assert "2 of 3 ok, 1 failed" in onward("runs", "show", run.id).out
    assert re.search(r"1 +SKIPPED +3 +ValueError: 3 is odd", onward("runs", "items", run.id, "half", "--failed").out)
    assert "--start 2" in onward("runs", "items", run.id, "half", "-n", 2).err
    large = ended(flows.echo.submit(Order(id=1, customer="x" * 50_000)))
    assert "see `onward runs value`" in onward("runs", "show", large.id).out
    assert len(onward("runs", "value", large.id).json["customer"]) == 50_000


def test_secrets_are_masked(operator):
    submitted = operator("submit", "echo", '{"id": 1, "card": "4111-2222"}', "--wait", "--json")
    run = submitted.json["id"]
    assert app.run(run).report().value.card.get_secret_value() == "4111-2222"
    views = [("show", run), ("show", run, "--json"), ("show", run, "echo"), ("value", run), ("value", run, "--input")]
    for shown in [submitted.out, *(operator("runs", *view).out for view in views)]:
        assert "4111" not in shown and "*****" in shown
    assert "4111" not in operator("submit", "echo", '{"id": "x", "card": "4111-2222"}', code=Exit.REFUSED).err


def test_users_text_stays_text(onward):
    run = flows.shout.options(key="[bold]k[/]").submit(HOSTILE)
    letter = letter_of(run)
    views = [("runs", "show", run.id), ("runs", "show", run.id, "shout"), ("dlq", "show", letter)]
    for view in [*views, ("dlq", "list"), ("dlq", "list", "--groups")]:
        assert r"\x1b]0;owned\x07\x1b[2J[red]x[/bold] :smile: \x9b1m\u202e" in (shown := onward(*view).out)
        assert (shown + onward(*view, "--json").out).replace("\n", "").isprintable()
    assert "[bold]k[/]" in onward("runs", "list").out
    assert onward("dlq", "show", letter, "--json").json["error"]["message"] == HOSTILE
    assert onward("submit", "add", f"@{HOSTILE}", code=Exit.REFUSED).error.isprintable()


@pytest.mark.parametrize("width", [80, 120])
def test_tables_fit_and_keep_ids_whole(onward, width):
    run = flows.shout.options(key=f"{'long' * 40}{width}").submit("a long complaint " * 20)
    letter = letter_of(run)
    for view, whole in [(("runs", "list"), run.id), (("dlq", "list"), letter), (("runs", "show", run.id), letter)]:
        shown = onward(*view, COLUMNS=str(width)).out
        assert whole in shown and max(map(len, shown.splitlines())) <= width


def test_watch_follows_a_run_to_its_end(shop):
    run = flows.gated.submit()
    seen(run, "gated")
    with start(shop, "runs", "show", run.id, "--watch") as watching:
        assert watching.stderr.readline() == "gated: RUNNING\n"
        switch_on(run, "go")
        assert '"through"' in watching.communicate()[0] and watching.returncode == 0


def test_cancel(operator):
    run, done = flows.review.submit("text"), ended(flows.ping.submit())
    operator("runs", "cancel", run.id, "nope", code=Exit.NOT_FOUND)
    assert not run.report().ended
    assert [one["cancelled"] for one in operator("runs", "cancel", run.id, done.id, "--json").json] == [True, False]
    assert "CANCELLED" in operator("runs", "show", run.id, "--watch", code=Exit.FAILED).out


def test_a_signal_is_checked_and_counts_once(operator):
    run = flows.review.submit("text")
    assert "waits for its signal" in operator("runs", "show", run.id).out
    operator("runs", "signal", run.id, "approved", "[1]", code=Exit.REFUSED)
    operator("runs", "signal", run.id, "aproved", "true", code=Exit.NOT_FOUND)
    operator("runs", "signal", run.id, "approved", "true")
    assert operator("runs", "signal", run.id, "approved", "false", "--json", code=1).json["counted"] is False
    assert run.wait(30).value is True


def test_a_run_is_replayed_from_a_step(operator):
    run = ended(flows.quote.submit([]))
    assert "No step has to run again" in operator("runs", "replay", run.id).out
    assert operator("runs", "replay", run.id, "--from", "stock", "--dry-run").out == "Would run again: stock, reply.\n"
    assert "replayed by" in operator("runs", "replay", run.id, "--from", "stock", "--wait").out
    assert sorted(events(run)) == ["delivery", "stock", "stock"]


def test_a_letter_is_found_read_and_replayed_once(operator, no_letters):
    run = flows.quote.submit(["stock"])
    letter = letter_of(run)
    assert re.search(f"^{letter}  quote.stock .* KeyError", operator("dlq", "list").out, re.M)
    shown = operator("dlq", "show", letter).out
    assert "runs stock, reply again" in shown and 'raise KeyError("no such shelf")' in shown
    switch_on(run, "fixed")
    assert operator("dlq", "replay", letter, "--wait").out.startswith("Replayed 1 dead letter.")
    assert "1 needed nothing" in operator("dlq", "replay", letter).out
    assert run.report().value == "3 by Monday" and sorted(events(run)) == ["delivery", "stock", "stock"]
    assert operator("dlq", "list", "--json").json == []
    for wrong in ("nope", f"{run.id}-9", run.id):
        operator("dlq", "replay", wrong, code=Exit.NOT_FOUND)


def test_filters_groups_and_dry_runs(onward, no_letters):
    runs = [ended(flows.quote.submit(["stock"])) for _ in range(3)]
    other = letter_of(flows.halve.submit(1))
    groups = onward("dlq", "list", "--groups", "--json").json
    assert [(group["newest"]["step"], group["count"]) for group in groups] == [("halve", 1), ("stock", 3)]
    for wanted in (("--flow", "quote"), ("--step", "stock"), ("--error", "KeyError"), ("--group", groups[1]["id"])):
        preview = onward("dlq", "replay", *wanted, "--dry-run", "--json").json
        assert (preview["done"], preview["steps"]) == (3, {"quote.stock": 3, "quote.reply": 3})
    assert "the nearest is 'quote'" in onward("dlq", "list", "--flow", "qoute", code=Exit.NOT_FOUND).error
    for unclear in ((), (other, "--flow", "quote"), ("--all", "--input", "[]"), ("--all", "--rate", 0)):
        onward("dlq", "replay", *unclear, code=Exit.REFUSED)
    assert all(events(run).count("stock") == 1 for run in runs)

    for run in runs:
        switch_on(run, "fixed")
    began = time.monotonic()
    replayed = onward("dlq", "replay", "--flow", "quote", "--since", "1h", "--rate", 10, "--wait", "--json").json
    assert time.monotonic() - began >= 0.2
    assert [(one["id"], one["status"]) for one in replayed["runs"]] == [(run.id, "COMPLETED") for run in runs]
    assert [letter.id for letter in app.dead_letters.list()] == [other]


def test_what_the_list_shows_can_be_pasted_and_a_slip_is_refused(operator, no_letters):
    letter = letter_of(run := flows.quote.submit(["stock"]))
    letter_of(flows.halve.submit(1))
    assert [one["id"] for one in operator("dlq", "list", "--step", "quote.stock", "--json").json] == [letter]
    assert operator("dlq", "list", "--step", "quote.reply", "--json").json == []
    assert "the nearest is 'stock'" in operator("dlq", "replay", "--step", "stok", code=Exit.NOT_FOUND).error
    assert "halve has no step" in operator("dlq", "list", "--step", "halve.stock", code=Exit.NOT_FOUND).error
    operator("dlq", "list", "--flow", "halve", "--step", "quote.stock", code=Exit.REFUSED)
    assert "takes a type" in operator("dlq", "list", "--error", "no such shelf", code=Exit.REFUSED).err
    for command in ("show", "replay", "discard"):
        assert "--group" in operator("dlq", command, app.dead_letters.get(letter).group, code=Exit.NOT_FOUND).error
        assert f"its run has {letter}" in operator("dlq", command, run.id, code=Exit.NOT_FOUND).error


def test_a_letter_says_what_was_made_good_and_where_its_items_are(onward, no_letters):
    letter = letter_of(flows.booking.submit(1))
    assert "seat undone" in onward("dlq", "list").out
    assert re.search("^Made good +seat undone", onward("dlq", "show", letter).out, re.M)
    assert onward("dlq", "show", letter, "--json").json["made_good"] == {"seat": "undone"}

    run = ended(flows.halves.submit([1, 2]))
    (items,) = app.dead_letters.ids(step="half")
    assert f"onward runs items {run.id} half --failed" in onward("dlq", "show", items).out


def test_corrected_input_is_checked_first(operator):
    letter = letter_of(run := flows.halve.submit(7))
    assert "the input of halve" in operator("dlq", "replay", letter, "--input", '"x"', code=Exit.REFUSED).error
    operator("dlq", "replay", letter, "--input", "8")
    assert run.wait(30).value == 4


@pytest.mark.parametrize(("word", "value", "calls"), [("--happened=charge=99", 99, 1), ("--not-happened=charge", 5, 2)])
def test_the_operator_says_whether_a_write_happened(operator, word, value, calls):
    letter = letter_of(run := flows.charge.submit(5))
    assert "--happened" in operator("dlq", "replay", letter, code=Exit.REFUSED).error
    operator("dlq", "replay", letter, word, "--wait")
    assert (run.report().value, len(events(run))) == (value, calls)


def test_one_refusal_does_not_hold_up_the_rest(onward, no_letters):
    unsure, run = letter_of(flows.charge.submit(5)), ended(flows.quote.submit(["stock"]))
    switch_on(run, "fixed")
    out = onward("dlq", "replay", "--all", code=Exit.FAILED).out
    assert out.startswith("Replayed 1 dead letter; 1 refused.") and unsure in out
    assert run.wait(30).status == "COMPLETED"


def test_discarding_by_filter_must_be_confirmed(onward, no_letters):
    runs = [flows.halve.submit(n) for n in (1, 3, 5)]
    letters = list(map(letter_of, runs))
    assert "discard 3 dead letters; add --yes" in onward("dlq", "discard", "--all", code=Exit.REFUSED).error
    assert onward("dlq", "discard", "--all", "--dry-run").out == "Would discard 3 dead letters.\n"
    assert onward("dlq", "discard", letters[0]).out == "Discarded 1 dead letter.\n"
    assert onward("dlq", "discard", letters[0], "--json").json["passed"] == 1
    assert onward("dlq", "discard", "--flow", "halve", "-y", "--json").json["done"] == 2
    assert "discarded by" in onward("runs", "show", runs[0].id).out


def test_an_interrupted_replay_is_finished_by_the_next(onward, shop, no_letters):
    runs = [ended(run) for run in flows.quote.submit_many([["stock"]] * 40)]
    for run in runs:
        switch_on(run, "fixed")
    with start(shop, "dlq", "replay", "--all", "--rate", "4") as replaying:
        until(lambda: len(app.dead_letters.ids()) < 40)
        replaying.send_signal(signal.SIGINT)
        out, err = replaying.communicate()
    left = len(app.dead_letters.ids())
    assert (
        replaying.returncode == Exit.INTERRUPTED and f"Replayed {40 - left} " in out and f"{left} letters to go" in err
    )
    assert onward("dlq", "replay", "--all", "--json").json["done"] == left
    assert all(events(ended(run)).count("stock") == 2 for run in runs)
