"""Chords whose join record is the ledger.

Celery counts a chord's parts in its result backend, and hangs if one is lost. For Onward's chords nothing is counted
there: the transition that ends the last branch sends the body.
"""

from functools import cached_property
from typing import Any

from celery.backends.redis import RedisBackend

from onward.ledger.link import TIMEOUT
from onward.ledger.messages import JOIN_TASK


class LedgerBackend(RedisBackend):  # type: ignore[misc]
    """Celery's Redis backend for the app's ordinary tasks, and no backend at all for Onward's chords."""

    @cached_property
    def client(self) -> Any:
        return self.redis.Redis(connection_pool=self.app.runtime.ledger.address.pool(TIMEOUT))

    def on_chord_part_return(self, request: Any, state: str, result: Any, **kwargs: Any) -> None:
        if request.chord["task"] != JOIN_TASK:
            super().on_chord_part_return(request, state, result, **kwargs)
