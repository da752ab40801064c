"""An existing Celery task as a step. It runs on its own workers, and no worker of Onward's waits for it."""

import functools
import inspect
import logging
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack, overload

import msgspec
from msgspec.structs import replace

from onward.errors import DefinitionError, FinalError, TransientError, UnavailableError, UncertainError
from onward.flows.graph import Node, Plain
from onward.flows.names import switch
from onward.flows.policy import MapOptions, StepOptions
from onward.flows.resuming import Wait, resumable
from onward.flows.steps import Many, Map, Single, Step
from onward.flows.submit_options import Runnable

if TYPE_CHECKING:
    from celery import Celery

T = TypeVar("T")
N = TypeVar("N", bound=Node)

TaskArguments: TypeAlias = tuple[Any, ...] | Mapping[str, Any]

logger = logging.getLogger("onward")

FIRST_POLL, SLOWEST_POLL = 0.05, 1.0
LONGEST_EXPIRY = 10 * 365 * 86400  # a step with no timeout sends a message that never expires
_OURS = frozenset({"args", "kwargs", "task_id", "expires", "ignore_result"})


class _Sent(msgspec.Struct, omit_defaults=True):
    """The journal's entry for the latest task. Times are on the ledger's clock."""

    task_id: str
    at: float
    deadline: float
    in_doubt: bool = False  # it was about to be sent
    number: int = 0  # how many tasks of this attempt were left in doubt before it


@dataclass(frozen=True)
class CeleryTask:
    """A task of another Celery app, by name. That app needs a result backend that any process can read.

    `options` go to `send_task`, as in `{"queue": "billing"}`. On a timeout or a cancel the task is revoked,
    which stops one that is running only with `terminate=True`.
    """

    app: "Celery"
    name: str
    options: Mapping[str, Any] | None = None
    terminate: bool = False

    def __post_init__(self) -> None:
        if not hasattr(self.app, "send_task") or not isinstance(self.name, str) or not self.name:
            raise DefinitionError("write CeleryTask(celery_app, 'module.task_name')")
        switch(self.terminate, f"the task {self.name}: terminate")
        if not isinstance(self.options, Mapping | None):
            raise DefinitionError(f"the task {self.name}: options is a dict, as in {{'queue': 'billing'}}")
        for option in _OURS.intersection(self.options or ()):
            raise DefinitionError(f"the task {self.name}: Onward sets {option} itself; leave it out of options")


@overload
def celery_step(
    flow: Runnable, task: CeleryTask, *, returns: type[T], **options: Unpack[StepOptions]
) -> Callable[[Callable[..., TaskArguments]], Single[T]]: ...
@overload
def celery_step(
    flow: Runnable, task: CeleryTask, *, returns: Any, **options: Unpack[StepOptions]
) -> Callable[[Callable[..., TaskArguments]], Single[Any]]: ...
def celery_step(
    flow: Runnable, task: CeleryTask, *, returns: Any, **options: Unpack[StepOptions]
) -> Callable[[Callable[..., TaskArguments]], Single[Any]]:
    """Run a Celery task as a step. The decorated function gives its arguments: a tuple, or a dict by name.

    The task's result is checked against `returns`. The step's `timeout` counts from the send.
    """
    return lambda fn: _declare(Step, flow, task, fn, returns, options)


@overload
def celery_map(
    flow: Runnable, task: CeleryTask, *, returns: type[T], **options: Unpack[MapOptions]
) -> Callable[[Callable[..., TaskArguments]], Many[T]]: ...
@overload
def celery_map(
    flow: Runnable, task: CeleryTask, *, returns: Any, **options: Unpack[MapOptions]
) -> Callable[[Callable[..., TaskArguments]], Many[Any]]: ...
def celery_map(
    flow: Runnable, task: CeleryTask, *, returns: Any, **options: Unpack[MapOptions]
) -> Callable[[Callable[..., TaskArguments]], Many[Any]]:
    """Like `celery_step`, with one task for each item of the function's `each` parameter."""
    return lambda fn: _declare(Map, flow, task, fn, returns, options)


def _declare(
    kind: type[N], flow: Runnable, task: CeleryTask, fn: Callable[..., Any], returns: Any, options: StepOptions
) -> N:
    if not isinstance(task, CeleryTask):
        raise DefinitionError(f"{flow.graph.name}: name the task as CeleryTask(celery_app, 'module.task_name')")
    if inspect.iscoroutinefunction(fn):
        raise DefinitionError(f"{flow.graph.name}.{fn.__name__} only gives the task's arguments; make it a plain def")

    @functools.wraps(fn)
    def run(**inputs: object) -> object:
        return _Call(task, is_write=node.effect).advance(lambda: fn(**inputs))

    node = flow.graph.add(kind, run, options)
    node.delegates, node.declared_type = True, type(None) if returns is None else returns
    if isinstance(node, Plain):
        node.wrap(fn)
    return node


