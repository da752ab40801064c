"""Agent pipelines: what does a round cost, how fast is a merge, and do waiting runs slow other work?

Run `python -m benchmarks.agents`. The workers load this module too, for its app.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.harness import BenchmarkError, open_bench, table
from onward import App, Run, RunStatus, needs
from onward.admin.inner import runtime_of
from onward.agents import (
    Assignment,
    Decision,
    Dispatch,
    Evidence,
    Role,
    Rule,
    State,
    Supervision,
    merge,
    supervisor,
)

ROUNDS = 10
TURNS = 7
Row = tuple[str, str, str]


class Subject:
    """The measured flows, on one server."""

    def __init__(self, url: str | None = None) -> None:
        self.app = app = App("agents", url)
        self.supervised = supervised = app.flow("supervised", input=int, output=int)
        self.asking = asking = app.flow("asking", input=int, output=int)
        reply = asking.signal("answer", int)

        @app.job()
        def increment(number: int) -> int:
            return number + 1

        @app.job()
        def helper(task: Assignment) -> int:
            return len(task.goal)

        @supervisor(supervised, roles=[Role(helper)], budget=ROUNDS, max_rounds=ROUNDS + 1)
        def decide(state: State, rounds: int = supervised.input) -> Decision:
            if state.round > rounds:
                return Decision(stop=True)
            goal = f"part {state.round}"
            return Decision(dispatches=[Dispatch(role="helper", goal=goal, expects="int", reason="next", budget=1)])

        @supervised.result()
        def count(done: Supervision = needs(decide)) -> int:
            return len(done.values(helper))

        @asking.result()
        def answered(number: int = needs(reply)) -> int:
            return number

        self.increment = increment

    def supervise(self, rounds: int) -> None:
        """One run, with one dispatch in each of so many rounds."""
        if self.supervised.submit(rounds).wait(60).value != rounds:
            raise BenchmarkError("A supervisor lost a dispatch.")

    def work(self, jobs: int) -> None:
        """So many ordinary jobs, from submit to result."""
        results = [run.wait(60).value for run in self.increment.submit_many(range(jobs))]
        if results != list(range(1, jobs + 1)):
            raise BenchmarkError("A job gave a wrong result.")


app = Subject().app


@contextlib.contextmanager
def served() -> Iterator[Subject]:
    """A server with a warm worker."""
    command = [sys.executable, "-m", "onward", "-A", "benchmarks.agents:app", "worker", "-c", "2"]
    with open_bench() as bench, bench.running([command]):
        subject = Subject(bench.server.url)
        subject.work(500)
        yield subject


def seconds(action: Callable[[], object]) -> float:
    """How long it takes."""
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def measure_round(subject: Subject, runs: int) -> Row:
    """What one more round adds to a run: the checks, the stored decision and the whole run of its dispatch."""
    added = [
        seconds(partial(subject.supervise, ROUNDS)) - seconds(partial(subject.supervise, 0)) for _ in range(runs + 3)
    ]
    return "A round with one dispatch, median", f"{statistics.median(added[3:]) / ROUNDS * 1000:.2f} ms", "under 5 ms"


def measure_merge(pieces: int, per_claim: int) -> Row:
    """Where a claim has several pieces, they differ in source and time, and every other claim is a conflict."""
    noon = datetime(2025, 3, 1, 12, tzinfo=UTC)
    items = [
        Evidence(
            artifact_id=f"page-{n}",
            claim=f"price {n // per_claim}",
            claim_type="price",
            value=n % 2 if n // per_claim % 2 else 1,
            source=f"source-{n % per_claim}",
            observed_at=noon + timedelta(seconds=n % per_claim),
        )
        for n in range(pieces)
    ]
    merging = partial(merge, items, rules={"price": Rule(tolerance=60)})
    if len(merging().conflicts) != (pieces // per_claim // 2 if per_claim > 1 else 0):
        raise BenchmarkError("The merge missed a conflict.")
    took = statistics.median(seconds(merging) for _ in range(3))
    return f"Merging {pieces:,} pieces, {per_claim} a claim", f"{took:.2f} s", "under 1 s"


def answer(run: Run[int]) -> None:
    """Signal a waiting run, and wait for its result."""
    if not run.signal("answer", 7) or run.wait(60).value != 7:
        raise BenchmarkError("A signal was lost.")


def measure_waiting(empty: Subject, crowded: Subject, waiting: int, jobs: int) -> list[Row]:
    """The same jobs on a server with waiting runs and on one without, in turns."""
    runs = crowded.asking.submit_many(range(waiting))
    deadline = time.monotonic() + 300
    while runtime_of(crowded.app).ledger.ask("ZCARD", f"runs:asking:{RunStatus.WAITING}") < waiting:
        if time.monotonic() > deadline:
            raise BenchmarkError("The runs were not all waiting after 300 s.")
        time.sleep(0.1)
    turns = [[seconds(partial(subject.work, jobs)) for subject in (empty, crowded)] for _ in range(TURNS)]
    alone, beside = (jobs / statistics.median(times) for times in zip(*turns, strict=True))
    woken = statistics.median(seconds(partial(answer, run)) for run in runs[:50])
    return [
        ("Jobs with no waiting runs", f"{alone:,.0f}/s", ""),
        (f"Jobs beside {waiting:,} waiting runs", f"{beside:,.0f}/s ({beside / alone - 1:+.0%})", "no slower"),
        ("From a signal to the result, median", f"{woken * 1000:.2f} ms", ""),
    ]


def main() -> None:
    """Measure, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a fiftieth of the size, to check that it runs")
    size = 2000 if parser.parse_args().small else 100_000
    merges = [measure_merge(size, per_claim) for per_claim in (1, 2, 10)]
    with served() as empty, served() as crowded:
        rows = [measure_round(empty, size // 1000 + 8), *merges, *measure_waiting(empty, crowded, size, size // 20)]
    print(table(("Measure", "Result", "Target"), rows))


if __name__ == "__main__":
    main()
