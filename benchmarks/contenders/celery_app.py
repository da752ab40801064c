"""The race's cases on Celery's canvas, with late acks."""

import os
import time
from collections.abc import Sequence

from celery import Celery, chain, chord
from celery.result import AsyncResult

from benchmarks.cases import CHAIN_LENGTH, WAIT_SECONDS, Case

URL = os.environ["ONWARD_REDIS_URL"]

app = Celery("race", broker=URL, backend=URL)
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_serializer="msgpack",
    result_serializer="msgpack",
    accept_content=["msgpack"],
    worker_enable_remote_control=False,
    # One for each thread.
    redis_max_connections=1000,
    broker_transport_options={"max_connections": 1000},
)


@app.task
def increment(number: int, waits: bool = False) -> int:
    """Add one, as a run's last step."""
    if waits:
        time.sleep(WAIT_SECONDS)
    return number + 1


# Chains and chords pass values on by themselves, so only a run's last step stores its result.
@app.task(ignore_result=True)
def link(number: int) -> int:
    """Add one, inside a chain."""
    return number + 1


@app.task(ignore_result=True)
def double(number: int, waits: bool) -> int:
    """Double an item."""
    if waits:
        time.sleep(WAIT_SECONDS)
    return 2 * number


@app.task
def total(values: list[int]) -> int:
    """Sum the branches."""
    return sum(values)


def _submit(case: Case, number: int) -> AsyncResult:
    if case.shape == "job":
        return increment.delay(number, case.waits)
    if case.shape == "chain":
        return chain(link.s(number), *(link.s() for _ in range(CHAIN_LENGTH - 2)), increment.s()).delay()
    return chord([double.s(item, case.waits) for item in case.items(number)])(total.s())


def run_batch(case: Case, numbers: Sequence[int]) -> list[int]:
    """Submit a run for each number, and return their results."""
    runs = [_submit(case, number) for number in numbers]
    if case.idle:
        # By default it reads every earlier step's state each time that a notification arrives.
        return [run.get(follow_parents=False) for run in runs]
    # Reading in bulk is about 10% faster than `get` or `join_native`.
    found = dict(app.backend.get_many([run.id for run in runs], interval=0.05))
    return [found[run.id]["result"] for run in runs]
