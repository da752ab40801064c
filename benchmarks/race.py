"""Race Onward against Celery's canvas, Dramatiq, BullMQ and Taskiq, on one machine and one Redis.

A contender's turn starts its workers and its producer on an empty server, and ends by killing them, so
nobody else's processes exist while it is measured. Every round gives each a turn, in a rotating order.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.cases import CASES, Case
from benchmarks.contenders.roster import CONTENDERS, ONWARD, Contender
from benchmarks.harness import Bench, BenchmarkError, open_bench, table, wait_for

_SECONDS_PER_CASE = 60


@dataclass
class Results:
    """Every figure of a race, by case and then contender, and what they were measured on."""

    machine: dict[str, str]
    versions: dict[str, dict[str, str]] = field(default_factory=dict)
    figures: dict[str, dict[str, list[float]]] = field(default_factory=dict)


def race(cases: Sequence[Case], contenders: Sequence[Contender], rounds: int, peers_python: str) -> Results:
    """Measure every contender on every case, `rounds` times."""
    with open_bench() as bench:
        results = Results(bench.describe(), figures={case.name: defaultdict(list) for case in cases})
        for number in range(rounds):
            first = number % len(contenders)
            for contender in (*contenders[first:], *contenders[:first]):
                print(f"Round {number + 1} of {rounds}: {contender.title}", file=sys.stderr)
                python = sys.executable if contender is ONWARD else peers_python
                for _, same_workers in itertools.groupby(cases, contender.workers):
                    _take_turn(bench, contender, python, list(same_workers), results)
        return results


def _take_turn(bench: Bench, contender: Contender, python: str, cases: list[Case], results: Results) -> None:
    bench.reset()
    settings = contender.workers(cases[0])
    output = bench.directory / "turn.json"
    worker = [python, "-m", *settings.command.split()]
    producer = [python, "-m", "benchmarks.producer", contender.name, str(output), *(c.name for c in cases)]
    with bench.running([producer, *[worker] * settings.copies], settings.environment) as (driver, *workers):
        wait_for(driver, workers, _SECONDS_PER_CASE * len(cases))
    turn = json.loads(output.read_text())
    results.versions[contender.name] = turn["versions"]
    for name, figure in turn["figures"].items():
        results.figures[name][contender.name].append(figure)
        print(f"  {name}: {_format(CASES[name], figure)} {CASES[name].unit}", file=sys.stderr)


def report(results: Results) -> str:
    """The medians, how many times faster Onward is, and the versions and hardware."""
    names = list(results.versions)
    peers = [name for name in names if name != ONWARD.name]
    rivals = {}
    if ONWARD.name in names and peers:
        rivals["vs fastest peer"] = peers
        if "celery" in peers and len(peers) > 1:
            rivals["vs Celery"] = ["celery"]
    rows = []
    for case_name, samples in results.figures.items():
        case = CASES[case_name]
        medians = {name: statistics.median(samples[name]) for name in names}
        speeds = {name: 1 / median if case.idle else median for name, median in medians.items()}
        ratios = [speeds[ONWARD.name] / max(speeds[name] for name in group) for group in rivals.values()]
        figures = [_format(case, median) for median in medians.values()]
        rows.append([f"{case.title} ({case.unit})", *figures, *(f"{ratio:.2f}x" for ratio in ratios)])
    header = ["Case", *(CONTENDERS[name].title for name in names), *rivals]
    lines = [table(header, rows), "", f"Medians. {'; '.join(results.machine.values())}, over loopback TCP."]
    for name, versions in results.versions.items():
        listed = ", ".join(f"{package} {version}" for package, version in versions.items())
        lines.append(f"- {CONTENDERS[name].title}: {listed}")
    return "\n".join(lines)


def _format(case: Case, figure: float) -> str:
    return f"{figure:.2f}" if case.idle else f"{figure:,.0f}"


def main() -> None:
    """Run the race that the command line asks for, and print its report."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    for option, choices in (("--cases", CASES), ("--contenders", CONTENDERS)):
        summary = f"any of {', '.join(choices)} (default: all)"
        parser.add_argument(option, nargs="+", choices=choices, default=choices, metavar="NAME", help=summary)
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round's figures here")
    parser.add_argument(
        "--peers-python",
        default=os.environ.get("BENCH_PEERS_PYTHON", sys.executable),
        metavar="PATH",
        help="the Python that has benchmarks/requirements.txt (default: BENCH_PEERS_PYTHON, else this one)",
    )
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    if not (peers_python := shutil.which(args.peers_python)):
        parser.error(f"--peers-python: {args.peers_python} is not an executable program")
    cases = [case for name, case in CASES.items() if name in args.cases]
    contenders = [contender for name, contender in CONTENDERS.items() if name in args.contenders]
    try:
        results = race(cases, contenders, args.rounds, os.path.abspath(peers_python))
    except BenchmarkError as error:
        sys.exit(str(error))
    print(report(results))
    if args.json:
        args.json.write_text(json.dumps(vars(results), indent=2) + "\n")


if __name__ == "__main__":
    main()
