"""A map's own attempt: list its items, or pick those that must run again or be undone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from onward.coordinator.admission import streamed_from, versions
from onward.coordinator.decision import keeping_history
from onward.coordinator.interventions import ON_EARLIER_INPUT, resolve_write
from onward.coordinator.resetting import afresh
from onward.coordinator.standing import was_replaced
from onward.coordinator.state import Move, Phase, StepState
from onward.coordinator.undoing import for_undo, owes_undo
from onward.errors import FinalError
from onward.flows.plan import RUN, UNDO, Mode
from onward.ledger import attempts, runs
from onward.ledger.lua_plan import read_sources
from onward.ledger.records import to_json
from onward.runtime.inputs import Inputs
from onward.statuses import StepStatus
from onward.values.codec import split_list
from onward.values.json_text import MAX_ITEMS

PAGE = 1000


@dataclass
class _Page:
    todo: list[int] = field(default_factory=list)
    arguments: dict[int, bytes] = field(default_factory=dict)
    keys: dict[int, bytes] = field(default_factory=dict)
    moves: dict[int, Move | None] = field(default_factory=dict)


def is_streaming(inputs: Inputs) -> bool:
    """Whether the map's items arrive one by one, so that there is nothing to list."""
    work, bound = inputs.work, inputs.bound
    return work.state.role != UNDO and streamed_from(bound.plan, bound.step, work.head) is not None


def list_items(inputs: Inputs) -> int:
    """Store the work of a map's next pass, and give the number of its items."""
    work, step, ledger = inputs.work, inputs.bound.step, inputs.ledger
    if is_streaming(inputs):
        return runs.count_items(ledger, work.run_id, step.upstream or "")
    is_first = work.state.version == 1 and work.state.role != UNDO
    before = 0 if is_first else runs.count_items(ledger, work.run_id, step.name)
    if work.state.role == UNDO:
        total, pages = before, _undo_pages(inputs, before)
    else:
        arguments = None if step.upstream else _arguments(inputs)
        total = runs.count_items(ledger, work.run_id, step.upstream or "") if arguments is None else len(arguments)
        pages = _forward_pages(inputs, arguments, total, before)
    for number, page in enumerate(pages):
        if not attempts.stage(ledger, work, clear=number == 0, **vars(page)):
            break
    return total


def _spans(count: int) -> Iterator[range]:
    return (range(first, min(first + PAGE, count)) for first in range(0, count or 1, PAGE))


def _arguments(inputs: Inputs) -> list[bytes]:
    edge = next(edge for edge in inputs.bound.edges if edge.mode is Mode.EACH)
    arguments = split_list((inputs.values[edge.sources[0]] if edge.sources else inputs.data) or b"")
    if len(arguments) > MAX_ITEMS:
        raise FinalError(f"{len(arguments):,} items are past the limit of {MAX_ITEMS:,} a map; split the list")
    return arguments


def _keys(inputs: Inputs, arguments: list[bytes]) -> list[bytes]:
    node = inputs.bound.node
    keys = [node.key(node.item_codec.decode(argument)) for argument in arguments] if node.key else []
    seen: set[object] = set()
    for key in keys:
        if not isinstance(key, str | int):
            raise FinalError(f"the key of an item must be text or a whole number, not {type(key).__name__}")
        if key in seen:
            raise FinalError(f"two items have the key {key!r}; keys must tell the items apart")
        seen.add(key)
    return [to_json(key) for key in keys]


def _undo_pages(inputs: Inputs, total: int) -> Iterator[_Page]:
    for span in _spans(total):
        page = _Page()
        for item in runs.read_items(inputs.ledger, inputs.work.run_id, inputs.bound.step, span, arguments=True):
            if owes_undo(item.state):
                page.todo.append(item.index)
                page.moves[item.index] = keeping_history(item.state, for_undo(item.state, Phase.STAGED))
        yield page


def _forward_pages(inputs: Inputs, arguments: list[bytes] | None, total: int, before: int) -> Iterator[_Page]:
    keys = _keys(inputs, arguments) if arguments else []
    review = _Review(inputs, arguments, total) if before else None
    for span in _spans(max(total, before)):
        listed = range(span.start, min(span.stop, total))
        page = review.page(span) if review else _Page(todo=list(listed))
        page.arguments = {index: arguments[index] for index in listed} if arguments else {}
        page.keys = {index: keys[index] for index in listed} if keys else {}
        yield page


