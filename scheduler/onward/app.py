"""The app: where flows are declared, and where runs, dead letters and policy are reached."""

import asyncio
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, cast, overload

from onward.client.client import Client
from onward.client.dead_letters import DeadLetter, DeadLetters
from onward.client.flow import Flow, JobDecorator, make_job
from onward.client.guards import BreakerState, LimitState, breaker_states, limit_states
from onward.client.operating import stored_input
from onward.client.policy import LivePolicy
from onward.client.releases import checked_release
from onward.client.run import Run, find_run
from onward.client.schedules import Schedules
from onward.client.sending import Sender
from onward.drills.running import Drills
from onward.drills.scheduled import ScheduledDrills
from onward.errors import ConfigError, DefinitionError, NotFoundError
from onward.flows.catalog import Catalog
from onward.flows.context import Context
from onward.flows.names import Duration
from onward.flows.options import check_worker
from onward.flows.plan import Plan
from onward.flows.policy import FlowOptions, Retry, StepOptions
from onward.flows.submit_options import Key, Options, Priority
from onward.flows.timetable import ScheduleOptions, declare
from onward.ledger import server
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.releases import LETTER_JOB, announce_without_worker
from onward.statuses import Kind

if TYPE_CHECKING:
    from celery import Celery
    from opentelemetry.trace import TracerProvider

    from onward.client.browsing import Runs
    from onward.client.overview import Overview

In = TypeVar("In")
Out = TypeVar("Out")
Hook = TypeVar("Hook", bound=Callable[[], Any])
Around = TypeVar("Around", bound=Callable[[Context], AbstractContextManager[Any]])
Rule = TypeVar("Rule", bound=Callable[[BaseException], Kind | None])
OnLetter = TypeVar("OnLetter", bound=Callable[[DeadLetter], Any])


