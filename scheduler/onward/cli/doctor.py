"""`onward doctor` and `onward health`."""

import sys

import click

from onward.admin import doctor as checks
from onward.cli import output
from onward.cli.exits import Exit, Stop
from onward.cli.loading import Target
from onward.cli.output import json_option
from onward.errors import OnwardError

_LEVEL_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


@click.command()
@click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")
@click.option("--resume-submits", is_flag=True, help="First take submits again, after Redis has evicted keys.")
@json_option
def doctor(strict: bool, resume_submits: bool, as_json: bool) -> None:
    """Look for trouble in Redis, the workers, the queues, the dead letters and the drills.

    Exits with 1 if it finds an error.
    """
    app = Target.given().app(whole=True)
    if resume_submits:
        app.resume_submits()
    findings = checks.diagnose(app)
    if as_json:
        output.print_json(findings)
    else:
        rows = [(output.text(one.level, _LEVEL_STYLES[one.level]), one.name, one.message) for one in findings]
        output.show(output.table(("Level", "Check", "Finding"), rows, loose=("Finding",)))
    if any(one.level == "error" or (strict and one.level == "warning") for one in findings):
        sys.exit(Exit.FAILED)


@click.command()
@json_option
def health(as_json: bool) -> None:
    """Exit with 0 if this machine has a worker, and each of its workers is consuming or draining; else with 1."""
    try:
        finding = checks.health(Target.given().app())
    except (Stop, OnwardError) as error:  # a container's health check knows only 0 and 1
        finding = checks.Finding("health", "error", str(error))
    output.answer(as_json, finding, f"{finding.level}: {finding.message}")
    if finding.level == "error":
        sys.exit(Exit.FAILED)
