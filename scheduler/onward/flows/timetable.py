"""What a schedule declares, checked where it is written, and the ticks of a cron line."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from onward.errors import DefinitionError, InputError
from onward.flows.names import Duration, checked_name, nearest, seconds
from onward.flows.submit_options import Options, Priority, Runnable, graph_of

SHORTEST_INTERVAL = 0.1
_CRON_FORM = "give minute, hour, day of month, month and day of week, as in '30 6 * * MON-FRI'"
_CHOICES = {"overlap": ("skip", "allow"), "missed": ("once", "skip")}


class ScheduleOptions(TypedDict, total=False):
    """The options of a schedule, in code and in the schedules file."""

    run: Runnable | str
    drill: str
    input: object
    given: Mapping[str, object]
    cron: str
    zone: str
    every: Duration
    overlap: Literal["skip", "allow"]
    missed: Literal["once", "skip"]
    priority: Priority | int


@dataclass(frozen=True)
class Timetable:
    """One schedule as it was declared. `target` is a flow's name, or for a drill "FLOW.STEP"."""

    name: str
    source: str
    target: str
    kind: str  # "run" or "drill"
    input: object
    given: Mapping[str, object]
    cron: str | None
    zone: str | None
    every: float | None
    overlap: str
    missed: str
    priority: str


def declare(name: str, options: Mapping[str, Any], source: str) -> Timetable:
    """Check everything about a schedule but its target and input. Raises `DefinitionError`."""
    checked_name(name, "a schedule")
    try:
        for option in options.keys() - ScheduleOptions.__annotations__:
            raise DefinitionError(f"there is no option {option!r}{nearest(option, ScheduleOptions.__annotations__)}")
        choices = {option: options.get(option, allowed[0]) for option, allowed in _CHOICES.items()}
        for option, choice in choices.items():
            if choice not in _CHOICES[option]:
                raise DefinitionError(f"{option} is {choice!r}: give {' or '.join(map(repr, _CHOICES[option]))}")
        choices["priority"] = Options.checked(priority=options.get("priority")).priority
        target, timing = _target(options), _timing(options)
    except (DefinitionError, InputError) as error:
        raise DefinitionError(f"schedule {name!r}: {error}") from None
    kind, given = "run" if "run" in options else "drill", options.get("given", {})
    return Timetable(name, source, target, kind, options.get("input"), given, *timing, **choices)


def _target(options: Mapping[str, Any]) -> str:
    target = options.get("run", options.get("drill"))
    if "run" in options and isinstance(target, Runnable):
        target = graph_of(target, "run").name
    if ("run" in options) == ("drill" in options) or not isinstance(target, str):
        raise DefinitionError("give either run, a flow or a job, or drill, as in drill='answer.stock'")
    if "given" in options and not ("drill" in options and isinstance(options["given"], Mapping)):
        raise DefinitionError("given is for a drill, and has values by step, as in given={'charge': 'receipt-1'}")
    if "drill" in options and (options.get("overlap") == "skip" or "priority" in options):
        raise DefinitionError("a drill starts at each tick, at normal priority; overlap and priority are for run")
    return target


def _timing(options: Mapping[str, Any]) -> tuple[str | None, str | None, float | None]:
    if ("cron" in options) == ("every" in options):
        raise DefinitionError("give either cron or every, as in cron='30 6 * * *' or every=300")
    if "cron" in options:
        cron, zone = options["cron"], options.get("zone", "UTC")
        next_tick(cron, zone, datetime.now(UTC))
        return " ".join(cron.split()), zone, None
    if "zone" in options:
        raise DefinitionError("an interval has no zone; for a time of day use cron, as in cron='30 6 * * *'")
    every = seconds(options["every"], "every")
    if every < SHORTEST_INTERVAL:
        raise DefinitionError(f"every is {options['every']!r}: give {SHORTEST_INTERVAL} seconds or more, as in 300")
    return None, None, every


def next_tick(cron: str, zone: str, after: datetime) -> datetime:
    """The first tick of a cron line that is later than `after`, in UTC."""
    try:
        local = after.astimezone(ZoneInfo(zone))
    except (KeyError, ValueError, TypeError, OSError):
        raise DefinitionError(f"the zone {zone!r} is unknown: give an IANA name, as in 'Europe/Berlin'") from None
    if not isinstance(cron, str) or len(cron.split()) != 5:
        raise DefinitionError(f"the cron line {cron!r} does not have five fields: {_CRON_FORM}")
    try:
        # In an hour that the clocks repeat, cronsim also gives times from its first pass, which are over.
        for tick in CronSim(cron, local):
            if tick.timestamp() > after.timestamp():
                return tick.astimezone(UTC)
    except CronSimError as error:
        raise DefinitionError(f"the cron line {cron!r} has a {str(error).lower()}: {_CRON_FORM}") from None
    raise DefinitionError(f"the cron line {cron!r} never comes due: {_CRON_FORM}")
