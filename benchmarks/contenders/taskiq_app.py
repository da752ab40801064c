"""The race's cases on Taskiq, with Redis streams: its only Redis broker that acknowledges."""

import asyncio
import functools
import os
from collections.abc import Sequence

import uvloop
from taskiq import AsyncTaskiqTask
from taskiq.serializers import ORJSONSerializer
from taskiq_pipelines import Pipeline, PipelineMiddleware
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker
from taskiq_redis.exceptions import ResultIsMissingError

from benchmarks.cases import CHAIN_LENGTH, WAIT_SECONDS, Case

URL = os.environ["ONWARD_REDIS_URL"]
# Unbounded pools open a connection for each waiting step, which costs a third of the speed.
_CONNECTIONS = 20
_POLL_SECONDS = 0.01

backend = RedisAsyncResultBackend(URL, max_connection_pool_size=_CONNECTIONS)
broker = (
    RedisStreamBroker(URL, consumer_id="0", max_connection_pool_size=_CONNECTIONS)
    .with_result_backend(backend)
    .with_serializer(ORJSONSerializer())
    .with_middlewares(PipelineMiddleware())
)


@broker.task
async def increment(number: int, waits: bool = False) -> int:
    """Add one."""
    if waits:
        await asyncio.sleep(WAIT_SECONDS)
    return number + 1


@broker.task
async def double(number: int, waits: bool) -> int:
    """Double an item."""
    if waits:
        await asyncio.sleep(WAIT_SECONDS)
    return 2 * number


@broker.task
async def total(branch_ids: list[str], poll: float) -> int:
    """Wait for the branches, and sum them."""
    return sum(await _results(branch_ids, poll))


chain = functools.reduce(Pipeline.call_next, [increment] * CHAIN_LENGTH, Pipeline(broker))


async def _result(task_id: str, poll: float) -> int:
    # One round trip for a finished task, where `wait_result` takes two.
    while True:
        try:
            return (await backend.get_result(task_id)).return_value
        except ResultIsMissingError:
            await asyncio.sleep(poll)


async def _results(task_ids: list[str], poll: float) -> list[int]:
    if len(task_ids) < _CONNECTIONS:
        return [await _result(task_id, poll) for task_id in task_ids]
    # Reading a pool's worth at a time is about 20% faster than one by one.
    values = []
    for start in range(0, len(task_ids), _CONNECTIONS):
        values += await asyncio.gather(*(_result(each, poll) for each in task_ids[start : start + _CONNECTIONS]))
    return values


async def _submit(case: Case, number: int, poll: float) -> AsyncTaskiqTask[int]:
    if case.shape == "job":
        return await increment.kiq(number, case.waits)
    if case.shape == "chain":
        return await chain.kiq(number)
    # `Pipeline.map` polls for its branches in the same way, but with two more messages: on three branches
    # it has under 60% of this speed.
    return await total.kiq([(await double.kiq(item, case.waits)).task_id for item in case.items(number)], poll)


async def _run_batch(case: Case, numbers: Sequence[int]) -> list[int]:
    poll = 0 if case.idle else _POLL_SECONDS
    return await _results([(await _submit(case, number, poll)).task_id for number in numbers], poll)


@functools.cache
def _producer_loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    loop.run_until_complete(broker.startup())
    return loop


def run_batch(case: Case, numbers: Sequence[int]) -> list[int]:
    """Submit a run for each number, and return their results."""
    return _producer_loop().run_until_complete(_run_batch(case, numbers))
