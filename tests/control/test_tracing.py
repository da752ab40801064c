"""One trace from the submitting request through every attempt, on real workers."""

import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import baggage
from opentelemetry import context as otel_context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

from onward import App, DefinitionError, FinalError, Retry, TransientError, each, needs
from onward.client.report import snapshot_of
from tests.support.journal import folder

SECRET = "hunter2"


class ToFiles(SpanExporter):
    def export(self, spans):
        for span in spans:
            with (folder() / f"{span.context.trace_id:032x}").open("a") as file:
                file.write(span.to_json(indent=None) + "\n")


provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ToFiles()))
tracer = provider.get_tracer("test")

app = App("traced")
app.enable_tracing(provider)
PROCESSES = 2


@app.job()
async def shout(word: str) -> str:
    with tracer.start_as_current_span("own"):
        await asyncio.sleep(0.01)
    return word.upper()


trip = app.flow("trip", input=str, output=int)


@trip.step(retry=Retry(1, backoff=0))
def words(token: str = trip.input) -> list[str]:
    raise TransientError(f"{token} was refused")


@words.fallback()
async def cached_words() -> list[str]:
    raise FinalError("empty")


@words.compensate()
def repaired_words(token: str = trip.input) -> list[str]:
    return [token, "b"]


@trip.child_map(shout, key=str)
def shouted(word: str = each(words)) -> str:
    return word


@trip.result()
def count(found: list[str] = needs(shouted)) -> int:
    return len(found)


def spans_of(trace_id):
    return [json.loads(line) for line in (folder() / trace_id).read_text().splitlines()]


def test_one_trace_holds_the_request_and_every_attempt(cluster):
    token = otel_context.attach(baggage.set_baggage("session", SECRET))
    with tracer.start_as_current_span("request") as request:
        run = trip.submit(SECRET)
    otel_context.detach(token)
    report = run.wait(30, settled=True)
    assert report.value == 2
    spans = spans_of(f"{request.context.trace_id:032x}")
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    assert {(span["name"], names.get(span["parent_id"])) for span in spans} == {
        ("request", None),
        ("submit", "request"),
        ("trip.words", "submit"),
        ("trip.words fallback:0", "submit"),
        ("trip.words compensate", "submit"),
        ("trip.shouted", "submit"),
        ("shout.shout", "submit"),
        ("own", "shout.shout"),
        ("trip.count", "submit"),
    }
    assert len({span["parent_id"] for span in spans if span["name"] == "own"}) == 2
    failed = [span["attributes"] for span in spans if span["status"]["status_code"] == "ERROR"]
    assert [(one["onward.run"], one["onward.attempt"], one["error.type"]) for one in failed] == [
        (run.id, 1, "TransientError"),
        (run.id, 2, "TransientError"),
        (run.id, 1, "FinalError"),
    ]
    assert SECRET not in json.dumps([spans, snapshot_of(report).head.trace])


def test_a_submit_outside_any_span_begins_the_trace(cluster):
    report = asyncio.run(shout.asubmit("a")).wait(30)
    trace_id = snapshot_of(report).head.trace["traceparent"].split("-")[1]
    assert [span["name"] for span in spans_of(trace_id)] == ["submit", "own", "shout.shout"]


def test_tracing_is_enabled_once():
    with pytest.raises(DefinitionError, match="already"):
        app.enable_tracing()


def test_the_extra_is_needed_only_by_those_who_enable_it():
    script = """
import sys
sys.modules["opentelemetry"] = None
import onward, onward.celery_adapter.worker
app = onward.App("plain")
app.load()
print("loaded")
app.enable_tracing()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stdout == "loaded\n"
    assert "install the extra, as in onward[otel]" in ended.stderr
