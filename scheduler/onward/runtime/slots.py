"""Shared memory between a worker's main process and one of its children.

A child may hold the GIL for minutes, so the main process never asks it anything: it reads the slot.
"""

import ctypes
import mmap
import os
import signal
import sys
import tempfile
from typing import IO

from onward.runtime.results import SharedResults

INTERRUPT = signal.SIGUSR2
STOP_RING = 8192
STOP_ALL = -1
QUEUES_BYTES = 1 << 18

_Int, _Time = ctypes.c_int64, ctypes.c_double


def unnamed_file() -> IO[bytes]:
    """In memory, where the system has such files. It has no buffer, whose lock a fork could copy while it is held."""
    if sys.platform == "linux":
        return open(os.memfd_create("onward"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


class Slot(ctypes.Structure):
    """Times are on the monotonic clock, which processes share. Zero is none."""

    file: IO[bytes]
    _fields_ = (
        # Written by the child.
        ("pid", _Int),
        ("broken", _Int),  # a start hook failed
        ("retiring", _Int),  # it exits, to be replaced, once its attempts have ended
        ("signalled", _Int),  # it was itself sent SIGTERM or the like
        ("session_count", _Int),
        ("sequence", _Int),  # of the session's last call that was answered
        ("woken_at", _Time),  # when it got a message that it has not yet taken to the ledger
        ("started", _Int),  # the last attempt number that the child has claimed
        ("started_at", _Time),
        ("begun", _Int),  # the last attempt number that the child has begun to run
        ("executing", _Int),  # the attempt number that has the main thread or the event loop now
        ("executing_since", _Time),
        ("side_by_side", _Int),  # attempts on the event loop that have begun
        ("timeout_at", _Time),
        ("kill_at", _Time),
        ("kill_number", _Int),
        ("results", SharedResults),
        # Written by the main process.
        ("number", _Int),
        ("family", _Int),  # of the marks on the processes that attempts start
        ("revoked", _Int),  # attempt numbers up to this one must not be begun
        ("draining", _Int),
        ("listening", _Int),  # somebody receives Celery's events
        ("terminated", _Int),  # the next SIGTERM is meant for the ordinary Celery task that it runs
        ("queues", ctypes.c_char * QUEUES_BYTES),  # the names of those that it serves, each followed by a space
        ("stop_count", _Int),
        ("stops", _Int * STOP_RING),
    )

    @classmethod
    def shared(cls, number: int) -> "Slot":
        """A slot that a child will share."""
        file = unnamed_file()
        file.truncate(ctypes.sizeof(cls))
        slot = cls.in_file(file)
        slot.number = number
        return slot

    @classmethod
    def in_file(cls, file: IO[bytes]) -> "Slot":
        """The slot that a file holds. Unlike other memory, a file outlasts an exec."""
        slot = cls.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(cls)))
        slot.file = file
        return slot

    def current_session(self, worker: str) -> str:
        """The id of the child's session."""
        return f"{worker.partition('@')[0]}.{self.number}.{self.session_count}"

    def retire(self) -> None:
        """Drain this process alone."""
        self.draining = self.retiring = 1

    def add_stop(self, attempt_number: int) -> None:
        """Ask the child to stop an attempt. It looks when it gets `INTERRUPT`."""
        self.stops[self.stop_count % STOP_RING] = attempt_number
        self.stop_count += 1

    def stops_since(self, count: int, end: int) -> list[int]:
        """The attempt numbers that were added between two values of `stop_count`."""
        return [self.stops[position % STOP_RING] for position in range(max(count, end - STOP_RING), end)]
