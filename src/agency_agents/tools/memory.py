"""`memory.search`: recall from the agency's long-term memory."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from agency_agents.definition.schemas import closed
from agency_agents.tools.base import TAKES_QUERY, TEXT, Caller, Signature
from agency_agents.tools.index import Index
from agency_agents.tools.searching import Searching, SearchOptions

_SOURCE = closed({"source": TEXT, "title": TEXT, "date": TEXT, "text": TEXT})
_ENTRY = closed(
    {"id": TEXT, "text": TEXT, "outside": {"type": "boolean"}, "sources": {"type": "array", "items": _SOURCE}}
)


def index_name(agency: str) -> tuple[str, str]:
    return "memory", agency


def update(entries: Iterable[Any], index: Index) -> None:
    texts = {entry.id: entry.text for entry in entries}
    index.update(texts, lambda id: [("", texts[id], "")], purge=True)


class MemorySearch(Searching[SearchOptions]):
    options_class = SearchOptions

    async def describe(self) -> Signature:
        return Signature("Recall what earlier runs learned.", TAKES_QUERY, {"type": "array", "items": _ENTRY}, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        """An entry's sources hold the sentences that it was distilled from: those can be cited, and it cannot."""
        return [
            {"id": entry.id, "text": entry.text, "outside": entry.outside, "sources": _sources(entry)}
            for entry in await self.recall(arguments["query"], caller)
        ]

    async def recall(self, query: str, caller: Caller) -> list[Any]:
        agency, entries = caller.memory()
        by_id = {entry.id: entry for entry in entries}
        hits = await self.search(index_name(agency), partial(update, entries), query, caller)
        return [by_id[hit["source"]] for hit in hits if hit["source"] in by_id]


def _sources(entry: Any) -> list[dict[str, str]]:
    return [{"source": o.source, "title": o.title, "date": o.date, "text": o.quote} for o in entry.origins if o.source]
