"""The undocumented parts of Celery, kombu and billiard that the adapter relies on. An upgrade must pass these."""

import inspect
import json

import billiard.pool
import kombu
import pytest
from celery import Celery, chord
from celery.app import trace
from celery.backends.redis import RedisBackend
from celery.concurrency import asynpool, prefork
from celery.worker.request import Request
from kombu.transport import redis as redis_transport

from onward.celery_adapter.app import declare_queue
from onward.celery_adapter.transport import Connection
from onward.celery_adapter.worker import EXIT_MESSAGE
from onward.ledger.messages import JOIN_TASK, KOMBU_LEVELS, KOMBU_LIST_SUFFIXES, WORK_TASK, celery_queue
from tests.faults import flows
from tests.faults.flows import TARGET, app  # noqa: F401
from tests.support.cluster import unsubscribe
from tests.support.journal import until

Channel, Transport = redis_transport.Channel, redis_transport.Transport
SentinelChannel = redis_transport.SentinelChannel


@pytest.mark.parametrize(
    ("owner", "name", "parameters", "caller"),
    [
        (Channel, "_brpop_read", "self options", Channel.__init__),
        (Channel, "_brpop_start", "self timeout", redis_transport.MultiChannelPoller._register_BRPOP),
        (SentinelChannel, "_sentinel_managed_pool", "self asynchronous", SentinelChannel._get_pool),
        (Channel, "_basic_cancel", "self consumer_tag", Channel.basic_cancel),
        (Channel, "_queue_bind", "self exchange routing_key pattern queue", Channel.queue_bind),
        (Channel, "_receive", "self", Channel.__init__),
        (Channel, "_subscribe", "self", redis_transport.MultiChannelPoller._register_LISTEN),
        (Channel, "_size", "self queue", Channel.queue_declare),
        (Transport, "_deliver", "self message queue", Channel._brpop_read),
        (asynpool.AsynPool, "_create_worker_process", "self i", billiard.pool.Pool._repopulate_pool),
        (asynpool.AsynPool, "_repopulate_pool", "self exitcodes", billiard.pool.Pool._maintain_pool),
        (asynpool.AsynPool, "terminate_job", "self pid sig", prefork.TaskPool.on_start),
        (RedisBackend, "on_chord_part_return", "self request state result propagate kwargs", RedisBackend.mark_as_done),
        (Request, "on_failure", "self exc_info send_failed_event return_ok", Request.execute_using_pool),
    ],
)
def test_what_is_overridden_has_its_parameters_and_is_called(owner, name, parameters, caller):
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters.split()
    assert name in inspect.getsource(caller)


def test_a_pool_processs_loop_can_be_made_again_from_its_two_pipes():
    parameters = inspect.signature(asynpool.Worker).parameters
    assert list(parameters)[:5] == ["inq", "outq", "synq", "initializer", "initargs"]
    assert {"on_exit", "sigprotection"} <= parameters.keys()
    assert list(inspect.signature(prefork.process_initializer).parameters) == ["app", "hostname"]
    assert {"_reader", "_writer"} <= vars(asynpool._SimpleQueue()).keys()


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


def test_the_pool_fills_up_to_its_count_and_sends_tasks_only_to_its_known_pipes():
    assert "self._processes - len(self._pool)" in inspect.getsource(billiard.pool.Pool._repopulate_pool)
    assert "all_inqueues = self._all_inqueues" in inspect.getsource(asynpool.AsynPool._create_write_handlers)


@pytest.fixture
def channel(own_cluster):
    options = {"ack_emulation": False, "priority_steps": sorted(KOMBU_LIST_SUFFIXES)}
    with Connection(own_cluster.url, transport_options=options) as connection:
        yield connection.default_channel


@pytest.mark.parametrize("level", KOMBU_LIST_SUFFIXES)
def test_the_ledger_knows_where_kombu_pushes(own_cluster, channel, level):
    name = celery_queue(app.name, "default")
    kombu.Producer(channel).publish("theirs", routing_key=name, priority=level)
    (stored,) = own_cluster.redis.lrange(name + KOMBU_LIST_SUFFIXES[level], 0, -1)
    assert json.loads(stored)["properties"]["priority"] == level


def test_the_ledgers_chord_is_what_celerys_canvas_publishes(own_cluster, channel):
    own_cluster.start_worker(1, "default")
    flows.fan.submit(1)
    name = celery_queue(app.name, "a")
    until(lambda: own_cluster.redis.llen(name + KOMBU_LIST_SUFFIXES[KOMBU_LEVELS["normal"]]) == 2)
    ours = [channel.basic_get(name) for _ in range(2)]

    celery = Celery(broker=own_cluster.url, backend=own_cluster.url, set_as_current=False)
    header = [celery.signature(WORK_TASK, queue="theirs") for _ in ours]
    chord(header, celery.signature(JOIN_TASK, immutable=True), app=celery).delay()
    theirs = [channel.basic_get("theirs") for _ in ours]
    unsubscribe(celery)
    celery.close()

    for our, their in zip(ours, theirs, strict=True):
        assert our.headers.keys() <= their.headers.keys()
        assert all(our.headers[key] == their.headers[key] for key in ("lang", "task", "group_index"))
        (*our_call, our_canvas), (*their_call, their_canvas) = our.decode(), their.decode()
        our_body, their_body = our_canvas.pop("chord"), their_canvas.pop("chord")
        assert (our_call, our_canvas) == (their_call, their_canvas)
        assert our_body.pop("options").keys() <= their_body.pop("options").keys()
        assert our_body == their_body
    assert len({our.headers["group"] for our in ours}) == 1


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
