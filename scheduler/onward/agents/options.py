"""What a supervisor is allowed: its roles and its limits."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onward.agents.messages import Assignable, Assignment, Offer
from onward.errors import DefinitionError, InputError
from onward.flows.graph import Graph
from onward.flows.names import nearest
from onward.values.codec import Codec
from onward.values.secrets import mask


def amount(number: object, what: str) -> float:
    """A share of a budget."""
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < float("inf"):
        raise DefinitionError(f"{what} is {number!r}: give a number of 0 or more, in any unit such as tokens or cents")
    return float(number)


class Condition:
    """A user's predicate. After its first parameter it may take any of the decider's inputs, by name."""

    def __init__(self, fn: Callable[..., bool], label: str) -> None:
        if not callable(fn) or inspect.iscoroutinefunction(fn) or not inspect.signature(fn).parameters:
            raise DefinitionError(f"{label} must be a plain function with at least one parameter")
        self._fn, self._label = fn, label
        self._names = list(inspect.signature(fn).parameters)[1:]

    def check_against(self, inputs: Collection[str]) -> None:
        """Refuse a parameter that the decider does not have."""
        for name in self._names:
            if name not in inputs:
                raise DefinitionError(f"{self._label} takes {name!r}, which the decider lacks{nearest(name, inputs)}")

    def holds(self, subject: object, inputs: Mapping[str, object]) -> bool:
        """Ask it."""
        return bool(self._fn(subject, **{name: inputs[name] for name in self._names}))


class Role:
    """A job or a flow that a supervisor may dispatch, under its own name. It takes one `Assignment`.

    `cost` is the least budget that a dispatch must give it. `permit` is given each `Dispatch` and, by name, any
    of the decider's inputs. `description` is for the decider, and by default a job's docstring.
    """

    def __init__(
        self,
        work: Assignable[Any],
        *,
        cost: float = 0,
        permit: Callable[..., bool] | None = None,
        description: str | None = None,
    ) -> None:
        if not isinstance(getattr(work, "graph", None), Graph) or not hasattr(work, "submit"):
            raise DefinitionError(f"a role is a job or a flow of the app, not {work!r}; declare it with @app.job()")
        self.graph = graph = work.graph
        self.name = graph.name
        self.cost = amount(cost, f"the cost of the role {self.name}")
        self.permit = None if permit is None else Condition(permit, f"the permit of the role {self.name}")
        self.description = description or (graph.job_fn and inspect.getdoc(graph.job_fn)) or ""
        try:
            graph.encode_input(Assignment(goal="", budget=0))
        except InputError:
            raise DefinitionError(f"{self.name} cannot be a role: its one input must be an Assignment") from None

    @cached_property
    def offer(self) -> Offer:
        """The role as a decider sees it."""
        return Offer(name=self.name, description=self.description, returns=self._codec.type_name, cost=self.cost)

    @cached_property
    def writes(self) -> bool:
        """Whether a dispatch of this role may change the world."""
        return any(step.writes for step in self.graph.compile().steps)

    def shown(self, data: bytes) -> Any:
        """A stored value of this role as JSON, with its secrets masked."""
        return mask(self._schema, data)

    @cached_property
    def _schema(self) -> dict[str, Any]:
        return self._codec.schema() if self._codec.has_secrets else {}

    @property
    def _codec(self) -> Codec[Any]:
        assert self.graph.result_node
        return self.graph.result_node.codec


@dataclass(frozen=True)
class SupervisorOptions:
    """The bounds that no decision can move."""

    roles: Mapping[str, Role]
    budget: float
    max_rounds: int
    max_dispatches: int
    time_limit: float | None
    may_stop: Condition | None


def by_name(roles: Sequence[Role], label: str) -> dict[str, Role]:
    """A supervisor's roles, checked."""
    if not isinstance(roles, Sequence) or not roles or not all(isinstance(role, Role) for role in roles):
        raise DefinitionError(f"{label}: roles must be a list of at least one Role, as in roles=[Role(specialist)]")
    named = {role.name: role for role in roles}
    if len(named) < len(roles):
        raise DefinitionError(f"{label}: a job or flow is among the roles twice")
    return named
