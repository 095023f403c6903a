"""JSON over HTTP to a model provider, and what each way of failing means."""

import time
from collections.abc import Mapping
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from yarl import URL

from agency_agents.core.retry_after import seconds_asked
from agency_agents.errors import CallError
from agency_agents.models.base import MAX_REPLY_BYTES
from agency_agents.models.faults import excerpt, fault
from agency_agents.patterns import regex
from agency_agents.values import lookup

_CONNECT_SECONDS = 30
_LOOPBACK = regex(r"localhost|::1|127(\.\d+){3}|0\.0\.0\.0")


class Wire:
    def __init__(self, base_url: str, path: str, headers: dict[str, str]) -> None:
        base = URL(base_url)
        self._url = base.with_path(base.path.rstrip("/") + path, keep_query=True)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Content-Type": "application/json", **headers},
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),  # the gate has the rest
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=_proxy(self._url),
        )

    async def ask(self, body: dict[str, Any] | None) -> Any:
        """A POST, or with no body a GET."""
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        try:
            # A redirect would take the key and the prompt to a host that nobody configured.
            async with self._session.request(method, self._url, data=data, allow_redirects=False) as response:
                raw = bytearray()
                while part := await response.content.readany():
                    raw += part
                    if len(raw) > MAX_REPLY_BYTES:
                        cause = f"its reply is over the limit of {MAX_REPLY_BYTES:,} bytes"
                        raise CallError("too-large", cause, unknown=True)
        except aiohttp.ClientError as error:
            raise self._lost(error) from error
        return _decoded(response.status, response.headers, raw)

    def _lost(self, error: aiohttp.ClientError) -> CallError:
        proxied = isinstance(error, aiohttp.ClientHttpProxyError)
        unsent = proxied or isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        # The text of a proxy's error holds its URL, password and all.
        why = f"the proxy answered {getattr(error, 'status', '')}" if proxied else error
        return CallError(
            "connection",
            f"no reply from {self._url.origin()} ({why}); check that it is up, and its base_url",
            transient=not isinstance(error, aiohttp.ClientSSLError),
            unsent=unsent,
            unknown=not unsent,
        )

    async def aclose(self) -> None:
        await self._session.close()


def _proxy(url: URL) -> str | None:
    """Looked up once. aiohttp's own `trust_env` does it in a thread, for every request."""
    if _LOOPBACK.fullmatch(url.host or "") or not (proxy := getproxies().get(url.scheme)):
        return None
    if proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _decoded(status: int, headers: Mapping[str, str], raw: bytearray) -> Any:
    if 300 <= status < 400:
        target = excerpt(headers.get("Location", "").partition("?")[0])
        raise CallError("redirect", f"it redirects to '{target}'; if that is right, set base_url")
    try:
        data = msgspec.json.decode(raw)
    except (ValueError, RecursionError):
        data = None
    data = data[0] if isinstance(data, list) and data else data  # Gemini's errors are in a list
    error = lookup(data, ("error",)) or lookup(data, ("choices", 0, "error"))
    if status < 300 and not error and isinstance(data, dict):
        return data
    text = raw[:8000].decode(errors="replace").strip()
    if status < 300 and not error:
        cause = f"its reply is not JSON: {excerpt(text)}" if text else "its reply is empty"
        raise CallError("provider", cause, transient=not text, unknown=True)
    raise fault(status, error or data or text, seconds_asked(headers, time.time()))
