"""Checks of a deployment. They use INFO and the app's own keys, so they work where CONFIG is disabled."""

import math
import socket
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Literal

from onward.admin.inner import runtime_of
from onward.app import App
from onward.errors import OnwardError
from onward.ledger import evictions, queues, releases, server
from onward.ledger.ledger import Ledger
from onward.ledger.link import EVICTED
from onward.ledger.memory import read_memory

OLDEST_REDIS = 7
MEMORY_WARNING = 0.8
MEMORY_ERROR = 0.98
FULL_WARNING = 86400
NAMES_SHOWN = 5
_ANNOUNCING = "which should announce them within a second; see its log"


@dataclass(frozen=True)
class Finding:
    """The result of one check. A message that is not "ok" says what to do."""

    name: str
    level: Literal["ok", "warning", "error"]
    message: str


def diagnose(app: App) -> list[Finding]:
    """Check the server, the workers, the queues, the dead letters and the drills. A failure is a finding too."""
    findings: list[Finding] = []
    try:
        for finding in _checks(app):
            findings.append(finding)
    except OnwardError as error:
        findings.append(Finding("redis", "error", str(error)))
    return findings


def health(app: App) -> Finding:
    """Whether this host has a worker, and each of its workers is consuming. One that drains is a warning."""
    host = socket.gethostname()
    try:
        workers = [
            worker for worker in server.live_workers(runtime_of(app).ledger) if worker.name.partition("@")[2] == host
        ]
        announced = releases.announced_workers(runtime_of(app).ledger)
        eviction = _eviction(runtime_of(app).ledger, server.server_info(runtime_of(app).ledger))
    except OnwardError as error:
        return Finding("health", "error", str(error))
    if not workers:
        return Finding("health", "error", f"no worker of app {app.name} on {host} is renewing its lease")
    if stuck := [worker.name for worker in workers if not worker.consuming and not worker.draining]:
        return Finding("health", "error", f"{_some(stuck)} has stopped consuming; restart it")
    if unknown := [worker.name for worker in workers if worker.name not in announced and not worker.draining]:
        return Finding("health", "error", f"Redis lacks the flows and schedules of {_some(unknown)}, {_ANNOUNCING}")
    if consuming := [worker.name for worker in workers if not worker.draining and worker.queues]:
        if eviction.level != "ok":  # no error, since a restart of the worker would not help
            return Finding("health", "warning", f"{_some(consuming)} is consuming, but {eviction.message}")
        return Finding("health", "ok", f"{_some(consuming)} is consuming")
    if idle := [worker.name for worker in workers if not worker.draining]:
        return Finding("health", "warning", f"{_some(idle)} serves no queue, since cancel_consumer took them all")
    return Finding("health", "warning", f"{_some([worker.name for worker in workers])} is draining")


def _checks(app: App) -> Iterator[Finding]:
    ledger = runtime_of(app).ledger
    info = server.server_info(ledger)
    yield _version(ledger, info)
    yield _persistence(info)
    yield _memory(ledger, info)
    if ledger.replicas.minimum or ledger.address.master or int(info.get("connected_slaves", 0)):
        yield _replicas(ledger)
    server.check_access(ledger)
    yield _eviction(ledger, info)
    yield from _workers_and_queues(app)
    yield _dead_letters(app)
    yield _drills(app)


