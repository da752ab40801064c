"""Durations and moments in options."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from onward.flows.names import MAX_SECONDS

_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|min|m|h|d|)")
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _seconds(written: str) -> float | None:
    found = _DURATION.fullmatch(written.strip())
    return seconds if found and (seconds := float(found[1]) * _UNITS[found[2]]) <= MAX_SECONDS else None


def _moment(written: str) -> datetime | None:
    try:
        return datetime.fromisoformat(written)
    except ValueError:
        return None


def duration(written: Any) -> float:
    """Seconds, from 90, 90s, 15m, 2h or 7d."""
    if (seconds := _seconds(str(written))) is None:
        raise click.BadParameter(f"{written!r} is not a duration; write it as 90, 90s, 15m, 2h or 7d")
    return seconds


def zoned_time(written: str) -> datetime:
    """A time that says its zone."""
    if (at := _moment(written)) is None or at.tzinfo is None:
        raise click.BadParameter(
            f"{written!r} is not a time with a zone; write it as 2030-01-31T09:00Z or 2030-01-31T09:00+01:00"
        )
    return at


def past_time(written: str) -> datetime:
    """A time, local unless it says its zone, or a duration before now."""
    if at := _moment(written):
        return at.astimezone()
    if (seconds := _seconds(written)) is None:
        raise click.BadParameter(f"{written!r} is not a time or an age; write it as 2030-01-31T09:00, 15m, 2h or 7d")
    return datetime.now(UTC) - timedelta(seconds=seconds)


since_option = click.option("--since", type=past_time, metavar="TIME", help="From this time or age, as in 2h.")
until_option = click.option("--until", type=past_time, metavar="TIME", help="Up to this time or age.")
