"""Celery's remote control, where Celery's own command would not reach Onward's work or would misreport it."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.utils.functional import maybe_list
from celery.worker import control, state

from onward.celery_adapter.app import follow_queues
from onward.errors import OnwardError
from onward.flows.names import checked_name, whole
from onward.ledger.messages import OWN_TASKS, celery_queue
from onward.runtime import events
from onward.runtime.attempt_context import attempt_id, run_of_attempt
from onward.runtime.main_process import MainProcess

logger = logging.getLogger("onward")

CANCEL = "{id} is not a task that Celery can revoke; use `onward runs cancel {run}`"
RATE = "for a step, declare a Limit and use `onward policy set FLOW.STEP rate=N`"
TIME = "for a step, use `onward policy set FLOW.STEP timeout=SECONDS kill_after=SECONDS`"


class RemoteControl:
    """Each public method takes the place of Celery's command of that name. `panel` is Celery's state for it."""

    def __init__(self, main: MainProcess) -> None:
        self._main = main

    def active(self, panel: Any, **options: Any) -> list[dict[str, Any]]:
        return _ordinary(control.active(panel, **options)) + self._attempts(running=True)

    def reserved(self, panel: Any, **options: Any) -> list[dict[str, Any]]:
        return _ordinary(control.reserved(panel, **options)) + self._attempts(running=False)

    def query_task(self, panel: Any, ids: Any, **options: Any) -> dict[str, Any]:
        kinds, wanted = {"active": True, "reserved": False}, set(maybe_list(ids))
        found = {one["id"]: (kind, one) for kind in kinds for one in self._attempts(running=kinds[kind])}
        return {id_: found[id_] for id_ in wanted & found.keys()} | dict(control.query_task(panel, ids, **options))

    def revoke(self, panel: Any, task_id: Any, **options: Any) -> Any:
        """Onward's messages are refused too: to terminate one would end attempts that nobody named."""
        ids = maybe_list(task_id) or []
        refused = [id_ for id_ in ids if _is_onwards(id_)]
        reply = control.revoke(panel, [id_ for id_ in ids if id_ not in refused], **options)
        reasons = (CANCEL.format(id=id_, run=run_of_attempt(id_) or "RUN") for id_ in refused)
        if refused:
            raise OnwardError("; ".join(reasons))
        return reply

    def terminate(self, panel: Any, signal: str, task_id: Any, **_: Any) -> Any:
        return self.revoke(panel, task_id, terminate=True, signal=signal)

    def rate_limit(self, panel: Any, task_name: str, **options: Any) -> Any:
        _check_ordinary(panel, task_name, RATE)
        return control.rate_limit(panel, task_name, **options)

    def time_limit(self, panel: Any, task_name: str, **options: Any) -> Any:
        _check_ordinary(panel, task_name, TIME)
        reply = control.time_limit(panel, task_name, **options)
        panel.consumer.update_strategies()  # each has a copy of its task's limits
        return reply

    def enable_events(self, panel: Any) -> Any:
        self._main.monitor.mute(False)
        return control.enable_events(panel)

    def disable_events(self, panel: Any) -> Any:
        self._main.monitor.mute(True)
        reply = control.disable_events(panel)
        return control.ok("task events disabled") if "ok" in reply else reply

    def pool_grow(self, panel: Any, n: int = 1, **_: Any) -> Any:
        return self._resize(panel.consumer, whole(n, "n", least=1))

    def pool_shrink(self, panel: Any, n: int = 1, **_: Any) -> Any:
        if whole(n, "n", least=1) >= self._main.processes:
            raise OnwardError(f"the pool of {self._main.processes} must keep a process; use shutdown or `onward pause`")
        return self._resize(panel.consumer, -n)

    def pool_restart(self, _: Any, modules: Any = None, reload: bool = False, **__: Any) -> Any:
        if modules or reload:
            raise OnwardError("a worker cannot load new code; start another with `onward worker`, and stop this one")
        self._main.monitor.retire_all_but(0)
        return control.ok("each process is replaced once its work has ended")

    def autoscale(self, _: Any, **__: Any) -> Any:
        raise OnwardError("the pool does not scale by itself; use pool_grow, pool_shrink or `onward worker -c N`")

    def add_consumer(self, panel: Any, queue: str, **options: Any) -> Any:
        if name := self._own_queue(queue):
            return self._serve(panel.consumer, name, wanted=True)
        return control.add_consumer(panel, queue, **options)

    def cancel_consumer(self, panel: Any, queue: str, **options: Any) -> Any:
        if name := self._own_queue(queue):
            return self._serve(panel.consumer, name, wanted=False)
        return control.cancel_consumer(panel, queue, **options)

    def _own_queue(self, queue: str) -> str | None:
        """Onward's name for a queue that is given by that name or by Celery's. None for a queue of ordinary tasks."""
        main = self._main
        name = queue.removeprefix(celery_queue(main.runtime.catalog.name, ""))
        is_own = name != queue or name in (*main.queues, *main.runtime.all_queues())
        return checked_name(name, "a queue") if is_own else None

    def _serve(self, consumer: Any, queue: str, *, wanted: bool) -> Any:
        self._main.choose_queue(queue, wanted)
        consumer.call_soon(lambda: follow_queues(consumer, self._main.queues))
        return control.ok(f"{'now' if wanted else 'no longer'} serving the queue {queue}")

    def _resize(self, consumer: Any, change: int) -> Any:
        main = self._main
        main.resize(main.processes + change, busy={request.worker_pid for request in state.active_requests})
        consumer.pool.limit = consumer.initial_prefetch_count = main.processes
        if change > 0:
            consumer.controller.semaphore.grow(change)
            consumer.qos.increment_eventually(change)
        else:
            consumer.controller.semaphore.shrink(-change)
            consumer.qos.decrement_eventually(-change)
        return control.ok(f"the pool's size is now {main.processes}")

    def _attempts(self, *, running: bool) -> list[dict[str, Any]]:
        """In the form of Celery's `Request.info`, with the ids and arguments that the events have."""
        ledger, found = self._main.runtime.ledger, []
        for pid, work in self._main.monitor.attempts(running=running):
            name = f"{ledger.plan(work.head.plan).name}.{work.step}"
            call = {"name": name, "type": name, "args": [], "kwargs": events.shown_arguments(work)}
            place = {"hostname": work.state.worker, "worker_pid": pid, "acknowledged": False, "delivery_info": {}}
            started = work.state.started / 1000 if running else None
            found.append({"id": attempt_id(work.ref, work.state.logged), "time_start": started, **call, **place})
        return found


def install(main: MainProcess) -> None:
    """Celery has one table of commands for the whole process, so only a worker does this."""
    commands = RemoteControl(main)
    for name in vars(RemoteControl):
        if not name.startswith("_"):
            known, handler = control.Panel.meta[name], partial(_answer, getattr(commands, name))
            control.Panel.register(name=name, alias=known.alias, type=known.type)(handler)


def _ordinary(tasks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [task for task in tasks if task["name"] not in OWN_TASKS]


def _is_onwards(task_id: str) -> bool:
    request = state.requests.get(task_id)
    return request.name in OWN_TASKS if request else bool(run_of_attempt(task_id))


def _check_ordinary(panel: Any, name: str, advice: str) -> None:
    if name in OWN_TASKS or name not in panel.app.tasks:
        raise OnwardError(f"{name} is not an ordinary Celery task of this worker; {advice}")


def _answer(command: Callable[..., Any], panel: Any, /, **arguments: Any) -> Any:
    try:
        return command(panel, **arguments)
    except OnwardError as error:
        logger.warning("remote control: %s", error)  # Celery's clients ask for no reply by default
        return control.nok(str(error))
