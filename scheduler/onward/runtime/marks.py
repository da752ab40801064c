"""Marking the processes that attempts start, and finding and killing them by their marks.

A mark is a value of RLIMIT_LOCKS, which Linux does not enforce. Unlike a parent, a process group or the environment,
it stays with a process and its descendants whatever they do, so nothing escapes and no stranger is hit.

    hard limit    the worker's random family, plus the id of the pool process
    soft limit    the attempt's number in that process, `UNKNOWN` or `LEFT`

Run as a script, this file is the reaper, which outlives a killed worker. So it imports only the standard library.
"""

import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

UNKNOWN = 0  # some attempt started it, in a way that does not show which
LEFT = 1  # no running attempt needs it: one that succeeded has left it behind

_RLIMIT_LOCKS = 10
_PIDS = 1 << 22  # no process id on Linux is larger
_EXIT_PATIENCE = 1.0

Mark = tuple[int, int]


def new_family() -> int:
    """The part of the marks that a worker's processes share. Zero where processes cannot be marked."""
    if sys.platform != "linux":
        return 0
    ceiling = resource.getrlimit(_RLIMIT_LOCKS)[1]
    families = (1 << 62 if ceiling == resource.RLIM_INFINITY else ceiling) // _PIDS // 2
    return (families + int.from_bytes(os.urandom(8)) % families) * _PIDS if families >> 16 else 0


def swap(mark: Mark, pid: int = 0) -> Mark:
    """Give a process a mark, by default this one, and return the one that it had."""
    return resource.prlimit(pid, _RLIMIT_LOCKS, mark)


def kill(mark: Mark) -> None:
    """Kill what one attempt has started."""
    _kill(lambda _, found: found == mark)


def leave(mark: Mark) -> None:
    """Let what one attempt has started outlive it."""
    seen: set[int] = set()
    while new := _find(lambda _, found: found == mark) - seen:
        seen |= new
        for pid in new:
            with suppress(OSError):
                swap((LEFT, mark[1]), pid)


def kill_family(family: int, parent: int | None = None) -> None:
    """Kill what the attempts of a pool process have started, or those of all of a worker's processes.

    A daemon is spared: a process in a group of its own, whose attempt has succeeded.
    """

    def is_ours(pid: int, mark: Mark) -> bool:
        number, started_by = mark[0], mark[1] - family
        if not 0 < started_by < _PIDS or parent not in (None, started_by):
            return False
        return number != LEFT or os.getpgid(pid) == started_by

    if family:
        _kill(is_ours)


def start_reaper(family: int) -> int:
    """Start a process that kills the family once the descriptor that is returned has been closed."""
    reader, writer = os.pipe()
    command = [sys.executable, "-I", "-S", __file__, str(family)]
    subprocess.run(command, stdin=reader, stdout=subprocess.DEVNULL, cwd="/", start_new_session=True, check=True)
    os.close(reader)
    return writer


def _kill(matches: Callable[[int, Mark], bool]) -> None:
    # All are stopped first, so that none forks unseen and no shell goes on to its next command.
    doomed: set[int] = set()
    try:
        while new := _find(matches) - doomed:
            doomed |= new
            _send(new, signal.SIGSTOP)
    finally:
        _send(doomed, signal.SIGKILL)
    give_up = time.monotonic() + _EXIT_PATIENCE
    while (doomed := set(filter(is_running, doomed))) and time.monotonic() < give_up:
        time.sleep(0.001)


def _send(pids: set[int], signum: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signum)


def _find(matches: Callable[[int, Mark], bool]) -> set[int]:
    found = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if (mark := _mark_of(pid)) and matches(pid, mark):
                found.add(pid)
    return found - {os.getpid()}


def _mark_of(pid: int) -> Mark | None:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)
    except PermissionError:
        if os.geteuid():
            return None
    # In a container, root may kill another user's process but may not ask for its limits.
    limits = Path(f"/proc/{pid}/limits").read_text().partition("Max file locks")[2].split()[:2]
    return (int(limits[0]), int(limits[1])) if limits and all(map(str.isdigit, limits)) else None


def is_running(pid: int) -> bool:
    """False once the process has exited, even if nobody has reaped it."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in (b"Z", b"X")
    except OSError:
        return False


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a supervisor may send it to every process, before its SIGKILL
    if not os.fork():
        os.close(2)
        os.read(0, 1)
        kill_family(int(sys.argv[1]))
    os._exit(0)
