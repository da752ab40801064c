"""An attempt's inputs: the records that it read, and the arguments made from them."""

from collections.abc import Iterable
from typing import Any

from onward.coordinator.admission import as_seen
from onward.coordinator.state import StepState
from onward.errors import NOTHING
from onward.flows.graph import Handler
from onward.flows.plan import RUN, EdgePlan, Mode
from onward.ledger import runs
from onward.ledger.attempts import Work
from onward.ledger.ledger import Ledger
from onward.ledger.records import unpack_state
from onward.outcomes import Outcome
from onward.runtime.bound_handler import BoundHandler
from onward.runtime.child_runs import child_id
from onward.runtime.outcomes import item_outcomes, outcome_of
from onward.statuses import StepStatus


class Inputs:
    """Values are decoded afresh for each parameter, so that no handler sees another's changes."""

    __slots__ = ("all_plain", "bound", "data", "ledger", "owner", "states", "values", "work")

    def __init__(self, ledger: Ledger, bound: BoundHandler, work: Work) -> None:
        self.ledger, self.bound, self.work = ledger, bound, work
        stored = work.inputs
        if stored is None or len(stored) != len(bound.fields):
            stored = runs.read_fields(ledger, work.run_id, bound.fields)
        self.states: dict[str, StepState] = {}
        self.values: dict[str, bytes | None] = {}
        position = 0
        for name in bound.sources:
            self.states[name], self.values[name] = unpack_state(stored[position]), stored[position + 1]
            position += 2
        self.data = stored[position] if bound.reads_input else None
        self.owner = unpack_state(stored[-1]) if bound.is_item else work.state  # the step's own record
        for name in self.owner.late:
            if name in self.states:
                source = bound.plan.by_name[name]
                self.states[name] = as_seen(self.states[name], source, late=True)
                self.values[name] = source.default.encode() if source.default else None
        if bound.is_item and bound.step.upstream:
            self.states[bound.step.upstream] = unpack_state(work.upstream)

    def all_trusted(self) -> bool:
        """Whether every input that the handler reads is there and trusted. A branch not taken is no gap."""
        self.all_plain = True  # so there is nothing for admission to judge
        for name in self.bound.used:
            source = self.states.get(name)
            if source is not None and not source.trusted:
                self.all_plain = False
                if not source.keeps_trust:
                    return False
        return not (self.bound.is_item and self.owner.untrusted)

    def must_await_answer(self) -> bool:
        """Whether this is a streaming map's write that was never called, which must wait while a question is open."""
        state = self.work.state
        is_new = state.role == RUN and not (state.attempts or state.write_uncertain or state.delegated or state.spawned)
        return is_new and self.bound.is_item and self.bound.step.writes and self.owner.streaming

    def admissible(self, edges: Iterable[EdgePlan]) -> list[EdgePlan]:
        """The edges to judge. An item's list was judged when the map listed it."""
        return [edge for edge in edges if not edge.sources or edge.sources[0] in self.states]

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
        return self.bound.read_input(self.data or b"")

    def check_child(self) -> None:
        """Raise `MisfitError` if the value of the step's child run is for another release to read."""
        child = self.bound.node.child_value
        if child and child.result_node and self.bound.is_forward:
            data = runs.read_value(self.ledger, child_id(self.work.ref), child.result_node.name)
            if data:
                self.bound.node.codec.decode(data)

    def item(self) -> Any:
        """The item that this branch of a map is for."""
        return self.bound.node.item_codec.decode(self.work.argument or b"")

    def _argument(self, edge: EdgePlan) -> Any:
        mode = edge.mode
        if mode is Mode.NEEDS:
            return self._value(edge.sources[0])
        if mode is Mode.INPUT:
            return self.run_input()
        if mode is Mode.EACH:
            return self.item()
        if mode is Mode.ONE_OF:
            return self._value(next(name for name in edge.sources if self.states[name].has_value))
        name = edge.sources[0]
        if mode is Mode.GATHERED:
            return self._gathered(name)
        return outcome_of(self.states[name], self._value(name) if self.states[name].has_value else NOTHING)

    def _value(self, name: str) -> Any:
        if self.bound.plan.by_name[name].is_map:
            return [outcome.value for outcome in self._items(name)]
        return self.bound.decoders[name](self.values[name] or b"")

    def _items(self, name: str) -> list[Outcome[Any]]:
        run_id, bound = self.work.run_id, self.bound
        total = runs.count_items(self.ledger, run_id, name) if self.states[name].listed else 0
        return list(item_outcomes(self.ledger, run_id, bound.plan.by_name[name], range(total), bound.decoders[name]))

    def _gathered(self, name: str) -> list[Outcome[Any]]:
        outcomes = self._items(name)
        source, min_ok = self.states[name], self.bound.plan.by_name[name].min_ok
        usable = sum(outcome.ok or outcome.status is StepStatus.COMPENSATING for outcome in outcomes)
        if source.answered or min_ok == 1 or usable >= min_ok * len(outcomes) - 1e-9:
            return outcomes
        # Too few items to answer from: the map has failed as a whole.
        return [outcome_of(source, NOTHING, outcome.key) if outcome.ok else outcome for outcome in outcomes]
