"""How figures, times and statuses read on a page. Each function gives plain text, which the template escapes."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from onward.client.policy import Setting

DASH = "\N{EM DASH}"
_TONES = {
    "good": ("SUCCESS", "COMPLETED"),
    "mended": ("DEGRADED", "COMPENSATED", "COMPLETED_WITH_DEGRADATION", "COMPLETED_WITH_COMPENSATION", "UNDONE"),
    "warn": ("PARTIAL", "SKIPPED", "BLOCKED", "FAILED_RETRYABLE"),
    "bad": ("FAILED", "FAILED_FINAL"),
    "busy": ("RUNNING", "COMPENSATING", "WAITING"),
}
_TONE_OF = {status: tone for tone, statuses in _TONES.items() for status in statuses}
_EXAMPLES = {"string": '"text"', "boolean": "true", "integer": "0", "number": "0.0", "array": "[]", "null": "null"}
_ROLES = {"run": "", "compensate": "compensator", "reconcile": "reconciler"}


def tone(status: str) -> str:
    """The class that gives a run's or a step's status its colour."""
    return f"tone-{_TONE_OF.get(status, 'idle')}"


def role(name: str) -> str:
    """A handler's role. The primary has none worth naming."""
    return _ROLES.get(name, name.partition(":")[0])


def when(moment: datetime | None) -> str:
    """A time in UTC, to the second."""
    return f"{moment:%Y-%m-%d %H:%M:%S}" if moment else DASH


def span(seconds: float | None) -> str:
    """A duration, in the unit that suits it."""
    if seconds is None:
        return DASH
    if 0 < seconds < 0.0001:
        return "<0.1 ms"
    for unit, size, below in (("ms", 0.001, 1), ("s", 1, 120), ("min", 60, 7200), ("h", 3600, 172800)):
        if seconds < below:
            amount = seconds / size
            return f"{amount:.{0 if amount >= 10 or not amount else 1}f} {unit}"
    return f"{seconds / 86400:.0f} days"


def share(fraction: float | None) -> str:
    """A rate. One that is small but not zero never reads as zero."""
    if fraction is None:
        return DASH
    return "<0.1%" if 0 < fraction < 0.001 else f"{round(fraction * 100, 1):g}%"


def count(number: int, noun: str = "") -> str:
    """A number, and what it counts."""
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"


def clip(text: str, length: int = 200) -> str:
    """The start of a text."""
    return text if len(text) <= length else f"{text[: length - 1]}\N{HORIZONTAL ELLIPSIS}"


def pretty(value: Any) -> str:
    """JSON, on one line if it is short."""
    line = json.dumps(value, ensure_ascii=False, default=str)
    return line if len(line) <= 100 else json.dumps(value, ensure_ascii=False, default=str, indent=2)


def glimpse(value: Any) -> str:
    """The start of some JSON, on one line."""
    return clip(json.dumps(value, ensure_ascii=False, default=str), 160)


def example(schema: dict[str, Any]) -> str:
    """What JSON of a schema looks like, as a hint in an empty field."""
    if fields := schema.get("properties"):
        return clip("{" + ", ".join(f"{json.dumps(name)}: {example(one)}" for name, one in fields.items()) + "}")
    if "enum" in schema:
        return " or ".join(map(glimpse, schema["enum"]))
    return _EXAMPLES.get(str(schema.get("type")), "JSON")


def setting(value: object) -> str:
    """A setting's value, as `onward policy set` takes it."""
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value)


def by_target(settings: Iterable[Setting]) -> dict[str, list[Setting]]:
    """A flow's settings, for itself and for each step."""
    found: dict[str, list[Setting]] = {}
    for one in settings:
        found.setdefault(one.target, []).append(one)
    return found
