"""Find the part of a value that JSON cannot carry, and name it without quoting it."""

import marshal
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple, cast
from uuid import UUID

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from onward.values.json_text import MAX_DEPTH, TOO_DEEP

Path = tuple[object, ...]

_SCALARS = frozenset({type(None), bool, int, float, str})
_LEAVES = _SCALARS | {bytes, date, datetime, timedelta, Decimal, UUID}
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_MAX_INT = 10**4299  # The parser reads 4,300 characters of a number, the sign included.
_SHOWN_ERRORS = 3
_SHOWN_PATH = 12
# These messages are written by users' validators, or quote the input.
_MAY_QUOTE_INPUT = (
    "value_error",
    "assertion_error",
    "union_tag_invalid",
    "uuid_parsing",
    "get_attribute_error",
)


class Fault(NamedTuple):
    """What is wrong with a value, and where in it."""

    path: Path
    reason: str

    def __str__(self) -> str:
        steps = "".join(map(_step, self.path[:_SHOWN_PATH])).removeprefix(".")
        more = "..." if len(self.path) > _SHOWN_PATH else ""
        text = f"{steps}{more}: {self.reason[:300]}" if steps else self.reason[:300]
        return text.encode(errors="backslashreplace").decode()

    def under(self, name: object) -> "Fault":
        """The same fault, seen from the value that holds this one under `name`."""
        return Fault((name, *self.path), self.reason)


def _step(name: object) -> str:
    if isinstance(name, str):
        return f".{name[:60]}" if name.isprintable() else f"[{name[:60]!r}]"
    return f"[{name}]" if isinstance(name, int) and abs(name) < 2**64 else f"[<{type(name).__name__}>]"


def describe(error: Exception, *, has_secrets: bool) -> str:
    """One line on a failed validation or serialization that names the fields."""
    if not isinstance(error, ValidationError):
        name = type(error).__name__
        return f"converting it raised {name}" if has_secrets else str(Fault((), f"{name}: {error}"))
    found = error.errors(include_url=False, include_input=False, include_context=False)
    shown = [
        Fault(one["loc"], "is not valid" if has_secrets and one["type"] in _MAY_QUOTE_INPUT else one["msg"])
        for one in found[:_SHOWN_ERRORS]
    ]
    more = f"; and {len(found) - len(shown)} more" if len(found) > len(shown) else ""
    return "; ".join(map(str, shown)) + more


def parts(value: Any) -> Iterable[tuple[object, Any]] | None:
    """The named parts of a container, a model or a dataclass. None for anything else."""
    if type(value) in _LEAVES:
        return None
    if isinstance(value, _COLLECTIONS):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, BaseModel):
        declared = type(value).model_fields
        own = [(name, part) for name, part in vars(value).items() if name in declared]
        return [*own, *(value.model_extra or {}).items()]
    if is_dataclass(value) and not isinstance(value, type):
        return [(one.name, getattr(value, one.name)) for one in fields(value) if hasattr(value, one.name)]
    return value.items() if isinstance(value, Mapping) else None


def _content(value: Any) -> Any:
    """All that a list, a dict or a model holds, as one built-in container. None for anything else."""
    if type(value) in (list, dict):
        return value
    if isinstance(value, BaseModel):
        return (vars(value), value.model_extra, value.__pydantic_private__)
    return None


def builtin_image(value: Any) -> bytes | None:
    """Bytes that are equal only for equal values of the very same built-in types, made at C speed."""
    try:
        return marshal.dumps(value, 2)
    except ValueError:
        return None


def holds_iterator(value: Any, seen: set[int]) -> bool:
    """Whether there is an iterator anywhere in a value: reading it would use it up, and may never end."""
    if type(value) in _LEAVES or id(value) in seen:
        return False
    if (content := _content(value)) is not None:
        try:
            marshal.dumps(content)
        except ValueError:
            pass
        else:
            return False
    inside = parts(value)
    if inside is None:
        return isinstance(value, Iterator)
    seen.add(id(value))
    return any(holds_iterator(part, seen) for _, part in inside if type(part) not in _LEAVES)


