"""An app's schedules: declaring and deploying them, and what an operator can do to them."""

import builtins
import logging
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from onward.client.client import Client
from onward.client.declaring import Declarations
from onward.client.operating import stored_input
from onward.client.policy import DEFAULT_FILE
from onward.client.report import moment
from onward.client.run import Run, find_run
from onward.errors import DefinitionError, InputError, NotFoundError
from onward.flows.names import checked_name, nearest
from onward.flows.timetable import Timetable, declare
from onward.ledger import schedules
from onward.ledger.schedules import Spec, Stored

logger = logging.getLogger("onward")

FILE_NAME = "schedules.toml"


@dataclass(frozen=True)
class Schedule:
    """One schedule and how it stands. `kind` is "run" or "drill", and `source` is "code" or "file".

    `fired` counts the runs that it started, and `skipped` the ticks that it dropped for overlap or lateness.
    """

    name: str
    kind: str
    target: str
    cron: str | None
    zone: str | None
    every: float | None
    overlap: str
    missed: str
    source: str
    paused: bool
    next_at: datetime | None
    last_at: datetime | None
    last_run_id: str | None
    fired: int
    skipped: int

    @property
    def when(self) -> str:
        """The timing in a few words: "30 6 * * * Europe/Berlin" or "every 300 s"."""
        return f"{self.cron} {self.zone}" if self.cron else f"every {self.every:.12g} s"


class ScheduleKind(Protocol):
    """Schedules that start something other than a run of their target."""

    def add(self, timetable: Timetable) -> None:
        """Take a declaration."""

    def tick(self, timetable: Timetable) -> tuple[str, object]:
        """Check the schedule, and give the job that each tick starts and its input."""


