"""Calls to Redis, from any thread and after any fork, with Redis's failures turned into Onward's errors."""

import asyncio
import os
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import redis
from hiredis import pack_command
from redis.exceptions import AuthenticationError, NoPermissionError, OutOfMemoryError, ReadOnlyError

from onward.errors import ConfigError, OnwardError, RedisFullError, UnavailableError
from onward.ledger.address import Address
from onward.ledger.constants import Reply
from onward.ledger.library import Library

Command: TypeAlias = tuple[Any, ...]
Prepare: TypeAlias = Callable[["Link"], None]
"""Called, with a link of its own, before the first command and when the stored format is not ours."""

EVICTED = (
    "has evicted keys, so runs may be lost and submits are refused; "
    "set its maxmemory-policy to noeviction, then run `onward doctor --resume-submits`"
)
TIMEOUT = 3.0
LOCK_POLL = 0.002
FEW_COMMANDS = 8
SOCKET_BUFFER = 16384  # so much can be sent without blocking, whatever the server is doing
_PASSING_REPLIES = ("BUSY", "MASTERDOWN", "MISCONF", "NOREPLICAS", "UNBLOCKED", "Link with MASTER", Reply.LOCKED)
_links: "weakref.WeakSet[Link]" = weakref.WeakSet()


class Link:
    """Every command that Onward sends is safe to send twice, so a broken connection is retried once."""

    def __init__(
        self, address: Address, library: Library, *, prepare: "Prepare | None" = None, timeout: float = TIMEOUT
    ) -> None:
        self.address = address
        self.library = library
        self.pool = address.pool(timeout)
        self._prepare, self._prepared = prepare, prepare is None
        # redis-py's client and pool take longer per command than the round trip does.
        self._idle: list[Any] = []
        _links.add(self)

    def call(self, command: Command) -> Any:
        """The reply to one command."""
        try:
            connection = self._idle.pop()
        except IndexError:
            return self.call_many((command,))[0]
        # The usual case, kept short for speed. redis-py closes a connection whose round trip was interrupted.
        try:
            connection.send_packed_command((pack_command(command),), False)
            reply = connection.read_response()
        except redis.TimeoutError as error:
            self.close()  # where one connection died silently, the idle ones did too
            raise self.translate(error) from None
        except redis.RedisError as error:
            if not _may_be_resent(error):
                self._idle.append(connection)
                raise self.translate(error) from None
            if _is_locked(error):
                self._idle.append(connection)
            else:
                connection.disconnect()
            return self.call_many((command,))[0]
        self._idle.append(connection)
        return reply

    def call_many(self, commands: Sequence[Command], *, keep_errors: bool = False) -> list[Any]:
        """The replies to several commands, in one round trip."""
        packed = [b"".join(map(pack_command, commands))]
        if not self._prepared:
            self._bring_up_to_date()
        try:
            try:
                return self._call_ledger(packed, len(commands), keep_errors)
            except redis.RedisError as error:
                if not _may_be_resent(error) or _is_locked(error):
                    raise
                self.close()
                if str(error).startswith(Reply.WRONG_FORMAT):
                    self._bring_up_to_date()
                return self._call_ledger(packed, len(commands), keep_errors)
        except (redis.RedisError, OSError) as error:
            if isinstance(error, redis.TimeoutError):
                self.close()
            raise self.translate(error) from None

    def _bring_up_to_date(self) -> None:
        if self._prepare:
            self._prepare(own := Link(self.address, self.library))
            self._idle += own._idle
        self._prepared = True

    def _call_ledger(self, packed: list[bytes], count: int, keep_errors: bool) -> list[Any]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.connection()
        try:
            replies, failure = _round_trip(connection, packed, count)
            if failure and str(failure).startswith("Function not found"):
                load: Command = ("FUNCTION", "LOAD", "REPLACE", self.library.source)
                _, failure = _round_trip(connection, [pack_command(load)], 1)
                if failure:
                    raise failure
                replies, failure = _round_trip(connection, packed, count)
            patience = time.monotonic() + TIMEOUT
            while failure and _is_locked(failure) and time.monotonic() < patience:
                time.sleep(LOCK_POLL)
                replies, failure = _round_trip(connection, packed, count)
            if failure and (not keep_errors or isinstance(failure, ReadOnlyError)):
                raise failure
        except BaseException:
            connection.disconnect()
            raise
        self._idle.append(connection)
        return replies

    async def try_on_loop(self, commands: Sequence[Command]) -> list[Any] | None:
        """The replies to a few small commands without a thread, or `None` if the caller must use `call_many`."""
        packed = b"".join(map(pack_command, commands)) if len(commands) <= FEW_COMMANDS else None
        sentinels = self.address.sentinels
        if not packed or len(packed) > SOCKET_BUFFER or (sentinels and sentinels.is_due()):
            return None
        try:
            connection = self._idle.pop()
        except IndexError:
            return None
        try:
            connection.send_packed_command((packed,), False)
            await _readable(connection._sock.fileno())  # redis-py has no public way to its socket
            replies = [connection.read_response() for _ in commands]
        except BaseException as error:
            connection.disconnect()
            if isinstance(error, TimeoutError | redis.TimeoutError):
                self.close()
                raise self.translate(error) from None
            if isinstance(error, redis.RedisError):
                return None
            raise
        self._idle.append(connection)
        return replies

    def connection(self) -> Any:
        """A connection of the caller's own, not yet open."""
        return self.pool.connection_class(**self.pool.connection_kwargs)

    def close(self) -> None:
        """Drop the idle connections."""
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()

    def translate(self, error: Exception) -> Exception:
        """Onward's error for one of redis-py's."""
        where, text = f"Redis at {self.address.label}", str(error)
        if isinstance(error, OutOfMemoryError) or text.startswith("OOM"):
            return RedisFullError(f"{where} is full (maxmemory) and took nothing; free or add memory")
        if isinstance(error, AuthenticationError):
            return ConfigError(f"{where} refused the user name or password in the URL")
        if isinstance(error, NoPermissionError) or "NOPERM" in text or "ACL failure" in text:
            return ConfigError(f"{where} denies this user something that Onward needs: {text.partition(' script:')[0]}")
        if text.startswith(Reply.WRONG_FORMAT):
            return ConfigError(f"{where} holds format {text.split()[1]}, from a newer Onward; upgrade this one")
        if text.startswith(Reply.EVICTED):
            return ConfigError(f"{where} {EVICTED}")
        if text.startswith("unknown command"):
            return ConfigError(f"{where} has no {text.split()[2]} command; Onward needs Redis 7 or later, or Valkey")
        passing = isinstance(error, ReadOnlyError) or text.startswith(_PASSING_REPLIES)
        if isinstance(error, redis.ResponseError) and not passing:
            return OnwardError(f"{where} answered: {text}")
        return UnavailableError(f"{where} is not available: {text or type(error).__name__}")


