"""Values that one release of an app writes and another reads.

A value is of the type that its run's plan gives its step, unless it says that it was written as another.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from onward.errors import DefinitionError, InputError
from onward.flows.plan import Plan
from onward.values.arguments import Arguments
from onward.values.codec import Codec
from onward.values.compatibility import cannot_match, item_type
from onward.values.faults import Fault
from onward.values.json_text import ENVELOPE, pack, parse, unpack
from onward.values.notes import without_unset
from onward.values.secrets import Schema, alternatives, field_schemas, item_schemas
from onward.values.type_names import annotation_named, parameter_types, type_name

SHAPES = "[shapes]"
"""Where `Plan.schemas` has the shape of each step's type."""

_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}


class MisfitError(InputError):
    """This release would lose or misread a stored value that another release can read."""


class Version(NamedTuple):
    """A type as one release has it."""

    name: str
    shape: str


def planned(plan: Plan, step: str) -> Version:
    """A step's type as its run began with it."""
    return Version(plan.by_name[step].type, plan.schemas.get(SHAPES, {}).get(step, ""))


def is_related(name: str, codec: Codec[Any]) -> bool:
    """Whether the type of that name is the codec's, or one of the two takes every value of the other."""
    if name == codec.type_name:
        return True
    other = annotation_named(name, codec.annotation)
    return not (cannot_match(other, codec.annotation) and cannot_match(codec.annotation, other))


class RunCodec:
    """Today's codec for a step of a run that another release may have begun.

    `is_latest` says whether no other release has been deployed since this one. Such a release may drop a field
    of a step's value, since it is the one that removed the field. It may not drop one that `schema` declares:
    what comes from outside can be newer than every worker. With `whole`, the values are items of that list.
    """

    def __init__(
        self,
        codec: Codec[Any],
        version: Version,
        is_latest: Callable[[], bool],
        *,
        schema: Schema | None = None,
        whole: Codec[Any] | None = None,
    ) -> None:
        self._codec, self._planned, self._is_latest, self._schema, self._whole = (
            codec,
            version,
            is_latest,
            schema,
            whole,
        )
        self._own = Version((whole or codec).type_name, (whole or codec).shape)
        self._is_planned = version == self._own and schema is None
        if version == self._own:
            self.encode = codec.encode  # type: ignore[method-assign]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codec, name)

    def encode(self, value: Any) -> bytes:
        """The stored form, which says what it was written as."""
        about, plain = unpack(self._codec.encode(value))
        about.written_as, about.secrets = self._own, self._secrets
        return pack(about, plain)

    @cached_property
    def _secrets(self) -> Schema | None:
        return self._codec.schema() if self._codec.has_secrets else None

    def decode(self, data: bytes) -> Any:
        """The value. Raises `MisfitError` if it is for another release to read."""
        codec = self._codec
        if self._is_planned and not data.startswith(ENVELOPE):
            return codec.decode(data)
        name, _ = version = unpack(data)[0].written_as or self._planned
        if version == self._own and self._schema is None:
            return codec.decode(data)
        if name.replace(" | None", "") == self._own.name.replace(" | None", ""):
            self._check(codec, data, is_renamed=name != self._own.name)
            return codec.decode(data)
        # It is read as the type that it had, since a wider one may take its JSON for something else.
        earlier = annotation_named(name, (self._whole or codec).annotation)
        earlier = item_type(earlier) if self._whole else earlier
        try:
            if earlier is not None and not cannot_match(earlier, codec.annotation):
                reader: Codec[Any] = Codec(earlier, codec.label)
                self._check(reader, data, is_renamed=False)
                return codec.decode(codec.encode(reader.decode(data)))
        except (DefinitionError, InputError):
            pass
        raise MisfitError(f"{codec.label} was stored as {name}, and this release reads {self._own.name}")

    def _check(self, codec: Codec[Any], data: bytes, *, is_renamed: bool) -> None:
        if (reason := misfit(codec, data, None)) and (is_renamed or not self._is_latest()):
            raise MisfitError(reason)
        if reason and self._schema and self._planned != self._own and (reason := misfit(codec, data, self._schema)):
            raise MisfitError(reason)


