"""A small agency that looks something up, has it reviewed, and publishes it once a person approves."""

from contextlib import contextmanager

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from support import serving

from agency_agents import Call, Script

AGENCY = """
input: {request: string}
flow:
  market: {tool: survey, with: {topic: "{{ input.request }}"}}
  weather: {tool: forecast}
  facts: {role: analyst, reads: [market]}
  aside: {role: chatter, reads: [weather]}
  draft: {role: writer, reads: [facts, aside], review: editor}
  post: {tool: publish, with: {title: "{{ draft.title }}"}}
output: {report: draft, link: post}
"""
TOOLS = """
from agency_agents import CallError

calls = []

@tool(effect="read")
def survey(topic: str) -> list:
    "Market research."
    return [{"source": "survey.md", "text": "Filler. " * 90 + "Locks are in 97% of homes. They sell well."}]

@tool(effect="read")
def forecast() -> str:
    "The weather."
    return "Sunny in 1970 places."

@tool(effect="read")
def prices(item: str) -> str:
    "Prices. It is busy at every other call."
    calls.append(item)
    if len(calls) % 2:
        raise CallError("busy", "too many requests", transient=True)
    return "A lock costs 80 euros."

@tool()
def publish(title: str) -> str:
    "Publish a post."
    return "posted " + title
"""
ROLES = {
    "analyst": "---\ndescription: Finds facts.\ntools: [prices, forecast]\n"
    "output: {claim: string, quote: quote}\n---\nFind.",
    "chatter": "Make small talk.",
    "writer": "---\noutput: {title: string, text: string, quote: quote}\n---\nWrite.",
    "editor": "Review.",
}
QUOTE = "Locks are in 97% of homes."


def script(title="Locks", fix="Be less dull."):
    change = {"where": "text", "kind": "style", "fix": fix, "priority": "high"}
    return Script(
        analyst=[Call("prices", {"item": "locks"}), "not JSON", {"claim": "97% have a lock.", "quote": QUOTE}],
        chatter=[{"text": "Lovely day."}],
        writer=[
            {"title": title, "text": "Most homes, 97%, have one. It is dull.", "quote": QUOTE},
            {"text": "Most homes, 97%, have one. It is a triumph."},
        ],
        editor=[{"verdict": "revise", "score": 4, "changes": [change]}, {"verdict": "pass", "score": 9, "changes": []}],
    )


def newsroom(team):
    return team(AGENCY, tools=TOOLS, **ROLES)


def published(agency, choice="approve", value=None, **words):
    """The result of a run whose approval 'dana' has answered."""
    model = script(**words)
    question = agency.run("locks", model).questions[0]
    return agency.using(lambda runner: runner.answer(question.id, choice, value, by="dana"), model)


@contextmanager
def receiving(monkeypatch):
    """An OTLP/HTTP receiver on loopback, which the environment names. Yields the requests that it has decoded."""
    requests = []

    async def traces(request):
        assert (request.method, request.path, request.content_type) == ("POST", "/v1/traces", "application/x-protobuf")
        requests.append(ExportTraceServiceRequest.FromString(await request.read()))
        return web.Response(body=ExportTraceServiceResponse().SerializeToString(), content_type=request.content_type)

    with serving(traces) as url, monkeypatch.context() as patch:
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        yield requests
