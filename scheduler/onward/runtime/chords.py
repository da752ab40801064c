"""A fan-out as a Celery chord whose join record is the ledger.

Celery counts a chord's parts in its result backend, and hangs if one is lost. Here nothing is counted: the
transition that closes the last branch releases the body. The backend's hooks are not a documented contract,
so they are used only in this module, and a contract test covers them.
"""

import logging
from contextlib import suppress
from typing import Any

from celery import Celery, chord, signature, states
from celery.backends.redis import RedisBackend

from onward.flows.errors import UnavailableError
from onward.ledger import holds
from onward.ledger.fleet import KOMBU_PRIORITY, celery_queue
from onward.ledger.ledger import Ledger
from onward.ledger.link import TIMEOUT

logger = logging.getLogger("onward")

WORK, JOIN = "onward.work", "onward.join"


def _delivery(ledger: Ledger, message: str) -> dict[str, Any]:
    queue, priority, _ = message.split(":")
    route = {"queue": celery_queue(ledger.app, queue), "priority": KOMBU_PRIORITY[priority]}
    return {"task_id": message, "retry": False, **route}


def publish_chord(celery: Celery, ledger: Ledger, messages: list[str]) -> None:
    """Publish the headers that the ledger has recorded."""
    headers = [celery.signature(WORK, options=_delivery(ledger, message)) for message in messages]
    try:
        chord(headers, celery.signature(JOIN, immutable=True), app=celery).apply_async()
    except Exception as error:
        _send_plainly(ledger, messages, error)


def _send_plainly(ledger: Ledger, messages: list[str], error: Exception) -> None:
    # The ledger can push where kombu cannot, as on a full server. A message that arrives twice does no harm.
    logger.info("a chord could not be published (%s); its branches go as plain messages", type(error).__name__)
    with suppress(UnavailableError):  # they are recorded, so the sweep sends them once Redis is back
        holds.resend(ledger, messages)


class LedgerBackend(RedisBackend):  # type: ignore[misc]
    """Celery's Redis backend for the app's ordinary tasks, and no backend at all for Onward's chords."""

    _own_group: str | None = None

    @property
    def ledger(self) -> Ledger:
        """The app's ledger."""
        return self.app.onward.ledger  # type: ignore[no-any-return]

    def _get_pool(self, **_: Any) -> Any:
        return self.ledger.address.pool(TIMEOUT)

    def apply_chord(self, header_result_args: Any, body: Any, **kwargs: Any) -> None:
        if body["task"] == JOIN:
            self._own_group = header_result_args[0]  # Celery keeps a backend for each thread
        else:
            super().apply_chord(header_result_args, body, **kwargs)

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        if group_id != self._own_group:
            super().set_chord_size(group_id, chord_size)

    def on_task_call(self, producer: Any, task_id: str) -> None:
        if task_id.count(":") != 2:  # the id of one of Onward's messages, whose result nobody awaits
            super().on_task_call(producer, task_id)

    def on_chord_part_return(self, request: Any, state: str, result: Any, **kwargs: Any) -> None:
        if request.chord["task"] != JOIN:
            super().on_chord_part_return(request, state, result, **kwargs)
        elif state == states.SUCCESS and result:
            try:
                signature(request.chord, app=self.app).apply_async(**_delivery(self.ledger, result))
            except Exception as error:
                _send_plainly(self.ledger, [result], error)
