"""Reading ahead for a caller that waits for its runs in the order it submitted them."""

import itertools
import time

from onward.errors import UnavailableError
from onward.ledger import runs
from onward.runtime.app_runtime import AppRuntime

REMEMBERED = 1 << 17
MAX_WINDOW = 256
FRESH_SECONDS = 0.1
MANY_TO_GO = 16
CATCH_UP_SECONDS = 0.004


class ReadAhead:
    """Only runs that have settled are read ahead, and each is used once, within a moment, or dropped.

    It is only a hint: threads may race on it, and at worst a run is read again.
    """

    def __init__(self, runtime: AppRuntime) -> None:
        self._runtime = runtime
        self._positions = itertools.count()
        self._submitted: dict[int, str] = {}
        self._read: dict[str, runs.Snapshot] = {}
        self._read_at = 0.0
        self._expected = self._last = -1
        self._window = 1

    def note(self, run_id: str) -> int:
        """Remember a run that was submitted, and give its position."""
        position = next(self._positions)
        self._submitted[position % REMEMBERED] = run_id
        self._last = position
        return position

    def forget(self) -> None:
        """Drop what was read, since this process is changing a run."""
        self._read = {}

    def take(self, position: int, run_id: str) -> runs.Snapshot | None:
        """The run if it was, or can now be, read ahead. With `None` the caller must wait for it as usual."""
        in_order, self._expected = position == self._expected and position > 0, position + 1
        snapshot = self._read.pop(run_id, None)
        if snapshot and time.monotonic() - self._read_at < FRESH_SECONDS:
            return snapshot
        self._window = min(self._window * 4, MAX_WINDOW) if in_order else 1
        ids = [run_id]
        for later in range(position + 1, position + self._window):
            if later > self._last:
                break
            ids.append(self._submitted.get(later % REMEMBERED, run_id))
        if len(ids) > 1 and self._fetch(ids) and not self._read and len(ids) > MANY_TO_GO:
            # The caller has caught up with the workers. Letting them get ahead costs less than a notice a run.
            time.sleep(CATCH_UP_SECONDS)
            self._fetch(ids)
        if not self._read:
            self._window = min(self._window, MANY_TO_GO // 2)
        return self._read.pop(run_id, None) if len(ids) > 1 else None

    def _fetch(self, ids: list[str]) -> bool:
        self._read, self._read_at = {}, time.monotonic()
        try:
            self._read, running = runs.read_settled(self._runtime.ledger, ids)
        except UnavailableError:
            return False
        return running
