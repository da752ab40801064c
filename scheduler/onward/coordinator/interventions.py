"""What people do to a run: replay it, deal with its dead letters and signal it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from onward.coordinator import gate, signals
from onward.coordinator.decision import Decision
from onward.coordinator.letters import topic, withdraw_letter
from onward.coordinator.resetting import reset, with_downstream
from onward.coordinator.standing import kept_in_replay, moved_past, stands
from onward.coordinator.state import RUN_INPUT, Letter, Move, Phase, StepState, earlier_input
from onward.errors import NotFoundError, ReplayError
from onward.flows.names import nearest
from onward.flows.plan import COMPENSATE, RECONCILE, RUN, UNDO, Mode, Plan, StepPlan
from onward.statuses import RunStatus, StepStatus
from onward.values.json_text import canonical_digest

ON_EARLIER_INPUT = "it was written for an earlier input, and is not repeated"


@dataclass(frozen=True)
class Replay:
    """What to replay with. `resolved` has, by step or `step[index]`, a write's value or `None` if it failed."""

    plan: Plan
    from_step: str | None = None
    input: bytes | None = None
    resolved: Mapping[str, bytes | None] = field(default_factory=dict)
    by: str = ""
    forces: bool = True  # whether `from_step` runs even if it is a write that the run has moved past


def replay(decision: Decision, request: Replay) -> list[str]:
    """Reset what failed and what lies downstream, on today's plan. Gives the steps that will run again."""
    head, run = decision.head, decision.run
    _check_quiet(decision)
    chosen = _adopt_plan(decision, request.plan)
    plan = decision.plan
    if request.from_step is not None:
        start = _step(plan, request.from_step)
        if stands(start, decision.state(start), decision.tally(start)):
            raise ReplayError(f"{start.name} is a write that stands, and a replay never repeats one")
        chosen.add(start.name)
    readers = {step.name for step in plan.steps if request.input is not None and _reads_input(plan, step)}
    is_new = request.input is not None and _replace_input(decision, request.input)
    chosen.update(readers, _causes_of_distrust(decision))
    forced = set(chosen)
    resolved = _resolve_writes(decision, request.resolved)
    demanded = {request.from_step} if request.forces else set()
    kept, passed = kept_in_replay(plan, run) - demanded, moved_past(plan, run).keys() - demanded
    chosen.update(step.name for step in plan.steps if decision.state(step).falls_short or decision.tally(step).undone)
    chosen.update(consumer.name for name in resolved for consumer in plan.consumers[name])
    chosen.update(question.step for question in run.open_questions.values())
    chosen.update(name for name in head.overdue if name in run.states)
    if is_new:
        chosen.update(name for name in plan.signals if any(one.name not in kept for one in plan.consumers[name]))
    steps = with_downstream(plan, chosen, kept)
    late = [step for step in plan.steps if decision.state(step).aborted and decision.state(step).answered]
    if not (steps or resolved or late or is_new or head.cancelled or head.overdue):
        return []
    for name in plan.signals:
        if run.states[name].has_value:
            signals.remember_values(decision, plan.by_name[name])
    _mark_kept_writes(decision, {step.name for step in steps})
    for step in late:  # its write happened after all
        decision.amend(step, aborted=False, error=None)
    reset(decision, steps)
    if is_new:
        _mark_writes_on_input(decision, readers)
    for step in (step for step in steps if step.is_map):
        decision.amend(step, redo_all=step.name in forced, passed=step.name in passed)
    for step in plan.steps:
        if decision.state(step).role == UNDO:  # its undo gave up, so the write stands
            decision.amend(step, role=RUN, stuck=None)
    decision.closed_letters.extend(head.letters.values())
    decision.note("replayed", request.by, tuple(head.letters.values()))
    head.letters, head.letter_topics, head.overdue = {}, (), ()
    head.replays, head.status, head.start_at = head.replays + 1, RunStatus.PENDING, 0
    head.ended = head.settled = head.cancelled = head.provisional = False
    head.decide_every_step = head.has_questions or bool(plan.signals)
    head.deadline = run.now + int(plan.timeout * 1000) if plan.timeout else 0
    return [step.name for step in steps]


def _replace_input(decision: Decision, data: bytes) -> bool:
    """Give the run a new input, and keep the one that it had. False if the two are equal."""
    earlier = decision.read(RUN_INPUT)
    if canonical_digest(earlier) == canonical_digest(data):
        return False
    decision.head.earlier_inputs += 1
    decision.inputs_set |= {RUN_INPUT: data, earlier_input(decision.head.earlier_inputs): earlier}
    return True


def _mark_writes_on_input(decision: Decision, readers: set[str]) -> None:
    """A write that stands on the earlier input is a gap. So is an uncertain one, should it turn out to stand."""
    for step in with_downstream(decision.plan, readers, kept=()):
        state = decision.state(step)
        if step.writes and step.is_map and not state.closed:
            decision.amend(step, new_input=True)
        elif step.writes and (state.answered or state.write_uncertain):
            decision.amend(step, gap=ON_EARLIER_INPUT, untrusted=True)


def _mark_kept_writes(decision: Decision, rerun: set[str]) -> None:
    """A write that was made on a gap still lacks what the replay recovers, so the gap passes to it."""
    plan = decision.plan
    refilled = rerun.intersection(gate.gaps(decision.run))
    for step in plan.steps:
        state = decision.state(step)
        kept = step.effect and not step.is_map and step.name not in rerun and state.answered
        if kept and not state.trusted and (lacked := refilled & plan.ancestors({step.name})):
            decision.amend(step, gap=f"it was written while {', '.join(sorted(lacked))} had a gap, and is not repeated")


