"""What importing an app has left open that a fork would break: connections would be shared, and threads lost."""

import fcntl
import gc
import os
import socket
import stat
import sys
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from onward.runtime.app_runtime import AppRuntime

_RESTARTED_AFTER_FORK = ("Otel", "sentry")  # how the names of such threads begin


@dataclass(frozen=True)
class Leftovers:
    """The threads by their names, and the descriptors with what each refers to."""

    threads: list[str]
    descriptors: dict[int, os.stat_result]

    def __bool__(self) -> bool:
        return bool(self.threads or self.descriptors)

    @classmethod
    def find(cls, runtime: AppRuntime) -> "Leftovers":
        """Close what will be opened again when it is needed, and give the rest."""
        runtime.ledger.link.close()
        _empty_pools()
        gc.collect()
        found = open_descriptors()
        ends = Counter(status.st_ino for status in found.values() if stat.S_ISFIFO(status.st_mode))
        threads = [thread.name for thread in threading.enumerate() if thread is not threading.current_thread()]
        return cls(
            [name for name in threads if not name.startswith(_RESTARTED_AFTER_FORK)],
            {one: status for one, status in found.items() if one > 2 and not _can_share(one, status, ends)},
        )

    def disconnect(self) -> None:
        """In a forked process: make each connection look closed by its peer, and open each file anew.

        A client that can reconnect then does, and any other fails instead of reading another process's answers.
        """
        for descriptor, status in self.descriptors.items():
            with suppress(OSError):
                if os.path.samestat(status, os.fstat(descriptor)):
                    replacement = _replacement(descriptor, status)
                    os.dup2(replacement, descriptor, inheritable=False)
                    os.close(replacement)


def open_descriptors() -> dict[int, os.stat_result]:
    """This process's, with what each refers to."""
    found = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            found[descriptor] = os.fstat(descriptor)
    return found


def _can_share(descriptor: int, status: os.stat_result, pipe_ends: Counter[int]) -> bool:
    mode = status.st_mode
    if stat.S_ISSOCK(mode):
        blocks = os.get_blocking(descriptor)
        with socket.socket(fileno=os.dup(descriptor)) as one:
            os.set_blocking(descriptor, blocks)  # a default timeout has just changed it
            return one.type == socket.SOCK_DGRAM or bool(one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    if os.get_inheritable(descriptor) or stat.S_ISCHR(mode) or stat.S_ISDIR(mode):
        return True  # whoever started the worker passed it on, or it has no position
    if stat.S_ISFIFO(mode):
        return pipe_ends[status.st_ino] > 1  # with both ends, it is there to be shared, as in a multiprocessing.Queue
    is_log = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    return stat.S_ISREG(mode) and (is_log or not status.st_nlink)  # shared memory has no name


def _replacement(descriptor: int, status: os.stat_result) -> int:
    if stat.S_ISREG(status.st_mode):
        again = os.open(f"/proc/self/fd/{descriptor}", fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~os.O_NOFOLLOW)
        os.lseek(again, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        return again
    if not stat.S_IFMT(status.st_mode):
        return os.dup(descriptor)  # an epoll or an eventfd, whose library would not expect it to fail
    ours, theirs = socket.socketpair()
    theirs.close()
    return ours.detach()


def _empty_pools() -> None:
    """These open connections as they need them, so their apps can still be forked, which is quicker than an import."""
    if "django.db" in sys.modules and sys.modules["django.conf"].settings.configured:
        sys.modules["django.db"].connections.close_all()
    engine: Any = getattr(sys.modules.get("sqlalchemy.engine"), "Engine", ())
    pool: Any = getattr(sys.modules.get("redis"), "ConnectionPool", ())
    for one in [one for one in gc.get_objects() if issubclass(type(one), (pool, engine))]:
        if isinstance(one, pool):
            one.disconnect(inuse_connections=False)
        elif not one.dialect.is_async and (one.name != "sqlite" or os.path.isfile(one.url.database or "")):
            one.dispose()
