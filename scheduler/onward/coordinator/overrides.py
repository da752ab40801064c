"""Live policy: which settings can be changed while workers run, and what a plan becomes under them."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from msgspec.structs import replace

from onward.errors import DefinitionError, PolicyError
from onward.flows.names import checked_name, nearest, seconds, switch, whole
from onward.flows.options import check_setting
from onward.flows.plan import RUN, HandlerPlan, Plan, StepPlan, with_final_actions
from onward.flows.policy import per_second
from onward.flows.timing import NO_LIMIT, allowance, check_order, limit_of

Overrides: TypeAlias = Mapping[str, Mapping[str, Any]]
"""Settings by "flow" or "flow.step"."""


def _final_action(value: object, what: str) -> object:
    if value not in ("skip", "abort"):
        raise DefinitionError(f"{what} is {value!r}: give 'skip' or 'abort'")
    return value


def _fan_out(value: object, what: str) -> object:
    if value not in ("auto", "chord"):
        raise DefinitionError(f"{what} is {value!r}: give 'auto' or 'chord'")
    return value


def _rate(value: object, _what: str) -> object:
    per_second(value)
    return value


def _time_limit(value: object, what: str) -> object:
    """TOML has no null, so there it is the word that `policy show` prints."""
    is_none = value is None or (isinstance(value, str) and value.lower() == "none")
    return NO_LIMIT if is_none else seconds(value, what)


Check: TypeAlias = Callable[[object, str], object]
_HANDLER: dict[str, Check] = {
    "queue": checked_name,
    "timeout": _time_limit,
    "kill_after": _time_limit,
    "max_retries": lambda value, what: whole(value, what, least=0),
    "backoff": lambda value, what: seconds(value, what, zero=True),
    "max_backoff": lambda value, what: seconds(value, what, zero=True),
}
_FLOW: dict[str, Check] = {"timeout": _time_limit, "fail_fast": switch, "fan_out": _fan_out}
_STEP: dict[str, Check] = {
    "on_final_failure": _final_action,
    "fallback": switch,
    "compensation": switch,
    "deadline": seconds,
    "concurrency": lambda value, what: whole(value, what, least=1),
    "rate": _rate,
    "breaker_failures": lambda value, what: whole(value, what, least=1),
    "breaker_reset_after": seconds,
}


def setting_name(role: str, setting: str) -> str:
    """The primary's settings are bare; the others' read like `fallback_queue` or `undo_max_retries`."""
    return setting if role == RUN else f"{role.partition(':')[0]}_{setting}"


def settings_of(plan: Plan, step: StepPlan | None) -> dict[str, Any]:
    """Every setting that a flow or one of its steps has, with its value in this plan."""
    if step is None:
        return {"timeout": limit_of(plan.timeout), "fail_fast": plan.fail_fast, "fan_out": plan.fan_out}
    found: dict[str, Any] = {}
    for role, handler in step.handlers.items():
        times = dict(zip(("timeout", "kill_after"), map(limit_of, allowance(handler, role, plan.timeout)), strict=True))
        for setting in _HANDLER:
            found.setdefault(setting_name(role, setting), times.get(setting, getattr(handler, setting)))
    if step.is_signal:
        found = {key: value for key, value in found.items() if key not in _HANDLER}
        found["timeout"] = limit_of(step.handlers[RUN].timeout)
    found["on_final_failure"] = "abort" if step.aborts else "skip"
    found |= {"fallback": step.use_fallback, "compensation": step.use_compensation}
    if step.deadline:
        found["deadline"] = step.deadline
    if step.limit:
        found |= {"concurrency": step.limit.concurrency, "rate": step.limit.rate}
    if step.breaker:
        found |= {"breaker_failures": step.breaker.failures, "breaker_reset_after": step.breaker.reset_after}
    return found


def locate(plans: Mapping[str, Plan], target: str) -> tuple[Plan, StepPlan | None]:
    """The flow, and the step if any, that "FLOW" or "FLOW.STEP" names. A job's name means its one step."""
    flow, dot, name = target.partition(".")
    if flow not in plans:
        raise PolicyError(f"there is no flow {flow!r}{nearest(flow, plans)}")
    plan = plans[flow]
    if not dot:
        return plan, None if plan.parameters is None else plan.steps[0]
    if name not in plan.by_name:
        raise PolicyError(f"flow {flow!r} has no step {name!r}{nearest(name, plan.by_name)}")
    return plan, plan.by_name[name]


