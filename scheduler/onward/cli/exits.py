"""Exit codes, and how an error becomes one line and a code."""

import re
from enum import IntEnum
from typing import IO, Any

import click

from onward import errors
from onward.statuses import COMPLETED, RunStatus

# Control characters, lone surrogates, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


class Exit(IntEnum):
    """What the command's exit code means."""

    OK = 0
    FAILED = 1
    REFUSED = 2
    NOT_FOUND = 3
    UNAVAILABLE = 4
    SETUP = 5
    PARTIAL = 6
    UNFINISHED = 7
    INTERRUPTED = 130


_CODES = {
    errors.NotFoundError: Exit.NOT_FOUND,
    errors.UnavailableError: Exit.UNAVAILABLE,
    errors.ConfigError: Exit.SETUP,
    errors.InputError: Exit.REFUSED,
    errors.PolicyError: Exit.REFUSED,
    errors.ReplayError: Exit.REFUSED,
    errors.DefinitionError: Exit.REFUSED,  # once the app has loaded, it is about a name or a duration in an option
}


def inert(text: str) -> str:
    """One line in which everything that a terminal would obey is spelled out instead."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def note(*lines: str) -> None:
    """Tell the user something on stderr, apart from the command's result."""
    click.echo("\n".join(map(inert, lines)), err=True)


class Stop(click.ClickException):
    """Ends the command with a message on stderr. `details` are further lines."""

    def __init__(self, code: Exit, message: str, *details: str) -> None:
        super().__init__(message)
        self.exit_code, self.details = code, details  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        from onward.values.secrets import scrub

        note(*map(scrub, (f"Error: {self.message}", *(f"  {line}" for line in self.details))))


def code_of_error(error: errors.OnwardError) -> Exit:
    """The exit code for one of Onward's errors."""
    if isinstance(error, errors.DefinitionError) and error.is_in_graph:
        return Exit.SETUP  # a flow that cannot load raises when a command first uses it
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), Exit.FAILED)


def code_of_runs(*statuses: RunStatus) -> Exit:
    """The exit code for the worst of some runs."""
    left = set(statuses) - COMPLETED
    if left & {RunStatus.FAILED, RunStatus.CANCELLED}:
        return Exit.FAILED
    if left - {RunStatus.PARTIAL}:
        return Exit.UNFINISHED
    return Exit.PARTIAL if left else Exit.OK
