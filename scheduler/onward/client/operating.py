"""What a caller can do to a run besides waiting for it: replay and signal."""

import getpass
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onward.coordinator import interventions
from onward.coordinator.decision import Decision
from onward.coordinator.standing import moved_past
from onward.errors import NOTHING, InputError, NotFoundError, ReplayError
from onward.flows.names import nearest
from onward.flows.plan import Plan
from onward.ledger import runs, server
from onward.runtime import child_runs, corrections, decisions
from onward.runtime.app_runtime import AppRuntime
from onward.values.codec import Codec
from onward.values.schemas import encode_by_schema

VERDICT_WAIT = 10.0  # seconds that a caller without the code waits for a worker to check a new input


def operator(by: str | None) -> str:
    """Who is recorded as having acted."""
    try:
        return (by or getpass.getuser())[:200]
    except (OSError, KeyError):
        return ""


def as_input(plan: Plan, value: object) -> object:
    """A job's input as a mapping of its arguments. One with one parameter also takes the bare value."""
    if plan.parameters is None:
        return value
    if len(plan.parameters) == 1 and not (isinstance(value, Mapping) and value.keys() == {*plan.parameters}):
        takes_none = value in (None, {}) and not plan.schemas[""].get("required")
        return {} if takes_none else {plan.parameters[0]: value}
    return {} if value is None else value


def encode_input(plan: Plan, value: object) -> bytes:
    """A run's input, checked against the stored schema."""
    return encode_by_schema(plan.schemas[""], as_input(plan, value), f"the input of {plan.name}")


def stored_input(runtime: AppRuntime, plan: Plan, value: object) -> bytes:
    """A run's input as it is stored: checked by its schema, and by its type if this process has the code."""
    data, graph = encode_input(plan, value), runtime.catalog.graphs.get(plan.name)
    return graph.input_codec.normalise(data) if graph else data


@dataclass(frozen=True)
class ReplayRequest:
    """How to replay. `resolve` has, for each uncertain write, its value or `NOTHING`."""

    from_step: str | None = None
    input: object = NOTHING
    resolve: Mapping[str, object] = field(default_factory=dict)
    by: str | None = None
    dry_run: bool = False
    forces: bool = True  # whether `from_step` runs even if the run has moved past it

    @property
    def is_plain(self) -> bool:
        """Whether it asks only for what failed."""
        return self.from_step is None and self.input is NOTHING and not self.resolve

    def checked(self, runtime: AppRuntime, decision: Decision) -> interventions.Replay:
        """The replay of one run, with its values checked by their schemas, and by their types if the code is here."""
        plan = decisions.todays_plan(runtime, decision.plan.name) or decision.plan
        data = None if self.input is NOTHING else encode_input(plan, self.input)
        if data and (graph := corrections.code_for(runtime, plan)):
            data = graph.input_codec.normalise(data)
        resolved = {name: _receipt(runtime, plan, name, value) for name, value in self.resolve.items()}
        for name in resolved:
            _check_item(runtime, decision, name)
        return interventions.Replay(plan, self.from_step, data, resolved, operator(self.by), self.forces)


def _receipt(runtime: AppRuntime, plan: Plan, name: str, value: object) -> bytes | None:
    step = plan.by_name.get(name.partition("[")[0])
    if step is None or not step.effect:
        writes = [step.name for step in plan.steps if step.effect]
        raise ReplayError(f"flow {plan.name!r} has no write {name!r}{nearest(name, writes)}")
    if value is NOTHING:
        return None
    data = encode_by_schema(plan.schemas[step.name], value, f"the value of {name}")
    codec = _codec(runtime, plan, step.name)
    return codec.normalise(data) if codec else data


def _codec(runtime: AppRuntime, plan: Plan, name: str) -> Codec[Any] | None:
    """The step's codec, if this process has its code and its type has not changed."""
    graph = runtime.catalog.graphs.get(plan.name)
    node = graph and graph.nodes.get(name)
    return node.codec if node and node.codec.type_name == plan.by_name[name].type else None


