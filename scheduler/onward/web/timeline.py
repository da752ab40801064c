"""A run's attempts along one axis of time."""

from dataclasses import dataclass

from onward.client.report import AttemptRecord
from onward.client.views import RunDetail
from onward.flows.plan import RUN
from onward.web.formats import clip

MAX_ROWS = 200


@dataclass(frozen=True)
class Row:
    """One attempt. `after` is in seconds since the run was submitted; `left` and `width` are percentages."""

    step: str
    label: str
    attempt: AttemptRecord
    tone: str
    after: float
    left: float
    width: float


@dataclass(frozen=True)
class Timeline:
    """The latest attempts in order, and how many came before them."""

    rows: list[Row]
    earlier: int


def timeline(run: RunDetail) -> Timeline:
    """Pauses are shortened, or a replay on the next day would leave every bar too thin to see."""
    found = [(step.name, step.name, attempt) for step in run.steps for attempt in step.history]
    for step in run.steps:
        for item in step.items.items if step.items else ():
            found += [(step.name, f"{step.name}[{clip(str(item.key), 40)}]", attempt) for attempt in item.history]
    shown = sorted(found, key=lambda one: one[2].started)[-MAX_ROWS:]
    starts = [(attempt.started - run.created).total_seconds() for _, _, attempt in shown]
    lengths = [
        (run.now - attempt.started).total_seconds() if attempt.seconds is None else attempt.seconds
        for _, _, attempt in shown
    ]
    longest_pause = max([0.001, *lengths])
    lefts, reached, cut = [], starts[0] if starts else 0.0, starts[0] if starts else 0.0
    for start, length in zip(starts, lengths, strict=True):
        cut += max(0.0, start - reached - longest_pause)
        lefts.append(start - cut)
        reached = max(reached, start + length)
    scale = 100 / max(reached - cut, 0.001)
    rows = [
        Row(step, label, attempt, _tone(attempt), start, round(left * scale, 2), round(length * scale, 2))
        for (step, label, attempt), start, left, length in zip(shown, starts, lefts, lengths, strict=True)
    ]
    return Timeline(rows, len(found) - len(shown))


def _tone(attempt: AttemptRecord) -> str:
    if attempt.seconds is None:
        return "tone-busy"
    if attempt.error:
        return "tone-bad"
    return "tone-good" if attempt.role == RUN else "tone-mended"
