"""How a run stands, as a caller sees it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from onward.conflicts import Conflict, conflicts_in
from onward.coordinator import gate
from onward.coordinator.admission import LATE
from onward.coordinator.decision import implied_entry
from onward.coordinator.state import Entry, Phase, StepState, Tally, earlier_input
from onward.errors import DefinitionError, InputError, NoValueError
from onward.flows.deploys import MisfitError, RunCodec, planned
from onward.flows.plan import StepPlan
from onward.ledger import runs, server
from onward.ledger.workers import WorkerInfo
from onward.outcomes import Failure, Outcome
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.attempt_context import attempt_id
from onward.runtime.outcomes import item_outcomes
from onward.statuses import Kind, RunStatus, StepStatus
from onward.values.json_text import parse, unpack
from onward.values.secrets import mask

T_co = TypeVar("T_co", covariant=True)

_WITHOUT_RESULT = frozenset({RunStatus.FAILED, RunStatus.CANCELLED})


def moment(ms: int) -> datetime:
    """A time on Redis's clock."""
    return datetime.fromtimestamp(ms / 1000, UTC)


@dataclass(frozen=True)
class AttemptRecord:
    """One call of a handler. `decision` says in words what followed; `read` has the inputs' versions."""

    id: str
    role: str
    worker: str
    started: datetime
    seconds: float | None
    decision: str
    error: Failure | None
    read: Mapping[str, int]


@dataclass(frozen=True)
class ItemCounts:
    """A map's items. `ok` includes the degraded and the repaired; `failed` ended without an answer."""

    total: int
    ok: int
    failed: int
    running: int
    pending: int
    degraded: int
    repairing: int
    repaired: int
    undone: int


class StepReport:
    """One step of a report."""

    def __init__(self, report: "Report[Any]", step: StepPlan) -> None:
        self._report, self._plan = report, step
        self.name = step.name
        self._state: StepState = report._snapshot.state(step)

    @property
    def status(self) -> StepStatus:
        """Where the step stands."""
        return self._state.status

    @property
    def trusted(self) -> bool:
        """Whether it is a primary success whose inputs were all present and trusted."""
        return self._state.trusted

    @property
    def attempts(self) -> int:
        """How often its primary handler was called and charged, since the last replay."""
        return self._state.attempts

    @property
    def error(self) -> Failure | None:
        """Its latest failure, with the traceback; `None` after a success of its own."""
        error = self._state.error
        if error is None or not error.id or self._plan.is_map:
            return error
        logged = (attempt.error for attempt in self.history() if attempt.error and attempt.error.id == error.id)
        return replace(error, traceback=next(logged, error).traceback)

    @property
    def has_value(self) -> bool:
        """Whether `value` can be read: its own, a draft or a default."""
        return self._state.has_value and not self._state.gap if self._plan.is_map else self._state.has_value

    @property
    def value(self) -> Any:
        """The step's value; for a map, the list of its items' values. Raises `NoValueError` if there is none."""
        if not self.has_value:
            hint = "; read .items() for those it has" if self._plan.is_map else ""
            raise NoValueError(f"step {self.name} is {self.status} and has no value{hint}")
        if self._plan.is_map:
            return [item.value for item in self.items()]
        return self._decode(self._report._snapshot.value(self.name))

    @property
    def counts(self) -> ItemCounts:
        """A map's counts of items."""
        tally = tally_of(self)
        return ItemCounts(
            total=tally.total,
            ok=tally.ok,
            failed=tally.closed - tally.ok - tally.undone,
            running=tally.running,
            pending=max(0, tally.total - tally.closed - tally.running),
            degraded=tally.degraded,
            repairing=tally.repairing,
            repaired=tally.repaired,
            undone=tally.undone,
        )

    @property
    def children(self) -> list[str]:
        """The ids of the child runs that the step has started, for `app.run`."""
        snapshot = self._report._snapshot
        return runs.read_children(snapshot.ledger, snapshot.id, self.name) if self._plan.child_flows else []

    def items(self, start: int = 0, stop: int | None = None) -> list[Outcome[Any]]:
        """The outcomes of a map's items, as they stand now."""
        snapshot, indexes = self._report._snapshot, range(self.counts.total)[start:stop]
        cut = (self._state.error or LATE) if self._state.closed else None
        return list(item_outcomes(snapshot.ledger, snapshot.id, self._plan, indexes, self._decode, cut))

    def history(self, item: int | None = None) -> list[AttemptRecord]:
        """The step's or one item's attempts: the first 5 and the latest 15."""
        snapshot, state = self._report._snapshot, self._state
        if item is not None:
            state = next(runs.read_items(snapshot.ledger, snapshot.id, self._plan, range(item, item + 1))).state
        entries = runs.read_history(snapshot.ledger, snapshot.id, self.name, item) if state.logged else []
        if state.phase is Phase.RUNNING:
            entries.append(Entry(state.logged, state.role, state.worker, state.started, -1, "running"))
        elif not state.logged and state.started and state.answered:
            entries.append(implied_entry(state))
        ref = "|".join(str(part) for part in (snapshot.id, self.name, item) if part is not None)
        return [
            AttemptRecord(
                attempt_id(ref, entry.number),
                entry.role,
                entry.worker,
                moment(entry.started),
                None if entry.took < 0 else entry.took / 1000,
                entry.decision,
                entry.error,
                {name: entry.read.get(name, 1) for name in self._plan.sources},
            )
            for entry in entries
        ]

    @property
    def waiting(self) -> str | None:
        """Why the step is held up, in words, if it is."""
        state, report = self._state, self._report
        if state.phase is Phase.LIMITED:
            return state.reason or "waits for its limit"
        if state.phase not in (Phase.READY, Phase.OPEN):
            return (state.phase and state.reason) or None
        if (start := report._snapshot.head.start_at) > report._snapshot.now:
            return f"starts at {moment(start):%Y-%m-%d %H:%M:%S} UTC"
        policy = report._runtime.follow_policy()
        queue = policy.applied_to(report._snapshot.plan).by_name[self.name].handlers[state.role].queue
        for scope in (f"queue:{queue}", f"flow:{report.flow}", f"step:{report.flow}.{self.name}"):
            if scope in policy.config.paused:
                return f"the {scope.replace(':', ' ')} is paused"
        if not any(queue in worker.queues for worker in report._workers):
            return f"no worker serves the queue {queue}"
        return state.reason or None

    @property
    def _decode(self) -> Callable[[bytes], Any]:
        """By the step's type if this process has code that can read the value; else as plain JSON."""
        graph = self._report._runtime.catalog.graphs.get(self._report.flow)
        node = graph and graph.nodes.get(self.name)
        try:
            codec = node and RunCodec(node.codec, planned(self._report._snapshot.plan, self.name), lambda: True)
        except DefinitionError:
            codec = None
        return partial(_typed_or_plain, codec) if codec else parse

    def __repr__(self) -> str:
        return f"StepReport({self.name}, {self.status}, attempts={self.attempts}, error={self._state.error})"


