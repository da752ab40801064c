"""Prometheus metrics, read from the ledger at each scrape, so that they are whole after a restart of Flower."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from onward.app import App
from onward.errors import OnwardError
from onward.ledger.stats import TIME_BUCKETS, Stats
from onward.statuses import RunStatus
from onward.web.flower_parts import MetricsHandler

Samples = Iterable[tuple[Sequence[str], float]]


class Metrics(MetricsHandler):  # type: ignore[misc]
    """/metrics: Flower's own, then Onward's."""

    async def get(self) -> None:
        ours = self.application.readers.submit(generate_latest, LedgerCollector(self.application.onward))
        await super().get()
        self.write(await asyncio.wrap_future(ours))


class LedgerCollector(Collector):
    """Every series has the label `app`. A known flow's series start at zero, so that its first failure is a rise."""

    def __init__(self, app: App) -> None:
        self._app = app

    def collect(self) -> list[Metric]:
        """Without Redis there is only `onward_up`."""
        try:
            found = [*self._runs(), *self._queues(), *self._guards(), *self._server()]
        except OnwardError:
            found = []
        return [self._gauge("up", "Whether the ledger could be read", "", [((), bool(found))]), *found]

    def _runs(self) -> Iterator[Metric]:
        overview, flows = self._app.overview, self._app.runs.flows()
        stats, stored, letters = overview.stats(), overview.stored_runs(), overview.open_letters()
        pairs = [(flow, status) for flow in flows for status in RunStatus]
        unsettled = (RunStatus.PENDING, RunStatus.RUNNING, RunStatus.WAITING, RunStatus.COMPENSATING)
        yield self._gauge("runs", "Stored runs", "flow status", ((pair, stored.get(pair, 0)) for pair in pairs))
        ended = ((pair, stats.ended[pair]) for pair in pairs if pair[1] not in unsettled)
        yield self._counter("runs_ended", "Runs that ended; a replayed run counts again", "flow status", ended)
        yield self._gauge("dead_letters", "Open dead letters", "flow", (([flow], letters[flow]) for flow in flows))
        made = (([flow], stats.letters[flow]) for flow in flows)
        yield self._counter("dead_letters_written", "Dead letters ever written", "flow", made)
        yield from self._steps(stats)

    def _steps(self, stats: Stats) -> Iterator[Metric]:
        attempts: Counter[tuple[str, ...]] = Counter()
        times = HistogramMetricFamily("onward_step_seconds", "Time of one attempt", labels=["app", "flow", "step"])
        bounds = [*map(str, TIME_BUCKETS), "+Inf"]
        for path, step in sorted(stats.steps.items()):
            where = path.split(".")
            times.add_metric(
                [self._app.name, *where], [*zip(bounds, accumulate(step.buckets), strict=True)], step.seconds
            )
            for (role, kind), number in step.attempts.items():
                attempts[*where, role.partition(":")[0], kind] += number
        about = 'Attempts, by "success" or their kind of failure'
        yield self._counter("attempts", about, "flow step role kind", attempts.items())
        yield times

    def _queues(self) -> Iterator[Metric]:
        queues = self._app.overview.queues()
        for name, about, field in (
            ("queue_depth", "Steps and items that wait in a queue", "depth"),
            ("queue_age_seconds", "How long the oldest work in a queue has waited", "age"),
            ("queue_processes", "Worker processes that serve a queue", "processes"),
            ("queue_paused", "Whether a queue is paused", "paused"),
        ):
            yield self._gauge(name, about, "queue", (([queue.name], getattr(queue, field)) for queue in queues))
        yield self._gauge("workers", "Workers whose lease is running", "", [((), len(self._app.overview.workers()))])

    def _guards(self) -> Iterator[Metric]:
        waiting = (([limit.name], limit.waiting) for limit in self._app.limits())
        yield self._gauge("limit_waiting", "Steps and items that wait for a limit", "limit", waiting)
        breakers = ((breaker.step.split("."), breaker.state != "closed") for breaker in self._app.breakers())
        yield self._gauge("breaker_open", "Whether a step's breaker is open", "flow step", breakers)
        drills = (((drill.flow, drill.step, drill.fallback), drill.passed) for drill in self._app.drills.results())
        yield self._gauge("drill_passed", "Whether a fallback passed its last drill", "flow step fallback", drills)

    def _server(self) -> Iterator[Metric]:
        memory, has_evicted = self._app.overview.memory(), self._app.overview.has_evicted()
        full_in = math.inf if memory.full_in is None else memory.full_in
        for name, about, value in (
            ("redis_used_bytes", "Memory that Redis uses", memory.used),
            ("redis_limit_bytes", "The maxmemory of Redis", memory.limit or math.inf),
            ("redis_full_in_seconds", "When Redis will be full, at the present rate", full_in),
            ("redis_evicted", "Whether submits are refused because Redis has evicted keys", has_evicted),
        ):
            yield self._gauge(name, about, "", [((), value)])

    def _gauge(self, name: str, about: str, labels: str, samples: Samples) -> Metric:
        return self._filled(GaugeMetricFamily(f"onward_{name}", about, labels=["app", *labels.split()]), samples)

    def _counter(self, name: str, about: str, labels: str, samples: Samples) -> Metric:
        return self._filled(CounterMetricFamily(f"onward_{name}", about, labels=["app", *labels.split()]), samples)

    def _filled(self, family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
        for labels, value in samples:
            family.add_metric([self._app.name, *map(str, labels)], float(value))
        return family
