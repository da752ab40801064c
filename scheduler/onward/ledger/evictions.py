"""Watching a server that may evict keys without saying so."""

from collections.abc import Mapping

from onward.ledger import records
from onward.ledger.ledger import Ledger

NO_EVICTION = "noeviction"


def policy_of(info: Mapping[str, str]) -> str | None:
    """The server's maxmemory-policy, or `None` if it hides it."""
    return info.get("maxmemory_policy") or None


def watch(ledger: Ledger, info: Mapping[str, str], *, samples: bool = False, resumes: bool = False) -> bool:
    """See to it that an eviction is noticed, and give whether one was.

    `samples` keeps the memory in use, and `resumes` forgets an eviction.
    """
    ledger.may_evict = policy_of(info) != NO_EVICTION
    used = int(info.get("used_memory", 0)) if samples else 0
    return _report(ledger, info, keeps=True, may_evict=ledger.may_evict, resumes=resumes, used=used)


def has_evicted(ledger: Ledger, info: Mapping[str, str]) -> bool:
    """Whether an eviction was noticed, now or earlier. Submits are refused from then on."""
    return _report(ledger, info)


def _report(ledger: Ledger, info: Mapping[str, str], **wishes: int) -> bool:
    seen: dict[str, object] = {name: value for name, value in wishes.items() if value}
    if (count := info.get("evicted_keys", "")).isdigit():
        seen |= {"evicted_keys": int(count), "server": info.get("run_id", "")}
    return bool(ledger.run("watch_server", records.pack(seen)))
