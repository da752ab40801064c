"""What a long life and a bad day cost: python -m benchmarks.endurance [--small]"""

import argparse
import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks.harness import Bench, BenchmarkError, Process, open_bench, table
from onward import App, FinalError, context, needs
from onward.admin.inner import runtime_of

T = TypeVar("T")
Rows = Iterator[tuple[str, str]]

POOLS = ("prefork", "async")
WAVE = 4000
MENDED = "mended"  # a file in the workers' folder, after which nothing hangs or fails

app = App("endurance")
five = app.flow("five", input=int, output=int)


@five.step()
def first(n: int = five.input) -> int:
    return n + 1


@five.step()
def second(n: int = needs(first)) -> int:
    return n + 1


@five.step()
async def third(n: int = needs(second)) -> int:
    return n + 1


@five.step()
def fourth(n: int = needs(third)) -> int:
    return n + 1


@five.result()
def fifth(n: int = needs(fourth)) -> int:
    return n + 1


@app.job()
def hangs_once() -> float:
    """Gives the time of its second start."""
    started = Path(context().run_id)
    if not started.is_symlink():
        started.symlink_to(str(os.getpid()))
        time.sleep(600)
    return time.time()


@app.job()
def naps(seconds: float) -> float:
    """Gives the time of its start."""
    began = time.time()
    if seconds:
        time.sleep(seconds)
    return began


@app.job()
async def sleeps(n: int) -> None:
    if not Path(MENDED).exists():
        await asyncio.sleep(600)


@app.job()
def fails(n: int) -> None:
    if not Path(MENDED).exists():
        raise FinalError("broken")


def until(condition: Callable[[], T], timeout: float = 120) -> T:
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > give_up:
            raise BenchmarkError(f"A measurement made no progress in {timeout:.0f} s.")
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def workers(bench: Bench, *pools: str, processes: int = 1, **settings: str) -> Iterator[list[Process]]:
    command = [sys.executable, "-m", "onward", "-A", "benchmarks.endurance:app", "worker", "-c", str(processes)]
    with bench.running([[*command, "-P", pool] for pool in pools], settings) as started:
        until(lambda: all(" is ready" in worker.log.read_text() for worker in started))
        yield started


def count(bench: Bench, flow: str, *statuses: str) -> int:
    return sum(bench.redis.zcard(f"{app.name}:runs:{flow}:{status}") for status in statuses)


def run_five(bench: Bench, runs: int) -> None:
    for start in range(0, runs, WAVE):
        until(lambda: count(bench, "five", "PENDING", "RUNNING") < WAVE)
        five.submit_many(range(start, min(start + WAVE, runs)))
    until(lambda: not count(bench, "five", "PENDING", "RUNNING"))
    if count(bench, "five", "FAILED"):
        raise BenchmarkError("Some runs failed.")


def bytes_per_run(bench: Bench, runs: int) -> Rows:
    with workers(bench, "prefork"):
        run_five(bench, 1)
        before = bench.redis.info("memory")["used_memory"]
        run_five(bench, runs)
        used = bench.redis.info("memory")["used_memory"] - before
    yield "Redis memory for an ended five-step run", f"{used / runs:,.0f} bytes"


