"""Which dead letters a run is owed. Each topic gets one letter until the run is replayed."""

from collections.abc import Iterator

from onward.coordinator import gate
from onward.coordinator.decision import Decision
from onward.coordinator.halting import OUT_OF_TIME
from onward.coordinator.state import Letter
from onward.flows.outcomes import Failure
from onward.flows.plan import COMPENSATE, UNDO
from onward.flows.statuses import Kind


def topic(step: str, reason: str) -> str:
    """A step has one letter for its own failure, and one each for its compensator and its undo."""
    return f"{step}:{reason}" if reason in (COMPENSATE, UNDO) else step


def write_letters(decision: Decision) -> None:
    """Add the letters that are owed and were not written yet."""
    head, run = decision.head, decision.run
    if decision.plan.drill:
        return
    written = dict.fromkeys(head.lettered)
    for step, reason, error, items in _owed(decision):
        if (about := topic(step, reason)) not in written:
            written[about] = None
            head.letters_made += 1
            letter_id = head.letters[about] = f"{run.id}-{head.letters_made}"
            decision.new_letters.append(
                Letter(letter_id, run.id, decision.plan.name, step, reason, error, run.now, items)
            )
    head.lettered = tuple(written)


def _owed(decision: Decision) -> Iterator[tuple[str, str, Failure, int]]:
    run = decision.run
    done = gate.main_path_done(run)
    causes = gate.blockers(run) if done and not run.head.cancelled else []
    for step in decision.plan.steps:
        unit, tally = decision.unit(step), decision.tally(step)
        if unit.stuck and not step.is_map:
            yield step.name, unit.role, unit.stuck, 0
        if unit.stuck and step.is_map:
            yield step.name, UNDO, unit.stuck, tally.undo_failed
        if tally.compensation_failed and tally.stuck and unit.closed and not tally.busy:
            yield step.name, COMPENSATE, tally.stuck, tally.compensation_failed
        if done and unit.unsure and unit.error:
            yield step.name, "uncertain", unit.error, tally.unsure
    for name in causes:
        if dispute := run.disputes.get(name.removeprefix("conflict:")) if ":" in name else None:
            yield dispute.step, "conflict", Failure(Kind.TIMEOUT, "Conflict", f"nobody settled the {name}"), 0
        elif name in run.head.overdue[1:] or name not in run.units:
            continue  # one letter is enough for a run that ran out of time
        elif name in run.head.overdue:
            yield name, "timeout", OUT_OF_TIME, 0
        elif not (run.units[name].stuck and run.units[name].role == COMPENSATE and decision.plan.by_name[name].repairs):
            untrusted = Failure(Kind.FINAL, "Untrusted", "its value is not trusted, and a step needs it to be")
            tally = decision.tally(decision.plan.by_name[name])
            yield name, "failed", run.units[name].error or untrusted, tally.total - tally.ok
    if done and not run.head.cancelled:
        for name, tally in run.tallies.items():
            lost = tally.faults - (tally.compensation_failed if decision.plan.by_name[name].repairs else 0)
            if lost > 0 and tally.error and run.units[name].listed:
                yield name, "items", tally.error, lost
