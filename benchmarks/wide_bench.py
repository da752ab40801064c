"""Workers for `benchmarks.wide_app`, and timing that checks its results."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from benchmarks.harness import Bench, BenchmarkError
from benchmarks.wide_app import app
from onward import Run
from onward.admin.inner import runtime_of, set_waiting, waiting_of
from onward.ledger import server

ONWARD = [sys.executable, "-m", "onward", "-A", "benchmarks.wide_app:app"]
PATIENCE = 120


def connect(url: str) -> None:
    """Point this process's app at a server."""
    runtime_of(app).url = url
    runtime_of(app).__dict__.pop("ledger", None)
    set_waiting(app, type(waiting_of(app))(runtime_of(app)))


def until(condition: Callable[[], object], what: str) -> None:
    """Wait for a condition outside any measurement."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{what} did not happen in {PATIENCE} s.")
        time.sleep(0.01)


@contextlib.contextmanager
def workers(bench: Bench, processes: int, count: int = 1, url: str | None = None) -> Iterator[None]:
    """`count` workers of `processes` each, ready for work. They are stopped in good order."""
    command = [*ONWARD, "worker", "-c", str(processes)]
    before = len(server.live_workers(runtime_of(app).ledger))
    with bench.running([command] * count, {"ONWARD_REDIS_URL": url or bench.server.url}) as started:
        until(lambda: all(" is ready" in one.log.read_text() for one in started), "The workers' start")
        yield
        for one in started:
            one.popen.terminate()
        until(lambda: len(server.live_workers(runtime_of(app).ledger)) == before, "The workers' stop")


def check(found: Any, expected: Any) -> None:
    """A wrong result makes its time worthless."""
    if found != expected:
        raise BenchmarkError(f"A result was wrong: {found!r:.200} instead of {expected!r:.200}.")


def finish(runs: Iterable[Run[Any]], expected: Sequence[Any]) -> None:
    """Wait for runs to settle, and check their values."""
    check([run.wait(PATIENCE, settled=True).value for run in runs], list(expected))


def timed(work: Callable[[], object]) -> float:
    """Seconds."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
