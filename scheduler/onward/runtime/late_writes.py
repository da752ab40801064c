"""Delivering the results of writes whose settlements were refused."""

import logging
from collections.abc import Iterable
from contextlib import suppress

from onward.coordinator import ladder, late_writes
from onward.errors import NotFoundError
from onward.ledger import records, runs
from onward.ledger.attempts import Settlement
from onward.ledger.late_writes import RefusedSettlement
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.decisions import decide

logger = logging.getLogger("onward")


def deliver(runtime: AppRuntime, settlements: Iterable[Settlement]) -> None:
    """Doing this twice changes nothing."""
    for settlement in settlements:
        if (refused := RefusedSettlement(runtime.ledger, settlement)).was_called:
            with suppress(NotFoundError):
                _deliver(runtime, refused)


def _deliver(runtime: AppRuntime, refused: RefusedSettlement) -> None:
    ledger, run_id, item = runtime.ledger, refused.run_id, refused.result.item
    while stored := refused.read_state():
        run = runs.read_run(ledger, run_id)
        context = ladder.RetryContext(runtime.policy.applied_to(run.plan).by_name[refused.step], item is not None)
        history = runs.read_history(ledger, run_id, refused.step, item)
        verdict = late_writes.judge(context, records.unpack_state(stored), history, refused.result, run.run_state)
        if verdict is None:
            return
        if refused.record(stored, *verdict):
            logger.warning("%s.%s in run %s: %s", run.plan.name, refused.step, run_id, late_writes.WORDS)
            return decide(runtime, run_id)
    if stored is None and refused.result.value is not None:
        name = refused.step if item is None else f"{refused.step}[{item}]"
        logger.warning(
            "%s in run %s: it wrote, and its run was deleted; its result may not have been stored", name, run_id
        )
