"""`--wait`: waiting until runs have settled, and saying how they ended."""

import math
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from onward.app import App
from onward.cli import output, run_view, times
from onward.cli.exits import Exit, Stop, code_of_runs, note
from onward.client.report import Report, snapshot_of, state_of
from onward.client.run import Run
from onward.errors import NotFoundError, UnavailableError
from onward.statuses import RunStatus

wait_option = click.option("--wait", is_flag=True, help="Wait for the end, and exit by how it went.")
timeout_option = click.option("--timeout", type=times.duration, metavar="DURATION", help="The longest to wait.")

_EXPLAIN_AFTER = 3.0


class Waiter:
    """Waits for runs under one timeout, and says once what holds them up."""

    def __init__(self, app: App, timeout: float | None) -> None:
        self._app = app
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._explained: set[str] = set()
        self._statuses: set[RunStatus] = set()
        self.timed_out = False

    @property
    def exit_code(self) -> Exit:
        """That of the worst run so far."""
        return code_of_runs(*self._statuses)

    @staticmethod
    def check(wait: bool, timeout: float | None) -> None:
        """Refuse a timeout that would mean nothing."""
        if timeout is not None and not wait:
            raise click.UsageError("--timeout limits --wait; give both")

    def finish_one(self, run_id: str, as_json: bool) -> NoReturn:
        """Wait for a run, show it, and exit by its status."""
        report = self._settled(self._app.run(run_id))
        if as_json:
            output.print_json(self._outcome(report))
        else:
            output.show(*run_view.run_parts(self._app.runs.detail(report)))
        sys.exit(self.exit_code)

    def outcomes(self, run_ids: Sequence[str], *, in_full: bool) -> list[dict[str, Any]]:
        """Wait for runs, and give for each its id and status, or all that `--json` says of it."""
        found: list[dict[str, Any]] = []
        with output.progress("Waiting", len(run_ids)) as advance:
            for run_id in run_ids:
                try:
                    report = self._settled(self._app.run(run_id))
                    found.append(self._outcome(report) if in_full else {"id": run_id, "status": report.status})
                except NotFoundError:  # a key outlives its run
                    found.append({"id": run_id, "status": "DELETED"})
                advance(len(found))
        counts = Counter(outcome["status"] for outcome in found)
        note(", ".join(f"{number:,} {status}" for status, number in counts.most_common()) or "Nothing to wait for.")
        return found

    def _settled(self, run: Run[Any]) -> Report[Any]:
        report = self._wait(run)
        self._statuses.add(report.status)
        self.timed_out |= not report.settled
        return report

    def _wait(self, run: Run[Any]) -> Report[Any]:
        try:
            while (left := self._deadline - time.monotonic()) > 0:
                try:
                    return run.wait(min(_EXPLAIN_AFTER, left), settled=True)
                except TimeoutError:
                    self._explain(run)
        except KeyboardInterrupt:
            raise Stop(Exit.INTERRUPTED, "stopped waiting; the work goes on") from None
        return run.report()

    def _explain(self, run: Run[Any]) -> None:
        try:
            reasons = {f"{step.name}: {why}" for step in run.report().steps.values() if (why := step.waiting)}
        except UnavailableError as error:
            reasons = {str(error)}
        for reason in sorted(reasons - self._explained):
            note(f"Waiting. {reason}")
        self._explained |= reasons

    def _outcome(self, report: Report[Any]) -> dict[str, Any]:
        causes = [report.steps[name] for name in (*report.blockers, *report.gaps) if name in report.steps]
        return {
            "id": report.run_id,
            "flow": report.flow,
            "status": report.status,
            **({"value": self._app.runs.value(report, snapshot_of(report).plan.result)} if report.has_value else {}),
            "trusted": report.trusted,
            "gaps": report.gaps,
            "blockers": report.blockers,
            "errors": {step.name: str(state_of(step).error) for step in causes if state_of(step).error},
        }
