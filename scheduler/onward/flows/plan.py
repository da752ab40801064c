"""A flow as plain data. A run keeps the plan it started with, and the coordinator needs nothing else."""

import hashlib
from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

MAX_STEPS = 10_000

# A role is one of a step's handlers. Fallbacks are "fallback:0", "fallback:1" and so on.
RUN, FALLBACK, COMPENSATE, RECONCILE, UNDO = "run", "fallback", "compensate", "reconcile", "undo"


def is_forward(role: str) -> bool:
    """Whether the role tries for the step's own value, so that the run's timeout applies to it."""
    return role == RUN or role.startswith(FALLBACK)


class Mode(StrEnum):
    """How an edge reads its source."""

    INPUT = "input"
    NEEDS = "needs"
    MAYBE = "maybe"
    GATHERED = "gathered"
    ONE_OF = "one_of"
    EACH = "each"


class EdgePlan(Struct, frozen=True, omit_defaults=True):
    """One parameter of a handler. `sources` is empty where it reads the run's input."""

    param: str
    mode: Mode
    sources: tuple[str, ...] = ()
    trusted: bool = False


class HandlerPlan(Struct, frozen=True, omit_defaults=True):
    """One handler and its policy. A time of `None` was not declared: see `timing.allowance`."""

    name: str
    queue: str
    max_retries: int
    backoff: float
    max_backoff: float
    timeout: float | None = None
    kill_after: float | None = None
    is_async: bool = False
    edges: tuple[EdgePlan, ...] = ()


class LimitPlan(Struct, frozen=True, omit_defaults=True):
    """A limit's numbers."""

    name: str
    concurrency: int | None = None
    rate: str | None = None


class BreakerPlan(Struct, frozen=True):
    """A breaker's numbers."""

    failures: int
    reset_after: float


class StepPlan(Struct, frozen=True, omit_defaults=True, dict=True):
    """One step: its handlers by role, its edges and its policy."""

    name: str
    type: str
    handlers: dict[str, HandlerPlan]
    when: tuple[EdgePlan, ...] | None = None
    deadline: float | None = None
    default: str | None = None  # as JSON
    on_final_failure: str | None = None
    aborts: bool = False
    is_result: bool = False
    effect: bool = False
    idempotent: bool = False
    limit: LimitPlan | None = None
    breaker: BreakerPlan | None = None
    use_fallback: bool = True
    use_compensation: bool = True
    repairs: bool = False  # its compensator returns a value
    is_signal: bool = False
    delegates: bool = msgspec.field(default=False, name="nested")  # its work is done by child runs or a Celery task
    child_flows: tuple[str, ...] = ()
    child_writes: bool = False
    is_map: bool = False
    concurrency: int | None = None
    min_ok: float = 1.0
    upstream: str | None = None  # the map that this map follows item by item
    keyed_by: str | None = None  # the map that holds the names of the items

    @cached_property
    def edges(self) -> tuple[EdgePlan, ...]:
        """The edges of the predicate and the primary handler: those that can block the step."""
        return (*(self.when or ()), *self.handlers[RUN].edges)

    @cached_property
    def all_edges(self) -> tuple[EdgePlan, ...]:
        """The edges of the predicate and of every handler."""
        return (*(self.when or ()), *(edge for handler in self.handlers.values() for edge in handler.edges))

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """Every step that this one waits for."""
        return tuple(dict.fromkeys(source for edge in self.all_edges for source in edge.sources))

    @cached_property
    def writes(self) -> bool:
        """Whether it changes the world, itself or through a child, and so takes no draft."""
        return self.effect or self.child_writes

    @property
    def acts(self) -> bool:
        """Whether an attempt may start something that outlasts it: a write, a child run or a task."""
        return self.effect or self.delegates

    def can_keep_permit(self, path: str) -> bool:
        """Whether it may hold a permit through a wait. A limit that other steps share could starve its child runs."""
        return self.delegates and not (self.child_flows and self.limit and self.limit.name != path)

    @property
    def is_supervisor(self) -> bool:
        """Whether its function chooses the child runs, round after round."""
        return bool(self.child_flows) and self.type == "Supervision"

    @property
    def keeps_draft(self) -> bool:
        """Whether a partial value that was never repaired stands, as a gap, instead of failing the run."""
        return self.on_final_failure != "abort" and not self.is_result

    @cached_property
    def fallbacks(self) -> tuple[str, ...]:
        """The roles of its fallbacks, in the order they are tried."""
        return tuple(role for role in self.handlers if role.startswith(FALLBACK))


