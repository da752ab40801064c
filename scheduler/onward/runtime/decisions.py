"""Making a decision: read the run, let the coordinator decide, commit, and start over if the run has changed."""

import contextlib
import secrets
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from onward.coordinator.advancing import advance
from onward.coordinator.decision import Decision
from onward.coordinator.state import Head
from onward.errors import NotFoundError, UnavailableError
from onward.flows.plan import Plan
from onward.ledger import runs
from onward.runtime import corrections
from onward.runtime.app_runtime import AppRuntime

T = TypeVar("T")

MOST_TRIES = 50  # all but the first hold a lock, so only another decision can come between


def intervene(
    runtime: AppRuntime, run_id: str, change: Callable[[Decision], T], *, dry_run: bool = False, confirmed: bool = True
) -> T:
    """Apply `change` to a run and advance it. Nothing is written if `change` gives a false value.

    A commit whose reply is lost looks stale when it is sent again. The note that it left tells the two apart.
    """
    decision_id, results = secrets.token_hex(8), list[T]()
    while True:
        snapshot = runs.read_to_decide(runtime.ledger, run_id, busy=bool(results))
        committed = False
        try:
            if _has_note(snapshot.head, decision_id):
                return results[-1]
            if len(results) == MOST_TRIES:
                raise UnavailableError(f"run {run_id} was changed by others {MOST_TRIES} times in a row; try again")
            revision = snapshot.head.revision
            decision = Decision(
                runtime.policy.applied_to(snapshot.plan), snapshot.run_state, snapshot.value, decision_id
            )
            results.append(change(decision))
            if dry_run or not results[-1]:
                if confirmed and not dry_run:  # it may be the repeat of a call that the replicas did not confirm
                    runtime.ledger.replicas.confirm(())
                return results[-1]
            advance(decision)
            commit = partial(runs.commit, runtime.ledger, decision, revision, confirmed=confirmed)
            if committed := _twice(commit) if _has_note(decision.head, decision_id) else commit():
                return results[-1]
        finally:
            if not committed:
                runs.unlock(snapshot)


def _has_note(head: Head, decision_id: str) -> bool:
    return any(note.id == decision_id for note in head.notes)


def _twice(call: Callable[[], T]) -> T:
    """A call that timed out may have been applied, and its caller could not find that out by repeating it."""
    with contextlib.suppress(UnavailableError):
        return call()
    return call()


def decide(runtime: AppRuntime, run_id: str) -> None:
    """Advance a run. It may have been deleted since the decision became due."""

    def judge_proposal(decision: Decision) -> bool:
        if decision.head.proposal:
            corrections.judge(runtime, decision, todays_plan(runtime, decision.plan.name) or decision.plan)
        return True

    with contextlib.suppress(NotFoundError):
        intervene(runtime, run_id, judge_proposal, confirmed=False)


def cancel(runtime: AppRuntime, run_id: str, *, force: bool = False) -> bool:
    """Cancel a run. The mark alone is enough, since it sets a timer; deciding at once only stops the steps sooner."""
    cancelled = _twice(partial(runs.mark_cancelled, runtime.ledger, run_id, secrets.token_hex(8), force=force))
    if cancelled:
        with contextlib.suppress(UnavailableError):
            decide(runtime, run_id)
    return cancelled


def todays_plan(runtime: AppRuntime, flow: str) -> Plan | None:
    """The version of a flow that the latest worker started with, under the policy in force."""
    plan = runtime.ledger.current_plan(flow)
    return plan and runtime.policy.applied_to(plan)
