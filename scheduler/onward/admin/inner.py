"""An app's inner parts, for Onward's own tools: the command line, the pages and the kit. None of this is API."""

from onward.app import App
from onward.client.sending import Sender
from onward.client.waiting import Waiting
from onward.runtime.app_runtime import AppRuntime


def runtime_of(app: App) -> AppRuntime:
    """Its code, settings and ledger."""
    return app._runtime


def parts_of(app: App) -> tuple[object, ...]:
    """The objects that remember anything about its server."""
    return app, app._client, app._runtime, app._sender


def sender_of(app: App) -> Sender:
    """What stores its submits."""
    return app._sender


def waiting_of(app: App) -> Waiting:
    """What waits for its runs."""
    return app._client.waiting


def set_waiting(app: App, waiting: Waiting) -> None:
    """Have something else wait for its runs, such as the kit, which executes them meanwhile."""
    app._client.waiting = waiting
