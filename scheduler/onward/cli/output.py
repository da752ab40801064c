"""Tables, progress and JSON. Text reaches the terminal only through `text`, so it is never markup or an escape."""

import json
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TypeAlias

import click
import msgspec
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from onward.cli.exits import inert, note

Cell: TypeAlias = Text | str | int | float | datetime | None

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "-n", "--limit", type=click.IntRange(min=1), default=50, metavar="N", help="The most to list. Default: 50."
)

_PIPE_WIDTH = 10_000
_LEAST_WRAPPED = 28
_LEAST_CUT = 14
_GAP = 2
_COLOURS = {
    "green": "COMPLETED SUCCESS",
    "yellow": "PARTIAL COMPLETED_WITH_DEGRADATION COMPLETED_WITH_COMPENSATION DEGRADED COMPENSATED SKIPPED UNDONE",
    "red": "FAILED FAILED_FINAL BLOCKED",
    "cyan": "RUNNING WAITING COMPENSATING FAILED_RETRYABLE",
}
_STATUS_STYLES = {status: colour for colour, statuses in _COLOURS.items() for status in statuses.split()}


def console(*, stderr: bool = False) -> Console:
    """A pipe gets whole lines, unless COLUMNS sets a width."""
    fits = (sys.stderr if stderr else sys.stdout).isatty() or "COLUMNS" in os.environ
    return Console(stderr=stderr, width=None if fits else _PIPE_WIDTH, markup=False, emoji=False, highlight=False)


def spaced(*parts: RenderableType) -> Group:
    """The parts, with a blank line between them."""
    return Group(*[line for part in parts for line in ("", part)][1:])


def show(*parts: RenderableType) -> None:
    """Print to stdout."""
    terminal = console()
    with terminal.capture() as captured:
        terminal.print(spaced(*parts), crop=False)
    click.echo("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), nl=False)


def say(line: str) -> None:
    """Print one line to stdout."""
    click.echo(inert(line))


def print_json(value: object) -> None:
    """Print one JSON document. It is all ASCII, so it holds nothing that a terminal would obey."""
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def answer(as_json: bool, facts: object, sentence: str) -> None:
    """Say what a command did."""
    if as_json:
        print_json(facts)
    else:
        say(sentence)


def text(cell: Cell, style: str = "") -> Text:
    """A value on one line."""
    if isinstance(cell, Text):
        return cell
    if isinstance(cell, datetime):
        return Text(f"{cell.astimezone():%Y-%m-%d %H:%M:%S}", style)
    if isinstance(cell, int | float):
        return Text(f"{cell:,}" if isinstance(cell, int) else f"{cell:g}", style)
    return Text(inert(cell or ""), style)


def block(lines: str, style: str = "") -> Text:
    """Text that keeps its line breaks."""
    return Text("\n".join(map(inert, lines.expandtabs(4).rstrip().split("\n"))), style)


def traceback(lines: str) -> Text:
    """Left for the terminal to wrap, so that its paths can be copied whole."""
    shown = block(lines, "dim")
    shown.no_wrap, shown.overflow = True, "ignore"
    return shown


def status(name: str) -> Text:
    """A run's or a step's status, in its colour."""
    return text(str(name), _STATUS_STYLES.get(name, "dim"))


def compact(value: object, most: int = 300) -> str:
    """A JSON value on one line, cut to a length."""
    return clipped(json.dumps(msgspec.to_builtins(value), ensure_ascii=False), most)


def clipped(line: str, most: int) -> str:
    """At most so many characters."""
    return line if len(line) <= most else f"{line[: most - 1]}…"


def duration(seconds: float | None) -> str:
    """A length of time, in the unit that reads best."""
    if seconds is None:
        return ""
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}" if seconds < 10 * size else f"{seconds / size:.0f} {unit}"
    return "<1 ms" if seconds < 0.001 else f"{seconds * 1000:.0f} ms"


def ago(at: datetime | None) -> str:
    """A time as its distance from now."""
    if at is None:
        return ""
    past = (datetime.now(at.tzinfo) - at).total_seconds()
    distance = f"{abs(past):.0f} s" if abs(past) < 10 else duration(abs(past))
    return f"in {distance}" if past < -1 else f"{distance} ago"


def share(fraction: float | None) -> str:
    """A rate in per cent. One that is not zero never reads as zero."""
    if fraction is None:
        return ""
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}".replace(".0%", "%")


def count(number: int, noun: str) -> str:
    """As in "1 run" and "2,000 runs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    loose: Collection[str] = (),
    spare: Sequence[str] = (),
    cut: str = "",
) -> Table:
    """Where room is short, the `spare` columns go, the `loose` ones wrap and `cut` is cut. Ids stay whole.

    A column with nothing in it is left out.
    """
    columns = dict(zip(header, zip(*rows, strict=True), strict=False))
    texts = {name: list(map(text, cells)) for name, cells in columns.items() if any(map(_is_filled, cells))}
    widths = {name: max(len(name), *(cell.cell_len for cell in cells)) for name, cells in texts.items()}
    least = {name: min(width, _LEAST_WRAPPED) if name in loose else width for name, width in widths.items()}
    room = console().width
    for name in spare:
        if sum(least[kept] + _GAP for kept in texts) - _GAP > room:
            texts.pop(name, None)
    if cut in texts:
        left = max(_LEAST_CUT, room - sum(widths[kept] + _GAP for kept in texts if kept != cut))
        for cell in texts[cut]:
            cell.truncate(left, overflow="ellipsis")
    laid_out = Table(box=None, pad_edge=False, header_style="bold")
    for name in texts:
        numbers = any(isinstance(cell, int | float) for cell in columns[name])
        laid_out.add_column(name, justify="right" if numbers else "left", no_wrap=name not in loose, overflow="fold")
    for row in zip(*texts.values(), strict=True):
        laid_out.add_row(*row)
    return laid_out


def _is_filled(cell: Cell) -> bool:
    return bool(text(cell))


def facts(*rows: tuple[str, Cell]) -> Table:
    """Labelled values, without those that are empty."""
    laid_out = Table.grid(padding=(0, 2))
    laid_out.add_column(style="bold", no_wrap=True)
    laid_out.add_column(overflow="fold")
    for label, cell in rows:
        if _is_filled(cell):
            laid_out.add_row(text(label), text(cell))
    return laid_out


def listing(as_json: bool, items: Sequence[object], layout: Callable[[], RenderableType], if_none: str) -> None:
    """Print items as a JSON array or as a table."""
    if as_json:
        print_json(items)
    elif items:
        show(layout())
    else:
        note(if_none)


@contextmanager
def progress(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on stderr, if that is a terminal. Gives the function to tell how much is done."""
    if total < 2 or not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (doing, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda done: bar.update(task, completed=done)
