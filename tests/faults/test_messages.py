"""What the broker holds, and what may happen to it."""

import base64
import json

from onward.admin.inner import runtime_of
from onward.ledger.queues import count_messages, message_lists
from tests.faults import flows
from tests.faults.flows import TARGET, app  # noqa: F401
from tests.support.journal import events, seen, switch_on, until


def list_of(queue):
    return message_lists(app.name, queue)[1]


def queued(cluster, queue):
    return [json.loads(item) for item in cluster.redis.lrange(list_of(queue), 0, -1)]


def envelope(tag, headers, body="W1tdLCB7fSwge31d"):
    route = {"exchange": "", "routing_key": "faults:queue:default"}
    properties = {"body_encoding": "base64", "delivery_tag": tag, "delivery_info": route}
    kind = {"content-encoding": "utf-8", "content-type": "application/json"}
    return json.dumps({"body": body, "headers": headers, "properties": properties, **kind})


def test_a_worker_with_one_slot_outlives_any_garbage(own_cluster):
    worker = own_cluster.start_worker(1)
    work = {"task": "onward.work", "id": "default:normal:1-1"}
    garbage = [
        *(b"", b"\xff\x00", "not JSON", "null", "[]", "{}", '{"properties": 1}', "[" * 100_000),
        envelope("odd join", work | {"task": "onward.join"}, base64.b64encode(b'[["x", 7], {}, {}]').decode()),
        envelope("no id", {"task": "onward.work"}),
        envelope("odd id", {"task": "onward.work", "id": ["x"]}),
        envelope("number", {"task": "onward.work", "id": 7}),
        envelope("no lane", {"task": "onward.work", "id": "x"}),
        envelope("unknown id", work),
        envelope("unknown task", {"task": "nobody.knows", "id": "x"}),
        envelope("no task", {}),
        envelope("bad eta", work | {"eta": "soon"}),
        envelope("bad base64", work, "!"),
        envelope("bad body", work, base64.b64encode(b"7").decode()),
        envelope(["odd tag"], work),
    ]
    for item in garbage:
        own_cluster.redis.lpush(list_of("default"), item)
        assert flows.echo.submit("alive").wait(20).value == "alive", item[:200]
    assert worker.process.poll() is None


def test_a_fan_out_is_a_chord_whose_body_runs_once_though_each_header_comes_twice(own_cluster):
    own_cluster.start_worker(1, "default")
    run = flows.fan.submit(10)
    headers = until(lambda: len(found := queued(own_cluster, "a")) == 2 and found)
    assert len({header["headers"]["group"] for header in headers} - {None}) == 1
    for header in headers:
        _, _, canvas = json.loads(header["body"])
        assert (header["headers"]["task"], canvas["chord"]["task"]) == ("onward.work", "onward.join")
    own_cluster.redis.lpush(list_of("a"), *map(json.dumps, headers))

    own_cluster.start_worker(2, "a")
    until(lambda: queued(own_cluster, "b") and not queued(own_cluster, "a"))
    (body,) = queued(own_cluster, "b")
    assert body["headers"]["task"] == "onward.join"
    own_cluster.redis.lpush(list_of("b"), json.dumps(body))

    own_cluster.start_worker(2, "b")
    assert run.wait(30).value == [11, 12]
    own_cluster.assert_no_leaks()
    assert sorted(events(run)) == ["joined", "left", "right"]


def test_vanished_messages_are_sent_again_and_a_backlog_needs_one(own_cluster):
    own_cluster.start_worker(1, "default")
    blocker = flows.held.submit()
    seen(blocker, "call")
    backlog, unannounced = (job.submit_many(map(str, range(500))) for job in (flows.echo, flows.echo_a))
    assert own_cluster.redis.delete(*message_lists(app.name, "a")) == 1

    own_cluster.start_worker(1, "a")
    assert [run.wait(20).value for run in unannounced] == [*map(str, range(500))]
    assert count_messages(runtime_of(app).ledger, "default") == 1
    switch_on(blocker, "go")
    assert [run.wait(20).value for run in backlog] == [*map(str, range(500))]
    own_cluster.assert_no_leaks()


def test_a_chords_body_that_vanishes_is_sent_again(own_cluster):
    own_cluster.start_worker(2, "default,a")
    run = flows.fan.submit(10)
    until(lambda: queued(own_cluster, "b"))
    own_cluster.redis.delete(list_of("b"))
    own_cluster.start_worker(1, "b")
    assert run.wait(30).value == [11, 12]
