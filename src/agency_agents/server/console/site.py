"""What every page and form of the console passes: the reader's settings, the headers, waiting for news, errors."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from agency_agents.errors import UsageError
from agency_agents.server.access import CALLER, Failure
from agency_agents.server.console import rendering, sessions
from agency_agents.server.console.following import Following
from agency_agents.server.service import PUBLIC, Service
from agency_agents.store import stamps
from agency_agents.values import digest

Form = Mapping[str, str]
Stamp = Callable[[web.Request], object]
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STAMP = web.RequestKey("stamp", str)
_POLL_SECONDS, _WAIT_SECONDS, _YEAR = 0.05, 25, 365 * 86400


class Site:
    def __init__(self, service: Service) -> None:
        self.service, self.follow = service, Following(service.store)
        self._handlers: set[Handler] = set()
        # The API takes no cookie, so that nothing but these routes needs guarding against other sites.
        service.credentials.append(
            lambda request: sessions.token_hash(service, request) if self._has(request) else None
        )

        @web.middleware
        async def errors_as_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
            response = await handler(request)
            is_lost = request.match_info.http_exception and "text/html" in request.headers.get("Accept", "")
            if response.status >= 400 and isinstance(response, web.Response) and (self._has(request) or is_lost):
                return self._error(request, response)
            return response

        service.app.middlewares.insert(0, errors_as_pages)

    def _has(self, request: web.Request) -> bool:
        return request.match_info.handler in self._handlers

    def route(self, method: str, path: str, handler: Handler, scope: str) -> None:
        self._handlers.add(handler)
        self.service.route(method, path, handler, scope)

    def page(self, path: str, show: Handler, stamp: Stamp = lambda request: None) -> None:
        """With the header `Seen`, the reply is empty, and comes once the page's stamp is no longer that one."""

        def now(request: web.Request) -> str:
            return digest([stamps.of_inbox(self.service.store.db), stamp(request)])

        async def handler(request: web.Request) -> web.StreamResponse:
            if (seen := request.headers.get("Seen")) is None:
                request[_STAMP] = now(request)  # first, so that nothing can fall between it and the page
                return await show(request)
            patience = time.monotonic() + _WAIT_SECONDS
            while now(request) == seen:
                if time.monotonic() > patience or self.service.closed or request.transport is None:
                    return web.Response(status=204, headers=HEADERS)
                await asyncio.sleep(_POLL_SECONDS)
            return web.Response(status=205, headers=HEADERS)

        self.route("GET", path, handler, "read")

    def form(self, path: str, act: Callable[[web.Request, Form], Awaitable[web.Response]], scope: str) -> None:
        async def handler(request: web.Request) -> web.Response:
            try:
                form = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
            except (ValueError, LookupError):
                raise UsageError("bad-request", "the body is not a form in UTF-8") from None
            if scope != PUBLIC:
                sessions.check_form(request, form)
            return await act(request, form)

        self.route("POST", path, handler, scope)

    def render(self, request: web.Request, template: str, /, **values: Any) -> web.Response:
        service, caller, chosen = self.service, request.get(CALLER), language(request)
        shared = {
            "reader": caller,
            "can": caller.scopes if caller else (),
            "key": sessions.form_key(request),
            "here": request.raw_path,
            "stamp": request.get(_STAMP, ""),
            "waiting": stamps.of_inbox(service.store.db)[0] if caller and _STAMP in request else 0,
            "served": list(service.agencies) if caller else [],
            "settings": {"twin": service.settings.twin, "shadow": service.settings.shadow},
            "in_other_language": str(request.rel_url.update_query(lang="en" if chosen == "zh" else "zh")),
        }
        html = rendering.render(template, chosen, zone(request), **shared | values)
        response = web.Response(text=html, content_type="text/html", headers=HEADERS)
        if "lang" in request.query:
            response.set_cookie("agency_language", chosen, max_age=_YEAR, samesite="Lax")
        return response

    def _error(self, request: web.Request, failed: web.Response) -> web.Response:
        """Someone who is not signed in is asked to, at the address that they wanted."""
        assert isinstance(failed.body, bytes)
        error = msgspec.json.decode(failed.body, type=Failure).error
        request.pop(_STAMP, None)
        template = "sign_in.html" if failed.status == 401 else "error.html"
        back = request.raw_path if request.method == "GET" else request.query.get("next", "/")
        response = self.render(request, template, error=error, posted=request.method == "POST", next=local(back))
        response.set_status(failed.status)
        response.headers.update({k: v for k, v in failed.headers.items() if k in ("WWW-Authenticate", "Retry-After")})
        return response


def language(request: web.Request) -> str:
    asked = (request.query.get("lang"), request.cookies.get("agency_language"))
    preferred = [one.strip()[:2].lower() for one in request.headers.get("Accept-Language", "").split(",")]
    return next((one for one in (*asked, *preferred) if one and one in rendering.LANGUAGES), "en")


def zone(request: web.Request) -> tzinfo | None:
    """The script puts the browser's in a cookie. None is this machine's."""
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(request.cookies["agency_zone"])
    return None


def local(path: str) -> str:
    """A browser reads `//name` and `/\\name` as another host."""
    is_local = path.startswith("/") and not path.startswith(("//", "/\\")) and path.isprintable() and path.isascii()
    return path if is_local else "/"


def go(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path, **HEADERS})
