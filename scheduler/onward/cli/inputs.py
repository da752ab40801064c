"""JSON and JSON Lines as people type and save them."""

import io
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from onward.errors import InputError
from onward.values.json_text import MAX_VALUE_BYTES, TOO_DEEP

STDIN = "-"
LINES_SUFFIXES = (".jsonl", ".ndjson")
# Indentation and escapes make a value longer as it is written than as it is stored.
MAX_WRITTEN_BYTES = 4 * MAX_VALUE_BYTES
_TOO_BIG = f"one value may take {MAX_VALUE_BYTES >> 20} MiB, and this takes more"


def file_of(argument: str) -> str | None:
    """The file that `@FILE` or `-` names. Any other argument is JSON itself."""
    return argument.removeprefix("@") if argument == STDIN or argument.startswith("@") else None


def label_of(file: str) -> str:
    """A file's name in messages."""
    return "stdin" if file == STDIN else file


def read_text(file: str) -> str:
    """The text of a file that holds one value, with plain line ends. Raises `InputError`."""
    with _opened(file) as stream:
        raw = stream.read(MAX_WRITTEN_BYTES + 1)
    if _is_too_big(raw):
        raise InputError(
            f"{label_of(file)}: {_TOO_BIG}; for a run of each line give --lines (`jq -c '.[]'` turns an array "
            "into lines), or store the value elsewhere and pass a reference"
        )
    return _decoded(raw, file, 1)


def numbered_lines(file: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, read one at a time. Raises `InputError`."""
    with _opened(file) as stream:
        for number, raw in enumerate(iter(lambda: stream.readline(MAX_WRITTEN_BYTES + 1), ""), 1):
            if _is_too_big(raw):
                raise InputError(
                    f"{label_of(file)}, line {number}: {_TOO_BIG}; put each input on a line of its own "
                    "(`jq -c '.[]'` turns an array into lines), or store it elsewhere and pass a reference"
                )
            if (line := _decoded(raw, file, number).removesuffix("\n")) and not line.isspace():
                yield number, line


@contextmanager
def _opened(file: str) -> Iterator[io.TextIOWrapper]:
    """Each character stands for one byte, so that a read is bounded in bytes and a bad byte has a known line."""
    try:
        with ExitStack() as stack:
            source = sys.stdin.buffer if file == STDIN else stack.enter_context(Path(file).open("rb"))
            stream = io.TextIOWrapper(source, "latin-1")
            stack.callback(stream.detach)
            yield stream
    except OSError as error:
        raise InputError(f"{label_of(file)}: {error.strerror}") from None


def _is_too_big(raw: str) -> bool:
    """Told without parsing, which takes many times the text's size."""
    if not MAX_VALUE_BYTES < len(raw) <= MAX_WRITTEN_BYTES:
        return len(raw) > MAX_WRITTEN_BYTES
    return len(raw) - sum(map(raw.count, " \t\n\\")) - 4 * raw.count("\\u") > MAX_VALUE_BYTES


def _decoded(raw: str, file: str, first_line: int) -> str:
    try:
        # Files that were joined end to end have a byte-order mark each.
        return raw if raw.isascii() else raw.encode("latin-1").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = first_line + error.object.count(b"\n", 0, error.start)
        raise InputError(f"{label_of(file)}, line {line}: this is not UTF-8 text; save it as UTF-8") from None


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
