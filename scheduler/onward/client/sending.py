"""Storing the runs that flows and jobs submit."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from onward.client.client import Client
from onward.client.run import Run
from onward.client.spool import Spool
from onward.coordinator.state import RUN_INPUT
from onward.errors import InputError, KeyConflictError, NotFoundError, OnwardError
from onward.flows.plan import Plan
from onward.flows.submit_options import NO_OPTIONS, Options
from onward.ledger import runs, server
from onward.ledger.submission import Submission, run_for_key, store_without_options
from onward.values.codec import canonical_digest
from onward.values.faults import equal
from onward.values.json_text import parse

RUNS_A_CALL = 500
BYTES_A_CALL = 4 << 20


class Sender:
    """Stores runs, and gives their handles."""

    def __init__(self, client: Client) -> None:
        self._client, self._runtime = client, client.runtime
        self.catalog = client.runtime.catalog
        self._server_checked = False
        self.trace: Callable[[], Mapping[str, str]] | None = None
        """Gives the headers that tie a run to the request that submits it."""

    def _submission(self, plan: Plan, inputs: Sequence[tuple[bytes, str | None]], options: Options) -> Submission:
        return Submission(self._runtime.ledger, plan, inputs, options, self.trace() if self.trace else None)

    def _store(self, submission: Submission) -> list[str]:
        if not self._server_checked:
            server.check_server(self._runtime.ledger)
            self._server_checked = True
        try:
            return submission.send()
        except KeyConflictError:
            if len(submission.inputs) == 1 and (same := self._same_run(submission.plan, *submission.inputs[0])):
                return [same]
            raise

    def _same_run(self, plan: Plan, data: bytes, key: str | None) -> str | None:
        """The key's run, if its input differs from `data` only in spelling, such as a default left out."""
        ledger, graph = self._runtime.ledger, self._runtime.catalog.graphs.get(plan.name)
        run_id = run_for_key(ledger, plan.name, key or "")
        decode = graph.input_codec.decode if graph else parse
        try:
            if not run_id:
                return None
            stored = runs.read_run(ledger, run_id).value(RUN_INPUT)
            return run_id if equal(decode(stored), decode(data)) else None
        except (NotFoundError, InputError):
            return None

    def send(self, plan: Plan, data: bytes, options: Options) -> Run[Any]:
        """Store one run."""
        ledger = self._runtime.ledger
        if options is NO_OPTIONS and self._server_checked and not self.trace and ledger.replicas.are_absent():
            return self._handle(store_without_options(ledger, plan, data))
        return self._handle(self._store(self._submission(plan, ((data, options.key),), options))[0])

    def _handle(self, run_id: str) -> Run[Any]:
        return Run(self._client, run_id, self._client.waiting.ahead.note(run_id))

    async def asend(self, plan: Plan, data: bytes, options: Options) -> Run[Any]:
        """Store one run without blocking the event loop."""
        submission = self._submission(plan, ((data, options.key),), options)
        if self._server_checked:
            ledger, waiting = self._runtime.ledger, self._client.waiting
            if ledger.replicas.are_absent():
                replies = await waiting.batchers.call(ledger.link, submission.commands)
            else:
                replies = await waiting.confirming.call(ledger.link, submission.commands, ledger.replicas)
            if replies[0] == []:
                return Run(self._client, submission.accept(replies)[0])
        return Run(self._client, (await asyncio.to_thread(self._store, submission))[0])

    def send_many(self, plan: Plan, inputs: Iterable[tuple[bytes, str | None]], options: Options) -> list[Run[Any]]:
        """Store a run for each input and key, once all of them have come."""
        with closing(Spool()) as spool:
            spool.fill(inputs)
            return self._send_spooled(plan, spool, options)

    def _send_spooled(self, plan: Plan, inputs: Spool, options: Options) -> list[Run[Any]]:
        firsts = _first_of_each_key(inputs)
        distinct = sorted(set(firsts))
        ids: dict[int, str] = {}
        for batch in _batches(distinct, inputs):
            try:
                stored = self._store(self._submission(plan, [inputs[index] for index in batch], options))
            except OnwardError as error:
                raise type(error)(
                    f"{error} (the first {batch[0]} inputs were submitted; with key=, submitting all again is safe)"
                ) from None
            ids.update(zip(batch, stored, strict=True))
        return [self._handle(ids[first]) for first in firsts]


def _first_of_each_key(inputs: Spool) -> list[int]:
    """For each input, the position of the first one with its key."""
    seen: dict[str, int] = {}
    firsts = []
    for index, key in enumerate(inputs.keys):
        first = index if key is None else seen.setdefault(key, index)
        if first != index and canonical_digest(inputs[first][0]) != canonical_digest(inputs[index][0]):
            raise KeyConflictError(f"inputs {first} and {index} differ and have the key {key!r}; nothing was submitted")
        firsts.append(first)
    return firsts


def _batches(positions: list[int], inputs: Spool) -> list[list[int]]:
    batches: list[list[int]] = []
    size = BYTES_A_CALL
    for index in positions:
        if size >= BYTES_A_CALL or len(batches[-1]) == RUNS_A_CALL:
            batches.append([])
            size = 0
        batches[-1].append(index)
        size += inputs.size(index)
    return batches
