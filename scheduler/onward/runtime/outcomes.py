"""Stored records and values, as the outcomes that handlers and reports are given."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from onward.coordinator.admission import LATE
from onward.coordinator.state import StepState
from onward.errors import NOTHING
from onward.flows.plan import StepPlan
from onward.ledger import runs
from onward.ledger.ledger import Ledger
from onward.outcomes import Failure, Outcome
from onward.statuses import StepStatus


def outcome_of(state: StepState, value: Any, key: str | int | None = None) -> Outcome[Any]:
    """A unit's value with its status, trust and error. The value is `NOTHING` if it has none."""
    return Outcome(value, status=state.status, trusted=state.trusted, error=state.error, key=key)


def key_of(stored: bytes | None, index: int) -> str | int:
    """An item's name, else its index."""
    return index if stored is None else msgspec.json.decode(stored)


def item_outcomes(
    ledger: Ledger,
    run_id: str,
    step: StepPlan,
    indexes: range,
    decode: Callable[[bytes], Any],
    cut: Failure | None = LATE,
) -> Iterator[Outcome[Any]]:
    """The outcome of each item. With `cut`, one that has not ended is a gap for that reason."""
    for item in runs.read_items(ledger, run_id, step, indexes):
        state = item.state
        if cut and not state.closed:
            state = StepState(status=StepStatus.CANCELLED, error=cut)
        value = decode(item.value) if item.value is not None and state.has_value else NOTHING
        yield outcome_of(state, value, key_of(item.key, item.index))
