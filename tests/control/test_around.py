"""Hooks around each attempt, and the attempt in log lines, on real workers."""

import logging
from contextlib import asynccontextmanager, contextmanager

import pytest

from onward import App, DefinitionError, FinalError, Retry, TransientError
from tests.support.journal import events, record

app = App("around")
PROCESSES = 1
pytestmark = pytest.mark.usefixtures("cluster")
logger = logging.getLogger("shop.stock")


@app.around_attempt
@contextmanager
def outer(attempt):
    record(f"enter {attempt.role} {attempt.attempt}")
    try:
        yield
    except BaseException as error:
        record(f"saw {type(error).__name__}")
        raise


@app.around_attempt
@contextmanager
def inner(attempt):
    if attempt.step == "barred":
        raise FinalError("not today")
    try:
        yield
    except ValueError:
        record("swallowed")


@app.job(retry=Retry(1, backoff=0))
def stock() -> int:
    logger.warning("looking", extra={"run_id": "the user's own", "step": 1, "attempt": 1})
    raise TransientError("down")


@stock.fallback()
async def cached() -> int:
    logger.warning("remembering")
    return 1


@app.job()
def barred() -> None:
    record()


@app.job()
async def hidden() -> None:
    raise ValueError


def test_it_sees_every_handler_and_its_exception():
    run = stock.submit()
    assert run.wait(30).value == 1
    failed = "saw TransientError"
    assert events(run) == ["enter run 1", failed, "enter run 2", failed, "enter fallback:0 1"]


def test_its_own_error_fails_the_attempt():
    run = barred.submit()
    assert run.wait(30).steps["barred"].error.message == "not today"
    assert events(run) == ["enter run 1", "saw FinalError"]


def test_it_cannot_turn_a_failure_into_a_success():
    assert "swallowed" in hidden.submit().wait(30).steps["hidden"].error.message


def test_log_lines_name_run_step_and_attempt(cluster):
    run = stock.submit()
    run.wait(30)
    for line in ("run #1: looking", "run #2: looking", "fallback:0 #1: remembering"):
        assert f"] {run.id} stock.stock {line}\n" in cluster.workers[0].log


def test_a_hook_that_gives_no_sync_context_manager_is_refused():
    def bare(attempt):
        yield

    @asynccontextmanager
    async def awaited(attempt):
        yield

    for hook in (bare, awaited):
        with pytest.raises(DefinitionError, match=r"above @contextlib\.contextmanager"):
            App("refusing").around_attempt(hook)
