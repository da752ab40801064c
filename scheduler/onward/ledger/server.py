"""Looking at the server and the workers."""

import msgspec

from onward.errors import ConfigError
from onward.ledger import evictions
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.workers import WorkerInfo


def server_info(ledger: Ledger) -> dict[str, str]:
    """What INFO says. Managed servers allow it where they refuse CONFIG."""
    lines = ledger.link.call(("INFO",)).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def check_server(ledger: Ledger, *, resumes: bool = False) -> None:
    """Refuse a server that could lose accepted runs by design, and watch one that does not say."""
    info = server_info(ledger)
    if (policy := evictions.policy_of(info)) not in (None, evictions.NO_EVICTION):
        raise ConfigError(
            f"Redis at {ledger.address.label} has maxmemory-policy {policy}, which may evict runs; set it to noeviction"
        )
    if info.get("cluster_enabled") == "1":
        raise ConfigError("Celery cannot use Redis Cluster; name a single server or a Sentinel group")
    if resumes or not policy:
        evictions.watch(ledger, info, resumes=resumes)


def check_access(ledger: Ledger) -> None:
    """Raises `ConfigError` if this user may not run the scripts, or a newer Onward has written the app's data."""
    ledger.run("check_format")


def server_time(ledger: Ledger) -> int:
    """Redis's clock, in ms."""
    whole, micros = ledger.link.call(("TIME",))
    return int(whole) * 1000 + int(micros) // 1000


def live_workers(ledger: Ledger) -> list[WorkerInfo]:
    """The workers whose lease is running."""
    leased = set(ledger.ask("ZRANGE", Key.LEASES, server_time(ledger), "+inf", "BYSCORE"))
    workers = [msgspec.json.decode(stored, type=WorkerInfo) for stored in ledger.ask("HVALS", Key.WORKERS)]
    return sorted((worker for worker in workers if worker.name.encode() in leased), key=lambda worker: worker.name)


def publish(ledger: Ledger, channel: str, message: str) -> None:
    """Publish to whoever listens."""
    ledger.link.call(("PUBLISH", channel, message))
