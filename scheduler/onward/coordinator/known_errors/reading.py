"""Reading an exception of a library that is not imported: its classes, its attributes and its frames."""

from collections.abc import Iterator
from functools import lru_cache
from traceback import walk_tb
from types import FrameType
from typing import Any, NamedTuple

from onward.coordinator.records import attribute

# Forks that keep the names of the original.
_FORKS = {"httpx2": "httpx", "httpcore2": "httpcore", "valkey": "redis"}


class Ancestry(NamedTuple):
    """An exception's class and its bases."""

    paths: tuple[str, ...]  # "package.Class", nearest first
    packages: frozenset[str]
    names: frozenset[str]


def package_of(module: object) -> str:
    """The top-level package in a module's name."""
    package = str(module).partition(".")[0]
    return _FORKS.get(package, package)


def ancestry_of(error: BaseException) -> Ancestry:
    """The names of what this exception is an instance of."""
    kind: type = type(error)
    return _ancestry(kind)


@lru_cache(maxsize=512)
def _ancestry(kind: type) -> Ancestry:
    bases = [(package_of(base.__module__), base.__name__) for base in kind.__mro__]
    packages, names = map(frozenset, zip(*bases, strict=True))
    return Ancestry(tuple(map(".".join, bases)), packages, names)


def dig(value: Any, *path: str) -> Any:
    """What lies at a path of attributes and keys, or None."""
    for name in path:
        value = dict.get(value, name) if isinstance(value, dict) else attribute(value, name)
    return value


def frames_of(error: BaseException) -> Iterator[tuple[str, str, FrameType]]:
    """The package, function and frame of each call that this exception ended."""
    for frame, _ in walk_tb(attribute(error, "__traceback__")):
        yield package_of(frame.f_globals.get("__name__")), frame.f_code.co_name, frame
