"""Jobs and ordinary Celery tasks that wait at a gate, for a worker that is steered by remote control."""

import os
import time

from celery.exceptions import SoftTimeLimitExceeded

from onward import App
from tests.support.journal import await_at, folder, record, wait_at

TARGET = "tests.faults.steered:app"


def make():
    """A Celery app keeps its connections, so each test's client is a new app."""
    made = App("steered")

    @made.job()
    def held() -> None:
        record("call")
        wait_at("go")

    @made.job()
    async def awaited() -> None:
        record("call")
        await await_at("go")

    @made.job()
    def where() -> int:
        return os.getppid()

    @made.job(queue="a")
    def where_a() -> int:
        return os.getppid()

    @made.celery.task(name="now", shared=False)
    def now():
        return time.monotonic()

    @made.celery.task(name="endless", shared=False)
    def endless():
        try:
            (folder() / "began").touch()
            time.sleep(600)
        except SoftTimeLimitExceeded:
            return "out of time"
        finally:
            (folder() / "ended").touch()

    return made


app = make()
