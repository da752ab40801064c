"""The flows that `benchmarks.wide` and `benchmarks.scale` time."""

import inspect
import time
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from onward import App, FinalError, Retry, TransientError, context, each, needs

app = App("wide")


class Line(BaseModel):
    """A line of an order."""

    sku: str
    price: Decimal
    tags: list[str]


class Order(BaseModel):
    """A nested model."""

    customer: str
    lines: list[Line]


@app.job()
def same(number: int) -> int:
    """Do nothing."""
    return number


@app.job()
def nap(seconds: float) -> float:
    """Hold a process."""
    time.sleep(seconds)
    return seconds


@app.job(retry=Retry(3, backoff=0.01))
def flaky(number: int) -> int:
    """Fail the first attempt of three numbers in ten."""
    if number % 10 < 3 and context().attempt == 1:
        raise TransientError("not yet")
    return number


@app.job()
def degraded(number: int) -> int:
    """Always fall back."""
    raise FinalError("down")


@degraded.fallback()
def spare(number: int) -> int:
    """Answer in its place."""
    return number


@app.job()
def repaired(number: int) -> int:
    """Always need a repair."""
    raise FinalError("half done", partial=0)


@repaired.compensate()
def repair(number: int) -> int:
    """Finish the work."""
    return number


@app.job()
def broken(number: int) -> int:
    """Fail until the worker's folder holds the fix."""
    if not Path("fix").exists():
        raise FinalError("a bug")
    return number


def chain(name: str, value: Any, length: int) -> Any:
    """A flow that passes a value along."""
    flow = app.flow(name, input=value, output=value)
    edge = flow.input
    for index in range(length):

        def link(passed: value = edge) -> value:
            return passed

        edge = needs((flow.result if index == length - 1 else flow.step)(name=f"link{index}")(link))
    return flow


def parallel(name: str, width: int) -> Any:
    """A flow of named steps side by side, and their sum."""
    flow = app.flow(name, input=int, output=int)

    def branch(number: int = flow.input) -> int:
        return number

    def join(**found: int) -> int:
        return sum(found.values())

    edges = [needs(flow.step(name=f"branch{index}")(branch)) for index in range(width)]
    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(f"b{i}", kind, default=edge, annotation=int) for i, edge in enumerate(edges)]
    join.__signature__ = inspect.Signature(parameters, return_annotation=int)  # type: ignore[attr-defined]
    flow.result()(join)
    return flow


texts, orders = chain("texts", str, 5), chain("orders", Order, 5)
chains = {length: chain(f"chain{length}", int, length) for length in (100, 1000)}
parallels = {width: parallel(f"parallel{width}", width) for width in (100, 1000)}

fan = app.flow("fan", input=list[float], output=int)


@fan.map()
def branch(seconds: float = each(fan.input)) -> str:
    """Take some time."""
    if seconds:
        time.sleep(seconds)
    return "done"


@fan.result()
def count(done: list[str] = needs(branch)) -> int:
    """Count the branches."""
    return len(done)
