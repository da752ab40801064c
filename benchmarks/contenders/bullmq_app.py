"""The race's cases on BullMQ, which locks a job while it runs. As a program, it is one worker."""

import asyncio
import os
import sys
from collections.abc import Sequence
from typing import Any

import uvloop
from bullmq import FlowProducer, Job, Queue, QueueEvents, Worker
from redis.asyncio import Redis

from benchmarks.cases import CHAIN_LENGTH, WAIT_SECONDS, Case

URL = os.environ["ONWARD_REDIS_URL"]
QUEUE = "race"
# Only a run's last job is kept. A parent has its own copy of its children's values.
_DISCARD = {"removeOnComplete": True}


def _pooled() -> dict[str, Any]:
    # Given a URL, BullMQ sends everything down one connection. A pool is 50% to 80% faster.
    client = Redis.from_url(URL, decode_responses=True, max_connections=1000, socket_timeout=None)
    return {"connection": client}


_loop = uvloop.new_event_loop()
asyncio.set_event_loop(_loop)
queue = Queue(QUEUE, _pooled())
flows = FlowProducer(_pooled())


async def process(job: Job, token: str) -> int | None:
    """Run one step."""
    if job.name == "total":
        return sum((await job.getChildrenValues()).values())
    if job.name == "link":
        number, remaining, last_id = job.data
        await _add_link(number + 1, remaining - 1, last_id)
        return None
    number, waits = job.data
    if waits:
        await asyncio.sleep(WAIT_SECONDS)
    return 2 * number if job.name == "double" else number + 1


async def _add_link(number: int, remaining: int, last_id: str) -> None:
    # Each link adding the next is about 15% faster than a flow of nested children.
    if remaining == 1:
        await queue.add("increment", [number, False], {"jobId": last_id})
    else:
        await queue.add("link", [number, remaining, last_id], {**_DISCARD})


async def _submit(case: Case, number: int) -> str:
    if case.shape == "job":
        return (await queue.add("increment", [number, case.waits])).id
    if case.shape == "chain":
        await _add_link(number, CHAIN_LENGTH, last_id := f"run-{number}")
        return last_id
    branches = [
        {"name": "double", "queueName": QUEUE, "data": [item, case.waits], "opts": _DISCARD}
        for item in case.items(number)
    ]
    return (await flows.add({"name": "total", "queueName": QUEUE, "data": {}, "children": branches}))["job"].id


async def _run_in_bulk(case: Case, numbers: Sequence[int]) -> list[int]:
    # Counting, then one read, is a little faster than reading each job or following the events.
    target = await queue.getCompletedCount() + len(numbers)
    ids = [await _submit(case, number) for number in numbers]
    while await queue.getCompletedCount() < target:
        await asyncio.sleep(0.005)
    found = {job.id: job.returnvalue for job in await queue.getCompleted(0, len(ids) - 1)}
    return [found[job_id] for job_id in ids]


class _Listener:
    """Collects results from the queue's events, which beats polling when runs come one by one."""

    def __init__(self) -> None:
        self._events: QueueEvents | None = None
        self._completed: asyncio.Queue[dict[str, Any]] = asyncio.Queue()

    async def run(self, case: Case, number: int) -> int:
        """Submit one run, and wait for its result."""
        if self._events is None:
            self._events = QueueEvents(QUEUE, {**_pooled(), "lastEventId": "0"})
            self._events.on("completed", lambda event, _: self._completed.put_nowait(event))
        job_id = await _submit(case, number)
        while (event := await self._completed.get())["jobId"] != job_id:
            pass
        return event["returnvalue"]


_listener = _Listener()


def run_batch(case: Case, numbers: Sequence[int]) -> list[int]:
    """Submit a run for each number, and return their results."""
    if case.idle:
        return [_loop.run_until_complete(_listener.run(case, number)) for number in numbers]
    return _loop.run_until_complete(_run_in_bulk(case, numbers))


async def _work(concurrency: int) -> None:
    await Worker(QUEUE, process, {**_pooled(), "concurrency": concurrency, "autorun": False}).run()


if __name__ == "__main__":
    _loop.run_until_complete(_work(int(sys.argv[1])))
