"""Finished results that wait in shared memory for their process's next call to the ledger.

If the process crashes, or its next step keeps it from making that call, the main process commits them. A result that
is committed twice is refused the second time.
"""

import ctypes
import time

import msgspec

from onward.ledger.attempts import Settlement

RESULT_SECONDS = 0.008  # with a tick of the main process and its call, a result reaches Redis within 20 ms
_CAPACITY = 1 << 20
_SENDING_SECONDS = 0.05  # how long a call to the ledger is left to deliver what it carries
_STALLED_SECONDS = 0.003  # a child that is still finishing attempts will send their results itself
_LENGTH = 4

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Settlement).decode


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("generation", ctypes.c_int64),  # changes before the data is overwritten
        ("size", ctypes.c_int64),
        ("since", ctypes.c_double),
        ("data", ctypes.c_ubyte * _CAPACITY),
    )

    def settlements(self) -> list[Settlement]:
        generation = self.generation
        data, found, start = bytes(memoryview(self.data)[: self.size]), [], 0
        while start < len(data) and generation == self.generation:
            end = start + _LENGTH + int.from_bytes(data[start : start + _LENGTH])
            found.append(_unpack(data[start + _LENGTH : end]))
            start = end
        return found


class SharedResults(ctypes.Structure):
    """One buffer takes new results while the other's are on their way to the ledger."""

    _fields_ = (("added_at", ctypes.c_double), ("calling_since", ctypes.c_double), ("buffers", _Buffer * 2))

    def version(self) -> tuple[int, ...]:
        """Changes with every result that is added."""
        return tuple(part for buffer in self.buffers for part in (buffer.generation, buffer.size))

    def oldest(self) -> float:
        """Since when a result has been waiting, or 0."""
        return min((buffer.since for buffer in self.buffers if buffer.size), default=0.0)

    def are_late(self, now: float) -> bool:
        """Whether the main process must commit them. It could not be quicker than a call that is under way."""
        is_stalled = self.added_at < now - _STALLED_SECONDS and self.calling_since < now - _SENDING_SECONDS
        return is_stalled and 0 < self.oldest() < now - RESULT_SECONDS

    def read(self) -> list[Settlement]:
        """From the main process: the results that the ledger may not have yet."""
        return [settlement for buffer in self.buffers for settlement in buffer.settlements()]


class ResultWriter:
    """The child's side."""

    def __init__(self, shared: SharedResults) -> None:
        self._shared = shared
        self._open, self._sent = ((buffer, memoryview(buffer.data).cast("B")) for buffer in shared.buffers)

    def add(self, settlement: Settlement) -> float:
        """Gives how long the oldest result has waited. One that does not fit counts as overdue."""
        buffer, data = self._open
        start, now = buffer.size, time.monotonic()
        packed = _pack(settlement) if len(settlement[2]) < _CAPACITY else b""
        end = start + _LENGTH + len(packed)
        if not packed or end > _CAPACITY:
            return float("inf")
        data[start:end] = len(packed).to_bytes(_LENGTH) + packed
        if not start:
            buffer.since = now
        buffer.size, self._shared.added_at = end, now
        return now - buffer.since  # type: ignore[no-any-return]

    def sending(self) -> None:
        """The results so far are about to be sent."""
        if self._open[0].size:
            self._open[0].since = time.monotonic() + _SENDING_SECONDS
            self._open, self._sent = self._sent, self._open

    def delivered(self) -> None:
        """That call was answered."""
        if (buffer := self._sent[0]).size:
            buffer.generation += 1
            buffer.size = 0
