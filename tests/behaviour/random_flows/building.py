"""Turns a shape into a real flow, whose handlers follow the run's script until the run is healed."""

import asyncio
import inspect
import random
import time

from onward import (
    NOTHING,
    FinalError,
    Nothing,
    Outcome,
    Retry,
    context,
    each,
    gathered,
    maybe,
    needs,
    one_of,
)
from tests.behaviour.random_flows.shapes import APPROVAL, value_of
from tests.support.journal import entries, is_on, record
from tests.support.script import ERRORS, Script, handler_name


def build(app, shape):
    flow = app.flow(shape.name, input=Script, output=list[str], fail_fast=shape.fail_fast, timeout=shape.timeout)
    nodes = {}
    if shape.approval:
        silence = {"timeout": 0.01, "default": ["silence"]} if shape.approval == "silent" else {}
        nodes[APPROVAL] = flow.signal(APPROVAL, list[str], **silence)
    for step in shape.steps:
        nodes[step.name] = _declare(flow, step, nodes, pause=0.01 if shape.races else 0)
    return flow


def _parameters(flow, edges, nodes):
    found = {"script": (Script, flow.input)}
    for number, edge in enumerate(edges):
        sources = [nodes[name] for name in edge.sources]
        found[f"edge{number}"] = {
            "needs": lambda source: (list[str], needs(source)),
            "trusted": lambda source: (list[str], needs(source, trusted=True)),
            "maybe": lambda source: (Outcome[list[str]], maybe(source)),
            "gathered": lambda source: (list[Outcome[str]], gathered(source)),
            "one_of": lambda *sources: (list[str], one_of(*sources)),
        }[edge.mode](*sources)
    return found


def _function(body, parameters, returns, *, is_async=False, pause=0):
    def plain(**arguments):
        time.sleep(random.random() * pause)
        return body(**arguments)

    async def awaited(**arguments):
        await asyncio.sleep(random.random() * pause)
        return body(**arguments)

    function, kind = awaited if is_async else plain, inspect.Parameter.KEYWORD_ONLY
    declared = [inspect.Parameter(name, kind, default=edge, annotation=of) for name, (of, edge) in parameters.items()]
    function.__signature__ = inspect.Signature(declared, return_annotation=returns)
    function.__annotations__ = {name: of for name, (of, _) in parameters.items()} | {"return": returns}
    return function


def _declare(flow, step, nodes, pause):
    parameters, value_type = _parameters(flow, step.edges, nodes), str if step.over else list[str]
    retry = Retry(step.retries, backoff=0)
    options = {"name": step.name, "retry": retry, "on_final_failure": step.final, "deadline": step.deadline}
    options |= {"effect": bool(step.write), "idempotent": step.write == "idempotent"}
    if step.default:
        options["default"] = value_of(step, "default")
    if step.when is not None:
        asks = _parameters(flow, step.when, nodes)
        options["when"] = _function(lambda script, **_: f"{step.name}.when" not in script, asks, bool)
    if step.over:
        parameters["item"] = (str, each(nodes[step.over.name]))
        options |= {"min_ok": step.min_ok, "concurrency": step.concurrency}

    def handler(body, returns=value_type, given=parameters):
        return _function(lambda **read: body(step, **read), given, returns, is_async=step.is_async, pause=pause)

    node = (flow.result if step.is_result else flow.map if step.over else flow.step)(**options)(handler(_work))
    once_more, only_script = Retry(1, backoff=0), _parameters(flow, [], nodes)
    if step.fallback:
        node.fallback(retry=retry)(handler(_work))
    if step.compensator:
        node.compensate(retry=once_more)(handler(_work) if step.compensator == "repairs" else handler(_clean, None))
    if step.write == "reconciled":
        node.reconcile(retry=once_more)(handler(_look_up, value_type | Nothing, only_script))
    if step.undo:
        node.undo(retry=once_more)(handler(_undo, None, {"value": (value_type, None)} | only_script))
    return node


def _misbehave(step, script):
    """Raise what the script asks for, and give its act."""
    attempt = context()
    name = handler_name() + ("" if attempt.key is None else f"[{attempt.key}]")
    act = "ok" if is_on("healed") else script.get(name, "ok")
    if act in ("flaky", "lost", "unsent"):
        act = {"flaky": "transient", "unsent": "reset"}.get(act, act) if attempt.attempt == 1 else "ok"
    if act == "partial":
        raise FinalError("half done", partial=value_of(step, "partial"))
    if act in ERRORS:
        raise ERRORS[act]()
    return act


def _plain(argument):
    if isinstance(argument, Outcome):
        return argument.value if argument.has_value else None
    return [_plain(one) for one in argument] if isinstance(argument, list) else argument


def _note(event, **details):
    record(event, step=context().step, idempotency_key=context().idempotency_key, **details)


def _is_applied():
    return any(one["idempotency_key"] == context().idempotency_key for one in entries(context().run_id, "applied"))


def _work(step, script, **read):
    act, read = _misbehave(step, script), [_plain(read[name]) for name in sorted(read)]
    if step.write and not (step.write == "idempotent" and _is_applied()):
        _note("applied", read=read)
    if act == "lost":
        raise ConnectionResetError
    return value_of(step, context().role, read)


def _clean(step, script, **_):
    _misbehave(step, script)


def _look_up(step, script):
    _misbehave(step, script)
    return value_of(step, "run") if _is_applied() else NOTHING


def _undo(step, script, value):
    _misbehave(step, script)
    _note("undone")
