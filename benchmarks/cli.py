"""The command line: `python -m benchmarks.cli [--small]`.

Each figure is the wall time of a whole `onward` process. No worker runs, and every stored run is counted.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from benchmarks.harness import PROJECT, Bench, BenchmarkError, open_bench, table
from onward import App

ONWARD = str(Path(sys.executable).with_name("onward"))
WITH_CODE, BY_NAME = ("-A", "benchmarks.cli:app"), ("--name", "bench")

app = App("bench")


class Order(BaseModel):
    """One line of the file."""

    id: int
    customer: str
    total: Decimal
    skus: list[str]


@app.job()
def take(order: Order) -> None:
    """Only submitted."""


def timed(bench: Bench, *args: str) -> tuple[float, str]:
    """The seconds that a command took, and its output."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ONWARD_")}
    env = inherited | {"ONWARD_REDIS_URL": bench.server.url, "PYTHONPATH": str(PROJECT)}
    began = time.perf_counter()
    ran = subprocess.run([ONWARD, *args], cwd=bench.directory, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if ran.returncode:
        raise BenchmarkError(f"onward {' '.join(args)} exited with {ran.returncode}: {ran.stderr}")
    return seconds, ran.stdout


def submit_lines(bench: Bench, count: int, naming: tuple[str, str]) -> float:
    """Submit a file to an empty server, and check that each line has a run of its own."""
    bench.redis.flushall()
    orders = [{"id": n, "customer": f"Zoë {n}", "total": f"{n}.90", "skus": ["A1", "B2"]} for n in range(count)]
    (bench.directory / "orders.jsonl").write_text("".join(f"{json.dumps(order)}\n" for order in orders))
    timed(bench, *WITH_CODE, "submit", "take", json.dumps(orders[0]))  # registers the job
    seconds, ids = timed(bench, *naming, "submit", "take", "@orders.jsonl")
    stored = json.loads(timed(bench, *BY_NAME, "runs", "count", "--json")[1])["PENDING"] - 1
    if not len(set(ids.split())) == stored == count:
        raise BenchmarkError(f"{count} lines gave {len(set(ids.split()))} ids and {stored} runs.")
    return seconds


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run, to see that it works")
    sizes, repeats = ((1000, 10_000), 3) if parser.parse_args().small else ((10_000, 100_000), 11)
    rows = []
    with open_bench() as bench:
        for words, naming in (("with the code", WITH_CODE), ("by name", BY_NAME)):
            for count in sizes:
                seconds = submit_lines(bench, count, naming)
                rows.append([f"submit {count:,} lines, {words}", f"{seconds * 1000:,.0f}", f"{count / seconds:,.0f}"])
        for args in (("--help",), (*BY_NAME, "runs", "list")):
            median = statistics.median(timed(bench, *args)[0] for _ in range(repeats))
            rows.append([f"{' '.join(args)} (median of {repeats})", f"{median * 1000:,.0f}", ""])
        print(table(["onward", "ms", "lines/s"], rows))
        print("\n" + "; ".join(bench.describe().values()))


if __name__ == "__main__":
    main()
