"""Encode a value against a JSON schema, for a process that has none of the workers' code."""

import base64
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import from_json, to_json, to_jsonable_python

from onward.flows.errors import DefinitionError, InputError
from onward.flows.faults import Fault, Path, find_unstorable, parts
from onward.flows.json_text import TOO_DEEP, check_limits
from onward.flows.secrets import SECRET_TYPES
from onward.flows.values import Codec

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
    return data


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
            return from_json(_codec(type(value)).encode(value))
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
