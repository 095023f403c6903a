"""The pages of a site, or of a search, read into passages."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from ipaddress import ip_address

from yarl import URL

from agency_agents.definition.agency import Tool
from agency_agents.errors import CallError
from agency_agents.threads import in_thread
from agency_agents.tools import formats
from agency_agents.tools.addresses import web_address
from agency_agents.tools.network import PRODUCT, Client, Request, Response
from agency_agents.tools.web_fetch import read_page

_PLAIN = r"[A-Za-z0-9\u00c0-\u1fff\-._~:/?#\[\]@!$&*+,;=%()]"
# Chinese prose follows an address with no space. It is part of one only deep in a path, and if a pause comes first.
_ADDRESS = re.compile(rf"(?<!\w)https?://[\w.:-]+/{_PLAIN}++(?<=[/=])(?:\w|{_PLAIN})+|https?://{_PLAIN}+")
_NO_TEXT = re.compile(r"(?i)\.(css|js|png|jpe?g|gif|svg|webp|ico|zip|gz|dmg|exe|mp[34]|woff2?)$")
_AT_ONCE = 5
_PAGE_SECONDS = 15
_PAGE_CHARS = _ROBOTS_BYTES = 500_000


@dataclass(frozen=True)
class Page:
    url: str
    title: str
    date: str
    text: str
    links: list[URL] = field(default_factory=list)


def addresses_in(text: str) -> dict[URL, str]:
    """Each as it is written, without the punctuation of the sentence around them."""
    written = (part for found in _ADDRESS.findall(text) for part in re.split("[,;](?=https?://)", found))
    bare = (part.rstrip(".,;:!?" if "(" in part else ".,;:!?)") for part in written)
    return {url: part for part in bare if (url := web_address(part))}


def is_loopback(url: URL) -> bool:
    with suppress(ValueError):
        return ip_address(url.host or "").is_loopback
    return url.host == "localhost"


async def fetched(client: Client, tool: Tool, url: URL) -> Page:
    response = await _get(client, tool, url)
    return await in_thread(lambda: _page(response))


async def those_that_answer(client: Client, tool: Tool, urls: list[URL]) -> list[Page | None]:
    async def one(url: URL) -> Page | None:
        with suppress(CallError):
            return await fetched(client, tool, url)
        return None

    return await asyncio.gather(*map(one, urls))


async def crawl(client: Client, tool: Tool, start: URL, most: int) -> list[Page]:
    """The page, then what it links to on its own site, nearest first. No link with a query is followed."""
    deadline = time.monotonic() + tool.timeout / 3
    pages, queue, asked = [await fetched(client, tool, start)], dict[URL, None](), {start}
    home, new = URL(pages[0].url).origin(), pages
    allowed = await _robots(client, tool, home)
    while True:
        asked |= {URL(page.url) for page in new}
        links = {link: None for page in new for link in page.links if link.origin() == home and not link.query}
        queue |= {x: None for x in links if not _NO_TEXT.search(x.path) and allowed(x)}
        batch = [link for link in queue if link not in asked][: max(min(_AT_ONCE, most - len(asked)), 0)]
        if not batch or time.monotonic() > deadline:
            return [replace(page, links=[]) for page in pages]
        asked.update(batch)
        new = [page for page in await those_that_answer(client, tool, batch) if page]
        pages = pages + new


async def _robots(client: Client, tool: Tool, home: URL) -> Callable[[URL], bool]:
    from protego import Protego

    robots = Protego()
    with suppress(CallError, ValueError):
        text = (await _get(client, tool, home / "robots.txt")).body[:_ROBOTS_BYTES].decode("utf-8-sig", "replace")
        robots = Protego.parse(text)
    return lambda url: robots.can_fetch(str(url), PRODUCT)


async def _get(client: Client, tool: Tool, url: URL) -> Response:
    try:
        async with asyncio.timeout(_PAGE_SECONDS):
            return await client.send(Request(url), tool)
    except TimeoutError:
        raise CallError("timeout", f"{url} gave no reply within {_PAGE_SECONDS}s", transient=True) from None


def _page(response: Response) -> Page:
    title, date, text, links = "", None, "", []
    with suppress(formats.Unreadable):  # a page of nothing but links still leads on
        title, date, text = read_page(response, whole=True)
    if response.media_type.endswith(("html", "xhtml+xml")):
        from lxml import etree

        root = etree.HTML(formats.decoded(response.body, response.charset).encode(), etree.HTMLParser(encoding="utf-8"))
        found = (web_address(href, response.url) for href in ([] if root is None else root.xpath("//a/@href")))
        links = [link.with_fragment(None) for link in found if link]
    return Page(str(response.url), title, date or "", text[:_PAGE_CHARS], links)
