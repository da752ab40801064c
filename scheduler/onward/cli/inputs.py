"""JSON and JSON Lines as people type and save them."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from onward.flows.errors import InputError
from onward.flows.json_text import TOO_DEEP

STDIN = "-"
LINES_SUFFIXES = (".jsonl", ".ndjson")


def file_of(argument: str) -> str | None:
    """The file that `@FILE` or `-` names. Any other argument is JSON itself."""
    return argument.removeprefix("@") if argument == STDIN or argument.startswith("@") else None


def label_of(file: str) -> str:
    """A file's name in messages."""
    return "stdin" if file == STDIN else file


def read_text(file: str) -> str:
    """A file's text, with plain line ends. Raises `InputError`."""
    try:
        content = (sys.stdin.buffer.read() if file == STDIN else Path(file).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{label_of(file)}, line {line}: this is not UTF-8 text; save it as UTF-8") from None
    return content.replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(content: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. `splitlines` would also split at characters that a JSON string may hold."""
    return ((number, line) for number, line in enumerate(content.split("\n"), 1) if line and not line.isspace())


def parse(content: str, where: str, line: int | None = None) -> Any:
    """One JSON value. An `InputError` gives the place and quotes nothing, since the text may hold a secret."""
    if not content.strip():
        raise InputError(f"{where} is empty")
    try:
        return _DECODER.decode(content)
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at").lower()
        if reason == "extra data":
            reason = "more follows the value" if line else "more follows the value; JSON Lines need --lines"
        raise InputError(f"{where}, line {line or error.lineno}, column {error.colno}: not JSON: {reason}") from None
    except (ValueError, RecursionError) as error:
        reason = TOO_DEEP if isinstance(error, RecursionError) else str(error)
        raise InputError(f"{where}, line {line}: {reason}" if line else f"{where}: {reason}") from None


def read_value(argument: str, what: str) -> Any:
    """The value of an argument that is JSON, `@FILE` or `-`."""
    if (file := file_of(argument)) is not None:
        return parse(read_text(file), label_of(file))
    try:
        return parse(argument, what)
    except InputError as error:
        if argument.lstrip().startswith(("{", "[", '"')):
            raise
        raise InputError(f"""{error}; write text as '"text"', and a file as @FILE""") from None


def read_assignments(arguments: Iterable[str], option: str) -> dict[str, Any]:
    """The values of a repeated option that is written `STEP=JSON`."""
    values = {}
    for argument in arguments:
        step, equals, value = argument.partition("=")
        if not equals or not step or step.startswith(("{", "[", '"')):
            raise InputError(f"""{option} takes STEP=JSON or STEP=@FILE, as in charge='{{"id": 7}}'""")
        values[step] = read_value(value, f"the value of {step}")
    return values


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(f"the field {name!r:.80} is given twice")
            seen.add(name)
    return fields


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant, object_pairs_hook=_without_repeats)
