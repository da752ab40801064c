"""A job's parameters, stored as one JSON object by name."""

import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NotRequired, cast, get_type_hints

from pydantic import ConfigDict, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from onward.errors import DefinitionError, InputError
from onward.values.codec import Codec
from onward.values.type_names import type_name

_Parameter = inspect.Parameter
_UNNAMED = {
    _Parameter.POSITIONAL_ONLY: "is positional-only; remove the '/'",
    _Parameter.VAR_POSITIONAL: "collects *args; take a list instead",
    _Parameter.VAR_KEYWORD: "collects **kwargs; take a dict instead",
}


class Arguments:
    """The codec of a function's parameters. Defaults are not stored: the worker fills them in."""

    def __init__(self, fn: Callable[..., object], label: str) -> None:
        parameters = inspect.signature(fn).parameters.values()
        annotations = {one.name: _annotation_of(one, fn, label) for one in parameters}
        self.label, self.annotations = label, annotations
        self.names = tuple(annotations)
        self.type_name = f"({', '.join(f'{name}: {type_name(hint)}' for name, hint in annotations.items())})"
        self._positional = tuple(one.name for one in parameters if one.kind is not one.KEYWORD_ONLY)
        self._defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
        for name, hint in annotations.items():
            Codec(hint, f"{label}: parameter {name!r}")
        self._codec = self.codec_with({})
        self.has_secrets = self._codec.has_secrets

    def codec_with(self, other: Mapping[str, Any]) -> Codec[dict[str, Any]]:
        """The codec of the stored object, with other annotations for some of the parameters."""
        hints = {**self.annotations, **other}
        # A TypedDict, unlike a model, takes any name as a field.
        fields = {name: NotRequired[hint] if name in self._defaults else hint for name, hint in hints.items()}
        settings = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
        return Codec(with_config(settings)(cast(Any, TypedDict)("Arguments", fields)), self.label)

    def encode_call(self, args: tuple[object, ...], kwargs: dict[str, Any]) -> bytes:
        """The stored form of a call. Raises `InputError` for a missing, unknown or invalid argument."""
        if len(args) > len(self._positional):
            raise InputError(
                f"{self.label}: got {len(args)} positional arguments, and takes at most "
                f"{len(self._positional)}: {self.type_name}"
            )
        named = dict(zip(self._positional, args, strict=False))
        if kwargs:
            named.update(kwargs)
            if len(named) < len(args) + len(kwargs):
                twice = next(name for name in self._positional if name in kwargs)
                raise InputError(f"{self.label}: {twice}: is given both by position and by name")
        return self._codec.encode(named)

    def encode(self, mapping: Mapping[str, Any]) -> bytes:
        """The stored form of arguments by name."""
        return self._codec.encode(cast(dict[str, Any], mapping))

    def decode(self, data: bytes) -> dict[str, Any]:
        """The keyword arguments of a stored call, with defaults for those that it left out."""
        given = self._codec.decode(data)
        return self._defaults | given if self._defaults else given

    def normalise(self, data: bytes | str) -> bytes:
        """The stored form of a JSON object that a user wrote."""
        return self._codec.normalise(data)

    def fits_exactly(self, data: bytes) -> bool:
        """Whether stored arguments are read with nothing dropped or converted."""
        return self._codec.fits_exactly(data)

    def schema(self) -> dict[str, Any]:
        """The JSON schema of the stored object."""
        return self._codec.schema()


def _annotation_of(parameter: _Parameter, fn: Callable[..., object], label: str) -> Any:
    where = f"{label}: parameter {parameter.name!r}"
    if parameter.kind in _UNNAMED:
        raise DefinitionError(f"{where} {_UNNAMED[parameter.kind]}, since arguments are stored by name")
    if parameter.annotation is parameter.empty:
        raise DefinitionError(f"{where} has no annotation; add its type")
    if isinstance(parameter.default, FieldInfo):
        raise DefinitionError(f"{where} has Field() as its default; write Annotated[type, Field(...)]")
    alone = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    try:
        names = getattr(inspect.unwrap(fn), "__globals__", {})
        return get_type_hints(alone, names, include_extras=True)[parameter.name]
    except Exception as error:
        raise DefinitionError(
            f"{where} has an annotation that cannot be resolved ({error}); define the type at module level, "
            "above the job"
        ) from error
