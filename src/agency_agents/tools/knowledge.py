"""`knowledge.search`: keyword search over a folder, in English and Chinese."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from agency_agents.definition.agency import Defined, Positive
from agency_agents.definition.schemas import closed
from agency_agents.errors import UsageError
from agency_agents.threads import Worker, in_thread
from agency_agents.tools import documents
from agency_agents.tools.base import TAKES_QUERY, TEXT, Caller, Kind, Signature
from agency_agents.tools.index import Index, documents_in


class Options(Defined, frozen=True, kw_only=True):
    path: str = "knowledge"
    limit: Positive = 10
    cutoff: Annotated[float, Meta(ge=0, le=1)] = 0
    """Hits that score less than this share of the best one are left out."""
    passage_bytes: Positive = 2000


class KnowledgeSearch(Kind[Options]):
    options_class = Options

    @cached_property
    def _index(self) -> Index:
        folder = self.setting.path(self.options.path)
        return Index(folder, self.options.passage_bytes, self.setting.store / "indexes")

    @cached_property
    def _worker(self) -> Worker:
        """Searches take turns anyway, so one thread serves them all."""
        return Worker()

    def check(self) -> None:
        if "{{" in self.options.path:
            return
        if not (folder := self._index.folder).is_dir():
            raise UsageError("unknown-folder", f"there is no folder {folder}", "create it, or correct `path`")
        for path, _ in documents_in(folder).values():
            documents.check(Path(path))

    async def describe(self) -> Signature:
        hits = {"type": "array", "items": closed({"source": TEXT, "title": TEXT, "text": TEXT})}
        return Signature("Search the knowledge base.", TAKES_QUERY, hits, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        index, query = self._index, arguments["query"]
        return await in_thread(lambda: index.search(query, self.options.limit, self.options.cutoff), on=self._worker)

    async def close(self) -> None:
        if "_worker" in vars(self):
            self._worker.close()
        if "_index" in vars(self):
            self._index.close()
