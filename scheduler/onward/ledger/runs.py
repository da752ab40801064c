"""Reading a run, and committing the coordinator's decisions about it."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from onward.coordinator.decision import Decision
from onward.coordinator.state import Answer, Entry, Head, Letter, Phase, RunState, StepState
from onward.errors import NotFoundError
from onward.flows.plan import Plan, StepPlan
from onward.ledger import records
from onward.ledger.constants import HISTORY_FIRST, HISTORY_LATEST, LETTER_GROUP_LENGTH
from onward.ledger.keys import Field, Key, RunKey, value_field
from onward.ledger.ledger import Ledger, pairs
from onward.ledger.link import Command
from onward.ledger.lua_plan import is_root
from onward.ledger.submission import new_run_id

PAGE = 2000
HISTORY_SLOTS = HISTORY_FIRST + HISTORY_LATEST


class Snapshot:
    """A run at one moment. Records are decoded when they are first used, and large values fetched then."""

    __slots__ = ("_fields", "_questions", "_run_state", "head", "id", "ledger", "now")

    def __init__(self, ledger: Ledger, run_id: str, reply: Any) -> None:
        if reply is None:
            raise NotFoundError(
                f"app {ledger.app!r} has no run {run_id!r}; an ended run is deleted after its retention"
            )
        self.ledger, self.id = ledger, run_id
        self.now: int = reply[0]
        self._fields: dict[bytes, bytes] = pairs(reply[1])
        self._questions = reply[2]
        self.head: Head = records.unpack_head(self._fields[Field.HEAD.encode()])
        self._run_state: RunState | None = None

    @property
    def plan(self) -> Plan:
        """The graph that the run has."""
        return self.ledger.plan(self.head.plan)

    def state(self, step: StepPlan) -> StepState:
        """One step's record."""
        packed = self._fields.get((Field.STATE + step.name).encode())
        return (
            StepState(phase=Phase.READY)
            if packed is None and is_root(self.plan, step)
            else records.unpack_state(packed)
        )

    @property
    def run_state(self) -> RunState:
        """Every record."""
        if self._run_state is None:
            steps = self.plan.steps
            counts = {step.name: self._fields.get((Field.TALLY + step.name).encode()) for step in steps if step.is_map}
            self._run_state = RunState(
                self.id,
                self.now,
                self.head,
                {step.name: self.state(step) for step in steps},
                {name: records.unpack_tally(packed) for name, packed in counts.items() if packed},
                {subject.decode(): records.read_question(text) for subject, text in pairs(self._questions).items()},
            )
        return self._run_state

    def value(self, name: str) -> bytes:
        """The JSON of a step's value, or of one of the run's inputs."""
        field = value_field(name)
        stored: bytes | None = self._fields.get(field.encode()) or self.ledger.ask("HGET", Key.RUN + self.id, field)
        if stored is None:
            raise NotFoundError(f"run {self.id} was deleted after its retention, before this value was read")
        return stored


def read_command(ledger: Ledger, run_id: str, watcher: str | None = None, *, settled: bool = False) -> Command:
    """Reads a run. With a `watcher`, a run that has not ended answers 0, and tells that channel when it has."""
    if watcher is None:
        return ledger.command("read", run_id)
    return ledger.command("read", run_id, watcher, b"settled" if settled else b"ended")


def read_run(ledger: Ledger, run_id: str) -> Snapshot:
    """Raises `NotFoundError` if there is no such run."""
    is_id = run_id.isascii() and run_id.isalnum()
    return Snapshot(ledger, run_id, ledger.link.call(read_command(ledger, run_id)) if is_id else None)


def read_to_decide(ledger: Ledger, run_id: str, *, busy: bool) -> Snapshot:
    """Like `read_run`. A run that is large, or known to be `busy`, is locked until a commit or `unlock`."""
    is_id = run_id.isascii() and run_id.isalnum()
    return Snapshot(ledger, run_id, ledger.run("read_to_decide", run_id, "busy" if busy else "") if is_id else None)


def unlock(snapshot: Snapshot) -> None:
    """Let a run go on, after a decision that is not committed."""
    if snapshot.head.locked_until:
        snapshot.ledger.run("unlock", snapshot.id)


def read_settled(ledger: Ledger, run_ids: Sequence[str]) -> tuple[dict[str, Snapshot], bool]:
    """The first of the runs, up to one that is large or has not settled; and whether that one is still running."""
    now, running, *found = ledger.run("read_settled", *run_ids)
    read = zip(run_ids, found, strict=False)
    return {run_id: Snapshot(ledger, run_id, (now, fields, None)) for run_id, fields in read}, bool(running)


