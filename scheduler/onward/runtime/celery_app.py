"""The app's Celery app."""

from typing import Any

from celery import Celery
from kombu import Exchange, Queue

from onward.ledger.address import CONNECT_TIMEOUT
from onward.ledger.fleet import KOMBU_PRIORITY, celery_queue
from onward.runtime.chords import JOIN, WORK, LedgerBackend
from onward.runtime.events import event_exchange
from onward.runtime.host import Host
from onward.runtime.transport import Messaging

BROKER_TIMEOUT = 5.0


def make_celery(host: Host) -> Celery:
    """An ordinary Celery app with two tasks of Onward's. The URL is not read until Celery needs it."""
    celery = Celery(host.catalog.name, backend=LedgerBackend, amqp=Messaging, set_as_current=False, fixups=[])
    celery.onward = host
    celery.add_defaults(lambda: _settings(host))

    def work(task: Any) -> str | None:
        return celery.onward_engine.work(task.request.id, in_chord=bool(task.request.chord))  # type: ignore[no-any-return]

    for name in (WORK, JOIN):
        celery.task(work, name=name, bind=True, shared=False, ignore_result=True, send_events=False, acks_late=True)
    return celery


def declare_queue(name: str) -> Queue:
    """Messages go straight to the queue's list, so there is no binding to store, even on a full server."""
    return Queue(name, Exchange(""), routing_key=name, no_declare=True)


def _settings(host: Host) -> dict[str, Any]:
    app, address = host.catalog.name, host.ledger.address
    url = ";".join(address.celery_urls())
    transport: dict[str, Any] = {
        # The ledger notices lost messages in seconds. kombu's own record of them only costs time.
        "ack_emulation": False,
        "priority_steps": sorted(KOMBU_PRIORITY.values()),
        "socket_timeout": BROKER_TIMEOUT,
        "socket_connect_timeout": CONNECT_TIMEOUT,
        "socket_keepalive": True,
        "health_check_interval": 2,
    }
    if address.master:
        transport |= {"master_name": address.master, "sentinel_kwargs": address.sentinel_options}
    return {
        "broker_url": url,
        # These two win over CELERY_BROKER_URL, which may be set for another app.
        "broker_read_url": url,
        "broker_write_url": url,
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
        "task_default_priority": KOMBU_PRIORITY["normal"],
        "task_queues": [declare_queue(celery_queue(app, queue)) for queue in host.all_queues()],
        "task_acks_late": True,
        "worker_prefetch_multiplier": 1,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_proc_alive_timeout": 120,  # start hooks run before a process reports for work
        "worker_redirect_stdouts": False,
    }
