"""How Onward scales with worker processes, and how much of Redis's time a step takes."""

import argparse
from collections.abc import Callable

from benchmarks import wide_app as flows
from benchmarks.harness import Bench, open_bench, table
from benchmarks.wide_bench import connect, finish, timed, workers

NAP = 0.05
MOST_PER_WORKER = 4


def processes_table(bench: Bench, each: int) -> str:
    """Steps that sleep, `each` for every process, so that the cores are not the limit."""
    rates = {}
    for processes in (1, 2, 4, 8, 16):
        per_worker, naps = min(processes, MOST_PER_WORKER), [NAP] * (each * processes)
        with workers(bench, per_worker, processes // per_worker):
            finish(flows.nap.submit_many(naps[: 2 * processes]), naps[: 2 * processes])
            rates[processes] = len(naps) / timed(lambda naps=naps: finish([*map(flows.nap.submit, naps)], naps))  # type: ignore[misc]
    rows = [[str(count), f"{rate:,.1f}", f"{rate / (rates[1] * count):.0%}"] for count, rate in rates.items()]
    return table(["Processes", "50 ms jobs a second", "Of linear"], rows)


def redis_table(bench: Bench, steps: int) -> str:
    """Redis's own CPU time, user and system, from submit to reading the result."""

    def cpu() -> float:
        used = bench.redis.info("cpu")
        return float(used["used_cpu_sys"] + used["used_cpu_user"])

    shapes: dict[str, Callable[[], None]] = {
        "Single jobs": lambda: finish([flows.same.submit(1) for _ in range(steps)], [1] * steps),
        "Chains of 5": lambda: finish([flows.texts.submit("x") for _ in range(steps // 5)], ["x"] * (steps // 5)),
        "Branches of a map": lambda: finish([flows.fan.submit([0.0] * steps)], [steps]),
    }
    rows = []
    with workers(bench, 2):
        for name, work in shapes.items():
            before = cpu()
            work()
            each = (cpu() - before) / steps
            rows.append([name, f"{each * 1e6:.0f}", f"{1 / each:,.0f}"])
    return table(["Shape", "Redis CPU a step (µs)", "Steps a second at one full core"], rows)


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a tenth of the size, to see that it works")
    scale = 10 if parser.parse_args().small else 1
    with open_bench() as bench:
        connect(bench.server.url)
        print(processes_table(bench, 60 // scale), end="\n\n")
        print(redis_table(bench, 10_000 // scale))


if __name__ == "__main__":
    main()
