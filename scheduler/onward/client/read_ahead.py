"""Reading ahead for a caller that waits for its runs in the order it submitted them."""

import itertools
import time

from onward.flows.errors import UnavailableError
from onward.ledger import runs
from onward.runtime.host import Host

REMEMBERED = 1 << 17
MAX_WINDOW = 256
FRESH_SECONDS = 0.1
CAUGHT_UP = 16
CATCH_UP_SECONDS = 0.004


class ReadAhead:
    """Only runs that have completed are read ahead, and each is used once, within a moment, or dropped.

    It is only a hint: threads may race on it, and at worst a run is read again.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._positions = itertools.count()
        self._submitted: dict[int, str] = {}
        self._read: dict[str, runs.Snapshot] = {}
        self._read_at = 0.0
        self._expected = -1
        self._window = 1
        self._found = MAX_WINDOW

    def note(self, run_id: str) -> int:
        """Remember a run that was submitted, and give its position."""
        position = next(self._positions)
        self._submitted[position % REMEMBERED] = run_id
        return position

    def forget(self) -> None:
        """Drop what was read, since this process is changing a run."""
        self._read = {}

    def take(self, position: int, run_id: str) -> runs.Snapshot | None:
        """The run if it has completed and its turn has come; else the caller must wait for it."""
        in_order, self._expected = position == self._expected and position > 0, position + 1
        snapshot = self._read.pop(run_id, None)
        if snapshot and time.monotonic() - self._read_at < FRESH_SECONDS:
            return snapshot
        self._window = min(self._window * 4, MAX_WINDOW) if in_order else 1
        following = (self._submitted.get(later % REMEMBERED) for later in range(position + 1, position + self._window))
        ids = [run_id, *itertools.takewhile(bool, following)]
        if len(ids) == 1:
            return None
        if len(ids) > CAUGHT_UP > self._found:
            time.sleep(CATCH_UP_SECONDS)  # the caller has caught up with the workers, and has many to go
        try:
            self._read_at = time.monotonic()
            self._read = {one.id: one for one in runs.read_completed(self._host.ledger, ids)}  # type: ignore[arg-type]
            self._found = len(self._read)
        except UnavailableError:
            return None
        return self._read.pop(run_id, None)
