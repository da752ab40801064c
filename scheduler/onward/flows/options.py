"""Options that a step or a worker accepts by name, and that would not do what they say."""

import logging
from collections.abc import Collection

from onward.errors import DefinitionError
from onward.flows.graph import Node
from onward.flows.names import checked_name, whole
from onward.flows.plan import RECONCILE, RUN, StepPlan
from onward.flows.timing import NO_LIMIT

_CHILD_TIME = (
    "would bound only the function that gives the child's input; give the child its own timeout, "
    "or a deadline to the step that reads this one"
)
_IDLE_ON_A_CHILD = {
    "timeout": _CHILD_TIME,
    "kill_after": _CHILD_TIME,
    "breaker": "would never open, since a failed child run is final; put it on the child's own steps",
}
_IDLE_ON_A_TASK = {
    "kill_after": "cannot reach the task's process; use CeleryTask(terminate=True), or the task's time_limit",
}
_STARVES_CHILDREN = (
    "in a shared Limit could leave no room for the child runs that its holders wait for; give this step a Limit "
    "with no name, or put the shared one on the child's own steps"
)


def check_setting(step: StepPlan, option: str, value: object, label: str) -> None:
    """Refuse an option, from code or policy, that is lost on a step whose work is done elsewhere."""
    if step.delegates and not step.is_supervisor and value not in (None, NO_LIMIT):
        reasons = _IDLE_ON_A_CHILD if step.child_flows else _IDLE_ON_A_TASK
        if not step.can_keep_permit(label):
            reasons = reasons | {"concurrency": _STARVES_CHILDREN}
        if option in reasons:
            raise DefinitionError(f"{label}: {option} {reasons[option]}")


def check_step(node: Node, step: StepPlan) -> None:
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


def check_worker(queues: object, processes: object, pool: object, log_level: object) -> None:
    """Refuse arguments of `App.serve` that would start another worker than was asked for."""
    if queues is not None:
        if isinstance(queues, str) or not isinstance(queues, Collection) or not queues:
            raise DefinitionError(f"queues is {queues!r}: give a list of names, as in ['default'], or None for all")
        for queue in queues:
            checked_name(queue, "a queue")
    if processes is not None:
        whole(processes, "processes", least=1)
    if pool not in ("prefork", "async"):
        raise DefinitionError(f"pool is {pool!r}: give 'prefork' or 'async'")
    if not isinstance(log_level, int) and str(log_level).upper() not in logging.getLevelNamesMapping():
        raise DefinitionError(f"log_level is {log_level!r}: give DEBUG, INFO, WARNING, ERROR or CRITICAL")
