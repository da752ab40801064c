"""The checked lines of a file and their runs, kept on disk so that a file of any length fits.

What was checked is what gets submitted, even from a pipe, or if the file changes meanwhile.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from onward.cli.exits import Exit, Stop
from onward.client.sending import BYTES_A_CALL, RUNS_A_CALL

# `first` is the position of the first line with the same key. Only that line has an input and a run.
_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE lines (position INTEGER PRIMARY KEY, number, first, key);
CREATE INDEX keyed ON lines (key) WHERE key IS NOT NULL;
CREATE TABLE inputs (position INTEGER PRIMARY KEY, data);
CREATE TABLE runs (position INTEGER PRIMARY KEY, id, new);
"""


class Line(NamedTuple):
    """One checked input. `position` counts from 1 and passes over blank lines, which `number` does not."""

    position: int
    number: int
    key: str
    data: bytes


class StoredLine(NamedTuple):
    """A line whose run is known to be stored."""

    number: int
    key: str
    run_id: str
    new: bool


class LineStore:
    """A line that brings no key has `key_prefix` and its position."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.total = 0
        self.key_prefix = ""
        database.executescript(_TABLES)

    def add(self, number: int, data: bytes, key: str | None) -> Line | None:
        """Keep a line. Gives the first line with its key, if that is another."""
        run = self._database.execute
        query = "SELECT position, number, key, data FROM lines JOIN inputs USING (position) WHERE key = ? LIMIT 1"
        first = Line(*row) if key and (row := run(query, (key,)).fetchone()) else None
        self.total = position = self.total + 1
        run("INSERT INTO lines VALUES (?, ?, ?, ?)", (position, number, first.position if first else position, key))
        if first is None:
            run("INSERT INTO inputs VALUES (?, ?)", (position, data))
        return first

    def unsent(self) -> Iterator[list[Line]]:
        """The lines that need a run, in order, in pages that each fit one call to Redis."""
        query = """SELECT position, number, key, data FROM lines JOIN inputs USING (position)
            WHERE position NOT IN (SELECT position FROM runs) ORDER BY position"""
        page: list[Line] = []
        size = 0
        for position, number, key, data in self._database.execute(query):
            page.append(Line(position, number, key or f"{self.key_prefix}:{position}", data))
            size += len(data)
            if len(page) == RUNS_A_CALL or size >= BYTES_A_CALL:
                yield page
                page, size = [], 0
        if page:
            yield page

    def note_runs(self, runs: Iterable[tuple[Line, str]], *, new: bool) -> None:
        """Record the id of each line's run."""
        rows = ((line.position, run_id, new) for line, run_id in runs)
        self._database.executemany("INSERT INTO runs VALUES (?, ?, ?)", rows)

    def stored(self) -> Iterator[StoredLine]:
        """The lines that have a run, in order."""
        query = """SELECT lines.position, number, key, id, new AND first = lines.position
            FROM lines CROSS JOIN runs ON runs.position = first ORDER BY lines.position"""
        for position, number, key, run_id, new in self._database.execute(query):
            yield StoredLine(number, key or f"{self.key_prefix}:{position}", run_id, bool(new))

    def counts(self) -> tuple[int, int]:
        """How many runs are new, and how many lines have a run."""
        query = """SELECT (SELECT count(*) FROM runs WHERE new), count(*)
            FROM lines CROSS JOIN runs ON runs.position = first"""
        new, stored = self._database.execute(query).fetchone()
        return new, stored


@contextmanager
def line_store() -> Iterator[LineStore]:
    """An empty store. SQLite unlinks a database without a name as it opens it, so not even a kill leaves it behind."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield LineStore(database)
    except sqlite3.OperationalError as error:
        raise Stop(
            Exit.SETUP,
            f"the checked lines do not fit in a temporary file ({error}); "
            "set TMPDIR to a folder with room, and run the same command again",
        ) from None
