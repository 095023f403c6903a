"""What every request passes: its host, origin, token and scope are checked, and errors become JSON."""

import hmac
import ipaddress
from base64 import b64decode
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from agency_agents.errors import AgencyError, UsageError
from agency_agents.server.service import ANY, MAX_BODY_BYTES, PUBLIC, Busy, Service, explained
from agency_agents.store import tokens
from agency_agents.store.tokens import Token

CALLER = web.RequestKey("caller", Token)
_STATUS = {
    "unauthorized": 401, "bad-host": 403, "bad-origin": 403, "forbidden": 403,
    "unknown-agency": 404, "unknown-run": 404, "unknown-page": 404, "no-webhook": 404, "pruned": 410,
    "unknown-question": 409, "too-late": 409, "owned": 409, "ended": 409, "other-mode": 409, "key-reused": 409,
    "run-stopped": 409, "too-large": 413,
}  # fmt: skip
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Cause(msgspec.Struct):
    code: str
    cause: str
    fix: str = ""


class Failure(msgspec.Struct):
    error: Cause


def attach(service: Service) -> None:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _admit(service, request)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return failure(UsageError("too-large", f"the body is over {MAX_BODY_BYTES:,} bytes", "send less"))
        except (web.RequestPayloadError, ConnectionResetError):  # in the second case nobody is left to read this
            return failure(UsageError("bad-request", "the body does not fit its headers", "check its Content-Encoding"))
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            cause = f"there is no {request.method} {request.path}"
            return reply(Failure(Cause("unknown-route", cause, "see /api/openapi.json")), error.status)
        except AgencyError as error:
            if status_of(error) == 503 and not isinstance(error, Busy):
                service.say(explained(error))
            return failure(error)

    service.credentials.append(from_header)
    service.app.middlewares.append(guard)


async def text_of(request: web.Request) -> str:
    """The body, without the byte order mark that files from Windows begin with."""
    try:
        return (await request.text()).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise UsageError("bad-request", "the body is not text", "send UTF-8, or name its charset") from None


def reply(value: Any, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json", charset="utf-8", headers=_HEADERS)


def status_of(error: AgencyError) -> int:
    """What is not the caller's fault is 503, which is what senders of webhooks try again."""
    return _STATUS.get(error.code, 400 if isinstance(error, UsageError) else 503)


def failure(error: AgencyError) -> web.Response:
    response = reply(Failure(Cause(error.code, error.cause, error.fix)), status := status_of(error))
    response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status, {}))
    return response


def identify(service: Service, hash: str) -> Token | None:
    own = service.settings.token
    if own and hmac.compare_digest(hash, tokens.hash_of(own)):
        return Token(tokens.ADMIN, tokens.SCOPES)
    return tokens.find(service.store.db, hash)


def require(caller: Token, scope: str) -> None:
    if scope not in (ANY, *caller.scopes):
        fix = f"make one that has: agency tokens add NAME --scope {scope}"
        raise UsageError("forbidden", f"token '{caller.name}' lacks the scope '{scope}'", fix)


def _admit(service: Service, request: web.Request) -> None:
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    if not f"{host}{origin}{request.raw_path}".isprintable() or "%00" in request.raw_path:
        raise UsageError("bad-request", "the address, Host or Origin is not text", "percent-encode it, with no NUL")
    if not _is_ours(service, host):
        raise UsageError("bad-host", f"this server is not '{host}'", "name it with --url or --allow-host")
    if origin is not None and origin.partition("://")[2] != host and origin != str(URL(service.url).origin()):
        raise UsageError("bad-origin", f"a page at {origin} may not call this server", "call it from a program")
    if (scope := service.scopes.get(request.match_info.handler, ANY)) == PUBLIC:
        return
    hash = next(filter(None, (find(request) for find in service.credentials)), None)
    if not hash or not (caller := identify(service, hash)):
        cause = "the token is not valid" if hash else "the request has no token"
        raise UsageError("unauthorized", cause, "send the header `Authorization: Bearer TOKEN`")
    request[CALLER] = caller
    require(caller, scope)


def _is_ours(service: Service, host: str) -> bool:
    """A page can point a name of its own at this machine, but not an IP address."""
    name = (host if host.endswith("]") else host.rpartition(":")[0] or host).strip("[]").lower()
    settings = service.settings
    if name in ("localhost", settings.host.lower(), URL(service.url).raw_host, *settings.allowed_hosts):
        return True
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback or not _is_loopback(settings.host)
    return False


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def from_header(request: web.Request) -> str | None:
    return tokens.hash_of(secret) if (secret := _secret(request)) else None


def _secret(request: web.Request) -> str | None:
    """Basic is for senders of webhooks only: a browser would repeat it unasked. The password is the token."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic" and request.path.startswith("/hooks/"):
        with suppress(ValueError):
            return b64decode(value).decode().partition(":")[2]
    return value.strip() if scheme.lower() == "bearer" else None
