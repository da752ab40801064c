"""Starting drills, and judging their runs."""

import contextlib
from collections.abc import Mapping

from msgspec.structs import replace

from onward.client.client import Client
from onward.client.operating import stored_input
from onward.client.report import Report, moment, plan_of, snapshot_of
from onward.client.run import find_run
from onward.coordinator import interventions, ladder
from onward.coordinator.decision import Decision
from onward.drills.plans import drill_plan, why_not_drilled
from onward.drills.results import DrillResult, Pending, add_pending, read_pending, read_results, record
from onward.errors import InputError, NotFoundError
from onward.flows.names import Duration, nearest, seconds
from onward.flows.plan import RUN, Plan, StepPlan
from onward.flows.submit_options import NO_OPTIONS
from onward.ledger import server
from onward.ledger.submission import Submission
from onward.runtime import decisions
from onward.statuses import StepStatus
from onward.values.schemas import encode_by_schema

DEFAULT_TIMEOUT = 120.0


class Drills:
    """An app's drills: `app.drills`. They need none of the workers' code.

    A drill runs the steps before its target, then one fallback. It performs no write, and is in no listing,
    figure or dead letter. `given` has values for earlier steps, which are then not run: every write, signal
    and child flow before the target needs one.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._runtime = client, client.runtime

    def run(
        self,
        target: str,
        input: object = None,
        *,
        given: Mapping[str, object] | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> list[DrillResult]:
        """Drill each fallback of "FLOW.STEP", or of a job, and give the results in the fallbacks' order.

        Raises `NotFoundError` or `InputError` for a drill that cannot be held as asked.
        """
        patience = seconds(timeout, "timeout")
        started = self.start(target, input, given=given, timeout=patience)
        return [self._await(Pending(drill, patience)) if drill.run_id else drill for drill in started]

    def start(
        self,
        target: str,
        input: object = None,
        *,
        given: Mapping[str, object] | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> list[DrillResult]:
        """Like `run`, without waiting. A drill with a `run_id` is under way, and `collect` records its result."""
        patience = seconds(timeout, "timeout")
        plans, data, values = self._prepare(target, input, given or {})
        return [self._launch(plan, data, values, patience) for plan in plans]

    def check(self, target: str, input: object = None, *, given: Mapping[str, object] | None = None) -> None:
        """Raise what `start` would, and start nothing."""
        self._prepare(target, input, given or {})

    def collect(self) -> list[DrillResult]:
        """Record the drills that have ended or run out of time, and give them. Any process may, at any time."""
        ledger, results = self._runtime.ledger, []
        for pending in read_pending(ledger):
            try:
                report = find_run(self._client, pending.drill.run_id).report()
            except NotFoundError:
                results.append(self._record(pending.drill, "its run was deleted before anybody read it"))
                continue
            if report.ended or _time_left(pending, report) <= 0:
                results.append(self._judge(pending, report))
        return results

    def results(self) -> list[DrillResult]:
        """The last result of each fallback that has been drilled and still exists."""
        results = read_results(self._runtime.ledger)
        existing = {
            f"{plan.name}.{step.name}.{step.handlers[role].name}"
            for plan in (self._client.plans().values() if results else ())
            for step in plan.steps
            for role in step.fallbacks
        }
        return [result for result in results if result.name in existing]

    def failed(self) -> list[DrillResult]:
        """The fallbacks whose last drill failed."""
        return [result for result in self.results() if not result.passed]

    def _prepare(
        self, target: str, input: object, given: Mapping[str, object]
    ) -> tuple[list[Plan], bytes, dict[str, bytes]]:
        plan, step = self._locate(target)
        plans = [drill_plan(plan, step, role, given) for role in step.fallbacks]
        data = stored_input(self._client.runtime, plan, input)
        return plans, data, {name: self._encode(plan, name, value) for name, value in given.items()}

    def _locate(self, target: str) -> tuple[Plan, StepPlan]:
        flow, _, name = target.partition(".")
        plan = self._client.plan(flow)
        step = plan.steps[0] if plan.parameters is not None and not name else plan.by_name.get(name)
        if step is None:
            known = [one.name for one in plan.steps if not why_not_drilled(one)] or plan.by_name
            raise NotFoundError(f"{target!r} names no step; write FLOW.STEP{nearest(name, known)}")
        if reason := why_not_drilled(step):
            raise InputError(f"{target} {reason}")
        return plan, step

    def _encode(self, plan: Plan, name: str, value: object) -> bytes:
        data = encode_by_schema(plan.schemas.get(name, {}), value, f"the value of {plan.name}.{name}")
        graph = self._runtime.catalog.graphs.get(plan.name)
        return graph.nodes[name].codec.normalise(data) if graph else data

    def _launch(self, plan: Plan, data: bytes, values: Mapping[str, bytes], timeout: float) -> DrillResult:
        ledger, step = self._runtime.ledger, plan.by_name[plan.result]
        drill = DrillResult(
            plan.name, step.name, step.handlers[step.fallbacks[0]].name, moment(server.server_time(ledger))
        )
        if obstacle := self._obstacle(plan, values):
            return self._record(drill, obstacle)
        (run_id,) = Submission(ledger, plan, [(data, None)], NO_OPTIONS).send()
        drill = replace(drill, run_id=run_id)
        add_pending(ledger, Pending(drill, timeout))

        def supply(run: Decision) -> bool:
            for name in values.keys() & plan.by_name.keys():
                interventions.deliver(run, plan.by_name[name], values[name], "a drill")
            if step.is_signal:  # it has no attempt of its own to give up
                run.move(step, ladder.descend(ladder.RetryContext(step), run.state(step)))
            return True

        if values or step.is_signal:
            decisions.intervene(self._runtime, run_id, supply)
        return drill

    def _obstacle(self, plan: Plan, given: Mapping[str, bytes]) -> str:
        """What would keep the fallback from being called, in a real run too."""
        plan = self._runtime.follow_policy().applied_to(plan)
        step = plan.by_name[plan.result]
        needed = [step.handlers[step.fallbacks[0]].queue]
        needed += [one.handlers[RUN].queue for one in plan.steps if one.name not in given and not one.is_signal]
        served = {queue for worker in server.live_workers(self._runtime.ledger) for queue in worker.queues}
        return next((f"no worker serves the queue {queue}" for queue in needed if queue not in served), "")

    def _await(self, pending: Pending) -> DrillResult:
        run = find_run(self._client, pending.drill.run_id)
        with contextlib.suppress(TimeoutError):
            run.wait(max(0, _time_left(pending, run.report())))
        return self._judge(pending, run.report())

    def _judge(self, pending: Pending, report: Report[object]) -> DrillResult:
        drill, head = pending.drill, snapshot_of(report).head
        took = ((head.updated if report.ended else snapshot_of(report).now) - head.created) / 1000
        if report.ended and not head.cancelled:
            return self._record(replace(drill, seconds=took), _fault_in(report, drill.step))
        why = [step.waiting for step in report.steps.values() if step.waiting]
        result = self._record(
            replace(drill, seconds=took), ": ".join([f"no answer in {pending.timeout:g} s", *why[:1]])
        )
        decisions.cancel(self._runtime, drill.run_id)
        return result

    def _record(self, drill: DrillResult, fault: str) -> DrillResult:
        result = replace(drill, passed=not fault, reason=fault)
        record(self._runtime.ledger, result)
        return result


def _time_left(pending: Pending, report: Report[object]) -> float:
    return pending.timeout - (snapshot_of(report).now - snapshot_of(report).head.created) / 1000


def _fault_in(report: Report[object], name: str) -> str:
    """Why a drill's run shows no working fallback, or "" if it does."""
    step = report.steps[name]
    if step.status is StepStatus.DEGRADED:
        return ""
    for earlier in report.blockers:
        if earlier != name and earlier in report.steps:
            return f"it was not reached, since {earlier} failed: {report.steps[earlier].error}"
    if step.status is StepStatus.NOT_TAKEN:
        return "the step is not taken on this input"
    if plan_of(step).is_map and step.status is StepStatus.SUCCESS:
        return "the map has no items on this input"
    return str(step.error or "its inputs were not there")
