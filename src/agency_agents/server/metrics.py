"""Prometheus metrics, counted from the events that this process commits."""

from collections import defaultdict

from aiohttp import web

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.server.service import Service
from agency_agents.store import stamps

_FAMILIES = {
    "runs_started_total": ("counter", "Runs started."),
    "runs_ended_total": ("counter", "Times that a run succeeded, failed, escalated, stopped or began to wait."),
    "calls_total": ("counter", "Model and tool calls that ended."),
    "call_seconds_total": ("counter", "Time in those calls."),
    "tokens_total": ("counter", "Tokens of prompts and replies."),
    "cost_usd_total": ("counter", "Spend on the models whose price is known."),
    "http_responses_total": ("counter", "Responses, by status."),
    "runs_under_way": ("gauge", "Runs that this process is working on."),
    "queue_limit": ("gauge", "Runs under way at which new ones get 503."),
    "questions_open": ("gauge", "Questions in the store that wait for a person."),
    "definition_valid": ("gauge", "0 while an agency's last edit is invalid."),
}
_Series = tuple[str, ...]
"""A family, then each label's name and value."""
_COUNTS = web.AppKey("counts", defaultdict[_Series, float])


def attach(service: Service) -> None:
    counts = service.app[_COUNTS] = defaultdict(float)

    def count(state: RunState, events: list[ev.AnyEvent]) -> None:
        of = ("agency", state.agency.name)
        for event in events:
            if isinstance(event, ev.CallEnded):
                call, used = state.calls[event.key], event.usage
                kind = ("kind", call.started.kind)
                counts["calls_total", *of, *kind, "outcome", "fault" if event.fault else "ok"] += 1
                counts["call_seconds_total", *of, *kind] += call.seconds
                counts["tokens_total", *of, "direction", "input"] += used.input_tokens
                counts["tokens_total", *of, "direction", "output"] += used.output_tokens
                counts["cost_usd_total", *of] += used.cost_usd
            elif isinstance(event, ev.RunStarted):
                counts["runs_started_total", *of] += 1
            elif isinstance(event, ev.RunMoved) and event.status != "running":
                counts["runs_ended_total", *of, "status", ev.outcome_of(event.status, event.code)] += 1

    async def count_response(request: web.Request, response: web.StreamResponse) -> None:
        counts["http_responses_total", "code", str(response.status)] += 1

    service.subscribe(count)
    service.app.on_response_prepare.append(count_response)


async def scrape(service: Service, request: web.Request) -> web.Response:
    """Metrics for Prometheus. Counters are those of this process."""
    values: dict[_Series, float] = {
        **service.app[_COUNTS],
        ("runs_under_way",): service.under_way,
        ("queue_limit",): service.settings.queue,
        ("questions_open",): stamps.of_inbox(service.store.db)[0],
        **{("definition_valid", "agency", name): int(not served.error) for name, served in service.agencies.items()},
    }
    lines: list[str] = []
    for family, (kind, meaning) in _FAMILIES.items():
        lines += (f"# HELP agency_{family} {meaning}", f"# TYPE agency_{family} {kind}")
        lines += (f"{_named(*series)} {value:.15g}" for series, value in sorted(values.items()) if series[0] == family)
    headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    return web.Response(body="\n".join([*lines, ""]).encode(), headers=headers)


def _named(family: str, *labels: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    pairs = ",".join(f'{k}="{v.translate(escapes)}"' for k, v in zip(labels[::2], labels[1::2], strict=True))
    return f"agency_{family}{{{pairs}}}" if pairs else f"agency_{family}"