def _is_locked(error: Exception) -> bool:
    return str(error).startswith(Reply.LOCKED)


def _may_be_resent(error: redis.RedisError) -> bool:
    """Any other error, such as one in a script, is the answer, and a second try would hide it."""
    refused = str(error).startswith((Reply.LOCKED, Reply.WRONG_FORMAT, "Function not found"))
    return refused or isinstance(error, redis.ConnectionError | ReadOnlyError)


def _round_trip(connection: Any, packed: list[bytes], count: int) -> tuple[list[Any], Exception | None]:
    connection.send_packed_command(packed, check_health=False)
    replies: list[Any] = []
    failure = None
    for _ in range(count):
        try:
            replies.append(connection.read_response())
        except redis.ResponseError as error:
            replies.append(error)
            failure = failure or error
    return replies, failure


async def _readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    woken: asyncio.Future[bool] = loop.create_future()

    def wake(has_data: bool) -> None:
        if not woken.done():
            woken.set_result(has_data)

    loop.add_reader(descriptor, wake, True)
    timer = loop.call_later(TIMEOUT, wake, False)
    try:
        if not await woken:
            raise TimeoutError("no answer in time")
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)


def _forget_connections() -> None:
    for link in _links:
        link._idle = []


os.register_at_fork(after_in_child=_forget_connections)
