"""What the test kit does in the place of Redis's clock and of Celery's consumer."""

import json
from collections.abc import Sequence

from onward.ledger import queues
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger


def set_time(ledger: Ledger, now: int) -> None:
    """Set the clock of a ledger that was made with `virtual_time`, in ms."""
    ledger.ask("SET", Key.VIRTUAL_TIME, now)


def pop_message(ledger: Ledger, served: Sequence[str]) -> list[str] | None:
    """The arguments of the message that a worker of these queues would be given next."""
    by_priority = zip(*(queues.message_lists(ledger.app, queue) for queue in served), strict=True)
    keys = [key for level in by_priority for key in level]
    popped = ledger.link.call(("LMPOP", len(keys), *keys, "RIGHT"))
    return popped and json.loads(json.loads(popped[1][0])["body"])[0]  # type: ignore[no-any-return]
