"""Deleting ended runs ahead of their retention. Every command here works on a server that is full."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

from onward.ledger.browsing import Index, Position, newest_runs
from onward.ledger.ledger import Ledger

RUNS_A_CALL = 200


@dataclass(frozen=True)
class Purged:
    """How many of the runs that matched were deleted, and how many stay for each reason."""

    deleted: int = 0
    unsettled: int = 0
    with_letters: int = 0
    children: int = 0

    @property
    def seen(self) -> int:
        """All that were looked at."""
        return sum(astuple(self))

    def __add__(self, other: "Purged") -> "Purged":
        return Purged(*map(sum, zip(astuple(self), astuple(other), strict=True)))


def purge_runs(ledger: Ledger, index: Index, until: float, ids: Sequence[str], dry_run: bool) -> Purged:
    """Delete those of some runs that may go."""
    return Purged(*ledger.run("purge", index[0], index[1].value, until, b"1" if dry_run else b"", *ids))


def purge_index(ledger: Ledger, index: Index, since: float, until: float, dry_run: bool) -> Iterator[Purged]:
    """Delete the runs that got a status in a span of time, and give what each call did."""
    before: Position | None = None
    while page := newest_runs(ledger, [index], since, until, before, RUNS_A_CALL):
        yield purge_runs(ledger, index, until, [run_id for _, run_id in page], dry_run)
        before = page[-1]
