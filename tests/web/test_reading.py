"""The read side that pages and commands share, through an app that has none of the workers' code."""

import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from onward import App, InputError
from onward.client import bulk
from onward.client.operating import ReplayRequest
from tests.support.journal import events, switch_on, until
from tests.web import flows
from tests.web.support import ended


@pytest.fixture
def bare(cluster):
    return App("pages", cluster.url)


def letters_of(bare, runs):
    return [bare.runs.detail(ended(run).id).dead_letters[0].id for run in runs]


def test_paging_gives_each_run_once_even_inside_one_millisecond(bare):
    since = datetime.now(UTC)
    time.sleep(0.002)
    waiting = flows.remote.submit_many(range(25))
    done = ended(flows.add.options(key="paging").submit(1))
    found, cursor = [], None
    while not found or cursor:
        page = bare.runs.list(since=since, limit=7, cursor=cursor)
        found, cursor = found + [run.id for run in page.runs], page.cursor
    assert found[0] == done.id
    assert sorted(found[1:]) == sorted(run.id for run in waiting)
    assert {status: count for status, count in bare.runs.counts(since=since).items() if count} == {
        "PENDING": 25,
        "COMPLETED": 1,
    }
    assert [run.id for run in bare.runs.list(status="completed", since=since).runs] == [done.id]
    assert [run.id for run in bare.runs.list(key="paging").runs] == [done.id]
    assert bare.runs.list(key="paging", status="FAILED").runs == []
    assert bare.runs.list("remote", until=since - timedelta(days=1)).runs == []

    queue = next(queue for queue in bare.overview.queues() if queue.name == "remote")
    assert (queue.depth, queue.workers) == (bare.runs.counts("remote")["PENDING"], [])
    assert queue.messages < queue.depth
    assert bare.runs.detail(waiting[0].id).steps[0].waiting == "no worker serves the queue remote"


def test_a_detail_is_json_with_the_whole_story(bare, cluster, topic):
    run = ended(flows.order.submit(topic))
    detail = msgspec.json.decode(msgspec.json.encode(bare.runs.detail(run.id)))
    steps = {step["name"]: step for step in detail["steps"]}
    assert (detail["status"], detail["blockers"], detail["input"]["json"]) == ("FAILED", ["confirm"], topic)
    assert [attempt["role"] for attempt in steps["stock"]["history"]] == ["run", "run", "run", "fallback:0"]
    assert (steps["stock"]["value"]["json"], steps["stock"]["trusted"]) == (7, False)
    assert steps["confirm"]["worker"] == cluster.live_workers()[0].name
    assert "raise KeyError" in steps["confirm"]["error"]["traceback"]
    assert [letter["step"] for letter in detail["dead_letters"]] == ["confirm"]
    assert bare.runs.made_good(run.id) == {"reserve": "undone"}


def test_a_large_value_is_left_out_until_it_is_asked_for(bare):
    run = ended(flows.shout.submit("x" * 100_000))
    detail = bare.runs.detail(run.id)
    assert (detail.value.omitted, detail.value.size, detail.input.omitted) == (True, 100_002, True)
    assert len(msgspec.json.encode(detail)) < 5000
    assert bare.runs.value(run.id, "shout") == "x" * 100_000


def test_failed_and_blocked_items_are_found_a_page_at_a_time(bare):
    run = ended(flows.survey.submit(300))
    for step, status in (("square", "SKIPPED"), ("halve", "BLOCKED")):
        first = bare.runs.items(run.id, step, failed=True, limit=2)
        rest = bare.runs.items(run.id, step, failed=True, start=first.next)
        assert [(item.key, item.status) for item in first.items + rest.items] == [
            (f"n{i}", status) for i in (77, 177, 277)
        ]
        assert rest.next is None
    (item,) = bare.runs.items(run.id, "halve", start=3, limit=1).items
    assert (item.input.json, item.value.json) == (9, 4.5)
    with pytest.raises(InputError, match="not a map"):
        bare.runs.items(run.id, "numbers")
    switch_on(run, "fixed")
    assert run.replay().wait(40).value == 300
    assert bare.runs.items(run.id, "square", failed=True).items == []


def test_the_overview_has_rates_and_the_policy_in_force(bare, flower, topic):
    ended(flows.order.submit(topic))
    stock = until(lambda: next((s for s in bare.overview.flows("order")[0].steps if s.fallback_rate), None))
    assert (stock.name, stock.failure_rate, stock.fallback_rate, list(stock.failures)) == ("stock", 1, 1, ["transient"])
    bare.policy.set("remote.remote", max_retries=9)
    bare.policy.pause("queue", "remote")
    assert bare.drills.run("order.stock", topic)[0].passed
    page = flower.get("/flows")
    bare.policy.resume("queue", "remote")
    for words in ("max_retries=9 (live)", "queue remote", "partner", "0 of 4", "0 3 1 1 *", ">passed<", "no worker"):
        assert words in page, words


def test_a_bulk_replay_can_be_interrupted_and_given_again(bare, topic):
    runs = flows.fragile.submit_many([topic] * 6)
    ids = letters_of(bare, [*runs, flows.pay.submit(1)])
    flows.fix(topic)
    preview = bulk.replay_letters(bare, ids, ReplayRequest(dry_run=True))
    assert (preview.done, preview.steps, list(preview.refused)) == (6, {"fragile.fragile": 6}, ids[-1:])

    def interrupt(progress):
        if progress.done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bulk.replay_letters(bare, ids, on_progress=interrupt)
    began = time.monotonic()
    again = bulk.replay_letters(bare, ids, rate=20)
    assert time.monotonic() - began >= 4 / 20
    assert (again.done, again.passed) == (4, 2)
    assert "nobody knows whether the write charge" in again.refused[ids[-1]]
    assert [(run.wait(40).value, len(events(run))) for run in runs] == [(topic, 2)] * 6
    assert (bulk.discard_letters(bare, ids).done, bulk.discard_letters(bare, ids).done) == (1, 0)


def test_a_batch_takes_only_the_letters_that_were_shown_and_can_be_stopped(bare, flower, topic):
    since = datetime.now(UTC).isoformat()
    shown = letters_of(bare, flows.fragile.submit_many([topic] * 60))
    wanted = {"flow": "fragile", "since": since, "until": datetime.now(UTC).isoformat()}
    time.sleep(0.002)
    later = letters_of(bare, [flows.fragile.submit(topic)])
    slow = flower.post("/dead-letters/discard", rate="2", **wanted).headers["Location"]
    until(lambda: set(shown) - set(bare.dead_letters.ids()))
    flower.post(slow)
    until(lambda: ">stopped<" in flower.get(slow))
    assert set(shown) & set(bare.dead_letters.ids())
    rest = flower.post("/dead-letters/discard", **wanted).headers["Location"]
    until(lambda: ">finished<" in flower.get(rest))
    assert bare.dead_letters.ids(flow="fragile", since=datetime.fromisoformat(since)) == later
