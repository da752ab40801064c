"""Fan-outs of each shape. Through Celery's signals, the worker notes every header and body that a process runs."""

import json
import os
import time

from celery import signals

from onward import App, FinalError, Retry, TransientError, each, needs
from tests.support.journal import folder, record, wait_at

app = App("fanning")
TARGET = "tests.faults.fanning:app"


@signals.task_prerun.connect
def note_message(task, task_id, **_):
    body = task.request.chord
    if body or task.name == "onward.join":
        chord = body["options"]["task_id"] if body else task_id
        run_id, join, _ = chord.split(".")
        line = {"event": "header" if body else "body", "join": join, "group": task.request.group, "pid": os.getpid()}
        with (folder() / f"{run_id}.messages").open("a") as file:
            file.write(json.dumps(line) + "\n")


def branch(trouble="", *, first=False):
    """It costs more than a message. The branch that is not `first` has the trouble, and so ends last."""
    time.sleep(0.005)
    calls = record()
    if trouble and not first and calls == 1:
        if trouble == "handed back":
            wait_at("never")
        raise TransientError("not yet") if trouble == "retried" else FinalError("not at all")
    return 1


def start(flow):
    def source(trouble: str = flow.input) -> str:
        return trouble

    return needs(flow.step()(source))


def pair(flow, edge, prefix="", declare=None):
    """Two branches from one edge, and their join."""

    @flow.step(name=f"{prefix}left")
    def left(trouble: str = edge) -> int:
        return branch(trouble, first=True)

    @flow.step(name=f"{prefix}right", retry=Retry(1, backoff=0.2))
    def right(trouble: str = edge) -> int:
        return branch(trouble)

    @right.fallback()
    def instead() -> int:
        time.sleep(0.2)
        return 1

    @(declare or flow.result)(name=f"{prefix}join")
    def join(a: int = needs(left), b: int = needs(right)) -> int:
        record()
        return a + b

    return needs(join)


def spread(flow, edge, prefix="", declare=None):
    """A map of two items, and its join."""

    @flow.step(name=f"{prefix}listed")
    def listed(trouble: str = edge) -> list[str]:
        return ["", trouble]

    @flow.map(name=f"{prefix}item", retry=Retry(1, backoff=0.2))
    def item(trouble: str = each(listed)) -> int:
        return branch(trouble)

    @item.fallback()
    def instead() -> int:
        time.sleep(0.2)
        return 1

    @(declare or flow.result)(name=f"{prefix}join")
    def join(numbers: list[int] = needs(item)) -> int:
        record()
        return sum(numbers)

    return needs(join)


named, mapped, roots, nested = (
    app.flow(name, input=str, output=int) for name in ("named", "mapped", "roots", "nested")
)
pair(named, start(named))
spread(mapped, start(mapped))
pair(roots, roots.input)
source = start(nested)


@nested.step()
def outer(trouble: str = source) -> str:
    time.sleep(0.005)
    return trouble


inner_pair, inner_map = pair(nested, needs(outer), "pair_", nested.step), spread(nested, source, "map_", nested.step)


@nested.result(name="join")
def both(a: int = inner_pair, b: int = inner_map) -> int:
    record()
    return (a + b) // 2


cheap = app.flow("cheap", input=list[int], output=int)


@cheap.map()
def same(n: int = each(cheap.input)) -> int:
    return n


@cheap.result(name="join")
def total(numbers: list[int] = needs(same)) -> int:
    return sum(numbers)
