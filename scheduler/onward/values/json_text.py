"""Limits on stored JSON, and what can be done to it without knowing its type."""

import hashlib
import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Final

import msgspec

from onward.errors import InputError

MAX_VALUE_BYTES: Final = 32 * 1024 * 1024
"""The most JSON that one value may take."""

MAX_ITEMS = 1_000_000
MAX_DEPTH: Final = 100
"""How many lists and objects may lie inside one another. pydantic's parser stops at 200."""

TOO_DEEP: Final = f"is nested more than {MAX_DEPTH} levels deep"

Note = dict[str, Any]

# Values are written without white space, so none of them starts as an envelope does.
ENVELOPE: Final = b'{ "about":'
_VALUE = b', "value":'

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')

_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
# Decimals, because two numbers that round to one float are still different input.
_EXACT = msgspec.json.Decoder(float_hook=Decimal)
_SORTED = msgspec.json.Encoder(order="sorted", decimal_format="number")


class About(msgspec.Struct, omit_defaults=True):
    """What is stored beside a value's JSON. Most values have none of it, and are stored as plain JSON."""

    types: Note | None = None  # see `notes`
    details: Note | None = None
    written_as: tuple[str, str] | None = None  # the type's name and shape, where they are not those of the run's plan
    secrets: dict[str, Any] | None = None  # that type's schema, if it has secrets for pages to mask


_ABOUT = msgspec.json.Decoder(About)
_NOTHING_ABOUT = About()


def pack(about: About, plain: bytes) -> bytes:
    """The stored form of plain JSON and what there is to say about it. That is JSON too."""
    return plain if about == _NOTHING_ABOUT else b"".join((ENVELOPE, msgspec.json.encode(about), _VALUE, plain, b"}"))


def unpack(data: bytes) -> tuple[About, bytes]:
    """The two parts that `pack` was given."""
    if not data.startswith(ENVELOPE):
        return About(), data
    about, _, plain = data.partition(_VALUE)
    try:
        return _ABOUT.decode(about[len(ENVELOPE) :]), plain[:-1]
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the stored value is damaged: {error}") from None


def parse(data: bytes) -> Any:
    """A stored value as plain data, for a process that lacks its type."""
    return json.loads(unpack(data)[1])


def check_limits(data: bytes, label: str) -> None:
    """Raise `InputError` if valid JSON is too big or too deep."""
    if len(data) > MAX_VALUE_BYTES:
        raise InputError(
            f"{label}: takes {len(data):,} bytes as JSON, over the limit of {MAX_VALUE_BYTES >> 20} MiB; "
            "store it elsewhere and pass a reference"
        )
    if len(data) > 2 * MAX_DEPTH and _too_deep(data):
        raise InputError(f"{label}: {TOO_DEEP}")


def _too_deep(data: bytes) -> bool:
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = data.translate(_BRACES_AS_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    # Each pass removes the innermost level.
    for _ in range(MAX_DEPTH):
        if not brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def split_list(data: bytes) -> list[bytes]:
    """The JSON of each item of a JSON array, byte for byte, with its share of the notes."""
    about, plain = unpack(data)
    try:
        items = list(map(bytes, _ITEMS.decode(plain)))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the value is not a JSON array: {error}") from None
    if plain is data:
        return items
    secrets = about.secrets and {"writeOnly": True}
    return [
        pack(About(_of_item(about.types, index), _of_item(about.details, index), about.written_as, secrets), item)
        for index, item in enumerate(items)
    ]


def _of_item(note: Note | None, index: int | str) -> Note | None:
    return note and (note.get("each") or note.get("in", {}).get(str(index)))


def join_list(items: Iterable[bytes]) -> bytes:
    """A JSON array of items that are plain JSON already."""
    return b"[%b]" % b",".join(items)


def _drop_derived(raw: Any, details: Note, types: Note) -> None:
    """A field that a dataclass works out for itself is no part of the input, unless it was changed since."""
    for name, is_compared in details.get("derived", {}).items() if isinstance(raw, dict) else ():
        if not (is_compared and name in types.get("reread", ())):
            raw.pop(name, None)
    for name, part in raw.items() if isinstance(raw, dict) else enumerate(raw) if isinstance(raw, list) else ():
        if inner := _of_item(details, name):
            _drop_derived(part, inner, _of_item(types, name) or {})


def canonical_digest(data: bytes) -> str:
    """24 hex digits that are the same for JSON that differs only in key order, white space or notes."""
    about, plain = unpack(data)
    try:
        value = _EXACT.decode(plain)
        if about.details and b'"derived"' in data:
            _drop_derived(value, about.details, about.types or {})
        canonical = _SORTED.encode(value)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InputError(f"the value is not JSON: {error}") from None
    return hashlib.blake2b(canonical, digest_size=12).hexdigest()
