"""Declaring a supervisor: a step in which a function, often a model, chooses the next work within fixed bounds."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, cast

from pydantic import ValidationError

from onward.agents.messages import Decision, Dispatch, State, Supervision
from onward.agents.options import Condition, Role, SupervisorOptions, amount, by_name
from onward.agents.rounds import Round
from onward.client.flow import Flow
from onward.errors import DefinitionError
from onward.flows.context import running_attempt
from onward.flows.graph import Edge
from onward.flows.names import Duration, optional_seconds, whole
from onward.flows.policy import StepOptions
from onward.flows.resuming import Wait
from onward.flows.steps import Step
from onward.runtime.attempt import Attempt

P = ParamSpec("P")
R = TypeVar("R")


class SupervisorDecorator(Protocol):
    """Makes a `def` or `async def` the decider of a supervisor step."""

    def __call__(
        self, decider: Callable[Concatenate[State, P], R], /
    ) -> Step[Concatenate[State, P], R, Supervision]: ...


def supervisor(
    flow: Flow[Any, Any],
    *,
    roles: Sequence[Role],
    budget: float,
    max_rounds: int = 10,
    max_dispatches: int = 20,
    time_limit: Duration | None = None,
    may_stop: Callable[..., bool] | None = None,
    **options: Unpack[StepOptions],
) -> SupervisorDecorator:
    """Declare a step that asks the decorated function, round after round, what to do next.

    The function takes a `State`, then edges like any step. It returns a `Decision`, as an object, a mapping or
    JSON text. `max_dispatches` is for one round. `may_stop` is given the `State` and, by name, any of the
    decider's inputs. Of the step's options, `timeout`, `limit` and `breaker` are for each call of the function.
    """
    label = f"the supervisor of {flow.name}"
    bounds = SupervisorOptions(
        by_name(roles, label),
        amount(budget, f"{label}: budget"),
        whole(max_rounds, f"{label}: max_rounds", least=1),
        whole(max_dispatches, f"{label}: max_dispatches", least=1),
        optional_seconds(time_limit, f"{label}: time_limit"),
        None if may_stop is None else Condition(may_stop, f"{label}: may_stop"),
    )

    def decorate(decider: Callable[..., Any]) -> object:
        signature = inspect.signature(decider)
        parameters = list(signature.parameters.values())
        if not parameters or isinstance(parameters[0].default, Edge):
            raise DefinitionError(f"{label}: the decider needs a first parameter, which receives the State")
        inputs = [parameter.name for parameter in parameters if isinstance(parameter.default, Edge)]
        for condition in filter(None, (bounds.may_stop, *(role.permit for role in roles))):
            condition.check_against(inputs)
        handler: Any = functools.wraps(decider)(_handler(decider, bounds))
        handler.__signature__ = signature.replace(parameters=parameters[1:])
        node = flow.graph.add(Step, handler, options)
        node.delegates, node.children, node.declared_type = True, [role.graph for role in roles], Supervision
        node.asks_guards = True
        node.wrap(decider)
        return node

    return cast(SupervisorDecorator, decorate)


def _handler(decider: Callable[..., Any], bounds: SupervisorOptions) -> Callable[..., Any]:
    def begin(inputs: dict[str, object]) -> tuple[Round, State | Supervision]:
        this_round = Round(bounds, inputs)
        state, attempt = this_round.open(), cast(Attempt, running_attempt())
        if isinstance(state, State) and attempt.bound.is_guarded:
            if attempt.delegated:
                raise Wait  # a step whose work is still delegated could not be cancelled while it waits its turn
            attempt.pass_guards()
        return this_round, state

    def run(**inputs: object) -> Supervision:
        this_round, state = begin(inputs)
        if isinstance(state, Supervision):
            return state
        try:
            answer = decider(state, **inputs)
        except ValidationError as error:
            answer = _as_answer(error)
        raise this_round.close(answer)

    async def run_async(**inputs: object) -> Supervision:
        this_round, state = await asyncio.to_thread(begin, inputs)
        if isinstance(state, Supervision):
            return state
        try:
            answer = await decider(state, **inputs)
        except ValidationError as error:
            answer = _as_answer(error)
        raise this_round.close(answer)

    return run_async if any(map(inspect.iscoroutinefunction, (decider, inspect.unwrap(decider)))) else run


def _as_answer(error: ValidationError) -> ValidationError:
    """A model's client often parses the reply itself, and what it then raises is a malformed decision."""
    if error.title not in (Decision.__name__, Dispatch.__name__):
        raise error
    return error
