"""Dropping Django's stale database connections around each attempt, as Django does around each request.

A connection belongs to a thread, so each thread that runs the ORM for an attempt drops its own.
"""

import logging
import sys
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

logger = logging.getLogger("onward")


def in_use() -> bool:
    """Whether the app has imported Django's ORM. Onward never does."""
    return "django.db" in sys.modules


@contextmanager
def fresh_connections(*, in_this_thread: bool) -> Iterator[None]:
    """Around a handler. An event loop's thread has no connections, since Django refuses queries there."""
    _drop_everywhere(in_this_thread)
    try:
        yield
    finally:
        _drop_everywhere(in_this_thread)


class LoopThreads(ThreadPoolExecutor):
    """The event loop's default executor, in which `asyncio.to_thread` may run the ORM."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        def call() -> Any:
            _drop_stale()
            try:
                return fn(*args, **kwargs)
            finally:
                _drop_stale()

        return super().submit(call) if in_use() else super().submit(fn, *args, **kwargs)


def _drop_everywhere(in_this_thread: bool) -> None:
    if in_this_thread:
        _drop_stale()
    # The ORM's async methods share this one thread. It works in order, so nobody needs to wait for the drop.
    with suppress(KeyError, AttributeError):  # another thread is still importing it
        sys.modules["asgiref.sync"].SyncToAsync.single_thread_executor.submit(_drop_stale, shared=True)


def _drop_stale(*, shared: bool = False) -> None:
    connections = getattr(sys.modules["django.db"], "connections", None)
    if connections is None or not sys.modules["django.conf"].settings.configured:
        return
    for connection in connections.all(initialized_only=not shared):
        try:
            if not (shared and _open_iterators(connection)):
                connection.close_if_unusable_or_obsolete()
        except Exception as error:  # it must not replace the handler's own result
            logger.warning("Django's connection %r could not be closed: %s", connection.alias, type(error).__name__)


def _open_iterators(connection: Any) -> "weakref.WeakSet[Any]":
    """The cursors of `aiterator()`, which another attempt keeps open between its turns in the shared thread."""
    if not hasattr(connection, "onward_cursors"):
        cursors = connection.onward_cursors = weakref.WeakSet[Any]()
        make_cursor = connection.chunked_cursor

        def chunked_cursor() -> Any:
            cursors.add(cursor := make_cursor())
            return cursor

        connection.chunked_cursor = chunked_cursor
    return connection.onward_cursors  # type: ignore[no-any-return]
