"""A supervisor's stored record of its rounds. It outlives crashes and replays, and holds no secret."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from onward.agents.messages import Dispatch, Refusal, Result
from onward.client.report import Report, moment, snapshot_of
from onward.flows.errors import NotFoundError
from onward.flows.statuses import COMPLETED
from onward.ledger import runs


class Order(BaseModel):
    """A dispatch that was accepted. `basis` has a digest of each input, as it was then."""

    id: str
    dispatch: Dispatch
    basis: dict[str, str]
    outdated: bool = False  # an input has changed since, so its result is of no use
    kept: bool = False  # it is not run again: it was moved past, or wrote on inputs that have changed since
    run_id: str | None = None
    replays: int | None = None  # of its run, when it was last started

    # These are reset by a replay.
    launched: bool = False
    result: Result | None = None
    digest: str | None = None  # of its value


class Round(BaseModel):
    """One decision, after the checks. `basis` is a digest of what it was made on."""

    at: float
    basis: str
    reason: str = ""
    stopped: bool = False
    missing: str = ""
    orders: list[Order] = Field(default_factory=list)
    refusals: list[Refusal] = Field(default_factory=list)


class Minutes(BaseModel):
    """Every round so far. `began` is when the step's present life did."""

    life: int
    began: float
    rounds: list[Round]
    passed: list[str] = Field(default_factory=list)  # run ids, under the key `nesting.PASSED`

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

    def stored(self) -> bytes:
        """The memo."""
        return self.model_dump_json(exclude_defaults=True).encode()


def rounds_of(report: Report[Any], step: str) -> list[dict[str, Any]]:
    """A supervisor's rounds so far as plain JSON, without the workers' code. Empty for any other step.

    A round has `number`, `at`, `reason`, `stopped`, `missing`, `dispatches` and `refusals`. A dispatch has its own
    fields and `id`, `outdated`, `run_id` and `status`; the last two are `None` until its run starts.
    """
    plan = snapshot_of(report).plan.by_name.get(step)
    memo = runs.read_memo(snapshot_of(report).ledger, f"{report.run_id}|{step}") if plan and plan.child_flows else None
    try:
        rounds = Minutes.model_validate_json(memo or b"").rounds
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
