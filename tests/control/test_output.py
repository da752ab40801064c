"""What steps print, log and trace appears, also from buffers that are emptied only at exit."""

import atexit
import logging.handlers
import os
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import sentry_sdk
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from sentry_sdk.integrations.atexit import AtexitIntegration

from onward import App
from tests.support.journal import folder

app = App("output")
logger = logging.getLogger("buffered")
files = {}


def set_up():
    files["report"] = (folder() / "report").open("a")
    files["report"].write("header\n")
    logger.propagate = False
    logger.addHandler(logging.handlers.MemoryHandler(100, target=logging.FileHandler(folder() / "log")))
    atexit.register(lambda: (folder() / f"exited-{os.getpid()}").touch())


def set_up_exporters():
    provider = TracerProvider()
    exporter = ConsoleSpanExporter(out=(folder() / "spans").open("a"), formatter=lambda span: f"{span.name}\n")
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    app.enable_tracing(provider)
    sentry_sdk.init(os.environ["LOCAL_DSN"], default_integrations=False, integrations=[AtexitIntegration()])


if where := os.environ.get("EXPORTERS"):
    set_up()
    files["scratch"] = tempfile.TemporaryDirectory(dir=folder())
    app.on_worker_start(set_up_exporters) if where == "hook" else set_up_exporters()
    if where == "reimport":
        threading.Thread(target=threading.Event().wait, daemon=True).start()


@app.job()
def speaks() -> int:
    print("a whole line")
    print("half a line", end="")
    logger.warning("a buffered record")
    files["report"].write("a row\n")
    sentry_sdk.capture_message("to Sentry")
    return os.getpid()


@app.job()
def has_scratch() -> bool:
    return Path(files["scratch"].name).exists()


@pytest.fixture
def sentry():
    class Intake(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.received += 1
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Intake) as server:
        server.received = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("where", ["import", "reimport", "hook"])
def test_everything_appears_once_after_a_clean_stop(own_cluster, pool, sentry, where):
    env = {"EXPORTERS": where, "LOCAL_DSN": f"http://dummy@127.0.0.1:{sentry.server_port}/1", "PYTHONUNBUFFERED": ""}
    worker = own_cluster.start_worker(1, env=env | {"NO_PROXY": "127.0.0.1"}, options=["--max-steps", "2"])
    pid = speaks.submit().wait(30).value
    assert "a whole line\n" in worker.log
    assert [has_scratch.submit().wait(30).value for _ in range(2)] == [True, True]  # in its successor too
    last = speaks.submit().wait(30).value
    assert has_scratch.submit().wait(30).value
    assert worker.stop() == 0
    assert worker.log.count("half a line") == 2
    assert (folder() / "log").read_text() == "a buffered record\n" * 2
    assert (folder() / "spans").read_text().count("speaks.speaks\n") == 2
    assert (folder() / "spans").read_text().count("has_scratch.has_scratch\n") == 3
    report = (folder() / "report").read_text()
    assert report.count("a row") == 2
    assert where == "reimport" or report.count("header") == 1
    assert sentry.received == 2
    assert all((folder() / f"exited-{one}").exists() for one in (pid, last))
