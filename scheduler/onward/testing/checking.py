"""The fault matrix: a flow run once for each thing that can go wrong in it."""

import json
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, cast

from onward.admin.inner import runtime_of, sender_of, waiting_of
from onward.app import App
from onward.client.operating import stored_input
from onward.client.report import AttemptRecord, Report, StepReport, plan_of, snapshot_of
from onward.client.submitting import Submittable
from onward.errors import NOTHING, InputError, NotFoundError, StepError, StepTimeout
from onward.flows.graph import Graph
from onward.flows.names import nearest
from onward.flows.plan import FALLBACK, RUN, StepPlan
from onward.flows.submit_options import NO_OPTIONS
from onward.flows.timing import NO_LIMIT
from onward.ledger import runs
from onward.statuses import StepStatus
from onward.testing.driver import Driver
from onward.testing.kit import Kit, Which
from onward.testing.matrix import Case, Matrix
from onward.testing.samples import sample
from onward.testing.stand_ins import StandIns
from onward.values.secrets import mask


@dataclass(frozen=True)
class _Fault:
    step: str = ""
    words: str = "none"
    roles: tuple[str, ...] = ()
    hangs: bool = False
    item: str | int | None = None


def check(
    app: App,
    flow: str | Submittable[..., Any],
    input: object = NOTHING,
    *,
    given: Mapping[str, object] | None = None,
    writes: bool = False,
    policy: str | PathLike[str] | None = None,
) -> Matrix:
    """Run a flow or a job in a kit, with each step failing and timing out in turn.

    Steps and fallbacks are really called. Writes, their reconcilers, undos and compensators are not, unless
    `writes` is true. `given` has values for steps, by name, which are then not called either. An input, a
    signal or a write's value that is not given is made up from its type.
    """
    app.load()
    graphs = runtime_of(app).catalog.graphs
    name = flow if isinstance(flow, str) else flow.graph.name
    if name not in graphs:
        raise NotFoundError(f"app {app.name!r} has no flow or job {name!r}{nearest(name, graphs)}")
    graph = graphs[name]
    data = (
        sample(graph.input_codec, "give an input")
        if input is NOTHING
        else stored_input(runtime_of(app), graph.plan, input)
    )
    stand_ins = StandIns(app, graph, given or {}, writes=writes)

    def run(fault: _Fault) -> tuple[Report[Any], list[str]]:
        with Kit(app, policy=policy) as kit:
            stand_ins.install(kit)
            _force(kit, graph, fault)
            report = _run_to_the_end(app, graph, data, stand_ins, fault)
            stand_ins.review(kit)
            return report, list(dict.fromkeys(_problems_in(report)))

    with _without_warnings():
        healthy, known = run(_Fault())
        stand_ins.learn(graph, healthy)
        advice = "; its input was made up, so give a real one" if input is NOTHING else ""
        failure = [f"the run fails at {', '.join(healthy.blockers)}{advice}"] if healthy.blockers else []
        cases = [_case(graph, _Fault(), healthy, known + failure)]
        for step in healthy.steps.values():
            for fault in _faults_of(step):
                report, problems = run(fault)
                if fault.hangs and not report.settled and _has_no_limit(plan_of(step)):
                    continue  # nothing was declared that would end the wait, so there is no such case
                cases.append(_case(graph, fault, report, [problem for problem in problems if problem not in known]))
    return Matrix(graph.name, cases, list(stand_ins.used))


def _faults_of(step: StepReport) -> Iterator[_Fault]:
    name, fallbacks = step.name, plan_of(step).fallbacks
    if plan_of(step).is_signal:
        if plan_of(step).handlers[RUN].timeout:
            yield _Fault(name, "times out", hangs=True)
    else:
        yield _Fault(name, "fails", (RUN,))
        yield _Fault(name, "times out", (RUN,), hangs=True)
        if plan_of(step).is_map and (first := step.items(0, 1)):
            yield _Fault(name, "loses one item", (RUN, *fallbacks), item=first[0].key)
    for count, role in enumerate(fallbacks, 1):
        roles = fallbacks[:count] if plan_of(step).is_signal else (RUN, *fallbacks[:count])
        yield _Fault(name, f"fails, {plan_of(step).handlers[role].name} too", roles)


