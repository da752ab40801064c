"""A readable, bounded record of any exception, however badly it behaves."""

import linecache
from collections import deque
from collections.abc import Iterator, Sequence
from traceback import walk_tb
from typing import Any

from pydantic import ValidationError

from onward.values.faults import describe
from onward.values.secrets import scrub

MAX_MESSAGE_BYTES = 2048
MAX_TRACEBACK_BYTES = 8192

_MAX_FRAMES = 40
_MAX_SHOWN = 16
_CUT = b"..."


def attribute(value: object, name: str) -> Any:
    """An attribute, or None if it is missing or reading it raises."""
    try:
        return getattr(value, name, None)
    except (Exception, SystemExit):
        return None


def text_of(error: BaseException, *, has_secrets: bool = False) -> str:
    """`str(error)`, or a word on why there is none."""
    try:
        if isinstance(error, ValidationError):
            # Its own text quotes the input, and shortens it so that a secret could not be found and masked.
            return f"{error.title}: {describe(error, has_secrets=has_secrets)}"
        return str(error)
    except (Exception, SystemExit) as problem:
        return f"<str() of this error raised {type(problem).__name__}>"


def name_of(error: BaseException) -> str:
    """The plain name of an exception's class."""
    return type(error).__name__[:200]


def message_of(error: BaseException, secrets: Sequence[str]) -> str:
    """The start of the message, without secrets. A group's message names its members."""
    text = text_of(error, has_secrets=bool(secrets))
    if isinstance(error, BaseExceptionGroup):
        members = (f"{name_of(one)}: {text_of(one, has_secrets=bool(secrets))}" for one in error.exceptions[:3])
        text = f"{text}: {'; '.join(members)}"
    # Scrubbed before it is cut, since half a secret would not be recognised.
    data = scrub(text, secrets)[: MAX_MESSAGE_BYTES + 1].encode(errors="backslashreplace")
    if len(data) > MAX_MESSAGE_BYTES:
        data = data[: MAX_MESSAGE_BYTES - len(_CUT)] + _CUT
    return data.decode(errors="ignore")


def traceback_of(error: BaseException, secrets: Sequence[str], remarks: Sequence[str] = ()) -> str:
    """The end of the traceback, without secrets. The standard formatter is slower, and has no bounds."""
    text = "\n".join([*_lines(error, secrets, set()), *remarks])
    data = scrub(text, secrets).encode(errors="backslashreplace")
    if len(data) > MAX_TRACEBACK_BYTES:
        data = _CUT + data[len(_CUT) - MAX_TRACEBACK_BYTES :]
    return data.decode(errors="ignore")


def _lines(error: BaseException, secrets: Sequence[str], seen: set[int]) -> Iterator[str]:
    seen.add(id(error))
    cause = attribute(error, "__cause__")
    earlier = cause if attribute(error, "__suppress_context__") else attribute(error, "__context__")
    if isinstance(earlier, BaseException) and id(earlier) not in seen and len(seen) < _MAX_SHOWN:
        yield from _lines(earlier, secrets, seen)
        yield "\nThat caused:\n" if earlier is cause else "\nWhile that was being handled:\n"
    frames = deque(walk_tb(attribute(error, "__traceback__")), _MAX_FRAMES)
    if frames:
        yield "Traceback (most recent call last):"
    for frame, number in frames:
        code = frame.f_code
        yield f'  File "{code.co_filename}", line {number}, in {code.co_name}'
        if source := linecache.getline(code.co_filename, number or 0).strip():
            yield f"    {source}"
    message = message_of(error, secrets)
    yield f"{name_of(error)}: {message}" if message else name_of(error)
    if isinstance(notes := attribute(error, "__notes__"), list):
        yield from (scrub(note, secrets)[:500] for note in notes[:5] if isinstance(note, str))
    if isinstance(error, BaseExceptionGroup):
        for place, member in enumerate(error.exceptions[:3], 1):
            if id(member) not in seen and len(seen) < _MAX_SHOWN:
                yield f"\nMember {place} of {len(error.exceptions)}:"
                yield from _lines(member, secrets, seen)