def worker_memory(bench: Bench, steps: int) -> Rows:
    """A worker of each pool shares the steps. Memory is that of its two processes."""

    def resident(worker: Process) -> float:
        main = psutil.Process(worker.popen.pid)
        return sum(process.memory_info().rss for process in (main, *main.children())) / 2**20

    with workers(bench, *POOLS, ONWARD_KEEP_COMPLETED="0") as started:
        run_five(bench, steps // 50)
        early = [resident(worker) for worker in started]
        run_five(bench, steps // 5 - steps // 50)
        for pool, worker, before in zip(POOLS, started, early, strict=True):
            label = f"{pool} worker's memory after {steps // 10:,} and {steps:,} steps"
            yield label, f"{before:.1f} and {resident(worker):.1f} MiB"


def waiting_steps(bench: Bench, total: int) -> Rows:
    with workers(bench, "async") as (worker,):
        runs = sleeps.submit_many(range(total))
        until(lambda: count(bench, "sleeps", "RUNNING") == total)
        (child,) = psutil.Process(worker.popen.pid).children()
        yield f"an async process that holds {total:,} waiting steps", f"{child.memory_info().rss / 2**20:.0f} MiB"
        for run in runs:
            run.cancel()


def recovery(bench: Bench) -> Rows:
    """Each fault strikes a worker of its own, at the same time, with an idle worker standing by."""
    faults: dict[str, Callable[[psutil.Process], None]] = {
        "killed child": lambda child: child.kill(),
        "killed worker": lambda child: os.killpg(child.ppid(), signal.SIGKILL),
        "frozen worker": lambda child: os.killpg(child.ppid(), signal.SIGSTOP),
    }
    with workers(bench, *["prefork"] * len(faults)):
        runs, children = [], []
        for _ in faults:
            runs.append(hangs_once.submit())
            started = bench.directory / runs[-1].id
            until(started.is_symlink)
            children.append(psutil.Process(int(started.readlink().name)))
        with workers(bench, "prefork"):
            struck_at = time.time()
            for strike, child in zip(faults.values(), children, strict=True):
                strike(child)
            for name, run in zip(faults, runs, strict=True):
                yield f"a {name}'s step starts again after", f"{run.wait(60).value - struck_at:.2f} s"


def held_work(bench: Bench) -> Rows:
    with workers(bench, "prefork", processes=2):
        longest = 0.0
        for _ in range(5):
            for run in naps.submit_many([0] * 200):  # so that the step is known to be cheap, and is held
                run.wait(60)
            slow, *held = (run.wait(60).value for run in naps.submit_many([0.6] + [0] * 10))
            longest = max(longest, max(held) - slow)
    yield "work held behind a slow step starts elsewhere within", f"{longest * 1000:.0f} ms"


def longest_script(bench: Bench, total: int) -> Rows:
    def longest() -> str:
        calls = [entry["duration"] for entry in bench.redis.slowlog_get(-1) if entry["command"].startswith(b"FCALL")]
        bench.redis.slowlog_reset()
        return f"{max(calls) / 1000:.0f} ms" if calls else "under 2 ms"

    bench.redis.config_set("slowlog-log-slower-than", 2000, "slowlog-max-len", 100_000)
    with workers(bench, "async", processes=total // 3800 + 1):
        longest()
        fails.submit_many(range(total))
        until(lambda: count(bench, "fails", "FAILED") == total)
        sleeps.submit_many(range(total))
        until(lambda: count(bench, "sleeps", "RUNNING") == total)
        yield f"longest script while {total:,} runs fail and {total:,} more start", longest()
    (bench.directory / MENDED).touch()
    with workers(bench, "async", processes=2):
        until(lambda: count(bench, "sleeps", "COMPLETED") == total)
        yield f"longest script while a dead worker's {total:,} attempts are recovered", longest()
        for letter in app.dead_letters.ids():
            app.dead_letters.replay(letter)
        until(lambda: count(bench, "fails", "COMPLETED") == total)
        yield f"longest script while {total:,} dead letters are replayed", longest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a twentieth of the size, to see that it works")
    scale = 20 if parser.parse_args().small else 1
    with open_bench() as bench:
        runtime_of(app).url = bench.server.url
        rows = [
            *bytes_per_run(bench, 40_000 // scale),
            *waiting_steps(bench, 4000 // scale),
            *recovery(bench),
            *held_work(bench),
            *longest_script(bench, 20_000 // scale),
            *worker_memory(bench, 1_000_000 // scale),
        ]
        print(table(["measure", "result"], rows))
        print("\n" + "; ".join(bench.describe().values()))


if __name__ == "__main__":
    main()
