"""Flows and jobs: the graphs that users declare."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from onward.client.sending import Sender
from onward.client.submitting import Submittable
from onward.errors import NOTHING, DefinitionError
from onward.flows.children import child_handler
from onward.flows.graph import Edge, Graph, Node, Plain
from onward.flows.names import Duration, check_called, check_options, optional_seconds, switch
from onward.flows.plan import Mode
from onward.flows.policy import FinalAction, FlowOptions, MapOptions, Retry, StepOptions
from onward.flows.steps import Ladder, Many, Map, Signal, Single, Step
from onward.flows.submit_options import graph_of
from onward.flows.timing import NO_LIMIT

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
In = TypeVar("In")
Out = TypeVar("Out")
N = TypeVar("N", bound=Node)


class StepDecorator(Protocol):
    """Makes a `def` or `async def` a step."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Step[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Step[P, T, T]: ...


class MapDecorator(Protocol):
    """Makes a `def` or `async def` a map."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Map[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Map[P, T, T]: ...


class ResultDecorator(Protocol[T]):
    """Makes a function that returns the flow's output its result step."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Step[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Step[P, T, T]: ...


class Flow(Submittable[[In], Out], Generic[In, Out]):
    """A graph of steps from one input to one output. Make it with `app.flow`."""

    def __init__(self, sender: Sender, name: str, input: object, output: object, options: FlowOptions) -> None:
        self.graph = graph = Graph(sender.catalog, name)
        self._sender = sender
        self.name = graph.name
        label = f"flow {graph.name}"
        check_options(options, FlowOptions, label)
        graph.input_type = type(None) if input is None else input
        graph.output_type = type(None) if output is None else output
        graph.fail_fast = switch(options.get("fail_fast", False), f"{label}: fail_fast")
        graph.timeout = optional_seconds(options.get("timeout"), f"{label}: timeout")
        patience = options.get("conflict_timeout", graph.conflict_timeout)
        graph.conflict_timeout = optional_seconds(patience, f"{label}: conflict_timeout") or NO_LIMIT

    @property
    def input(self) -> In:
        """The edge to the run's input, written as a parameter's default."""
        return cast(In, Edge(Mode.INPUT, self.graph))

    def step(self, *misuse: None, **options: Unpack[StepOptions]) -> StepDecorator:
        """Declare a step."""
        check_called(misuse, f"{self.name}.step")
        return cast(StepDecorator, lambda fn: self.graph.add(Step, fn, options))

    def map(self, *misuse: None, **options: Unpack[MapOptions]) -> MapDecorator:
        """Declare a step that runs once for each item of its `each` parameter."""
        check_called(misuse, f"{self.name}.map")
        return cast(MapDecorator, lambda fn: self.graph.add(Map, fn, options))

    def result(self, *misuse: None, **options: Unpack[StepOptions]) -> ResultDecorator[Out]:
        """Declare the step whose value is the run's."""
        check_called(misuse, f"{self.name}.result")

        def decorate(fn: Callable[..., Any]) -> Node:
            if self.graph.result_node:
                raise DefinitionError(
                    f"flow {self.name!r} has the result step {self.graph.result_node.name!r} already; "
                    f"make one of the two a @{self.name}.step()"
                )
            self.graph.result_node = node = self.graph.add(Step, fn, options)
            return node

        return cast(ResultDecorator[Out], decorate)

    def signal(
        self,
        name: str,
        type: type[T],
        *,
        timeout: Duration | None = None,
        default: object = NOTHING,
        on_final_failure: FinalAction | None = None,
    ) -> Signal[T]:
        """Declare a value that `run.signal` delivers. `timeout` starts when a step first waits only for it."""

        def delivered() -> None: ...

        options = MapOptions(name=name, default=default, on_final_failure=on_final_failure, retry=Retry(0))
        if timeout is not None:  # a signal has no default timeout to lift
            options["timeout"] = timeout
        node: Signal[T] = self.graph.add(Signal, delivered, options)
        node.declared_type = type
        return node

    def child(
        self, flow: Submittable[..., T], **options: Unpack[StepOptions]
    ) -> Callable[[Callable[..., Any]], Single[T]]:
        """Run another flow or a job as a step. The decorated function returns the child's input."""
        child = graph_of(flow, f"@{self.name}.child()")
        return lambda fn: self._add_child(Step, child, fn, options)

    def child_map(
        self, flow: Submittable[..., T], **options: Unpack[MapOptions]
    ) -> Callable[[Callable[..., Any]], Many[T]]:
        """Run another flow or a job for each item. The decorated function returns each child's input."""
        child = graph_of(flow, f"@{self.name}.child_map()")
        return lambda fn: self._add_child(Map, child, fn, options)

    def _add_child(self, kind: type[N], child: Graph, fn: Callable[..., Any], options: StepOptions) -> N:
        node = self.graph.add(kind, child_handler(fn, child), options)
        node.delegates, node.children, node.child_value = True, [child], child
        if isinstance(node, Plain):
            node.wrap(fn)
        return node


class Job(Ladder[T], Plain[P, R], Submittable[P, T], Generic[P, R, T]):
    """A flow of one step, with any typed parameters. It can still be called as the plain function."""


class JobDecorator(Protocol):
    """Makes a `def` or `async def` a job."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Job[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Job[P, T, T]: ...


def make_job(sender: Sender, fn: Callable[..., Any], options: StepOptions) -> Node:
    """A graph whose only step is `fn`, and whose input is `fn`'s arguments."""
    graph = Graph(sender.catalog, options.get("name") or getattr(fn, "__name__", ""))
    graph.job_fn = fn
    graph.parameters = tuple(inspect.signature(fn).parameters)
    graph.result_node = job = graph.add(Job, fn, options)
    job._sender = sender
    return job
