"""`sources.search`: passages from where the user said to look: a folder, some sites, or else the web."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, zip_longest
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace
from yarl import URL

from agency_agents.definition.agency import Positive, Tool
from agency_agents.errors import CallError
from agency_agents.threads import in_thread
from agency_agents.tools import documents, knowledge, sites, web_fetch, web_search
from agency_agents.tools.addresses import Domains
from agency_agents.tools.base import TAKES_QUERY, TEXT, Caller, Kind, Setting, Signature, need
from agency_agents.tools.index import Hit, Index, Passage
from agency_agents.tools.network import Client

_MAX_SITES = 10
_SEARCH_HITS = 5
_KEPT_CRAWLS = 20


class Options(knowledge.Options, frozen=True, kw_only=True):
    path: str = ""
    dates: bool = True
    url: str = ""
    """A SearXNG server."""
    pages: Positive = 30
    """Read from each site."""


class SourcesSearch(Kind[Options]):
    options_class = Options
    own_templates = ("url",)

    def __init__(self, tool: Tool, options: Options, setting: Setting) -> None:
        super().__init__(tool, options, setting)
        self._folder = knowledge.KnowledgeSearch(tool, options, setting) if options.path else None
        self._engine = web_search.WebSearch(tool, web_search.Options(url=options.url, limit=_SEARCH_HITS), setting)
        self._client = Client()
        self._crawls: OrderedDict[tuple[str, URL], list[sites.Page]] = OrderedDict()
        self._crawling: WeakValueDictionary[tuple[str, URL], asyncio.Lock] = WeakValueDictionary()

    def is_local(self, arguments: dict[str, Any]) -> bool:
        return bool(self._folder) and not (arguments.get("web") or sites.addresses_in(arguments.get("sites") or ""))

    def check(self) -> None:
        """The web's extra is asked for when it is needed: a folder can be searched without it."""
        Domains(self.tool.allowed_domains)
        if self._folder:
            self._folder.check()
        if self.options.url or self.tool.auth:
            self._engine.check()

    def secrets(self) -> list[str]:
        return self._folder.secrets() if self._folder else super().secrets()

    async def describe(self) -> Signature:
        where = {"sites": TEXT, "web": {"type": "boolean"}}
        takes = TAKES_QUERY | {
            "properties": TAKES_QUERY["properties"] | {k: where[k] for k in where if k in self.tool.pinned}
        }
        return Signature("Search the sources.", takes, {"type": "array", "items": knowledge.HIT}, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        query, named = arguments["query"], sites.addresses_in(arguments.get("sites") or "")
        if len(named) > _MAX_SITES:
            raise CallError("too-wide", f"{len(named)} sites are named, over the limit of {_MAX_SITES}", unsent=True)
        pages = await self._of_sites(named, caller)
        if arguments.get("web") or not (named or self._folder):
            pages += await self._of_search(query, caller)
        from_pages = await in_thread(lambda: self._best(pages, query)) if pages else []
        from_folder = await self._folder.call(arguments, caller) if self._folder else []
        return [hit for hit in chain(*zip_longest(from_folder, from_pages)) if hit][: self.options.limit]

    async def _of_sites(self, named: dict[URL, str], caller: Caller) -> list[sites.Page]:
        for url, written in named.items():
            if caller.has_seen and not caller.has_seen(written):
                raise CallError("unseen-address", f"'{url}' is not in the input or a tool result", unsent=True)
        pages: list[sites.Page] = []
        for found in await asyncio.gather(*(self._of_site(url, caller) for url in named), return_exceptions=True):
            if isinstance(found, BaseException):
                raise found
            pages += found
        return pages

    async def _of_site(self, url: URL, caller: Caller) -> list[sites.Page]:
        web_fetch.need_readers(self.tool.use)
        need("protego", "web", self.tool.use)
        tool, key = replace(caller.tool, auth=None), (caller.epoch or caller.operation, url)
        # Only the person at this machine may point a run at this machine.
        if sites.is_loopback(url) and url in sites.addresses_in(caller.typed) and not tool.allowed_domains:
            tool = replace(tool, allowed_domains=(f"{url.host_subcomponent}:{url.port}",))
        async with self._crawling.setdefault(key, asyncio.Lock()):
            if key not in self._crawls:
                self._crawls[key] = await sites.crawl(self._client, tool, url, self.options.pages)
                if len(self._crawls) > _KEPT_CRAWLS:
                    self._crawls.popitem(last=False)
            return self._crawls[key]

    async def _of_search(self, query: str, caller: Caller) -> list[sites.Page]:
        """A page that cannot be read is known by the search engine's excerpt."""
        web_fetch.need_readers(self.tool.use)
        self._engine.check()
        hits = await self._engine.call({"query": query}, caller)
        tool = replace(caller.tool, auth=None)  # the key is the search engine's
        pages = await sites.those_that_answer(self._client, tool, [URL(hit["url"]) for hit in hits])
        return [
            page if page and page.text else sites.Page(hit["url"], hit["title"], (hit["date"] or "")[:10], hit["text"])
            for hit, page in zip(hits, pages, strict=True)
        ]

    def _best(self, pages: list[sites.Page], query: str) -> list[Hit]:
        by_url, size = {page.url: page for page in pages}, self.options.passage_bytes

        def passages(url: str) -> Iterator[Passage]:
            page = by_url[url]
            for heading, text, date in documents.passages(page.text, page.date, "", size):
                yield heading if page.title in heading else f"{page.title}: {heading}".removesuffix(": "), text, date

        with closing(Index()) as index:
            index.update(dict.fromkeys(by_url, ""), passages)
            return index.search(query, self.options.limit, self.options.cutoff)

    async def close(self) -> None:
        await self._client.close()
        await self._engine.close()
        if self._folder:
            await self._folder.close()
