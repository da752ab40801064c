"""How long each page and listing takes with 500,000 stored runs, 50,000 dead letters and a run of 100,000 branches.

A worker really runs the wide run, and one completed and one failed run of each of 20 flows. To be quick, the other
runs and letters are copies of those records under new ids, with their times spread over a day.
"""

import argparse
import statistics
import sys
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.harness import Bench, BenchmarkError, open_bench, table
from onward import App, Outcome, each, gathered, needs
from onward.admin.inner import runtime_of
from onward.client import bulk
from onward.private_redis import free_port

TARGET_MS = 200
REPEATS = 7
FLOWS = 20
DAY_MS = 86_400_000
UNLUCKY = 25_000  # one branch in this many fails

app = App("pages")


def declare(name: str) -> Any:
    """A flow of three steps, whose last fails on a negative number."""
    flow = app.flow(name, input=int, output=int)

    @flow.step()
    def fetch(number: int = flow.input) -> int:
        return number

    @flow.step()
    def double(number: int = needs(fetch)) -> int:
        return 2 * number

    @flow.result()
    def check(number: int = needs(double)) -> int:
        if number < 0:
            raise ValueError(f"{number} is negative")
        return number

    return flow


small = [declare(f"flow_{index}") for index in range(FLOWS)]
wide = app.flow("wide", input=int, output=int)


@wide.step()
def numbers(size: int = wide.input) -> list[int]:
    """One for each branch."""
    return list(range(size))


@wide.map()
def square(number: int = each(numbers)) -> int:
    """A branch."""
    if number % UNLUCKY == 1999:
        raise ValueError(f"{number} is unlucky")
    return number * number


@wide.result()
def answered(squares: list[Outcome[int]] = gathered(square)) -> int:
    """How many branches answered."""
    return sum(one.ok for one in squares)


# Copies a run, its history and its letter. An id has the same length everywhere, so records can be edited as text.
COPY = """
local model, index, letter, group = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local first, last, newest, gap = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local record = letter ~= '' and redis.call('HGET', 'pages:letters', letter)
local head = redis.call('HGET', 'pages:run:' .. model, 'head')
for number = first, last do
  local id, at = string.sub(model, 9) .. string.format('%08x', number), math.floor(newest - number * gap)
  redis.call('COPY', 'pages:run:' .. model, 'pages:run:' .. id)
  redis.call('ZADD', index, at, id)
  if record then
    local copy = string.gsub(letter, model, id)
    redis.call('COPY', 'pages:run:' .. model .. ':history', 'pages:run:' .. id .. ':history')
    redis.call('HSET', 'pages:run:' .. id, 'head', (string.gsub(head, model, id)))
    redis.call('HSET', 'pages:letters', copy, (string.gsub(record, model, id)))
    redis.call('ZADD', 'pages:letters:all', at, copy)
    redis.call('ZADD', 'pages:letters:group:' .. group, at, copy)
  end
end
"""


def fill(bench: Bench, runs: int, letters: int, branches: int) -> str:
    """Store the runs and the letters. Gives the id of the wide run."""
    with bench.running([[sys.executable, "-m", "onward", "-A", "benchmarks.pages:app", "worker", "-c", "2"]]):
        models = [flow.submit(number) for flow in small for number in (1, -1)]
        details = [app.runs.detail(run.wait(60, settled=True)) for run in models]
        report = wide.submit(branches).wait(80, settled=True)
    if report.value != branches - len(range(1999, branches, UNLUCKY)):
        raise BenchmarkError(f"The wide run gave {report.value}.")
    for run in details:
        letter = (run.dead_letters[0].id, run.dead_letters[0].group) if run.dead_letters else ("", "")
        copies = (letters if run.dead_letters else runs - letters) // FLOWS - 1
        index, newest = f"pages:runs:{run.flow}:{run.status}", run.updated.timestamp() * 1000
        for first in range(1, copies + 1, 2000):
            bench.redis.eval(COPY, 0, run.id, index, *letter, first, min(first + 1999, copies), newest, DAY_MS / copies)
    stored = sum(app.runs.counts().values()), sum(app.overview.open_letters().values())
    if stored != (runs + 1, letters + 1):
        raise BenchmarkError(f"There are {stored[0]} runs and {stored[1]} letters.")
    return report.run_id


