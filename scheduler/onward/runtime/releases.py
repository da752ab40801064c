"""Which release decides: the newest that has a live worker.

That is settled flow by flow, so that workers with different flows can share an app's name. A release is as new as the
time when it was first seen, so the restart of an old worker changes nothing.
"""

import logging
from collections.abc import Sequence
from typing import Any

from msgspec.structs import astuple

from onward.ledger import releases, schedules, server
from onward.ledger.config import Config, Layer, read_config
from onward.ledger.releases import Release, Retention
from onward.runtime.app_runtime import AppRuntime

logger = logging.getLogger("onward")

LETTER_JOB, DRILL_JOB = "on_dead_letter", "scheduled_drill"  # Onward's own, which unrelated releases may share


class Announcer:
    """Keeps one worker's release known to the ledger, and acts when the live releases change."""

    def __init__(self, runtime: AppRuntime, worker: str, release: Release) -> None:
        self._runtime, self._worker, self._release = runtime, worker, release

    def announce(self) -> None:
        """At the start, and whenever the ledger has forgotten this worker."""
        for graph in self._runtime.catalog.graphs.values():
            self._runtime.ledger.register(graph.plan)
        releases.announce(self._runtime.ledger, self._worker, self._release)

    def follow(self) -> None:
        """Put in force what the live releases call for, unless another worker has."""
        while True:
            changes, live = releases.read_live(self._runtime.ledger)
            if not (changes and live) or _put_in_force(self._runtime, changes, live):
                return


def announce_without_worker(runtime: AppRuntime, release: Release) -> None:
    """Register the flows. The release decides only if no worker is live, and never about schedules."""
    for graph in runtime.catalog.graphs.values():
        runtime.ledger.register(graph.plan)
    while True:
        changes, live = releases.read_live(runtime.ledger)
        if live or _put_in_force(runtime, changes, [release], has_workers=False):
            return


def combined(live: Sequence[Release]) -> Release:
    """What some releases, oldest first, call for together. The policy file is left out."""
    flows: dict[str, str] = {}
    specs: dict[str, schedules.Spec] = {}
    leading: list[Release] = []  # those that share no flow with a newer one
    for release in live:
        own = release.flows.keys() - {LETTER_JOB, DRILL_JOB}
        flows |= release.flows
        specs = {name: spec for name, spec in specs.items() if _flow_of(spec.target) not in release.flows}
        specs |= {spec.name: spec for spec in release.schedules}
        leading = [*(other for other in leading if own.isdisjoint(other.flows)), release]
    retention = Retention(*map(max, zip(*(astuple(one.retention) for one in leading), strict=True)))
    letter_job = next((one.letter_job for one in reversed(leading) if one.letter_job), None)
    return Release(flows, list(specs.values()), retention, letter_job)


def _put_in_force(runtime: AppRuntime, changes: bytes, live: Sequence[Release], has_workers: bool = True) -> bool:
    ledger, wanted = runtime.ledger, combined(live)
    config, before = read_config(ledger), releases.read_retention(ledger)
    history = _deploy_policy(config, live)
    # A deletion cannot be taken back, and the workers of the release that has gone may only be restarting.
    is_shorter = before and any(new < old for new, old in zip(astuple(wanted.retention), astuple(before), strict=True))
    has_gone = has_workers and not config.releases.issubset(one.first_seen for one in live)
    is_superseded = live[-1].first_seen > max(config.releases, default=0)
    spares = is_shorter and has_gone and not is_superseded
    spare_until = server.server_time(ledger) + int(runtime.settings.grace * 1000) if spares else None
    config.releases = {one.first_seen for one in live}
    specs = wanted.schedules if has_workers else None
    removed = releases.put_in_force(ledger, changes, config, history, wanted, schedules=specs, spare_until=spare_until)
    for name in removed or ():
        logger.warning("the schedule %s is removed, since the newest live release does not declare it", name)
    if specs:
        schedules.arm(ledger)
    return removed is not None


def _deploy_policy(config: Config, live: Sequence[Release]) -> dict[str, Any] | None:
    """Give each flow its part of the newest file, and say what changed.

    A file is applied once, so that a restart does not undo an operator's `apply`. A release with no file leaves the
    one in force, unless that came with a newer release which has gone.
    """
    deciders = {flow: one for one in live for flow in one.flows}
    deciders |= {_flow_of(target): one for one in live for target in one.policy}
    deciders |= {flow: one for one in live if one.policy_digest for flow in one.flows}
    names: set[str] = set()
    settings: Layer = {}
    for flow, release in deciders.items():
        deployed, seen = config.deployed.get(flow, ("", 0))
        if release.policy_digest == deployed or not (release.policy_digest or 0 < release.first_seen < seen):
            continue
        part = {target: values for target, values in release.policy.items() if _flow_of(target) == flow}
        config.file = {target: values for target, values in config.file.items() if _flow_of(target) != flow} | part
        config.deployed[flow] = (release.policy_digest, release.first_seen)
        names.add(release.policy_name or "no file")
        settings |= part
    return {"action": f"apply {', '.join(sorted(names))}", "by": "a release", "settings": settings} if names else None


def _flow_of(target: str) -> str:
    return target.partition(".")[0]
