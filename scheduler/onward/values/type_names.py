"""Short names of annotations, without module paths."""

import ast
from collections import abc
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, EnumType
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

_STANDARD: dict[str, Any] = {"Literal": Literal} | {
    kind.__name__: kind
    for kind in (
        *(Any, object, bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta),
        *(list, tuple, set, frozenset, dict, abc.Iterable, abc.Sequence, abc.Mapping),
    )
}


def generic_parts(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The origin and arguments of a generic type, also of a pydantic model; else the annotation and ()."""
    model = getattr(annotation, "__pydantic_generic_metadata__", None)
    if model and model["origin"]:
        return model["origin"], model["args"]
    origin = get_origin(annotation) or annotation
    return Union if origin is UnionType else origin, get_args(annotation)


def type_name(annotation: Any) -> str:
    """A name such as "list[Shop]" that does not depend on where or how the annotation is spelt."""
    if annotation is None or annotation is NoneType:
        return "None"
    if annotation is ...:
        return "..."
    origin, arguments = generic_parts(annotation)
    if origin is Annotated:
        return type_name(arguments[0])
    if origin is Union:
        return " | ".join(sorted(set(map(type_name, arguments)), key=lambda name: (name == "None", name)))
    if origin is Literal:
        values = (f"{type(one).__name__}.{one.name}" if isinstance(one, Enum) else repr(one) for one in arguments)
        return f"Literal[{', '.join(sorted(values))}]"
    name = str(getattr(origin, "__name__", None) or getattr(origin, "__forward_arg__", origin))
    return f"{name}[{', '.join(map(type_name, arguments))}]" if arguments else name


def annotation_named(name: str, today: Any) -> Any:
    """The annotation that `type_name` gave this name, built of standard types and those that `today` mentions.

    Any other class is stood in for by a new one, which matches nothing.
    """
    try:
        return _build(ast.parse(name, mode="eval").body, _STANDARD | dict(_mentioned(today)))
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError):
        return type("Unknown", (), {})


def parameter_types(signature: str) -> dict[str, str]:
    """The name of each parameter's type in a job's signature, such as "(a: int, b: str)"."""
    try:
        found = ast.walk(ast.parse(f"def job{signature}: ..."))
    except (SyntaxError, ValueError):
        return {}
    return {one.arg: ast.unparse(one.annotation) for one in found if isinstance(one, ast.arg) and one.annotation}


def _mentioned(annotation: Any) -> Iterator[tuple[str, Any]]:
    origin, arguments = generic_parts(annotation)
    if origin is Literal:
        arguments = tuple(type(one) for one in arguments if isinstance(one, Enum))
    elif origin is Annotated:
        arguments = arguments[:1]
    elif hasattr(origin, "__name__"):
        yield origin.__name__, origin
    for argument in arguments:
        yield from _mentioned(argument)


def _build(node: ast.expr, known: dict[str, Any]) -> Any:
    match node:
        case ast.Name(name):
            return known[name] if name in known else type(name, (), {})
        case ast.BinOp(left, ast.BitOr(), right):
            return Union[_build(left, known), _build(right, known)]  # noqa: UP007
        case ast.Tuple(items):
            return tuple(_build(item, known) for item in items)
        case ast.Subscript(origin, arguments):
            generic = _build(origin, known)
            return generic[_build(arguments, known)] if generic in known.values() else generic
        case ast.Attribute(ast.Name(name), member) if isinstance(known[name], EnumType):
            return known[name][member]
    return ast.literal_eval(node)
