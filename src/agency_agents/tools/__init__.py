"""Tools: one interface, and a module for each kind, imported only when it is used."""

from importlib import import_module
from typing import Any

from agency_agents.tools.base import Kind

KINDS = {
    "knowledge.search": "knowledge:KnowledgeSearch",
    "web.fetch": "web_fetch:WebFetch",
    "web.feed": "web_feed:WebFeed",
    "web.search": "web_search:WebSearch",
    "sql.query": "sql:SqlQuery",
    "files.read": "files:FilesRead",
    "files.write": "files:FilesWrite",
    "notify": "notify:Notify",
    "http": "http:Http",
    "command": "command:Command",
    "mcp": "mcp:Mcp",
}


def kind_of(use: str) -> type[Kind[Any]]:
    """Anything that is not built in is a function in tools.py."""
    module, _, cls = KINDS.get(use, "function:Function").partition(":")
    kind: type[Kind[Any]] = getattr(import_module(f"{__name__}.{module}"), cls)
    return kind