def _has_failed(state: StepState) -> bool:
    return state.status in (StepStatus.SKIPPED, StepStatus.BLOCKED) or (
        state.answered and state.spawned and bool(state.gap)
    )


class _Review:
    """Compares the items of an earlier pass with what the map is given now."""

    def __init__(self, inputs: Inputs, arguments: list[bytes] | None, total: int) -> None:
        self.inputs, self.arguments, self.total = inputs, arguments, total
        bound, work = inputs.bound, inputs.work
        self.step = bound.step
        followers = (bound.plan.by_name[name] for name in bound.plan.followers(self.step))
        self.writes = [] if work.state.refresh else [one for one in followers if one.writes]
        self.reads_input = any(edge.mode is Mode.INPUT for edge in self.step.all_edges)
        self.shared = versions({name: inputs.states[name] for name in read_sources(self.step, True)})
        used = (inputs.states[name] for edge in self.step.edges for name in edge.sources)
        self.trusted = all(state.keeps_trust for state in used)
        resolved = runs.read_resolutions(inputs.ledger, work.run_id, work.step)
        self.resolved: dict[str, str | None] = msgspec.json.decode(resolved or b"{}")

    def page(self, span: range) -> _Page:
        ledger, run_id, step = self.inputs.ledger, self.inputs.work.run_id, self.step
        page = _Page()
        items = runs.read_items(ledger, run_id, step, span, arguments=True)
        earlier = self.inputs.bound.plan.by_name[step.upstream] if step.upstream else None
        sources = [item.state for item in runs.read_items(ledger, run_id, earlier, span)] if earlier else []
        written = {
            (item.index, write.effect)
            for write in self.writes
            for item in runs.read_items(ledger, run_id, write, span, arguments=True)
            if item.state.answered or item.state.write_uncertain
        }
        for item in items:
            index, state = item.index, item.state
            moved = index >= self.total or (self.arguments is not None and item.value != self.arguments[index])
            if moved and ((index, True) in written or (step.effect and (state.answered or state.write_uncertain))):
                raise FinalError(
                    f"the list has changed at item {index}, whose write stands; submit a new run for the new list"
                )
            if index >= self.total:
                page.moves[index] = None
                continue
            read = self.shared | (versions({earlier.name: sources[index - span.start]}) if earlier else {})
            passed = self.inputs.work.state.passed or (index, True) in written or (index, False) in written
            if not moved and (was_replaced(step, state) or (passed and step.writes and _has_failed(state))):
                continue
            if move := self._next_move(index, state, outdated=moved or read != state.read or self._is_mismarked(state)):
                move.state.epoch += moved
                page.moves[index] = move
                page.todo += [index] * (move.state.phase is Phase.STAGED)
        return page

    def _is_mismarked(self, state: StepState) -> bool:
        """Whether the same item now comes from a list that is trusted more, or less, than it was."""
        has_own_list = not self.step.upstream and not self.step.delegates
        return has_own_list and state.status is StepStatus.SUCCESS and state.trusted != self.trusted

    def _next_move(self, index: int, state: StepState, *, outdated: bool) -> Move | None:
        step, owner = self.step, self.inputs.work.state
        on_earlier_input = step.effect and owner.new_input and (outdated or self.reads_input)
        if on_earlier_input and state.write_uncertain:
            state = replace(state, gap=ON_EARLIER_INPUT)
        said = next((name for name in (f"{step.name}[{index}]", step.name) if name in self.resolved), None)
        if state.write_uncertain and said:
            value = self.resolved[said]
            move = resolve_write(state, value.encode() if value else None)
            if value:
                return move
            state = move.state
        if step.effect and state.answered:
            kept = replace(state, role=RUN, stuck=None) if state.role == UNDO else state
            if on_earlier_input:
                kept = replace(kept, gap=ON_EARLIER_INPUT, untrusted=True)
            elif outdated and state.untrusted and not owner.refresh:
                kept = replace(kept, gap="it was written on inputs that a replay has since made good")
            return None if kept == state else Move(kept)
        wanted = not state.closed if owner.refresh else state.falls_short
        if not (wanted or outdated or state.has_questions or owner.redo_all):
            return None
        move = afresh(step, state, is_item=True)
        move.state.phase, move.state.untrusted = Phase.STAGED, state.write_uncertain and outdated
        return move
