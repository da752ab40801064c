"""Onward beyond the race: other interfaces, sizes, failure paths and surroundings, each at two sizes."""

import argparse
import asyncio
import random
import statistics
import sys
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from benchmarks import wide_app as flows
from benchmarks.harness import Bench, open_bench, table
from benchmarks.wide_app import app
from benchmarks.wide_bench import ONWARD, PATIENCE, check, connect, finish, timed, until, workers
from onward.client.bulk import replay_letters
from onward.private_redis import free_port

Measure = Callable[[Bench, int], float]


def many(job: Any) -> Measure:
    """From `submit_many` to the last result."""
    return lambda _, size: timed(lambda: finish(job.submit_many(range(size)), range(size)))


def submit_many(_: Bench, size: int) -> float:
    """The call alone. The runs are delayed, so that no worker competes for the cores."""
    return timed(lambda: flows.same.options(delay=86400).submit_many(range(size)))


def asubmit(together: bool) -> Measure:
    """From the first `asubmit` to the last awaited result."""

    async def main(size: int) -> None:
        if together:
            runs = await asyncio.gather(*map(flows.same.asubmit, range(size)))
        else:
            runs = [await flows.same.asubmit(number) for number in range(size)]
        check([report.value for report in await asyncio.gather(*runs)], list(range(size)))

    return lambda _, size: timed(lambda: asyncio.run(main(size)))


def waiters(_: Bench, size: int) -> float:
    """All are waiting before the first run starts; timed from then until the last has its result."""

    async def main() -> float:
        app.policy.pause("flow", "same")
        waits = asyncio.gather(*flows.same.submit_many(range(size)))
        await asyncio.sleep(1 + size / 10_000)
        start = asyncio.get_running_loop().time()
        app.policy.resume("flow", "same")
        check([report.value for report in await waits], list(range(size)))
        return asyncio.get_running_loop().time() - start

    return asyncio.run(main())


