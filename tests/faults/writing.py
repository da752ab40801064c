"""An app whose writes must not be repeated, for the tests of failovers."""

import asyncio

from onward import App, Retry, needs
from tests.support.journal import await_at, record, wait_at

app = App("writing")
TARGET = f"{__name__}:app"


@app.job(effect=True)
def write(n: int) -> int:
    record("call")
    return n


@app.job(effect=True)
async def slow_write(n: int) -> int:
    record("call")
    await asyncio.sleep(0.3)
    return n


@app.job(effect=True)
async def held_write() -> str:
    record("call")
    await await_at("go")
    return "written"


@app.job()
def held_read() -> str:
    record("call")
    wait_at("go")
    return "read"


@app.job()
def echo(n: int) -> int:
    return n


approval = app.flow("approval", input=int, output=int)
answer = approval.signal("answer", int)


@approval.result()
def approved(n: int = needs(answer)) -> int:
    return n


parent = app.flow("parent", input=int, output=int)


@parent.child(echo, retry=Retry(0))
def child(n: int = parent.input) -> int:
    record("call")
    wait_at("go")
    return n


@parent.result()
def from_child(n: int = needs(child)) -> int:
    return n