def _causes_of_distrust(decision: Decision) -> set[str]:
    """The fallbacks and repairs above an edge that takes only trust. Its step stays blocked until they run again."""
    plan, states = decision.plan, decision.run.states
    refused = {
        source
        for step in plan.steps
        if states[step.name].falls_short
        for edge in step.edges
        for source in edge.sources
        if edge.trusted and not states[source].trusted
    }

    def is_second_best(name: str) -> bool:
        tally = decision.tally(plan.by_name[name])
        return (
            states[name].status in (StepStatus.DEGRADED, StepStatus.COMPENSATED) or tally.degraded + tally.repaired > 0
        )

    return set(filter(is_second_best, refused | plan.ancestors(refused)))


def _check_quiet(decision: Decision) -> None:
    if decision.head.settled:
        return
    busy = {state.role: name for name, state in decision.run.states.items() if state.phase}
    if UNDO in busy:
        doing = f"the undo of {busy[UNDO]} is running"
    else:
        doing = "a compensator is running" if decision.head.ended else "it has not ended"
    raise ReplayError(f"run {decision.run.id} cannot be replayed while {doing}; wait(settled=True) first")


def _adopt_plan(decision: Decision, plan: Plan) -> set[str]:
    """Move the run to today's plan. Gives the steps that are new or no longer fit."""
    old, run = decision.plan, decision.run
    decision.plan, run.head.plan = plan, plan.digest
    decision.dropped.extend(name for name in run.states if name not in plan.by_name)
    run.states = {step.name: run.states.get(step.name) or StepState() for step in plan.steps}
    run.tallies = {name: tally for name, tally in run.tallies.items() if name in plan.by_name}

    def shape(step: StepPlan | None) -> object:
        return step and (step.type, step.is_map, step.is_signal, set(step.sources))

    return {step.name for step in plan.steps if shape(step) != shape(old.by_name.get(step.name))}


def _step(plan: Plan, name: str) -> StepPlan:
    if name not in plan.by_name:
        raise NotFoundError(f"flow {plan.name!r} has no step {name!r}{nearest(name, plan.by_name)}")
    return plan.by_name[name]


def _reads_input(plan: Plan, step: StepPlan) -> bool:
    return plan.parameters is not None or any(
        not edge.sources and edge.mode in (Mode.INPUT, Mode.EACH) for edge in step.all_edges
    )


def _resolve_writes(decision: Decision, resolved: Mapping[str, bytes | None]) -> list[str]:
    """Apply what the operator says of uncertain writes. Gives the steps that now have a value."""
    uncertain = [step for step in decision.plan.steps if decision.state(step).write_uncertain]
    for name in resolved:
        if name.partition("[")[0] not in [step.name for step in uncertain]:
            raise ReplayError(f"{name!r} is not an uncertain write of run {decision.run.id}")
    answered = []
    for step in uncertain:
        given = {name: value for name, value in resolved.items() if name.partition("[")[0] == step.name}
        covered = step.name in given or (step.is_map and len(given) >= decision.tally(step).write_uncertain)
        if not covered and RECONCILE not in step.handlers and not step.idempotent:
            raise ReplayError(
                f"nobody knows whether the write {step.name} of run {decision.run.id} happened; look it up, "
                f"then replay with resolve={{{step.name!r}: its value, or NOTHING if it did not}} "
                f"(--happened or --not-happened on the command line)"
            )
        if step.is_map:
            texts = {name: value and value.decode() for name, value in given.items()}
            decision.resolutions[step.name] = msgspec.json.encode(texts)
        elif step.name in given:
            decision.move(step, resolve_write(decision.state(step), given[step.name]))
            answered += [step.name] * (given[step.name] is not None)
    return answered


def resolve_write(state: StepState, value: bytes | None) -> Move:
    """An uncertain write, once a person has said that it happened (with its value) or did not."""
    if value is None:
        return Move(replace(state, write_uncertain=False, gap=""))
    known = replace(state, status=StepStatus.SUCCESS, role=RUN, write_uncertain=False, aborted=False, error=None)
    return Move(replace(known, untrusted=True, halted=False, version=state.version + 1), value=value)


def retry_handler(decision: Decision, letter: Letter, by: str) -> bool:
    """Replay only the undo or clean-up that a letter is about. False if it is about the step itself."""
    step = _step(decision.plan, letter.step)
    if letter.reason == UNDO:
        decision.amend(step, stuck=None)
    elif letter.reason == COMPENSATE and not step.repairs and not step.is_map:
        decision.amend(step, stuck=None, phase=Phase.READY, tries=0, crashes=0)
    else:
        return False
    close_letter(decision, letter, "replayed", by)
    withdraw_letter(decision, topic(letter.step, letter.reason))
    return True


def close_letter(decision: Decision, letter: Letter, action: str, by: str) -> None:
    """Take a letter off the list, and record that on its run."""
    head = decision.head
    head.letters = {about: letter_id for about, letter_id in head.letters.items() if letter_id != letter.id}
    decision.closed_letters.append(letter.id)
    decision.note(action, by, (letter.id,))


def deliver(decision: Decision, step: StepPlan, value: bytes, by: str) -> bool:
    """Give a signal its value. Only the first counts, and none after its timeout."""
    state = decision.state(step)
    if state.closed or state.role != RUN or decision.head.cancelled:
        return False
    done = replace(state, status=StepStatus.SUCCESS, phase=Phase.IDLE, due=0, reason="", draft="", attempts=1)
    decision.move(step, Move(done, value=value))
    signals.remember_values(decision, step)
    decision.note(f"signalled {step.name}", by)
    return True
