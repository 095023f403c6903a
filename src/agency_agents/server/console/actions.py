"""What the console's forms do. Each goes through the Service, with the scope that the API asks for the same."""

from functools import partial

from aiohttp import web
from yarl import URL

from agency_agents.errors import UsageError
from agency_agents.server import access
from agency_agents.server.access import CALLER
from agency_agents.server.console import agency_page, forms, questions, rendering, run_page, sessions
from agency_agents.server.console.site import Form, Site, go, language, local
from agency_agents.server.service import ANY, PUBLIC
from agency_agents.services import feedback


async def sign_in(site: Site, request: web.Request, form: Form) -> web.Response:
    response = go(local(request.query.get("next", "/")))
    sessions.begin(site.service, request, response, form.get("token", "").strip())
    return response


async def sign_out(site: Site, request: web.Request, form: Form) -> web.Response:
    sessions.end(site.service, request, response := go("/"))
    return response


async def answer(site: Site, request: web.Request, form: Form) -> web.Response:
    run, id, choice = request.match_info["run"], request.match_info["question"], form.get("choice", "")
    service, by, say = site.service, request[CALLER].name, partial(rendering.translated, language(request))
    try:
        value = questions.value_of(service.store.question(id), choice, form)
        run = service.answer(id, choice, value, by=by, may_resume=form.get("status", "stopped") == "stopped")
    except UsageError as error:
        state = site.follow(run).state
        if error.code == "unknown-question" and id in state.questions:
            first = state.answers.get(id)
            cause = say("{} answered first, and chose “{}”.", first.by, first.choice) if first else "It is closed."
            raise UsageError(error.code, cause, "Your answer was not used.") from None
        if error.fix.startswith(("agency ", "`agency ")):  # a command is no help in a browser
            raise UsageError(error.code, error.cause) from None
        raise
    return go(str(URL("/").with_query(answered=run)) if form.get("from") == "inbox" else f"/runs/{run}")


async def start(site: Site, request: web.Request, form: Form) -> web.Response:
    service, by = site.service, request[CALLER].name
    agency = await service.agency(request.match_info["name"])
    input = service.caller_input(agency, forms.read(agency_page.start_fields(service, agency), {}, form))
    name = service.name_for("form", agency, by, form["once"], input) if form.get("once") else None
    started = await service.start(agency, input, by=by, name=name)
    return go(f"/runs/{started.run}")


async def stop(site: Site, request: web.Request, form: Form) -> web.Response:
    result = await site.service.runner.stop(request.match_info["run"], by=request[CALLER].name)
    return go(f"/runs/{result.run}")


async def resume(site: Site, request: web.Request, form: Form) -> web.Response:
    fields, now = run_page.limits(site.follow(run := request.match_info["run"]).state)
    site.service.resume(run, {name: new for name, new in forms.read(fields, now, form).items() if new != now[name]})
    return go(f"/runs/{run}")


async def note(site: Site, request: web.Request, form: Form) -> web.Response:
    if not (text := _words(form, "text")):
        raise UsageError("bad-request", "the note is empty", "write what the role should know")
    await site.service.runner.note(
        run := request.match_info["run"], form.get("task", ""), text, by=request[CALLER].name
    )
    return go(f"/runs/{run}?tab=conversation")


async def mark(site: Site, request: web.Request, form: Form) -> web.Response:
    run, by = request.match_info["run"], request[CALLER].name
    if (given := form.get("mark")) not in ("good", "bad"):
        raise UsageError("bad-mark", "the mark is neither good nor bad")
    feedback.mark(site.service.runner, run, "good" if given == "good" else "bad", note=_words(form, "note"), by=by)
    return go(f"/runs/{run}?tab=result")


async def fork(site: Site, request: web.Request, form: Form) -> web.Response:
    """It starts a run, and decides what that run takes as settled, so it needs both scopes."""
    access.require(request[CALLER], "answer")
    run, step, by = request.match_info["run"], form.get("step", ""), request[CALLER].name
    if not step:
        raise UsageError("unknown-step", "no step is named", "fork from the page of a task")
    state = site.follow(run).state
    edits = {step: forms.read(*run_page.output_form(state, step), form)} if form.get("how") else {}
    name = site.service.name_for("form", state.agency, by, form["once"], step, edits) if form.get("once") else None
    started = await site.service.fork(run, from_step=None if edits else step, edits=edits, by=by, name=name)
    return go(f"/runs/{started.run}")


def _words(form: Form, name: str) -> str:
    return form.get(name, "").replace("\r\n", "\n").strip()


def add_to(site: Site) -> None:
    for path, act, scope in (
        ("/sign-in", sign_in, PUBLIC),
        ("/sign-out", sign_out, ANY),
        ("/agencies/{name}/runs", start, "start"),
        ("/runs/{run}/questions/{question}", answer, "answer"),
        ("/runs/{run}/stop", stop, "answer"),
        ("/runs/{run}/resume", resume, "answer"),
        ("/runs/{run}/notes", note, "answer"),
        ("/runs/{run}/marks", mark, "answer"),
        ("/runs/{run}/forks", fork, "start"),
    ):
        site.form(path, partial(act, site), scope)
