"""The HTTP API."""

import time
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from agency_agents.core import events as ev
from agency_agents.definition.inputs import prepare_input
from agency_agents.definition.triggers import ticks
from agency_agents.errors import UsageError
from agency_agents.server import hooks, metrics
from agency_agents.server.access import CALLER, reply
from agency_agents.server.openapi import Endpoint, description, mount
from agency_agents.server.service import ANY, Busy, Service
from agency_agents.store import listing
from agency_agents.views.result import Result, Spend, spend

_HEARTBEAT_SECONDS = 15


class Start(Struct, forbid_unknown_fields=True):
    agency: str
    input: str | dict[str, Any] | None = None


class Resume(Struct, forbid_unknown_fields=True):
    budget: dict[str, Any] | None = None


class Answer(Struct, forbid_unknown_fields=True):
    choice: str
    value: Any = None


class Note(Struct, forbid_unknown_fields=True):
    task: str
    text: str


class Page(Struct, forbid_unknown_fields=True):
    agency: str | None = None
    status: ev.Status | None = None
    since: float | None = None
    until: float | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    after: str | None = None


class Accepted(Struct):
    run: str


class Listed(Struct):
    run: str
    agency: str
    status: ev.Status
    reason_code: str | None
    usage: Spend
    started: float
    seconds: float
    twin: bool
    shadow: bool


class Offered(Struct):
    name: str
    description: str
    input: dict[str, Any]
    webhook: bool
    next_tick: float | None
    error: str | None


class Health(Struct):
    status: str


async def start_run(service: Service, request: web.Request, asked: Start) -> web.Response:
    """Start a run. It is on disk when this replies. The same Idempotency-Key gives the same run."""
    agency, by = await service.agency(asked.agency), request[CALLER].name
    input = service.caller_input(agency, asked.input)
    key = request.headers.get("Idempotency-Key")
    name = service.name_for("key", agency, by, key.encode(errors="replace")) if key else None
    run, new = await service.start(agency, input, by=by, name=name)
    if not new:
        first = service.store.state(run)
        if prepare_input(first.agency, input, twin=first.start.twin is not None) != first.input:
            raise UsageError("key-reused", f"this key started run {run}, with another input", "use a new key")
    response = reply(Accepted(run), 202 if new else 200)
    response.headers["Location"] = f"/api/runs/{run}"
    return response


async def list_runs(service: Service, request: web.Request, page: Page) -> web.Response:
    """Runs, the newest first. For the next page, give the last run's id as `after`."""
    rows = listing.runs(service.store.db, **msgspec.structs.asdict(page))
    return reply(
        [
            Listed(r.run, r.agency, r.status, r.code or None, spend(r.usage), r.started, r.seconds, r.twin, r.shadow)
            for r in rows
        ]
    )


async def show_run(service: Service, request: web.Request) -> web.Response:
    """How a run stands, with its output once it has one."""
    return reply(service.runner.result(request.match_info["run"]))


async def stream_events(service: Service, request: web.Request) -> web.StreamResponse:
    """A run's journal as server-sent events, until it succeeds or fails. Last-Event-ID skips those already seen."""
    run, last = request.match_info["run"], request.headers.get("Last-Event-ID") or "0"
    if not (last.isascii() and last.isdecimal() and len(last) < 16):
        raise UsageError("bad-request", "Last-Event-ID is not an event's id", "send the last `id:` that you saw")
    ended, seen, count = service.store.status(run) in ev.ENDED, int(last), 0
    if ended and seen and seen >= len(service.store.events(run, defer=True)):
        return web.Response(status=204)  # this is what stops a browser from connecting again
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response, quiet_since = web.StreamResponse(headers=headers), time.monotonic()
    with suppress(ConnectionError):
        await response.prepare(request)
        async for events in service.follow(run):
            if request.transport is None:
                break
            for event in events:
                if (count := count + 1) > seen:
                    await response.write(_framed(count, event))
            if time.monotonic() > quiet_since + _HEARTBEAT_SECONDS:  # proxies drop a silent connection
                await response.write(b":\n\n")
                quiet_since = time.monotonic()
    return response


