"""The one HTTP client of the web tools.

Redirects are followed here and not by aiohttp, so that every hop passes the same guard. Whether an
address is private is decided on the socket, after the name is resolved, so a name cannot pass the
check with one address and be used with another.
"""

import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from agency_agents.core.retry_after import seconds_asked
from agency_agents.definition.agency import Tool
from agency_agents.errors import CallError, UsageError
from agency_agents.tools.addresses import Domains, is_public, not_a_web_address, own_address, web_address
from agency_agents.tools.auth import Auth
from agency_agents.tools.base import Caller, Kind, Options, Setting, variable
from agency_agents.values import shorten

SAFE_METHODS = ("GET", "HEAD")
MAX_REDIRECTS = 10
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_PRIVATE = "is a private, loopback or link-local address"
PRODUCT = "agency-agents"


@dataclass(frozen=True)
class Request:
    url: URL
    method: str = "GET"
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None


@dataclass(frozen=True)
class Response:
    url: URL
    """Where the redirects ended."""
    status: int
    media_type: str
    charset: str | None
    location: str | None
    body: bytes


class Client:
    """Sends requests within a tool's `allowed_domains`, `max_bytes` and `timeout`, and with its `auth`."""

    def __init__(self, home: str = "") -> None:
        self._home = home
        """The address of a service that the author fixed. It may be a private one."""
        self._sessions: dict[tuple[bool, bool], aiohttp.ClientSession] = {}

    async def send(self, request: Request, tool: Tool) -> Response:
        """A successful response, or a CallError that says what may have happened."""
        auth, signed = Auth(tool), True
        for hop in range(MAX_REDIRECTS + 1):
            try:
                response = await self._exchange(request, tool, auth, signed)
            except CallError as error:
                error.unsent &= hop == 0  # an earlier hop may have had the effect
                raise
            if not (following := _redirected(request, response)):
                return response
            if _origin(following) != _origin(request.url):
                signed, request = False, replace(request, headers={})
            if (name := auth.query) and auth.key in following.query.getall(name, ()):
                following = following.without_query_params(name)  # the server echoed it
            request = replace(request, url=following)
        raise CallError("redirect", f"gave up after {MAX_REDIRECTS} redirects")

    async def _exchange(self, request: Request, tool: Tool, auth: Auth, signed: bool) -> Response:
        session = self._session(self._may_be_private(request.url, tool), tool.writes)
        sent = _signed(request, auth) if signed else request
        for name, value in sent.headers.items():
            if _CONTROL.search(value):
                cause = f"the header {name} cannot hold a line break or a control character"
                raise CallError("arguments", cause, unsent=True)
        with _failures(request.url):
            async with session.request(
                sent.method,
                sent.url,
                headers=sent.headers,
                data=sent.body,
                allow_redirects=False,
                # Before the gate's timeout, which could not tell that nothing was sent.
                timeout=aiohttp.ClientTimeout(connect=tool.timeout / 2),
            ) as reply:
                location = reply.headers.get("Location")
                moved = reply.status in (301, 302, 303, 307, 308) and location
                if reply.status >= 300 and not moved:
                    said = (await _read(reply, 4000)).decode(errors="replace")
                    if key := auth.key:  # before it is cut, or half of it would be left
                        said = said.replace(key, "[secret]")
                    raise _refusal(request.url, reply, said)
                body = b"" if moved else await _read(reply, tool.max_bytes + 1)
        if len(body) > tool.max_bytes:
            cause = f"the reply of {request.url.host} is over max_bytes ({tool.max_bytes:,})"
            raise CallError("bad-result", cause)
        return Response(request.url, reply.status, reply.content_type, reply.charset, location, body)

    def _may_be_private(self, url: URL, tool: Tool) -> bool:
        """Raises for a host that the tool may not reach at all."""
        listed = Domains(tool.allowed_domains)
        if listed.name(url) or (self._home and _origin(url) == _origin(own_address(self._home))):
            return True
        if listed.hosts and not listed.cover(url):
            cause = f"{url.authority} is not in allowed_domains ({', '.join(tool.allowed_domains)})"
            raise CallError("domain", cause, unsent=True)
        return False  # a subdomain may belong to anyone, who can point it anywhere

    def _session(self, private: bool, writes: bool) -> aiohttp.ClientSession:
        if (private, writes) not in self._sessions:
            self._sessions[private, writes] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0,
                    socket_factory=None if private else _public_socket,
                    # A kept connection may have died, which would leave a write's outcome unknown.
                    force_close=writes,
                ),
                headers={"User-Agent": f"Mozilla/5.0 (compatible; {PRODUCT})"},
                cookie_jar=aiohttp.DummyCookieJar(),  # runs share this client
                middlewares=(_once,) if writes else (),
            )
        return self._sessions[private, writes]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


