"""Replaying or discarding many dead letters.

Each letter is one commit, and a letter that was dealt with is passed over, so the work can be interrupted at
any point and given again.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from onward.client.dead_letters import DeadLetters
from onward.client.operating import ReplayRequest
from onward.coordinator.state import Letter
from onward.errors import InputError, NotFoundError, ReplayError
from onward.ledger import letters

PAGE = 200
PREVIEWED = 100


class App(Protocol):
    """An `onward.App`, as far as it is needed here."""

    dead_letters: DeadLetters


@dataclass
class Progress:
    """How far the work has got.

    `passed` letters needed nothing: they were dealt with before, or with another letter of their run. `refused`
    has the reason for each letter that stays. `steps` counts the runs in which each "flow.step" runs again.
    """

    total: int
    done: int = 0
    passed: int = 0
    refused: dict[str, str] = field(default_factory=dict)
    steps: Counter[str] = field(default_factory=Counter)

    @property
    def seen(self) -> int:
        """How many letters have been looked at."""
        return self.done + self.passed + len(self.refused)


OnProgress = Callable[[Progress], object]


def replay_letters(
    app: App,
    ids: Sequence[str],
    request: ReplayRequest | None = None,
    *,
    rate: float | None = None,
    on_progress: OnProgress | None = None,
) -> Progress:
    """Replay letters, at most `rate` a second. With `request.dry_run`, only find out what would run again.

    `on_progress` is called after each letter, and may raise to stop the work.
    """
    wanted = request or ReplayRequest()
    counted: set[tuple[str, str]] = set()

    def replay(letter: Letter, progress: Progress) -> bool:
        run_id, flow = letter.run_id, letter.flow
        steps = [step for step in app.dead_letters.act_on(letter, wanted) if (run_id, step) not in counted]
        if wanted.dry_run:  # nothing is closed, so a run's second letter would count its steps again
            counted.update((run_id, step) for step in steps)
        progress.steps.update(f"{flow}.{step}" for step in steps)
        return bool(steps)

    return _work_through(app, ids, replay, None if wanted.dry_run else rate, on_progress)


def preview_replay(app: App, ids: Sequence[str], request: ReplayRequest | None = None) -> Progress:
    """What would run again, for at most `PREVIEWED` letters spread evenly over `ids`. Changes nothing."""
    sample = ids[:: math.ceil(len(ids) / PREVIEWED) or 1]
    return replay_letters(app, sample, replace(request or ReplayRequest(), dry_run=True))


def discard_letters(
    app: App,
    ids: Sequence[str],
    *,
    by: str | None = None,
    dry_run: bool = False,
    rate: float | None = None,
    on_progress: OnProgress | None = None,
) -> Progress:
    """Give letters up. `rate` and `on_progress` are as for `replay_letters`."""

    def discard(letter: Letter, progress: Progress) -> bool:
        if not dry_run:
            app.dead_letters.discard(letter.id, by=by)
        return True

    return _work_through(app, ids, discard, None if dry_run else rate, on_progress)


def checked_rate(rate: float | None) -> float | None:
    """Letters a second, or `None` for as fast as they go."""
    if rate is not None and not 0 < rate < math.inf:
        raise InputError(f"the rate is {rate}; give a number of letters a second above 0")
    return rate


def _work_through(
    app: App,
    ids: Sequence[str],
    act: Callable[[Letter, Progress], bool],
    rate: float | None,
    on_progress: OnProgress | None,
) -> Progress:
    gap, due = 1 / (checked_rate(rate) or math.inf), time.monotonic()
    ids = list(dict.fromkeys(ids))
    progress = Progress(len(ids))
    for first in range(0, len(ids), PAGE):
        page = ids[first : first + PAGE]
        app.dead_letters._client.runtime.follow_policy()
        stored = {letter.id: letter for letter in letters.read_letters(app.dead_letters._client.runtime.ledger, page)}
        for letter_id in page:
            try:
                if gap and letter_id in stored:
                    time.sleep(max(0.0, due - time.monotonic()))
                    due = max(due, time.monotonic() - gap) + gap  # a stall earns no burst
                acted = letter_id in stored and act(stored[letter_id], progress)
                progress.done += acted
                progress.passed += not acted
            except (ReplayError, InputError, NotFoundError) as refusal:
                if letters.read_letters(app.dead_letters._client.runtime.ledger, [letter_id]):
                    progress.refused[letter_id] = str(refusal)
                else:
                    progress.passed += 1
            if on_progress:
                on_progress(progress)
    return progress
