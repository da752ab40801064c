"""Starting Flower with Onward's pages in it."""

import asyncio
import logging
import re
import signal
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import StaticFileHandler

from onward.admin.inner import runtime_of
from onward.app import App
from onward.client.describing import scrubbed
from onward.errors import ConfigError
from onward.ledger import server
from onward.ledger.submission import RUN_ID_PATTERN
from onward.web import flow_pages, letter_pages, metrics, run_actions, run_pages, safety
from onward.web.batches import Batches
from onward.web.flower_parts import MaskedFlower, read_options

logger = logging.getLogger("onward")

READERS = 8
ROUTES: list[tuple[Any, ...]] = [
    ("/runs/?", run_pages.RunList),
    ("/runs/([^/]+)", run_pages.RunPage),
    ("/runs/([^/]+)/items/([^/]+)", run_pages.ItemList),
    ("/runs/([^/]+)/value", run_pages.WholeValue),
    ("/runs/([^/]+)/cancel", run_actions.Cancel),
    ("/runs/([^/]+)/replay", run_actions.Replay),
    ("/runs/([^/]+)/signal", run_actions.Signal),
    ("/dead-letters/?", letter_pages.LetterList),
    ("/dead-letters/(replay|discard)", letter_pages.Confirm),
    ("/dead-letters/batches/([^/]+)", letter_pages.BatchPage),
    ("/flows/?", flow_pages.FlowList),
    ("/task/(.+)", run_pages.TaskPage),
    (rf"/api/task/(?:revoke|abort|result)/({RUN_ID_PATTERN})(?:\..*)?", run_pages.AttemptApi),
    ("/metrics", metrics.Metrics),
    ("/onward/(.+)", StaticFileHandler, {"path": str(Path(__file__).with_name("static"))}),
]


class Site(MaskedFlower):
    """Flower for one app. The ledger is read on threads of its own, so a slow Redis holds up no other page."""

    def __init__(self, app: App, options: Any, io_loop: IOLoop) -> None:
        super().__init__(app.celery, options, io_loop, partial(scrubbed, address=runtime_of(app).ledger.address))
        self.onward = app
        self.root = f"/{options.url_prefix}" if options.url_prefix else ""
        self.readers = ThreadPoolExecutor(READERS, "onward-page")
        self.batches = Batches()
        self.add_handlers(".*", [(re.escape(self.root) + path, *rest) for path, *rest in ROUTES])

    def get_handler_delegate(self, request: HTTPServerRequest, handler: Any, *a: Any, **k: Any) -> Any:
        """Every request passes here, whoever's page it is for."""
        if safety.is_foreign(request, self.options):
            return super().get_handler_delegate(request, safety.ForeignHost)
        return super().get_handler_delegate(request, safety.guarded(handler), *a, **k)


def serve(app: App, argv: Sequence[str] = ()) -> int:
    """Run Flower until it is told to stop, and give the exit code. `argv` are Flower's own options.

    Raises `ConfigError` for options that are wrong or unsafe, and `UnavailableError` if Redis does not answer.
    """
    options = read_options(argv)
    safety.settle_address(options)
    server.server_time(runtime_of(app).ledger)
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    site = Site(app, options, IOLoop.current())
    place = options.unix_socket or f"{options.address} port {options.port}"
    try:
        port = site.start_http_server()
    except OSError as error:
        raise ConfigError(f"Flower cannot listen on {place}: {error.strerror}") from None
    if not options.unix_socket:
        host = f"[{options.address}]" if ":" in options.address else options.address
        place = f"http{'s' if site.ssl_options else ''}://{host}:{port}{site.root}/runs"
    for signum in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signum, site.stop)
    loop.call_soon(logger.info, "Flower for %s is ready at %s", app.name, place)
    site.start()
    site.batches.stop_all()
    site.readers.shutdown(wait=False, cancel_futures=True)
    return 0
