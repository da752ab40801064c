"""Watching a server that may evict keys without saying so."""

from collections.abc import Mapping
from typing import TypeAlias

from onward.ledger import records
from onward.ledger.ledger import Ledger

NO_EVICTION = "noeviction"
ServerReport: TypeAlias = dict[str, int | str]


def policy_of(info: Mapping[str, str]) -> str | None:
    """The server's maxmemory-policy, or `None` if it hides it."""
    return info.get("maxmemory_policy") or None


def watch(ledger: Ledger, info: Mapping[str, str], *, resumes: bool = False) -> None:
    """See to it that an eviction is noticed. `resumes` forgets one that was."""
    ledger.run("watch_server", records.pack(_watching(ledger, info) | {"resumes": resumes}))


def report_of_worker(ledger: Ledger, info: Mapping[str, str]) -> ServerReport:
    """For a heartbeat: it does what `watch` does, and leaves a sample of the memory in use."""
    return _watching(ledger, info) | {"used": int(info.get("used_memory", 0))}


def has_evicted(ledger: Ledger, info: Mapping[str, str]) -> bool:
    """Whether an eviction was noticed, now or earlier. Submits are refused from then on."""
    return bool(ledger.run("watch_server", records.pack(_count(info))))


def _watching(ledger: Ledger, info: Mapping[str, str]) -> ServerReport:
    ledger.may_evict = policy_of(info) != NO_EVICTION
    return _count(info) | {"keeps": True, "may_evict": ledger.may_evict}


def _count(info: Mapping[str, str]) -> ServerReport:
    count = info.get("evicted_keys", "")
    return {"evicted_keys": int(count), "server": info.get("run_id", "")} if count.isdigit() else {}
