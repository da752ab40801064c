"""What a known exception can mean."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from onward.statuses import Kind


class Effect(Enum):
    """Whether the request that failed can have changed anything. It says nothing of the requests before it."""

    NONE = auto()
    POSSIBLE = auto()
    # Libraries use one class for refused and for dropped connections, so the error inside must tell.
    UNSTATED = auto()


class Sign(NamedTuple):
    """What a known exception means."""

    kind: Kind
    effect: Effect


UNSENT = Sign(Kind.TRANSIENT, Effect.NONE)
UNSENT_IN_TIME = Sign(Kind.TIMEOUT, Effect.NONE)
REJECTED = Sign(Kind.FINAL, Effect.NONE)
CONNECTION = Sign(Kind.TRANSIENT, Effect.UNSTATED)
PASSING = Sign(Kind.TRANSIENT, Effect.POSSIBLE)
TIMEOUT = Sign(Kind.TIMEOUT, Effect.POSSIBLE)
EXHAUSTED = Sign(Kind.RESOURCE, Effect.POSSIBLE)
FINAL = Sign(Kind.FINAL, Effect.POSSIBLE)


def table(groups: Mapping[Sign, str]) -> dict[str, Sign]:
    """The sign of each name, from the names of each sign with spaces between them."""
    return {name: sign for sign, names in groups.items() for name in names.split()}
