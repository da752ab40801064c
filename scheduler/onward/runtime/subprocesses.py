"""Which attempt has started which process, so that a failed attempt's processes are gone before it is settled.

Python has no hook for the start of a process. So in a pool process, each function that starts one is wrapped, to
give the new process its attempt's mark, and a process group apart from the worker's, whose signals ask for a drain.
The functions that pass work to another thread are wrapped to pass the attempt on.
"""

import fcntl
import functools
import itertools
import multiprocessing.process
import os
import signal
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from onward.errors import OnwardError
from onward.runtime import marks
from onward.runtime.attempt import Attempt
from onward.runtime.slots import INTERRUPT, Slot

TIDY_SECONDS = 0.5
"""How long an interrupted handler has to end its processes in its own way."""

HANDLED = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGINT, INTERRUPT)
"""The signals that a pool process handles, and a process that is forked from it must not."""

_starting = threading.RLock()  # all threads share the mark and the group that a new process inherits
_numbers = itertools.count(marks.LEFT + 1)
_owner: ContextVar["Owner | None"] = ContextVar("onward_owner")
_pid = _hard_limit = 0


class Owner:
    """The processes of one attempt."""

    numbers: tuple[int, ...] = ()  # none until it starts a process
    helpers: tuple[int, ...] = ()  # the ids of those that take requests from this process, so steps may share them
    attempt: Attempt | None = None  # while it runs
    has_failed: bool | None = None  # None while it runs

    def enter(self, attempt: Attempt) -> None:
        """Own what is started from this context."""
        self.attempt = attempt
        _owner.set(self)

    def interrupt(self, grace: float) -> None:
        """The handler may be waiting for its processes where no exception reaches it, so they are killed soon."""
        if numbers := self.numbers:
            self.numbers = (*numbers, next(_numbers))  # for the commands that it tidies up with
            threading.Timer(min(TIDY_SECONDS, grace / 2), _kill, [numbers]).start()

    def end(self, attempt: Attempt) -> bool:
        """Note the attempt's end. If this gives true, call `clean_up` before the attempt is settled."""
        self.has_failed = bool(self.has_failed or attempt.error or attempt.cancelled or attempt.timed_out)
        self.attempt = None
        return bool(self.numbers)

    def clean_up(self, slot: Slot) -> None:
        """Kill the processes of a failed attempt, or let those of a successful one live on."""
        with _starting:  # a thread may be in the middle of a start
            pass
        if self.has_failed and any(map(marks.is_running, self.helpers)):
            slot.retire()  # the app may have kept the helper for later steps, which would all find it dead
        for number in self.numbers:
            (marks.kill if self.has_failed else marks.leave)((number, _hard_limit))


def install(family: int) -> None:
    """From here on, mark every process that this one starts."""
    global _pid, _hard_limit
    if not family:
        return
    _pid, _hard_limit = os.getpid(), family + os.getpid()
    marks.swap((marks.UNKNOWN, _hard_limit))
    # A terminal would stop a command outside its foreground group that touches it, as ffmpeg does.
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        fcntl.ioctl(terminal, termios.TIOCNOTTY)
    modules = [module for module in list(sys.modules.values()) if type(module) is type(os)]
    for holder, name, wrapper in (
        (subprocess.Popen, "__init__", _open_process),
        (os, "posix_spawn", _spawn),
        (os, "posix_spawnp", _spawn),
        (os, "fork", _fork),
        (os, "forkpty", _fork),
        (os, "system", _system),
        (multiprocessing.process.BaseProcess, "start", _start_process),
        (ProcessPoolExecutor, "__init__", _make_executor),
        (ProcessPoolExecutor, "submit", _submit_to_processes),
        (ThreadPoolExecutor, "submit", _submit_to_threads),
        (threading.Thread, "start", _start_thread),
    ):
        original = getattr(holder, name)
        wrapped = _wrapped(original, wrapper)
        # The app may have written `from os import system`.
        for one in [module for module in modules if vars(module).get(name) is original] if holder is os else [holder]:
            setattr(one, name, wrapped)