def _framed(id: int, event: ev.AnyEvent) -> bytes:
    if isinstance(event, ev.RunStarted):  # the definition is large, and may say where its tools connect
        event = msgspec.structs.replace(event, agency=ev.Payload(event.agency.value["name"]))
    return b"id: %d\ndata: %s\n\n" % (id, msgspec.json.encode(event, enc_hook=lambda payload: payload.value))


async def stop_run(service: Service, request: web.Request) -> web.Response:
    """Halt a run, wherever it is running. It can be resumed."""
    result = await service.runner.stop(request.match_info["run"], by=request[CALLER].name)
    return reply(Accepted(result.run))


async def resume_run(service: Service, request: web.Request, asked: Resume) -> web.Response:
    """Continue a stopped run, with a larger budget if one is given."""
    service.resume(run := request.match_info["run"], asked.budget)
    return reply(Accepted(run), 202)


async def add_note(service: Service, request: web.Request, note: Note) -> web.Response:
    """Give further instructions to a task that has not finished."""
    await service.runner.note(run := request.match_info["run"], note.task, note.text, by=request[CALLER].name)
    return reply(Accepted(run), 202)


async def list_questions(service: Service, request: web.Request) -> web.Response:
    """The open questions, the oldest first."""
    return reply(service.store.inbox())


async def answer_question(service: Service, request: web.Request, answer: Answer) -> web.Response:
    """Answer a question, and continue its run. The first answer wins, and a later one gets 409."""
    run = service.answer(request.match_info["question"], answer.choice, answer.value, by=request[CALLER].name)
    return reply(Accepted(run), 202)


async def list_agencies(service: Service, request: web.Request) -> web.Response:
    """The agencies served, each with its input's schema, and what is wrong with its last edit."""
    offered = []
    for name, served in service.agencies.items():
        agency = await served.current()
        tick = next(ticks(agency.schedule, time.time()), None) if agency.schedule else None
        error = str(served.error) if served.error else None
        offered.append(Offered(name, agency.description, agency.input, bool(agency.webhook), tick, error))
    return reply(offered)


async def health(service: Service, request: web.Request) -> web.Response:
    """200 while the store answers and the server is not shutting down."""
    if service.draining:
        raise Busy("draining", "the server is shutting down")
    service.store.run_named("")
    return reply(Health("ok"))


async def openapi(service: Service, request: web.Request) -> web.Response:
    """This description."""
    return reply(_description())


ENDPOINTS = (
    Endpoint("POST /api/runs", "start", start_run, {202: Accepted, 200: Accepted}, Start, headers=("Idempotency-Key",)),
    Endpoint("GET /api/runs", "read", list_runs, {200: list[Listed]}, query=Page),
    Endpoint("GET /api/runs/{run}", "read", show_run, {200: Result}),
    Endpoint(
        "GET /api/runs/{run}/events", "read", stream_events, {200: "text/event-stream", 204: None},
        headers=("Last-Event-ID",),
    ),
    Endpoint("POST /api/runs/{run}/stop", "answer", stop_run, {200: Accepted}),
    Endpoint("POST /api/runs/{run}/resume", "answer", resume_run, {202: Accepted}, Resume),
    Endpoint("POST /api/runs/{run}/notes", "answer", add_note, {202: Accepted}, Note),
    Endpoint("GET /api/questions", "read", list_questions, {200: list[ev.Question]}),
    Endpoint("POST /api/questions/{question}/answer", "answer", answer_question, {202: Accepted}, Answer),
    Endpoint("GET /api/agencies", "read", list_agencies, {200: list[Offered]}),
    Endpoint("GET /api/health", ANY, health, {200: Health}),
    Endpoint("GET /api/openapi.json", ANY, openapi, {200: dict[str, Any]}),
    Endpoint("GET /metrics", "read", metrics.scrape, {200: "text/plain"}),
    Endpoint("POST /hooks/{agency}", "start", hooks.receive, {202: hooks.Receipt, 200: hooks.Receipt}, object),
)  # fmt: skip


@cache
def _description() -> dict[str, Any]:
    return description(ENDPOINTS)


def attach(service: Service) -> None:
    for endpoint in ENDPOINTS:
        mount(service, endpoint)
