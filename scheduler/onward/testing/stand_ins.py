"""What a check returns in the place of the handlers that it must not call."""

from collections.abc import Iterator, Mapping

from onward.admin.inner import runtime_of
from onward.app import App
from onward.client.report import Report
from onward.errors import NOTHING, InputError, NotFoundError
from onward.flows.children import undo_children
from onward.flows.graph import Graph, Node
from onward.flows.names import nearest
from onward.flows.plan import COMPENSATE, RECONCILE, RUN, UNDO, is_forward
from onward.runtime.releases import LETTER_JOB
from onward.testing.forcing import sends_celery_task
from onward.testing.kit import Kit
from onward.testing.samples import sample
from onward.values.schemas import encode_by_schema


class StandIns:
    """Covers every flow of the app, since a step may start or submit any of them."""

    def __init__(self, app: App, graph: Graph, given: Mapping[str, object], *, writes: bool) -> None:
        self._writes = writes
        self._nodes = {
            node.label: node for one in runtime_of(app).catalog.graphs.values() for node in one.nodes.values()
        }
        self._given: dict[Node, bytes] = {}
        self._lacking: dict[tuple[str, str], InputError] = {}
        self.used: dict[str, None] = {}
        for name, value in given.items():
            node = graph.nodes.get(name) or self._nodes.get(name)
            if node is None:
                raise NotFoundError(f"flow {graph.name!r} has no step {name!r}{nearest(name, graph.nodes)}")
            self._given[node] = node.codec.normalise(encode_by_schema({}, value, node.codec.label))
        self._values = dict(self._given)

    def learn(self, graph: Graph, report: Report[object]) -> None:
        """Take the values of a run without faults for what compensators would give."""
        for name, step in report.steps.items():
            node = graph.nodes[name]
            if step.has_value and (values := step.value if node.is_map else [step.value]):
                self._values[node] = node.codec.encode(values[0])
        self._lacking.clear()

    def value_of(self, node: Node) -> object:
        """A value of the step's type: the caller's, else a real one, else one that is made up."""
        if node not in self._values:
            self._values[node] = sample(node.codec, f"give a value for {node.label}")
        return node.codec.decode(self._given.get(node) or self._values[node])

    def install(self, kit: Kit) -> None:
        """Stand in, for as long as the kit lasts."""
        for node, role in self._replaced():
            repairs = role == COMPENSATE and node.graph.compile().by_name[node.name].repairs
            try:
                value = self.value_of(node) if is_forward(role) or repairs else NOTHING if role == RECONCILE else None
            except InputError as error:
                self._lacking[node.label, role] = error  # it matters only if the run gets there
                kit.fail(node, role=role)
            else:
                kit.returns(node, value, role=role)

    def review(self, kit: Kit) -> None:
        """Note who was stood in for. Raises `InputError` if a value was needed that could not be made up."""
        replaced = {(node.label, role): node.handlers[role].label for node, role in self._replaced()}
        for call in kit.calls():
            handler = (f"{call.flow}.{call.step}", call.role)
            if handler in self._lacking:
                raise self._lacking[handler]
            if handler in replaced and call.flow != LETTER_JOB:
                self.used[replaced[handler]] = None

    def _replaced(self) -> Iterator[tuple[Node, str]]:
        for node in self._nodes.values():
            for role in node.handlers:
                if role == RUN and node.is_signal:
                    continue
                # Nothing says whether a compensator has effects, so each is taken to have some.
                changes = node.effect or role == COMPENSATE or (role == UNDO and not _only_relays(node))
                is_given = (role == RUN and node in self._given) or sends_celery_task(node, role)
                # Nobody is told of the dead letters that a check causes, even if it may write.
                if (changes and not self._writes) or is_given or node.graph.name == LETTER_JOB:
                    yield node, role


def _only_relays(node: Node) -> bool:
    """Whether its undo does nothing but start the undos of its children."""
    return node.handlers[UNDO].fn is undo_children
