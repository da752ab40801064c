"""Which dead letters a run is owed. Each topic gets one letter until the run is replayed."""

from collections.abc import Iterator

from onward.coordinator import gate
from onward.coordinator.decision import Decision
from onward.coordinator.halting import OUT_OF_TIME
from onward.coordinator.state import Letter
from onward.flows.plan import COMPENSATE, UNDO, StepPlan
from onward.outcomes import Failure
from onward.statuses import Kind

LATE = "late"
_Owed = tuple[str, str, Failure, int]  # step, reason, error and number of items
_UNTRUSTED = Failure(Kind.FINAL, "Untrusted", "its value is not trusted, and a step needs it to be")


def topic(step: str, reason: str) -> str:
    """A step has one letter for its own failure, and one each for its compensator and its undo."""
    return f"{step}:{reason}" if reason in (COMPENSATE, UNDO) else step


def write_letters(decision: Decision) -> None:
    """Add the letters that are owed and were not written yet."""
    head = decision.head
    if decision.plan.unlisted:
        return
    written = dict.fromkeys(head.letter_topics)
    for step, reason, error, items in _owed(decision):
        if (about := topic(step, reason)) not in written:
            written[about] = None
            add_letter(decision, step, reason, error, items)
    head.letter_topics = tuple(written)


def add_letter(decision: Decision, step: str, reason: str, error: Failure, items: int = 0) -> None:
    """Open a letter on the run."""
    head, run = decision.head, decision.run
    head.letters_made += 1
    about = f"{step}:{LATE}:{head.letters_made}" if reason == LATE else topic(step, reason)  # each is another write
    letter_id = head.letters[about] = f"{run.id}-{head.letters_made}"
    decision.new_letters.append(Letter(letter_id, run.id, decision.plan.name, step, reason, error, run.now, items))


def withdraw_letter(decision: Decision, about: str) -> None:
    """Forget a topic's letter, which is no longer true."""
    head = decision.head
    head.letter_topics = tuple(other for other in head.letter_topics if other != about)
    if letter_id := head.letters.pop(about, None):
        decision.closed_letters.append(letter_id)


def _owed(decision: Decision) -> Iterator[_Owed]:
    run = decision.run
    done = gate.main_path_done(run)
    for step in decision.plan.steps:
        state, tally = decision.state(step), decision.tally(step)
        if state.stuck:
            yield step.name, UNDO if step.is_map else state.role, state.stuck, tally.undo_failed
        if tally.compensation_failed and tally.stuck and state.closed and not tally.busy:
            yield step.name, COMPENSATE, tally.stuck, tally.compensation_failed
        if done and (state.write_uncertain or tally.write_uncertain) and state.error:
            yield (
                step.name,
                "uncertain",
                state.error if state.write_uncertain else tally.error or state.error,
                tally.write_uncertain,
            )
    if done and not run.head.cancelled:
        yield from _for_blockers(decision)
        for name, tally in run.tallies.items():
            lost = tally.faults - _unrepaired(decision, decision.plan.by_name[name])
            if lost > 0 and tally.error and run.states[name].listed:
                yield name, "items", tally.error, lost


def _for_blockers(decision: Decision) -> Iterator[_Owed]:
    run, overdue = decision.run, decision.head.overdue
    questions = run.open_questions
    for name in gate.blockers(run):
        if name not in run.states:
            if question := questions.get(name):
                error = Failure(Kind.TIMEOUT, question.topic.title(), f"nobody settled the {name}")
                yield question.step, question.topic, error, 0
        elif name in overdue[:1]:  # one letter is enough for a run that ran out of time
            yield name, "timeout", OUT_OF_TIME, 0
        elif name not in overdue:
            step = decision.plan.by_name[name]
            tally, unrepaired = decision.tally(step), _unrepaired(decision, step)
            if not unrepaired or tally.faults > unrepaired:
                yield name, "failed", decision.state(step).error or _UNTRUSTED, tally.total - tally.ok


def _unrepaired(decision: Decision, step: StepPlan) -> int:
    """How many of the step's failures are covered by its compensator's letter."""
    state = decision.state(step)
    own = state.stuck is not None and state.role == COMPENSATE
    return decision.tally(step).compensation_failed + own if step.repairs else 0
