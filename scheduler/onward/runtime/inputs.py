"""An attempt's inputs: the records that it read, and the arguments made from them."""

from collections.abc import Iterable
from typing import Any

from onward.coordinator.admission import as_seen
from onward.coordinator.state import Unit
from onward.errors import NOTHING
from onward.flows.graph import Handler
from onward.flows.plan import RUN, EdgePlan, Mode
from onward.ledger import runs
from onward.ledger.attempts import Work
from onward.ledger.ledger import Ledger
from onward.ledger.records import unpack_unit
from onward.outcomes import Outcome
from onward.runtime.child_runs import child_id
from onward.runtime.outcomes import item_outcomes, outcome_of
from onward.runtime.routine import Routine
from onward.statuses import StepStatus


class Inputs:
    """Values are decoded afresh for each parameter, so that no handler sees another's changes."""

    __slots__ = ("all_plain", "data", "ledger", "owner", "routine", "units", "values", "work")

    def __init__(self, ledger: Ledger, routine: Routine, work: Work) -> None:
        self.ledger, self.routine, self.work = ledger, routine, work
        stored = work.inputs
        if stored is None or len(stored) != len(routine.fields):
            stored = runs.read_fields(ledger, work.run_id, routine.fields)
        self.units: dict[str, Unit] = {}
        self.values: dict[str, bytes | None] = {}
        position = 0
        for name in routine.sources:
            self.units[name], self.values[name] = unpack_unit(stored[position]), stored[position + 1]
            position += 2
        self.data = stored[position] if routine.reads_input else None
        self.owner = unpack_unit(stored[-1]) if routine.is_item else work.unit  # the step's own record
        for name in self.owner.late:
            if name in self.units:
                source = routine.plan.by_name[name]
                self.units[name] = as_seen(self.units[name], source, late=True)
                self.values[name] = source.default.encode() if source.default else None
        if routine.is_item and routine.step.upstream:
            self.units[routine.step.upstream] = unpack_unit(work.upstream)

    def all_trusted(self) -> bool:
        """Whether every input that the handler reads is there and trusted. A branch not taken is no gap."""
        self.all_plain = True  # so there is nothing for admission to judge
        for name in self.routine.used:
            source = self.units.get(name)
            if source is not None and not source.trusted:
                self.all_plain = False
                if not source.keeps_trust:
                    return False
        return not (self.routine.is_item and self.owner.untrusted)

    def must_await_answer(self) -> bool:
        """In a run with a question: whether this is an unstarted write of a streaming map, which lists it again."""
        unit = self.work.unit
        is_new = unit.role == RUN and not (unit.attempts or unit.unsure or unit.delegated or unit.spawned)
        return is_new and self.routine.is_item and self.routine.step.writes and self.owner.streaming

    def admissible(self, edges: Iterable[EdgePlan]) -> list[EdgePlan]:
        """The edges to judge. An item's list was judged when the map listed it."""
        return [edge for edge in edges if not edge.sources or edge.sources[0] in self.units]

    def arguments(self, handler: Handler) -> dict[str, Any]:
        """The keyword arguments for a handler."""
        arguments = {}
        for edge in handler.plan.edges:
            arguments[edge.param] = self._argument(edge)
        if handler.arguments:
            given = self.run_input()
            for name in handler.arguments:
                arguments[name] = given[name]
        return arguments

    def run_input(self) -> Any:
        """The run's input; for a job, its arguments by name."""
        return self.routine.read_input(self.data or b"")

    def check_child(self) -> None:
        """Raise `MisfitError` if the value of the step's child run is for another release to read."""
        child = self.routine.node.child_value
        if child and child.result_node and self.routine.is_forward:
            data = runs.read_value(self.ledger, child_id(self.work.ref), child.result_node.name)
            if data:
                self.routine.node.codec.decode(data)

    def item(self) -> Any:
        """The item that this branch of a map is for."""
        return self.routine.node.item_codec.decode(self.work.argument or b"")

    def _argument(self, edge: EdgePlan) -> Any:
        mode = edge.mode
        if mode is Mode.NEEDS:
            return self._value(edge.sources[0])
        if mode is Mode.INPUT:
            return self.run_input()
        if mode is Mode.EACH:
            return self.item()
        if mode is Mode.ONE_OF:
            return self._value(next(name for name in edge.sources if self.units[name].has_value))
        name = edge.sources[0]
        if mode is Mode.GATHERED:
            return self._gathered(name)
        return outcome_of(self.units[name], self._value(name) if self.units[name].has_value else NOTHING)

    def _value(self, name: str) -> Any:
        if self.routine.plan.by_name[name].is_map:
            return [outcome.value for outcome in self._items(name)]
        return self.routine.decoders[name](self.values[name] or b"")

    def _items(self, name: str) -> list[Outcome[Any]]:
        run_id, routine = self.work.run_id, self.routine
        total = runs.count_items(self.ledger, run_id, name) if self.units[name].listed else 0
        return list(
            item_outcomes(self.ledger, run_id, routine.plan.by_name[name], range(total), routine.decoders[name])
        )

    def _gathered(self, name: str) -> list[Outcome[Any]]:
        outcomes = self._items(name)
        source, min_ok = self.units[name], self.routine.plan.by_name[name].min_ok
        usable = sum(outcome.ok or outcome.status is StepStatus.COMPENSATING for outcome in outcomes)
        if source.answered or min_ok == 1 or usable >= min_ok * len(outcomes) - 1e-9:
            return outcomes
        # Too few items to answer from: the map has failed as a whole.
        return [outcome_of(source, NOTHING, outcome.key) if outcome.ok else outcome for outcome in outcomes]
