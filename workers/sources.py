"""Stand-ins for remote sources, which a run's input can slow down, break or hang."""

import asyncio
from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, Field

from onward import GapError, context

T = TypeVar("T")


class Trouble(BaseModel):
    """The steps whose sources are down or hang, and the seconds that every source takes."""

    down: list[str] = []
    hanging: list[str] = []
    latency: float = Field(default=0, ge=0, le=60)


async def look_up(table: Mapping[str, T], key: str, trouble: Trouble) -> T:
    """Ask the running step's source."""
    source = context().step
    await asyncio.sleep(trouble.latency)
    if source in trouble.down:
        raise ConnectionRefusedError(f"the {source} service is down")
    if source in trouble.hanging:
        await asyncio.Event().wait()
    if key not in table:
        raise GapError(f"the {source} service does not know {key!r}")
    return table[key]
