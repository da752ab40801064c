"""Asking a step's limit and breaker before its call, and telling the breaker afterwards."""

import hashlib
import math
from typing import Any, Literal

from onward.errors import FinalError
from onward.flows.plan import BreakerPlan
from onward.flows.policy import per_second
from onward.ledger import attempts
from onward.outcomes import Failure
from onward.runtime.inputs import Inputs
from onward.statuses import RETRYABLE


def ask(inputs: Inputs) -> Literal["GO", "OPEN", "WAITS"]:
    """Whether to make the call, to go to the fallback because the breaker is open, or to leave the unit waiting."""
    step, declared = inputs.bound.step, inputs.bound.node.limit
    request: dict[str, Any] = {"breaker": step.breaker and True}
    request["has_fallback"] = bool(step.fallbacks) and step.use_fallback and not inputs.work.state.write_uncertain
    if step.limit:
        name, cost = step.limit.name, 1.0
        if declared and declared.by:
            name += ":" + _key_digest(declared.by(_subject(inputs)))
        if declared and declared.cost:
            cost = float(declared.cost(_subject(inputs)))
        if not 0 <= cost < math.inf:
            raise FinalError(f"the limit's cost is {cost}; it must be a number of 0 or more")
        rate = step.limit.rate and per_second(step.limit.rate)
        request |= {"name": name, "cost": cost, "concurrency": step.limit.concurrency, "rate": rate}
    return attempts.acquire(inputs.ledger, inputs.work, request)


def _key_digest(key: object) -> str:
    text = str(key)
    if text == object.__repr__(key):  # an address, which would give each call a limit of its own
        raise FinalError(f"the limit's by gave a {type(key).__name__}, which has no text; give its id or its name")
    return hashlib.blake2b(ascii(text).encode(), digest_size=10).hexdigest()


def _subject(inputs: Inputs) -> Any:
    """The map's item, else the run's input: for a job its only argument, or its arguments by name."""
    if inputs.bound.is_item:
        return inputs.item()
    given, parameters = inputs.run_input(), inputs.bound.graph.parameters
    return given[parameters[0]] if len(parameters) == 1 else given


def breaker_report(breaker: BreakerPlan, failure: Failure | None) -> dict[str, Any]:
    """Any answer closes a breaker, even a refusal. Only retryable failures count against it."""
    if failure is None or failure.kind not in RETRYABLE:
        return {"healthy": True}
    return {"failures": breaker.failures, "reset": math.ceil(breaker.reset_after * 1000)}
