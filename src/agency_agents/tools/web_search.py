"""`web.search`: through the ddgs library, which needs no key, or a SearXNG server."""

from typing import Annotated, Any

import msgspec

from agency_agents.definition.agency import Defined, Positive, Tool
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError, UsageError
from agency_agents.threads import in_thread
from agency_agents.tools.addresses import Domains, own_address, web_address
from agency_agents.tools.base import TAKES_QUERY, TEXT, TEXT_OR_NULL, Caller, Signature, need
from agency_agents.tools.network import Request, WebKind, with_query


class Options(Defined, frozen=True, kw_only=True):
    url: str = ""
    """A SearXNG server."""
    limit: Positive = 10
    language: Annotated[str, msgspec.Meta(pattern="^([a-z]{2,3}-[A-Z]{2})?$")] = ""
    """With its country, such as zh-CN."""


class _Hit(msgspec.Struct, rename="camel"):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    published_date: str | None = None


class _Found(msgspec.Struct):
    results: list[_Hit]
    unresponsive_engines: list[list[str]] = []


class WebSearch(WebKind[Options]):
    options_class = Options
    own_templates = ("url",)  # its host is trusted, so the input may not choose it

    @property
    def home(self) -> str:
        return self.options.url

    def check(self) -> None:
        if self.tool.auth and not self.home:
            fix = "remove it, or give the `url` of a SearXNG server"
            raise UsageError("bad-auth", "the default search takes no `auth`", fix)
        super().check()
        if not self.home:
            need("ddgs", "web", "web.search")

    async def describe(self) -> Signature:
        hit = closed({"url": TEXT, "title": TEXT, "date": TEXT_OR_NULL, "text": TEXT})
        hits = {"type": "array", "items": hit}
        return Signature("Search the web.", TAKES_QUERY, hits, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        # Listing the server itself is no wish to see only its own pages.
        sites = Domains(
            entry
            for entry in self.tool.allowed_domains
            if not (self.home and Domains([entry]).name(own_address(self.home)))
        )
        within = " OR ".join(f"site:{host}" for host, _ in sites.hosts)
        query = f"{arguments['query']} {within}".strip()
        if self.home:
            hits = await self._searxng(query, caller.tool)
        else:
            hits = await in_thread(lambda: self._ddgs(query))
        return [
            {"url": h.url, "title": h.title or "", "date": h.published_date, "text": h.content or ""}
            for h in hits
            if (url := web_address(h.url or "")) and (sites.cover(url) or not sites.hosts)
        ][: self.options.limit]

    async def _searxng(self, query: str, tool: Tool) -> list[_Hit]:
        url = own_address(self.home)
        url = url.with_path(url.path.rstrip("/").removesuffix("/search") + "/search", keep_query=True)
        asked = [("q", query), ("format", "json"), ("language", self.options.language)]
        try:
            response = await self.client.send(Request(with_query(url, [p for p in asked if p[1]])), tool)
            found = msgspec.json.decode(response.body, type=_Found)
        except (msgspec.DecodeError, UnicodeError):
            raise CallError("bad-result", f"{url} does not answer as SearXNG does") from None
        except CallError as error:
            if error.code != "http-403":
                raise
            cause = f"{error.cause}; add json to search.formats in SearXNG's settings.yml"
            raise CallError(error.code, cause) from None
        # When its engines fail, SearXNG still answers 200.
        if not found.results and (down := found.unresponsive_engines):
            cause = "; ".join(": ".join(engine) for engine in down)
            raise CallError("search", f"no results, and engines failed ({cause})", transient=True)
        return found.results

    def _ddgs(self, query: str) -> list[_Hit]:
        from ddgs import DDGS
        from ddgs.exceptions import DDGSException

        region = "-".join(reversed((self.options.language or "en-US").lower().split("-")))
        try:
            found = DDGS().text(query, region=region, max_results=self.options.limit)
        except DDGSException as error:
            if str(error) == "No results found.":
                return []
            raise CallError("search", f"the search failed: {error}", transient=True) from None
        return [_Hit(hit["href"], hit["title"], hit["body"]) for hit in found]
