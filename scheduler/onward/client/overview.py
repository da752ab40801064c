"""An app at a glance: its flows and how they fare, its queues and its workers."""

import math
from collections import Counter
from dataclasses import dataclass

from onward.client.client import Client
from onward.client.dead_letters import DeadLetters
from onward.client.policy import LivePolicy, Setting
from onward.flows.plan import FALLBACK, RUN, Plan
from onward.ledger import browsing, evictions, queues, server, stats
from onward.ledger.memory import Memory, read_memory
from onward.ledger.stats import Stats, StepStats
from onward.ledger.workers import WorkerInfo
from onward.statuses import RunStatus


@dataclass(frozen=True)
class StepRates:
    """How a step has fared since the app first ran. A rate is `None` while there is nothing to go by.

    `failure_rate` is the share of its primary handler's attempts that failed, not counting gaps.
    `fallback_rate` is the share of its answers that came from a fallback.
    """

    name: str
    attempts: int
    failures: dict[str, int]
    failure_rate: float | None
    fallback_rate: float | None
    mean_seconds: float | None


@dataclass(frozen=True)
class FlowView:
    """One flow. `stored` counts the runs that are kept now, and `ended` all that ever ended."""

    name: str
    paused: bool
    queues: list[str]
    stored: dict[RunStatus, int]
    ended: dict[str, int]
    failure_rate: float | None
    letters: int
    steps: list[StepRates]
    policy: list[Setting]


@dataclass(frozen=True)
class QueueView:
    """`depth` counts ready steps and items, `age` is the oldest one's in seconds, and `messages` are Celery's."""

    name: str
    depth: int
    messages: int
    age: float
    workers: list[str]
    processes: int
    paused: bool


class Overview:
    """`app.overview`. It goes by what workers have registered, so it needs none of their code."""

    def __init__(self, client: Client, policy: LivePolicy) -> None:
        self._client, self._policy = client, policy

    def plans(self) -> dict[str, Plan]:
        """Every flow's graph, under the policy in force."""
        policy = self._client.runtime.follow_policy()
        return {name: policy.applied_to(plan) for name, plan in self._client.plans().items()}

    def flows(self, name: str | None = None) -> list[FlowView]:
        """Each flow, or one, with its effective policy and its rates."""
        plans = self.plans()
        chosen = [plans[self._client.plan(name).name]] if name is not None else list(plans.values())
        counters, paused, stored, letters = self.stats(), self.paused(), self.stored_runs(), self.open_letters()
        settings: dict[str, list[Setting]] = {}
        for setting in self._policy.show(name):
            settings.setdefault(setting.target.partition(".")[0], []).append(setting)
        views = []
        for plan in chosen:
            ended = {status.value: count for status in RunStatus if (count := counters.ended[plan.name, status])}
            views.append(
                FlowView(
                    name=plan.name,
                    paused=f"flow:{plan.name}" in paused,
                    queues=sorted(plan.queues),
                    stored={status: stored[plan.name, status] for status in RunStatus if (plan.name, status) in stored},
                    ended=ended,
                    failure_rate=_share(ended.get(RunStatus.FAILED, 0), sum(ended.values())),
                    letters=letters[plan.name],
                    steps=[_rates(step.name, counters.steps[f"{plan.name}.{step.name}"]) for step in plan.steps],
                    policy=settings.get(plan.name, []),
                )
            )
        return views

    def queues(self) -> list[QueueView]:
        """Every queue that a flow uses, a worker serves or work waits in."""
        ledger = self._client.runtime.ledger
        workers, lists, paused = self.workers(), queues.ready_lists(ledger), self.paused()
        names = {one.queue for one in lists}.union(
            *(plan.queues for plan in self.plans().values()), *(worker.queues for worker in workers)
        )
        views = []
        for name in sorted(names):
            own = [one for one in lists if one.queue == name]
            oldest = queues.oldest_time(ledger, own)
            serving = [worker for worker in workers if name in worker.queues and not worker.draining]
            views.append(
                QueueView(
                    name=name,
                    depth=sum(queues.depth(ledger, one) for one in own),
                    messages=queues.count_messages(ledger, name),
                    age=max(server.server_time(ledger) - oldest, 0) / 1000 if oldest else 0.0,
                    workers=[worker.name for worker in serving],
                    processes=sum(worker.processes for worker in serving),
                    paused=f"queue:{name}" in paused,
                )
            )
        return views

    def workers(self) -> list[WorkerInfo]:
        """The workers whose lease is running."""
        return server.live_workers(self._client.runtime.ledger)

    def memory(self) -> Memory:
        """How full Redis is, and when it will be full."""
        return read_memory(self._client.runtime.ledger, server.server_info(self._client.runtime.ledger))

    def has_evicted(self) -> bool:
        """Whether Redis has evicted keys, so that submits are refused."""
        return evictions.has_evicted(self._client.runtime.ledger, server.server_info(self._client.runtime.ledger))

    def paused(self) -> list[str]:
        """What is paused, as "queue:NAME", "flow:NAME" and "step:FLOW.STEP"."""
        return self._policy.paused()

    def stats(self) -> Stats:
        """The counters of attempts, ended runs and dead letters since the app first ran."""
        return stats.read_stats(self._client.runtime.ledger)

    def stored_runs(self) -> dict[browsing.Index, int]:
        """How many runs are kept now, by flow and status."""
        ledger = self._client.runtime.ledger
        return browsing.count_runs(ledger, browsing.flow_names(ledger), -math.inf, math.inf)

    def open_letters(self) -> Counter[str]:
        """How many dead letters are open, by flow."""
        counts: Counter[str] = Counter()
        for group in DeadLetters(self._client).groups():
            counts[group.newest.flow] += group.count
        return counts


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _rates(name: str, counted: StepStats) -> StepRates:
    primary = {outcome: count for (role, outcome), count in counted.attempts.items() if role == RUN}
    failures = {outcome: count for outcome, count in sorted(primary.items()) if outcome != "success"}
    fallen = sum(n for (role, end), n in counted.attempts.items() if role.startswith(FALLBACK) and end == "success")
    return StepRates(
        name=name,
        attempts=sum(primary.values()),
        failures=failures,
        failure_rate=_share(sum(failures.values()) - failures.get("gap", 0), sum(primary.values())),
        fallback_rate=_share(fallen, fallen + primary.get("success", 0)),
        mean_seconds=_share(counted.seconds, sum(counted.buckets)),
    )
