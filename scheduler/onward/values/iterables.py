"""An `Iterable` crosses as a list, so what can be read only once is read before it is stored."""

import functools
import inspect
from collections.abc import Callable, Iterator, MappingView
from io import IOBase
from itertools import islice
from typing import Any

from pydantic import BaseModel

from onward.errors import InputError
from onward.values.faults import parts
from onward.values.json_text import MAX_DEPTH, MAX_ITEMS


def drain(value: Any, depth: int = MAX_DEPTH, seen: frozenset[int] = frozenset()) -> Any:
    """The value with a list for each iterator, range or view in it.

    A model or a dataclass is changed in place, since its owner would otherwise be left with an empty iterator.
    """
    if isinstance(value, Iterator | range | MappingView) and not isinstance(value, IOBase):
        value = list(islice(value, MAX_ITEMS + 1))  # type: ignore[arg-type]
        if len(value) > MAX_ITEMS:
            raise InputError(f"an iterator gave more than {MAX_ITEMS:,} items, and may have no end")
    inside = parts(value)
    if inside is None or depth == 0 or id(value) in seen:
        return value
    seen |= {id(value)}
    changed = {name: new for name, part in inside if (new := drain(part, depth - 1, seen)) is not part}
    if not changed:
        return value
    if isinstance(value, dict):
        value |= changed
    elif isinstance(value, list):
        value[:] = [changed.get(index, item) for index, item in enumerate(value)]
    elif isinstance(value, tuple):
        items = (changed.get(index, item) for index, item in enumerate(value))
        return getattr(type(value), "_make", type(value))(items)
    elif isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
        for name, new in changed.items():
            object.__setattr__(value, str(name), new)
    return value


def draining(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A handler that reads its iterators before it returns, so that their work and errors are the attempt's."""

    async def finish(result: Any) -> Any:
        return drain(await result)

    @functools.wraps(fn)
    def call(**arguments: Any) -> Any:
        result = fn(**arguments)
        return finish(result) if inspect.iscoroutine(result) else drain(result)

    return call