def _has_no_limit(step: StepPlan) -> bool:
    return step.handlers[RUN].timeout == NO_LIMIT


def _force(kit: Kit, graph: Graph, fault: _Fault) -> None:
    for role in fault.roles:
        which = Which(role=role) if fault.item is None else Which(role=role, item=fault.item)
        kit.fail(graph.nodes[fault.step], "timeout" if fault.hangs else "final", **which)


def _run_to_the_end(app: App, graph: Graph, data: bytes, stand_ins: StandIns, fault: _Fault) -> Report[Any]:
    run = sender_of(app).send(graph.plan, data, NO_OPTIONS)
    signalled = {(run.id, fault.step)}

    def deliver_signals(run_id: str) -> Report[Any]:
        report = app.run(run_id).report()
        for step in snapshot_of(report).plan.steps:
            if step.is_signal and (run_id, step.name) not in signalled:
                signalled.add((run_id, step.name))
                node = runtime_of(app).catalog.graphs[report.flow].nodes[step.name]
                app.run(run_id).signal(step.name, stand_ins.value_of(node), by="a check")
            for child in runs.read_children(runtime_of(app).ledger, run_id, step.name) if step.child_flows else ():
                deliver_signals(child)
        return report

    cast(Driver, waiting_of(app)).work(math.inf, lambda: deliver_signals(run.id).settled)
    return run.report()


def _problems_in(report: Report[Any]) -> Iterator[str]:
    if not report.settled:
        yield "the run never ends"
    deliberate = {StepTimeout.__name__, *_names_below(StepError)}
    for step in report.steps.values():
        for attempt in _attempts_of(step):
            # Only what a handler raised has a traceback.
            if not attempt.error or not attempt.error.traceback or attempt.error.type in deliberate:
                continue
            who = step.name if attempt.role == RUN else _handler_name(plan_of(step), attempt.role)
            if attempt.error.type == InputError.__name__ and attempt.error.message.startswith("the value of "):
                yield f"{who} fails its schema: {attempt.error.message}"
            elif _reads_a_gap(report, plan_of(step)):
                yield f"{who} crashes on a gap: {attempt.error}"
            else:
                yield f"{who} raises {attempt.error}"


def _attempts_of(step: StepReport) -> Iterator[AttemptRecord]:
    yield from step.history()
    for index, item in enumerate(step.items() if plan_of(step).is_map else ()):
        if item.status is not StepStatus.SUCCESS:
            yield from step.history(index)


def _handler_name(step: StepPlan, role: str) -> str:
    return f"{step.name}'s {FALLBACK if role in step.fallbacks else f'{role} handler'} {step.handlers[role].name}"


def _reads_a_gap(report: Report[Any], step: StepPlan) -> bool:
    """Whether an input is missing, or was a draft before its repair."""
    gaps = set(report.gaps)
    return any(name in gaps or report.steps[name].status is StepStatus.COMPENSATED for name in step.sources)


def _names_below(error: type) -> set[str]:
    return {error.__name__}.union(*map(_names_below, error.__subclasses__()))


def _case(graph: Graph, fault: _Fault, report: Report[Any], problems: list[str]) -> Case:
    blocked = [name for name, step in report.steps.items() if step.status is StepStatus.BLOCKED]
    result = None
    if report.has_value:
        codec = graph.nodes[graph.plan.result].codec
        result = json.dumps(mask(codec.schema(), snapshot_of(report).value(graph.plan.result)), ensure_ascii=False)
    return Case(fault.step, fault.words, report.status, result, report.gaps, blocked, report.blockers, problems)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Every forced failure would be logged as one."""
    logger = logging.getLogger("onward")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
