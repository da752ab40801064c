"""Questions that a step's result leaves for a person.

An open one keeps its run WAITING, holds back the run's writes, and fails the run when its time is up. An answer runs
the step again. What a question is about is up to the code that asks it.
"""

from msgspec import Raw
from msgspec.structs import replace

from onward.coordinator.decision import Decision
from onward.coordinator.state import Answer


def check_clocks(decision: Decision) -> None:
    """Note the questions that nobody answered in time."""
    head, run = decision.head, decision.run
    for name, question in () if head.overdue or head.cancelled else run.open_questions.items():
        if question.answered:
            continue
        due = question.since + int(decision.plan.conflict_timeout * 1000)
        if run.now < due:
            decision.wake(due)
        elif len(head.overdue) < 100:
            head.overdue = (*head.overdue, name)


def answer(decision: Decision, subject: str, value: bytes) -> bool:
    """Store an answer, which is JSON, with the details that it was given on. Only the first counts."""
    question = decision.run.questions[subject]
    if question.answered or question.waived or decision.head.settled:
        return False
    # A write is never repeated, so its question can only be waived.
    is_write = decision.plan.by_name[question.step].effect
    closed = replace(question, answered=not is_write, waived=is_write)
    decision.questions[subject] = decision.run.questions[subject] = closed
    decision.answers[subject] = Answer(Raw(value), question.details)
    return True
