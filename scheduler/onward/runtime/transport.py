"""kombu's Redis transport, made to survive an item in a queue that is not a message."""

import logging
from functools import cache
from queue import Empty
from typing import Any

import kombu
from celery.app.amqp import AMQP

logger = logging.getLogger("onward")


@cache
def _tolerant(transport: Any) -> Any:
    class Channel(transport.Channel):  # type: ignore[misc]
        def _brpop_read(self, **options: Any) -> Any:
            try:
                return super()._brpop_read(**options)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                logger.warning("dropped an item in a queue that is not a message (%s)", type(error).__name__)
                raise Empty from None

    return type(transport.__name__, (transport,), {"Channel": Channel})


class Connection(kombu.Connection):  # type: ignore[misc]
    """Uses the tolerant form of whichever Redis transport the URL selects."""

    def get_transport_cls(self) -> Any:
        return _tolerant(super().get_transport_cls())


class Messaging(AMQP):  # type: ignore[misc]
    """Celery's messaging layer, on that connection."""

    Connection = Connection
