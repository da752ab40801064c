"""Blips, backlogs and crashes at an operator's scale: python -m benchmarks.incidents [--small]"""

import argparse
import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.endurance import Rows, until
from benchmarks.harness import Bench, Process, open_bench, table
from onward import App, Breaker, Outcome, Retry, TransientError, context, each, maybe, needs
from onward.admin.inner import runtime_of
from tests.faults.proxy import Proxy

app = App("incidents")
DEADLINE, LONG_STEP = 3, 20


@app.job()
def naps(seconds: float) -> float:
    """Gives the time of its start."""
    began = time.time()
    time.sleep(seconds)
    return began


@app.job()
def hangs_once() -> float:
    """Gives the time of its second start, and leaves that of its first call's end in a file."""
    mark = Path(context().run_id)
    if not mark.exists():
        try:
            mark.touch()
            time.sleep(600)
        finally:
            mark.write_text(str(time.time()))
    return time.time()


@app.job()
async def crowded(is_poison: bool) -> None:
    await asyncio.sleep(1 if is_poison else LONG_STEP)
    if is_poison:
        os.kill(os.getpid(), signal.SIGKILL)


@app.job(breaker=Breaker(1, reset_after=3600), retry=Retry(5, backoff=0))
def down(n: int) -> None:
    raise TransientError("down")


wide = app.flow("wide", input=list[int], output=int)


@wide.map()
def slow_item(n: int = each(wide.input)) -> None:
    time.sleep(0.05)


@wide.result()
def items(done: list[None] = needs(slow_item)) -> int:
    return len(done)


heavy = app.flow("heavy", input=list[int], output=int)


@heavy.map()
def blob(size: int = each(heavy.input)) -> str:
    return "x" * size


@heavy.result()
def weight(blobs: list[str] = needs(blob)) -> int:
    return sum(map(len, blobs))


busy = app.flow("busy", input=None, output=float)
for number in range(2000):

    @busy.step(name=f"branch{number}")
    def branch() -> None:
        time.sleep(0.005)


@busy.step(queue="other")
def late() -> None:
    time.sleep(600)


@busy.step(queue="other", deadline=DEADLINE)
def join(_late: Outcome[None] = maybe(late)) -> float:
    return time.time()


@busy.result(queue="other")
def joined(at: float = needs(join)) -> float:
    return at


@contextlib.contextmanager
def worker(bench: Bench, *options: str, **settings: str) -> Iterator[Process]:
    command = [sys.executable, "-m", "onward", "-A", "benchmarks.incidents:app", "worker", *options]
    with bench.running([command], settings) as (started,):
        until(lambda: " is ready" in started.log.read_text())
        yield started


def longest_wait(jobs: int = 10) -> str:
    """Of small jobs, one after another."""
    waits = [-time.time() + naps.submit(0).wait(120).value for _ in range(jobs)]
    return f"{max(waits) * 1000:.0f} ms"


def calls_a_second(bench: Bench, seconds: int = 10) -> str:
    with bench.redis.monitor() as monitor:
        time.sleep(seconds)
        bench.redis.echo("enough")
        calls = 0
        while (seen := monitor.next_command())["command"] != "ECHO enough":
            calls += seen["client_type"] != "lua" and not seen["command"].startswith(("CLIENT", "HELLO"))
    return f"{calls / seconds:.1f}"


def blip(bench: Bench, _scale: int) -> Rows:
    with Proxy(bench.server.port) as proxy, worker(bench, "-c", "1", ONWARD_REDIS_URL=proxy.url):
        run = hangs_once.submit()
        mark = bench.directory / run.id
        until(mark.exists)
        with worker(bench, "-c", "1"):
            proxy.cut()
            run.wait(60)
            proxy.is_cut, back_at = False, time.time()
            stopped_at = float(until(mark.read_text))
    yield "A step that was given to another stops, after its worker is back", f"{stopped_at - back_at:.2f} s"


