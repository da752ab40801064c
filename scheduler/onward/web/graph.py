"""Laying a flow out from left to right. The template draws the result as SVG."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from onward.client.report import ItemCounts
from onward.client.views import StepView
from onward.flows.plan import RUN, Mode, Plan, StepPlan
from onward.web import formats

MAX_STEPS = 300
MAX_LETTERS = 30
CROWD = 7  # in a column with more steps, the uneventful ones take one line
MARGIN, COLUMN_GAP, ROW_GAP, PADDING = 12, 52, 14, 12
SLIM_HEIGHT, SLIM_GAP, WIDEST_GAP = 22, 5, 170
HEAD_HEIGHT, LINE_HEIGHT, BAR_HEIGHT = 46, 17, 12
NAME_LETTER, SMALL_LETTER = 7.9, 6.65  # the widths of the two monospaced fonts


@dataclass
class Box:
    """A step, or with no `name` a lane in which an edge passes a column. `lines` have a text and a class."""

    name: str = ""
    label: str = ""
    caption: str = ""
    tone: str = ""
    is_map: bool = False
    lines: list[tuple[str, str]] = field(default_factory=list)
    bar: list[tuple[float, float, str]] = field(default_factory=list)  # start and length as fractions, and class
    before: list["Box"] = field(default_factory=list, repr=False)
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0

    @property
    def port(self) -> float:
        """The height at which edges meet it."""
        return self.y + min(self.height, HEAD_HEIGHT) / 2

    @property
    def is_slim(self) -> bool:
        """Whether it shows only its name."""
        return self.height == SLIM_HEIGHT


@dataclass(frozen=True)
class Edge:
    """`kind` is "required", "optional", or "side" for what only a fallback or another handler reads."""

    path: str
    kind: str
    title: str


@dataclass(frozen=True)
class Drawing:
    """A whole flow."""

    boxes: list[Box]
    edges: list[Edge]
    width: int
    height: int


def draw(plan: Plan, views: Mapping[str, StepView] | None = None) -> Drawing | None:
    """The graph, coloured by a run's steps if they are given. `None` if it has too many steps to be read."""
    if len(plan.steps) > MAX_STEPS:
        return None
    boxes = {step.name: _box(step, views[step.name] if views else None) for step in plan.steps}
    columns, routes = _arrange(plan, boxes)
    _place(columns)
    edges = [
        Edge(_path(route), _kind(plan.by_name[target], source), f"{source} \N{RIGHTWARDS ARROW} {target}")
        for (source, target), route in routes.items()
    ]
    every = [box for column in columns for box in column]
    width, height = max(box.x + box.width for box in every), max(box.y + box.height for box in every)
    return Drawing(list(boxes.values()), edges, round(width + MARGIN), round(height + MARGIN))