def passing(flow: Any, value: Any) -> Measure:
    """Runs of five steps that each take and give the value."""
    return lambda _, size: timed(lambda: finish([flow.submit(value) for _ in range(size // 5)], [value] * (size // 5)))


def one_run(flow_for: Callable[[int], Any], given: Callable[[int], Any], gives: Callable[[int], Any]) -> Measure:
    """One run, whose size is the case's."""
    return lambda _, size: timed(lambda: finish([flow_for(size).submit(given(size))], [gives(size)]))


def replays(bench: Bench, size: int) -> float:
    """From the first replay to the last result."""
    fix = bench.directory / "fix"
    fix.unlink(missing_ok=True)
    runs = flows.broken.submit_many(range(size))
    until(lambda: sum(group.count for group in app.dead_letters.groups()) == size, "The failure of every run")
    fix.touch()
    return timed(lambda: (replay_letters(app, app.dead_letters.ids()), finish(runs, range(size))))


ORDER = flows.Order(customer="c", lines=[flows.Line(sku="s", price=Decimal("9.90"), tags=["a", "b"])] * 20)
PARALLEL = one_run(flows.parallels.__getitem__, lambda _: 1, int)
CASES: dict[str, tuple[str, int, Measure]] = {
    "asubmit": ("`asubmit`, one after another, to the last result (runs)", 10_000, asubmit(together=False)),
    "gather": ("`asubmit`, all at once, to the last result (runs)", 10_000, asubmit(together=True)),
    "waiters": ("Concurrent waiters (runs)", 10_000, waiters),
    "10kb": ("Values of 10 KB (steps)", 5000, passing(flows.texts, "x" * 10_000)),
    "1mb": ("Values of 1 MB (steps)", 200, passing(flows.texts, "x" * 1_000_000)),
    "models": ("Nested models, 20 lines each (steps)", 5000, passing(flows.orders, ORDER)),
    "chain": ("One chain (steps)", 1000, one_run(flows.chains.__getitem__, lambda _: 1, lambda _: 1)),
    "parallel": ("Named parallel steps, the flow's first run (steps)", 1000, PARALLEL),
    "parallel-again": ("Named parallel steps, a later run (steps)", 1000, PARALLEL),
    "map": ("One map (branches)", 100_000, one_run(lambda _: flows.fan, lambda size: [0.0] * size, int)),
    "retry": ("30% retrying (runs)", 10_000, many(flows.flaky)),
    "fallback": ("All falling back (runs)", 10_000, many(flows.degraded)),
    "compensate": ("All compensating (runs)", 10_000, many(flows.repaired)),
    "replay": ("Dead letters replayed (letters)", 50_000, replays),
    "submit_many": ("`submit_many` alone (runs)", 100_000, submit_many),
}


def sizes_table(names: list[str], small: bool) -> str:
    """Each case at a tenth of its size and at its size."""
    rows = []
    with open_bench() as bench:
        connect(bench.server.url)
        with workers(bench, 2):
            many(flows.same)(bench, 500)
            for title, size, measure in (CASES[name] for name in names):
                sizes = [size // 10] if small else [size // 10, size]
                rates = [f"{count / measure(bench, count):,.0f}" for count in sizes]
                rows.append([title, f"{sizes[-1]:,}", rates[0], rates[-1]])
                print(*rows[-1], file=sys.stderr)
    return table(["Case", "Size", "A second, at a tenth", "A second"], rows)


def _rate(job: Any, value: Any, count: int) -> float:
    times = [timed(lambda: finish([job.submit(value) for _ in range(count)], [value] * count)) for _ in range(3)]
    return count / statistics.median(times)


def _answers(port: int) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/healthcheck", timeout=1):
        return True
    return False


def surroundings_table(small: bool) -> str:
    """Jobs submitted one at a time, with Flower, persistence and distance, against none of them."""
    scale = 10 if small else 1

    def rates() -> tuple[float, float]:
        return _rate(flows.same, 1, 3000 // scale), _rate(flows.nap, 0.005, 400 // scale)

    found = {}
    with open_bench() as bench:
        connect(bench.server.url)
        with workers(bench, 2):
            found["None of these"] = rates()
            port = free_port()
            with bench.running([[*ONWARD, "flower", "--port", str(port)]]):
                until(lambda: _answers(port) and bench.redis.pubsub_numpat() > 1, "Flower's start")
                found["Flower listening, on the same cores"] = rates()
        port = free_port()
        relay = [sys.executable, "-m", "benchmarks.distance", str(port), str(urlsplit(bench.server.url).port), "0.001"]
        with bench.running([relay]), workers(bench, 2, url=f"redis://127.0.0.1:{port}/0"):
            connect(f"redis://127.0.0.1:{port}/0")
            found["Redis 1 ms away, for submitter and workers"] = rates()
    for syncing in ("everysec", "always"):
        with open_bench(durable=True, options=["--appendfsync", syncing]) as bench:
            connect(bench.server.url)
            with workers(bench, 2):
                found[f"Append-only file, `appendfsync {syncing}`"] = rates()
    plain = found["None of these"]
    rows = [
        [name, *(f"{rate:,.0f} ({rate / base - 1:+.0%})" for rate, base in zip(pair, plain, strict=True))]
        for name, pair in found.items()
    ]
    return table(["Surroundings", "Empty jobs a second", "5 ms jobs a second"], rows)


def _ideal(durations: list[float], processes: int) -> float:
    """When the work would end if each process took the next step the moment it was free, at no cost."""
    ends = [0.0] * processes
    for duration in durations:
        ends[ends.index(min(ends))] += duration
    return max(ends)


def fairness_table(small: bool) -> str:
    """What batching costs when step times vary, and whether a new worker gets a share."""
    rng, count = random.Random(1), 100 if small else 1000
    durations = [rng.choices([0.001, 0.01, 0.1, 2.0], [70, 20, 9, 1])[0] for _ in range(count)]
    ideal, rows = _ideal(durations, 4), []
    with open_bench() as bench:
        connect(bench.server.url)
        with workers(bench, 4):
            finish([flows.fan.submit([0.001] * 100), *flows.nap.submit_many([0.001] * 100)], [100] + [0.001] * 100)
            as_jobs = timed(lambda: finish([flows.nap.submit(seconds) for seconds in durations], durations))
            as_map = timed(lambda: finish([flows.fan.submit(durations)], [count]))
            for name, took in (("jobs", as_jobs), ("a map", as_map)):
                rows.append([f"1 ms to 2 s, as {name}: over the ideal {ideal:.1f} s", f"{took / ideal - 1:+.1%}"])
            run = flows.fan.submit([0.05] * 400)
            with workers(bench, 4):
                step = run.wait(PATIENCE).steps["branch"]
            names = [step.history(index)[-1].worker for index in range(400)]
            newcomer = min(set(names), key=names.count)
            share = names.count(newcomer) / 400 if len(set(names)) > 1 else 0
            rows.append(["Share of a running fan-out that a second worker took", f"{share:.0%}"])
    return table(["Mixed step times, 4 processes", "Result"], rows)


def main() -> None:
    """Print the tables."""
    parts = [*CASES, "surroundings", "fairness"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=parts, default=parts)
    parser.add_argument("--small", action="store_true", help="a tenth of the size, to see that it works")
    arguments = parser.parse_args()
    if names := [name for name in arguments.cases if name in CASES]:
        print(sizes_table(names, arguments.small), end="\n\n")
    if "surroundings" in arguments.cases:
        print(surroundings_table(arguments.small), end="\n\n")
    if "fairness" in arguments.cases:
        print(fairness_table(arguments.small))


if __name__ == "__main__":
    main()
