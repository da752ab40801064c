"""The app's Celery app."""

from collections.abc import Callable
from typing import Any

from billiard.exceptions import WorkerLostError
from celery import Celery, bootsteps
from celery.worker import state
from celery.worker.request import Request
from kombu import Exchange, Queue

from onward.celery_adapter.chords import LedgerBackend
from onward.celery_adapter.transport import RECONNECT, Messaging
from onward.ledger.address import CONNECT_TIMEOUT
from onward.ledger.messages import KOMBU_LEVELS, KOMBU_LIST_SUFFIXES, OWN_TASKS, celery_queue
from onward.runtime.app_runtime import AppRuntime
from onward.runtime.events import event_exchange

BROKER_TIMEOUT = 5.0


class OwnCelery(Celery):  # type: ignore[misc]
    """Always uses the ledger's server. Celery would prefer CELERY_BROKER_URL, which may be set for another app."""

    runtime: AppRuntime
    on_message: Callable[[list[str]], None]  # in a pool process: its engine, given the joins that the message names
    on_process_lost: Callable[[], None] | None = None  # in a worker's main process

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(_broker_url(self.runtime), **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(_broker_url(self.runtime), **options)


class WorkRequest(Request):  # type: ignore[misc]
    """A message whose process died has not failed: the ledger recovers its steps, and says so."""

    def on_failure(self, exc_info: Any, *args: Any, **options: Any) -> None:
        error = getattr(exc_info.exception, "exc", exc_info.exception)
        if not isinstance(error, WorkerLostError | SystemExit):
            super().on_failure(exc_info, *args, **options)
            return
        state.task_ready(self)
        self.acknowledge()
        self.app.on_process_lost()


class RefuseOwnQueues(bootsteps.Step):  # type: ignore[misc]
    """Stops a plain `celery worker`, which would take Onward's messages and has no engine to answer them."""

    def __init__(self, worker: Any, **_: Any) -> None:
        prefix = celery_queue(worker.app.runtime.catalog.name, "")
        if not worker.app.on_process_lost and any(q.startswith(prefix) for q in worker.app.amqp.queues.consume_from):
            raise SystemExit("`celery worker` cannot run Onward's steps: start `onward worker`")


def make_celery(runtime: AppRuntime) -> Celery:
    """An ordinary Celery app with two tasks of Onward's. The URL is not read until Celery needs it."""
    celery = OwnCelery(
        runtime.catalog.name,
        backend=LedgerBackend,
        amqp=Messaging,
        set_as_current=False,
        fixups=[],
        config_source={"task_acks_late": True},  # without a source, Celery would read CELERY_CONFIG_MODULE
    )
    celery.runtime = runtime
    celery.steps["worker"].add(RefuseOwnQueues)
    celery.add_defaults(lambda: _settings(runtime))

    def work(*bodies: object) -> None:
        celery.on_message([body for body in bodies if isinstance(body, str)])

    options = {"ignore_result": True, "send_events": False, "acks_late": True, "Request": WorkRequest}
    for name in OWN_TASKS:
        celery.task(work, name=name, shared=False, **options)
    return celery


def declare_queue(name: str) -> Queue:
    """Messages go straight to the queue's list, so there is no binding to store, even on a full server."""
    return Queue(name, Exchange(""), routing_key=name, no_declare=True)


def follow_queues(consumer: Any, queues: list[str]) -> None:
    """Make a worker consume the messages of these queues of Onward's, and of no others of Onward's."""
    prefix = celery_queue(consumer.app.runtime.catalog.name, "")
    wanted = {prefix + queue for queue in queues}
    consumed = {queue.name for queue in consumer.task_consumer.queues if queue.name.startswith(prefix)}
    for name in wanted - consumed:
        consumer.app.amqp.queues.select_add(declare_queue(name))
        consumer.add_task_queue(name)
    for name in consumed - wanted:
        consumer.cancel_task_queue(name)


def _broker_url(runtime: AppRuntime) -> str:
    return ";".join(runtime.ledger.address.celery_urls())


def _settings(runtime: AppRuntime) -> dict[str, Any]:
    app, address = runtime.catalog.name, runtime.ledger.address
    transport: dict[str, Any] = {
        # The ledger notices lost messages in seconds. kombu's own record of them only costs time.
        "ack_emulation": False,
        "priority_steps": sorted(KOMBU_LIST_SUFFIXES),
        "socket_timeout": BROKER_TIMEOUT,
        "socket_connect_timeout": CONNECT_TIMEOUT,
        "socket_keepalive": True,
        "health_check_interval": 4,
        "connect_retries_timeout": BROKER_TIMEOUT,  # for publishers; a consumer never gives up
        **RECONNECT,
    }
    if address.master:
        transport |= {"master_name": address.master, "sentinel_kwargs": address.sentinel_options}
    return {
        "broker_url": _broker_url(runtime),
        "broker_use_ssl": address.tls or False,
        "broker_transport_options": transport,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "control_exchange": f"{app}:celery",
        "event_exchange": event_exchange(app),
        "event_queue_prefix": event_exchange(app),
        "result_backend_transport_options": {"global_keyprefix": f"{app}:"},
        "task_default_queue": celery_queue(app, "default"),
        "task_default_priority": KOMBU_LEVELS["normal"],
        "task_queues": [declare_queue(celery_queue(app, queue)) for queue in runtime.all_queues()],
        "worker_prefetch_multiplier": 1,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_proc_alive_timeout": 120,  # start hooks run before a process reports for work
        "worker_redirect_stdouts": False,
    }
