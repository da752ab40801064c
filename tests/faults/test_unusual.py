"""Exceptions and values that Celery would lose or stop on."""

import asyncio
import math
import threading
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel

from onward import App, Retry

app = App("unusual")
PROCESSES = 1
pytestmark = pytest.mark.usefixtures("cluster")


class Unpicklable(ConnectionError):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.lock = threading.Lock()


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


ERRORS = {
    "MemoryError": (MemoryError, "resource"),
    "SystemExit": (lambda: SystemExit(3), "final"),
    "KeyboardInterrupt": (KeyboardInterrupt, "final"),
    "CancelledError": (asyncio.CancelledError, "final"),
    "GeneratorExit": (GeneratorExit, "final"),
    "Unpicklable": (lambda: Unpicklable(code=7), "transient"),
    "Unprintable": (Unprintable, "final"),
    "ValueError": (lambda: ValueError("\ud800\x00 é"), "final"),
    "ExceptionGroup": (lambda: ExceptionGroup("both", [KeyError(1), KeyError(2)]), "final"),
}


@app.job(retry=Retry(0))
def raises(name: str) -> None:
    raise ERRORS[name][0]()


@app.job(retry=Retry(0))
async def raises_async(name: str) -> None:
    raise ERRORS[name][0]()


class Odd(BaseModel):
    big: int = 2**80
    exact: float = 0.1 + 0.2
    endless: float = math.inf
    price: Decimal = Decimal("0.10")
    empty: list[dict[str, list[int]]] = [{}, {"": []}]
    by_number: dict[int, bytes] = {7: b"\xff\x00"}
    at: datetime = datetime(2030, 1, 2, 3, 4, 5, 678901, UTC)
    id: UUID = UUID(int=1)
    text: str = '\x00 😀 {"__type__": "datetime"}'


@app.job()
def same(odd: Odd) -> Odd:
    return odd


@app.job()
def spoils(odd: Odd) -> Odd:
    odd.text = object()
    return odd


@pytest.mark.parametrize("job", [raises, raises_async])
def test_an_exception_keeps_its_type_and_costs_no_process(cluster, job):
    children = cluster.workers[0].children()
    for name, (_, kind) in ERRORS.items():
        error = job.submit(name).wait(30).steps[job.name].error
        assert (error.type, error.kind) == (name, kind)
        assert job.name in error.traceback
    assert cluster.workers[0].children() == children


def test_a_value_comes_back_equal_or_is_refused_by_its_fields_name():
    odd = Odd(**{name: field.default for name, field in Odd.model_fields.items()})
    assert same.submit(odd).wait(30).value == odd
    error = spoils.submit(odd).wait(30).steps["spoils"].error
    assert (error.kind, "text" in error.message) == ("final", True)
