"""Turning a report into views. Values are masked by the schemas in the run's plan, so no code is needed."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onward.client.dead_letters import DeadLetter
from onward.client.report import Report, StepReport, moment, plan_of, snapshot_of, state_of, tally_of
from onward.client.views import ItemPage, ItemView, NoteView, RunDetail, RunSummary, Shown, StepView
from onward.coordinator.state import RUN_INPUT, Head, StepState, earlier_input
from onward.errors import InputError
from onward.flows.plan import RUN, Mode
from onward.ledger import browsing, runs
from onward.ledger.address import Address
from onward.ledger.browsing import Small
from onward.ledger.ledger import Ledger
from onward.runtime.child_runs import child_id
from onward.runtime.outcomes import key_of
from onward.values.secrets import Schema, mask, scrub

VALUE_BYTES = 16_000
TOTAL_BYTES = 400_000
PREVIEW_ITEMS = 10
PREVIEW_MAPS = 20
PREVIEW_CHILDREN = 20


def summarise(ledger: Ledger, run_id: str, head: Head) -> RunSummary:
    """A run's line in a listing."""
    updated = head.updated or head.created
    return RunSummary(
        id=run_id,
        flow=ledger.plan(head.plan).name,
        status=head.status,
        key=head.key or None,
        created=moment(head.created),
        updated=moment(updated),
        seconds=(updated - head.created) / 1000 if head.ended else None,
        replays=head.replays,
        letters=len(head.letters),
        parent=head.parent.partition("|")[0] or None,
    )


def summaries(ledger: Ledger, ids: Sequence[str]) -> list[RunSummary]:
    """The lines of those runs that are still stored."""
    return [summarise(ledger, run_id, head) for run_id, head in browsing.read_heads(ledger, ids).items()]


def scrubbed(value: Any, address: Address) -> Any:
    """Plain data without the passwords in its texts: Redis's own, and any in a URL."""
    passwords = [text for text in (address.password, address.sentinel_password) if text]

    def clean(part: Any) -> Any:
        if isinstance(part, str):
            return scrub(part, passwords)
        if isinstance(part, dict):
            return {clean(name): clean(inner) for name, inner in part.items()}
        return type(part)(map(clean, part)) if isinstance(part, list | tuple) else part

    return clean(value)