def find_unstorable(value: Any, holders: tuple[int, ...] = ()) -> Fault | None:
    """The first part of a value that no type could store."""
    if isinstance(value, str):
        return None if _is_text(value) else Fault((), "holds a lone surrogate, which UTF-8 cannot carry")
    if isinstance(value, int):
        return None if abs(value) < _MAX_INT else Fault((), "has more than 4,299 digits")
    inside = parts(value)
    if inside is None:
        if isinstance(value, Iterator):
            return Fault((), f"is a {type(value).__name__}, which can be read only once; make it a list")
        return None
    if id(value) in holders:
        return Fault((), "refers back to a value that holds it")
    if len(holders) >= MAX_DEPTH:
        return Fault((), TOO_DEEP)
    holders = (*holders, id(value))
    for name, part in inside:
        if fault := find_unstorable(name) or find_unstorable(part, holders):
            return fault.under(name)
    return None


def _is_text(value: str) -> bool:
    try:
        value.encode()
    except UnicodeEncodeError:
        return False
    return True


def find_change(sent: Any, back: Any, *, same_types: bool, opaque: list[Any] | None = None) -> Fault | None:
    """The first part of `sent` that `back` does not reproduce.

    `same_types` is for annotations that leave a choice of type, where an equal value of another type is a
    change. Elsewhere it is only a conversion to the declared type, such as 0 to 0.0.

    With `opaque`, parts that `==` cannot judge are added to that list for the caller, and are no fault.
    """
    kind = type(sent)
    if (not same_types or kind in _SCALARS or (kind in _LEAVES and kind is type(back))) and equal(sent, back):
        return None
    if kind is not type(back):
        return Fault((), f"is of type {kind.__name__} and would come back as {type(back).__name__}")
    content = _content(sent)
    if content is not None and (image := builtin_image(content)) and image == builtin_image(_content(back)):
        return None
    inside, returned = parts(sent), parts(back)
    if inside is None or returned is None:
        if _same_leaf(sent, back):
            return None
        if opaque is not None and _is_opaque(sent, back):
            opaque.append(sent)
            return None
        return Fault((), "would not come back equal")
    if isinstance(sent, set | frozenset):
        same = sent == back and set(map(type, sent)) == set(map(type, back))
        return None if same else Fault((), "would not come back with the same items")
    if isinstance(sent, BaseModel) and sent.__pydantic_private__:
        inside = [*inside, *sent.__pydantic_private__.items()]
        returned = [*returned, *(back.__pydantic_private__ or {}).items()]
    by_name = {name: (name, part) for name, part in returned}
    for name, part in inside:
        if name not in by_name:
            return Fault((name,), "would be lost, or come back under another key")
        name_back, part_back = by_name.pop(name)
        if same_types and type(name) is not type(name_back):
            return Fault((name,), f"is a key that would come back as {type(name_back).__name__}")
        is_private = isinstance(sent, BaseModel) and name in (sent.__pydantic_private__ or ())
        fault = find_change(part, part_back, same_types=same_types, opaque=None if is_private else opaque)
        if fault and not (opaque is not None and _is_same_tool_result(kind, name, part, part_back)):
            return fault.under(name)
    return Fault((next(iter(by_name)),), "is missing") if by_name else None


def _is_opaque(sent: Any, back: Any) -> bool:
    """Whether `==` says nothing of a value's content, as for a DataFrame, an array or a class without `__eq__`."""
    if cast(Any, type(sent)).__eq__ is object.__eq__:
        return not isinstance(sent, Enum)
    try:
        return not isinstance(sent == back, bool)
    except Exception:
        return True


def _is_same_tool_result(holder: type, name: object, sent: Any, back: Any) -> bool:
    """pydantic-ai keeps whatever a tool returned in its history, and defines the history by its JSON."""
    if name not in ("content", "metadata") or not holder.__module__.startswith("pydantic_ai."):
        return False
    try:
        texts = [to_jsonable_python(one, bytes_mode="base64", by_alias=False) for one in (sent, back)]
    except ValueError:
        return False
    return bool(texts[0] == texts[1])


def equal(sent: Any, back: Any) -> bool:
    """`==`, or False where that raises."""
    try:
        return bool(sent == back)
    except Exception:  # Arrays and signalling NaNs refuse to be compared.
        return False


def _same_leaf(sent: Any, back: Any) -> bool:
    if equal(sent, back):
        return True
    if isinstance(sent, float | Decimal):
        return str(sent) == str(back)  # NaN
    if isinstance(sent, datetime) and sent.tzinfo and back.tzinfo:
        # In the hour that repeats when clocks go back, a time equals none in another zone.
        return bool(sent.astimezone(UTC) == back.astimezone(UTC))
    return False
