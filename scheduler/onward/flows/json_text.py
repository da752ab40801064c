"""Limits on stored JSON, and what can be done to it without knowing its type."""

import hashlib
from collections.abc import Iterable
from decimal import Decimal
from typing import Final

import msgspec

from onward.flows.errors import InputError

MAX_VALUE_BYTES: Final = 32 * 1024 * 1024
"""The most JSON that one value may take."""

MAX_DEPTH: Final = 100
"""How many lists and objects may lie inside one another. pydantic's parser stops at 200."""

TOO_DEEP: Final = f"is nested more than {MAX_DEPTH} levels deep"

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')

_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
# Decimals, because two numbers that round to one float are still different input.
_EXACT = msgspec.json.Decoder(float_hook=Decimal)
_SORTED = msgspec.json.Encoder(order="sorted", decimal_format="number")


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
    """The JSON of each item of a JSON array, byte for byte."""
    try:
        return list(map(bytes, _ITEMS.decode(data)))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the value is not a JSON array: {error}") from None


def join_list(items: Iterable[bytes]) -> bytes:
    """A JSON array of items that are JSON already."""
    return b"[%b]" % b",".join(items)


def canonical_digest(data: bytes) -> str:
    """24 hex digits that are the same for JSON that differs only in key order or white space."""
    try:
        canonical = _SORTED.encode(_EXACT.decode(data))
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InputError(f"the value is not JSON: {error}") from None
    return hashlib.blake2b(canonical, digest_size=12).hexdigest()
