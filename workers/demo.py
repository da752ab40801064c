"""Runs the report pipeline with its faults on two workers and a private Redis, and prints what happened."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table

from onward import Report
from onward.private_redis import PrivateRedis, free_port
from workers.app import app
from workers.files import FOLDER_VARIABLE, SAMPLE, folder
from workers.pipeline import Fault, Request, Verdict, report

ROOT = Path(__file__).parents[1]
PATIENCE = 60
BOTH = [Fault.SLOW_CLEAN, Fault.INVALID_REPORT]
POLICIES = {"skip": BOTH, "fallback": [Fault.SLOW_CLEAN], "compensate": BOTH}

console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 120)


@contextmanager
def deployment() -> Iterator[None]:
    """A Redis and two workers that leave nothing behind."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(TemporaryDirectory(prefix="onward-demo-")))
        server = PrivateRedis(home / "redis", port=free_port(), durable=False)
        server.start()
        stack.callback(server.stop)
        os.environ.update({"ONWARD_REDIS_URL": server.url, FOLDER_VARIABLE: str(home)})
        command = [sys.executable, "-m", "onward", "-A", "workers.app:app", "worker", "-c", "2"]
        log = stack.enter_context((home / "workers.log").open("w"))
        workers = [stack.enter_context(subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.terminate)
        deadline = time.monotonic() + PATIENCE
        while (text := (home / "workers.log").read_text()).count(" is ready") < len(workers):
            if time.monotonic() > deadline or any(worker.poll() is not None for worker in workers):
                sys.exit(f"The workers did not start:\n{text}")
            time.sleep(0.05)
        yield


def tell(title: str, outcome: Report[Verdict]) -> None:
    """Print a run, attempt by attempt."""
    table = Table("step", "status", "handler", "error", "what came of it", box=None)
    for step in outcome.steps.values():
        attempts = [(one.role, one.error.type if one.error else "", one.decision) for one in step.history()] or [
            ("", "", step.error.message if step.error else "")
        ]
        for number, attempt in enumerate(attempts):
            table.add_row(*(("", "") if number else (step.name, step.status)), *attempt)
    console.print(f"\n{title}", style="bold")
    console.print(table)
    console.print(f" => {outcome.status}, trusted: {outcome.trusted}, blockers: {outcome.blockers or 'none'}")


def show_faults() -> None:
    """One run with every fault: a retry, a fallback and a repair."""
    outcome = report.submit(Request(faults=list(Fault))).wait(PATIENCE, settled=True)
    tell("1. The source is flaky, cleaning is too slow, and the report fails validation", outcome)
    if outcome.value.document:
        console.print(f"\n{outcome.value.document.text}", end="")


def show_replay() -> None:
    """A run that fails for good, and is replayed once its cause is gone."""
    tell("2. The source file is missing", report.submit(Request(source="late.csv")).wait(PATIENCE, settled=True))
    (letter,) = app.dead_letters.list()
    shutil.copy(SAMPLE, folder("inbox") / "late.csv")
    outcome = app.dead_letters.replay(letter.id).wait(PATIENCE, settled=True)
    tell(f"3. The file has arrived, and dead letter {letter.id} is replayed", outcome)


def under_policy(name: str) -> dict[str, str]:
    """One column of the comparison."""
    app.policy.apply(ROOT / "config" / "policies" / f"{name}.toml")
    began = time.monotonic()
    run = report.submit(Request(faults=POLICIES[name]))
    run.wait(PATIENCE)
    ended = time.monotonic()
    outcome = run.wait(PATIENCE, settled=True)
    figures = outcome.steps["analyse"].value
    return {
        "faults": ", ".join(POLICIES[name]),
        **{step.name: step.status for step in outcome.steps.values()},
        "run": outcome.status,
        "gaps": ", ".join(outcome.gaps) or "none",
        "rows counted": f"{figures.counted} of {figures.rows}",
        "main path": f"{ended - began:.2f} s",
        "settled": f"{time.monotonic() - began:.2f} s",
    }


def show_policies() -> None:
    """The same code under three policy files."""
    columns = [under_policy(name) for name in POLICIES]
    table = Table("", *POLICIES, box=None)
    for row in columns[0]:
        table.add_row(row, *(column[row] for column in columns))
    console.print("\n4. The same code under three policy files", style="bold")
    console.print(table)


def main() -> None:
    """Run the whole demonstration."""
    with deployment():
        show_faults()
        show_replay()
        show_policies()


if __name__ == "__main__":
    main()
