"""The options that `runs replay` and `dlq replay` share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from onward.cli import inputs
from onward.client.operating import ReplayRequest
from onward.errors import NOTHING

_OPTIONS = (
    click.option("--dry-run", is_flag=True, help="Show what would run again, and change nothing."),
    click.option("--from", "from_step", metavar="STEP", help="Also run this step again, and what follows it."),
    click.option("--input", metavar="JSON", help="A corrected input, or @FILE. It is checked first."),
    click.option(
        "--happened", multiple=True, metavar="STEP[=JSON]", help="This uncertain write happened, and had this value."
    ),
    click.option("--not-happened", multiple=True, metavar="STEP", help="This uncertain write did not happen."),
)


def replay_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command, which gets them as `request`."""

    @functools.wraps(command)
    def with_request(
        *,
        dry_run: bool,
        from_step: str | None,
        input: str | None,
        happened: tuple[str, ...],
        not_happened: tuple[str, ...],
        **others: Any,
    ) -> None:
        receipts = inputs.read_assignments((one if "=" in one else f"{one}=null" for one in happened), "--happened")
        if both := receipts.keys() & set(not_happened):
            raise click.UsageError(f"{min(both)!r} is given with both --happened and --not-happened")
        if dry_run and others["wait"]:
            raise click.UsageError("--dry-run starts nothing to --wait for")
        value = NOTHING if input is None else inputs.read_value(input, "--input")
        resolve = receipts | dict.fromkeys(not_happened, NOTHING)
        command(request=ReplayRequest(from_step, value, resolve, dry_run=dry_run), **others)

    return functools.reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), with_request)