class WebKind(Kind[Options]):
    """A kind of tool that makes HTTP requests."""

    def __init__(self, tool: Tool, options: Options, setting: Setting) -> None:
        super().__init__(tool, options, setting)
        self.client = Client(self.home)

    @property
    def home(self) -> str:
        """The address of the service, where the author fixed one."""
        return ""

    def check(self) -> None:
        Domains(self.tool.allowed_domains)
        if self.home:
            own_address(self.home)
        if not self.tool.auth:
            return
        self.auth.check()
        if not (self.home or self.tool.allowed_domains):
            cause = "the key in `auth` would be sent to any host"
            raise UsageError("bad-auth", cause, "list the hosts that it is for in allowed_domains")
        variable(self.auth.env)

    async def get(self, address: str, caller: Caller) -> Response:
        """Fetch an address that a model may have chosen, and could have put a secret in."""
        if not (url := web_address(address)):
            raise not_a_web_address(address)
        # Nor may a model choose to have the key sent unencrypted.
        free = self.tool.allowed_domains and not (self.tool.auth and url.scheme == "http")
        if caller.has_seen and not free and not caller.has_seen(address):
            cause = f"'{shorten(address)}' is not in the input or a tool result; copy one exactly"
            raise CallError("unseen-address", cause, unsent=True)
        return await self.client.send(Request(url), caller.tool)

    async def close(self) -> None:
        await self.client.close()


def with_query(url: URL, pairs: list[tuple[str, str]]) -> URL:
    """Adds to the query, leaving what is there exactly as it is."""
    added = [f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in pairs]
    query = "&".join(filter(None, [url.raw_query_string, *added]))
    return URL(f"{url.origin()}{url.raw_path}?{query}", encoded=True)


def _signed(request: Request, auth: Auth) -> Request:
    if auth.query:
        return replace(request, url=with_query(request.url, [(auth.query, auth.key)]))
    return replace(request, headers=request.headers | auth.headers())


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port


def _public_socket(found: tuple[Any, ...]) -> socket.socket:
    family, kind, protocol, _, (address, *_) = found
    if not is_public(address):
        raise PermissionError(f"{address} {_PRIVATE}")
    return socket.socket(family, kind, protocol)


async def _once(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT or DELETE again when the connection drops, unless the error is ours."""
    with _failures(request.url):
        return await handler(request)


async def _read(reply: aiohttp.ClientResponse, most: int) -> bytes:
    """The start of a body. aiohttp decompresses only as fast as it is read."""
    body = bytearray()
    while len(body) < most and (chunk := await reply.content.read(min(most - len(body), 2**16))):
        body += chunk
    return bytes(body)


def _redirected(request: Request, response: Response) -> URL | None:
    """Where to send the same request next."""
    safe = request.method in SAFE_METHODS
    if response.status < 300 or (response.status == 303 and not safe):  # 303: done, see there
        return None
    if not (url := web_address(response.location or "", request.url)):
        raise CallError("redirect", f"redirected, but {not_a_web_address(response.location or '')}")
    if safe or (response.status in (307, 308) and _origin(url) == _origin(request.url)):
        return url
    # Following with a GET, as browsers do, would report a write that may never have happened.
    cause = f"the {request.method} was redirected to {url.with_query(None)}, and not sent there"
    raise CallError(
        "redirect", f"{cause}; if that is the right address, put it in `url`", unknown=response.status == 302
    )


@contextmanager
def _failures(url: URL) -> Iterator[None]:
    """Says of a failed request whether to try again, and whether it may have had its effect."""
    try:
        yield
    except aiohttp.InvalidURL:
        raise not_a_web_address(str(url.origin())) from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        reason = str(getattr(error, "os_error", "no answer in time"))
        if _PRIVATE in reason:
            cause = f"{url.host} {_PRIVATE}; to allow it, list it in allowed_domains"
            raise CallError("private-address", cause, unsent=True) from None
        transient = not isinstance(error, aiohttp.ClientSSLError)
        cause = f"cannot connect to {url.authority}: {reason}"
        raise CallError("connection", cause, transient=transient, unsent=True) from None
    except (aiohttp.ClientError, OSError) as error:
        cause = f"no whole reply from {url.authority}: {type(error).__name__}: {error}"
        raise CallError("connection", cause, transient=True, unknown=True) from None


def _refusal(url: URL, reply: aiohttp.ClientResponse, said: str) -> CallError:
    status = reply.status
    detail = "" if reply.content_type == "text/html" else shorten(" ".join(said.split()), 500)
    broke = status >= 500 and status not in (501, 505)  # perhaps after doing the work
    return CallError(
        f"http-{status}",
        f"{url.host} answered {status} {reply.reason}: {detail}".rstrip(": "),
        # To an idempotency key, 409 means that the first try is still being worked on.
        transient=broke
        or status in (408, 425, 429)
        or (status == 409 and "Idempotency-Key" in reply.request_info.headers),
        unknown=broke,
        unsent=status >= 400 and status != 409 and not broke,
        retry_after=seconds_asked(reply.headers, time.time()),
    )
