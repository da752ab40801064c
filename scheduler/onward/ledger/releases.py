"""Releases as they are stored: what each live worker has announced, and putting it in force."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from onward.ledger import records
from onward.ledger.config import Config, Layer, change_of
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.schedules import Spec

START_MS = 15_000  # a worker counts as live for so long before its first heartbeat


class Retention(Struct):
    """How long things are kept after a run's end, in ms."""

    keep_completed: int
    keep_other: int
    keep_keys: int


class Release(Struct):
    """All that a worker announces. Workers that announce the same have the same release, whatever their queues."""

    flows: dict[str, str]  # the digest of each
    schedules: list[Spec]
    retention: Retention
    letter_job: str | None = None
    policy_name: str = ""
    policy_digest: str = ""  # of the file as it is written, or empty without one
    policy: Layer = {}  # as it was checked, which depends on the other flows that Redis knew then
    first_seen: int = 0


def digest_of(value: object) -> str:
    """The same for equal values, in whatever order their mappings were filled."""
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()


def announce(ledger: Ledger, worker: str, release: Release) -> None:
    """Say that a worker has this release, and note in it when it was first seen."""
    digest, seen = digest_of(msgspec.structs.replace(release, policy={}, first_seen=0)), release.first_seen or b""
    release.first_seen = ledger.run("announce", worker, START_MS, digest, records.to_json(release), seen)


def read_live(ledger: Ledger) -> tuple[bytes, list[Release]]:
    """The count of changes that are not in force yet, which is empty for none; and the live releases, oldest first."""
    changes, *found = ledger.run("read_releases")
    read = msgspec.json.Decoder(Release).decode
    return changes, [msgspec.structs.replace(read(stored), first_seen=seen) for seen, stored in sorted(found)]


def announced_workers(ledger: Ledger) -> set[str]:
    """The workers whose release is known. There are none until some release is in force."""
    in_force = ledger.ask("HEXISTS", Key.CONFIG, "keep_completed")
    return {name.decode() for name in ledger.ask("HKEYS", Key.WORKER_RELEASES)} if in_force else set()


def put_in_force(
    ledger: Ledger,
    changes: bytes,
    config: Config,
    history: Mapping[str, Any] | None,
    wanted: Release,
    *,
    schedules: Sequence[Spec] | None,
    spare_until: int | None,
) -> list[str] | None:
    """Gives the names of the schedules that it removed, or `None` if another change came first.

    Nothing expires before `spare_until`.
    """
    change = change_of(config, history)
    settings = msgspec.structs.asdict(wanted.retention) | {"letter_job": wanted.letter_job, "spare_until": spare_until}
    change["set"] |= {name: str(value) for name, value in settings.items() if value is not None}
    change["unset"] = [] if wanted.letter_job else ["letter_job"]
    packed = (
        records.pack_set(change),
        records.pack(wanted.flows),
        b"" if schedules is None else records.pack(schedules),
    )
    removed = ledger.run("apply_releases", config.revision, changes, os.urandom(6).hex(), *packed)
    return None if removed is None else [name.decode() for name in removed]


def read_retention(ledger: Ledger) -> Retention | None:
    """The retention in force, if any release has set one."""
    stored = ledger.ask("HMGET", Key.CONFIG, *Retention.__struct_fields__)
    return Retention(*map(int, stored)) if all(stored) else None
