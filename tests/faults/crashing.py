"""An app whose processes kill themselves at a named point, once, when the test arms it."""

import contextlib
import functools
import os
import time

from onward import App, GapError, Outcome, maybe, needs
from onward.ledger import attempts, runs
from tests.faults.flows import die
from tests.support.journal import folder, record

app = App("crashing")
flow = app.flow("flow", input=int, output=list[int])


def unique():
    """A value that only this call makes. It takes long enough that the branches go out as a chord."""
    time.sleep(0.005)
    value = time.monotonic_ns()
    record(value=value)
    return value


@flow.step()
def top(n: int = flow.input) -> int:
    return unique()


@flow.step()
def left(n: int = needs(top)) -> int:
    record("read", value=n)
    return unique()


@flow.step()
def right(n: int = needs(top)) -> int:
    record("read", value=n)
    return unique()


@flow.step()
def join(a: int = needs(left), b: int = needs(right)) -> list[int]:
    record()
    return [a, b]


@flow.step()
def missing(pair: list[int] = needs(join)) -> int:
    raise GapError("only so that the run needs a decision")


@flow.result()
def result(pair: list[int] = needs(join), gap: Outcome[int] = maybe(missing)) -> list[int]:
    return pair


def trigger(point):
    return folder() / f"crash {point}"


def _crash_if_armed(point):
    with contextlib.suppress(FileNotFoundError):
        trigger(point).unlink()
        die()


def _trap(owner, name, point, applies=lambda *args, **options: True):
    original = getattr(owner, name)

    @functools.wraps(original)
    def trapped(*args, **options):
        if not applies(*args, **options):
            return original(*args, **options)
        _crash_if_armed(f"before {point}")
        reply = original(*args, **options)
        _crash_if_armed(f"after {point}")
        return reply

    setattr(owner, name, trapped)


def _settles(step):
    return lambda ledger, profile, session, sequence, settlements, *_, **__: f"|{step}" in repr(settlements)


def with_traps():
    """Only in a worker: the test's own process must not be wrapped."""
    _trap(attempts, "complete_and_claim", "claim", lambda *args, **_: args[-2] and not args[-1])
    _trap(attempts, "complete_and_claim", "body", lambda *args, **_: args[-1])
    for step in ("top", "left", "join"):
        _trap(attempts, "complete_and_claim", f"settling {step}", _settles(step))
    main_process = os.getpid()  # its sweep decides too, and its death would leave no worker
    _trap(runs, "commit", "decision", lambda *args, **options: os.getpid() != main_process)
    _trap(attempts, "settle", "recovery")
    return app