def _wrapped(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if os.getpid() == _pid else original(*args, **kwargs)

    return call


def _kill(numbers: tuple[int, ...]) -> None:
    for number in numbers:
        marks.kill((number, _hard_limit))


def _current() -> Owner | None:
    return _owner.get(getattr(threading.current_thread(), "onward_owner", None))


def owning_attempt() -> Attempt | None:
    """The running attempt that this thread works for, even if the thread did not inherit its context."""
    owner = _current()
    return owner.attempt if owner and os.getpid() == _pid else None


def _note_helper(pid: int) -> None:
    if (owner := _current()) and owner.attempt:
        owner.helpers = (*filter(marks.is_running, owner.helpers), pid)


def _next_mark() -> marks.Mark:
    owner = _current()
    if owner is None:
        return marks.LEFT, _hard_limit
    # The attempt's end is noted before its numbers are read; this does the reverse, so one sees the other.
    owner.numbers = owner.numbers or (next(_numbers),)
    if owner.has_failed:
        raise OnwardError(
            "this thread or task belongs to an attempt that has failed, so it may start no process; "
            "start what steps share in an @app.on_worker_start hook"
        )
    return owner.numbers[-1] if owner.has_failed is None else marks.LEFT, _hard_limit


@contextmanager
def _marked(mark: marks.Mark) -> Iterator[None]:
    before, group = marks.swap(mark), os.getpgrp()
    try:
        os.setpgid(0, 0)  # a new process that led its own group could not call setsid
        yield
    finally:
        if os.getpid() == _pid:
            marks.swap(before)
            os.setpgid(0, group)


def _spawn(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _starting, _marked(_next_mark()):
        return original(*args, **kwargs)


def _open_process(original: Callable[..., None], process: Any, /, *args: Any, **kwargs: Any) -> None:
    with _starting:
        _spawn(original, process, *args, **kwargs)
        if process.stdin:
            _note_helper(process.pid)


def _fork(original: Callable[[], Any], /) -> Any:
    # Signals are blocked until the handlers are reset: multiprocessing ends its processes with SIGTERM.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
    try:
        return _spawn(original)
    finally:
        if os.getpid() != _pid:
            for signum in HANDLED:
                signal.signal(signum, signal.default_int_handler if signum == signal.SIGINT else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _system(_: object, /, command: str) -> int:
    """The original returns only when the command ends, which would keep other threads from starting any."""
    code = subprocess.Popen(os.fspath(command), shell=True, close_fds=False).wait()
    return -code if code < 0 else code << 8


def _start_process(original: Callable[..., None], process: Any, /) -> None:
    """multiprocessing's fork server and resource tracker serve all attempts, so only the process itself is marked."""
    with _starting:
        mark = _next_mark()
        with _marked((marks.LEFT, _hard_limit)):
            original(process)
        with suppress(OSError):
            marks.swap(mark, process.pid)
        _note_helper(process.pid)


def _make_executor(original: Callable[..., None], executor: Any, /, *args: Any, **kwargs: Any) -> None:
    executor.onward_owner = _current()
    original(executor, *args, **kwargs)


def _submit_to_processes(original: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An executor starts its processes on first use. They belong to whoever made it, such as a start hook."""
    token = _owner.set(getattr(executor, "onward_owner", None))
    try:
        return original(executor, *args, **kwargs)
    finally:
        _owner.reset(token)


def _submit_to_threads(original: Callable[..., Any], executor: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner = _current()

    def call() -> Any:
        threading.current_thread().onward_owner = owner  # type: ignore[attr-defined]
        return fn(*args, **kwargs)

    return original(executor, call)


def _start_thread(original: Callable[..., None], thread: Any, /) -> None:
    thread.onward_owner = _current()
    original(thread)
