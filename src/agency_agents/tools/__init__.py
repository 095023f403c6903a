"""Tools: one interface, and a module for each kind, imported only when it is used.

The kinds that speak HTTP share `network`, its rules in `addresses`, and `auth`; `sites` crawls with them.
The kinds that search share `searching`, which keeps an `index` and its `embeddings` current.
`formats` turns a file's bytes into text, and `documents` turns a folder into passages.
"""

from typing import Any

from agency_agents.installed import Classes
from agency_agents.tools.base import Kind

_OWN = {
    "knowledge.search": "knowledge:KnowledgeSearch",
    "memory.search": "memory:MemorySearch",
    "sources.search": "sources:SourcesSearch",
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
KINDS = Classes(__name__, _OWN, "agency_agents.tools", lambda name: "." in name)
"""An added kind has a dot in its name, so installing a package never takes the place of a user's function."""


def kind_of(use: str) -> type[Kind[Any]]:
    """Anything that is not built in is a function in tools.py."""
    if use not in KINDS:
        from agency_agents.tools.function import Function

        return Function
    kind: type[Kind[Any]] = KINDS.load(use, Kind)
    return kind
