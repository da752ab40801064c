"""Looking at the server, the workers and the queues."""

from dataclasses import dataclass

import msgspec

from onward.flows.errors import ConfigError
from onward.ledger.holds import WorkerInfo
from onward.ledger.ledger import Ledger

KOMBU_PRIORITY = {"high": 0, "normal": 3, "low": 6}
_KOMBU_SEPARATOR = "\x06\x16"


def celery_queue(app: str, queue: str) -> str:
    """A queue's name in Celery."""
    return f"{app}:queue:{queue}"


def server_info(ledger: Ledger) -> dict[str, str]:
    """What INFO says. Managed servers allow it where they refuse CONFIG."""
    lines = ledger.link.call(("INFO",)).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def may_evict(info: dict[str, str]) -> bool:
    """Whether the server may drop keys to make room."""
    return info.get("maxmemory_policy", "noeviction") != "noeviction"


def check_server(ledger: Ledger) -> None:
    """Refuse a server that could lose accepted runs by design."""
    info = server_info(ledger)
    if may_evict(info):
        raise ConfigError(
            f"Redis at {ledger.address.label} has maxmemory-policy {info['maxmemory_policy']}, "
            f"which may evict runs; set it to noeviction"
        )
    if info.get("cluster_enabled") == "1":
        raise ConfigError("Celery cannot use Redis Cluster; name a single server or a Sentinel group")


def check_access(ledger: Ledger) -> None:
    """Raises `ConfigError` if this user may not run the scripts, or a newer Onward has written the app's data."""
    ledger.run("resend")  # of no messages: every transition checks the format first


def server_time(ledger: Ledger) -> int:
    """Redis's clock, in ms."""
    whole, micros = ledger.link.call(("TIME",))
    return int(whole) * 1000 + int(micros) // 1000


def live_workers(ledger: Ledger) -> list[WorkerInfo]:
    """The workers whose lease is running."""
    leased = set(ledger.ask("ZRANGE", "leases", server_time(ledger), "+inf", "BYSCORE"))
    workers = [msgspec.json.decode(stored, type=WorkerInfo) for stored in ledger.ask("HVALS", "workers")]
    return sorted((worker for worker in workers if worker.name.encode() in leased), key=lambda worker: worker.name)


@dataclass
class Lane:
    """The unclaimed messages of one queue at one priority."""

    queue: str
    priority: str
    messages: int
    oldest: int  # its stamp in ms

    def kombu_list(self, app: str) -> str:
        """The key of the list that holds the messages."""
        level = KOMBU_PRIORITY[self.priority]
        return celery_queue(app, self.queue) + (f"{_KOMBU_SEPARATOR}{level}" if level else "")


def lanes(ledger: Ledger) -> list[Lane]:
    """Every lane that has unclaimed messages."""
    found = []
    for lane in sorted(name.decode() for name in ledger.ask("SMEMBERS", "lanes")):
        sent = f"{ledger.prefix}sent:{lane}"
        count, oldest = ledger.link.call_many([("ZCARD", sent), ("ZRANGE", sent, 0, 0, "WITHSCORES")])
        if oldest:
            queue, _, priority = lane.partition(":")
            found.append(Lane(queue, priority, count, int(float(oldest[1]))))
    return found


def messages_before(ledger: Ledger, lane: Lane, stamp: int, limit: int) -> list[str]:
    """The ids of a lane's unclaimed messages that are older than `stamp`."""
    key = f"sent:{lane.queue}:{lane.priority}"
    return [message.decode() for message in ledger.ask("ZRANGE", key, "-inf", stamp, "BYSCORE", "LIMIT", 0, limit)]


def trim(ledger: Ledger, lane: Lane) -> None:
    """Drop claimed messages from the front of a lane that no worker pops."""
    ledger.run("trim", f"{lane.queue}:{lane.priority}")


def publish(ledger: Ledger, channel: str, message: str) -> None:
    """Publish to whoever listens."""
    ledger.link.call(("PUBLISH", channel, message))
