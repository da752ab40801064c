"""How an app's limits and breakers stand."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from onward.client.client import Client
from onward.client.report import moment
from onward.flows.plan import LimitPlan, StepPlan
from onward.ledger import limits, server


@dataclass(frozen=True)
class LimitState:
    """A limit's numbers in force, the steps that share it, and its calls summed over all of its keys."""

    name: str
    steps: tuple[str, ...]
    concurrency: int | None
    rate: str | None
    running: int
    waiting: int


@dataclass(frozen=True)
class BreakerState:
    """A step's breaker. It opens when `failures` reaches `threshold`, and is half-open from `probe_at`."""

    step: str
    state: Literal["closed", "open", "half-open"]
    failures: int
    threshold: int
    reset_after: float
    probe_at: datetime | None


def limit_states(client: Client) -> list[LimitState]:
    """Every limit, by name."""
    totals = limits.read_totals(client.runtime.ledger)
    sharing: dict[str, tuple[LimitPlan, list[str]]] = {}
    for path, step in _steps(client):
        if step.limit:
            sharing.setdefault(step.limit.name, (step.limit, []))[1].append(path)
    return [
        LimitState(
            name,
            tuple(paths),
            limit.concurrency,
            limit.rate,
            totals.get(f"{name}|running", 0),
            totals.get(f"{name}|waiting", 0),
        )
        for name, (limit, paths) in sorted(sharing.items())
    ]


def breaker_states(client: Client) -> list[BreakerState]:
    """Every breaker, by flow."""
    breakers, now = limits.read_breakers(client.runtime.ledger), server.server_time(client.runtime.ledger)
    states = []
    for path, step in _steps(client):
        if step.breaker:
            stored = breakers.get(path, limits.StoredBreaker())
            states.append(
                BreakerState(
                    path,
                    "closed" if not stored.opens_at else "open" if now < stored.opens_at else "half-open",
                    stored.failures,
                    step.breaker.failures,
                    step.breaker.reset_after,
                    moment(stored.opens_at) if stored.opens_at else None,
                )
            )
    return states


def _steps(client: Client) -> Iterator[tuple[str, StepPlan]]:
    policy = client.runtime.follow_policy()
    for plan in client.plans().values():
        for step in policy.applied_to(plan).steps:
            yield f"{plan.name}.{step.name}", step