class App:
    """A set of flows and jobs on one Redis. Its name prefixes every key and queue.

    Without `url` it uses `ONWARD_REDIS_URL`, else the server of `onward dev`. Making one connects to nothing.
    Submitters and workers both import the `include` modules before first use.
    """

    def __init__(self, name: str, url: str | None = None, include: Iterable[str] = ()) -> None:
        self.name = name
        self._runtime = AppRuntime(Catalog(name, include), url)
        self._client = client = Client(self._runtime)
        self._sender = Sender(client)
        self.dead_letters = DeadLetters(client)
        self.drills = Drills(client)
        self.policy = LivePolicy(self._runtime, self.plans)
        self.schedules = Schedules(
            client, {"drill": ScheduledDrills(self.drills, lambda name, fn: self.job(name=name)(fn))}
        )

    @overload
    def flow(
        self, name: str, *, input: type[In], output: type[Out], **options: Unpack[FlowOptions]
    ) -> Flow[In, Out]: ...
    @overload
    def flow(self, name: str, *, input: Any, output: Any, **options: Unpack[FlowOptions]) -> Flow[Any, Any]: ...
    def flow(self, name: str, *, input: Any, output: Any, **options: Unpack[FlowOptions]) -> Flow[Any, Any]:
        """Declare a flow. `fail_fast` cancels the other branches once the run is bound to fail."""
        flow: Flow[Any, Any] = Flow(self._sender, name, input, output, options)
        self._runtime.catalog.add(flow.graph)
        return flow

    def job(self, *misuse: None, **options: Unpack[StepOptions]) -> JobDecorator:
        """Declare a job: a flow of one step, with any typed parameters."""
        if misuse:
            raise DefinitionError("write @app.job() with its parentheses, and its options by name")

        def decorate(fn: Callable[..., Any]) -> object:
            job = make_job(self._sender, fn, options)
            self._runtime.catalog.add(job.graph)
            return job

        return cast(JobDecorator, decorate)

    def schedule(self, name: str, **options: Unpack[ScheduleOptions]) -> None:
        """Start a flow, a job or a drill by a `cron` line in a `zone`, or at an interval with `every`."""
        self.schedules.declare(declare(name, options, "code"))

    def classify(self, rule: Rule) -> Rule:
        """Add a rule for all steps: a function from an exception to its `Kind`, or `None` to pass."""
        self._runtime.catalog.rules.append(rule)
        return rule

    def on_worker_start(self, hook: Hook) -> Hook:
        """Call a sync or async function in each worker process before it takes work."""
        self._runtime.catalog.on_start.append(hook)
        return hook

    def on_worker_stop(self, hook: Hook) -> Hook:
        """Call a sync or async function in each worker process as it exits in good order."""
        self._runtime.catalog.on_stop.append(hook)
        return hook

    def around_attempt(self, hook: Around) -> Around:
        """Enter `hook(context)`, a context manager, around each call of a handler. It sees its exception."""
        if inspect.isgeneratorfunction(hook) or _is_async(inspect.unwrap(hook)):
            raise DefinitionError(
                "a hook around attempts gives a sync context manager, for async steps too: "
                "write @app.around_attempt above @contextlib.contextmanager"
            )
        self._runtime.catalog.around.append(hook)
        return hook

    def enable_tracing(self, provider: "TracerProvider | None" = None) -> None:
        """Make an OpenTelemetry span for each submit and each attempt. The default provider is the global one."""
        try:
            from onward.client.tracing import Tracing
        except ModuleNotFoundError as error:
            raise ConfigError(f"tracing needs {error.name}; install the extra, as in onward[otel]") from None
        if self._sender.trace is not None:
            raise DefinitionError(f"app {self.name!r} has tracing enabled already")
        tracing = Tracing(self.name, provider)
        self._sender.trace = tracing.submitting
        self._runtime.catalog.around.insert(0, tracing.attempt)

    def on_dead_letter(self, callback: OnLetter) -> OnLetter:
        """Call a sync or async function for each new dead letter: at least once, on a worker, with retries."""

        async def notify(letter_id: str) -> None:
            try:
                letter = await asyncio.to_thread(self.dead_letters.get, letter_id)
            except NotFoundError:
                return  # somebody has dealt with it already
            is_async = inspect.iscoroutinefunction(callback)
            await (callback(letter) if is_async else asyncio.to_thread(callback, letter))

        self.job(name=LETTER_JOB, retry=Retry(5, on=Exception))(notify)
        return callback

    def load(self) -> None:
        """Import the `include` modules and check every flow, and the input of every schedule that runs one."""
        self._runtime.catalog.load()
        self.schedules.check()

    def plans(self) -> dict[str, Plan]:
        """Every flow that this process has the code of, or that a worker has registered."""
        return self._client.plans()

    def plan(self, name: str) -> Plan:
        """One flow, from this process's code or else as a worker registered it."""
        return self._client.plan(name)

    def submit(
        self,
        name: str,
        input: object = None,
        *,
        key: Key | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        priority: Priority | int | None = None,
    ) -> Run[Any]:
        """Submit by name, with none of the workers' code. A job's input is a mapping of its arguments."""
        plan = self.plan(name)
        return self._sender.send(
            plan, stored_input(self._runtime, plan, input), Options.checked(key, delay, at, priority)
        )

    def run(self, id: str) -> Run[Any]:
        """The handle of a run."""
        return find_run(self._client, id)

    def limits(self) -> list[LimitState]:
        """Each limit's numbers in force, and how many calls run under it and wait for it."""
        return limit_states(self._client)

    def breakers(self) -> list[BreakerState]:
        """Each breaker, and whether it is closed, open or half-open."""
        return breaker_states(self._client)

    @cached_property
    def runs(self) -> "Runs":
        """List and search the app's runs."""
        from onward.client.browsing import Runs

        return Runs(self._client)

    @cached_property
    def overview(self) -> "Overview":
        """The app's queues, workers and statistics."""
        from onward.client.overview import Overview

        return Overview(self._client, self.policy)

    @cached_property
    def celery(self) -> "Celery":
        """The ordinary Celery app that moves the work."""
        from onward.celery_adapter.app import make_celery

        return make_celery(self._runtime)

    def serve(
        self,
        *,
        queues: Sequence[str] | None = None,
        processes: int | None = None,
        pool: Literal["prefork", "async"] = "prefork",
        log_level: str = "WARNING",
        max_steps: int | None = None,
        max_memory: int | str | None = None,
    ) -> int:
        """Run a worker in this process until it is told to stop, as `onward worker` does. Gives its exit code.

        A process is replaced after `max_steps` attempts, or once it is larger than `max_memory`: MiB, or as in "2G".
        """
        from onward.celery_adapter import logs
        from onward.celery_adapter.worker import Worker
        from onward.client import reimporting
        from onward.runtime.leftovers import Leftovers
        from onward.runtime.quota import Quota

        reimporting.take_over(self)
        check_worker(queues, processes, pool, log_level)
        quota = Quota.checked(max_steps, max_memory)
        self._runtime.catalog.import_modules()
        self.schedules.read_file()
        schedules = self.schedules.compile()
        self._runtime.ledger.upgrade_when_free()
        self.load()
        leftovers = Leftovers.find(self._runtime)
        release = checked_release(self._client, self.policy, schedules)
        program = reimporting.program_for(self) if leftovers else None
        logs.install(self.celery)
        self._client.waiting.steps_may_wait = pool == "async"
        worker = Worker(self._runtime, self.celery, release, queues, processes or os.cpu_count() or 1, pool, quota)
        worker.main.heartbeat.chores += [self.schedules.tend, self.drills.collect]
        return worker.run(log_level, leftovers, program)

    def resume_submits(self) -> None:
        """Take submits again after Redis has evicted keys. Raises `ConfigError` if it says that it still may."""
        server.check_server(self._runtime.ledger, resumes=True)

    def announce(self) -> None:
        """Register this process's flows. If no worker is live, its policy file and retention take effect too."""
        self.load()
        announce_without_worker(self._runtime, checked_release(self._client, self.policy))
        self._runtime.follow_policy()


def _is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn)
