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
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.bound_handler import bind_handler
from onward.runtime.child_runs import AttemptChildRuns
from onward.runtime.inputs import Inputs
from onward.runtime.outcomes import key_of
from onward.runtime.questions import AttemptQuestions


def attempt_id(ref: str, number: int) -> str:
    """Names one attempt: in Flower, and as the id of its failure."""
    return f"{ref.replace('|', '.')}.{number}"


def run_of_attempt(task_id: str) -> str | None:
    """The run that an id in Celery belongs to: its own, an attempt's or a chord's. None for any other."""
    run_id = task_id.partition(".")[0]
    return run_id if re.fullmatch(RUN_ID_PATTERN, run_id) else None


class AttemptContext:
    """Implements `Context` and `Resumable`. Nothing is worked out until a handler asks for it."""

    read: Inputs
    cancelled = False
    _questions: AttemptQuestions | None = None
    _journal: AttemptJournal | None = None
    _child_runs: AttemptChildRuns | None = None

    def __init__(self, runtime: AppRuntime, work: Work) -> None:
        self.runtime = runtime
        self.work: Work = work
        self.bound = bound = bind_handler(runtime, work)
        state, deadline = work.state, work.head.deadline
        self.timeout = bound.timeout
        self.run_left: float | None = None
        if deadline and is_forward(state.role):
            self.run_left = (deadline - state.started) / 1000
            if not state.write_uncertain and not state.delegated:
                self.timeout = min(self.timeout, self.run_left)
        self.began = time.monotonic()

    @property
    def run_id(self) -> str:
        return self.work.run_id

    @property
    def flow(self) -> str:
        return self.bound.plan.name

    @property
    def step(self) -> str:
        return self.work.step

    @property
    def role(self) -> str:
        return self.work.state.role

    @property
    def key(self) -> str | int | None:
        return None if self.work.item is None else key_of(self.work.key, self.work.item)

    @property
    def attempt(self) -> int:
        state = self.work.state
        if state.role == RUN:
            return state.attempts + 1
        return (state.checks if state.role == RECONCILE else state.tries + state.crashes) + 1

    @property
    def idempotency_key(self) -> str:
        # A digest is safe in any header, whatever the step is called.
        return hashlib.blake2b(f"{self.work.ref}#{self.work.state.epoch}".encode(), digest_size=16).hexdigest()

    @property
    def remaining(self) -> float:
        return max(0.0, self.began + self.timeout - time.monotonic())

    @property
    def inputs(self) -> Mapping[str, InputMarks]:
        states = self.read.states
        return {name: InputMarks(state.status, state.trusted, state.version) for name, state in states.items()}

    @property
    def failure(self) -> Failure | None:
        return self.work.state.error

    @property
    def partial(self) -> Any:
        return self.own_value() if self.work.state.draft == PARTIAL else None

    @property
    def trace(self) -> Mapping[str, str]:
        return self.work.head.trace

    @property
    def rulings(self) -> Mapping[str, Any]:
        return {subject: answer.value for subject, answer in self.questions.answers().items()}

    @property
    def questions(self) -> AttemptQuestions:
        self._questions = self._questions or AttemptQuestions(self.runtime.ledger, self.bound.plan, self.work)
        return self._questions

    @property
    def journal(self) -> AttemptJournal:
        self._journal = self._journal or AttemptJournal(self.runtime.ledger, self.work)
        return self._journal

    @property
    def child_runs(self) -> AttemptChildRuns:
        self._child_runs = self._child_runs or AttemptChildRuns(self.runtime, self.work)
        return self._child_runs

    @property
    def delegated(self) -> bool:
        return self.work.state.delegated

    @property
    def life(self) -> int:
        return self.work.state.version

    @property
    def failures(self) -> int:
        return self.work.state.tries

    @property
    def now(self) -> float:
        return self.work.state.started / 1000 + time.monotonic() - self.began

    @property
    def deadline(self) -> float | None:
        return self.work.head.deadline / 1000 or None

    @property
    def is_wanted(self) -> bool:
        return not self.work.abandoned

    def own_value(self) -> Any:
        """The value that the unit has now."""
        work, ledger = self.work, self.runtime.ledger
        if work.item is None:
            stored = runs.read_value(ledger, work.run_id, work.step)
        else:
            stored = next(runs.read_items(ledger, work.run_id, self.bound.step, range(work.item, work.item + 1))).value
        return NOTHING if stored is None else self.bound.node.codec.decode(stored)