class Plan(Struct, omit_defaults=True, dict=True, rename={"trial_of": "drill"}):
    """A flow's graph, with its steps in dependency order."""

    name: str
    steps: tuple[StepPlan, ...]
    result: str
    input_type: str
    schemas: dict[str, dict[str, Any]] = {}  # by step; "" is the input, and a map's is of one item
    parameters: tuple[str, ...] | None = None  # the names of a job's parameters; None for any other flow
    timeout: float | None = None
    conflict_timeout: float = 86400.0
    fail_fast: bool = False
    fan_out: str = "auto"  # only policy sets it, to "chord"
    trial_of: str | None = None  # the step that starts at its first fallback, even if policy has that switched off

    @property
    def unlisted(self) -> bool:
        """Whether it never becomes the flow's current version, and its runs are in no listing, figure or letter."""
        return self.trial_of is not None

    @cached_property
    def json(self) -> bytes:
        """The stored form."""
        return msgspec.json.encode(self)

    @cached_property
    def digest(self) -> str:
        """Names this version of the flow."""
        return hashlib.blake2b(self.json, digest_size=8).hexdigest()

    @cached_property
    def by_name(self) -> dict[str, StepPlan]:
        """The steps by name."""
        return {step.name: step for step in self.steps}

    @cached_property
    def consumers(self) -> dict[str, list[StepPlan]]:
        """For each step, those that wait for it."""
        consumers: dict[str, list[StepPlan]] = {step.name: [] for step in self.steps}
        for step in self.steps:
            for source in step.sources:
                consumers[source].append(step)
        return consumers

    @cached_property
    def awaited(self) -> dict[str, tuple[str, ...]]:
        """For each step, the sources that it counts down. Signals are awaited only after those."""
        return {
            step.name: tuple(source for source in step.sources if not self.by_name[source].is_signal)
            for step in self.steps
        }

    @cached_property
    def signals(self) -> frozenset[str]:
        """The steps whose values come from outside."""
        return frozenset(step.name for step in self.steps if step.is_signal)

    @cached_property
    def relays(self) -> dict[str, frozenset[str]]:
        """The signals, and the steps that only read and are made from signals alone, each with those signals."""
        found = {name: frozenset([name]) for name in self.signals}
        for step in self.steps:
            if step.sources and not step.writes and all(name in found for name in step.sources):
                found.setdefault(step.name, frozenset().union(*(found[name] for name in step.sources)))
        return found

    @cached_property
    def signal_readers(self) -> dict[str, frozenset[str]]:
        """The steps that read signals, directly or through relays, each with those signals."""
        read = {step.name: [self.relays[name] for name in step.sources if name in self.relays] for step in self.steps}
        return {name: frozenset().union(*signals) for name, signals in read.items() if signals}

    @cached_property
    def final_readers(self) -> frozenset[str]:
        """The steps that take nothing that a repair may yet change: writes, and the readers of signals."""
        return frozenset(step.name for step in self.steps if step.writes or step.name in self.signal_readers)

    @cached_property
    def streamed(self) -> dict[str, str]:
        """The maps that may start on the first items of the map that they follow, each with that map."""
        on_drafts: set[str] = set()  # the maps whose items may be made from drafts of an earlier map's
        for step in self.steps:
            if step.upstream and (self.by_name[step.upstream].repairs or step.upstream in on_drafts):
                on_drafts.add(step.name)
        return {
            step.name: step.upstream
            for step in self.steps
            if step.upstream and not (step.name in self.final_readers and step.upstream in on_drafts)
        }

    def followers(self, step: StepPlan) -> list[str]:
        """The maps that go over the items of `step`, directly or through other maps."""
        direct = [consumer for consumer in self.consumers[step.name] if consumer.upstream == step.name]
        return [name for one in direct for name in (one.name, *self.followers(one))]

    @cached_property
    def conditional(self) -> frozenset[str]:
        """The steps that may turn out not to be taken."""
        names: set[str] = set()
        for step in self.steps:
            if step.when is not None or not names.isdisjoint(step.sources):
                names.add(step.name)
        return frozenset(names)

    @cached_property
    def queues(self) -> frozenset[str]:
        """Every queue that a handler of this flow uses."""
        return frozenset(handler.queue for step in self.steps for handler in step.handlers.values())

    def branches(self, step: StepPlan) -> list[str]:
        """The direct inputs of `step` that it can go without, and those that none of its other inputs depends on."""
        optional = {name for edge in step.edges if edge.mode in (Mode.MAYBE, Mode.GATHERED) for name in edge.sources}
        above = self.ancestors(step.sources) - optional
        return [name for name in step.sources if name not in above]

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """Every step that one of the named steps depends on."""
        above: set[str] = set()
        frontier = [source for name in names for source in self.by_name[name].sources]
        while frontier:
            if (name := frontier.pop()) not in above:
                above.add(name)
                frontier.extend(self.by_name[name].sources)
        return above


def required_sources(step: StepPlan) -> set[str]:
    """The steps without whose values `step` is blocked."""
    return {
        source
        for edge in step.edges
        if edge.mode in (Mode.NEEDS, Mode.ONE_OF, Mode.EACH)
        for source in edge.sources
        if source != step.upstream or step.min_ok == 1
    }


def with_final_actions(plan: Plan) -> Plan:
    """Work out, for each step, whether its final failure aborts the run."""
    needed: set[str] = set()
    steps = []
    for step in reversed(plan.steps):
        inferred = step.default is None and (step.name in needed or not plan.consumers[step.name])
        declared = step.on_final_failure
        aborts = step.is_result or (declared == "abort" if declared else inferred)
        if aborts:
            needed |= required_sources(step)
        steps.append(msgspec.structs.replace(step, aborts=aborts))
    return msgspec.structs.replace(plan, steps=tuple(reversed(steps)))
