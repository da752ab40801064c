"""The app that most fault tests share."""

import asyncio
import contextlib
import ctypes
import os
import signal
import time

from onward import App, FinalError, Outcome, Retry, each, gathered, needs
from tests.support.journal import await_at, is_on, record, wait_at

app = App("faults")
TARGET = f"{__name__}:app"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def held_on(queue):
    """A job that waits at the gate "go", and gives the id of the process that finished it."""

    @app.job(name=f"held_{queue}", queue=queue)
    def held() -> int:
        record("call")
        wait_at("go")
        record("done")
        return os.getpid()

    return held


held, held_a, held_b, held_c, held_d = map(held_on, ("default", "a", "b", "c", "d"))


@app.job()
async def held_async() -> int:
    record("call")
    await await_at("go")
    record("done")
    return os.getpid()


@app.job()
def echo(text: str) -> str:
    return text


@app.job(queue="a")
def echo_a(text: str) -> str:
    return text


@app.job()
def fails(n: int) -> int:
    if not is_on("mended"):
        raise FinalError("broken")
    return n


@app.job(queue="c")
def holds_the_gil(seconds: int) -> int:
    record("call")
    return ctypes.PyDLL(None).sleep(seconds)


@app.job(queue="c")
async def shares_a_loop(blocks: bool) -> None:
    if record("call") == 1 and blocks:
        await asyncio.sleep(0.05)
        time.sleep(600)
    await await_at("go")


@app.job()
def crashes() -> None:
    record("call")
    die()


@app.job()
async def neighbour(guilty: bool) -> str:
    record("call")
    await asyncio.sleep(0.05)
    return die() if guilty else "fine"


batch = app.flow("batch", input=list[int], output=list[str])


@batch.map()
async def item(n: int = each(batch.input)) -> int:
    record("call")
    await asyncio.sleep(0.02)
    return die() if n < 0 else n


@batch.result()
def kinds(items: list[Outcome[int]] = gathered(item)) -> list[str]:
    return ["ok" if one.ok else one.error.kind for one in items]


def resist():
    record("call")
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(600)


@app.job(timeout=0.2, kill_after=0.5, retry=Retry(0))
def resists() -> None:
    resist()


@app.job(timeout=0.2, kill_after=0.5, retry=Retry(0))
def resists_with_the_gil() -> None:
    record("call")
    while True:
        with contextlib.suppress(BaseException):
            ctypes.PyDLL(None).sleep(600)


@app.job(timeout=0.2, kill_after=0.5, retry=Retry(0))
async def resists_async() -> None:
    record("call")
    while True:
        with contextlib.suppress(BaseException):
            await asyncio.sleep(600)


@app.job(timeout=0.2, kill_after=0.5, retry=Retry(0))
async def resists_on_the_loop() -> None:
    resist()


@app.job(timeout=0.2, kill_after=0.5, retry=Retry(0), effect=True)
def write_resists() -> None:
    resist()


@app.job(queue="c")
def resists_a_cancel() -> None:
    resist()


def _now_and_then_slow(manner):
    if manner != "unrecorded":
        record("call")
    if manner == "slow":
        wait_at("go")


@app.job()
def mostly_quick(manner: str) -> None:
    _now_and_then_slow(manner)


@app.job()
async def mostly_quick_async(manner: str) -> None:
    _now_and_then_slow(manner)


five = app.flow("five", input=int, output=int)


@five.step()
def one(n: int = five.input) -> int:
    return n + 1


@five.step()
def two(n: int = needs(one)) -> int:
    return n + 1


@five.step()
def three(n: int = needs(two)) -> int:
    return n + 1


@five.step()
def four(n: int = needs(three)) -> int:
    return n + 1


@five.result()
def last(n: int = needs(four)) -> int:
    return n + 1


fan = app.flow("fan", input=int, output=list[int])


@fan.step()
def source(n: int = fan.input) -> int:
    return n


@fan.step(queue="a")
def left(n: int = needs(source)) -> int:
    record()
    return n + 1


@fan.step(queue="a")
def right(n: int = needs(source)) -> int:
    record()
    return n + 2


@fan.result(queue="b")
def joined(a: int = needs(left), b: int = needs(right)) -> list[int]:
    record()
    return [a, b]
