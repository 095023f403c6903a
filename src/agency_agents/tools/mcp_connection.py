"""One connection to an MCP server."""

import asyncio
import math
import os
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agency_agents.definition.agency import Seconds
from agency_agents.errors import CallError
from agency_agents.tools.command import ERROR_BYTES, ProgramOptions

if TYPE_CHECKING:
    from mcp import Client


class Options(ProgramOptions, frozen=True, kw_only=True):
    url: str | None = None
    url_env: str | None = None
    """For a URL that has a key in it."""
    start_timeout: Seconds = 60
    tools: dict[str, Any] = {}  # noqa: RUF012
    """By tool, the keys that differ from the server's. Loading applies them."""


class Connection:
    """One task opens and closes it, as the SDK's cancel scopes demand; any task may call."""

    def __init__(self, options: Options, folder: Path, url: str, headers: dict[str, str]) -> None:
        import anyio

        self.calls, self.retired = 0, False
        self._options, self._folder, self._url, self._headers = options, folder, url, headers
        self._client: Client | None = None
        self._fault = f"no reply within start_timeout ({options.start_timeout:g}s)"
        self._status = ""
        self._tried = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + options.start_timeout)
        self.owner = asyncio.create_task(self._own())

    async def client(self) -> "Client":
        await self._tried.wait()
        if self._client is None:
            raise CallError("no-server", self._fault, transient=True, unsent=True)
        return self._client

    async def close(self) -> None:
        self._scope.cancel()
        await asyncio.wait([self.owner])

    async def _own(self) -> None:
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:
            try:
                with self._scope:
                    async with AsyncExitStack() as stack:
                        self._client = await self._open(stack, log)
                        self._scope.deadline = math.inf
                        self._tried.set()
                        await asyncio.Future()
            except Exception as error:
                self._fault = said(error)
            finally:
                log.seek(max(log.seek(0, os.SEEK_END) - ERROR_BYTES, 0))
                self._fault = "; ".join(filter(None, (self._status or self._fault, log.read().strip())))
                self.retired = True
                self._tried.set()

    async def _open(self, stack: AsyncExitStack, log: Any) -> "Client":
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        async def note_status(response: httpx2.Response) -> None:  # the SDK's errors leave it out
            self._status = f"HTTP {response.status_code}" if response.is_error else ""

        options = self._options
        if options.command:
            server = StdioServerParameters(
                command=options.program(self._folder),
                args=list(options.words[1:]),
                env=options.environment(),
                cwd=self._folder / options.cwd,
            )
            transport = stdio_client(server, log)
        else:  # the gate keeps the time, and the limit on a result's size
            hooks = {"response": [note_status]}
            http = httpx2.AsyncClient(headers=self._headers, timeout=None, event_hooks=hooks)
            transport = streamable_http_client(
                self._url,
                http_client=await stack.enter_async_context(http),
                max_sse_event_size=2**27,
                keep_open_on_network_error=True,
            )
        client = Client(transport, cache=None, validate_tool_results=False)
        return await stack.enter_async_context(client)


def said(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
