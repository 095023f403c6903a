"""`mcp`: the tools of a Model Context Protocol server, over stdio or Streamable HTTP."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from agency_agents.definition.agency import Tool
from agency_agents.errors import CallError, SetupError, UsageError
from agency_agents.tools.addresses import Domains, web_address
from agency_agents.tools.base import Caller, Kind, Setting, Signature, need, refuse_domains, text_or_json, variable
from agency_agents.tools.mcp_connection import Connection, Options, said
from agency_agents.values import dumps

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

MAX_PAGES = 1000
# Otherwise the SDK prints a traceback for each stray line from a server, secrets included.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Mcp(Kind[Options]):
    options_class = Options
    own_templates = ("tools",)

    def __init__(self, tool: Tool, options: Options, setting: Setting) -> None:
        super().__init__(tool, options, setting)
        self._connections: list[Connection] = []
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
        # The list can hold the server's own address, since no redirect leaves its origin; not its calls.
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
            self._connections.append(Connection(self.options, self.setting.folder, self._url(), self.auth.headers()))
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
        return CallError("no-server", said(error), transient=True, unsent=True)
    if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
        return CallError("tool-error", said(error))
    return CallError("server-error", said(error), transient=True, unknown=True)


def _text(result: "CallToolResult") -> str:
    parts: list[Any] = [getattr(block, "resource", block) for block in result.content]
    return "\n".join(
        part.text if hasattr(part, "text") else f"[not text: {getattr(part, 'uri', None) or part.mime_type}]"
        for part in parts
    )
