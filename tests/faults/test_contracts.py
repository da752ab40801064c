"""The undocumented parts of Celery, kombu and billiard that the runtime relies on. An upgrade must pass these."""

import inspect
import json

import billiard.pool
import kombu
import pytest
from celery import Celery, current_app
from celery.app import trace
from celery.backends.redis import RedisBackend
from celery.canvas import _chord, group
from celery.concurrency import asynpool, prefork
from celery.worker import state
from celery.worker.request import Request
from kombu.transport import redis as redis_transport

from onward.ledger.fleet import KOMBU_PRIORITY, Lane, celery_queue
from onward.runtime.celery_app import declare_queue
from onward.runtime.transport import Connection
from onward.runtime.worker import EXIT_MESSAGE
from tests.faults import flows
from tests.faults.flows import TARGET, app  # noqa: F401

Channel, Transport = redis_transport.Channel, redis_transport.Transport


@pytest.mark.parametrize(
    ("owner", "name", "parameters", "caller"),
    [
        (Channel, "_brpop_read", "self options", Channel.__init__),
        (Channel, "_basic_cancel", "self consumer_tag", Channel.basic_cancel),
        (Channel, "_queue_bind", "self exchange routing_key pattern queue", Channel.queue_bind),
        (Channel, "_receive", "self", Channel.__init__),
        (Channel, "_subscribe", "self", redis_transport.MultiChannelPoller._register_LISTEN),
        (Channel, "_size", "self queue", Channel.queue_declare),
        (Transport, "_deliver", "self message queue", Channel._brpop_read),
        (asynpool.AsynPool, "_create_worker_process", "self i", billiard.pool.Pool._repopulate_pool),
        (RedisBackend, "_get_pool", "self params", RedisBackend._create_client),
        (RedisBackend, "apply_chord", "self header_result_args body kwargs", _chord.run),
        (RedisBackend, "on_task_call", "self producer task_id", Celery.send_task),
        (RedisBackend, "set_chord_size", "self group_id chord_size", group._apply_tasks),
        (RedisBackend, "on_chord_part_return", "self request state result propagate kwargs", RedisBackend.mark_as_done),
        (Request, "on_failure", "self exc_info send_failed_event return_ok", Request.execute_using_pool),
    ],
)
def test_what_is_overridden_has_its_parameters_and_is_called(owner, name, parameters, caller):
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters.split()
    assert name in inspect.getsource(caller)


def test_a_header_that_ignores_its_result_still_reaches_the_chord_hook():
    assert "mark_as_done(" in inspect.getsource(trace.build_tracer)
    seen = []

    class Backend(RedisBackend):
        def on_chord_part_return(self, request, state, result, **_):
            seen.append((state, result))

    request = type("Header", (), {"chord": {"task": "body"}, "ignore_result": True})
    Backend(app=Celery(set_as_current=False)).mark_as_done("id", "body id", request, store_result=False)
    assert seen == [("SUCCESS", "body id")]


def test_the_pool_is_made_from_its_class_attribute_and_reports_exits_in_the_known_words():
    assert "self.Pool" in inspect.getsource(prefork.TaskPool.on_start)
    assert "self.maintain_pool = " in inspect.getsource(prefork.TaskPool.on_start)
    assert EXIT_MESSAGE in inspect.getsource(billiard.pool.Pool._join_exited_workers)
    assert billiard.util.LOGGER_NAME == "multiprocessing"
    assert isinstance(current_app._get_current_object(), Celery)


def test_the_workers_state_lists_a_request_from_its_receipt_until_it_is_ready():
    request = type("Received", (), {"id": "some id"})()
    state.task_reserved(request)
    assert "some id" in state.requests
    state.task_ready(request)
    assert "some id" not in state.requests


@pytest.fixture
def channel(own_cluster):
    options = {"ack_emulation": False, "priority_steps": sorted(KOMBU_PRIORITY.values())}
    with Connection(own_cluster.url, transport_options=options) as connection:
        yield connection.default_channel


@pytest.mark.parametrize("priority", KOMBU_PRIORITY)
def test_the_ledger_pushes_what_kombu_reads_and_knows_where_kombu_pushes(own_cluster, channel, priority):
    name = celery_queue(app.name, "default")
    flows.echo.options(priority=priority).submit("x")
    message = channel.basic_get(name)
    assert (message.headers["task"], message.decode()) == ("onward.work", [[], {}, {}])
    assert channel.unacknowledged() == [message.headers["id"]]

    kombu.Producer(channel).publish("theirs", routing_key=name, priority=KOMBU_PRIORITY[priority])
    (stored,) = own_cluster.redis.lrange(Lane("default", priority, 0, 0).kombu_list(app.name), 0, -1)
    assert json.loads(stored)["properties"]["priority"] == KOMBU_PRIORITY[priority]


def test_a_pop_that_is_pending_when_consuming_stops_puts_its_message_back(own_cluster, channel):
    name = celery_queue(app.name, "default")
    consumer = kombu.Consumer(channel, [declare_queue(name)], on_message=pytest.fail)
    consumer.consume()
    channel.connection.cycle.on_poll_start()
    assert channel._in_poll
    own_cluster.redis.lpush(name, "older", "newer")
    consumer.cancel()
    assert own_cluster.redis.lrange(name, 0, -1) == [b"newer", b"older"]


def test_a_fanout_delivers_with_no_stored_binding(own_cluster, channel):
    exchange, received = kombu.Exchange("news", "fanout"), []
    queue = kombu.Queue("reader", exchange, expires=10)
    with kombu.Consumer(channel, [queue], on_message=received.append, no_ack=True):
        channel.connection.client.drain_events(timeout=10)  # the subscription's confirmation
        kombu.Producer(channel, exchange).publish("hello")
        channel.connection.client.drain_events(timeout=10)
        assert own_cluster.redis.keys() == []
    assert [message.body for message in received] == [b"hello"]
