"""Looking at the ready lists."""

from collections.abc import Iterable
from dataclasses import dataclass

from onward.ledger import messages
from onward.ledger.keys import Key, ListKind, RunKey
from onward.ledger.ledger import Ledger

_PAGE = 1000


@dataclass(frozen=True)
class ReadyList:
    """One ready list that has entries."""

    queue: str
    priority: str
    kind: ListKind

    @classmethod
    def named(cls, name: str) -> "ReadyList":
        """From "queue:priority" and the kind's suffix."""
        queue, priority, *kind = name.split(":")
        return cls(queue, priority, ListKind(":".join(("", *kind))))

    @property
    def has_suspects(self) -> bool:
        """Whether its entries wait for a process apart."""
        return self.kind is ListKind.SUSPECTS

    @property
    def key(self) -> str:
        """Its key, without the app's prefix."""
        return f"{Key.READY_LIST}{self.queue}:{self.priority}{self.kind}"


def ready_lists(ledger: Ledger) -> list[ReadyList]:
    """Every ready list that has entries."""
    return [ReadyList.named(name.decode()) for name in ledger.ask("ZRANGE", Key.READY_LISTS, 0, -1)]


def oldest_time(ledger: Ledger, lists: Iterable[ReadyList]) -> int | None:
    """Since when the longest wait in these lists has lasted, in ms."""
    firsts = (ledger.ask("LINDEX", one.key, 0) for one in lists)
    return min((int(entry.split()[0]) for entry in firsts if entry), default=None)


def depth(ledger: Ledger, ready: ReadyList) -> int:
    """The steps and items that wait in a list. A map counts with all the items that it has yet to hand out."""
    length: int = ledger.ask("LLEN", ready.key)
    if ready.kind is not ListKind.MAPS:
        return length
    items = 0
    for first in range(0, length, _PAGE):
        refs = [entry.decode().split()[1] for entry in ledger.ask("LRANGE", ready.key, first, first + _PAGE - 1)]
        keys = [ledger.prefix + Key.RUN + ref.replace("|", RunKey.WAITING_ITEMS) for ref in refs]
        items += sum(ledger.link.call_many([("LLEN", key) for key in keys])) if keys else 0
    return items


def message_lists(app: str, queue: str) -> list[str]:
    """The keys of a queue's Celery messages, in the order in which a worker is given them."""
    return [messages.celery_queue(app, queue) + suffix for suffix in messages.KOMBU_LIST_SUFFIXES.values()]


def count_messages(ledger: Ledger, queue: str) -> int:
    """How many Celery messages wait in a queue."""
    return sum(ledger.link.call_many([("LLEN", key) for key in message_lists(ledger.app, queue)]))


def drop_messages(ledger: Ledger, queue: str) -> None:
    """Drop Onward's own messages from a queue that has no worker, once it has no ready work either."""
    ledger.run("drop_messages", queue)
