"""How long a test with the kit takes: `python -m benchmarks.kit`."""

import argparse
import logging
import statistics
import time
from collections.abc import Callable

from benchmarks.harness import BenchmarkError, table
from onward import App, Retry, needs
from onward.testing import Kit, check

app = App("kit")
chain = app.flow("chain", input=int, output=int)


@chain.step()
def first(n: int = chain.input) -> int:
    return n + 1


@chain.step(retry=Retry(3, backoff=1200, max_backoff=3600))
def second(n: int = needs(first)) -> int:
    return n + 1


@chain.step()
async def third(n: int = needs(second)) -> int:
    return n + 1


@chain.step()
def fourth(n: int = needs(third)) -> int:
    return n + 1


@chain.result()
def fifth(n: int = needs(fourth)) -> int:
    return n + 1


def run_chain() -> None:
    if (value := chain.submit(0).wait().value) != 5:
        raise BenchmarkError(f"the flow gave {value}, not 5")


def whole_test(failures: int = 0) -> None:
    with Kit(app) as kit:
        if failures:
            kit.fail(second, "transient", times=failures)
        run_chain()


def matrix() -> None:
    if problems := check(app, chain, 0).problems:
        raise BenchmarkError(problems[0])


def row(label: str, action: Callable[[], None], repeats: int) -> list[str]:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append((time.perf_counter() - began) * 1000)
    return [label, str(repeats), f"{statistics.median(times):.1f}", f"{max(times):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a few repeats, to see that it works")
    repeats = 20 if parser.parse_args().small else 300
    logging.getLogger("onward").setLevel(logging.ERROR)
    rows = [row("the first test, which starts Redis", whole_test, 1)]
    with Kit(app):
        rows.append(row("five steps", run_chain, repeats))
    rows += [
        row("five steps, with a new kit", whole_test, repeats),
        row("the same, with an hour or more of backoff", lambda: whole_test(3), repeats),
        row("check of five steps: 11 cases", matrix, repeats // 10),
    ]
    print(table(["case", "repeats", "median ms", "worst ms"], rows))


if __name__ == "__main__":
    main()
