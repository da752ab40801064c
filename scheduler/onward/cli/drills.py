"""The commands that make steps fail on purpose: `drill` and `check`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.console import RenderableType

from onward.app import App
from onward.cli import inputs, output, times
from onward.cli.exits import Exit
from onward.cli.loading import Target, pass_app
from onward.cli.output import json_option
from onward.errors import NOTHING

if TYPE_CHECKING:
    from onward.testing import Matrix

_given_option = click.option(
    "--given", multiple=True, metavar="STEP=JSON", help="A step's value, instead of running it. May be repeated."
)


@click.command()
@click.argument("target", metavar="[FLOW.STEP]", required=False)
@click.argument("input", required=False)
@_given_option
@click.option("--timeout", type=times.duration, default=120, metavar="DURATION", help="Default: 120s.")
@json_option
@pass_app
def drill(
    app: App, target: str | None, input: str | None, given: tuple[str, ...], timeout: float, as_json: bool
) -> None:
    """Force each fallback of a step, on the real workers, and check its value. It performs no write.

    INPUT is the flow's: JSON, @FILE or - for stdin. Exits with 1 unless every fallback passes. With no
    arguments, show each fallback's last result.
    """
    if target is None:
        results = app.drills.results()
    else:
        value = None if input is None else inputs.read_value(input, "the input")
        results = app.drills.run(target, value, given=inputs.read_assignments(given, "--given"), timeout=timeout)
    rows = [
        (
            output.text("passed", "green") if one.passed else output.text("failed", "red"),
            f"{one.flow}.{one.step}",
            one.fallback,
            output.ago(one.at) if target is None else output.duration(one.seconds),
            one.reason,
        )
        for one in results
    ]
    header = ("Drill", "Step", "Fallback", "When" if target is None else "Took", "Why")
    output.listing(as_json, results, lambda: output.table(header, rows, loose=("Step", "Why")), "No drill has run.")
    if not all(one.passed for one in results):
        sys.exit(Exit.FAILED)


@click.command()
@click.argument("flow")
@click.argument("input", required=False)
@_given_option
@click.option("--writes", is_flag=True, help="Really perform the flow's writes, once for each case.")
@click.option("--policy", type=click.Path(path_type=Path), metavar="FILE", help="The policy file to check under.")
@json_option
def check(
    flow: str, input: str | None, given: tuple[str, ...], writes: bool, policy: Path | None, as_json: bool
) -> None:
    """Make each step of a flow fail and time out in turn, and show how the run ends.

    It runs in this process, on a Redis of its own and on virtual time. INPUT is JSON, @FILE or - for stdin;
    without it, one is made up. Exits with 1 if a step crashes on a gap or a fallback fails its schema.
    """
    from onward import testing

    app = Target.given().code()
    value: Any = NOTHING if input is None else inputs.read_value(input, "the input")
    matrix = testing.check(
        app, flow, value, given=inputs.read_assignments(given, "--given"), writes=writes, policy=policy
    )
    if as_json:
        output.print_json(matrix.as_json())
    else:
        output.show(*_matrix(matrix))
    if not matrix.ok:
        sys.exit(Exit.FAILED)


def _matrix(matrix: "Matrix") -> Iterator[RenderableType]:
    rows = [
        (
            f"{case.step} {case.fault}" if case.step else "no fault",
            output.status(case.status),
            ", ".join(case.gaps),
            ", ".join(case.blocked),
            output.clipped(case.result or "", 200),
        )
        for case in matrix.cases
    ]
    header = ("Case", "Status", "Gaps", "Blocked", "Result")
    yield output.table(header, rows, loose=("Case", "Gaps", "Blocked"), cut="Result")
    problems = [("Problem", output.text(problem, "red")) for problem in matrix.problems]
    yield output.facts(("Not called", ", ".join(matrix.stubbed)), *problems or [("Problems", output.text("none"))])
