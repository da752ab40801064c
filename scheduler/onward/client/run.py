"""A handle on one run."""

from collections.abc import Generator, Mapping
from typing import Any, Generic, Self, TypeVar

from onward.client import operating
from onward.client.client import Client
from onward.client.report import Report
from onward.conflicts import CONFLICT_PREFIX, rule
from onward.errors import NOTHING
from onward.flows.names import Duration
from onward.ledger import runs
from onward.runtime import decisions

T_co = TypeVar("T_co", covariant=True)


class Run(Generic[T_co]):
    """A run that was accepted. `await run` waits for it, as `wait()` does."""

    __slots__ = ("_client", "_position", "id")

    def __init__(self, client: Client, run_id: str, position: int = -1) -> None:
        self._client = client
        self._position = position  # among the runs that this process has submitted
        self.id = run_id

    def report(self) -> Report[T_co]:
        """How the run stands now."""
        runtime = self._client.runtime
        return Report(runtime, runs.read_run(runtime.ledger, self.id))

    def wait(self, timeout: Duration | None = None, settled: bool = False) -> Report[T_co]:
        """The report once the main path has ended; with `settled`, once compensators and undos have too.

        Raises `TimeoutError` when `timeout` is up. The run goes on.
        """
        waiting = self._client.waiting
        snapshot = waiting.ahead.take(self._position, self.id) or waiting.wait(self.id, timeout, settled)
        return Report(self._client.runtime, snapshot)

    async def await_(self, timeout: Duration | None = None, settled: bool = False) -> Report[T_co]:
        """`wait` for async code."""
        return Report(self._client.runtime, await self._client.waiting.await_(self.id, timeout, settled))

    def __await__(self) -> Generator[Any, None, Report[T_co]]:
        return self.await_().__await__()

    def cancel(self) -> bool:
        """Stop the run and undo its writes. False if it had ended, or was cancelled already."""
        if decisions.cancel(self._client.before_change(), self.id):
            return True
        self.report()  # tells a run that is unknown from one that has ended
        return False

    def replay(
        self,
        *,
        from_step: str | None = None,
        input: object = NOTHING,
        resolve: Mapping[str, object] | None = None,
        by: str | None = None,
    ) -> Self:
        """Run again what failed and what lies downstream, on today's code. A double replay runs once.

        `from_step` also reruns that step, and `input` replaces the run's input. `resolve` says of each
        uncertain write whether it happened: its value, or `NOTHING`.
        """
        operating.replay(
            self._client.before_change(), self.id, operating.ReplayRequest(from_step, input, resolve or {}, by)
        )
        return self

    def would_replay(self, *, from_step: str | None = None) -> list[str]:
        """The steps that `replay` would run again. Changes nothing."""
        return operating.replay(self._client.before_change(), self.id, operating.ReplayRequest(from_step, dry_run=True))

    def signal(self, name: str, value: object = None, *, by: str | None = None) -> bool:
        """Deliver a signal's value, or under "conflict:CLAIM" a ruling. False if one had counted already."""
        if name.startswith(CONFLICT_PREFIX):
            return rule(self._client.before_change(), self.id, name, value, operating.operator(by))
        return operating.signal(self._client.before_change(), self.id, name, value, by)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Run({self.id!r})"


def find_run(client: Client, run_id: str) -> Run[Any]:
    """The handle of a run, whose values are read with the app's own types."""
    client.runtime.catalog.import_modules()
    return Run(client, run_id)
