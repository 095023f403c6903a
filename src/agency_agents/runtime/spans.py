"""Spans, made from a run's events as they happen.

A run is one trace, whichever processes work on it: its ids come from the run's id. Each stretch of
work between two waits has a span of its own, and the later ones hang from the first.
"""

import os
from dataclasses import dataclass, field

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.core.workbench import FINISHED, Task
from agency_agents.values import digest
from agency_agents.views import spans

_QUEUE = 65_536
"""The library's 2,048 would drop spans of one wide step."""


class _Ids(RandomIdGenerator):
    root: tuple[int, int] | None = None
    """The ids of the span that is being started, if it is a run's first."""

    def generate_trace_id(self) -> int:
        return self.root[0] if self.root else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.root[1] if self.root else super().generate_span_id()


@dataclass
class _Stretch:
    span: Span
    tasks: dict[str, Span] = field(default_factory=dict)
    calls: dict[str, Span] = field(default_factory=dict)


class Spans:
    def __init__(self, with_content: bool) -> None:
        self._with_content, self._ids = with_content, _Ids()
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "agency"}))
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        queue = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUE
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=queue))
        self._tracer = self._provider.get_tracer("agency_agents")
        self._open: dict[str, _Stretch] = {}

    def close(self) -> None:
        """It waits for the receiver, so call it in a thread."""
        self._provider.shutdown()

    def __call__(self, state: RunState, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.Marked):
            return
        stretch = self._open.get(state.id) or self._open.setdefault(state.id, self._begin(state, event))
        if isinstance(event, ev.RunMoved) and (event.status != "running" or event.code):
            del self._open[state.id]
            for span in (*stretch.calls.values(), *stretch.tasks.values()):
                self._end(span, event.at, "interrupted")
            error = event.code if event.status in ("failed", "stopped") else ""
            self._end(stretch.span, event.at, event.status, error, event.reason)
        elif isinstance(event, ev.TaskMoved) and event.state != "ready":
            span = self._task(state, stretch, state.tasks[event.task], event.at)
            if event.state in (*FINISHED, "blocked"):
                del stretch.tasks[event.task]
                self._end(span, event.at, event.state, event.code, event.reason)
        elif isinstance(event, ev.CallStarted):
            parent = self._task(state, stretch, state.tasks[event.task], event.at)
            kind = SpanKind.CLIENT if event.kind == "model" else SpanKind.INTERNAL
            stretch.calls[event.key] = self._start(spans.of_call(state, state.calls[event.key]), parent, event.at, kind)
        elif isinstance(event, ev.CallEnded) and event.key in stretch.calls:
            span, call, fault = stretch.calls.pop(event.key), state.calls[event.key], event.fault
            span.set_attributes(spans.outcome(call) | (spans.content(state, call) if self._with_content else {}))
            self._end(span, event.at, *(("failed", fault.code, fault.cause) if fault else ("done",)))

    def _begin(self, state: RunState, event: ev.AnyEvent) -> _Stretch:
        """A run that is taken up again says so first."""
        named, ids = spans.of_run(state), (int(digest(state.id, 32), 16), int(digest([state.id]), 16))
        if isinstance(event, ev.RunMoved) and event.status == "running" and not event.code:
            sampled = (
                self._provider.sampler.should_sample(Context(), ids[0], named[0]).decision is Decision.RECORD_AND_SAMPLE
            )
            return _Stretch(
                self._start(named, NonRecordingSpan(SpanContext(*ids, True, TraceFlags(sampled))), event.at)
            )
        self._ids.root = ids
        span, self._ids.root = self._start(named, None, state.start.at), None
        return _Stretch(span)

    def _task(self, state: RunState, stretch: _Stretch, task: Task, at: float) -> Span:
        """After a crash a task goes on with no move of its own, so its span starts at its first sign of life."""
        if task.id not in stretch.tasks:
            parent = self._task(state, stretch, above, at) if (above := state.above(task)) else stretch.span
            stretch.tasks[task.id] = self._start(spans.of_task(state, task), parent, at)
        return stretch.tasks[task.id]

    def _start(self, named: spans.Named, parent: Span | None, at: float, kind: SpanKind = SpanKind.INTERNAL) -> Span:
        context = set_span_in_context(parent, Context()) if parent else Context()
        return self._tracer.start_span(named[0], context, kind, named[1], start_time=int(at * 1e9))

    def _end(self, span: Span, at: float, state: str, code: str = "", reason: str = "") -> None:
        """A reason may quote a model or a tool, so it is content too."""
        span.set_attribute("agency.state", state)
        if code:
            span.set_attribute("error.type", code)
            span.set_status(StatusCode.ERROR, reason if self._with_content else None)
        span.end(int(at * 1e9))
