"""The ladder for each item of a map, and of a map that follows a map."""

import pytest
from pydantic import BaseModel

from onward import NOTHING, App, Nothing, Outcome, ReplayError, context, each, gathered, maybe, needs
from tests.support.journal import entries, seen, switch_on, until
from tests.support.script import (
    QUICK,
    Script,
    aact,
    act,
    calls,
    keys_called,
    letters_of,
    settle,
    shown,
    statuses,
    topics,
)

app = App("maps")
pytestmark = pytest.mark.usefixtures("cluster")


class Batch(BaseModel):
    items: list[str]
    script: Script


def start(flow, script, items="abcd"):
    return flow.submit(Batch(items=list(items), script=script))


def play(flow, script, items="abcd"):
    run = start(flow, script, items)
    return run, settle(run)


def flow_with_items(name, **options):
    flow = app.flow(name, input=Batch, output=str, **options)

    @flow.step()
    def items(batch: Batch = flow.input) -> list[str]:
        return act(batch.script, batch.items)

    return flow, items


def item_statuses(report, name):
    return [item.status for item in report.steps[name].items()]


tolerant, tolerant_items = flow_with_items("tolerant")


@tolerant.map(min_ok=0.5, retry=QUICK, timeout=2, key=lambda item: item, on_final_failure="abort")
async def price(item: str = each(tolerant_items), batch: Batch = tolerant.input) -> str:
    return await aact(batch.script, item.upper())


@tolerant.result()
def prices(found: list[Outcome[str]] = gathered(price)) -> str:
    return " ".join(f"{one.key}={shown(one)}" for one in found)


quorum, quorum_items = flow_with_items("quorum")


@quorum.map(min_ok=0.75)
def vote(item: str = each(quorum_items), batch: Batch = quorum.input) -> str:
    return act(batch.script, item)


@quorum.result()
def votes(found: list[Outcome[str]] = gathered(vote)) -> str:
    return " ".join(map(shown, found))


piped, piped_items = flow_with_items("piped")


@piped.map()
def fetch(item: str = each(piped_items), batch: Batch = piped.input) -> str:
    return act(batch.script, item)


@piped.map(default="?")
async def parse(item: str = each(fetch), batch: Batch = piped.input) -> str:
    return await aact(batch.script, item.upper())


@piped.result()
def parsed(found: list[Outcome[str]] = gathered(parse)) -> str:
    return " ".join(map(shown, found))


whole, whole_items = flow_with_items("whole")


@whole.map()
def load(item: str = each(whole_items), batch: Batch = whole.input) -> str:
    return act(batch.script, item)


@load.fallback()
def load_copy(item: str = each(whole_items), batch: Batch = whole.input) -> str:
    return act(batch.script, f"copy-{item}")


@load.compensate(retry=QUICK)
def restore(item: str = each(whole_items), batch: Batch = whole.input) -> str:
    return act(batch.script, f"restored-{item}", partial=context().partial)


@whole.map()
def shout(item: str = each(load), batch: Batch = whole.input) -> str:
    return act(batch.script, item.upper(), trusted=context().inputs["load"].trusted)


@whole.result()
def chorus(found: list[str] = needs(shout)) -> str:
    return " ".join(found)


tidy, tidy_items = flow_with_items("tidy")


@tidy.map()
def upload(item: str = each(tidy_items), batch: Batch = tidy.input) -> str:
    return act(batch.script, item)


@upload.compensate()
def remove_scraps(item: str = each(tidy_items), batch: Batch = tidy.input) -> None:
    act(batch.script, item)


@tidy.result()
def uploaded(found: Outcome[list[str]] = maybe(upload)) -> str:
    return "".join(shown(found))


paying, paying_items = flow_with_items("paying")


@paying.map(retry=QUICK)
def pay(item: str = each(paying_items), batch: Batch = paying.input) -> str:
    return act(batch.script, f"paid-{item}")


@pay.reconcile()
def find_payment(item: str = each(paying_items), batch: Batch = paying.input) -> str | Nothing:
    return act(batch.script, f"found-{item}")


@pay.undo()
def refund(payment: str, batch: Batch = paying.input) -> None:
    act(batch.script, payment)


@paying.map()
def post(payment: str = each(pay), batch: Batch = paying.input) -> str:
    return act(batch.script, payment)


@post.undo()
def recall(payment: str, batch: Batch = paying.input) -> None:
    act(batch.script, payment)


