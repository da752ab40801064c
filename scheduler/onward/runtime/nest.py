"""How a nested step starts, reads and rolls back its child runs."""

import hashlib

from onward.coordinator import gate
from onward.coordinator.state import Unit
from onward.flows.errors import NOTHING, FinalError, ReplayError
from onward.flows.flow import Graph
from onward.flows.nesting import Child, Suspend
from onward.flows.plan import UNDO
from onward.flows.statuses import RunStatus, StepStatus
from onward.ledger import holds, runs
from onward.runtime import decisions
from onward.runtime.host import Host
from onward.runtime.outcomes import outcome_of


def child_id(ref: str, name: str = "") -> str:
    """A child's id follows from where it was started, so that starting it twice gives one run."""
    return hashlib.blake2b(f"{ref}\n{name}".encode(), digest_size=12).hexdigest()


class RunNest:
    """The `Nest` of one attempt."""

    def __init__(self, host: Host, work: holds.Work) -> None:
        self._host, self._work = host, work
        self.resumed = bool(work.unit.children)
        self.life = work.unit.version
        self._statuses: set[RunStatus] = set()
        self._untrusted = False
        self._gaps: list[str] = []

    def memo(self) -> bytes | None:
        return runs.read_memo(self._host.ledger, self._work.ref)

    def start(self, name: str, graph: Graph, data: bytes, *, replay: bool = True) -> str:
        host, run_id = self._host, child_id(self._work.ref, name)
        if not holds.spawn(host.ledger, self._work, run_id, graph.compile(), data) and replay:
            earlier = runs.read_run(host.ledger, run_id)
            changed = None if earlier.field("input") == data else data
            plan = decisions.todays_plan(host, graph.name)
            try:
                decisions.intervene(
                    host,
                    run_id,
                    lambda run: run.head.settled and decisions.replay(run, plan, data=changed, by="its parent"),
                )
            except ReplayError as error:
                raise FinalError(str(error)) from None
        return run_id

    def child(self, name: str, graph: Graph) -> Child:
        snapshot = runs.read_run(self._host.ledger, child_id(self._work.ref, name))
        run, result = snapshot.state, snapshot.plan.result
        blockers, unit = gate.blockers(run), run.units[result]
        if blockers or run.head.cancelled or not unit.has_value:
            cause = next((run.units[name].error for name in blockers if name in run.units), unit.error)
            outcome = outcome_of(Unit(status=StepStatus.FAILED_FINAL, error=cause), NOTHING)
        else:
            assert graph.result_node
            outcome = outcome_of(unit, graph.result_node.codec.decode(snapshot.field(f"v:{result}")))
        return Child(snapshot.id, run.head.status, outcome, gate.gaps(run), blockers)

    def inherit(self, child: Child) -> None:
        self._statuses.add(child.status)
        self._untrusted = self._untrusted or not child.outcome.trusted
        if child.gaps:
            self.leave_gap(f"its child run lacks {', '.join(child.gaps)}")

    def leave_gap(self, reason: str) -> None:
        self._untrusted = True
        self._gaps.append(reason)

    def roll_back(self) -> None:
        host, work = self._host, self._work
        is_item = work.item is not None
        children = [child_id(work.ref)] if is_item else runs.read_children(host.ledger, work.run_id, work.step)
        for run_id in children:
            decisions.cancel(host, run_id, force=True)
        heads = {run_id: runs.read_run(host.ledger, run_id).head for run_id in children}
        if busy := [run_id for run_id, head in heads.items() if not head.settled]:
            raise Suspend(busy)
        for run_id, head in heads.items():
            if any(topic.endswith(f":{UNDO}") for topic in head.letters):
                raise FinalError(f"an undo of the child run {run_id} gave up; replay its dead letter first")

    def mark(self, unit: Unit) -> None:
        """Put what was inherited on the step's success."""
        unit.untrusted = unit.untrusted or self._untrusted
        unit.gap = "; ".join(self._gaps)[:1000]
        if unit.status is StepStatus.SUCCESS and RunStatus.COMPLETED_WITH_COMPENSATION in self._statuses:
            unit.status = StepStatus.COMPENSATED
        elif unit.status is StepStatus.SUCCESS and RunStatus.COMPLETED_WITH_DEGRADATION in self._statuses:
            unit.status = StepStatus.DEGRADED
