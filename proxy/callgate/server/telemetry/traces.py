"""OpenTelemetry spans, by its conventions for MCP: one for a call, and one within it for the upstream's part.

Attributes come from a Summary. No text of an error is kept, since it may quote an argument.
"""

import logging
import threading
from collections.abc import Callable
from contextvars import ContextVar
from importlib.metadata import version

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from callgate.calls.call import Call
from callgate.calls.recording import ending_by
from callgate.config.operations import Traces
from callgate.server.telemetry.observed import Observer, Summary, ending_with, summary_of
from callgate.upstreams.target import Executor, Route
from callgate.wire.eras import LEGACY, MODERN, with_meta
from callgate.wire.jsonrpc import Json, object_at

_FLUSH_SECONDS = 2
_FIELD_CHARS = 512  # of a `tracestate`, the least that W3C asks to be passed on
_W3C = TraceContextTextMapPropagator()
_span_of_call: ContextVar[Span] = ContextVar("span_of_call")


class Tracing(Observer):
    def __init__(self, settings: Traces) -> None:
        # It would quote every malformed `tracestate` that a caller cares to send.
        logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)
        resource = Resource.create({"service.name": settings.service_name, "service.version": version("callgate")})
        sampler = ParentBasedTraceIdRatio(settings.sample_percent / 100)
        self._provider = TracerProvider(sampler, resource, shutdown_on_exit=False)
        ca = str(settings.ca) if settings.ca else None
        exporter = OTLPSpanExporter(settings.url, certificate_file=ca, headers=settings.headers)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))  # a thread, and a queue that drops
        self._tracer = self._provider.get_tracer("callgate")

    def begin(self, call: Call) -> Callable[[Summary, float], None]:
        span = self._tracer.start_span("", _callers_context(call), SpanKind.SERVER)
        _span_of_call.set(span)
        return lambda summary, _seconds: _end(span, call, summary)

    def around(self, route: Route) -> Executor:
        return _TracedUpstream(self._tracer, route) if route.subject.upstream else route.executor

    def close(self) -> None:
        """The SDK would wait half a minute for a collector that is away."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)


class _TracedUpstream(Executor):
    def __init__(self, tracer: Tracer, route: Route) -> None:
        self._tracer, self._route = tracer, route

    async def execute(self, call: Call, route: Route) -> Json:
        span = self._tracer.start_span("", set_span_in_context(_span_of_call.get()), SpanKind.CLIENT)
        judged, fields = call.params, dict[str, str]()
        _W3C.inject(fields, set_span_in_context(span))
        call.params = with_meta(judged, fields)
        if "tracestate" not in fields:
            call.params["_meta"].pop("tracestate", None)  # it was malformed, or of another trace
        try:
            result = await self._route.executor.execute(call, self._route)
        except BaseException as error:
            _end(span, call, summary_of(call, ending_by(call, error)))
            raise
        finally:
            call.params = judged
        _end(span, call, summary_of(call, ending_with(result)))
        return result


def _callers_context(call: Call) -> Context:
    """`_meta` comes first: one HTTP request may carry several messages."""
    for carrier in (object_at(call.params, "_meta"), call.caller.visit.headers):
        fields = {
            name: value
            for name in ("traceparent", "tracestate")
            if type(value := carrier.get(name)) is str and len(value) <= _FIELD_CHARS and value.isascii()
        }
        if fields and (context := _W3C.extract(fields, Context())):
            return context
    return Context()


def _end(span: Span, call: Call, summary: Summary) -> None:
    if span.is_recording():
        span.update_name(f"{summary.method} {summary.item}".rstrip())
        span.set_attributes(attributes := _attributes(call, summary))
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR)
    span.end()


def _attributes(call: Call, summary: Summary) -> dict[str, str]:
    (outcome, code, rule), is_tool = summary.ending, summary.method == "tools/call"
    error = "tool_error" if code == "TOOL_ERROR" else code
    attributes = {
        "mcp.method.name": summary.method,
        "mcp.protocol.version": call.client.version if call.client.version in (MODERN, *LEGACY) else "",
        "gen_ai.operation.name": "execute_tool" if is_tool else "",
        "gen_ai.tool.name" if is_tool else "gen_ai.prompt.name": summary.item,
        "error.type": error if outcome in ("denied", "invalid", "failed") else "",
        "rpc.response.status_code": code if code.removeprefix("-").isdigit() else "",
        "callgate.site": summary.site,
        "callgate.target": summary.target,
        "callgate.outcome": outcome,
        "callgate.rule": rule,
        "callgate.policy_version": call.caller.policy.version,
        "callgate.decision_id": call.decision_id,
    }
    return {name: value for name, value in attributes.items() if value}
