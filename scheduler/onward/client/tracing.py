"""OpenTelemetry: one trace from the request that submits a run through every attempt of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context as SpanParent
from opentelemetry.trace import SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from onward.flows.context import Context
from onward.flows.resuming import Wait

# Not the global propagator, which would store the request's baggage with the run.
_PROPAGATOR = TraceContextTextMapPropagator()


class Tracing:
    """Spans hold names, ids and the types of errors. Values, keys and messages may hold secrets, and stay out."""

    def __init__(self, app: str, provider: TracerProvider | None) -> None:
        self._app = app
        self._tracer = trace.get_tracer("onward", tracer_provider=provider)

    def submitting(self) -> Mapping[str, str]:
        """Mark a submit in the caller's trace, or begin a trace with it. Gives the headers that the run keeps."""
        headers: dict[str, str] = {}
        with self._tracer.start_as_current_span("submit", kind=SpanKind.PRODUCER, attributes={"onward.app": self._app}):
            _PROPAGATOR.inject(headers)
        return headers

    @contextmanager
    def attempt(self, attempt: Context) -> Iterator[None]:
        """A span around one call of a handler."""
        step = f"{attempt.flow}.{attempt.step}"
        with self._tracer.start_as_current_span(
            step if attempt.role == "run" else f"{step} {attempt.role}",
            context=_PROPAGATOR.extract(attempt.trace, SpanParent()),
            kind=SpanKind.CONSUMER,
            attributes={
                "onward.app": self._app,
                "onward.run": attempt.run_id,
                "onward.step": step,
                "onward.role": attempt.role,
                "onward.attempt": attempt.attempt,
            },
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except BaseException as error:
                if not isinstance(error, Wait):
                    span.set_attribute("error.type", type(error).__qualname__)
                    span.set_status(StatusCode.ERROR)
                raise
