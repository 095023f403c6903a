"""The console's pages."""

import io
import secrets
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Annotated, Any, Literal, get_args

import msgspec
from aiohttp import web

from agency_agents.core import events as ev
from agency_agents.errors import StoreError, UsageError, suggest
from agency_agents.server.console import agency_page, questions, rendering, run_page
from agency_agents.server.console.site import HEADERS, Site, language, zone
from agency_agents.server.service import PUBLIC
from agency_agents.store import listing, stamps

_QUESTIONS, _RUNS, _NOTE_TARGETS = 10, 50, 200
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


Outcome = Literal[ev.Status, "escalated"]


class Query(msgspec.Struct):
    """All that an address may ask for."""

    page: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 1
    agency: str | None = None
    outcome: Outcome | None = None
    since: date | None = None
    until: date | None = None
    after: str | None = None
    tab: Literal["result", "tasks", "conversation"] | None = None
    task: str = ""
    all: str = ""
    answered: str = ""


def _query(request: web.Request) -> Query:
    try:
        return msgspec.convert({name: text for name, text in request.query.items() if text}, Query, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError("bad-request", f"the address is wrong: {error}", "leave that part out") from None


def _cards(site: Site, request: web.Request, offset: int = 0, run: str | None = None) -> list[dict[str, Any]]:
    cards = []
    for asked, one in stamps.questions(site.service.store.db, _QUESTIONS, offset, run):
        try:
            cards.append(questions.card(site.follow(one.run), one, asked, language(request)))
        except StoreError as error:  # one damaged run must not hide the others' questions
            cards.append({"question": one, "fault": str(error)})
    return cards


async def inbox(site: Site, request: web.Request) -> web.Response:
    query = _query(request)
    cards = _cards(site, request, (query.page - 1) * _QUESTIONS)
    return site.render(request, "inbox.html", cards=cards, query=query, size=_QUESTIONS)


def _rows(site: Site, request: web.Request) -> list[listing.Row]:
    """One more than a page, to tell whether there is another."""
    query = _query(request)

    def midnight(day: date | None, later: int) -> float | None:
        if day is None:
            return None
        day = min(max(day, date(1971, 1, 1)), date(2999, 1, 1))  # not every system has a time for the rest
        return datetime.combine(day + timedelta(later), time(), zone(request)).timestamp()

    return listing.runs(
        site.service.store.db, _RUNS + 1, query.after,
        agency=query.agency, outcome=query.outcome, since=midnight(query.since, 0), until=midnight(query.until, 1),
    )  # fmt: skip


async def runs(site: Site, request: web.Request) -> web.Response:
    rows, service = _rows(site, request), site.service
    return site.render(
        request,
        "runs.html",
        rows=[(row, site.follow.subject(row.run)) for row in rows[:_RUNS]],
        asked=dict(request.query),
        older=str(request.rel_url.update_query(after=rows[_RUNS - 1].run)) if rows[_RUNS:] else "",
        newest=str(request.rel_url.without_query_params("after")),
        agencies=sorted({*listing.agencies(service.store.db), *service.agencies}),
        outcomes=get_args(Outcome),
    )


def _run_stamp(site: Site, request: web.Request) -> object:
    store, id = site.service.store, request.match_info["run"]
    return stamps.of_run(store.db, id), store.is_owned(id)


async def run(site: Site, request: web.Request) -> web.Response:
    query, id = _query(request), request.match_info["run"]
    cards, seen = _cards(site, request, run=id), site.follow(id)
    state, selected = seen.state, seen.state.tasks.get(query.task)
    if query.task and not selected:
        raise UsageError(
            "unknown-page", f"run {id} has no task '{query.task}'", suggest(query.task, state.tasks, "tasks")
        )
    tab = "tasks" if selected else query.tab or ("result" if state.status == "succeeded" else "tasks")
    shown = run_page.head(seen, selected) | run_page.tab(seen, tab, selected, query.all, language(request))
    step = state.lineage(selected)[-1].card.step if selected else ""
    offered = {
        "notes_for": state.open_to_notes()[:_NOTE_TARGETS],
        "limits": run_page.limits(state)[0],
        "edit": run_page.output_form(state, step)[0],
        "forkable": site.service.serves(state),
        "once": secrets.token_hex(12),
    }
    return site.render(request, "run.html", cards=cards, tab=tab, query=query, **shown | offered)


async def audit(site: Site, request: web.Request) -> web.Response:
    from agency_agents.views.audit.exporting import export

    export(site.service.store, [id := request.match_info["run"]], file := io.BytesIO())
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{id}.zip"'}
    return web.Response(body=file.getvalue(), content_type="application/zip", headers=headers)


async def agencies(site: Site, request: web.Request) -> web.Response:
    listed = [(await served.current(), served.error is not None) for served in site.service.agencies.values()]
    return site.render(request, "agencies.html", listed=listed)


async def agency(site: Site, request: web.Request) -> web.Response:
    shown = agency_page.shown(site.service, await site.service.agency(request.match_info["name"]), zone(request))
    return site.render(request, "agency.html", once=secrets.token_hex(12), **shown)


async def _asset(name: str, request: web.Request) -> web.Response:
    """Pages name it with a digest of its text, so a browser may keep it."""
    headers = HEADERS | {"Cache-Control": "max-age=31536000"}
    return web.Response(text=rendering.asset(name), content_type=_ASSETS[name], headers=headers)


def add_to(site: Site) -> None:
    site.page("/", partial(inbox, site))
    site.page("/runs", partial(runs, site), partial(_rows, site))
    site.page("/runs/{run}", partial(run, site), partial(_run_stamp, site))
    site.page("/agencies", partial(agencies, site))
    site.page("/agencies/{name}", partial(agency, site))
    site.route("GET", "/runs/{run}/audit.zip", partial(audit, site), "read")
    for name in _ASSETS:
        site.route("GET", f"/static/{name}", partial(_asset, name), PUBLIC)