def checked(plans: Mapping[str, Plan], changes: Overrides) -> dict[str, dict[str, Any]]:
    """The changes under their full names, with each value checked. Raises `PolicyError`."""
    clean: dict[str, dict[str, Any]] = {}
    for target, settings in changes.items():
        plan, step = locate(plans, target)
        known = settings_of(plan, step)
        for key, value in settings.items():
            if key not in known:
                raise PolicyError(f"{target} has no setting {key!r}{nearest(key, known)}")
            checks = _STEP | _HANDLER if step else _FLOW
            check = checks.get(key) or _HANDLER[key.partition("_")[2]]
            try:
                value = check(value, f"{target}: {key}")
                for path in reach(plans, plan, step, key):
                    if reached := locate(plans, path)[1]:
                        check_setting(reached, key, value, path)
            except DefinitionError as error:
                raise PolicyError(str(error)) from None
            if step and step.is_result and (key, value) == ("on_final_failure", "skip"):
                raise PolicyError(f"{target}: on_final_failure cannot be 'skip', since the result always aborts")
            for path in reach(plans, plan, step, key):
                clean.setdefault(path, {})[key] = value
    return clean


def reach(plans: Mapping[str, Plan], plan: Plan, step: StepPlan | None, key: str) -> list[str]:
    """The targets that a setting applies to: its own, and for a limit every step that shares it."""
    if step is None:
        return [plan.name]
    if step.limit is None or key not in ("concurrency", "rate"):
        return [f"{plan.name}.{step.name}"]
    return [
        f"{flow.name}.{other.name}"
        for flow in plans.values()
        for other in flow.steps
        if other.limit and other.limit.name == step.limit.name
    ]


def check_together(plans: Mapping[str, Plan], overrides: Overrides) -> None:
    """Refuse settings that are fine one by one and contradict each other, or the code."""
    for name in {target.partition(".")[0] for target in overrides} & plans.keys():
        try:
            check_order(under(plans[name], overrides))
        except DefinitionError as error:
            raise PolicyError(str(error)) from None


def under(plan: Plan, overrides: Overrides) -> Plan:
    """The plan with the overrides applied. Settings for what it does not have are passed over."""
    if not any(target.partition(".")[0] == plan.name for target in overrides):
        return plan
    steps = tuple(_step_under(step, overrides.get(f"{plan.name}.{step.name}", {})) for step in plan.steps)
    steps = tuple(replace(step, use_fallback=True) if step.name == plan.trial_of else step for step in steps)
    own = {key: value for key, value in overrides.get(plan.name, {}).items() if key in _FLOW}
    changed = with_final_actions(replace(plan, steps=steps, **own))
    changed.digest = plan.digest  # it is still the same version of the flow
    return changed


def _step_under(step: StepPlan, settings: Mapping[str, Any]) -> StepPlan:
    if not settings:
        return step

    def handler_under(role: str, handler: HandlerPlan) -> HandlerPlan:
        own = {name: settings[setting_name(role, name)] for name in _HANDLER if setting_name(role, name) in settings}
        if "backoff" in own:  # the code's ceiling must not swallow it
            own.setdefault("max_backoff", max(handler.max_backoff, own["backoff"]))
        return replace(handler, **own)

    limit, breaker = step.limit, step.breaker
    return replace(
        step,
        handlers={role: handler_under(role, handler) for role, handler in step.handlers.items()},
        on_final_failure=settings.get("on_final_failure", step.on_final_failure),
        use_fallback=settings.get("fallback", step.use_fallback),
        use_compensation=settings.get("compensation", step.use_compensation),
        deadline=step.deadline and settings.get("deadline", step.deadline),
        limit=limit and replace(limit, **{key: settings[key] for key in ("concurrency", "rate") if key in settings}),
        breaker=breaker
        and replace(
            breaker,
            failures=settings.get("breaker_failures", breaker.failures),
            reset_after=settings.get("breaker_reset_after", breaker.reset_after),
        ),
    )
