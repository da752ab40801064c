"""What the broker holds, and what may happen to it."""

import base64
import json
import time

from onward.ledger.fleet import Lane
from tests.faults import flows
from tests.faults.flows import TARGET, app  # noqa: F401
from tests.support.journal import events, seen, switch_on, until


def list_of(queue):
    return Lane(queue, "normal", 0, 0).kombu_list(app.name)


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
        _, _, canvas = json.loads(base64.b64decode(header["body"]))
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


def submit_apart(job, count):
    """Each in a message of its own: new runs ride along only in a message that is younger than this."""
    return [job.submit(str(n)) for n in range(count) if not time.sleep(0.12)]


def test_vanished_messages_are_sent_again_and_an_honest_backlog_is_not(own_cluster):
    own_cluster.start_worker(1, "default")
    blocker = flows.held.submit()
    seen(blocker, "call")
    backlog, gappy = submit_apart(flows.echo, 5), submit_apart(flows.echo_a, 3)
    waiting = queued(own_cluster, "default")
    assert len(waiting) == 5
    client = own_cluster.redis
    for index in (1, 0):  # one from the middle, and the newest
        assert client.lrem(list_of("a"), 1, client.lindex(list_of("a"), index))

    own_cluster.start_worker(1, "a")
    assert [run.wait(20).value for run in gappy] == ["0", "1", "2"]
    assert queued(own_cluster, "default") == waiting  # though they are older than those that were sent again
    switch_on(blocker, "go")
    assert [run.wait(20).value for run in backlog] == ["0", "1", "2", "3", "4"]
    own_cluster.assert_no_leaks()
