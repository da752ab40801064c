"""Flows that are long, wide or heavy. The worker notes the size of each message that it receives."""

import asyncio
import json

from celery import signals

from onward import App, Retry, TransientError, each, needs
from tests.support.journal import folder

app = App("large")


@signals.task_received.connect
def note_size(request, **_):
    with (folder() / "message sizes").open("a") as file:
        print(len(json.dumps(request.message.serializable(), default=bytes.decode)), file=file)


def make_chain(length):
    """Its steps take turns on two queues, so that each needs a message if no worker serves both."""
    flow = app.flow(f"chain{length}", input=int, output=int)
    edge = flow.input
    for index in range(length):

        def step(n: int = edge) -> int:
            return n + 1

        declare = flow.result if index == length - 1 else flow.step
        edge = needs(declare(name=f"step{index}", queue="ab"[index % 2])(step))
    return flow


def make_stages(count):
    flow = app.flow(f"stages{count}", input=list[int], output=list[int])
    source = flow.input
    for index in range(count):

        def branch(n: int = each(source)) -> int:
            return n + 1

        def gather(numbers: list[int] = needs(flow.map(name=f"map{index}", queue="a")(branch))) -> list[int]:  # noqa: B008
            return numbers

        source = (flow.result if index == count - 1 else flow.step)(name=f"join{index}", queue="b")(gather)
    return flow


chains = {length: make_chain(length) for length in (100, 1000)}
stages = {count: make_stages(count) for count in (1, 10)}


@app.job()
def text_of(length: int) -> str:
    return "x" * length


@app.job(retry=Retry(40, backoff=0))
def verbose() -> None:
    raise TransientError("x" * 1_000_000)


counted = app.flow("counted", input=int, output=list[int])


@counted.step()
def zeros(count: int = counted.input) -> list[int]:
    return [0] * count


@counted.map()
def same(n: int = each(zeros)) -> int:
    return n


@counted.result()
def listed(numbers: list[int] = needs(same)) -> list[int]:
    return numbers


@app.job()
async def sleeper(n: int) -> int:
    if not (folder() / "awake").exists():
        await asyncio.sleep(600)
    return n
