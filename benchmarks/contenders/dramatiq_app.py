"""The race's cases on Dramatiq, which acknowledges a message after it has run."""

import os
import time
from collections.abc import Sequence

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from redis import Redis

from benchmarks.cases import CHAIN_LENGTH, WAIT_SECONDS, Case

_RESULT_TIMEOUT_MS = 60_000

# The client's defaults allow too few connections for the threads, and cut a blocking read short.
client = Redis.from_url(os.environ["ONWARD_REDIS_URL"], max_connections=1000, socket_timeout=None)
broker = RedisBroker(client=client)
broker.add_middleware(Results(backend=RedisBackend(client=client)))
dramatiq.set_broker(broker)


@dramatiq.actor(store_results=True)
def increment(number: int, waits: bool = False) -> int:
    """Add one, as a run's last step."""
    if waits:
        time.sleep(WAIT_SECONDS)
    return number + 1


@dramatiq.actor
def link(number: int) -> int:
    """Add one inside a chain, storing nothing."""
    return number + 1


@dramatiq.actor(store_results=True)
def double(number: int, waits: bool) -> int:
    """Double an item."""
    if waits:
        time.sleep(WAIT_SECONDS)
    return 2 * number


@dramatiq.actor(store_results=True)
def total(branch_ids: list[str]) -> int:
    """Wait for the branches, and sum them."""
    branch = double.message()
    return sum(_result(branch.copy(message_id=branch_id)) for branch_id in branch_ids)


def _result(message: dramatiq.Message) -> int:
    return message.get_result(block=True, timeout=_RESULT_TIMEOUT_MS)


def _submit(case: Case, number: int) -> dramatiq.Message:
    if case.shape == "job":
        return increment.send(number, case.waits)
    if case.shape == "chain":
        links = [link.message(number), *(link.message() for _ in range(CHAIN_LENGTH - 2))]
        return dramatiq.pipeline([*links, increment.message()]).run().messages[-1]
    # A join queued behind its branches is about 30% faster than a group's completion callback.
    return total.send([double.send(item, case.waits).message_id for item in case.items(number)])


def run_batch(case: Case, numbers: Sequence[int]) -> list[int]:
    """Submit a run for each number, and return their results."""
    runs = [_submit(case, number) for number in numbers]
    return [_result(run) for run in runs]
