"""A supervisor's stored record of its rounds. It outlives crashes and replays, and holds no secret."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from onward.agents.messages import Dispatch, Refusal, Result
from onward.client.report import Report, moment, snapshot_of
from onward.errors import NotFoundError
from onward.flows.resuming import Journal
from onward.ledger import runs
from onward.ledger.journals import read_journal
from onward.statuses import COMPLETED


class Progress(BaseModel):
    """What becomes of a dispatch after its round."""

    outdated: bool = False  # an input has changed since, so its result is of no use
    kept: bool = False  # it is not run again: it was moved past, or wrote on inputs that have changed since
    run_id: str | None = None
    replays: int | None = None  # of its run, when it was last started

    # These are reset by a replay.
    launched: bool = False
    result: Result | None = None
    digest: str | None = None  # of its value


class Order(Progress):
    """A dispatch that was accepted. `basis` has a digest of each input, as it was then."""

    id: str
    dispatch: Dispatch
    basis: dict[str, str]


class RoundRecord(BaseModel):
    """One decision, after the checks. `basis` is a digest of what it was made on."""

    at: float
    basis: str
    reason: str = ""
    stopped: bool = False
    missing: str = ""
    orders: list[Order] = Field(default_factory=list)
    refusals: list[Refusal] = Field(default_factory=list)


class _Entry(BaseModel):
    """What one call of the step added to the log."""

    life: int
    began: float
    rounds: list[RoundRecord] = Field(default_factory=list)
    progress: dict[str, Progress] = Field(default_factory=dict)  # of earlier rounds' orders, by id
    passed: list[str] = Field(default_factory=list)  # run ids, under the key `children.PASSED`


class RoundLog:
    """Every round so far, from the entries of the step's journal. `began` is when the step's present life did."""

    def __init__(self, entries: Iterable[bytes]) -> None:
        self.life, self.began = 0, 0.0
        self.rounds: list[RoundRecord] = []
        self.passed: list[str] = []
        orders: dict[str, Order] = {}
        for entry in map(_Entry.model_validate_json, entries):
            self.life, self.began = entry.life, entry.began
            self.rounds += entry.rounds
            self.passed += entry.passed
            orders |= {order.id: order for one in entry.rounds for order in one.orders}
            for order_id, progress in entry.progress.items():
                for name, value in progress:
                    setattr(orders[order_id], name, value)
        self._stored_orders = [(order, order.model_copy()) for order in orders.values()]
        self._stored_rounds, self._stored_passed = len(self.rounds), len(self.passed)

    def save(self, journal: Journal) -> None:
        """Append what has changed since the log was read. That is done once, as the call ends."""
        entry = _Entry(
            life=self.life,
            began=self.began,
            rounds=self.rounds[self._stored_rounds :],
            progress={order.id: order for order, stored in self._stored_orders if order != stored},
            passed=self.passed[self._stored_passed :],
        )
        journal.append(entry.model_dump_json(exclude_defaults=True).encode())

    @property
    def orders(self) -> Iterator[Order]:
        """The accepted dispatches that are not outdated."""
        return (order for one in self.rounds for order in one.orders if not order.outdated)

    @property
    def spent(self) -> float:
        """Each accepted dispatch is charged its whole budget, once."""
        return sum(order.dispatch.budget for one in self.rounds for order in one.orders)

    def note_passed(self, writers: Collection[str]) -> None:
        """List the writing dispatches that fell short, and after which the decider chose another that writes."""
        writing = [[order for order in one.orders if order.dispatch.role in writers] for one in self.rounds]
        earlier = (order for orders in [orders for orders in writing if orders][:-1] for order in orders)
        failed = (one.run_id for one in earlier if one.run_id and one.result and one.result.status not in COMPLETED)
        self.passed = list(dict.fromkeys((*self.passed, *failed)))

    def renew(self, life: int, now: float) -> None:
        """After a replay the decisions stand, and each dispatch is looked at again."""
        self.life, self.began = life, now
        for one in self.rounds:
            for order in one.orders:
                order.launched, order.result, order.digest = False, None, None


def rounds_of(report: Report[Any], step: str) -> list[dict[str, Any]]:
    """A supervisor's rounds so far as plain JSON, without the workers' code. Empty for any other step.

    A round has `number`, `at`, `reason`, `stopped`, `missing`, `dispatches` and `refusals`. A dispatch has its own
    fields and `id`, `outdated`, `run_id` and `status`; the last two are `None` until its run starts.
    """
    plan = snapshot_of(report).plan.by_name.get(step)
    entries = read_journal(snapshot_of(report).ledger, f"{report.run_id}|{step}") if plan and plan.child_flows else []
    try:
        rounds = RoundLog(entries).rounds
    except ValidationError:
        return []
    return [
        {
            "number": number,
            "at": moment(round(one.at * 1000)).isoformat(),
            **one.model_dump(mode="json", include={"reason", "stopped", "missing", "refusals"}),
            "dispatches": [_described(report, order) for order in one.orders],
        }
        for number, one in enumerate(rounds, 1)
    ]


def _described(report: Report[Any], order: Order) -> dict[str, Any]:
    try:
        status = order.run_id and runs.read_run(snapshot_of(report).ledger, order.run_id).head.status.value
    except NotFoundError:
        status = None
    marks = {"id": order.id, "outdated": order.outdated, "run_id": order.run_id, "status": status}
    return marks | order.dispatch.model_dump(mode="json")
