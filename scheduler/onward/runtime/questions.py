"""The questions that an attempt asks of a person. They are stored with its result, and dropped if it fails."""

from collections.abc import Iterable
from typing import Any

from onward.coordinator.state import Answer, Question
from onward.flows.plan import Plan
from onward.ledger import runs
from onward.ledger.attempts import Work
from onward.ledger.ledger import Ledger
from onward.ledger.records import to_json


class AttemptQuestions:
    """The last call about a subject counts."""

    def __init__(self, ledger: Ledger, plan: Plan, work: Work) -> None:
        self._ledger, self._work = ledger, work
        self.asked: dict[str, Question] = {}
        self._withdrawn: set[str] = set()
        # Only a step that comes after a question has seen enough to withdraw it.
        known = runs.read_run(ledger, work.run_id).run_state.questions if work.head.has_questions else {}
        above = plan.ancestors([work.step]) if known else set()
        self._inherited = {subject for subject, question in known.items() if question.step in above}

    def ask(self, topic: str, subject: str, details: dict[str, Any], *, waived: bool = False) -> None:
        """Leave a question, with plain data for whoever answers it."""
        self.asked[subject] = Question(self._work.step, self._work.state.started, details, waived, topic=topic)

    def withdraw(self, subjects: Iterable[str]) -> None:
        """Take back what this attempt, or a step before it, has asked about these."""
        for subject in subjects if self._inherited or self.asked else ():
            self.asked.pop(subject, None)
            if subject in self._inherited:
                self._withdrawn.add(subject)

    def answers(self) -> dict[str, Answer]:
        """What people have answered in this run, by subject."""
        return runs.read_answers(self._ledger, self._work.run_id) if self._work.head.has_questions else {}

    @property
    def any_open(self) -> bool:
        """Whether it has asked a question that holds the run."""
        return any(not question.waived for question in self.asked.values())

    def extras(self) -> dict[str, Any]:
        """What the settlement carries."""
        asked = {subject: to_json(question).decode() for subject, question in self.asked.items()}
        return {name: part for name, part in (("questions", asked), ("withdrawn", list(self._withdrawn))) if part}
