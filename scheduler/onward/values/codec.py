"""Values cross processes as JSON. Each one comes back equal, or is refused with the field's name."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any, Generic, Literal, TypeVar, cast, get_origin

from pydantic import BaseModel, RootModel
from pydantic_core import SchemaSerializer, SchemaValidator, from_json, to_json

from onward.errors import DefinitionError, InputError
from onward.values import notes, stored_form
from onward.values.declared_form import declared_schema
from onward.values.faults import (
    Fault,
    builtin_image,
    describe,
    equal,
    find_change,
    find_unstorable,
    holds_iterator,
    parts,
)
from onward.values.iterables import drain
from onward.values.json_text import (
    ENVELOPE,
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    About,
    canonical_digest,
    check_limits,
    join_list,
    pack,
    split_list,
    unpack,
)
from onward.values.plain_types import plain_validator
from onward.values.type_names import type_name

__all__ = ["MAX_DEPTH", "MAX_VALUE_BYTES", "Codec", "canonical_digest", "join_list", "split_list"]

T = TypeVar("T")

_LEAVES_TYPE_OPEN = frozenset({"any", "union"})
_MAY_HAVE_DETAILS = frozenset({"any", "datetime", "time", "function-plain", "is-instance"})


class _TooLargeError(InputError):
    """No other way of writing the value would help."""


class _Compiled:
    """What pydantic builds for one annotation. Every codec of that annotation shares it."""

    def __init__(self, annotation: Any) -> None:
        self._declared, self._late = declared_schema(annotation)
        self.stored = stored_form.rewrite(self._declared, stored_form.as_stored)
        nodes = list(stored_form.nodes(self.stored))
        kinds = {node["type"] for node in nodes}
        self.has_secrets = any(map(stored_form.is_secret, nodes))
        self.has_iterables = any(node["type"] == "generator" for node in stored_form.nodes(self._declared))
        self.same_types = bool(kinds & _LEAVES_TYPE_OPEN or self._late or self.has_iterables) or any(
            map(stored_form.allows_extras, nodes)
        )
        self.may_be_unset = {"model", "default"} <= kinds
        self.has_details = self.may_be_unset or self.same_types or bool(kinds & _MAY_HAVE_DETAILS)
        self.models: list[type] = list({node["cls"] for node in nodes if node["type"] == "model"})
        self.reader = stored_form.validator_of(self.stored)
        self.writer = stored_form.serializer_of(self.stored)
        self.plain = plain_validator(self.stored)

    @cached_property
    def offered(self) -> SchemaValidator:
        return stored_form.validator_of(stored_form.rewrite(self._declared, stored_form.as_offered))

    @cached_property
    def exact(self) -> SchemaValidator:
        return stored_form.validator_of(stored_form.rewrite(self.stored, stored_form.as_exact))

    @cached_property
    def null_writer(self) -> SchemaSerializer:
        return stored_form.serializer_of(self.stored, nan_as_null=True)

    @cached_property
    def shape(self) -> str:
        return stored_form.shape_of(self.stored)

    @cached_property
    def _names(self) -> dict[type, str]:
        found = {
            node["cls"] for node in stored_form.nodes(self.stored) if node["type"] in ("model", "dataclass", "enum")
        }
        uses = Counter(cls.__name__ for cls in found)
        return {
            cls: cls.__name__ if uses[cls.__name__] == 1 else f"{cls.__module__}.{cls.__qualname__}" for cls in found
        }

    @cached_property
    def _classes(self) -> dict[str, type]:
        return {name: cls for cls, name in self._names.items()}

    def name_of(self, kind: type) -> str | None:
        return self._names.get(kind)

    def read_as(self, name: str, raw: Any, otherwise: Any) -> Any:
        return _compile(self._classes[name]).reader.validate_json(to_json(raw)) if name in self._classes else otherwise

    def late_fields(self, kind: type) -> dict[str, Callable[[bytes], Any]]:
        return {name: _compile(hint).reader.validate_json for name, hint in self._late.get(kind, {}).items()}

    def restored(self, value: Any, about: About, plain: bytes) -> Any:
        if about.types:
            value = notes.restore(value, about.types, from_json(plain), self)
        return notes.restore(value, about.details, None, self) if about.details else value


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
            reason = str(error).partition("\n")[0]
            raise DefinitionError(
                f"{label}: {self.type_name} cannot cross processes as JSON ({reason}); "
                "use built-in types, dataclasses or pydantic models"
            ) from error
        self.has_secrets = compiled.has_secrets
        self._read: Callable[[bytes], T] = compiled.reader.validate_json
        self._write = compiled.writer.to_json
        self._plain = compiled.plain
        self._may_be_unset = compiled.may_be_unset
        self.has_iterables = compiled.has_iterables
        self._subclass_lists: list[Callable[[], list[type]]] = [model.__subclasses__ for model in compiled.models]

    @property
    def shape(self) -> str:
        """A digest that changes with the type's fields, even if its name does not."""
        return self._compiled.shape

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
            if self._may_be_unset and (details := notes.details(value)):
                return pack(About(None, details), data)
            return data
        return self._encode_carefully(value)

    def decode(self, data: bytes) -> T:
        """The value of stored JSON. Raises `InputError` if it does not fit the annotation."""
        try:
            if not data.startswith(ENVELOPE):
                return self._read(data)
            about, plain = unpack(data)
            return cast(T, self._compiled.restored(self._read(plain), about, plain))
        except Exception as error:
            raise self._refusal(error) from None

    def normalise(self, data: bytes | str) -> bytes:
        """The stored form of JSON that a user wrote, with fields under their names or their aliases."""
        try:
            about, plain = unpack(data if isinstance(data, bytes) else data.encode())
            value = self._compiled.offered.validate_json(plain, by_alias=True, by_name=True)
            value = self._compiled.restored(value, about, plain)
        except Exception as error:
            raise self._refusal(error) from None
        return self._write_and_compare(value)

    def fits_exactly(self, data: bytes) -> bool:
        """Whether stored JSON is read with no field dropped and no value converted."""
        try:
            self._compiled.exact.validate_json(unpack(data)[1], strict=True)
        except Exception:
            return False
        return True

    def schema(self) -> dict[str, Any]:
        """The JSON schema of the stored form. Secret fields are `writeOnly`."""
        return stored_form.json_schema_of(self._compiled.stored, has_secrets=self.has_secrets)

    def _encode_carefully(self, value: object) -> bytes:
        try:
            if self.has_iterables:
                value = drain(value)
            elif holds_iterator(value, set()):
                raise TypeError("an iterator can be read only once")
            valid = self._compiled.offered.validate_python(value, by_alias=True, by_name=True)
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from None
        except Exception as error:
            raise self._refusal(error, value) from None
        return self._write_and_compare(valid)

    def _write_and_compare(self, value: object) -> bytes:
        compiled = self._compiled
        try:
            return self._try(value, compiled.writer)
        except _TooLargeError as error:
            raise InputError(str(error)) from None
        except InputError as refusal:
            # A model may refuse to be given its own default, and a table's validator knows null but not "NaN".
            left_out = None if find_unstorable(value) else _unset_defaults(value)
            for writer in (compiled.writer, compiled.null_writer) if left_out else (compiled.null_writer,):
                with suppress(InputError):
                    return self._try(value, writer, left_out)
            raise refusal from None

    def _try(self, value: object, writer: SchemaSerializer, left_out: Any = None) -> bytes:
        """The stored form by one way of writing, if the value comes back from it."""
        compiled, about = self._compiled, About()
        try:
            # A wrong or unknown object is let through, since reading it back tells which field it is in.
            data = writer.to_json(value, round_trip=True, warnings=False, fallback=_as_null, exclude=left_out)
        except Exception as error:
            raise self._refusal(error, value) from None
        try:
            check_limits(data, self.label)
        except InputError as error:
            raise _TooLargeError(str(error)) from None
        try:
            back = self._read(data)
            if compiled.same_types and (image := builtin_image(value)) and image == builtin_image(back):
                return data
            change = find_change(value, back, same_types=compiled.same_types)
            if compiled.has_details:
                about.details = notes.details(value)
            if change:
                if _fits_its_types(value, writer, left_out):
                    about.types = notes.types(value, back, from_json(data), compiled)
                change = self._change(value, compiled.restored(self._read(data), about, data))
        except Exception as error:
            raise self._refusal(error, value) from None
        if change:
            raise InputError(f"{self.label}: {change}")
        return pack(about, data)

    def _change(self, value: object, back: object) -> Fault | None:
        """What `==` cannot judge has come back if its serializer makes the same of it."""
        opaque: list[Any] = []
        change = find_change(value, back, same_types=self._compiled.same_types, opaque=opaque)
        for mode in ("python", "json") if opaque else ():
            dump = partial(self._compiled.writer.to_python, mode=mode, round_trip=True, warnings=False)
            change = change or find_change(dump(value), dump(back), same_types=False, opaque=[])
        return change

    def _refusal(self, error: Exception, value: object = None) -> InputError:
        reason = find_unstorable(value) or describe(error, has_secrets=self.has_secrets)
        return InputError(f"{self.label}: {reason}")


def _as_null(value: object) -> None:
    return None


def _fits_its_types(value: object, writer: SchemaSerializer, left_out: Any) -> bool:
    """False if a part is not of its declared type, which notes would otherwise carry past the annotation."""
    try:
        writer.to_json(value, round_trip=True, warnings="error", exclude=left_out)
    except ValueError:
        return False
    return True


def _unset_defaults(value: Any) -> dict[Any, Any]:
    """An `exclude` of the unset fields that the reader fills in alike. A literal stays, as it may be a union's tag."""
    if isinstance(value, RootModel):
        return _unset_defaults(value.root)
    fields = type(value).model_fields if isinstance(value, BaseModel) else {}
    left_out: dict[Any, Any] = {}
    for name, part in () if isinstance(value, set | frozenset) else parts(value) or ():
        field = fields.get(cast(str, name))
        if field and name not in value.model_fields_set and equal(part, field.default):
            if part is None or get_origin(field.annotation) is not Literal:
                left_out[name] = True
        elif inner := _unset_defaults(part):
            left_out[name] = inner
    return left_out
