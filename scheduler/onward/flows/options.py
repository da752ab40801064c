"""Options that a step accepts by name, and that would do nothing on its kind of step."""

from typing import TYPE_CHECKING

from onward.flows.errors import DefinitionError
from onward.flows.plan import RECONCILE, RUN, StepPlan
from onward.flows.timing import NO_LIMIT

if TYPE_CHECKING:
    from onward.flows.steps import Node

_CHILD_TIME = (
    "would bound only the function that gives the child's input; give the child its own timeout, "
    "or a deadline to the step that reads this one"
)
_IDLE_ON_A_CHILD = {
    "timeout": _CHILD_TIME,
    "kill_after": _CHILD_TIME,
    "concurrency": "in a Limit cannot count child runs that are under way; use Limit(rate=) for their starts, "
    "child_map(concurrency=) within one run, or a Limit on the child's own steps",
    "breaker": "would never open, since a failed child run is final; put it on the child's own steps",
}
_IDLE_ON_A_TASK = {
    "kill_after": "cannot reach the task's process; use CeleryTask(terminate=True), or the task's time_limit",
    "concurrency": "in a Limit cannot count tasks that are under way; use Limit(rate=) for their sends, "
    "celery_map(concurrency=) within one run, or the concurrency of the task's own workers",
}


def check_setting(step: StepPlan, option: str, value: object, label: str) -> None:
    """Refuse an option, from code or policy, that is lost on a step whose work is done elsewhere."""
    if step.nested and not step.is_supervisor and value not in (None, NO_LIMIT):
        reasons = _IDLE_ON_A_CHILD if step.child_flows else _IDLE_ON_A_TASK
        if option in reasons:
            raise DefinitionError(f"{label}: {option} {reasons[option]}")


def check_step(node: "Node", step: StepPlan) -> None:
    """Refuse what a step declares to no effect."""
    primary = step.handlers[RUN]
    declared = {
        "timeout": primary.timeout,
        "kill_after": primary.kill_after,
        "concurrency": step.limit and step.limit.concurrency,
        "breaker": step.breaker,
    }
    for option, value in declared.items():
        check_setting(step, option, value, node.label)
    if step.child_flows and (step.idempotent or RECONCILE in step.handlers):
        what = "idempotent=True" if step.idempotent else "the reconciler"
        raise DefinitionError(f"{node.label} runs other flows; put {what} on the steps that write")
    if step.is_signal and RECONCILE in step.handlers:
        raise DefinitionError(f"{node.label} is a signal, which is never uncertain; put the reconciler on a write")
    if step.idempotent and not step.effect:
        raise DefinitionError(
            f"{node.label}: idempotent=True is for a write; add effect=True, or leave it out if the step only reads"
        )
