"""How a step starts, reads and rolls back its child runs."""

import hashlib
import json

from onward.coordinator import gate, interventions
from onward.coordinator.decision import Decision
from onward.coordinator.letters import topic
from onward.coordinator.standing import has_written, moved_past, was_replaced
from onward.coordinator.state import RUN_INPUT, Head, StepState, Tally
from onward.errors import NOTHING, FinalError, ReplayError, UncertainError
from onward.flows.children import PASSED, WAITS_FOR_CHILDREN, Child, Started
from onward.flows.graph import Graph
from onward.flows.plan import UNDO
from onward.flows.resuming import Wait
from onward.ledger import attempts, runs
from onward.ledger.journals import read_journal
from onward.runtime import decisions
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.outcomes import outcome_of
from onward.statuses import Kind, RunStatus, StepStatus


def child_id(ref: str, name: str = "") -> str:
    """A child's id follows from where it was started, so that starting it twice gives one run."""
    return hashlib.blake2b(f"{ref}\n{name}".encode(), digest_size=12).hexdigest()


def moved_past_by(runtime: AppRuntime, run_id: str, head: Head) -> str | None:
    """The run above this one, if any, that has acted in place of this one's failed writes."""
    if not head.parent:
        return None
    above, name, *item = head.parent.split("|")
    snapshot = runs.read_run(runtime.ledger, above)
    plan, step = snapshot.plan, snapshot.plan.by_name.get(name)
    if step is None:
        return None
    passed = name in moved_past(plan, snapshot.run_state)
    if item:
        span = range(int(item[0]), int(item[0]) + 1)
        maps = [step, *(plan.by_name[other] for other in plan.followers(step) if plan.by_name[other].writes)]
        own, *later = (next(runs.read_items(runtime.ledger, above, one, span)).state for one in maps)
        passed = passed or was_replaced(step, own) or any(state.answered or state.write_uncertain for state in later)
    entries = map(json.loads, read_journal(runtime.ledger, head.parent))
    given_up = any(isinstance(entry, dict) and run_id in entry.get(PASSED, ()) for entry in entries)
    return above if passed or given_up else moved_past_by(runtime, above, snapshot.head)


class AttemptChildRuns:
    """Implements `ChildRuns` for one attempt."""

    def __init__(self, runtime: AppRuntime, work: attempts.Work) -> None:
        self._runtime, self._work = runtime, work
        self._statuses: set[RunStatus] = set()
        self._untrusted = False
        self._gaps: list[str] = []

    def start(self, name: str, graph: Graph, data: bytes, *, replays: int | None = None) -> Started:
        runtime, run_id = self._runtime, child_id(self._work.ref, name)
        if attempts.spawn(runtime.ledger, self._work, run_id, graph.compile(), data):
            return Started(run_id, 0)
        earlier = runs.read_run(runtime.ledger, run_id)
        changed = None if earlier.value(RUN_INPUT) == data else data
        count = earlier.head.replays

        def replay(child: Decision) -> bool:
            nonlocal count
            head = child.head
            before = count = head.replays
            if head.settled and (changed or head.cancelled or count == replays):
                plan = decisions.todays_plan(runtime, graph.name) or child.plan
                interventions.replay(child, interventions.Replay(plan, input=changed, by="its parent"))
                head.deadline = min(filter(None, (head.deadline, self._work.head.deadline)), default=0)
                count = head.replays
            return count > before

        try:
            decisions.intervene(runtime, run_id, replay)
        except ReplayError as error:
            raise UncertainError(str(error)) from None  # the child has settled, so only such a write refuses it
        return Started(run_id, count)

    def read(self, name: str, graph: Graph) -> Child:
        snapshot = runs.read_run(self._runtime.ledger, child_id(self._work.ref, name))
        run, result = snapshot.run_state, snapshot.plan.result
        blockers, state = gate.blockers(run), run.states[result]
        for step in run.states.keys() & blockers:
            if (error := run.states[step].error) and error.kind is Kind.UNCERTAIN:
                raise UncertainError(f"a write stays uncertain at {step} of the child run {snapshot.id}")
        if blockers or run.head.cancelled or not state.has_value:
            cause = next((run.states[name].error for name in blockers if name in run.states), state.error)
            data, outcome = None, outcome_of(StepState(status=StepStatus.FAILED_FINAL, error=cause), NOTHING)
        else:
            assert graph.result_node
            data = snapshot.value(result)
            outcome = outcome_of(state, graph.result_node.codec.decode(data))
            outcome.trusted = outcome.trusted and not run.questions
        written = any(
            has_written(step, run.states[step.name], run.tallies.get(step.name) or Tally())
            for step in snapshot.plan.steps
        )
        taken_back = run.head.cancelled and (state.has_value or state.status is StepStatus.UNDONE)
        return Child(snapshot.id, run.head.status, outcome, gate.gaps(run), blockers, data, written, taken_back)

    def inherit(self, child: Child) -> None:
        self._statuses.add(child.status)
        self._untrusted = self._untrusted or not child.outcome.trusted
        if child.gaps:
            self.leave_gap(f"its child run lacks {', '.join(child.gaps)}")

    def leave_gap(self, reason: str) -> None:
        self._untrusted = True
        self._gaps.append(reason)

    def roll_back(self) -> None:
        runtime, work = self._runtime, self._work
        is_item = work.item is not None
        children = [child_id(work.ref)] if is_item else runs.read_children(runtime.ledger, work.run_id, work.step)
        # A later child may build on an earlier one, so they are taken back one by one, the latest first.
        for run_id in reversed(children):
            decisions.cancel(runtime, run_id, force=True)
            child = runs.read_run(runtime.ledger, run_id)
            if not child.head.settled:
                raise Wait(children=[run_id], reason=WAITS_FOR_CHILDREN)
            if any(topic(step.name, UNDO) in child.head.letters for step in child.plan.steps):
                raise FinalError(f"an undo of the child run {run_id} gave up; replay its dead letter first")

    def mark(self, state: StepState) -> None:
        """Put what was inherited on the step's success."""
        state.untrusted = state.untrusted or self._untrusted
        state.gap = "; ".join(self._gaps)[:1000]
        if state.status is StepStatus.SUCCESS and RunStatus.COMPLETED_WITH_COMPENSATION in self._statuses:
            state.status = StepStatus.COMPENSATED
        elif state.status is StepStatus.SUCCESS and RunStatus.COMPLETED_WITH_DEGRADATION in self._statuses:
            state.status = StepStatus.DEGRADED
