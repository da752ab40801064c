"""Encode a value against a JSON schema, for a process that has none of the workers' code."""

import base64
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import from_json, to_json, to_jsonable_python

from onward.errors import DefinitionError, InputError
from onward.values import notes
from onward.values.codec import Codec
from onward.values.faults import Fault, Path, find_unstorable, parts
from onward.values.json_text import TOO_DEEP, About, Note, check_limits, pack, unpack
from onward.values.secrets import SECRET_TYPES, Schema, alternatives, field_schemas, item_schemas
from onward.values.stored_form import ONLY_JSON, READS_NOTES

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

# Formats are checked by the parser that the worker will use, so both agree on them.
_FORMATS = {
    "base64url": bytes,
    "date": date,
    "date-time": datetime,
    "decimal": Decimal,
    "duration": timedelta,
    "time": time,
    "uuid": UUID,
}
_SAYS_TYPE = frozenset({"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const", ONLY_JSON})


def encode_by_schema(schema: dict[str, Any], value: object, label: str) -> bytes:
    """The JSON of a value that fits `schema`. An `InputError` names the field and quotes no value."""
    if fault := find_unstorable(value):
        raise InputError(f"{label}: {fault}")
    try:
        plain = _as_json(value, (), label)
        data = to_json(plain)
        check_limits(data, label)
        errors = list(_validator(to_json(schema)).iter_errors(plain))
    except RecursionError:
        raise InputError(f"{label}: {TOO_DEEP}") from None
    if errors:
        raise InputError(f"{label}: {'; '.join(str(_explain(error)) for error in errors[:3])}")
    if schema and not schema.get(READS_NOTES):
        return data
    return pack(About(_types(value, [schema], schema), notes.details(value)), data)


def _types(value: Any, candidates: Iterable[object], root: Schema) -> Note | None:
    """The note of the types that are lost where the schema takes anything, or gives a choice."""
    kind: type = type(value)
    if value is None or kind in (str, int, float, bool):
        return None
    schemas = alternatives(({} if one is True else one for one in candidates), root)
    decimals = sum(schema.get("format") == "decimal" for schema in schemas)  # each is a number or a string
    is_choice = sum(schema.get("type", "null") != "null" for schema in schemas) - decimals > 1
    is_member = is_choice and any(schema.get("title") == kind.__name__ for schema in schemas)
    if isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
        inner = unpack(_codec(kind).encode(value))[0].types
        names = {name for name, _ in parts(value) or ()}
        takers = [one for one in schemas if one.get("type") == "object" and names <= set(one.get("properties", names))]
        return notes.note_of({"class": is_member and len(takers) > 1 and kind.__name__, **(inner or {})})
    if is_member:
        return {"class": kind.__name__}
    is_open = any(_SAYS_TYPE.isdisjoint(schema) for schema in schemas)
    below: list[object] = [{}] if is_open else []
    if isinstance(value, list | tuple):
        items = [_types(item, [*below, *item_schemas(schemas, at)], root) for at, item in enumerate(value)]
        return notes.note_of({"type": is_open and kind is tuple and "tuple", **(notes.items_note(items) or {})})
    if isinstance(value, Mapping):
        named = [(notes.key_text(key), key, part) for key, part in value.items()]
        inside = {text: _types(part, [*below, *field_schemas(schemas, text)], root) for text, _, part in named}
        keys = {text: {"type": notes.LEAF_TYPES[type(key)]} for text, key, _ in named if is_open and _is_typed_key(key)}
        return notes.note_of({"keys": keys, "in": notes.note_of(inside)})
    is_member = is_choice and any(_FORMATS.get(schema.get("format", "")) is kind for schema in schemas)
    return notes.note_of({"type": (is_open or is_member) and notes.LEAF_TYPES.get(kind)})


def _is_typed_key(key: object) -> bool:
    return type(key) is not str and type(key) in notes.LEAF_TYPES


def _as_json(value: Any, path: Path, label: str) -> Any:
    def refuse(reason: object) -> InputError:
        return InputError(f"{label}: {Fault(path, str(reason))}")

    if isinstance(value, Enum):
        return _as_json(value.value, path, label)
    if isinstance(value, SECRET_TYPES):
        if fault := find_unstorable(value.get_secret_value()):
            raise refuse(fault.reason)
        return _as_json(value.get_secret_value(), path, label)
    if isinstance(value, float) and not math.isfinite(value):
        raise refuse("is not a finite number")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return base64.urlsafe_b64encode(value).decode()
    if isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
        try:
            return from_json(unpack(_codec(type(value)).encode(value))[1])
        except (DefinitionError, InputError) as error:
            raise refuse(error) from None
    inside = parts(value)
    if inside is None:
        try:
            return to_jsonable_python(value)
        except ValueError:
            raise refuse(f"is of type {type(value).__name__}, which JSON cannot carry") from None
    converted = [(name, _as_json(part, (*path, name), label)) for name, part in inside]
    if isinstance(value, Mapping):
        keyed = {_as_key(_as_json(name, path, label)): part for name, part in converted}
        if len(keyed) < len(converted):
            raise refuse("has keys that are the same in JSON")
        return keyed
    items = [part for _, part in converted]
    return sorted(items, key=repr) if isinstance(value, set | frozenset) else items


def _as_key(name: object) -> str:
    return name if isinstance(name, str) else to_json(name).decode()


@lru_cache(maxsize=256)
def _codec(kind: Any) -> Codec[Any]:
    return Codec(kind, kind.__name__)


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> "Validator":
    return _validator_factory()(from_json(schema))


@cache
def _validator_factory() -> Callable[[Any], "Validator"]:
    # Importing jsonschema takes longer than most commands do.
    import jsonschema
    from referencing import Registry

    formats = jsonschema.FormatChecker(())
    for name, kind in _FORMATS.items():
        formats.checks(name, InputError)(partial(_has_format, kind))
    standard = jsonschema.Draft202012Validator

    def pattern(*arguments: Any) -> Iterator["ValidationError"]:
        try:
            yield from standard.VALIDATORS["pattern"](*arguments)
        except re.error:
            return  # pydantic knows syntax that `re` does not, such as \p{L}. The worker checks those.

    extended = jsonschema.validators.extend(standard, {"pattern": pattern})  # type: ignore[no-untyped-call]
    # With an empty registry, a reference to a URL is never fetched.
    return partial(extended, format_checker=formats, registry=Registry())


def _has_format(kind: Any, value: object) -> bool:
    if isinstance(value, str):
        _codec(kind).decode(to_json(value))
    return True


def _explain(error: "ValidationError") -> Fault:
    """Say what the schema wants, since jsonschema's own messages quote the value."""
    path: Path = tuple(error.absolute_path)
    wanted: Any = error.validator_value
    found: Any = error.instance
    schema: Any = error.schema
    match error.validator:
        case "anyOf" | "oneOf" if error.context:
            near = [one for one in error.context if one.validator != "type" or one.relative_path]
            if near:
                return _explain(max(near, key=lambda one: len(one.absolute_path)))
            return Fault(path, f"should be {' or '.join(str(one.validator_value) for one in error.context)}")
        case "required":
            # There is one error for each missing name, and only its message says which.
            name = next(name for name in wanted if error.message.startswith(repr(name)))
            return Fault((*path, name), "is required")
        case "additionalProperties":
            name = next(name for name in found if name not in schema.get("properties", ()))
            return Fault((*path, name), "is not a known field")
        case "type":
            return Fault(path, f"should be {wanted}")
        case "format":
            return Fault(path, f"is not a valid {wanted}")
    return Fault(path, f"does not meet {error.validator} = {to_json(wanted).decode()}")
