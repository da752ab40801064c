"""What `context()` tells a handler about its attempt."""

import hashlib
import re
import time
from collections.abc import Mapping
from typing import Any

from onward.coordinator.state import PARTIAL
from onward.errors import NOTHING
from onward.flows.context import InputMarks
from onward.flows.plan import RECONCILE, RUN, is_forward
from onward.ledger import runs
from onward.ledger.attempts import Work
from onward.ledger.journals import AttemptJournal
from onward.ledger.submission import RUN_ID_PATTERN
from onward.outcomes import Failure
from onward.runtime.child_runs import AttemptChildRuns
from onward.runtime.host import Host
from onward.runtime.inputs import Inputs
from onward.runtime.outcomes import key_of
from onward.runtime.questions import AttemptQuestions
from onward.runtime.routine import routine_for


def attempt_id(ref: str, number: int) -> str:
    """Names one attempt: in Flower, and as the id of its failure."""
    return f"{ref.replace('|', '.')}.{number}"


def run_of_attempt(task_id: str) -> str | None:
    """The run that an id in Celery belongs to: its own, an attempt's or a chord's. None for any other."""
    run_id = task_id.partition(".")[0]
    return run_id if re.fullmatch(RUN_ID_PATTERN, run_id) else None


class Situation:
    """Implements `Context` and `Resumable`. Nothing is worked out until a handler asks for it."""

    read: Inputs
    cancelled = False
    _questions: AttemptQuestions | None = None
    _journal: AttemptJournal | None = None
    _child_runs: AttemptChildRuns | None = None

    def __init__(self, host: Host, work: Work) -> None:
        self.host = host
        self.work: Work = work
        self.routine = routine = routine_for(host, work)
        unit, deadline = work.unit, work.head.deadline
        self.timeout = routine.timeout
        self.run_left: float | None = None
        if deadline and is_forward(unit.role):
            self.run_left = (deadline - unit.started) / 1000
            if not unit.unsure and not unit.delegated:
                self.timeout = min(self.timeout, self.run_left)
        self.began = time.monotonic()

    @property
    def run_id(self) -> str:
        return self.work.run_id

    @property
    def flow(self) -> str:
        return self.routine.plan.name

    @property
    def step(self) -> str:
        return self.work.step

    @property
    def role(self) -> str:
        return self.work.unit.role

    @property
    def key(self) -> str | int | None:
        return None if self.work.item is None else key_of(self.work.key, self.work.item)

    @property
    def attempt(self) -> int:
        unit = self.work.unit
        if unit.role == RUN:
            return unit.attempts + 1
        return (unit.checks if unit.role == RECONCILE else unit.tries + unit.crashes) + 1

    @property
    def idempotency_key(self) -> str:
        # A digest is safe in any header, whatever the step is called.
        return hashlib.blake2b(f"{self.work.ref}#{self.work.unit.epoch}".encode(), digest_size=16).hexdigest()

    @property
    def remaining(self) -> float:
        return max(0.0, self.began + self.timeout - time.monotonic())

    @property
    def inputs(self) -> Mapping[str, InputMarks]:
        units = self.read.units
        return {name: InputMarks(unit.status, unit.trusted, unit.version) for name, unit in units.items()}

    @property
    def failure(self) -> Failure | None:
        return self.work.unit.error

    @property
    def partial(self) -> Any:
        return self.own_value() if self.work.unit.draft == PARTIAL else None

    @property
    def trace(self) -> Mapping[str, str]:
        return self.work.head.trace

    @property
    def rulings(self) -> Mapping[str, Any]:
        return {subject: answer.value for subject, answer in self.questions.answers().items()}

    @property
    def questions(self) -> AttemptQuestions:
        self._questions = self._questions or AttemptQuestions(self.host.ledger, self.routine.plan, self.work)
        return self._questions

    @property
    def journal(self) -> AttemptJournal:
        self._journal = self._journal or AttemptJournal(self.host.ledger, self.work)
        return self._journal

    @property
    def child_runs(self) -> AttemptChildRuns:
        self._child_runs = self._child_runs or AttemptChildRuns(self.host, self.work)
        return self._child_runs

    @property
    def delegated(self) -> bool:
        return self.work.unit.delegated

    @property
    def life(self) -> int:
        return self.work.unit.version

    @property
    def failures(self) -> int:
        return self.work.unit.tries

    @property
    def now(self) -> float:
        return self.work.unit.started / 1000 + time.monotonic() - self.began

    @property
    def deadline(self) -> float | None:
        return self.work.head.deadline / 1000 or None

    @property
    def is_wanted(self) -> bool:
        return not self.work.abandoned

    def own_value(self) -> Any:
        """The value that the unit has now."""
        work, ledger = self.work, self.host.ledger
        if work.item is None:
            stored = runs.read_value(ledger, work.run_id, work.step)
        else:
            stored = next(
                runs.read_items(ledger, work.run_id, self.routine.step, range(work.item, work.item + 1))
            ).value
        return NOTHING if stored is None else self.routine.node.codec.decode(stored)
