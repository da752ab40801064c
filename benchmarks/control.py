"""Scheduling and flow control: are they on time, is a rate held, and what do they cost other work?

Run `python -m benchmarks.control`. The workers load this module too, for its app.
"""

import argparse
import asyncio
import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from benchmarks.harness import BenchmarkError, open_bench, table
from onward import App, Limit, Outcome, Run, maybe
from onward.admin.inner import runtime_of
from onward.ledger import server

RATE = 500
DEADLINE = 0.25
Row = tuple[str, str, str, str]


class Subject:
    """The measured flows, on one server. Each measurement has its own, so that two can be compared in turns."""

    def __init__(self, url: str | None = None) -> None:
        self.app = app = App("control", url)
        self.race = race = app.flow("race", input=None, output=float)

        @app.job()
        def stamp(number: int) -> float:
            return time.time()

        @app.job(limit=Limit(rate=f"{RATE}/s"))
        def paced(number: int) -> float:
            return time.time()

        @app.job(limit=Limit(rate="1/h", by=lambda number: number))
        def keyed(number: int) -> None: ...

        @race.step()
        async def slow() -> None:
            await asyncio.sleep(60)

        @race.result(deadline=DEADLINE)
        def join(late: Outcome[None] = maybe(slow)) -> float:
            return time.time()

        self.stamp, self.paced, self.keyed = stamp, paced, keyed


app = Subject().app


def wait_until(condition: Callable[[], object], what: str) -> None:
    """Poll, and raise after a minute."""
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{what} did not happen in 60 s.")
        time.sleep(0.05)


@contextlib.contextmanager
def served(workers: int, processes: int) -> Iterator[Subject]:
    """A server with warm workers."""
    command = [sys.executable, "-m", "onward", "-A", "benchmarks.control:app", "worker", "-c", str(processes)]
    with open_bench() as bench, bench.running([command] * workers):
        subject = Subject(bench.server.url)
        wait_until(lambda: len(server.live_workers(runtime_of(subject.app).ledger)) == workers, "The workers' start")
        values(subject.stamp.submit_many(range(500)))
        yield subject


def values(runs: list[Run[float]]) -> list[float]:
    """The runs' values. The last is awaited first, so that reading the others takes no time from the workers."""
    return [run.wait(60).value for run in reversed(runs)]


def row(name: str, measured: str, target: str, met: bool) -> Row:
    """One line of the table."""
    return name, measured, target, "yes" if met else "NO"


def lateness(name: str, seconds: list[float]) -> Row:
    """Redis's clock has whole milliseconds, so anything earlier than that is early."""
    median, worst = statistics.median(seconds) * 1000, max(seconds) * 1000
    return row(
        name, f"{median:.0f} ms late, at worst {worst:.0f}", "0 to 100 ms", min(seconds) > -0.001 and worst <= 100
    )


def punctuality(samples: int) -> list[Row]:
    """On idle workers, one run at a time."""
    delays, moments, deadlines = [], [], []
    with served(1, 2) as subject:
        for sample in range(samples):
            delay, submitted = 0.01 + 0.1 * sample / samples, time.time()
            delays.append(subject.stamp.options(delay=delay).submit(0).wait(60).value - submitted - delay)
            at = datetime.now(UTC) + timedelta(seconds=delay)
            moments.append(subject.stamp.options(at=at).submit(0).wait(60).value - at.timestamp())
            submitted = time.time()
            deadlines.append(subject.race.submit(None).wait(60).value - submitted - DEADLINE)
    return [lateness("delay=", delays), lateness("at=", moments), lateness("A join's deadline", deadlines)]


def held_rate(seconds: int) -> Row:
    """Over the last seconds of a backlog. The first calls are left out, since they spend the bucket's burst."""
    with served(3, 1) as subject:
        times = sorted(values(subject.paced.submit_many(range(RATE * (seconds + 4)))))
    steady = times[-RATE * seconds :]
    rate = (len(steady) - 1) / (steady[-1] - steady[0])
    return row(f"A rate of {RATE}/s on three workers", f"{rate:.1f}/s", "within 5%", abs(rate / RATE - 1) <= 0.05)


def throughput(subject: Subject, jobs: int) -> float:
    """Jobs a second, from the first submit to the last call."""
    began = time.time()
    return jobs / (max(values(subject.stamp.submit_many(range(jobs)))) - began)


def slowdown(name: str, burden: Callable[[Subject], None], jobs: int, rounds: int) -> Row:
    """A burdened server and a plain one take turns, so that the machine's moods hit both alike."""
    with served(1, 2) as plain, served(1, 2) as burdened:
        burden(burdened)
        ratios = []
        for turn in range(rounds):
            order = (plain, burdened) if turn % 2 else (burdened, plain)
            speeds = {subject: throughput(subject, jobs) for subject in order}
            ratios.append(speeds[burdened] / speeds[plain])
    loss = 1 - statistics.median(ratios)
    return row(f"Other work beside {name}", f"{loss:+.1%} slower", "under 10%", loss < 0.1)


def delay_jobs(subject: Subject, count: int) -> None:
    """Leave jobs that are due tomorrow."""
    for first in range(0, count, 10_000):
        subject.stamp.options(delay=86400).submit_many(range(first, min(first + 10_000, count)))


def exhaust_keys(subject: Subject, count: int) -> None:
    """Leave keys that have each spent their token and have a job waiting for the next."""
    subject.keyed.submit_many([*range(count), *range(count)])
    wait_until(lambda: any(limit.waiting == count for limit in subject.app.limits()), "The keys' exhaustion")


def main() -> None:
    """Print the table, and exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick check of the benchmark itself")
    small = parser.parse_args().small
    delayed, keys, jobs, rounds = (20_000, 500, 1000, 3) if small else (1_000_000, 10_000, 3000, 12)
    rows = [
        *punctuality(3 if small else 20),
        held_rate(2 if small else 6),
        slowdown(f"{delayed:,} delayed jobs", lambda subject: delay_jobs(subject, delayed), jobs, rounds),
        slowdown(f"{keys:,} limit keys", lambda subject: exhaust_keys(subject, keys), jobs, rounds),
    ]
    print(table(["", "measured", "target", "met"], rows))
    sys.exit(any(met != "yes" for *_, met in rows))


if __name__ == "__main__":
    main()
