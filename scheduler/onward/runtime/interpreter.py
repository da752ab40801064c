"""Making a pool process behave like a Python program of its own, from its start to its exit."""

import atexit
import concurrent.futures.process
import concurrent.futures.thread
import gc
import io
import multiprocessing.process
import os
import sys
import weakref
from contextlib import suppress
from typing import Any, NoReturn

# Their private names are not in the type stubs.
_processes: Any = multiprocessing.process
_thread_pools: Any = concurrent.futures.thread
_process_pools: Any = concurrent.futures.process
_finalize: Any = weakref.finalize

_MAIN_PROCESS = _processes.current_process()


def write_lines_at_once() -> None:
    """A process may be killed at any moment, and what its steps have printed is wanted most then."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def flush_files() -> None:
    """Write what waits in any file's buffer: a fork would write it again, and `os._exit` never."""
    for kind in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
        for file in [one for one in gc.get_objects() if type(one) is kind]:
            with suppress(Exception):
                file.flush()
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def allow_children(name: str) -> None:
    """billiard passes its process off as a daemon of multiprocessing's, which may have no children."""
    _processes._current_process = _MAIN_PROCESS
    _MAIN_PROCESS.name = name
    _MAIN_PROCESS._config.pop("daemon", None)
    _processes._children.clear()
    # Before Python 3.13, a process that a pool's thread has forked tries to join that thread as it exits.
    os.register_at_fork(after_in_child=_thread_pools._threads_queues.clear)


def disown_finalizers() -> None:
    """What was made before the fork, such as a TemporaryDirectory, is for the main process to remove."""
    for finalizer in list(_finalize._registry):
        finalizer.atexit = False


def exit_in_order() -> NoReturn:
    """Exit as Python would, with its atexit handlers, but wait for no thread or process that a step has left."""
    try:
        _process_pools._python_exit()
        _processes._children -= {child for child in _processes._children if not child.daemon}
        atexit._run_exitfuncs()
        flush_files()
    finally:
        os._exit(0)
