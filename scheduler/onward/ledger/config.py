"""What all of an app's workers go by: layers of policy, and pauses."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec

from onward.ledger import records
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger

Layer: TypeAlias = dict[str, dict[str, Any]]
_MAPS = ("file", "live", "paused", "deployed")


@dataclass
class Config:
    """The policy file's settings, the live ones above them, and what is paused."""

    revision: str = ""
    file: Layer = field(default_factory=dict)
    live: Layer = field(default_factory=dict)
    paused: dict[str, bool] = field(default_factory=dict)
    # By flow: the digest of the policy file that a release last brought, and when that release was first seen.
    deployed: dict[str, tuple[str, int]] = field(default_factory=dict)
    releases: set[int] = field(default_factory=set)  # when each of those in force was first seen

    @property
    def overrides(self) -> Layer:
        """Both layers as one."""
        targets = {**self.file, **self.live}
        return {target: {**self.file.get(target, {}), **self.live.get(target, {})} for target in targets}


def read_config(ledger: Ledger) -> Config:
    """The configuration as it stands."""
    revision, releases, *maps = ledger.ask("HMGET", Key.CONFIG, "revision", "releases", *_MAPS)
    file, live, paused, deployed = (msgspec.json.decode(stored or b"{}") for stored in maps)
    return Config((revision or b"").decode(), file, live, paused, deployed, set(msgspec.json.decode(releases or b"[]")))


def write_config(ledger: Ledger, config: Config, history: Mapping[str, Any], resumed: str | None = None) -> bool:
    """Store a changed configuration, with an entry for its history. False if another change came first."""
    change = records.pack_set(change_of(config, history) | {"resumed": resumed})
    return bool(ledger.run("configure", config.revision, os.urandom(6).hex(), change, confirmed=True))


def change_of(config: Config, history: Mapping[str, Any] | None) -> dict[str, Any]:
    """A configuration as the scripts take it."""
    stored = {name: records.to_json(getattr(config, name)).decode() for name in (*_MAPS, "overrides", "releases")}
    return {"set": stored, "history": history and records.to_json(history).decode()}


def read_history(ledger: Ledger, limit: int) -> Sequence[tuple[int, dict[str, Any]]]:
    """The latest changes, newest first, each with its time."""
    entries = (entry.partition(b" ") for entry in ledger.ask("LRANGE", Key.CONFIG_HISTORY, 0, limit - 1))
    return [(int(at), msgspec.json.decode(change)) for at, _, change in entries]