@paying.result()
def books(found: list[str] = needs(post), batch: Batch = paying.input) -> str:
    return act(batch.script, " ".join(found))


mailing, mailing_items = flow_with_items("mailing")


@mailing.map(effect=True)
def mail(item: str = each(mailing_items), batch: Batch = mailing.input) -> str:
    return act(batch.script, item)


@mailing.result()
def mailed(found: list[str] = needs(mail)) -> str:
    return " ".join(found)


hasty, hasty_items = flow_with_items("hasty", fail_fast=True)


@hasty.map()
async def probe(item: str = each(hasty_items), batch: Batch = hasty.input) -> str:
    return await aact(batch.script, item)


@hasty.result()
def probed(found: list[str] = needs(probe)) -> str:
    return " ".join(found)


timed, timed_items = flow_with_items("timed")


@timed.map()
async def ask(item: str = each(timed_items), batch: Batch = timed.input) -> str:
    return await aact(batch.script, item)


@timed.result(deadline=1.5)
def asked(found: list[Outcome[str]] = gathered(ask)) -> str:
    return " ".join(map(shown, found))


def test_each_item_has_its_own_retries():
    run, report = play(tolerant, {"price[b]": "transient,transient,ok", "price[c]": "transient,ok"})
    assert (report.status, report.value, report.trusted) == ("COMPLETED", "a=A b=B c=C d=D", True)
    assert "".join(keys_called(run, "price")) == "abbbccd"


def test_a_tolerant_map_has_one_letter_for_its_faults_and_replay_runs_only_those_items():
    run, report = play(tolerant, {"price[a]": "final,ok", "price[c]": "bug,ok", "price[e]": "gap"}, "abcdef")
    assert (report.status, report.gaps) == ("PARTIAL", ["price"])
    assert report.value == "a=<final> b=B c=<final> d=D e=<gap> f=F"
    (letter,) = letters_of(app, run)
    assert (letter.step, letter.reason, letter.items) == ("price", "items", 2)
    report = settle(app.dead_letters.replay(letter.id))
    assert (report.status, report.value, topics(app, run)) == ("PARTIAL", "a=A b=B c=C d=D e=<gap> f=F", [])
    assert ("".join(keys_called(run, "price")), calls(run, "items")) == ("aabccdeef", 1)


def test_exactly_min_ok_is_enough_and_less_fails_the_map():
    assert play(tolerant, {"price[a]": "final", "price[b]": "final"})[1].status == "PARTIAL"
    run, report = play(tolerant, {"price": "final,ok", "price[d]": "ok"})
    assert (report.status, report.blockers, report.steps["prices"].status) == ("FAILED", ["price"], "BLOCKED")
    assert [(letter.reason, letter.items) for letter in letters_of(app, run)] == [("failed", 3)]
    assert settle(run.replay()).status == "COMPLETED"


def test_a_skipped_map_below_min_ok_hands_on_no_item():
    _, report = play(quorum, {"vote[0]": "final", "vote[1]": "final"})
    assert (report.status, report.steps["vote"].status) == ("PARTIAL", "SKIPPED")
    assert report.value == "<final> <final> <final> <final>"


def test_an_item_times_out_alone():
    run, report = play(tolerant, {"price[b]": "hang,ok"})
    assert (report.status, keys_called(run, "price stopped")) == ("COMPLETED", ["b"])
    assert report.steps["price"].history(1)[0].error.kind == "timeout"


def test_a_map_whose_list_failed_is_blocked_and_two_equal_keys_fail_it():
    _, report = play(tolerant, {"items": "final"})
    assert (report.blockers, report.steps["price"].status) == (["items"], "BLOCKED")
    _, report = play(tolerant, {}, "aba")
    assert report.blockers == ["price"] and "two items have the key 'a'" in report.steps["price"].error.message


def test_a_failed_item_blocks_only_itself_in_the_next_map_and_replay_follows_it():
    run, report = play(piped, {"fetch[1]": "final,ok", "parse[2]": "final,ok"})
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "A ? ? D", ["fetch", "parse"])
    assert item_statuses(report, "parse") == ["SUCCESS", "BLOCKED", "SKIPPED", "SUCCESS"]
    assert topics(app, run) == [("fetch", "items"), ("parse", "items")]
    report = settle(run.replay())
    assert (report.status, report.value, report.trusted) == ("COMPLETED", "A B C D", True)
    assert (keys_called(run, "fetch"), keys_called(run, "parse")) == ([0, 1, 1, 2, 3], [0, 1, 2, 2, 3])


