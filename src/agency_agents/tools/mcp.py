"""`mcp`: the tools of a Model Context Protocol server, over stdio or Streamable HTTP."""

import asyncio
import logging
import math
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agency_agents.definition.agency import Seconds, Tool
from agency_agents.errors import CallError, SetupError, UsageError
from agency_agents.tools.addresses import Domains, web_address
from agency_agents.tools.base import Caller, Kind, Setting, Signature, need, refuse_domains, text_or_json, variable
from agency_agents.tools.command import ERROR_BYTES, ProgramOptions
from agency_agents.values import dumps

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

MAX_PAGES = 1000
# Otherwise the SDK prints a traceback for each stray line from a server, secrets included.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Options(ProgramOptions, frozen=True, kw_only=True):
    url: str | None = None
    url_env: str | None = None
    """For a URL that has a key in it."""
    start_timeout: Seconds = 60
    tools: dict[str, Any] = {}  # noqa: RUF012
    """By tool, the keys that differ from the server's. Loading applies them."""


class Mcp(Kind[Options]):
    options_class = Options
    own_templates = ("tools",)

    def __init__(self, tool: Tool, options: Options, setting: Setting) -> None:
        super().__init__(tool, options, setting)
        self._connections: list[_Connection] = []
        """The last is in use. The others are finishing their calls."""

    def _url(self) -> str:
        return variable(self.options.url_env) if self.options.url_env else self.options.url or ""

    def secrets(self) -> list[str]:
        return [self.auth.key, *self.options.secrets(), os.environ.get(self.options.url_env or "", "")]

    def check(self) -> None:
        options = self.options
        if sum(map(bool, (options.command, options.url, options.url_env))) != 1:
            fix = "give one of `command: [program, …]`, `url` and `url_env`"
            raise UsageError("bad-option", "mcp needs exactly one server", fix)
        if "{{" in dumps([options.words, options.env, options.cwd, options.url]):
            cause = "a server is asked for its tools before the run, so it cannot use the input"
            raise UsageError("bad-option", cause, "pass the value as a `pinned` argument")
        self.auth.check()
        if self.tool.auth and (options.command or self.auth.query):
            fix = "with a URL, write `auth: NAME` or {env, header}; with a command, `env: [NAME]`"
            raise UsageError("bad-option", "the server cannot be given this `auth`", fix)
        if self.tool.auth:
            variable(self.auth.env)
        if options.command:
            options.program(self.setting.folder)
            options.environment()
        elif not self._url().startswith(("http://", "https://")):
            raise UsageError("bad-option", "the server's URL is not HTTP", "write https://…")
        need("mcp", "mcp", "an MCP server")

    def check_tool(self, tool: Tool) -> None:
        # The list can hold the server's own address, since no redirect is followed; not its calls.
        url = web_address(os.environ.get(self.options.url_env or "") or self.options.url or "")
        if not (url and Domains(tool.allowed_domains).cover(url)):
            refuse_domains(tool)
        if "." in tool.name:
            raise UsageError("bad-name", "a server's name cannot have a dot in it", "use _")

    async def describe(self) -> dict[str, Signature]:
        self.check()
        try:
            async with self._client() as client, asyncio.timeout(self.options.start_timeout):
                return await _listed(client)
        except (CallError, TimeoutError) as error:
            cause = f"the server's tools could not be listed: {str(error) or 'no reply in time'}"
            raise SetupError("no-server", cause, "check that it runs, and its settings") from None

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        if caller.tool.writes:
            await self._make_sure()
        async with self._client() as client:
            result = await client.call_tool(caller.tool.name.partition(".")[2], arguments)
        if result.is_error:
            raise CallError("tool-error", _text(result) or "the server gave no reason")
        if result.structured_content is not None:
            return result.structured_content
        return text_or_json(_text(result), caller.tool)

    async def _make_sure(self) -> None:
        """A write sent down a dead connection has an unknown outcome, so a listing goes first."""
        for last in (False, True):
            try:
                async with self._client() as client:
                    await client.list_tools()
                return
            except CallError as error:
                if last:
                    raise CallError(error.code, error.cause, transient=True, unsent=True) from None

    @asynccontextmanager
    async def _client(self) -> AsyncIterator["Client"]:
        """After a lost or abandoned call, the next one gets a new connection."""
        self._connections = [one for one in self._connections if not one.owner.done()]
        if not self._connections or self._connections[-1].retired:
            self._connections.append(_Connection(self.options, self.setting.folder, self._url(), self.auth.headers()))
        connection = self._connections[-1]
        connection.calls += 1
        try:
            yield await connection.client()
        except asyncio.CancelledError:
            connection.retired = True
            raise
        except Exception as error:
            failure = _failure(error)
            connection.retired |= failure.transient
            raise failure from None
        finally:
            connection.calls -= 1
            if connection.retired and not connection.calls:
                await connection.close()

    async def close(self) -> None:
        for connection in self._connections:
            await connection.close()


class _Connection:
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
                self._fault = _said(error)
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


async def _listed(client: "Client") -> dict[str, Signature]:
    """Each is a write: that a tool only reads is the server's own claim."""
    found, cursor = {}, None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            about = tool.description or tool.title or ""
            found[tool.name] = Signature(about, tool.input_schema, tool.output_schema)
        if (cursor := page.next_cursor) is None:  # an empty string is a cursor too
            return found
    raise CallError("no-server", f"the list goes on for over {MAX_PAGES:,} pages")


def _failure(error: Exception) -> CallError:
    import httpx2
    from mcp import MCPError, types
    from mcp.shared.exceptions import SessionNotFoundError

    if isinstance(error, CallError):
        return error
    if isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError):
        return CallError("no-server", _said(error), transient=True, unsent=True)
    if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
        return CallError("tool-error", _said(error))
    return CallError("server-error", _said(error), transient=True, unknown=True)


def _said(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


def _text(result: "CallToolResult") -> str:
    parts: list[Any] = [getattr(block, "resource", block) for block in result.content]
    return "\n".join(
        part.text if hasattr(part, "text") else f"[not text: {getattr(part, 'uri', None) or part.mime_type}]"
        for part in parts
    )
