"""What the test kit does in the place of Redis's clock and of Celery's consumer."""

import json

from onward.flows.names import MAX_SECONDS
from onward.ledger import fleet
from onward.ledger.ledger import Ledger


def set_time(ledger: Ledger, now: int) -> None:
    """Set the clock of a ledger that was made with `virtual_time`, in ms."""
    ledger.ask("SET", "now", now)


def grant_lasting_lease(ledger: Ledger, worker: str, now: int) -> None:
    """A lease that neither clock outruns."""
    ledger.ask("ZADD", "leases", now + MAX_SECONDS * 1000, worker)


def pop_message(ledger: Ledger) -> str | None:
    """The id of the message that a worker of all queues would be given next."""
    for lane in sorted(fleet.lanes(ledger), key=lambda lane: (fleet.KOMBU_PRIORITY[lane.priority], lane.oldest)):
        if message := ledger.link.call(("RPOP", lane.kombu_list(ledger.app))):
            return str(json.loads(message)["headers"]["id"])
    return None
