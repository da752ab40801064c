"""Whether a handler can be called on its inputs as they stand."""

from collections.abc import Collection, Iterable, Mapping
from enum import Enum

from msgspec.structs import replace

from onward.coordinator.ladder import RetryContext, conclude
from onward.coordinator.state import DEFAULT, Head, Move, Phase, StepState
from onward.flows.plan import EdgePlan, Mode, Plan, StepPlan
from onward.outcomes import Failure
from onward.statuses import Kind, StepStatus

LATE = Failure(Kind.TIMEOUT, "DeadlinePassed", "no answer before the deadline")


class Verdict(Enum):
    """What an edge says about its step, from the weakest to the strongest."""

    GO = 0
    WAIT = 1
    BLOCKED = 2
    NOT_TAKEN = 3


def as_seen(source: StepState, step: StepPlan | None, late: bool) -> StepState:
    """An input as its consumer sees it: one that missed the deadline is a timeout, whatever it did since."""
    if not late:
        return source
    has_default = step is not None and step.default is not None and not step.is_map
    return StepState(
        status=StepStatus.CANCELLED,
        error=LATE,
        version=source.version,
        listed=source.listed,
        draft=DEFAULT if has_default else "",
    )


def admit(
    step: StepPlan,
    edges: Iterable[EdgePlan],
    inputs: Mapping[str, StepState],
    signals: Collection[str],
    *,
    is_item: bool = False,
) -> tuple[Verdict, list[str]]:
    """The strongest verdict of the edges, and the inputs that block."""
    verdict, blocking = Verdict.GO, []
    for edge in edges:
        if not edge.sources:
            continue
        taken = (name for name in edge.sources if inputs[name].status is not StepStatus.NOT_TAKEN)
        name = next(taken, edge.sources[0])
        found = _judge(step, edge, inputs[name], is_item, name in signals)
        if found is Verdict.BLOCKED:
            blocking.append(name)
        if found.value > verdict.value:
            verdict = found
    return verdict, blocking


def _judge(step: StepPlan, edge: EdgePlan, source: StepState, is_item: bool, is_signal: bool) -> Verdict:
    follows = edge.mode is Mode.EACH and step.upstream and not is_item
    if follows and source.listed and source.status is not StepStatus.CANCELLED:
        return Verdict.GO  # each item is judged on its own
    if not source.closed:
        return Verdict.WAIT
    if source.aborted:
        return Verdict.BLOCKED
    if edge.mode in (Mode.MAYBE, Mode.GATHERED):
        return Verdict.GO
    if source.status is StepStatus.NOT_TAKEN:
        return Verdict.NOT_TAKEN
    if edge.trusted and not source.trusted:
        return Verdict.BLOCKED
    if source.answered or (source.draft and not step.writes):
        return Verdict.GO
    if source.status is StepStatus.COMPENSATING:
        return Verdict.WAIT
    # A signal's default is what silence means, not a stand-in for a value that was lost.
    return Verdict.GO if is_signal and source.draft == DEFAULT else Verdict.BLOCKED


def streamed_from(plan: Plan, step: StepPlan, head: Head) -> str | None:
    """The map whose items the step takes one by one, as they end. Once there is a question, no write does."""
    return None if head.barrier or (step.writes and head.has_questions) else plan.streamed.get(step.name)


def refuse(
    context: RetryContext,
    state: StepState,
    verdict: Verdict,
    blocking: list[str],
    inputs: Mapping[str, StepState],
) -> Move:
    """End a unit that is blocked or not taken, without calling it."""
    state = replace(state, read=versions(inputs))
    if verdict is Verdict.NOT_TAKEN:
        ended = replace(state, status=StepStatus.NOT_TAKEN, phase=Phase.IDLE, awaiting=False, draft="")
        untaken = (source for source in inputs.values() if source.status is StepStatus.NOT_TAKEN)
        ended.untrusted = has_untrusted_predicate(context.step, inputs) or any(source.untrusted for source in untaken)
        return Move(ended, "not taken")
    first = inputs[blocking[0]]
    lack = "is not trusted" if first.answered else f"is {first.status}"
    kind = first.error.kind if first.error else Kind.FINAL
    state.error = Failure(kind, "Blocked", f"needs {blocking[0]}, which {lack}")
    roots = (root for name in blocking for root in inputs[name].causes or (name,))
    state.causes = tuple(dict.fromkeys(roots))[:20]
    move = conclude(context, state, StepStatus.BLOCKED)
    if any(inputs[name].aborted for name in blocking) and not context.is_item:
        # An abort stops everything below it, also steps that could do without.
        move.state.aborted, move.state.draft, move.value = True, "", None
    return move


def has_untrusted_predicate(step: StepPlan, inputs: Mapping[str, StepState]) -> bool:
    """Whether the step's predicate reads something that is not trusted."""
    asked = (inputs[name] for edge in step.when or () for name in edge.sources)
    return any(source.closed and not source.keeps_trust for source in asked)


def versions(inputs: Mapping[str, StepState]) -> dict[str, int]:
    """What a unit records of the inputs that it read."""
    return {name: source.version for name, source in inputs.items() if source.version != 1}


def is_stale(state: StepState, inputs: Mapping[str, StepState]) -> bool:
    """Whether an input has changed since the unit read it."""
    return state.read != versions(inputs)
