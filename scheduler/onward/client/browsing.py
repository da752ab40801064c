"""Finding runs and looking into them. Pages and commands both come here, and need none of the workers' code."""

import builtins
import contextlib
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from onward.client.client import Client
from onward.client.dead_letters import DeadLetters, span_of
from onward.client.describing import Describer, summaries
from onward.client.report import Report, StepReport, plan_of, snapshot_of
from onward.client.run import find_run
from onward.client.views import ItemPage, RunDetail, RunPage, RunSummary
from onward.coordinator.state import RUN_INPUT, StepState
from onward.errors import InputError, NotFoundError, NoValueError
from onward.flows.names import nearest
from onward.flows.plan import COMPENSATE, UNDO
from onward.ledger import browsing, server
from onward.ledger.purging import Purged, purge_index, purge_runs
from onward.ledger.submission import run_for_key
from onward.statuses import RunStatus, StepStatus


class Runs:
    """An app's stored runs: `app.runs`. Order and time filters go by when a run got its present status."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def list(
        self,
        flow: str | None = None,
        status: str | Iterable[str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        key: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> RunPage:
        """The runs that match, newest first. `key` is a whole submit key; `cursor` is from the page before."""
        if limit < 1:
            raise InputError(f"the limit is {limit}; it must be 1 or more")
        ledger, wanted, span = self._client.runtime.ledger, _statuses(status), span_of(since, until)
        if key is not None:
            return RunPage([run for run in self._keyed(flow, key, span) if run.status in wanted][:limit], None)
        indexes = [index for index in browsing.count_runs(ledger, self._flows(flow), *span) if index[1] in wanted]
        found = browsing.newest_runs(ledger, indexes, *span, _position(cursor), limit + 1)
        following = "{}-{}".format(*found[limit - 1]) if len(found) > limit else None
        return RunPage(summaries(ledger, [run_id for _, run_id in found[:limit]]), following)

    def counts(
        self,
        flow: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        key: str | None = None,
    ) -> dict[RunStatus, int]:
        """How many stored runs have each status."""
        counts, span = dict.fromkeys(RunStatus, 0), span_of(since, until)
        if key is not None:
            for run in self._keyed(flow, key, span):
                counts[run.status] += 1
            return counts
        for (_, status), count in browsing.count_runs(self._client.runtime.ledger, self._flows(flow), *span).items():
            counts[status] += count
        return counts

    def purge(
        self,
        flow: str | None = None,
        status: str | Iterable[str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        key: str | None = None,
        *,
        dry_run: bool = False,
        on_progress: Callable[[Purged], object] | None = None,
    ) -> Purged:
        """Delete the runs that `list` would give, but none that is unsettled or has an open dead letter.

        A child goes after its parent. Submit keys stay, so that a repeated submit does not run again.
        """
        if status is not None and not isinstance(status, str) and not (status := [*status]):
            raise InputError("the list of statuses is empty; give None to purge runs of every status")
        ledger, wanted, (first, last) = self._client.runtime.ledger, _statuses(status), span_of(since, until)
        last = min(last, server.server_time(ledger))
        if key is None:
            counts = browsing.count_runs(ledger, self._flows(flow), first, last)
            indexes = (index for index in counts if index[1] in wanted)
            parts = (part for index in indexes for part in purge_index(ledger, index, first, last, dry_run))
        else:
            keyed = (run for run in self._keyed(flow, key, (first, last)) if run.status in wanted)
            parts = (purge_runs(ledger, (run.flow, run.status), last, [run.id], dry_run) for run in keyed)
        done = Purged()
        for part in parts:
            done += part
            if on_progress:
                on_progress(done)
        return done

    def flows(self) -> builtins.list[str]:
        """The names of the flows that may have runs."""
        return browsing.flow_names(self._client.runtime.ledger)

    def detail(self, run: str | Report[Any]) -> RunDetail:
        """Everything about a run, given its id or a report of it. Secrets are masked and large values omitted."""
        report, letters = self._report(run), []
        for letter_id in snapshot_of(report).head.letters.values():
            with contextlib.suppress(NotFoundError):
                letters.append(DeadLetters(self._client).get(letter_id))
        return Describer(report).run(letters)

    def items(
        self, run: str | Report[Any], step: str, *, failed: bool = False, start: int = 0, limit: int = 50
    ) -> ItemPage:
        """A map's items from index `start` on. With `failed`, only those that are not plain successes."""
        report = self._report(run)
        found = _step(report, step)
        if not plan_of(found).is_map:
            raise InputError(f"step {step} of {report.flow} is not a map")
        if start < 0 or limit < 1:
            raise InputError("start must be 0 or more, and limit 1 or more")
        return Describer(report).items(found, start, limit, failed=failed)

    def value(self, run: str | Report[Any], step: str | None = None) -> Any:
        """The whole of a step's value, or of the run's input, as plain data with its secrets masked."""
        report = self._report(run)
        if step is not None and (plan_of(found := _step(report, step)).is_map or not found.has_value):
            raise NoValueError(f"step {step} has no single value{'; list its items' * plan_of(found).is_map}")
        stored = snapshot_of(report).value(RUN_INPUT if step is None else step)
        return Describer(report).masked(snapshot_of(report).plan.schemas.get(step or "", {}), stored)

    def made_good(self, run: str | Report[Any]) -> dict[str, str]:
        """What compensators and undos have done or are doing, by step: "repaired", "undone" and the like."""
        run_state = snapshot_of(self._report(run)).run_state
        return {name: words for name, state in run_state.states.items() if (words := _cleanup_words(state))}

    def _report(self, run: str | Report[Any]) -> Report[Any]:
        return find_run(self._client, run).report() if isinstance(run, str) else run

    def _flows(self, flow: str | None) -> builtins.list[str]:
        known = self.flows()
        if flow is None:
            return known
        if flow not in known and flow not in self._client.runtime.catalog.graphs:
            raise NotFoundError(f"app {self._client.name!r} has no flow or job {flow!r}{nearest(flow, known)}")
        return [flow]

    def _keyed(self, flow: str | None, key: str, span: tuple[float, float]) -> builtins.list[RunSummary]:
        ledger = self._client.runtime.ledger
        ids = [run_id for name in self._flows(flow) if (run_id := run_for_key(ledger, name, key))]
        found = [run for run in summaries(ledger, ids) if span[0] <= run.updated.timestamp() * 1000 <= span[1]]
        return sorted(found, key=lambda run: run.updated, reverse=True)


