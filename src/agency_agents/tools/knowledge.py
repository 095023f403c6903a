"""`knowledge.search`: search over a folder, in English and Chinese."""

from functools import cached_property
from pathlib import Path
from typing import Any

from agency_agents.definition.agency import Positive
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError
from agency_agents.tools import documents
from agency_agents.tools.base import TAKES_QUERY, TEXT, Caller, Signature
from agency_agents.tools.index import Index
from agency_agents.tools.searching import Searching, SearchOptions

HIT = closed({"source": TEXT, "title": TEXT, "text": TEXT, "date": TEXT}) | {"required": ["source", "title", "text"]}


class Options(SearchOptions, frozen=True, kw_only=True):
    path: str = "knowledge"
    passage_bytes: Positive = 2000
    dates: bool = False
    """Hits have a `date`, where their document states one."""


class KnowledgeSearch(Searching[Options]):
    options_class = Options

    @cached_property
    def _folder(self) -> Path:
        return self.setting.path(self.options.path)

    def check(self) -> None:
        super().check()
        if "{{" in self.options.path:
            return
        for path, _ in documents.within(self._folder).values():
            documents.check(Path(path))

    async def describe(self) -> Signature:
        return Signature("Search the knowledge base.", TAKES_QUERY, {"type": "array", "items": HIT}, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        name = (bytes(self._folder), self.options.passage_bytes)
        hits = await self.search(name, self._update, arguments["query"], caller)
        return hits if self.options.dates else [{k: v for k, v in hit.items() if k != "date"} for hit in hits]

    def _update(self, index: Index) -> None:
        if not (found := documents.within(self._folder)):
            raise CallError("no-documents", f"{self._folder} has no documents ({', '.join(documents.SUFFIXES)})")
        index.update(
            {name: stamp for name, (_, stamp) in found.items()},
            lambda name: documents.passages(
                *documents.read(Path(found[name][0])), Path(name).stem, self.options.passage_bytes
            ),
        )
