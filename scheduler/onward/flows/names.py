"""Names and durations, checked where they are written."""

import difflib
import inspect
import math
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TypeAlias

from onward.errors import DefinitionError

Duration: TypeAlias = float | timedelta

MAX_SECONDS = 100 * 365 * 86400
_NAME = re.compile(r"\w[\w-]{0,127}")


def checked_name(name: object, what: str) -> str:
    """Names go into Redis keys and `FLOW.STEP` paths, so they hold no separators."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(
            f"{name!r} cannot name {what}: use up to 128 letters, digits, '_' and '-', as in 'send_receipt'"
        )
    return name


def seconds(duration: object, what: str, *, zero: bool = False) -> float:
    """A duration in seconds, which must be above zero unless `zero` allows it."""
    amount = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(amount, bool) or not isinstance(amount, int | float) or math.isnan(amount):
        example = "as in 30 or timedelta(minutes=5)" + (", without quotes" if isinstance(amount, str) else "")
        raise DefinitionError(f"{what} is {duration!r}: give seconds or a timedelta, {example}")
    if amount < 0 or (amount == 0 and not zero) or amount > MAX_SECONDS:
        least = "0 or more" if zero else "above 0"
        raise DefinitionError(f"{what} is {duration!r}: it must be {least} and under 100 years, as in 30")
    return float(amount)


def optional_seconds(duration: object, what: str) -> float | None:
    """Like `seconds`, but `None` stays unset."""
    return None if duration is None else seconds(duration, what)


def whole(number: object, what: str, *, least: int) -> int:
    """A whole number of at least `least`."""
    if isinstance(number, bool) or not isinstance(number, int) or number < least:
        raise DefinitionError(f"{what} is {number!r}: give a whole number of {least} or more")
    return number


def switch(value: object, what: str) -> bool:
    """True or false, and nothing that merely counts as one."""
    if not isinstance(value, bool):
        raise DefinitionError(f"{what} is {value!r}: give true or false")
    return value


def check_function(fn: object, what: str, example: str) -> None:
    """A function that Onward calls with one argument, and does not await."""
    try:
        fits = callable(fn) and not inspect.iscoroutinefunction(fn) and bool(inspect.signature(fn).bind(None))
    except TypeError:
        fits = False
    except ValueError:
        fits = True  # some built-ins, such as `str`, have no signature
    if not fits:
        raise DefinitionError(f"{what} is {fn!r}; give a function of one argument that is not async, as in {example}")


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the known word most like `word`."""
    closest = difflib.get_close_matches(word, list(known), n=1, cutoff=0)
    return f"; the nearest is {closest[0]!r}" if closest else ""


def check_options(options: Mapping[str, object], allowed: type, label: str) -> None:
    """Refuse an option that the decorator does not have."""
    for option in options.keys() - allowed.__annotations__.keys():
        raise DefinitionError(f"{label}: there is no option {option!r}{nearest(option, allowed.__annotations__)}")


def check_called(misuse: tuple[object, ...], decorator: str) -> None:
    """Refuse a decorator that was given its function, or an option, by position."""
    if misuse:
        raise DefinitionError(f"write @{decorator}() with its parentheses, and its options by name")