def timed(label: str, call: Callable[[], object], expected: str) -> list[str]:
    """A row of the table. Every answer must hold the expected text."""
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        answer = call()
        times.append((time.perf_counter() - began) * 1000)
        if expected not in str(answer):
            raise BenchmarkError(f"{label} lacks {expected!r}.")
    return [label, f"{statistics.median(times):.0f}", f"{max(times):.0f}", "yes" if max(times) < TARGET_MS else "NO"]


def measure_pages(bench: Bench, wide_id: str, letters: int, branches: int) -> list[list[str]]:
    """Whole answers over HTTP, from a Flower that has none of the workers' code."""
    port, opener = free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    failed = app.runs.list("flow_7", "FAILED", limit=letters // FLOWS - 10)
    group = app.dead_letters.groups(flow="flow_7")[0].id

    def get(path: str) -> str:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=30) as answer:
            return str(answer.read().decode())

    pages = [
        ("Runs", "/runs", wide_id),
        ("Runs of one flow and status", "/runs?flow=flow_7&status=FAILED", failed.runs[0].id),
        ("Runs, a day back", f"/runs?cursor={failed.cursor}", "Newest"),
        ("A failed run", f"/runs/{failed.runs[-1].id}", "is negative"),
        ("The wide run", f"/runs/{wide_id}", f"of {branches:,} ok"),
        ("Its failed items", f"/runs/{wide_id}/items/square?failed=1", "1999 is unlucky"),
        ("Its last items", f"/runs/{wide_id}/items/square?start={branches - 50}", str((branches - 2) ** 2)),
        ("Dead letters", "/dead-letters", f"{letters + 1:,} dead letters"),
        ("Dead letters of one group", f"/dead-letters?group={group}", f"{letters // FLOWS:,} dead letters"),
        ("Dead letters of one error", "/dead-letters?error=ValueError", f"{letters + 1:,} dead letters"),
        ("Dead letters, last page", f"/dead-letters?offset={letters - 49}", f"to {letters + 1:,}"),
        ("Preview of replaying all", "/dead-letters/replay", "flow_7.check"),
        ("Flows", "/flows", "flow_7"),
        ("Metrics", "/metrics", 'onward_up{app="pages"} 1.0'),
    ]
    with bench.running([[sys.executable, "-m", "onward", "--name", "pages", "flower", f"--port={port}"]]) as (flower,):
        deadline = time.monotonic() + 60
        while " is ready" not in flower.log.read_text():
            if flower.popen.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(flower.describe())
            time.sleep(0.05)
        return [timed(label, partial(get, path), expected) for label, path, expected in pages]


def main() -> None:
    """Measure, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a twenty-fifth of the size, to check that it runs")
    part = 25 if parser.parse_args().small else 1
    runs, letters, branches, replays = (size // part for size in (500_000, 50_000, 100_000, 20_000))
    with open_bench() as bench:
        runtime_of(app).url = bench.server.url
        wide_id = fill(bench, runs, letters, branches)
        rows = [
            *measure_pages(bench, wide_id, letters, branches),
            timed("app.runs.list()", app.runs.list, wide_id),
            timed("app.runs.detail(wide)", partial(app.runs.detail, wide_id), f"total={branches}"),
            timed("app.dead_letters.list(limit=50)", partial(app.dead_letters.list, limit=50), "is negative"),
        ]
        began = time.perf_counter()
        progress = bulk.replay_letters(app, app.dead_letters.ids(limit=replays))
        took = time.perf_counter() - began
        if progress.done != replays:
            raise BenchmarkError(f"Only {progress.done} of {replays} letters were replayed.")
        print(f"{runs:,} runs, {letters:,} dead letters, {branches:,} branches; {', '.join(bench.describe().values())}")
    print(table(("Page or listing", "Median ms", f"Worst of {REPEATS}", f"Under {TARGET_MS}"), rows))
    print(f"Replaying {replays:,} letters took {took:.1f} s.")


if __name__ == "__main__":
    main()