def kill_with_a_backlog(bench: Bench, scale: int) -> Rows:
    with worker(bench, "-c", "1") as doomed:
        run = hangs_once.submit()
        until((bench.directory / run.id).exists)
        naps.submit_many([0.05] * (2400 // scale))
        with worker(bench, "-c", "2"):
            os.killpg(doomed.popen.pid, signal.SIGKILL)
            after = -time.time() + run.wait(120).value
    yield f"A killed worker's step starts again, with {2400 // scale:,} jobs queued, after", f"{after:.1f} s"


def poison(bench: Bench, scale: int) -> Rows:
    with worker(bench, "-c", "1", "-P", "async"):
        began, count = time.time(), 3000 // scale
        culprit, *bystanders = crowded.submit_many([True] + [False] * count)
        time.sleep(1.5)
        wait = longest_wait()
        culprit.wait(120)
        found = time.time() - began
        done = sum(run.wait(300).has_value for run in bystanders)
        what = f"A poison job beside {count:,} async steps of {LONG_STEP} s"
        yield f"{what}: has failed after", f"{found:.0f} s"
        yield f"The same: {done:,} of them are done after", f"{time.time() - began:.0f} s"
        yield "The same: new jobs wait at most", wait


def open_breaker(bench: Bench, scale: int) -> Rows:
    with worker(bench, "-c", "2"):
        yield "An idle worker's calls to Redis a second", calls_a_second(bench)
        down.submit_many(range(count := 100_000 // scale))
        until(lambda: bench.redis.llen("incidents:breaker:down.down:waiting") == count, 600)
        yield f"The same with {count:,} steps behind an open breaker", calls_a_second(bench)
        yield "Other jobs then wait at most", longest_wait()


def large_map(bench: Bench, scale: int) -> Rows:
    with worker(bench, "-c", "2"):
        run = wide.submit([0] * (count := 200_000 // scale))
        until(lambda: run.report().steps["slow_item"].counts.ok)
        yield f"Small jobs beside a map of {count:,} items of 50 ms wait at most", longest_wait()


def large_gather(bench: Bench, scale: int) -> Rows:
    bench.redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
    with worker(bench, "-c", "2"):
        bench.redis.slowlog_reset()
        count = 1000 // scale
        assert heavy.submit([2_000_000] * count).wait(600).value == 2_000_000 * count
    longest = max(entry["duration"] for entry in bench.redis.slowlog_get(-1))
    yield f"Longest command in a gather of {count:,} values of 2 MB", f"{longest / 1000:.0f} ms"


def busy_deadline(bench: Bench, _scale: int) -> Rows:
    with worker(bench, "-c", "2", "-Q", "other"), worker(bench, "-c", "2", "-Q", "default"):
        lateness = []
        for _ in range(3):
            report = busy.submit(None).wait(120)
            lateness.append(report.value - report.steps["late"].history()[0].started.timestamp() - DEADLINE)
    yield "A join starts after its deadline, while 2,000 named steps keep ending, by", f"{max(lateness) * 1000:.0f} ms"


CASES = (blip, kill_with_a_backlog, poison, open_breaker, large_map, large_gather, busy_deadline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a twentieth of the size, to see that it works")
    parser.add_argument("--cases", nargs="+", choices=[case.__name__ for case in CASES])
    args, rows = parser.parse_args(), []
    with open_bench() as bench:
        runtime_of(app).url = bench.server.url
        for case in CASES:
            if not args.cases or case.__name__ in args.cases:
                runtime_of(app).ledger.link.close()
                bench.redis.connection_pool.disconnect()
                bench.reset()
                for row in case(bench, 20 if args.small else 1):
                    print(*row, file=sys.stderr)
                    rows.append(row)
        print(table(["measure", "result"], rows))
        print("\n" + "; ".join(bench.describe().values()))


if __name__ == "__main__":
    main()
