"""The process that submits one contender's runs, times them and checks their results.

It imports nothing but that contender, whose packages may be in an environment of their own.
"""

import itertools
import json
import platform
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module, metadata
from pathlib import Path

from benchmarks.cases import CASES, Case
from benchmarks.contenders.roster import CONTENDERS

RunBatch = Callable[[Case, Sequence[int]], list[int]]

_WARM_UP_SECONDS = 0.3
_IDLE_SECONDS = 0.01
# No two runs start from the same number, so an earlier run's result cannot pass for a later one's.
_numbers = itertools.count()


def time_batch(run_batch: RunBatch, case: Case, runs: int) -> float:
    """Return the seconds from the first submit to the last result. Raise if any result is wrong."""
    numbers = list(itertools.islice(_numbers, runs))
    start = time.perf_counter()
    results = run_batch(case, numbers)
    seconds = time.perf_counter() - start
    for number, result in zip(numbers, results, strict=True):
        if result != case.expected(number):
            raise ValueError(f"{case.name}: run {number} gave {result!r}, not {case.expected(number)}.")
    return seconds


def measure(run_batch: RunBatch, case: Case) -> float:
    """Warm up, and return the case's figure in its unit."""
    _warm_up(run_batch, case)
    if not case.idle:
        return case.runs * case.steps / time_batch(run_batch, case, case.runs)
    latencies = []
    for _ in range(case.runs):
        time.sleep(_IDLE_SECONDS)
        latencies.append(time_batch(run_batch, case, 1))
    return 1000 * statistics.median(latencies)


def _warm_up(run_batch: RunBatch, case: Case) -> None:
    small = replace(case, width=min(case.width, 200))
    time_batch(run_batch, small, 1)  # Returns once a worker is up; the rest gives its siblings time.
    deadline = time.monotonic() + _WARM_UP_SECONDS
    while time.monotonic() < deadline:
        time_batch(run_batch, small, 1 if case.idle else max(1, case.runs // 10))


def main(name: str, output: str, *cases: str) -> None:
    """Measure the named cases, and write the figures and the packages' versions to `output` as JSON."""
    contender = CONTENDERS[name]
    run_batch = import_module(contender.module).run_batch
    figures = {case: measure(run_batch, CASES[case]) for case in cases}
    versions = {package: metadata.version(package) for package in (*contender.packages, "redis", "hiredis")}
    versions["Python"] = platform.python_version()
    Path(output).write_text(json.dumps({"figures": figures, "versions": versions}))


if __name__ == "__main__":
    main(*sys.argv[1:])
