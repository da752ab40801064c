"""Stopping between two pieces of work, not in the middle of one."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def noting_stops() -> Iterator[list[int]]:
    """Inside, Ctrl-C, SIGTERM and a closed terminal are only added to the list."""
    received: list[int] = []
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        stops.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in stops}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
