"""What all of an app's workers go by: layers of policy, pauses and retention."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec

from onward.ledger import records
from onward.ledger.ledger import Ledger

Layer: TypeAlias = dict[str, dict[str, Any]]


@dataclass
class Config:
    """The policy file's settings, the live ones above them, and what is paused."""

    revision: str = ""
    file: Layer = field(default_factory=dict)
    live: Layer = field(default_factory=dict)
    paused: dict[str, bool] = field(default_factory=dict)
    deployed_file: str = ""  # a digest of the file that a worker last brought

    @property
    def overrides(self) -> Layer:
        """Both layers as one."""
        targets = {**self.file, **self.live}
        return {target: {**self.file.get(target, {}), **self.live.get(target, {})} for target in targets}


def read_config(ledger: Ledger) -> Config:
    """The configuration as it stands."""
    revision, deployed, *layers = ledger.ask("HMGET", "config", "revision", "deployed_file", "file", "live", "paused")
    file, live, paused = (msgspec.json.decode(layer or b"{}") for layer in layers)
    return Config((revision or b"").decode(), file, live, paused, (deployed or b"").decode())


def write_config(ledger: Ledger, config: Config, change: Mapping[str, Any], resumed: str | None = None) -> bool:
    """Store a changed configuration, and `change` in its history. False if another change came first."""
    layers = {
        "file": config.file,
        "live": config.live,
        "paused": config.paused,
        "overrides": config.overrides,
    }
    stored = {name: records.to_json(layer).decode() for name, layer in layers.items()}
    errands = {
        "set": stored | {"deployed_file": config.deployed_file},
        "resumed": resumed,
        "history": records.to_json(change).decode(),
    }
    return _configure(ledger, config.revision, errands, confirmed=True)


def write_worker_settings(
    ledger: Ledger, keep_completed: float, keep_other: float, keep_keys: float, letter_job: str | None
) -> None:
    """Store the retention, and the digest of the job that hears of new dead letters."""
    wanted = {"keep_completed": str(int(keep_completed * 1000)), "keep_other": str(int(keep_other * 1000))}
    wanted["keep_keys"] = str(int(keep_keys * 1000))
    if letter_job:
        wanted["letter_job"] = letter_job
    _configure(ledger, "*", {"set": wanted, "unset": [] if letter_job else ["letter_job"]})


def _configure(ledger: Ledger, revision: str, errands: Mapping[str, Any], *, confirmed: bool = False) -> bool:
    return bool(ledger.run("configure", revision, os.urandom(6).hex(), records.pack_set(errands), confirmed=confirmed))


def read_history(ledger: Ledger, limit: int) -> Sequence[tuple[int, dict[str, Any]]]:
    """The latest changes, newest first, each with its time."""
    entries = (entry.partition(b" ") for entry in ledger.ask("LRANGE", "config:history", 0, limit - 1))
    return [(int(at), msgspec.json.decode(change)) for at, _, change in entries]
