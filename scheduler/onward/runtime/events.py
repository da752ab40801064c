"""Celery events for Flower: one task an attempt, sent in batches, and only while somebody listens."""

import base64
import contextlib
import os
import threading
import time
from collections import deque
from typing import Any

from onward.coordinator.state import Move, Phase
from onward.errors import OnwardError
from onward.flows.plan import RUN
from onward.ledger.attempts import Work
from onward.ledger.ledger import Ledger
from onward.ledger.records import to_json
from onward.ledger.server import publish
from onward.outcomes import Failure
from onward.runtime.attempt import Attempt
from onward.runtime.attempt_context import attempt_id
from onward.runtime.slots import Slot

BATCH_SECONDS = 0.1
MAX_WAITING = 100_000


def event_exchange(app: str) -> str:
    """Each app has its own, so that apps which share a Redis do not see each other's events."""
    return f"{app}:celeryev"


def event_message(ledger: Ledger, events: list[dict[str, Any]]) -> tuple[str, str]:
    """The channel and the message for a batch, as kombu would publish it."""
    exchange = event_exchange(ledger.app)
    envelope = {
        "body": base64.b64encode(to_json(events)).decode(),
        "content-encoding": "utf-8",
        "content-type": "application/json",
        "headers": {},
        "properties": {
            "body_encoding": "base64",
            "delivery_tag": os.urandom(8).hex(),
            "delivery_info": {"exchange": exchange, "routing_key": "task.multi"},
        },
    }
    return f"/{ledger.address.db}.{exchange}/task.multi", to_json(envelope).decode()


def _event(kind: str, work: Work, at: float, **fields: Any) -> dict[str, Any]:
    uuid = attempt_id(work.ref, work.state.logged)
    return {"type": f"task-{kind}", "uuid": uuid, "hostname": work.state.worker, "timestamp": at, **fields}


def shown_arguments(work: Work) -> dict[str, object]:
    """Flower searches `kwargs` if it reads as a dict, which makes `kwargs:run_id=...` work. It holds no value."""
    kwargs: dict[str, object] = {"run_id": work.run_id}
    if work.item is not None:
        kwargs["item"] = work.item
    if work.state.role != RUN:
        kwargs["role"] = work.state.role
    return kwargs


def start_events(work: Work, name: str, number: int, at: float) -> list[dict[str, Any]]:
    """An attempt has begun."""
    kwargs = repr(shown_arguments(work))
    received = _event("received", work, at, name=name, args="()", kwargs=kwargs, retries=number - 1)
    return [received | {"root_id": work.run_id}, _event("started", work, at)]


def end_event(work: Work, move: Move | None, failure: Failure | None, runtime: float, at: float) -> dict[str, Any]:
    """How an attempt ended. With no move, it was stopped."""
    if move is None:
        return _event("revoked", work, at, terminated=True, runtime=runtime)
    if failure is None and not move.state.closed and move.state.logged == work.state.logged:
        # It waits for child runs and goes on under the same id. Any other state would stick to that id.
        return _event("retried", work, at, result=move.state.reason, runtime=runtime)
    if failure is None:
        return _event("succeeded", work, at, result=move.words or "succeeded", runtime=runtime)
    again = move.state.role == work.state.role and move.state.phase in (Phase.READY, Phase.DELAYED)
    details = {"exception": str(failure), "traceback": failure.traceback, "runtime": runtime}
    return _event("retried" if again else "failed", work, at, **details)


class Events:
    """Events are for looking at. They are dropped when Redis is away, since the ledger has the truth."""

    def __init__(self, ledger: Ledger, slot: Slot) -> None:
        self._ledger, self._slot = ledger, slot
        self._waiting: deque[dict[str, Any]] = deque(maxlen=MAX_WAITING)
        self._sender = threading.Thread(target=self._send_forever, name="onward-events", daemon=True)
        self._starting = threading.Lock()

    def calling(self, attempt: Attempt) -> None:
        """Report that the handler is about to be called."""
        if self._slot.listening:
            attempt.announced = True
            self._waiting.extend(start_events(attempt.work, attempt.label, attempt.attempt, time.time()))
            if self._starting.acquire(blocking=False):
                self._sender.start()

    def ended(self, attempt: Attempt) -> None:
        """The attempt is over."""
        if attempt.announced:
            move = None if attempt.cancelled else attempt.move
            runtime = time.monotonic() - attempt.began
            self._waiting.append(end_event(attempt.work, move, attempt.error, runtime, time.time()))

    def flush(self) -> None:
        """Send what is waiting."""
        with contextlib.suppress(OnwardError, IndexError):
            while self._waiting:
                batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), 1000))]
                publish(self._ledger, *event_message(self._ledger, batch))

    def _send_forever(self) -> None:
        while True:
            time.sleep(BATCH_SECONDS)
            self.flush()
