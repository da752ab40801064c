"""How many steps a process may run, and how large it may grow, before it is replaced."""

import logging
import mmap
import os
import re
import resource
from dataclasses import dataclass

from onward.errors import DefinitionError
from onward.flows.names import whole
from onward.runtime.slots import Slot

logger = logging.getLogger("onward")

MIB = 1 << 20
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([KMG])(?:i?B)?)?", re.IGNORECASE)
_UNITS = {"K": 1 << 10, "M": MIB, "G": 1 << 30}


def size_in_bytes(size: object, what: str) -> int:
    """A size such as "512M" or "2G". A bare number is in MiB."""
    match = _SIZE.fullmatch(str(size))
    if not match or (amount := int(float(match[1]) * _UNITS[(match[2] or "M").upper()])) < MIB:
        raise DefinitionError(f"{what} is {size!r}: give a size of 1M or more, as in 512M or 2G")
    return amount


@dataclass
class Quota:
    """Each process counts in its own copy."""

    max_steps: int | None = None
    max_memory: int | None = None  # in bytes
    started: int = 0

    @classmethod
    def checked(cls, max_steps: int | None, max_memory: int | str | None) -> "Quota | None":
        """From a worker's options, if it has either."""
        if max_steps is None and max_memory is None:
            return None
        return cls(
            None if max_steps is None else whole(max_steps, "max_steps", least=1),
            None if max_memory is None else size_in_bytes(max_memory, "max_memory"),
        )

    def count(self, started: int, slot: Slot) -> None:
        """Note attempts that the ledger has started."""
        self.started += started
        if self.max_steps and self.started >= self.max_steps:
            slot.retire()

    def room(self, room: int, slot: Slot) -> int:
        """How many attempts may start. Every process runs one, or a limit below the app's size would stop all work."""
        if self.max_memory and self.started and not slot.retiring and (used := _resident_bytes()) > self.max_memory:
            logger.info("process %d has grown to %d MiB, and is replaced", os.getpid(), used // MIB)
            slot.retire()
        return min(room, self.max_steps - self.started) if self.max_steps else room


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read(128).split()[1]) * mmap.PAGESIZE
    except FileNotFoundError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS gives the peak, in bytes
