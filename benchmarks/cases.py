"""The race's cases: their shapes, sizes and right answers, the same for every contender."""

from dataclasses import dataclass
from typing import Literal

CHAIN_LENGTH = 5
WAIT_SECONDS = 0.05


@dataclass(frozen=True)
class Case:
    """Runs of one shape, each of which starts from a number of its own.

    A job or a link of a chain adds one. A fan-out doubles each of `width` consecutive numbers and sums them.
    """

    name: str
    title: str
    shape: Literal["job", "chain", "fan-out"]
    runs: int
    width: int = 0
    waits: bool = False
    """Each job or branch first sleeps for `WAIT_SECONDS`."""
    idle: bool = False
    """Each run has the workers to itself, and its latency is measured instead of throughput."""

    @property
    def steps(self) -> int:
        """The steps that count in one run. A library's own extra messages do not."""
        return {"job": 1, "chain": CHAIN_LENGTH, "fan-out": self.width + 1}[self.shape]

    @property
    def unit(self) -> str:
        """The unit of this case's figures."""
        return "ms" if self.idle else "steps/s"

    def items(self, number: int) -> list[int]:
        """The inputs of a fan-out's branches."""
        return list(range(number, number + self.width))

    def expected(self, number: int) -> int:
        """The right result of the run that starts from `number`."""
        return 2 * sum(self.items(number)) if self.shape == "fan-out" else number + self.steps


CASES = {
    case.name: case
    for case in (
        Case("jobs", "5,000 single jobs", "job", 5000),
        Case("chains", "1,000 chains of 5", "chain", 1000),
        Case("joins", "1,000 runs of 3 branches and a join", "fan-out", 1000, width=3),
        Case("wide", "One run of 5,000 branches", "fan-out", 1, width=5000),
        Case("chain-latency", "Idle latency, chain of 5", "chain", 60, idle=True),
        Case("join-latency", "Idle latency, 3 branches and a join", "fan-out", 60, width=3, idle=True),
        Case("waiting-jobs", "4,000 jobs that wait 50 ms", "job", 4000, waits=True),
        Case("waiting-wide", "20 runs of 100 branches that wait 50 ms", "fan-out", 20, width=100, waits=True),
    )
}