class Describer:
    """Views of one report."""

    def __init__(self, report: Report[Any]) -> None:
        self._report, self._run_id = report, report.run_id
        self._ledger, self._plan = snapshot_of(report).ledger, snapshot_of(report).plan

    def run(self, dead_letters: list[DeadLetter]) -> RunDetail:
        """The whole run."""
        report, plan, head = self._report, self._plan, snapshot_of(self._report).head
        steps = list(report.steps.values())
        # The result comes early, so that it is not the value that the budget leaves out.
        valued = sorted((step.name for step in steps if state_of(step).has_value), key=lambda name: name != plan.result)
        earlier = [earlier_input(number + 1) for number in range(head.earlier_inputs)]
        names = [RUN_INPUT, *valued, *earlier]
        stored = browsing.read_small_values(self._ledger, self._run_id, names, VALUE_BYTES, TOTAL_BYTES)
        previewed = [step.name for step in steps if plan_of(step).is_map][:PREVIEW_MAPS]
        views = {step.name: self._step(step, stored.get(step.name), step.name in previewed) for step in steps}
        return RunDetail(
            **vars(summarise(self._ledger, self._run_id, head)),
            now=moment(snapshot_of(report).now),
            ended=head.ended,
            settled=head.settled,
            trusted=report.trusted,
            priority=head.priority,
            deadline=moment(head.deadline) if head.deadline else None,
            input=self.shown(plan.schemas[""], stored.get(RUN_INPUT)),
            earlier_inputs=[self.shown(plan.schemas[""], stored.get(name)) for name in earlier],
            result=plan.result,
            value=views[plan.result].value if report.has_value else None,
            gaps=report.gaps,
            blockers=report.blockers,
            conflicts=[
                replace(one, candidates=scrubbed(one.candidates, self._ledger.address)) for one in report.conflicts
            ],
            dead_letters=dead_letters,
            notes=[NoteView(moment(note.at), note.action, note.by) for note in head.notes],
            steps=list(views.values()),
        )

    def _step(self, step: StepReport, stored: bytes | int | None, preview: bool) -> StepView:
        state, plan, history = state_of(step), plan_of(step), step.history()
        if plan.is_map:  # its own attempts only list its items
            history = [attempt for attempt in history if attempt.error]
        counts = step.counts if plan.is_map else None
        items = None
        if counts and preview:
            items = self.items(step, 0, PREVIEW_ITEMS, failed=counts.failed + counts.degraded + counts.repaired > 0)
        children = (
            runs.read_children(self._ledger, self._run_id, step.name, PREVIEW_CHILDREN) if plan.child_flows else []
        )
        return StepView(
            name=step.name,
            status=state.status,
            trusted=state.trusted,
            attempts=state.attempts,
            worker=state.worker or None,
            waiting=step.waiting,
            inputs=list(plan.edges),
            value=None if plan.is_map else self.shown(self._plan.schemas.get(step.name, {}), stored),
            draft=state.draft or None,
            gap=state.gap or None,
            error=step.error or (tally_of(step).error if plan.is_map else None),
            stuck=state.stuck or (tally_of(step).stuck if plan.is_map else None),
            uncertain=state.write_uncertain and state.closed,
            awaits_signal=plan.is_signal and not state.closed and state.role == RUN and not self._report.ended,
            history=history,
            counts=counts,
            items=items,
            children=summaries(self._ledger, children),
            child_count=browsing.count_children(self._ledger, self._run_id, step.name) if children else 0,
        )

    def items(self, step: StepReport, start: int, limit: int, *, failed: bool) -> ItemPage:
        """A page of a map's items, or of those that are not plain successes."""
        ledger, run_id, tally = self._ledger, self._run_id, tally_of(step)
        if failed:
            found = browsing.troubled_items(ledger, run_id, step.name, tally, start, limit + 1)
        else:
            found = list(browsing.item_states(ledger, run_id, step.name, range(tally.total)[start : start + limit + 1]))
        states = dict(found[:limit])

        def read(owner: str, part: browsing.ItemPart) -> dict[int, Small]:
            return browsing.read_small_items(ledger, run_id, owner, part, states, VALUE_BYTES, TOTAL_BYTES // 4)

        upstream, keyed_by = plan_of(step).upstream, plan_of(step).keyed_by
        values, keys = read(step.name, "value"), read(keyed_by, "key") if keyed_by else {}
        given = read(upstream, "value") if upstream else read(step.name, "argument")
        items = [
            self._item(step, index, state, values.get(index), keys.get(index), given.get(index))
            for index, state in states.items()
        ]
        return ItemPage(items, found[limit][0] if len(found) > limit else None)

    def _item(
        self,
        step: StepReport,
        index: int,
        state: StepState,
        value: Small | None,
        key: Small | None,
        given: Small | None,
    ) -> ItemView:
        history = step.history(index) if state.started else []
        logged = (one.error for one in history if one.error and state.error and one.error.id == state.error.id)
        return ItemView(
            index=index,
            key=key_of(key if isinstance(key, bytes) else None, index),
            status=state.status,
            uncertain=state.write_uncertain and state.closed,
            input=self._argument(step, given),
            value=self.shown(self._plan.schemas.get(step.name, {}), value) if state.has_value else None,
            error=next(logged, state.error),
            history=history,
            child=child_id(f"{self._run_id}|{step.name}|{index}") if state.spawned else None,
        )

    def _argument(self, step: StepReport, given: bytes | int | None) -> Shown | None:
        sources = next((edge.sources for edge in plan_of(step).all_edges if edge.mode is Mode.EACH), ())
        schema = self._plan.schemas.get(sources[0] if sources else "", {})
        if plan_of(step).upstream or not isinstance(given, bytes):
            return self.shown(schema, given)
        # The schema is that of the whole list.
        whole = self.masked(schema, b"[%s]" % given)
        return Shown(whole[0] if isinstance(whole, list) else whole, len(given))

    def shown(self, schema: Schema, stored: bytes | int | None) -> Shown | None:
        """A value as it is shown, from its JSON or, if that was too large, its size."""
        if isinstance(stored, bytes):
            return Shown(self.masked(schema, stored), len(stored))
        return None if stored is None else Shown(None, stored, omitted=True)

    def masked(self, schema: Schema, data: bytes) -> Any:
        """Stored JSON without its secret fields and passwords."""
        with contextlib.suppress(InputError):
            return scrubbed(mask(schema, data), self._ledger.address)
        return "(what is stored here is not JSON)"