def test_from_step_runs_every_item_again_and_a_corrected_list_only_what_changed():
    run, _ = play(piped, {})
    settle(run.replay(from_step="parse"))
    assert (calls(run, "fetch"), calls(run, "parse")) == (4, 8)
    assert settle(run.replay(input={"items": ["a", "x"], "script": {}})).value == "A X"
    assert settle(run.replay(input={"items": list("axyzw"), "script": {}})).value == "A X Y Z W"


def test_an_item_falls_back_and_only_it_loses_trust():
    run, report = play(whole, {"load[1]": "final"})
    assert (report.status, report.value, report.trusted) == ("COMPLETED_WITH_DEGRADATION", "A COPY-B C D", False)
    assert [item.trusted for item in report.steps["shout"].items()] == [True, False, True, True]
    assert [entry["key"] for entry in entries(run, "shout") if not entry["trusted"]] == [1]


def test_an_items_draft_goes_on_and_only_that_item_runs_again_on_the_repair():
    run = start(whole, {"load[1]": "partial", "load.fallback0": "final", "load.compensate": "wait"})
    early = run.wait(30)
    assert (early.status, early.value) == ("COMPENSATING", "A DRAFT C D")
    switch_on(run, "load.compensate")
    report = settle(run)
    assert (report.status, report.value) == ("COMPLETED_WITH_COMPENSATION", "A RESTORED-B C D")
    assert (keys_called(run, "shout"), seen(run, "load.compensate")["partial"]) == ([0, 1, 1, 2, 3], "draft")


def test_an_item_with_no_draft_waits_for_its_repair_alone():
    run = start(whole, {"load[1]": "final", "load.fallback0": "final", "load.compensate": "wait"})
    seen(run, "shout", 3)
    assert keys_called(run, "shout") == [0, 2, 3]
    switch_on(run, "load.compensate")
    report = settle(run)
    assert (report.status, report.value, calls(run, "shout")) == ("COMPLETED_WITH_COMPENSATION", "A RESTORED-B C D", 4)


def test_an_item_that_is_never_repaired_fails_a_run_that_needs_them_all():
    run, report = play(whole, {"load[1]": "final,ok", "load.fallback0": "final", "load.compensate": "transient"})
    assert (report.status, report.blockers, calls(run, "load.compensate")) == ("FAILED", ["load"], 3)
    assert topics(app, run) == [("load", "compensate")]
    report = settle(app.dead_letters.replay(letters_of(app, run)[0].id))
    assert (report.status, report.value) == ("COMPLETED", "A B C D")


def test_an_items_draft_that_is_never_repaired_stands_as_a_gap():
    run, report = play(whole, {"load[1]": "partial", "load.fallback0": "final", "load.compensate": "final"})
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "A DRAFT C D", ["load"])
    assert topics(app, run) == [("load", "compensate")]


def test_a_failed_item_is_cleaned_up_and_the_whole_list_is_a_gap():
    run, report = play(tidy, {"upload[2]": "final"})
    assert (report.status, report.value, keys_called(run, "upload.compensate")) == ("PARTIAL", "<final>", [2])


def test_each_items_write_has_its_own_key_and_is_reconciled_alone():
    run, report = play(paying, {"pay[0]": "reset", "pay[1]": "reset,ok", "pay.reconcile[1]": "nothing"})
    assert (report.status, report.value) == ("COMPLETED", "found-a paid-b paid-c paid-d")
    keys = {(entry["key"], entry["idempotency_key"]) for entry in entries(run) if entry["event"].startswith("pay")}
    assert len(keys) == len({key for _, key in keys}) == 4
    assert keys_called(run, "pay") == [0, 1, 1, 2, 3]


def test_items_are_undone_map_by_map_and_redone_under_new_keys():
    run, report = play(paying, {"pay[2]": "final,ok"})
    assert (report.status, report.blockers) == ("FAILED", ["pay"])
    undos = [entry["event"] for entry in entries(run) if entry["event"].endswith(".undo")]
    assert undos == ["post.undo"] * 3 + ["pay.undo"] * 3
    assert item_statuses(report, "pay") == ["UNDONE", "UNDONE", "FAILED_FINAL", "UNDONE"]
    assert settle(run.replay()).value == "paid-a paid-b paid-c paid-d"
    keys = [{entry["idempotency_key"] for entry in entries(run, "pay") if entry["key"] == key} for key in range(4)]
    assert list(map(len, keys)) == [2, 2, 1, 2]


