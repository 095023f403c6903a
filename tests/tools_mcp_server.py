"""An MCP server on the official SDK: over stdio, or over HTTP when it is given a port.

Every start and every note is a line in events.txt, in the working folder.
"""

import asyncio
import os
import sys
from pathlib import Path

from mcp import types
from mcp.server import MCPServer


class Paged(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        """Two tools a page. The second page's cursor is the empty string."""
        cursor = params.cursor if params else None
        start, tools = 0 if cursor is None else 2 + len(cursor), await self.list_tools()
        following = "x" * start if start + 2 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=following)


server = Paged("notes", log_level="CRITICAL")


def record(line):
    with Path("events.txt").open("a", encoding="utf-8") as file:
        file.write(line + "\n")


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def add_note(text: str, book: str = "main") -> dict[str, str]:
    """Add a note."""
    record(f"note {book} {text}")
    return {"added": text}


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(structured_output=False)
def environment(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def refuse() -> types.CallToolResult:
    said = types.TextContent(type="text", text="the book is full")
    return types.CallToolResult(content=[said], is_error=True)


@server.tool(structured_output=False)
def crash_once() -> str:
    record("crash_once")
    if Path("events.txt").read_text("utf-8").count("crash_once") == 1:
        os._exit(1)
    return "survived"


@server.tool()
async def hang() -> str:
    record("hang")
    await asyncio.sleep(600)
    return ""


@server.tool(structured_output=False)
def large() -> str:
    return "x" * 2_000_000


@server.tool()
def never_named() -> str:
    """A description that should stay out of the store."""
    return ""


def guarded(app):
    """It wants a token. With OLD_PROTOCOL set, it keeps sessions, as servers did until 2026."""

    async def guard(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        status = 0
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer open-sesame":
            status = 401
        elif "OLD_PROTOCOL" in os.environ and headers.get(b"mcp-method") == b"server/discover":
            status = 404
        if not status:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status, "headers": []})
        return await send({"type": "http.response.body"})

    return guard


if __name__ == "__main__":
    record(f"start {os.getpid()}")
    if sys.argv[1:]:
        import uvicorn

        app = guarded(server.streamable_http_app())
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
    else:
        server.run()
