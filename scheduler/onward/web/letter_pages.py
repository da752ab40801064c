"""Dead letters: their groups, what a replay would run again, and the progress of a batch."""

import contextlib
from functools import partial
from typing import Any

from onward.admin.inner import runtime_of
from onward.client import bulk
from onward.client.dead_letters import LetterFilter
from onward.client.operating import ReplayRequest
from onward.client.report import moment
from onward.errors import InputError, NotFoundError
from onward.ledger import server
from onward.web.page import Page

PAGE_SIZE = 50
MAX_GROUPS = 100
_FILTERS = ("flow", "step", "error", "group", "since", "until")


class LetterPage(Page):
    """A page that takes a filter of letters."""

    tab = "dead-letters"

    @property
    def given(self) -> dict[str, str | None]:
        """The filter as it was written."""
        return {name: self.text(name) for name in _FILTERS}

    @property
    def wanted(self) -> LetterFilter:
        """The filter as the client takes it."""
        flow, step, error, group = map(self.text, _FILTERS[:4])
        since, until = self.time("since"), self.time("until")
        return LetterFilter(flow=flow, step=step, error=error, group=group, since=since, until=until)


class LetterList(LetterPage):
    """/dead-letters"""

    async def get(self) -> None:
        self.show(
            "letters", given=self.given, batches=self.application.batches.running(), **await self.aside(self._read)
        )

    def _read(self) -> dict[str, Any]:
        app, offset = self.app, self.number("offset")
        groups = app.dead_letters.groups(**self.wanted)
        letters = app.dead_letters.list(limit=PAGE_SIZE, offset=offset, **self.wanted)
        made_good = {}
        for run_id in {letter.run_id for letter in letters}:
            with contextlib.suppress(NotFoundError):
                made_good[run_id] = app.runs.made_good(run_id)
        return {
            "groups": groups[:MAX_GROUPS],
            "group_count": len(groups),
            "total": sum(group.count for group in groups),
            "letters": letters,
            "made_good": made_good,
            "offset": offset,
            "page_size": PAGE_SIZE,
            "flows": app.runs.flows(),
        }


class Confirm(LetterPage):
    """/dead-letters/replay and /dead-letters/discard, for the letter `id` or all that match the filter."""

    async def get(self, action: str) -> None:
        self.show("confirm", action=action, **await self.aside(self._preview, action))

    def _preview(self, action: str) -> dict[str, Any]:
        letters, wanted = self.app.dead_letters, self.wanted
        if letter_id := self.text("id"):
            letter = letters.get(letter_id)
            groups, total, sample, fields = [], 1, [letter_id], {"id": letter_id}
        else:
            # What is confirmed is what was shown: letters that come meanwhile are left alone.
            now = moment(server.server_time(runtime_of(self.app).ledger))
            wanted["until"] = until = min(wanted["until"] or now, now)
            letter, groups = None, letters.groups(**wanted)
            total = sum(group.count for group in groups)
            sample = [group.newest.id for group in groups[: bulk.PREVIEWED]]
            sample += letters.ids(limit=bulk.PREVIEWED, **wanted)
            sample = list(dict.fromkeys(sample))[: bulk.PREVIEWED]
            fields = {name: value for name, value in self.given.items() if value} | {"until": until.isoformat()}
        preview = bulk.preview_replay(self.app, sample) if action == "replay" else None
        return {"letter": letter, "groups": groups[:MAX_GROUPS], "total": total, "preview": preview, "fields": fields}

    async def post(self, action: str) -> None:
        letters, by = self.app.dead_letters, self.operator
        if (letter_id := self.text("id")) and action == "replay":
            run = await self.aside(letters.replay, letter_id, by=by)
            self.redirect(self.link("runs", run.id, did="replayed"), status=303)
        elif letter_id:
            await self.aside(letters.discard, letter_id, by=by)
            self.redirect(self.link("dead-letters"), status=303)
        else:
            if self.wanted["until"] is None:
                raise InputError("say which letters: an id, or a filter with an until")
            rate, ids = self._rate(), await self.aside(letters.ids, **self.wanted)
            replay = partial(bulk.replay_letters, self.app, ids, ReplayRequest(by=by), rate=rate)
            discard = partial(bulk.discard_letters, self.app, ids, by=by, rate=rate)
            task = replay if action == "replay" else discard
            batch = self.application.batches.start(action, len(ids), lambda note: task(on_progress=note))
            self.redirect(self.link("dead-letters", "batches", batch.id), status=303)

    def _rate(self) -> float | None:
        given = self.text("rate")
        try:
            return bulk.checked_rate(float(given)) if given else None
        except ValueError:
            raise InputError(f"the rate is {given!r}; give a number of letters a second above 0") from None


class BatchPage(LetterPage):
    """/dead-letters/batches/ID. A POST stops the batch."""

    def get(self, batch_id: str) -> None:
        batch = self.application.batches.get(batch_id)
        self.show("batch", batch=batch, state=batch.state, progress=batch.snapshot())

    def post(self, batch_id: str) -> None:
        self.application.batches.get(batch_id).stopping = True
        self.redirect(self.link("dead-letters", "batches", batch_id), status=303)
