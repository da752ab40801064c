"""Calls to Redis from async code: whatever a loop asks for at the same time goes in one round trip."""

import asyncio
import weakref
from collections.abc import Sequence
from typing import Any

from onward.ledger.link import Command, Link
from onward.ledger.replication import Replicas

MAX_BATCH = 500


class Batcher:
    """One for each event loop. It uses the same link as sync calls, in a thread where a call could block."""

    def __init__(self, link: Link, replicas: Replicas | None) -> None:
        self._link, self._replicas = link, replicas
        self._waiting: list[tuple[Sequence[Command], asyncio.Future[list[Any]]]] = []
        self._sender: asyncio.Task[None] | None = None

    async def call(self, commands: Sequence[Command]) -> list[Any]:
        """The replies to some commands."""
        loop = asyncio.get_running_loop()
        replies: asyncio.Future[list[Any]] = loop.create_future()
        self._waiting.append((commands, replies))
        if self._sender is None:
            self._sender = loop.create_task(self._send())
        return await replies

    async def _round_trip(self, commands: Sequence[Command]) -> list[Any]:
        if self._replicas:
            return await asyncio.to_thread(self._replicas.confirm, commands, keep_errors=True)
        link = self._link
        return await link.try_on_loop(commands) or await asyncio.to_thread(link.call_many, commands, keep_errors=True)

    async def _send(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
                commands = [command for own, _ in batch for command in own]
                try:
                    replies = iter(await self._round_trip(commands))
                except Exception as error:
                    # Those behind would only wait for the same failure.
                    batch, self._waiting = batch + self._waiting, []
                    for _, future in batch:
                        _resolve(future, error)
                    continue
                for own, future in batch:
                    answers = [next(replies) for _ in own]
                    errors = (self._link.translate(one) for one in answers if isinstance(one, Exception))
                    _resolve(future, next(errors, answers))
        finally:
            self._sender = None


def _resolve(future: "asyncio.Future[list[Any]]", outcome: list[Any] | Exception) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class Batchers:
    """Finds the running loop's batcher."""

    def __init__(self) -> None:
        self._by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Batcher] = weakref.WeakKeyDictionary()

    async def call(self, link: Link, commands: Sequence[Command], replicas: Replicas | None = None) -> list[Any]:
        """The replies to some commands, which `replicas` must have confirmed."""
        loop = asyncio.get_running_loop()
        batcher = self._by_loop.get(loop) or self._by_loop.setdefault(loop, Batcher(link, replicas))
        return await batcher.call(commands)
