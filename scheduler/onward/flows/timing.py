"""The three levels of time: a step's timeout, its kill_after, and its flow's timeout."""

from itertools import pairwise

from onward.flows.errors import DefinitionError
from onward.flows.plan import HandlerPlan, Plan, is_forward

DEFAULT_TIMEOUT = 600.0
KILL_GRACE = 3.0
# A kill takes every attempt in the process with it, so by default a step has at least this long to stop.
LEAST_GRACE = 1.0


def allowance(handler: HandlerPlan, role: str, flow_timeout: float | None) -> tuple[float, float]:
    """A handler's timeout and kill_after, with the defaults shrunk to fit what is declared."""
    outer = flow_timeout if is_forward(role) else None
    timeout = handler.timeout
    if timeout is None:
        ceiling = handler.kill_after or outer
        timeout = min(DEFAULT_TIMEOUT, ceiling - min(KILL_GRACE, ceiling / 10)) if ceiling else DEFAULT_TIMEOUT
    room = KILL_GRACE if outer is None else max(LEAST_GRACE, min(KILL_GRACE, (outer - timeout) * 0.9))
    return timeout, handler.kill_after or timeout + room


def check_order(plan: Plan) -> None:
    """Refuse times that contradict each other."""
    for step in plan.steps:
        for role, handler in step.handlers.items():
            outer = plan.timeout if is_forward(role) else None
            levels = {
                "timeout": handler.timeout,
                "kill_after": handler.kill_after,
                "the flow's timeout": outer,
            }
            _check_rising(f"{plan.name}.{handler.name}", levels)
        _check_rising(f"{plan.name}.{step.name}", {"deadline": step.deadline, "the flow's timeout": plan.timeout})


def _check_rising(label: str, levels: dict[str, float | None]) -> None:
    declared = [(name, amount) for name, amount in levels.items() if amount is not None]
    for (inner, shorter), (outer, longer) in pairwise(declared):
        if shorter >= longer:
            raise DefinitionError(
                f"{label}: {inner} ({shorter:g} s) must be less than {outer} ({longer:g} s); "
                f"lower the first, raise the second, or leave one unset"
            )