def input_reader(codec: Codec[Any] | Arguments, plan: Plan) -> Callable[[bytes], Any]:
    """Reads the input of a run whose submitter had another type for it. May raise `MisfitError`."""
    earlier = _earlier_input(codec, plan.input_type)

    def read(data: bytes) -> Any:
        if reason := misfit(codec, data, plan.schemas[""]):
            raise MisfitError(reason)
        if earlier:
            with suppress(InputError):
                data = codec.encode(earlier.decode(data))
        return codec.decode(data)

    return read


def _earlier_input(codec: Codec[Any] | Arguments, name: str) -> Codec[Any] | None:
    """The codec of the input as it was, if it has widened since and so might take its JSON for something else."""
    is_job = isinstance(codec, Arguments)
    today = codec.annotations if isinstance(codec, Arguments) else {"": codec.annotation}
    narrower = {
        parameter: earlier
        for parameter, was in (parameter_types(name) if is_job else {"": name}).items()
        if parameter in today
        and was != type_name(today[parameter])
        and not cannot_match(earlier := annotation_named(was, today[parameter]), today[parameter])
    }
    with suppress(DefinitionError):
        if narrower:
            return codec.codec_with(narrower) if isinstance(codec, Arguments) else Codec(narrower[""], codec.label)
    return None


def misfit(codec: Codec[Any] | Arguments, data: bytes, theirs: Schema | None) -> str:
    """Why a codec would refuse stored JSON, or lose a part of it. With `theirs`, only a part that this declares."""
    if codec.fits_exactly(data):
        return ""
    try:
        codec.decode(data)
    except InputError as error:
        return f"this release cannot read {error}"
    ours = codec.schema()
    fault = _Loss(ours, theirs).find(without_unset(parse(data), unpack(data)[0].details or {}), [ours], [theirs])
    return f"this release cannot read {codec.label}: {fault}" if fault else ""


class _Loss:
    """Finds a field that our schema would drop, or a scalar that it would convert."""

    def __init__(self, ours: Schema, theirs: Schema | None) -> None:
        self._ours, self._theirs = ours, theirs

    def find(self, raw: Any, ours: Iterable[object], theirs: Iterable[object]) -> Fault | None:
        own = _leaves(ours, self._ours)
        other = _leaves(theirs, self._theirs or {})
        if not own or not all("type" in schema for schema in own):
            return None
        if isinstance(raw, list):
            for at, item in enumerate(raw):
                if fault := self.find(item, item_schemas(own, at), item_schemas(other, at)):
                    return fault.under(at)
        elif isinstance(raw, dict):
            objects = [schema for schema in own if schema["type"] == "object"]
            for name, part in raw.items():
                is_declared = any(name in schema.get("properties", ()) for schema in other)
                is_taken = any(_takes(schema, name, as_extra=not is_declared) for schema in objects)
                if objects and not is_taken and (is_declared or self._theirs is None):
                    return Fault((name,), "is not a field that it knows")
                if fault := self.find(part, field_schemas(objects, name), field_schemas(other, name)):
                    return fault.under(name)
        elif not _admits(own, raw) and (self._theirs is None or _admits(other, raw)):
            return Fault((), f"is of the JSON type {_JSON_TYPES[type(raw)]}, which it does not take there")
        return None


def _leaves(candidates: Iterable[object], root: Schema) -> list[Schema]:
    return [one for one in alternatives(candidates, root) if one.keys().isdisjoint(("$ref", "anyOf", "oneOf", "allOf"))]


def _takes(schema: Schema, name: str, *, as_extra: bool) -> bool:
    if "properties" not in schema or name in schema["properties"]:
        return True
    return as_extra and schema.get("additionalProperties", False) is not False


def _admits(schemas: list[Schema], raw: object) -> bool:
    kinds = [schema.get("type") for schema in schemas]
    is_number = type(raw) is int or raw in ("NaN", "Infinity", "-Infinity")
    return _JSON_TYPES[type(raw)] in kinds or (is_number and "number" in kinds)