def _cleanup_words(state: StepState) -> str | None:
    if state.stuck:
        return "undo failed" if state.role == UNDO else "compensation failed"
    if state.undone or state.status is StepStatus.UNDONE:
        return "undone"
    if state.status is StepStatus.COMPENSATED:
        return "repaired"
    if state.role == COMPENSATE:
        return "being compensated" if state.phase else "cleaned up"
    return "being undone" if state.role == UNDO else None


def _step(report: Report[Any], name: str) -> StepReport:
    if name not in report.steps:
        raise NotFoundError(f"flow {report.flow!r} has no step {name!r}{nearest(name, report.steps)}")
    return report.steps[name]


def _statuses(wanted: str | Iterable[str] | None) -> set[RunStatus]:
    names = [name.upper() for name in ([wanted] if isinstance(wanted, str) else wanted or RunStatus)]
    for name in names:
        if name not in RunStatus.__members__:
            raise InputError(f"{name!r} is not a run's status; choose among {', '.join(RunStatus)}")
    return {RunStatus(name) for name in names}


def _position(cursor: str | None) -> browsing.Position | None:
    if cursor is None:
        return None
    at, _, run_id = cursor.partition("-")
    if not (at.isascii() and at.isdigit() and len(at) < 16 and run_id):
        raise InputError(f"{cursor!r} is not the cursor of a page of runs")
    return int(at), run_id