def _typed_or_plain(codec: RunCodec, data: bytes) -> Any:
    try:
        return codec.decode(data)
    except InputError as error:
        if isinstance(error, MisfitError) or unpack(data)[0].written_as:
            return parse(data)
        raise


class _Steps(Mapping[str, StepReport]):
    def __init__(self, report: "Report[Any]") -> None:
        self._report, self._plans = report, report._snapshot.plan.by_name

    def __getitem__(self, name: str) -> StepReport:
        return StepReport(self._report, self._plans[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def __len__(self) -> int:
        return len(self._plans)


class Report(Generic[T_co]):
    """A run at one moment. Large values, items and histories are fetched when they are read."""

    def __init__(self, runtime: AppRuntime, snapshot: runs.Snapshot) -> None:
        self._runtime, self._snapshot = runtime, snapshot
        self.run_id = snapshot.id
        self.status: RunStatus = snapshot.head.status

    @property
    def flow(self) -> str:
        """The name of the flow or job."""
        return self._snapshot.plan.name

    @property
    def ended(self) -> bool:
        """Whether the main path has ended."""
        return self._snapshot.head.ended

    @property
    def settled(self) -> bool:
        """Whether its compensators and undos have ended too."""
        return self._snapshot.head.settled

    @property
    def steps(self) -> Mapping[str, StepReport]:
        """The steps by name, in dependency order."""
        return _Steps(self)

    @property
    def _result(self) -> StepReport | None:
        if not self._snapshot.head.ended or self.status in _WITHOUT_RESULT:
            return None
        plan = self._snapshot.plan
        return StepReport(self, plan.by_name[plan.result])

    @property
    def has_value(self) -> bool:
        """Whether the run has a result."""
        return self._result is not None and self._result.has_value

    @property
    def value(self) -> T_co:
        """The result. Raises `NoValueError`, with the reason, if there is none."""
        result = self._result
        if result is None or not result.has_value:
            states = self._snapshot.run_state.states
            causes = [f"{name} ({states[name].error})" if name in states else name for name in self.blockers]
            raise NoValueError(
                f"run {self.run_id} is {self.status} and has no value{': ' * bool(causes)}{', '.join(causes)}"
            )
        return result.value  # type: ignore[no-any-return]

    @property
    def trusted(self) -> bool:
        """Whether the result is a primary success on inputs that were all present and trusted."""
        return self._result is not None and self._result.trusted and not self.conflicts

    @property
    def earlier_inputs(self) -> list[Any]:
        """The inputs that replays have replaced, oldest first, as plain data with their secrets masked."""
        numbers, schema = range(1, self._snapshot.head.earlier_inputs + 1), self._snapshot.plan.schemas[""]
        return [mask(schema, self._snapshot.value(earlier_input(number))) for number in numbers]

    @property
    def gaps(self) -> list[str]:
        """The steps that were skipped, blocked or late, lost items, or left a draft unrepaired."""
        return gate.gaps(self._snapshot.run_state)

    @property
    def faults(self) -> list[str]:
        """The gaps that come from a fault, as opposed to a source that had no answer."""
        states = self._snapshot.run_state.states
        return [name for name in self.gaps if not (error := states[name].error) or error.kind is not Kind.GAP]

    @property
    def blockers(self) -> list[str]:
        """What fails the run: step names, and "conflict:CLAIM" for a conflict that nobody settled."""
        return gate.blockers(self._snapshot.run_state)

    @property
    def conflicts(self) -> list[Conflict]:
        """The conflicts that are open, or were kept."""
        return conflicts_in(self._snapshot.run_state) if self._snapshot.head.has_questions else []

    @cached_property
    def _workers(self) -> list[WorkerInfo]:
        return server.live_workers(self._snapshot.ledger)

    def __repr__(self) -> str:
        return f"Report({self.flow} {self.run_id}, {self.status}, gaps={self.gaps}, blockers={self.blockers})"


def snapshot_of(report: Report[Any]) -> runs.Snapshot:
    """The stored run behind a report. Like the next two, it is for Onward's own tools, and no part of the API."""
    return report._snapshot


def tally_of(step: StepReport) -> Tally:
    """The ledger's own counts of a map's items."""
    return step._report._snapshot.run_state.tallies.get(step.name) or Tally()


def state_of(step: StepReport) -> StepState:
    """The step's stored state."""
    return step._state


def plan_of(step: StepReport) -> StepPlan:
    """The step as its run's plan has it."""
    return step._plan