def _check_item(runtime: AppRuntime, decision: Decision, name: str) -> None:
    """`step[index]` must name an item whose write is uncertain."""
    step_name, is_item, rest = name.partition("[")
    if not is_item:
        return
    step, index = decision.plan.by_name.get(step_name), re.fullmatch(r"(0|[1-9][0-9]{0,8})\]", rest)
    span = range(int(index[1]), int(index[1]) + 1) if index else range(0)
    items = runs.read_items(runtime.ledger, decision.run.id, step, span) if step else ()
    if not any(item.state.write_uncertain for item in items):
        raise ReplayError(f"{name!r} is not an uncertain write of run {decision.run.id}; name an item by its index")


def replay(runtime: AppRuntime, run_id: str, request: ReplayRequest, letter: str | None = None) -> list[str]:
    """Replay a run, then the runs above it. With `letter`, only while that letter is open."""
    runtime.catalog.import_modules()
    steps: list[str] = []
    parent = proposal = ""

    def change(decision: Decision) -> bool:
        nonlocal parent, proposal, steps
        head, before, steps = decision.head, decision.head.replays, []
        being_replayed = (head.replays or head.proposal) and not head.ended and request.is_plain
        if being_replayed or (letter and letter not in head.letters.values()):
            return False
        parent = head.parent
        if (above := parent.partition("|")[0]) and not runs.read_run(runtime.ledger, above).head.settled:
            raise ReplayError(f"run {run_id} is a child of {above}, which has not settled; wait for that first")
        checked = request.checked(runtime, decision)
        is_unchecked = checked.input is not None and not corrections.code_for(runtime, checked.plan)
        replayed = decision.trial() if is_unchecked else decision
        steps = interventions.replay(replayed, checked)
        _check_not_passed(runtime, replayed, steps, letter)
        if is_unchecked:
            proposal = corrections.propose(decision, checked)
        return is_unchecked or head.replays > before

    if decisions.intervene(runtime, run_id, change, dry_run=request.dry_run) and not request.dry_run:
        if proposal:
            _await_verdict(runtime, run_id, proposal)
        if parent:
            above, step, *_ = parent.split("|")
            replay(runtime, above, ReplayRequest(from_step=step, by=request.by, forces=False))
    return steps


def _check_not_passed(runtime: AppRuntime, replayed: Decision, steps: list[str], letter: str | None) -> None:
    """Refuse a replay that is for a write which this run, or a run above it, has moved past."""
    plan, run = replayed.plan, replayed.run
    if any(plan.by_name[name].writes for name in steps) and (
        above := child_runs.moved_past_by(runtime, run.id, run.head)
    ):
        raise ReplayError(f"run {above} went on without the writes of its child {run.id}, so they are not made late")
    name = next((about for about, open_id in run.head.letters.items() if open_id == letter), "")
    if later := moved_past(plan, run).get(name):
        raise ReplayError(
            f"run {run.id} went on without the write {name}, and {later} has acted on that; discard the letter, "
            f"or replay with from_step={name!r} (--from on the command line) to write it all the same"
        )


def _await_verdict(runtime: AppRuntime, run_id: str, proposal: str) -> None:
    """Raise what a worker says against a proposed input. With no answer in time, the proposal stays stored."""
    deadline = time.monotonic() + (VERDICT_WAIT if server.live_workers(runtime.ledger) else 0)
    while (head := runs.read_run(runtime.ledger, run_id).head).proposal and time.monotonic() < deadline:
        time.sleep(0.02)
    for note in head.notes:
        if note.id == corrections.refusal_id(proposal):
            raise InputError(note.action.removeprefix("refused "))


def signal(runtime: AppRuntime, run_id: str, name: str, value: Any, by: str | None) -> bool:
    """Deliver a signal. False if one had counted already."""
    plan = runs.read_run(runtime.ledger, run_id).plan
    if name not in plan.signals:
        raise NotFoundError(f"flow {plan.name!r} has no signal {name!r}{nearest(name, plan.signals)}")
    codec = _codec(runtime, plan, name)
    data = codec.encode(value) if codec else encode_by_schema(plan.schemas[name], value, f"the signal {name}")
    return decisions.intervene(
        runtime, run_id, lambda run: interventions.deliver(run, run.plan.by_name[name], data, operator(by))
    )