class _Call:
    """One attempt's task. Its id is in the journal before it is sent, and no id is sent twice."""

    def __init__(self, task: CeleryTask, *, is_write: bool) -> None:
        self._task, self._is_write = task, is_write
        self._step = resumable()
        self._id = self._task_id(0)

    def _task_id(self, number: int) -> str:
        """The same after a crash, and new for a retry or a replay."""
        step = self._step
        name = f"{step.idempotency_key}.{step.life}.{step.failures}" + (f".{number}" if number else "")
        return str(uuid.uuid5(uuid.NAMESPACE_OID, name))

    def advance(self, arguments: Callable[[], object]) -> object:
        """The task's result, once it has one. Until then this raises `Wait`."""
        entries = (msgspec.json.decode(entry, type=_Sent) for entry in self._step.journal.read())
        sent = next((entry for entry in entries if entry.task_id == self._task_id(entry.number)), None)
        self._id = sent.task_id if sent else self._id
        if sent is None or sent.in_doubt:
            sent = replace(self._send(arguments(), sent), in_doubt=False)
            self._step.journal.append(msgspec.json.encode(sent), reset=True)
            raise self._wait(sent)
        meta = self._poll()
        if meta.get("status") == "SUCCESS":
            return meta["result"]
        is_late = self._step.now >= sent.deadline
        if meta.get("status") == "FAILURE" or (meta.get("status") == "REVOKED" and not is_late):
            raise self._failure(meta)
        if is_late:
            self._revoke()
            raise TimeoutError(f"no result from the task {self._task.name} in {sent.deadline - sent.at:.3g} s")
        if not self._is_write and not self._step.is_wanted:
            self._revoke()
            raise FinalError(f"the task {self._task.name} was revoked, since the run no longer awaits it")
        raise self._wait(sent)

    def _send(self, arguments: object, doubted: _Sent | None) -> _Sent:
        """Send the task, unless the backend knows it. One that a crash left in doubt gives way to a new one."""
        from celery.backends.base import DisabledBackend
        from celery.backends.rpc import RPCBackend

        task, step = self._task, self._step
        if not isinstance(arguments, tuple | Mapping):
            raise FinalError(f"the arguments of {task.name} are a tuple or a dict, not {type(arguments).__name__}")
        if isinstance(task.app.backend, DisabledBackend | RPCBackend):
            raise FinalError(f"the Celery app of {task.name} needs a result_backend other than rpc://")
        try:
            is_known = task.app.backend.get_task_meta(self._id, cache=False)["status"] != "PENDING"
        except Exception as error:
            raise TransientError(f"the result backend of {task.name} did not answer") from error
        now, allowed = step.now, step.remaining
        if is_known:
            return doubted or _Sent(self._id, now, now + allowed)
        number = doubted.number + 1 if doubted else 0
        sent = _Sent(self._task_id(number), now, now + allowed, in_doubt=True, number=number)
        step.journal.append(msgspec.json.encode(sent), reset=True)
        try:
            step.journal.flush()
        except UnavailableError as error:
            raise TransientError(f"the task {task.name} was not sent, since the ledger did not answer") from error
        if doubted:
            self._revoke()
        self._id = sent.task_id
        args, kwargs = (arguments, {}) if isinstance(arguments, tuple) else ((), dict(arguments))
        # A revoke reaches only workers that are up, so the message expires as well.
        expires = allowed if allowed < LONGEST_EXPIRY else None
        ours = {"task_id": self._id, "expires": expires, "ignore_result": False, "add_to_parent": False}
        task.app.send_task(task.name, args, kwargs, **{**(task.options or {}), **ours})
        return sent

    def _poll(self) -> Mapping[str, Any]:
        try:
            return self._task.app.backend.get_task_meta(self._id, cache=False)  # type: ignore[no-any-return]
        except Exception as error:
            # The task may be doing well, and a retry would send it again.
            logger.warning("the result of the task %s cannot be read: %s", self._task.name, type(error).__name__)
            return {}

    def _wait(self, sent: _Sent) -> Wait:
        now = self._step.now
        delay = max(FIRST_POLL, min((now - sent.at) / 10, SLOWEST_POLL, sent.deadline - now))
        return Wait(seconds=delay, delegated=True, reason=f"waits for the task {self._task.name}[{self._id}]")

    def _revoke(self) -> None:
        try:
            self._task.app.control.revoke(self._id, terminate=self._task.terminate)
        except Exception as error:
            logger.warning("the task %s[%s] was not revoked: %s", self._task.name, self._id, type(error).__name__)

    def _failure(self, meta: Mapping[str, Any]) -> BaseException:
        """The task's own exception as Celery rebuilt it, but for those that Celery raises in its place."""
        from celery.exceptions import NotRegistered, SoftTimeLimitExceeded, TimeLimitExceeded, WorkerLostError

        name, error = self._task.name, meta["result"]
        if isinstance(error, SoftTimeLimitExceeded | TimeLimitExceeded):
            error = TimeoutError(f"the task {name} passed its own time limit")
        elif isinstance(error, WorkerLostError):
            error = (UncertainError if self._is_write else TransientError)(f"the process of the task {name} died")
        elif isinstance(error, NotRegistered):
            error = FinalError(f"the Celery worker that took the task {name} does not have it; check name and queue")
        elif not isinstance(error, BaseException):
            error = RuntimeError(f"the task {name} ended {meta['status']}")
        error.add_note(f"In the task {name}[{self._id}]:")
        error.add_note((meta.get("traceback") or "")[-500:])
        return error  # type: ignore[no-any-return]