def test_an_items_undo_that_gives_up_holds_back_the_map_before_until_it_is_replayed():
    run, report = play(paying, {"books": "final", "post.undo[1]": "final,ok"})
    assert (topics(app, run), calls(run, "pay.undo")) == ([("books", "failed"), ("post", "undo")], 0)
    report = settle(app.dead_letters.replay(letters_of(app, run)[1].id))
    assert (keys_called(run, "post.undo"), keys_called(run, "pay.undo")) == ([0, 1, 1, 2, 3], [0, 1, 2, 3])
    assert statuses(report) == {"items": "SUCCESS", "pay": "UNDONE", "post": "UNDONE", "books": "FAILED_FINAL"}


def test_a_replay_redoes_the_undone_items_of_a_map_whose_undo_gave_up():
    run, _ = play(paying, {"books": "final,ok", "post.undo[1]": "final"})
    assert (settle(run.replay()).status, keys_called(run, "post")) == ("COMPLETED", [0, 0, 1, 2, 2, 3, 3])


def test_a_cancel_lets_an_items_write_finish_and_undoes_it():
    run = start(paying, {"pay": "wait"}, "a")
    seen(run, "pay")
    run.cancel()
    switch_on(run, "pay")
    report = settle(run)
    assert (report.status, item_statuses(report, "pay"), calls(run, "post")) == ("CANCELLED", ["UNDONE"], 0)


def test_the_operator_says_of_each_uncertain_item_whether_it_happened():
    run, report = play(mailing, {"mail[0]": "reset", "mail[3]": "reset,ok"})
    assert (report.status, [(one.reason, one.items) for one in letters_of(app, run)]) == ("FAILED", [("uncertain", 2)])
    with pytest.raises(ReplayError, match="nobody knows"):
        run.replay(resolve={"mail[0]": "sent"})
    with pytest.raises(ReplayError, match=r"mail\[1\]"):
        run.replay(resolve={"mail[0]": "sent", "mail[1]": NOTHING})
    report = settle(run.replay(resolve={"mail[0]": "sent", "mail[3]": NOTHING}))
    assert (report.value, keys_called(run, "mail")) == ("sent b c d", [0, 1, 2, 3, 3])


def test_the_operators_word_counts_for_one_replay_only():
    run, _ = play(mailing, {"mail[0]": "reset,reset,ok"}, "a")
    assert settle(run.replay(resolve={"mail": NOTHING})).status == "FAILED"
    with pytest.raises(ReplayError, match="nobody knows"):
        run.replay()


def test_a_list_that_changed_under_a_write_that_stands_is_refused():
    run, _ = play(mailing, {"mail[1]": "final,ok"}, "ab")
    report = settle(run.replay(input={"items": ["x", "b"], "script": {}}))
    assert "whose write stands" in report.steps["mail"].error.message
    assert calls(run, "mail") == 2


def test_fail_fast_stops_the_other_items():
    run = start(hasty, {"probe": "hang", "probe[0]": "wait+final"}, "ab")
    seen(run, "probe", 2)
    switch_on(run, "probe")
    report = settle(run)
    assert (report.status, report.blockers, topics(app, run)) == ("FAILED", ["probe"], [("probe", "failed")])
    assert seen(run, "probe stopped")["key"] == 1


def test_a_cancel_stops_running_items():
    run = start(hasty, {"probe": "hang"}, "ab")
    seen(run, "probe", 2)
    run.cancel()
    assert item_statuses(settle(run), "probe") == ["CANCELLED"] * 2
    until(lambda: keys_called(run, "probe stopped") == [0, 1])


def test_a_deadline_keeps_the_items_that_came_in_time_and_a_replay_fills_in_the_rest():
    run, report = play(timed, {"ask[1]": "hang,ok"})
    assert (report.status, report.value, report.gaps) == ("PARTIAL", "a <timeout> c d", ["ask"])
    seen(run, "ask stopped")
    report = settle(run.replay())
    assert (report.status, report.value, keys_called(run, "ask")) == ("COMPLETED", "a b c d", [0, 1, 1, 2, 3])
