"""Dead letters: what failed for good, kept until somebody replays or discards it."""

import builtins
import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict, Unpack

from onward.client import operating
from onward.client.client import Client
from onward.client.report import moment
from onward.client.run import Run, find_run
from onward.coordinator import interventions
from onward.coordinator.decision import Decision
from onward.coordinator.state import Letter
from onward.errors import NOTHING, NotFoundError
from onward.ledger import letters, runs
from onward.outcomes import Failure
from onward.runtime import decisions


@dataclass(frozen=True)
class DeadLetter:
    """`reason` is "failed", "uncertain", "timeout", "conflict", "items", "late", "compensate" or "undo"."""

    id: str
    run_id: str
    flow: str
    step: str
    reason: str
    error: Failure
    created: datetime
    items: int
    group: str


@dataclass(frozen=True)
class LetterGroup:
    """The letters of one flow, step, reason and type of error."""

    id: str
    count: int
    first: datetime
    newest: DeadLetter


class LetterFilter(TypedDict, total=False):
    """Which letters. `error` is the name of an exception type, or a kind."""

    flow: str | None
    step: str | None
    error: str | None
    group: str | None
    since: datetime | None
    until: datetime | None


def _public(stored: Letter) -> DeadLetter:
    where = (stored.id, stored.run_id, stored.flow, stored.step, stored.reason)
    return DeadLetter(*where, stored.error, moment(stored.created), stored.items, runs.letter_group(stored))


def span_of(since: datetime | None, until: datetime | None) -> tuple[float, float]:
    """Two optional times as bounds in ms."""
    return since.timestamp() * 1000 if since else -math.inf, until.timestamp() * 1000 if until else math.inf


class DeadLetters:
    """An app's dead letters: `app.dead_letters`."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def groups(self, **wanted: Unpack[LetterFilter]) -> builtins.list[LetterGroup]:
        """The letters grouped by flow, step and error, the latest group first."""
        found = letters.read_groups(self._client.runtime.ledger, *span_of(wanted.get("since"), wanted.get("until")))
        groups = [
            LetterGroup(group.id, group.count, moment(group.first), _public(group.sample))
            for group in found
            if wanted.get("flow") in (None, group.sample.flow)
            and wanted.get("step") in (None, group.sample.step)
            and wanted.get("error") in (None, group.sample.error.type, group.sample.error.kind)
            and wanted.get("group") in (None, group.id)
        ]
        return sorted(groups, key=lambda group: group.newest.created, reverse=True)

    def ids(self, *, limit: int | None = None, **wanted: Unpack[LetterFilter]) -> builtins.list[str]:
        """The ids of the letters that match, newest first."""
        narrowed = any(wanted.get(name) is not None for name in ("flow", "step", "error", "group"))
        groups = [group.id for group in self.groups(**wanted)] if narrowed else None
        span = span_of(wanted.get("since"), wanted.get("until"))
        return letters.newest_ids(self._client.runtime.ledger, groups, *span, limit)

    def list(
        self, *, limit: int | None = None, offset: int = 0, **wanted: Unpack[LetterFilter]
    ) -> builtins.list[DeadLetter]:
        """The letters that match, newest first."""
        ids = self.ids(limit=None if limit is None else offset + limit, **wanted)[offset:]
        pages = (ids[first : first + runs.PAGE] for first in range(0, len(ids), runs.PAGE))
        return [_public(stored) for page in pages for stored in letters.read_letters(self._client.runtime.ledger, page)]

    def get(self, id: str) -> DeadLetter:
        """One letter. Raises `NotFoundError` if it was replayed or discarded."""
        return _public(self._stored(id))

    def replay(
        self,
        id: str,
        *,
        from_step: str | None = None,
        input: object = NOTHING,
        resolve: Mapping[str, object] | None = None,
        by: str | None = None,
    ) -> Run[Any]:
        """Replay a letter's run, as `Run.replay` does; for an undo or a clean-up, only that handler."""
        self._client.before_change()
        try:
            letter = self._stored(id)
        except NotFoundError:
            if not self._was_replayed(id):
                raise
        else:
            self.act_on(letter, operating.ReplayRequest(from_step, input, resolve or {}, by))
        return find_run(self._client, id.rpartition("-")[0])

    def act_on(self, letter: Letter, request: operating.ReplayRequest) -> builtins.list[str]:
        """Replay a stored letter, and give what runs again. Nothing, if it was replayed since it was read."""
        runtime, id = self._client.runtime, letter.id
        self._client.waiting.ahead.forget()

        def retry(decision: Decision) -> bool:
            is_open = id in decision.head.letters.values()
            return is_open and interventions.retry_handler(decision, letter, operating.operator(request.by))

        only_handler = request.is_plain and letter.reason in ("undo", "compensate")
        if only_handler and decisions.intervene(runtime, letter.run_id, retry, dry_run=request.dry_run):
            return [f"{letter.step} ({letter.reason})"]
        return operating.replay(runtime, letter.run_id, request, letter=id)

    def discard(self, id: str, *, by: str | None = None) -> None:
        """Give a letter up. Its run stays as it is, and expires once it has no letters."""
        letter = self._stored(id)

        def change(decision: Decision) -> bool:
            if is_open := id in decision.head.letters.values():
                interventions.close_letter(decision, letter, "discarded", operating.operator(by))
            return is_open

        decisions.intervene(self._client.before_change(), letter.run_id, change)

    def _stored(self, id: str) -> Letter:
        for letter in letters.read_letters(self._client.runtime.ledger, [id] if id.isascii() else []):
            return letter
        raise NotFoundError(f"there is no dead letter {id!r}; it may have been replayed or discarded")

    def _was_replayed(self, id: str) -> bool:
        try:
            notes = runs.read_run(self._client.runtime.ledger, id.rpartition("-")[0]).head.notes
        except NotFoundError:
            return False
        return any(note.action == "replayed" and id in note.letters for note in notes)
