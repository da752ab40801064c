"""The race's cases on Onward: its public API, on its defaults."""

import asyncio
from collections.abc import Sequence

from benchmarks.cases import WAIT_SECONDS, Case
from onward import App, each, needs

app = App("race")


@app.job()
def increment(number: int) -> int:
    """Add one."""
    return number + 1


@app.job()
async def slow_increment(number: int) -> int:
    """Wait, and add one."""
    await asyncio.sleep(WAIT_SECONDS)
    return number + 1


chain = app.flow("chain", input=int, output=int)


@chain.step()
def first(number: int = chain.input) -> int:
    """Add one."""
    return number + 1


@chain.step()
def second(number: int = needs(first)) -> int:
    """Add one."""
    return number + 1


@chain.step()
def third(number: int = needs(second)) -> int:
    """Add one."""
    return number + 1


@chain.step()
def fourth(number: int = needs(third)) -> int:
    """Add one."""
    return number + 1


@chain.result()
def fifth(number: int = needs(fourth)) -> int:
    """Add one."""
    return number + 1


trio = app.flow("trio", input=int, output=int)


@trio.step()
def left(number: int = trio.input) -> int:
    """Double the first of three consecutive numbers."""
    return 2 * number


@trio.step()
def middle(number: int = trio.input) -> int:
    """Double the second."""
    return 2 * (number + 1)


@trio.step()
def right(number: int = trio.input) -> int:
    """Double the third."""
    return 2 * (number + 2)


@trio.result()
def trio_total(a: int = needs(left), b: int = needs(middle), c: int = needs(right)) -> int:
    """Sum the branches."""
    return a + b + c


wide = app.flow("wide", input=list[int], output=int)


@wide.map()
def double(number: int = each(wide.input)) -> int:
    """Double an item."""
    return 2 * number


@wide.result()
def total(values: list[int] = needs(double)) -> int:
    """Sum the branches."""
    return sum(values)


slow_wide = app.flow("slow_wide", input=list[int], output=int)


@slow_wide.map()
async def slow_double(number: int = each(slow_wide.input)) -> int:
    """Wait, and double an item."""
    await asyncio.sleep(WAIT_SECONDS)
    return 2 * number


@slow_wide.result()
async def slow_total(values: list[int] = needs(slow_double)) -> int:
    """Sum the branches."""
    return sum(values)


def run_batch(case: Case, numbers: Sequence[int]) -> list[int]:
    """Submit a run for each number, and return their results."""
    if case.shape == "job":
        job = slow_increment if case.waits else increment
        runs = [job.submit(number) for number in numbers]
    elif case.shape == "chain":
        runs = [chain.submit(number) for number in numbers]
    elif case.width == 3:
        runs = [trio.submit(number) for number in numbers]
    else:
        flow = slow_wide if case.waits else wide
        runs = [flow.submit(case.items(number)) for number in numbers]
    return [run.wait().value for run in runs]
