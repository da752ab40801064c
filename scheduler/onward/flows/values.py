"""Values cross processes as JSON. Each one comes back equal, or is refused with the field's name."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar, cast

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator

from onward.flows import stored_form
from onward.flows.errors import DefinitionError, InputError
from onward.flows.faults import describe, find_change, find_unstorable, holds_iterator
from onward.flows.json_text import (
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    canonical_digest,
    check_limits,
    join_list,
    split_list,
)
from onward.flows.plain_types import plain_validator
from onward.flows.type_names import type_name

__all__ = ["MAX_DEPTH", "MAX_VALUE_BYTES", "Codec", "canonical_digest", "join_list", "split_list"]

T = TypeVar("T")

_NEVER_JSON = {
    "generator": "an iterator can be read only once, so use a list",
    "callable": "a function is not data",
    "is-subclass": "a class is not data",
}
_LEAVES_TYPE_OPEN = frozenset({"any", "union"})


class _Compiled:
    """What pydantic builds for one annotation. Every codec of that annotation shares it."""

    def __init__(self, annotation: Any) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        if not adapter.pydantic_complete:
            adapter.rebuild()
        self._declared = cast(stored_form.Node, adapter.core_schema)
        self.stored = stored_form.rewrite(self._declared, stored_form.as_stored)
        nodes = list(stored_form.nodes(self.stored))
        kinds = {node["type"] for node in nodes}
        for kind in kinds & _NEVER_JSON.keys():
            raise TypeError(_NEVER_JSON[kind])
        self.has_secrets = any(map(stored_form.is_secret, nodes))
        self.same_types = bool(kinds & _LEAVES_TYPE_OPEN) or any(map(stored_form.allows_extras, nodes))
        self.models: list[type] = list({node["cls"] for node in nodes if node["type"] == "model"})
        self.reader = stored_form.validator_of(self.stored)
        self.writer = stored_form.serializer_of(self.stored)
        self.plain = plain_validator(self.stored)

    @cached_property
    def offered(self) -> SchemaValidator:
        return stored_form.validator_of(stored_form.rewrite(self._declared, stored_form.as_offered))


@lru_cache(maxsize=1024)
def _compile_once(annotation: Any, spelling: str) -> _Compiled:
    # The spelling is part of the key because `int | str` equals `str | int`, which validates differently.
    return _Compiled(annotation)


def _compile(annotation: Any) -> _Compiled:
    try:
        hash(annotation)
    except TypeError:
        return _Compiled(annotation)
    return _compile_once(annotation, repr(annotation))


class Codec(Generic[T]):
    """Turns values of one annotation into stored JSON and back. Its errors begin with `label`."""

    def __init__(self, annotation: Any, label: str) -> None:
        self.annotation = annotation
        self.label = label
        self.type_name = type_name(annotation)
        try:
            compiled = self._compiled = _compile(annotation)
        except Exception as error:
            reason = str(error).partition("\n")[0].partition(". Set `arbitrary_types_allowed")[0]
            raise DefinitionError(
                f"{label}: {self.type_name} cannot cross processes as JSON ({reason}); "
                "use built-in types, dataclasses or pydantic models"
            ) from error
        self.has_secrets = compiled.has_secrets
        self._read: Callable[[bytes], T] = compiled.reader.validate_json
        self._write = compiled.writer.to_json
        self._plain = compiled.plain
        self._subclass_lists: list[Callable[[], list[type]]] = [model.__subclasses__ for model in compiled.models]

    def encode(self, value: T) -> bytes:
        """Validate a value and give its stored form. Raises `InputError` if it would not come back equal."""
        if self._plain is None:
            return self._encode_carefully(value)
        for subclasses in self._subclass_lists:
            # Revalidation would quietly cut an instance of a subclass down to the declared model.
            if subclasses():
                return self._encode_carefully(value)
        try:
            data = self._write(self._plain.validate_python(value, strict=True))
        except Exception:
            pass
        else:
            if len(data) > MAX_VALUE_BYTES:
                check_limits(data, self.label)
            return data
        return self._encode_carefully(value)

    def decode(self, data: bytes) -> T:
        """The value of stored JSON. Raises `InputError` if it does not fit the annotation."""
        try:
            return self._read(data)
        except Exception as error:
            raise self._refusal(error) from None

    def normalise(self, data: bytes | str) -> bytes:
        """The stored form of JSON that a user wrote, with fields under their names or their aliases."""
        try:
            value = self._compiled.offered.validate_json(data, by_alias=True, by_name=True)
        except Exception as error:
            raise self._refusal(error) from None
        return self._write_and_compare(value)

    def schema(self) -> dict[str, Any]:
        """The JSON schema of the stored form. Secret fields are `writeOnly`."""
        return stored_form.json_schema_of(self._compiled.stored, has_secrets=self.has_secrets)

    def _encode_carefully(self, value: object) -> bytes:
        try:
            if holds_iterator(value, set()):
                raise TypeError("an iterator can be read only once")
            valid = self._compiled.offered.validate_python(value, by_alias=True, by_name=True)
        except Exception as error:
            raise self._refusal(error, value) from None
        return self._write_and_compare(valid)

    def _write_and_compare(self, value: object) -> bytes:
        try:
            # A wrong or unknown object is let through, since reading it back tells which field it is in.
            data = self._write(value, round_trip=True, warnings=False, fallback=_as_null)
        except Exception as error:
            raise self._refusal(error, value) from None
        check_limits(data, self.label)
        try:
            change = find_change(value, self._read(data), same_types=self._compiled.same_types)
        except Exception as error:
            raise self._refusal(error, value) from None
        if change:
            raise InputError(f"{self.label}: {change}")
        return data

    def _refusal(self, error: Exception, value: object = None) -> InputError:
        reason = find_unstorable(value) or describe(error, has_secrets=self.has_secrets)
        return InputError(f"{self.label}: {reason}")


def _as_null(value: object) -> None:
    return None
