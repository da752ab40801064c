"""Ordinary Python inside steps, on both pools: exits, context variables, decorators and waiting."""

import asyncio
import decimal
import functools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from onward import App, Retry
from tests.support.journal import await_at, entries, record, seen, switch_on, until

app = App("ordinary")
PROCESSES = 1
pytestmark = pytest.mark.usefixtures("cluster")


async def exit_soon(how):
    await asyncio.sleep(0)
    raise KeyboardInterrupt if how == "interrupt" else SystemExit(3)


@app.job()
async def exits(how: str) -> None:
    record()
    if how in ("gather", "interrupt"):
        await asyncio.gather(exit_soon(how), asyncio.sleep(0))
    elif how == "group":
        async with asyncio.TaskGroup() as group:
            group.create_task(exit_soon(how))
    elif how == "task":
        forgotten = asyncio.create_task(exit_soon(how))
        forgotten.add_done_callback(asyncio.Task.exception)
    elif how == "callback":
        asyncio.get_running_loop().call_later(0.01, sys.exit, "enough")
    elif how == "later":
        asyncio.get_running_loop().call_later(0.05, sys.exit)
        return
    else:
        await await_at("go")
        return
    await asyncio.Event().wait()


def test_an_exit_in_a_task_or_a_callback_fails_that_run_alone(cluster):
    ways = ["gather", "interrupt", "group", "task", "callback"]
    children = cluster.workers[0].children()
    bystander, later, *runs = exits.submit_many(["stays", "later", *ways])
    for how, run in zip(ways, runs, strict=True):
        error = run.wait(30).steps["exits"].error
        assert (error.kind, error.type) == ("final", "KeyboardInterrupt" if how == "interrupt" else "SystemExit")
    until(lambda: "belongs to no running step" in cluster.workers[0].log)
    switch_on(bystander, "go")
    assert [run.wait(30).status for run in (bystander, later)] == ["COMPLETED"] * 2
    assert [len(entries(run)) for run in (bystander, later, *runs)] == [1] * 7
    assert cluster.workers[0].children() == children


at_import, by_sync_hook, by_async_hook = (ContextVar(name, default="unset") for name in "abc")
if "worker" in sys.argv:
    at_import.set("import")
    decimal.getcontext().rounding = decimal.ROUND_HALF_UP


@app.on_worker_start
async def set_in_async_hook():
    by_async_hook.set("async hook")
    decimal.setcontext(decimal.Context(prec=7, rounding=decimal.getcontext().rounding))


@app.on_worker_start
def set_in_sync_hook():
    by_sync_hook.set("sync hook")


def look_and_spoil():
    price = decimal.Decimal("2.665").quantize(decimal.Decimal("0.01"))
    found = [str(price), str(decimal.Decimal(1) / 3), at_import.get(), by_sync_hook.get(), by_async_hook.get()]
    decimal.getcontext().rounding, decimal.getcontext().prec = decimal.ROUND_DOWN, 3
    for variable in (at_import, by_sync_hook, by_async_hook):
        variable.set("spoilt")
    return found


@app.job()
def looks() -> list[str]:
    return look_and_spoil()


@app.job()
async def looks_async() -> list[str]:
    return look_and_spoil()


def test_every_step_starts_with_the_variables_of_the_import_and_the_hooks():
    for job in (looks, looks, looks_async, looks_async, looks):
        assert job.submit().wait(30).value == ["2.67", "0.3333333", "import", "sync hook", "async hook"]


label = ContextVar("label", default="")


def runs_its_own_loop(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return asyncio.run(fn(*args, **kwargs))

    return wrapper


def passes_it_on(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        label.set("labelled ")
        return fn(*args, **kwargs)

    return wrapper


def in_a_thread(fn):
    @functools.wraps(fn)
    async def wrapper(*args, **kwargs):
        return await asyncio.to_thread(fn, *args, **kwargs)

    return wrapper


async def shout(text: str) -> str:
    await asyncio.sleep(0)
    record()
    return label.get() + text.upper()


def shout_sync(text: str) -> str:
    record()
    return text.upper()


WRAPPED = {
    app.job(name="own_loop")(runs_its_own_loop(shout)): "HI",
    app.job(name="passed_on")(passes_it_on(shout)): "labelled HI",
    app.job(name="threaded")(in_a_thread(shout_sync)): "HI",
    app.job(name="threaded_passed_on")(passes_it_on(in_a_thread(shout_sync))): "HI",
    app.job(name="passed_on_to_own_loop")(passes_it_on(runs_its_own_loop(shout))): "labelled HI",
}


def test_a_wrapper_may_be_of_the_other_kind_than_its_function():
    for job, value in [*WRAPPED.items()] * 2:
        run = job.submit("hi")
        assert (run.wait(30).value, len(entries(run))) == (value, 1), job.name


@app.job(timeout=0.3, retry=Retry(1, backoff=0))
@runs_its_own_loop
async def dawdles() -> None:
    try:
        if record("call") == 1:
            await await_at("never")
    finally:
        time.sleep(0.1)
        record("end")


def test_a_wrappers_own_loop_is_stopped_before_the_retry():
    run = dawdles.submit()
    assert run.wait(30).status == "COMPLETED"
    assert [entry["event"] for entry in entries(run)] == ["call", "end"] * 2
    assert seen(run, "call")["pid"] == seen(run, "call", 2)["pid"]


@app.job()
def double(n: int) -> int:
    return n * 2


@app.job()
def waits() -> int:
    return double.submit(2).wait().value


@app.job()
async def awaits() -> int:
    return (await (await double.asubmit(2))).value


@app.job()
async def blocks_its_loop() -> int:
    return double.submit(2).wait().value


@app.job()
def waits_in_a_thread() -> int:
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(double.submit(2).wait, 20).result().value


@pytest.mark.parametrize("job", [waits, waits_in_a_thread, awaits, blocks_its_loop])
def test_a_wait_inside_a_step_works_or_is_refused_with_what_to_use(pool, job):
    for run in job.submit_many([{}] * 3):
        report = run.wait(30)
        if pool == "async" and job is not blocks_its_loop:
            assert report.value == 4
        else:
            error = report.steps[job.name].error
            assert (error.kind, "@flow.child" in error.message) == ("final", True)
