"""The runs of a chaos run: which are submitted, and how each must end."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from chaos import flows
from onward import Run, RunStatus
from onward.ledger.ledger import patiently

T = TypeVar("T")

EXTRA = 8
# The weight of each flow in the mix. "delayed" is the plain job with a delay, and "cancelled" an approval.
MIX = {
    "plain": 240, "waiting": 100, "delayed": 30, "limited": 20, "chain": 200, "diamond": 150, "spread": 50,
    "saga": 100, "approval": 20, "cancelled": 20, "repair": 30, "family": 20, "overdue": 5, "poison": 0.5,
}  # fmt: skip
_FLOW_OF = {"delayed": "plain", "cancelled": "approval"}


@dataclass(frozen=True)
class Accepted:
    """A run whose submit was acknowledged."""

    kind: str
    n: int
    run: Run[Any]


def expected(kind: str, n: int) -> tuple[RunStatus, int | None]:
    """The status and the number that a run must end with, worked out without its handlers."""
    if kind == "poison" or (kind == "saga" and n % 3 == 0):
        return RunStatus.FAILED, None
    if kind == "cancelled":
        return RunStatus.CANCELLED, None
    if kind == "diamond":
        fell_back, has_gap = n % 5 == 0, n % 7 == 0
        whole = RunStatus.COMPLETED_WITH_DEGRADATION if fell_back else RunStatus.COMPLETED
        return RunStatus.PARTIAL if has_gap else whole, n + (20 if fell_back else 10) + (0 if has_gap else 100)
    if kind == "spread":
        items = range(n * flows.ITEMS + (n % 9 == 0), (n + 1) * flows.ITEMS)
        return RunStatus.PARTIAL if n % 9 == 0 else RunStatus.COMPLETED, 2 * sum(items)
    if kind == "overdue":
        return RunStatus.COMPLETED_WITH_DEGRADATION, n + 4
    if kind == "repair":
        return RunStatus.COMPLETED_WITH_COMPENSATION, n + 6
    added = {"plain": 1, "delayed": 1, "waiting": 2, "limited": 3, "chain": 4, "saga": 5, "family": 11}
    return RunStatus.COMPLETED, n + (EXTRA if kind == "approval" else added[kind])


def insist(call: Callable[[], T]) -> T:
    """Repeat a call while Redis is away, as a careful client would."""
    return patiently(call, lambda _: None)


class Workload:
    """Submits with keys, so that a submit which got no answer can be repeated."""

    def __init__(self, count: int, chance: random.Random) -> None:
        self._kinds = [*MIX, *chance.choices(list(MIX), list(MIX.values()), k=count)][:count]
        chance.shuffle(self._kinds)
        self.accepted: list[Accepted] = []
        self._undecided: list[Accepted] = []

    def submit_until(self, end: int) -> None:
        """Submit the next runs, and approve or cancel those of the wave before, wherever they have got to."""
        self.decide()
        numbers = defaultdict(list)
        for n in range(len(self.accepted), end):
            numbers[self._kinds[n]].append(n)
        for kind, inputs in numbers.items():
            wave = [Accepted(kind, n, run) for n, run in zip(inputs, _submit(kind, inputs), strict=True)]
            self.accepted += wave
            self._undecided += wave if kind in ("approval", "cancelled") else []

    def decide(self) -> None:
        """Approve or cancel the runs that wait for it."""
        while self._undecided:
            one = self._undecided.pop()
            insist(one.run.cancel if one.kind == "cancelled" else partial(one.run.signal, "answer", EXTRA))


def _submit(kind: str, inputs: Sequence[int]) -> list[Run[Any]]:
    flow = getattr(flows, _FLOW_OF.get(kind, kind)).options(delay=0.5 if kind == "delayed" else None)
    return insist(partial(flow.submit_many, inputs, key=str))
