"""Everything that one app declares."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

from onward.errors import DefinitionError
from onward.flows.compiling import compile_plan, refuse
from onward.flows.context import Context
from onward.flows.graph import Graph
from onward.flows.names import checked_name
from onward.flows.plan import LimitPlan, Plan
from onward.statuses import Kind


def _is_the_script(module: str) -> bool:
    spec = importlib.util.find_spec(module)
    return bool(spec and spec.origin and spec.origin == getattr(sys.modules["__main__"], "__file__", None))


class Catalog:
    """An app's flows, rules and hooks."""

    def __init__(self, name: str, include: Iterable[str]) -> None:
        self.name = checked_name(name, "an app")
        self.include = (include,) if isinstance(include, str) else tuple(include)
        self.graphs: dict[str, Graph] = {}
        self.rules: list[Callable[[BaseException], Kind | None]] = []
        self.on_start: list[Callable[[], Any]] = []
        self.on_stop: list[Callable[[], Any]] = []
        self.around: list[Callable[[Context], AbstractContextManager[Any]]] = []
        self._loading = threading.RLock()

    def add(self, graph: Graph) -> None:
        """Register a flow or a job."""
        if self.graphs.setdefault(graph.name, graph) is not graph:
            raise DefinitionError(
                f"app {self.name!r} has two flows or jobs named {graph.name!r}; rename one, or pass name="
            )

    def compile(self, graph: Graph) -> Plan:
        """Check one graph, and turn it into data."""
        return compile_plan(graph)

    def import_modules(self) -> None:
        """Import the modules that add to the app."""
        for module in self.include:
            if module not in sys.modules and _is_the_script(module):
                sys.modules[module] = sys.modules["__main__"]  # a second import would declare its steps twice
            importlib.import_module(module)

    def load(self) -> None:
        """Import the modules that add to the app, and raise `DefinitionError` if any flow cannot work."""
        self.sound_plans()
        with self._loading:
            for graph in list(self.graphs.values()):
                graph.compile()

    def sound_plans(self) -> dict[str, Plan]:
        """Import the modules, and give the plans of the flows that can work. Each of the others raises when used."""
        self.import_modules()
        with self._loading:
            plans: dict[str, Plan] = {}
            limits: dict[str, LimitPlan] = {}
            for graph in list(self.graphs.values()):
                with suppress(DefinitionError):
                    for step in graph.compile().steps:
                        if step.limit and limits.setdefault(step.limit.name, step.limit) != step.limit:
                            refuse(
                                graph,
                                f"{graph.name}.{step.name} gives the limit {step.limit.name!r} other numbers than "
                                f"another step does; share one Limit object between them",
                            )
                    plans[graph.name] = graph.compile()
            return plans
