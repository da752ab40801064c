"""What handlers did, kept in files outside Redis, and gates at which a test holds them."""

import asyncio
import json
import os
import time
from pathlib import Path

from onward import context

FOLDER_VARIABLE = "TEST_JOURNAL"


def folder():
    return Path(os.environ[FOLDER_VARIABLE])


def record(event=None, **details):
    """From a handler: note a call under its run, by default with the step's name. Gives the calls so far."""
    attempt = context()
    event = event or attempt.step
    line = {"event": event, "key": attempt.key, "pid": os.getpid(), "parent": os.getppid(), "at": time.time()}
    with (folder() / attempt.run_id).open("a") as file:
        file.write(json.dumps(line | details) + "\n")
    return sum(entry["key"] == attempt.key for entry in entries(attempt.run_id, event))


def entries(run, event=None):
    """What a run's handlers recorded. `run` is a Run or an id."""
    path = folder() / getattr(run, "id", run)
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]


def events(run):
    return [entry["event"] for entry in entries(run)]


def until(condition, timeout=30, what=None):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what or condition} did not happen in {timeout} s"
        time.sleep(0.005)
    return value


def seen(run, event, count=1, timeout=30):
    """The entry of an event, once it has been recorded `count` times."""
    return until(lambda: entries(run, event)[count - 1 :], timeout, f"call {count} of {event}")[0]


def switch_on(run, name):
    """Open a gate, or flip a switch, for one run."""
    (folder() / f"{getattr(run, 'id', run)}.{name}").touch()


def is_on(name):
    """From a handler."""
    return (folder() / f"{context().run_id}.{name}").exists()


def wait_at(name):
    """From a handler: block until the test opens the gate."""
    while not is_on(name):
        time.sleep(0.005)


async def await_at(name):
    while not is_on(name):
        await asyncio.sleep(0.005)