def read_bounded(ledger: Ledger, key: str, fields: Sequence[str | bytes], group: int = 1) -> Iterator[bytes | None]:
    """Fields of a hash, in calls that are bounded in count and in bytes. A `group` in a row is read at one moment."""
    first, page = 0, PAGE
    while first < len(fields):
        found = ledger.run("read_fields", key, group, *fields[first : first + page * group])
        first, page = first + len(found), min(2 * len(found) // group, PAGE)
        yield from found


def read_fields(ledger: Ledger, run_id: str, fields: Sequence[str]) -> list[bytes | None]:
    """Some of a run's fields. A step's record and its value, which follow each other, are from the same moment."""
    return list(read_bounded(ledger, Key.RUN + run_id, fields, group=2))


def read_value(ledger: Ledger, run_id: str, step: str) -> bytes | None:
    """A step's value as it is now."""
    return read_fields(ledger, run_id, [value_field(step)])[0]


def read_resolutions(ledger: Ledger, run_id: str, step: str) -> bytes | None:
    """What a person last said of a map's uncertain writes."""
    return read_fields(ledger, run_id, [Field.RESOLUTIONS + step])[0]


@dataclass(slots=True)
class Item:
    """One item of a map. `value` holds the argument instead, if that was asked for."""

    index: int
    state: StepState
    value: bytes | None
    key: bytes | None


def read_items(
    ledger: Ledger, run_id: str, step: StepPlan, indexes: range, *, arguments: bool = False
) -> Iterator[Item]:
    """A map's items, in pages. Each item's record and value are from the same moment."""
    items, second = Key.RUN + run_id + RunKey.ITEMS, Field.ARGUMENT if arguments else Field.VALUE
    for first in range(0, len(indexes), PAGE):
        page = indexes[first : first + PAGE]
        fields = [kind + index for index in map(str, page) for kind in (Field.STATE, second)]
        stored = read_bounded(ledger, items + step.name, fields, group=2)
        names: Iterable[bytes | None] = repeat(None)
        if step.keyed_by:
            names = read_bounded(ledger, items + step.keyed_by, [f"{Field.ITEM_KEY}{index}" for index in page])
        yield from map(Item, page, map(records.unpack_state, stored), stored, names)


def count_items(ledger: Ledger, run_id: str, step: str) -> int:
    """How many items a map has."""
    packed = ledger.ask("HGET", Key.RUN + run_id, Field.TALLY + step)
    return records.unpack_tally(packed).total if packed else 0


def read_history(ledger: Ledger, run_id: str, step: str, item: int | None = None) -> list[Entry]:
    """A unit's logged attempts, oldest first."""
    fields = [f"{step}|{'' if item is None else item}|{slot}" for slot in range(HISTORY_SLOTS)]
    stored = ledger.ask("HMGET", Key.RUN + run_id + RunKey.HISTORY, *fields)
    return sorted((records.read_entry(entry) for entry in stored if entry), key=lambda entry: entry.number)


def read_answers(ledger: Ledger, run_id: str) -> dict[str, Answer]:
    """What people answered to the run's questions, by subject."""
    stored = pairs(ledger.ask("HGETALL", f"{Key.RUN}{run_id}{RunKey.ANSWERS}"))
    return {subject.decode(): records.read_answer(text) for subject, text in stored.items()}


def read_children(ledger: Ledger, run_id: str, step: str, limit: int | None = None) -> list[str]:
    """The ids of the runs that a step has started."""
    stored = ledger.ask("LRANGE", Key.RUN + run_id + RunKey.CHILDREN + step, 0, -1 if limit is None else limit - 1)
    return [child.decode() for child in stored]


def mark_cancelled(ledger: Ledger, run_id: str, call_id: str, *, force: bool = False) -> bool:
    """From now on nothing of the run's main path starts. False if it had ended or was cancelled already."""
    return bool(ledger.run("cancel", run_id, "force" if force else "", call_id, confirmed=True))


def letter_group(letter: Letter) -> str:
    """Letters of one flow, step, reason and type of error form a group."""
    parts = (letter.flow, letter.step, letter.reason, letter.error.type)
    return hashlib.blake2b("\n".join(parts).encode(), digest_size=LETTER_GROUP_LENGTH // 2).hexdigest()


def commit(ledger: Ledger, decision: Decision, revision: int, *, confirmed: bool = False) -> bool:
    """Write a decision, unless the run has changed since `revision`."""
    letters = [
        {
            "id": new.id,
            "group": letter_group(new),
            "record": records.to_json(new).decode(),
            "notice": new_run_id(),
        }
        for new in decision.new_letters
    ]
    questions = {subject: records.to_json(new).decode() if new else "" for subject, new in decision.questions.items()}
    fields = {value_field(name): data for name, data in decision.inputs_set.items()}
    fields |= {Field.RESOLUTIONS + step: data for step, data in decision.resolutions.items()}
    arguments = {
        "dropped": decision.dropped,
        "fields": {field: data.decode() for field, data in fields.items()},
        "questions": questions,
        "answers": {subject: records.to_json(new).decode() for subject, new in decision.answers.items()},
        "closed_letters": decision.closed_letters,
        "letters": letters,
        "cancel_children": decision.cancel_children,
        "stops": decision.stops,
        "wake": decision.wake_at,
    }
    moves = [part for name, move in decision.moves.items() for part in (name, *records.move_arguments(move))]
    head = records.pack(decision.head)
    args = (decision.run.id, revision, head, records.pack_set(arguments), *moves)
    reply: int = ledger.run("commit", *args, confirmed=confirmed)
    if not isinstance(reply, int):
        raise NotFoundError(f"version {decision.head.plan} of flow {decision.plan.name} is missing from Redis")
    return bool(reply)
