"""Handlers that do what their run's input says, so that one flow can show every way of failing.

A script maps a handler to its acts: `{"fetch": "transient,ok", "fetch.fallback0": "final", "price[2]": "gap"}`.
Commas separate calls, and the last repeats. `wait+final` holds the call at its gate first, then fails.
"""

import asyncio
import time

from onward import (
    NOTHING,
    FinalError,
    GapError,
    ResourceError,
    Retry,
    TransientError,
    UncertainError,
    context,
)
from tests.support.failures import refused_post
from tests.support.journal import await_at, entries, record, wait_at

Script = dict[str, str]
QUICK = Retry(2, backoff=0.01)
ONCE = Retry(0)

ERRORS = {
    "transient": lambda: TransientError("try again"),
    "resource": lambda: ResourceError("slow down", retry_after=0.3),
    "final": lambda: FinalError("no use"),
    "gap": lambda: GapError("no such thing"),
    "uncertain": lambda: UncertainError("no reply"),
    "partial": lambda: FinalError("half done", partial="draft"),
    "bug": lambda: KeyError("oops"),
    "timeout": lambda: TimeoutError("read timed out"),
    "reset": lambda: ConnectionResetError("reset by peer"),
    "refused": refused_post,
}
VALUES = {"invalid": object(), "nothing": NOTHING}


def handler_name():
    attempt = context()
    return attempt.step if attempt.role == "run" else f"{attempt.step}.{attempt.role.replace(':', '')}"


def scripted(script, name, key, call):
    """The acts of one call, which counts from 1."""
    calls = script.get(f"{name}[{key}]", script.get(name, "ok")).split(",")
    return calls[min(call, len(calls)) - 1].split("+")


def _begin(script, value, details):
    name, attempt = handler_name(), context()
    call = record(name, value=value, idempotency_key=attempt.idempotency_key, attempt=attempt.attempt, **details)
    return name, scripted(script, name, attempt.key, call)


def _finish(last, value):
    if last in ERRORS:
        raise ERRORS[last]()
    assert last in ("ok", "wait", "swallow", *VALUES), last
    return VALUES.get(last, value)


def act(script, value=None, **details):
    """Record the call, and do as the script says. `value` is what a success returns."""
    name, acts = _begin(script, value, details)
    try:
        if "wait" in acts:
            wait_at(name)
        while "hang" in acts or "swallow" in acts:
            time.sleep(0.005)
    except BaseException:
        record(f"{name} stopped")
        if "swallow" not in acts:
            raise
    return _finish(acts[-1], value)


async def aact(script, value=None, **details):
    """`act` for async handlers."""
    name, acts = _begin(script, value, details)
    try:
        if "wait" in acts:
            await await_at(name)
        if "hang" in acts or "swallow" in acts:
            await asyncio.Event().wait()
    except BaseException:
        record(f"{name} stopped")
        if "swallow" not in acts:
            raise
    return _finish(acts[-1], value)


def shown(outcome):
    """An outcome as short text: its value, else the kind of its failure or its status."""
    return outcome.value if outcome.has_value else f"<{outcome.error.kind if outcome.error else outcome.status}>"


def settle(run):
    return run.wait(30, settled=True)


def play(flow, script=None, **acts):
    """Submit a script, and give the run and its report once it has settled."""
    run = flow.submit((script or {}) | acts)
    return run, settle(run)


def calls(run, name):
    return len(entries(run, name))


def keys_called(run, name):
    return sorted(entry["key"] for entry in entries(run, name))


def statuses(report):
    return {name: step.status for name, step in report.steps.items()}


def letters_of(app, run):
    return sorted((one for one in app.dead_letters.list() if one.run_id == run.id), key=lambda one: one.step)


def topics(app, run):
    return [(letter.step, letter.reason) for letter in letters_of(app, run)]
