"""Signing in. The cookie is a random name for a session, so a browser never keeps the token itself.

A session is a mark in the store: it outlasts a restart, holds on every server of the store, and
ends when its token is revoked.
"""

import hmac
import secrets
import time
from collections.abc import Mapping

from aiohttp import web

from agency_agents.errors import UsageError
from agency_agents.server import access
from agency_agents.server.service import Service
from agency_agents.store import marks
from agency_agents.store.tokens import hash_of

SECONDS = 30 * 86400
_PREFIX = "session/"


def _name(request: web.Request) -> str:
    """A browser sends a host's cookies to all of its ports."""
    return f"agency_{hash_of(request.host)[:8]}"


def _key(request: web.Request) -> str:
    return _PREFIX + hash_of(request.cookies.get(_name(request), ""))


def _token_hash(mark: str | None) -> str | None:
    ends, _, hash = (mark or "0").partition(" ")
    return hash if int(ends) > time.time() else None


def token_hash(service: Service, request: web.Request) -> str | None:
    return _token_hash(marks.get(service.store.db, _key(request)))


def begin(service: Service, request: web.Request, response: web.Response, secret: str) -> None:
    db, id = service.store.db, secrets.token_urlsafe(32)
    if not (caller := access.identify(service, hash_of(secret))):
        raise UsageError("unauthorized", "the token is not valid")
    access.require(caller, "read")
    for key, mark in marks.under(db, _PREFIX).items():
        if not _token_hash(mark):
            marks.swap(db, key, mark, None)
    marks.swap(db, _PREFIX + hash_of(id), None, f"{int(time.time()) + SECONDS} {hash_of(secret)}")
    # Lax, and not Strict, or a link in a notification would arrive signed out.
    secure = request.headers.get("Origin", "").startswith("https:")
    response.set_cookie(_name(request), id, max_age=SECONDS, httponly=True, samesite="Lax", secure=secure)


def end(service: Service, request: web.Request, response: web.Response) -> None:
    if mark := marks.get(service.store.db, _key(request)):
        marks.swap(service.store.db, _key(request), mark, None)
    response.del_cookie(_name(request))


def form_key(request: web.Request) -> str:
    """Each form carries this. Another site can make a browser send the cookie, but cannot work this out."""
    return hash_of(f"form {request.cookies.get(_name(request), '')}")


def check_form(request: web.Request, form: Mapping[str, str]) -> None:
    """A bearer token needs no key, since no browser sends one unasked."""
    if not (
        access.from_header(request) or hmac.compare_digest(hash_of(form.get("key", "")), hash_of(form_key(request)))
    ):
        raise UsageError("forbidden", "this form was not made for this session", "load the page again")
