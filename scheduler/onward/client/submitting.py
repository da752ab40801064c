"""Submitting a flow or a job, with or without options."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypeVar

from onward.client.run import Run
from onward.client.sending import Sender
from onward.errors import InputError
from onward.flows.names import Duration
from onward.flows.submit_options import Key, Options, Priority, Runnable, checked_key

P = ParamSpec("P")
T = TypeVar("T")


class Submittable(Runnable, Generic[P, T]):
    """Submits runs of one flow or job."""

    _sender: Sender

    def options(
        self,
        *,
        key: Key | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        priority: Priority | int | None = None,
    ) -> "Submittable[P, T]":
        """Submit with a key (the same key and input give the same run), later, or ahead of other work."""
        earlier = self._options
        if delay is None and at is None:
            delay, at = earlier.delay or None, earlier.at
        key, priority = earlier.key if key is None else key, earlier.priority if priority is None else priority
        chosen: Submittable[P, T] = Submittable()
        chosen.graph, chosen._sender = self.graph, self._sender
        chosen._options = Options.checked(key, delay, at, priority)
        return chosen

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[T]:
        """Check the input and store a run. Once this returns, the run is accepted."""
        graph = self.graph
        return self._sender.send(graph.plan, graph.encode_call(args, kwargs), self._options)

    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[T]:
        """`submit` for async code."""
        graph = self.graph
        return await self._sender.asend(graph.plan, graph.encode_call(args, kwargs), self._options)

    def submit_many(self, inputs: Iterable[Any], *, key: Callable[[Any], Key] | None = None) -> list[Run[T]]:
        """Submit a run for each input, after checking them all. `key` gives each input its submit key.

        A job with one parameter takes values; with several, mappings or tuples of arguments.
        """
        if self._options.key is not None:
            raise InputError("one key cannot name many runs; use submit_many(inputs, key=function)")
        if key is not None and not callable(key):
            raise InputError(f"key is {key!r:.80}; give a function of the input, as in key=lambda order: order.id")
        if isinstance(inputs, str | bytes | Mapping):
            raise InputError(
                f"submit_many takes a list or a generator, not {type(inputs).__name__}; for one, use submit"
            )
        graph = self.graph

        def encoded() -> Iterator[tuple[bytes, str | None]]:
            for position, value in enumerate(inputs):
                try:
                    yield graph.encode_input(value), checked_key(key(value)) if key else None
                except InputError as error:
                    raise InputError(f"input {position}: {error}; nothing was submitted") from None

        return self._sender.send_many(graph.plan, encoded(), self._options)
