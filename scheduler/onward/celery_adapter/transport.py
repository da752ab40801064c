"""kombu's Redis transport, made to survive garbage in a queue, a full server, a failover and a drain.

It overrides private names of kombu, each of which has a contract test.
"""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from queue import Empty
from typing import Any

import kombu
from celery.app.amqp import AMQP
from kombu.utils.url import maybe_sanitize_url

from onward.ledger.messages import KOMBU_LIST_SUFFIXES

logger = logging.getLogger("onward")

RECONNECT = {"interval_start": 0.25, "interval_step": 0.25, "interval_max": 1}  # kombu's own pauses grow to 30 s
COMPLAINT_SECONDS = 10.0
RESUBSCRIBE_SECONDS = 5.0
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


@cache
def _tolerant(transport: Any) -> Any:
    class Channel(transport.Channel):  # type: ignore[misc]
        _in_poll: Any  # the connection of a pop that is under way
        _subscribe_after = 0.0

        def _brpop_read(self, **options: Any) -> Any:
            try:
                return super()._brpop_read(**options)
            except _MALFORMED as error:
                logger.warning("dropped an item in a queue that is not a message (%s)", type(error).__name__)
                raise Empty from None

        def _sentinel_managed_pool(self, asynchronous: bool = False) -> Any:
            pool = super()._sentinel_managed_pool(asynchronous)
            pool.proxy.sentinel_manager = self.connection.client.sentinels
            return pool

        def _brpop_start(self, *args: Any, **options: Any) -> None:
            if sentinels := self.connection.client.sentinels:
                sentinels.check(self.client.connection)  # if it raises, Celery connects anew
            super()._brpop_start(*args, **options)

        def _queue_bind(self, exchange: str, routing_key: str, pattern: Any, queue: str) -> None:
            if self.typeof(exchange).type != "fanout":
                super()._queue_bind(exchange, routing_key, pattern, queue)
                return
            # Nothing reads a fanout's stored binding. A full server would refuse it, and a killed worker leave it.
            self._fanout_queues[queue] = (exchange, routing_key.replace("#", "*"))
            self._expires.pop(queue, None)

        def _subscribe(self) -> None:
            if time.monotonic() > self._subscribe_after:
                super()._subscribe()

        def _receive(self) -> Any:
            try:
                return super()._receive()
            except self.ResponseError as error:
                if type(error).__name__ != "OutOfMemoryError":
                    raise
                # A full Redis 8 refuses subscriptions. Remote control can wait; the queues cannot.
                self._in_listen, self._subscribe_after = None, time.monotonic() + RESUBSCRIBE_SECONDS
                return False

        def _size(self, queue: str) -> int:
            # kombu counts in a transaction, which a full server refuses.
            with self.conn_or_acquire() as client:
                return sum(client.llen(queue + suffix) for suffix in KOMBU_LIST_SUFFIXES.values())

        def _basic_cancel(self, consumer_tag: str) -> Any:
            cancelled = super()._basic_cancel(consumer_tag)
            if self._in_poll:
                with suppress(*self.connection_errors, self.ResponseError):
                    self._return_pending_pop()
            return cancelled

        def _return_pending_pop(self) -> None:
            """A pop that is under way takes one more message, which nobody here would act on."""
            connection, self._in_poll = self._in_poll, None
            if popped := self.client.parse_response(connection, "BRPOP"):
                self.client.rpush(*popped)

    class Transport(transport):  # type: ignore[misc]
        def _deliver(self, message: Any, queue: str) -> None:
            try:
                super()._deliver(message, queue)
            except _MALFORMED:
                # Else it would count against the prefetch for good.
                for channel in self.channels:
                    if (tag := message["properties"]["delivery_tag"]) in channel.qos._delivered:
                        channel.qos.ack(tag)
                raise

    Transport.Channel = Channel
    return Transport


class Connection(kombu.Connection):  # type: ignore[misc]
    """Uses the tolerant form of whichever Redis transport the URL selects."""

    sentinels: Any = None

    def get_transport_cls(self) -> Any:
        chosen = super().get_transport_cls()
        return chosen if chosen.__module__ == __name__ else _tolerant(chosen)

    def info(self) -> dict[str, Any]:
        """Celery shows this to Flower, and would leave in a socket's password and the sentinels'."""
        info: dict[str, Any] = super().info()
        options = {name: value for name, value in info["transport_options"].items() if name != "sentinel_kwargs"}
        return info | {"hostname": maybe_sanitize_url(info["hostname"]), "transport_options": options}

    def ensure_connection(self, errback: Callable[..., None] | None = None, *args: Any, **options: Any) -> Any:
        """Try often, and complain seldom."""
        complained_at = -math.inf

        def complain(*details: Any) -> None:
            nonlocal complained_at
            if errback and time.monotonic() - complained_at > COMPLAINT_SECONDS:
                complained_at = time.monotonic()
                errback(*details)

        return super().ensure_connection(complain, *args, **(options if len(args) > 1 else RECONNECT | options))


class Messaging(AMQP):  # type: ignore[misc]
    """Celery's messaging layer, on that connection."""

    @cached_property
    def Connection(self) -> type[Connection]:
        """A class for each app, since kombu clones a connection from its class and its URL."""
        sentinels = property(lambda _: self.app.runtime.ledger.address.sentinels)
        return type("Connection", (Connection,), {"sentinels": sentinels})
