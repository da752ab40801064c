"""Who races, and how each one's workers are started.

The peers' settings are the fastest of those tried on two cores that keep a job through a worker's crash.
Each comment says what lost. Settings that live in code are explained in the contender's own module.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.cases import Case

PROCESSES = 2


@dataclass(frozen=True)
class Workers:
    """What follows `python -m`, how many times to start it, and the variables that it needs."""

    command: str
    copies: int = 1
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Contender:
    """A library in the race. `packages` are those whose versions the report lists."""

    name: str
    title: str
    packages: tuple[str, ...]
    workers: Callable[[Case], Workers]

    @property
    def module(self) -> str:
        """The module with its steps and its `run_batch`."""
        return f"benchmarks.contenders.{self.name}_app"


def _onward(case: Case) -> Workers:
    pool = " -P async" if case.waits else ""
    return Workers(f"onward -A benchmarks.contenders.onward_app:app worker -c {PROCESSES}{pool}")


def _celery(case: Case) -> Workers:
    # Two solo workers are about 30% faster than prefork with two children, since no parent relays each
    # message. Threads beat gevent on waiting steps. Only an unlimited prefetch keeps the threads fed.
    pool = "threads -c 50 --prefetch-multiplier 0" if case.waits else "solo -c 1 --prefetch-multiplier 64"
    quiet = "--without-gossip --without-mingle --without-heartbeat"
    return Workers(f"celery -A benchmarks.contenders.celery_app worker -P {pool} {quiet}", copies=PROCESSES)


def _dramatiq(case: Case) -> Workers:
    # 8 threads beat 1 and 2 and match 24, and gevent is no faster on waiting steps. Workers poll: the
    # default prefetch starves them, and the default pause of up to a second would be their idle latency.
    threads = 1 if case.idle else 100 if case.waits else 8
    return Workers(
        f"dramatiq benchmarks.contenders.dramatiq_app --processes {PROCESSES} --threads {threads}",
        environment={
            "dramatiq_queue_prefetch": "1000",
            "dramatiq_worker_timeout": "1" if case.idle else "10",
        },
    )


def _bullmq(case: Case) -> Workers:
    # Every free slot asks Redis for a job, so spare ones cost: 32 beat 100 on empty steps, 150 beat 500 on
    # waiting ones, and idle latency is ten times worse with 50 than with 1.
    concurrency = 1 if case.idle else 150 if case.waits else 32
    return Workers(f"benchmarks.contenders.bullmq_app {concurrency}", copies=PROCESSES)


def _taskiq(case: Case) -> Workers:
    # It uses uvloop by itself. Between 20 and 1,000, the number of tasks made little difference on empty
    # steps; waiting steps gain nothing beyond 200. Acknowledging any earlier could lose a result.
    return Workers(
        f"taskiq worker benchmarks.contenders.taskiq_app:broker --workers {PROCESSES} --ack-type when_saved "
        "--max-async-tasks 200 --max-prefetch 100 --no-parse --log-level WARNING"
    )


ONWARD = Contender("onward", "Onward", ("onward", "celery"), _onward)
CONTENDERS = {
    contender.name: contender
    for contender in (
        ONWARD,
        Contender("celery", "Celery", ("celery", "kombu"), _celery),
        Contender("dramatiq", "Dramatiq", ("dramatiq",), _dramatiq),
        Contender("bullmq", "BullMQ", ("bullmq", "uvloop"), _bullmq),
        Contender("taskiq", "Taskiq", ("taskiq", "taskiq-redis", "taskiq-pipelines", "uvloop"), _taskiq),
    )
}
