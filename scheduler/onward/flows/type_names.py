"""Short names of annotations, without module paths."""

from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin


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
