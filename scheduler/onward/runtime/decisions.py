"""Making the coordinator's decisions stick: read the run, decide, commit, and redo it if the run moved on."""

import secrets
from collections.abc import Callable, Mapping
from typing import TypeVar

from onward.coordinator import interventions
from onward.coordinator.advancing import advance
from onward.coordinator.decision import Decision
from onward.flows.errors import NotFoundError
from onward.flows.plan import Plan
from onward.ledger import runs
from onward.runtime.host import Host

T = TypeVar("T")


def intervene(host: Host, run_id: str, change: Callable[[Decision], T], *, dry_run: bool = False) -> T:
    """Apply `change` to a run and advance it. Nothing is written if `change` gives a false value."""
    while True:
        snapshot = runs.read_run(host.ledger, run_id)
        revision = snapshot.head.revision
        decision = Decision(host.policy.applied_to(snapshot.plan), snapshot.state)
        result = change(decision)
        if dry_run or not result:
            return result
        advance(decision)
        if runs.commit(host.ledger, decision, revision):
            return result


def decide(host: Host, run_id: str) -> None:
    """Advance a run. It may have been deleted since the decision became due."""
    try:
        intervene(host, run_id, lambda _: True)
    except NotFoundError:
        return


def cancel(host: Host, run_id: str, *, force: bool = False) -> bool:
    """Cancel a run. The mark alone makes it hold; the decision that follows only makes it prompt."""
    cancelled = runs.mark_cancelled(host.ledger, run_id, secrets.token_hex(8), force=force)
    if cancelled:
        decide(host, run_id)
    return cancelled


def todays_plan(host: Host, flow: str) -> Plan | None:
    """The version of a flow that the latest worker started with, under the policy in force."""
    plan = host.ledger.current_plan(flow)
    return plan and host.policy.applied_to(plan)


def replay(
    decision: Decision,
    plan: Plan | None,
    *,
    from_step: str | None = None,
    data: bytes | None = None,
    resolved: Mapping[str, bytes | None] | None = None,
    by: str = "",
) -> list[str]:
    """Replay on `plan`, or on the run's own if no worker has registered the flow."""
    wish = interventions.Replay(plan or decision.plan, from_step, data, resolved or {}, by)
    return interventions.replay(decision, wish)
