"""The three levels of time: a step's timeout, its kill_after, and its flow's timeout."""

from itertools import pairwise
from typing import TypeVar

from onward.errors import DefinitionError
from onward.flows.names import MAX_SECONDS
from onward.flows.plan import HandlerPlan, Plan, is_forward
from onward.flows.policy import HandlerOptions

DEFAULT_TIMEOUT = 600.0
KILL_GRACE = 3.0
# A kill takes every attempt in the process with it, so by default a step has at least this long to stop.
LEAST_GRACE = 1.0
# How a plan says "no limit", since there `None` is the default. It is a time that every clock and timer can hold.
NO_LIMIT = float(MAX_SECONDS)

Given = TypeVar("Given", bound=HandlerOptions)


def with_limits(options: Given) -> Given:
    """A handler's options, with each time that was given as `None` spelled as a plan spells it."""
    spelled = options.copy()
    for option in ("timeout", "kill_after"):
        if options.get(option, NO_LIMIT) is None:
            spelled[option] = NO_LIMIT
    return spelled


def limit_of(time: float | None) -> float | None:
    """A time, or `None` if it sets no limit."""
    return None if time is None or time >= NO_LIMIT else time


def allowance(handler: HandlerPlan, role: str, flow_timeout: float | None) -> tuple[float, float]:
    """A handler's timeout and kill_after, with the defaults shrunk to fit what is declared."""
    outer = limit_of(flow_timeout) if is_forward(role) else None
    timeout = handler.timeout
    if timeout is None:
        ceiling = limit_of(handler.kill_after) or outer
        timeout = min(DEFAULT_TIMEOUT, ceiling - min(KILL_GRACE, ceiling / 10)) if ceiling else DEFAULT_TIMEOUT
    if timeout >= NO_LIMIT:
        return timeout, timeout + KILL_GRACE
    room = KILL_GRACE if outer is None else max(LEAST_GRACE, min(KILL_GRACE, (outer - timeout) * 0.9))
    return timeout, handler.kill_after or timeout + room


def check_order(plan: Plan) -> None:
    """Refuse times that contradict each other."""
    for step in plan.steps:
        for role, handler in step.handlers.items():
            label = f"{plan.name}.{handler.name}"
            if handler.timeout == NO_LIMIT and limit_of(handler.kill_after):
                raise DefinitionError(f"{label}: kill_after follows a timeout, and there is none; give both or neither")
            outer = plan.timeout if is_forward(role) else None
            levels = {
                "timeout": handler.timeout,
                "kill_after": handler.kill_after,
                "the flow's timeout": outer,
            }
            _check_rising(label, levels)
        _check_rising(f"{plan.name}.{step.name}", {"deadline": step.deadline, "the flow's timeout": plan.timeout})


def _check_rising(label: str, levels: dict[str, float | None]) -> None:
    declared = [(name, amount) for name, time in levels.items() if (amount := limit_of(time))]
    for (inner, shorter), (outer, longer) in pairwise(declared):
        if shorter >= longer:
            raise DefinitionError(
                f"{label}: {inner} ({shorter:g} s) must be less than {outer} ({longer:g} s); "
                f"lower the first, raise the second, or leave one unset"
            )
