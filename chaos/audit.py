"""Checking a chaos run against the handlers' own records."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from chaos.flows import DRAFT, app
from chaos.records import Record, read_effects, read_records
from chaos.workload import Accepted, expected
from onward import NotFoundError, Report, RunStatus
from onward.admin.inner import runtime_of
from onward.client.report import plan_of, state_of
from tests.support.cluster import Cluster

STALL_SECONDS = 60
IDEMPOTENT = {"charge"}
WRITES = {"saga": {"reserve", "charge"}, "approval": {"book"}}
_UNSETTLED = (RunStatus.PENDING, RunStatus.RUNNING, RunStatus.WAITING, RunStatus.COMPENSATING)


@dataclass
class Audit:
    """`breaches` holds what went wrong, by the promise that it breaks."""

    frozen: set[int]
    has_failovers: bool = False
    breaches: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    statuses: Counter[str] = field(default_factory=Counter)
    figures: Counter[str] = field(default_factory=Counter)

    def check_runs(self, cluster: Cluster, accepted: Sequence[Accepted]) -> None:
        """Every promise about a run."""
        records, effects = read_records(), read_effects()
        lettered = {letter.run_id for letter in app.dead_letters.list()}
        self.figures["values made by handlers"] = sum(one.event == "made" for run in records.values() for one in run)
        self.figures["writes that took effect"] = sum(map(len, effects.values()))
        self.figures["runs with a dead letter"] = len(lettered)
        for one in accepted:
            run_id = one.run.id
            for promise, words in self._breaches_of(one, records[run_id], effects[run_id], run_id in lettered):
                self.breaches[promise].append(f"{one.kind} {one.n} (run {run_id}): {words}")
        children = sum(one.kind == "family" for one in accepted)
        if (stored := count_runs(cluster, list(RunStatus))) != len(accepted) + children:
            self.breaches["one run for each submit"].append(f"{stored} runs for {len(accepted)} + {children} children")

    def _breaches_of(
        self, one: Accepted, records: list[Record], effects: list[tuple[str, str]], lettered: bool
    ) -> Iterator[tuple[str, str]]:
        try:
            report = one.run.report()
        except NotFoundError:
            yield "every accepted run ends", "it is gone"
            return
        self.statuses[report.status] += 1
        if not report.settled:
            yield "every accepted run ends", f"{report.status}: {[state_of(step) for step in report.steps.values()]}"
            return
        wanted, got = expected(one.kind, one.n), (report.status, report.value[0] if report.has_value else None)
        if got != wanted:
            yield "with the right status and value", f"{got}, not {wanted}: {list(report.steps.values())}"
        if report.status is RunStatus.FAILED and not lettered:
            yield "every failed run has its dead letter", "it has none"
        if report.has_value and one.kind != "family":
            changed = _changed_values(report, records, self.has_failovers)
            yield from (("each outcome is committed once", words) for words in changed)
        yield from self._check_writes(one, report, records, effects, lettered)

    def _check_writes(
        self, one: Accepted, report: Report[Any], records: list[Record], effects: list[tuple[str, str]], lettered: bool
    ) -> Iterator[tuple[str, str]]:
        for step, count in Counter(step for step, _ in effects).items():
            if count > 1:
                yield "no write takes effect twice", f"{step} took effect {count} times"
        thawed = {record.step for record in records if record.worker in self.frozen}
        for step in (record.step for record in records if record.event == "repeated"):
            if step in IDEMPOTENT:
                self.figures["repeated calls of idempotent writes"] += 1
            elif step in thawed:
                self.figures["repeated calls of other writes, after a freeze"] += 1
            else:
                yield "only a freeze repeats a reconciled write", f"{step} was sent again"
        undone = {record.token for record in records if record.event == "undone"}
        standing = {step for step, token in effects if token not in undone}
        wanted = WRITES.get(one.kind, set()) if report.has_value else set()
        late = (standing - wanted) & thawed if lettered else set()
        self.figures["late writes that stand, with a letter"] += len(late)
        if standing - late != wanted:
            yield "writes stand or are undone with their run", f"{report.status}, and {sorted(standing)} stand"

    def check_logs(self, cluster: Cluster) -> None:
        """No worker met an error that it did not expect."""
        for worker in cluster.workers:
            if "Traceback" in (log := worker.log):
                start = log.index("Traceback")
                self.breaches["no traceback in a log"].append(f"{worker.log_path.name}: {log[start : start + 3000]}")

    def check_keys(self, cluster: Cluster) -> None:
        """Discard the letters, let retention pass, and see that nothing of any run is left."""
        for letter in app.dead_letters.ids():
            app.dead_letters.discard(letter)
        _wait_for_zero(cluster.let_retention_pass)
        try:
            cluster.assert_no_leaks()
        except AssertionError as error:
            self.breaches["no key is left"].append(str(error))


def _changed_values(report: Report[Any], records: list[Record], has_failovers: bool) -> Iterator[str]:
    """Each call makes a value of its own, so a second commit shows as a reader of a value that is not stored."""
    stored = set()
    for step in report.steps.values():
        values = [item.value for item in step.items() if item.ok] if plan_of(step).is_map else []
        values += [step.value] if step.has_value and not plan_of(step).is_map else []
        stored |= {value[1] for value in values if isinstance(value, tuple)}
    made = [record for record in records if record.event == "made"]
    if strange := stored - {record.token for record in made}:
        yield f"no handler of this run made {sorted(strange)}"
    for record in made:
        if has_failovers and record.token not in stored and not any(record.step in steps for steps in WRITES.values()):
            continue  # a failover may lose a value, but only with all that was made from it, and never a write's input
        if replaced := set(record.read) - stored - {DRAFT}:
            yield f"{record.step} read {sorted(replaced)}, which was committed and then replaced"


def count_runs(cluster: Cluster, statuses: Sequence[RunStatus]) -> int:
    """How many runs have one of some statuses."""
    with cluster.redis as client, client.pipeline() as pipe:
        for flow in runtime_of(app).catalog.graphs:
            for status in statuses:
                pipe.zcard(f"{app.name}:runs:{flow}:{status}")
        return sum(pipe.execute())


def wait_until_settled(cluster: Cluster, accepted: Sequence[Accepted]) -> None:
    """Return when every run has settled, or when none has for a minute."""
    if _wait_for_zero(lambda: count_runs(cluster, _UNSETTLED)):
        undoing = [one.run for one in accepted if expected(one.kind, one.n)[1] is None]

        def count_undoing() -> int:
            undoing[:] = [run for run in undoing if not run.report().settled]
            return len(undoing)

        _wait_for_zero(count_undoing)


def _wait_for_zero(count: Callable[[], int]) -> bool:
    lowest, since = float("inf"), time.monotonic()
    while left := count():
        if left < lowest:
            lowest, since = left, time.monotonic()
        if time.monotonic() - since > STALL_SECONDS:
            return False
        time.sleep(0.1)
    return True
