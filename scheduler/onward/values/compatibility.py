"""Whether the type that one step produces can serve where another is wanted."""

from collections import abc
from enum import Enum
from types import NoneType
from typing import Annotated, Any, Literal, NewType, TypeVar, Union

from typing_extensions import is_protocol, is_typeddict

from onward.values.type_names import generic_parts

_PROMOTIONS: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}
_MAX_NESTING = 8  # A recursive alias has no end, and past this the answer is "may match".


def cannot_match(produced: Any, wanted: Any) -> bool:
    """True where a `produced` value is plainly no `wanted`. False in doubt: each value is checked anyway.

    Every member of a produced union must fit, so `X | None` does not match `X`.
    """
    return _mismatch(produced, wanted, _MAX_NESTING)


def item_type(annotation: Any) -> Any:
    """`T` of `list[T]`, `Sequence[T]`, `Iterable[T]` or `tuple[T, ...]`, `Any` if those are bare, else None."""
    origin, arguments = _resolve(annotation)
    if origin in (list, abc.Sequence, abc.MutableSequence, abc.Iterable) or (
        origin is tuple and arguments[1:] == (...,)
    ):
        return (NoneType if arguments[0] is None else arguments[0]) if arguments else Any
    return Any if origin is tuple and not arguments else None


def _resolve(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The origin and arguments behind Annotated, NewType and aliases."""
    origin, arguments = generic_parts(NoneType if annotation is None else annotation)
    if origin is Annotated:
        return _resolve(arguments[0])
    if isinstance(origin, NewType):
        return _resolve(origin.__supertype__)
    if type(origin).__name__ == "TypeAliasType":
        value = origin.__value__
        bound = dict(zip(origin.__type_params__, arguments, strict=False))
        if bound and (free := getattr(value, "__parameters__", ())):
            value = value[tuple(bound.get(variable, Any) for variable in free)]
        return _resolve(value)
    return origin, arguments


def _mismatch(produced: Any, wanted: Any, nesting: int) -> bool:
    if nesting == 0 or produced == wanted:
        return False
    have, have_arguments = _resolve(produced)
    want, want_arguments = _resolve(wanted)
    if any(side is Any or isinstance(side, TypeVar) for side in (have, want)):
        return False
    if have is Union:
        return any(_mismatch(member, wanted, nesting) for member in have_arguments)
    if have is Literal:
        return not all(_admits(wanted, value) for value in have_arguments)
    if (values := _all_values(have)) and all(_admits(wanted, value) for value in values):
        return False
    if want is Union:
        return all(_mismatch(produced, member, nesting) for member in want_arguments)
    if want is Literal:
        return True
    if not isinstance(have, type) or not isinstance(want, type) or is_protocol(want):
        return False
    if is_typeddict(want):
        # TypedDicts match by shape, not by name.
        return not is_typeddict(have) or not vars(want)["__required_keys__"] <= have.__annotations__.keys()
    if not issubclass(have, (want, *_PROMOTIONS.get(want, ()))):
        return True
    pairs = _paired(have, have_arguments, want, want_arguments)
    return pairs is None or any(_mismatch(one, other, nesting - 1) for one, other in pairs)


def _all_values(kind: Any) -> tuple[object, ...]:
    if kind is bool:
        return (True, False)
    if kind is NoneType:
        return (None,)
    return tuple(kind) if isinstance(kind, type) and issubclass(kind, Enum) else ()


def _admits(wanted: Any, value: object) -> bool:
    want, arguments = _resolve(wanted)
    if want is Union:
        return any(_admits(member, value) for member in arguments)
    if want is Literal:
        return any(type(one) is type(value) and one == value for one in arguments)
    if want is Any or not isinstance(want, type) or is_protocol(want):
        return True
    return not is_typeddict(want) and isinstance(value, (want, *_PROMOTIONS.get(want, ())))


def _paired(
    have: type, have_arguments: tuple[Any, ...], want: type, want_arguments: tuple[Any, ...]
) -> list[tuple[Any, Any]] | None:
    """Each produced type argument with the one that it must fit. None for tuples of different lengths."""
    if not have_arguments or not want_arguments:
        return []
    if have is tuple:
        items = [one for one in have_arguments if one is not ...]
        if want is not tuple or want_arguments[-1] is ...:
            return [(one, want_arguments[0]) for one in items]
        if have_arguments[-1] is ...:
            return [] if items[0] is Any else None
        if len(items) != len(want_arguments):
            return None
    elif have is not want and have.__module__ not in ("builtins", "collections", "collections.abc"):
        return []  # A subclass may pass its arguments to its base in any order.
    return list(zip(have_arguments, want_arguments, strict=False))
