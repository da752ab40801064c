"""What a test has asked to happen in the place of a handler, and the calls that were made."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onward.errors import NOTHING, InputError, NotFoundError
from onward.flows.catalog import Catalog
from onward.flows.graph import Node
from onward.flows.names import nearest
from onward.flows.plan import FALLBACK, RUN
from onward.runtime.attempt import Attempt


@dataclass(frozen=True)
class Call:
    """One attempt that reached its handler, or what stood in for it. `key` names a map's item."""

    run_id: str
    flow: str
    step: str
    role: str
    key: str | int | None
    arguments: Mapping[str, Any]
    idempotency_key: str
    forced: bool


@dataclass(frozen=True)
class Handlers:
    """Some handlers of one step."""

    node: Node
    roles: tuple[str, ...]
    item: str | int | None = None

    def include(self, call: Call) -> bool:
        """Whether the call is to one of them."""
        is_step = (call.flow, call.step) == (self.node.graph.name, self.node.name)
        return is_step and call.role in self.roles and self.item in (None, call.key)


@dataclass
class Forced:
    """How attempts end. With neither `error` nor `hangs` nor `crashes`, they return `value`."""

    handlers: Handlers
    times: int | None = None
    after: float = 0  # the virtual seconds that it takes
    applied: bool = False  # the real handler is called first
    value: object = None
    error: Callable[[], BaseException] | None = None
    hangs: bool = False
    crashes: bool = False
    used: Counter[tuple[str, str]] = field(default_factory=Counter)

    def outcome(self) -> object:
        """Return or raise, as the handler would."""
        if self.error:
            raise self.error()
        return self.value


class Script:
    """Forced outcomes with `times` are used up in order. After them, the latest one without it applies."""

    def __init__(self) -> None:
        self.forced: list[Forced] = []
        self.calls: list[Call] = []

    def consult(self, attempt: Attempt) -> Forced | None:
        """Note an attempt, and give what is forced on it."""
        place = (attempt.run_id, attempt.flow, attempt.step, attempt.role, attempt.key)
        call = Call(*place, attempt.arguments, attempt.idempotency_key, forced=False)
        handler = (attempt.work.ref, attempt.role)
        fitting = [request for request in self.forced if request.handlers.include(call)]
        counted = [request for request in fitting if request.times and request.used[handler] < request.times]
        chosen = next(iter(counted or [request for request in reversed(fitting) if not request.times]), None)
        if chosen:
            chosen.used[handler] += 1
        self.calls.append(replace(call, forced=chosen is not None))
        return chosen


def sends_celery_task(node: Node, role: str) -> bool:
    """Whether the handler hands its work to another Celery app. Only those wait, and have no child flow."""
    return role == RUN and node.delegates and not node.children and node.declared_type is not NOTHING


def find_handlers(catalog: Catalog, target: object, role: str | None, item: str | int | None) -> Handlers:
    """`target` is a step, a job, "flow.step", a job's name, or a function such as a fallback."""
    node, own_role = _find_node(catalog, target)
    role = role or own_role
    roles = tuple(known for known in node.handlers if role in (known, known.partition(":")[0]))
    if not roles:
        raise NotFoundError(f"{node.label} has no {role} handler{nearest(role, {*node.handlers} - {FALLBACK})}")
    if node.is_signal and role == RUN:
        raise InputError(f"{node.label} is a signal: deliver it with run.signal, or wait to let it time out")
    if item is not None and not node.is_map:
        raise InputError(f"{node.label} is not a map, so it has no item {item!r}")
    return Handlers(node, roles, item)


def _find_node(catalog: Catalog, target: object) -> tuple[Node, str]:
    nodes = {node.label: node for graph in catalog.graphs.values() for node in graph.nodes.values()}
    if isinstance(target, str):
        nodes |= {name: graph.nodes[name] for name, graph in catalog.graphs.items() if graph.job_fn}
        if target not in nodes:
            raise NotFoundError(f"app {catalog.name!r} has no step {target!r}; write FLOW.STEP{nearest(target, nodes)}")
        return nodes[target], RUN
    found = [(node, RUN) for node in nodes.values() if node is target] or [
        (node, role) for node in nodes.values() for role, handler in node.handlers.items() if handler.fn is target
    ]
    name = getattr(target, "label", None) or getattr(target, "__name__", None) or repr(target)
    if not found:
        raise NotFoundError(f"{name} is no step or handler of app {catalog.name!r}")
    if len(found) > 1:
        raise InputError(f"{name} serves several steps; name one of them, with role=")
    return found[0]