def _some(names: list[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _version(ledger: Ledger, info: dict[str, str]) -> Finding:
    valkey, version = info.get("valkey_version"), info.get("redis_version", "0")
    server = f"{f'Valkey {valkey}' if valkey else f'Redis {version}'} at {ledger.address.label}"
    if int(version.partition(".")[0]) < OLDEST_REDIS:
        return Finding("version", "error", f"{server}; Onward needs Redis {OLDEST_REDIS} or later, or Valkey")
    if info.get("cluster_enabled") == "1":
        return Finding("version", "error", f"{server} is a cluster; name a single server or a Sentinel group")
    if info.get("role") == "slave":
        return Finding("version", "error", f"{server} is a replica; name its master or a Sentinel group")
    return Finding("version", "ok", server)


def _persistence(info: dict[str, str]) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return Finding("persistence", "error", "the last write to disk failed; see the server's log and free space")
    if info.get("aof_enabled") == "1":
        return Finding("persistence", "ok", "the append-only file is on")
    advice = "a crash of Redis loses every run since the last snapshot; set appendonly yes and appendfsync always"
    return Finding("persistence", "warning", f"there is no append-only file, so {advice}")


def _eviction(ledger: Ledger, info: dict[str, str]) -> Finding:
    policy, count = evictions.policy_of(info), int(info.get("evicted_keys") or 0)
    if evictions.has_evicted(ledger, info):
        return Finding("eviction", "error", f"Redis {EVICTED}")
    if policy is None:
        past = f", and it has evicted {count:,} keys since its start" if count else ""
        advice = "make sure that it is noeviction. The first eviction that is noticed stops submits"
        return Finding("eviction", "warning", f"the maxmemory-policy is unknown, since Redis hides it{past}; {advice}")
    if policy != evictions.NO_EVICTION:
        return Finding("eviction", "error", f"maxmemory-policy {policy} may evict runs; set it to noeviction")
    return Finding("eviction", "ok", "no key is ever evicted")


def _memory(ledger: Ledger, info: dict[str, str]) -> Finding:
    if "used_memory" not in info:
        return Finding("memory", "warning", "its use is unknown, since Redis hides it; watch it at the provider")
    used, limit, full_in = astuple(read_memory(ledger, info))
    words = f"{used / 2**20:,.0f} of {limit / 2**20:,.0f} MiB used"
    if not limit:
        words = f"{used / 2**20:,.0f} MiB used, with {'no' if 'maxmemory' in info else 'an unknown'} maxmemory"
    share, is_filling = used / limit if limit else 0, full_in is not None and full_in < FULL_WARNING
    if full_in:
        left = f"{full_in / 3600:.0f} h" if full_in > 7200 else f"{math.ceil(full_in / 60)} min"
        words += f", and full in about {left} at this rate"
    if share < MEMORY_WARNING and not is_filling:
        return Finding("memory", "ok", words)
    advice = "submits are refused at the limit: add memory, shorten retention, or use `onward runs purge`"
    return Finding("memory", "warning" if share < MEMORY_ERROR else "error", f"{words}; {advice}")


def _replicas(ledger: Ledger) -> Finding:
    progress, minimum = ledger.replicas.progress(), ledger.replicas.minimum
    silent = len(progress.silent)
    answering = len(progress.replicas) - silent
    words = f"{answering} in step" + (f" and {silent} silent" if silent else "")
    if minimum == 0:
        return Finding("replicas", "warning", f"{words}, but with ONWARD_MIN_REPLICAS=0 a failover can lose runs")
    if minimum and answering < minimum:
        advice = "start a replica, or lower ONWARD_MIN_REPLICAS"
        return Finding("replicas", "error", f"{words}, and each submit waits for {minimum}; {advice}")
    if silent:
        return Finding("replicas", "warning" if answering else "error", f"{words}; mend or stop the silent ones")
    if not answering:
        return Finding("replicas", "warning", f"{words}, so the master has the only copy; start a replica")
    return Finding("replicas", "ok", f"{words}; submits and writes wait for them")


def _workers_and_queues(app: App) -> Iterator[Finding]:
    workers = server.live_workers(runtime_of(app).ledger)
    if stuck := [worker.name for worker in workers if not worker.consuming and not worker.draining]:
        yield Finding("workers", "error", f"{_some(stuck)} has stopped consuming; restart it")
    elif workers:
        processes = sum(worker.processes for worker in workers)
        yield Finding("workers", "ok", f"{len(workers)} alive, with {processes} processes in all")
    else:
        yield Finding("workers", "warning", "none is running; start one with `onward worker`")

    policy = runtime_of(app).follow_policy()
    served = {queue for worker in workers if not worker.draining for queue in worker.queues}
    used = {queue for plan in app.plans().values() for queue in policy.applied_to(plan).queues}
    if waiting := sorted({one.queue for one in queues.ready_lists(runtime_of(app).ledger)} - served):
        advice = f"start one with `onward worker -Q {','.join(waiting)}`"
        yield Finding("queues", "error", f"work waits on {_some(waiting)}, which no worker serves; {advice}")
    elif idle := sorted(used - served):
        yield Finding("queues", "warning", f"no worker serves {_some(idle)}; work sent there would wait")
    else:
        yield Finding("queues", "ok", "every queue has a worker")


def _dead_letters(app: App) -> Finding:
    if count := sum(group.count for group in app.dead_letters.groups()):
        return Finding("dead letters", "warning", f"{count:,} open; see `onward dlq list`")
    return Finding("dead letters", "ok", "none")


def _drills(app: App) -> Finding:
    if failed := [f"{drill.flow}.{drill.step}" for drill in app.drills.failed()]:
        return Finding("drills", "error", f"the latest drill failed for {_some(failed)}; see `onward drill`")
    return Finding("drills", "ok", "none has failed")