def _letters(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _fitted(text: str) -> str:
    """Long names often differ only at the end, so the middle goes."""
    keep, fitted = MAX_LETTERS // 2, text
    while _letters(fitted) > MAX_LETTERS:
        keep -= 1
        fitted = f"{text[:keep]}\N{HORIZONTAL ELLIPSIS}{text[-keep:]}"
    return fitted


def _box(step: StepPlan, view: StepView | None) -> Box:
    traits = {"signal": step.is_signal, "map": step.is_map, "child flow": step.delegates, "write": step.effect}
    marks = [word for word, has in (traits | {"conditional": step.when is not None}).items() if has]
    box = Box(step.name, _fitted(step.name), ", ".join(marks) or "step", "tone-plain", step.is_map)
    used = set()
    if view:
        tries = f", {view.attempts} attempts" if view.attempts > 1 else ""
        box.caption, box.tone = f"{view.status}{tries}", formats.tone(view.status)
        if view.gap and box.tone == "tone-good":
            box.caption, box.tone = f"{box.caption}, with gaps", "tone-warn"
        box.lines = [(", ".join(marks), "")] if marks and marks != ["map"] else []
        items = view.items.items if view.items else []
        used = {attempt.role for history in (view.history, *(item.history for item in items)) for attempt in history}
        if view.counts and view.counts.total:
            _add_counts(box, view.counts)
    for role, handler in step.handlers.items():
        if role != RUN:
            text = _fitted(f"\N{DOWNWARDS ARROW WITH TIP RIGHTWARDS} {formats.role(role)} {handler.name}")
            box.lines.append((text, "used" if role in used else ""))
    small = max(_letters(text) for text in (box.caption, *(line for line, _ in box.lines)))
    box.width = round(max(_letters(box.label) * NAME_LETTER, small * SMALL_LETTER, 80) + 2 * PADDING)
    box.height = HEAD_HEIGHT + LINE_HEIGHT * len(box.lines) + BAR_HEIGHT * bool(box.bar)
    return box


def _add_counts(box: Box, counts: ItemCounts) -> None:
    mended = counts.degraded + counts.repaired
    parts = {"good": counts.ok - mended, "mended": mended, "bad": counts.failed, "busy": counts.running}
    start = 0.0
    for tone, number in parts.items():
        if number:
            length = min(max(number / counts.total, 0.02), 1)  # one failure in 100,000 must still show
            box.bar.append((min(start, 1 - length), length, f"tone-{tone}"))
            start += length
    others = {"failed": counts.failed, "running": counts.running, "degraded": counts.degraded}
    box.lines.append((f"{counts.ok:,} of {counts.total:,} ok", "used"))
    box.lines += [(f"{number:,} {word}", "used") for word, number in others.items() if number]


def _arrange(plan: Plan, boxes: dict[str, Box]) -> tuple[list[list[Box]], dict[tuple[str, str], list[Box]]]:
    """Each step goes one column after its last source. The edges that leave a step share its lanes."""
    depth: dict[str, int] = {}
    for step in plan.steps:
        depth[step.name] = max((depth[source] + 1 for source in step.sources), default=0)
    for step in plan.steps:
        if not step.sources and plan.consumers[step.name]:
            depth[step.name] = min(depth[consumer.name] for consumer in plan.consumers[step.name]) - 1
    columns: list[list[Box]] = [[] for _ in range(max(depth.values()) + 1)]
    tracks = {name: [box] for name, box in boxes.items()}
    routes = {}
    for step in plan.steps:
        box = boxes[step.name]
        columns[depth[step.name]].append(box)
        for source in step.sources:
            track, length = tracks[source], depth[step.name] - depth[source]
            while len(track) < length:
                track.append(Box(before=[track[-1]]))
                columns[depth[source] + len(track) - 1].append(track[-1])
            box.before.append(track[length - 1])
            routes[source, step.name] = [*track[:length], box]
    return columns, routes


def _place(columns: list[list[Box]]) -> None:
    """Each box goes as near to the middle of its sources as its neighbours allow."""
    x: float = MARGIN
    for column, following in pairwise([*columns, []]):
        width, crowded = max(box.width for box in column), sum(bool(box.name) for box in column) > CROWD
        for box in column:
            if crowded and not box.lines and box.caption in ("step", "SUCCESS", "PENDING"):
                box.height = SLIM_HEIGHT
        wishes = {id(box): fmean(source.port for source in box.before) for box in column if box.before}
        last = max(wishes.values(), default=0)
        column.sort(key=lambda box: wishes.get(id(box), last))
        bottom, shifts = -float("inf"), []
        for box in column:
            wished = wishes.get(id(box), last) - min(box.height, HEAD_HEIGHT) / 2
            box.x, box.y, box.width = x, max(wished, bottom), width
            bottom = box.y + box.height + (SLIM_GAP if crowded else ROW_GAP)
            shifts.append(box.y - wished)
        for box in column:
            box.y -= fmean(shifts)
        x += width + min(max(COLUMN_GAP, 12 * max(len(column), len(following))), WIDEST_GAP)
    top = min(column[0].y for column in columns)
    for column in columns:
        for box in column:
            box.y = round(box.y + MARGIN - top)


def _path(route: list[Box]) -> str:
    parts = [f"M{route[0].x + route[0].width:g} {route[0].port:g}"]
    for one, other in pairwise(route):
        middle = (one.x + one.width + other.x) / 2
        parts.append(f"C{middle:g} {one.port:g} {middle:g} {other.port:g} {other.x - 7:g} {other.port:g}")
        parts.append(f"H{other.x - 1 if other.name else other.x + other.width:g}")
    return "".join(parts)


def _kind(step: StepPlan, source: str) -> str:
    modes = {edge.mode for edge in step.edges if source in edge.sources}
    if not modes:
        return "side"
    return "required" if modes & {Mode.NEEDS, Mode.EACH} else "optional"