class Schedules:
    """An app's schedules: `app.schedules`. Listing, pausing and triggering need none of the workers' code."""

    def __init__(self, client: Client, kinds: Mapping[str, ScheduleKind]) -> None:
        self._client, self._runtime, self._kinds = client, client.runtime, kinds
        self._declared: dict[str, Timetable] = {}
        self._declarations = Declarations(client.runtime)

    def list(self) -> builtins.list[Schedule]:
        """The schedules in force, by name."""
        return [_describe(stored) for stored in schedules.read_all(self._runtime.ledger)]

    def get(self, name: str) -> Schedule:
        """One schedule. Raises `NotFoundError`."""
        for schedule in self.list():
            if schedule.name == name:
                return schedule
        raise self._unknown(name)

    def pause(self, name: str) -> None:
        """Fire no more ticks until `resume`, whatever is deployed meanwhile. Runs that have started go on."""
        if not (name.isprintable() and schedules.set_paused(self._runtime.ledger, name, True)):
            raise self._unknown(name)

    def resume(self, name: str) -> None:
        """Go on with the next tick. Those of the pause are not made up for."""
        if not (name.isprintable() and schedules.set_paused(self._runtime.ledger, name, False)):
            raise self._unknown(name)
        schedules.arm(self._runtime.ledger)

    def trigger(self, name: str) -> Run[Any]:
        """Start a run now, even during a pause or beside the last run. The next tick stays as it is."""
        run_id = name.isprintable() and schedules.trigger(self._runtime.ledger, name)
        if not run_id:
            raise self._unknown(name)
        return find_run(self._client, run_id)

    def declare(self, timetable: Timetable) -> None:
        """Take a declaration from `app.schedule`, unless no worker can see it."""
        self._declarations.admit(timetable)
        self.add(timetable)

    def add(self, timetable: Timetable) -> None:
        """Take a declaration from the code or the file."""
        if self._declared.setdefault(timetable.name, timetable) is not timetable:
            raise DefinitionError(f"app {self._client.name!r} has two schedules named {timetable.name!r}; rename one")
        if kind := self._kinds.get(timetable.kind):
            kind.add(timetable)

    def read_file(self) -> None:
        """As a worker starts: add the schedules of the file beside the policy file, unless it names another app."""
        path = (self._runtime.settings.policy_file or DEFAULT_FILE).with_name(FILE_NAME)
        if not path.exists():
            return
        try:
            document = tomllib.loads(path.read_text("utf-8-sig"))
            if isinstance(document.get("app"), str) and not self._is_this_app(owner := document.pop("app")):
                logger.warning("%s is for the app %r, so %r passes it over", path, owner, self._client.name)
                return
            for name, table in document.items():
                if not isinstance(table, dict):
                    raise DefinitionError(f"{name} stands outside a table; put it under a name, as in [nightly]")
                self.add(declare(name, table, "file"))
        except UnicodeError:
            raise DefinitionError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except (OSError, tomllib.TOMLDecodeError, DefinitionError) as error:
            raise DefinitionError(f"{path}: {getattr(error, 'strerror', error)}") from None

    def check(self) -> None:
        """Refuse a declared schedule whose flow or job is unknown, or whose input does not fit it."""
        for timetable in self._declared.values():
            if timetable.kind not in self._kinds:
                self._spec(timetable)

    def compile(self) -> builtins.list[Spec]:
        """As a worker starts: every declared schedule, checked and in its stored form. No more can be declared."""
        self._declarations.close()
        return [self._spec(timetable) for timetable in self._declared.values()]

    def tend(self) -> None:
        """A worker's chore: give cron schedules their next tick."""
        schedules.arm(self._runtime.ledger)

    def _is_this_app(self, name: str) -> bool:
        """A slip in the name is refused, since passing the file over would remove its schedules."""
        own = self._client.name
        if checked_name(name, "an app") != own and unicodedata.normalize("NFKC", name).casefold() == own.casefold():
            raise DefinitionError(f"app is {name!r}, and this app is spelled {own!r}")
        return name == own

    def _spec(self, timetable: Timetable) -> Spec:
        client, graphs = self._client, self._runtime.catalog.graphs
        flow, value, kind = timetable.target, timetable.input, self._kinds.get(timetable.kind)
        try:
            if (name := flow.partition(".")[0] if kind else flow) not in graphs:
                raise NotFoundError(f"app {client.name!r} has no flow or job {name!r}{nearest(name, graphs)}")
            if kind:
                flow, value = kind.tick(timetable)
            plan = graphs[flow].plan
            data = stored_input(client.runtime, plan, value)
        except (InputError, NotFoundError) as error:
            raise DefinitionError(f"schedule {timetable.name!r}: {error}") from None
        return Spec(
            name=timetable.name,
            source=timetable.source,
            target=timetable.target,
            plan=plan.digest,
            input=data.decode(),
            drill=timetable.kind == "drill",
            cron=timetable.cron,
            zone=timetable.zone,
            every=round(timetable.every * 1000) if timetable.every else None,
            overlap=timetable.overlap == "allow",
            skip_missed=timetable.missed == "skip",
            priority=timetable.priority,
        )

    def _unknown(self, name: str) -> NotFoundError:
        hint = nearest(name, (one.name for one in self.list())) or "; a worker registers its schedules as it starts"
        return NotFoundError(f"app {self._client.name!r} has no schedule {name!r}{hint}")


def _describe(stored: Stored) -> Schedule:
    spec, next_tick = stored.spec, stored.next_tick
    return Schedule(
        name=spec.name,
        kind="drill" if spec.drill else "run",
        target=spec.target,
        cron=spec.cron,
        zone=spec.zone,
        every=spec.every / 1000 if spec.every else None,
        overlap="allow" if spec.overlap else "skip",
        missed="skip" if spec.skip_missed else "once",
        source=spec.source,
        paused=not next_tick,
        next_at=moment(next_tick) if next_tick else None,
        last_at=moment(stored.last) if stored.last else None,
        last_run_id=stored.run,
        fired=stored.fired,
        skipped=stored.skipped,
    )
