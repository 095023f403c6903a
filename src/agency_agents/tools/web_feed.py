"""`web.feed`: the entries of an RSS, Atom or JSON Feed."""

import io
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from html import unescape
from typing import Any

import msgspec

from agency_agents.definition.agency import Defined, Positive
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError
from agency_agents.threads import in_thread
from agency_agents.tools import formats
from agency_agents.tools.addresses import web_address
from agency_agents.tools.base import TAKES_URL, TEXT, TEXT_OR_NULL, Caller, Signature, need
from agency_agents.tools.network import Response, WebKind

_Entry = tuple[str, str, str, str]
"""Time, title, summary and link, as the feed gives them."""
_REFERENCE = re.compile(r"&#(?:[xX][0-9a-fA-F]{4,20}|[0-9]{5,20});")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?(?:[T\s]*(\d\d?)(:.*))?")


class Options(Defined, frozen=True, kw_only=True):
    limit: Positive | None = None


class _Item(msgspec.Struct):
    url: str | None = None
    external_url: str | None = None
    title: str | None = None
    summary: str | None = None
    content_text: str | None = None
    content_html: str | None = None
    date_published: str | None = None
    date_modified: str | None = None


class _JsonFeed(msgspec.Struct):
    version: str
    items: list[_Item]


class WebFeed(WebKind[Options]):
    options_class = Options

    def check(self) -> None:
        super().check()
        for module in ("feedparser", "bs4", "lxml"):
            need(module, "web", "web.feed")

    async def describe(self) -> Signature:
        entry = closed({"time": TEXT_OR_NULL, "title": TEXT, "summary": TEXT, "link": TEXT_OR_NULL})
        entry["properties"]["source"] = TEXT
        entries = {"type": "array", "items": entry}
        return Signature("List the entries of a news feed.", TAKES_URL, entries, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        response = await self.get(arguments["url"], caller)
        try:
            return await in_thread(lambda: self._entries(response))
        except formats.Unreadable as error:
            raise CallError("unreadable", f"{response.url} {error}") from None

    def _entries(self, response: Response) -> list[dict[str, str | None]]:
        text = formats.decoded(response.body, response.charset)
        found = _from_json(text) if text.lstrip().startswith("{") else _from_xml(text, response)
        if found is None:
            raise formats.Unreadable(f"is not an RSS, Atom or JSON Feed ({response.media_type})")
        entries = []
        for time, title, summary, link in found[: self.options.limit]:
            url = web_address(link, response.url) if link else None
            entry = {"time": _time(time), "title": " ".join(title.split()), "summary": summary}
            # An entry with no link of its own is cited by the feed's address.
            entries.append(entry | ({"link": str(url)} if url else {"link": None, "source": str(response.url)}))
        return entries


def _from_json(text: str) -> list[_Entry] | None:
    try:
        feed = msgspec.json.decode(text, type=_JsonFeed)
    except (msgspec.DecodeError, RecursionError):
        return None
    return [
        (
            item.date_published or item.date_modified or "",
            item.title or "",
            item.summary or item.content_text or formats.html_text(item.content_html or ""),
            item.url or item.external_url or "",
        )
        for item in feed.items
    ]


def _from_xml(text: str, response: Response) -> list[_Entry] | None:
    import feedparser

    # Without its prolog, a feed can define no entity that expands beyond max_bytes.
    if not (root := re.search(r"<\w", text)):
        return None
    # feedparser crashes on a reference that is no character, such as half of an emoji.
    text = _REFERENCE.sub(lambda m: "" if unescape(m[0]) == "\ufffd" else m[0], text[root.start() :])
    # A stream, because feedparser takes a string or bytes for a file or an address to open.
    feed = feedparser.parse(
        io.BytesIO(text.encode(errors="replace")),
        response_headers={"content-type": "application/xml", "content-location": str(response.url)},
        sanitize_html=False,
        resolve_relative_uris=False,
    )
    if not (feed.get("version") or feed.entries):
        return None
    atom = feed.version.startswith("atom")
    return [
        (
            entry.get("published") or dict(entry).get("updated") or "",
            _plain(entry.get("title_detail")),
            _plain(entry.get("summary_detail")) or _plain(entry.get("content", [None])[0]),
            # feedparser takes an Atom id for a link, but it is only a name.
            "" if atom and not entry.get("links") else entry.get("link", ""),
        )
        for entry in feed.entries
    ]


def _plain(field: Any) -> str:
    if not field:
        return ""
    return formats.html_text(field.value) if "html" in field.type else str(field.value).strip()


def _time(text: str) -> str | None:
    """ISO 8601, in UTC unless the feed gives a time of day with no zone.

    feedparser's own reading turns 2020/1/10 into the first of January.
    """
    text = text.strip().replace("-0000", "+0000")
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day, hour, rest = found.groups()
        clock = f"{hour:0>2}{''.join(rest.upper().split())}" if hour else "00:00Z"
        text = f"{year}-{month:0>2}-{day:0>2}T{re.sub('GMT|UTC', 'Z', clock)}"
    with suppress(ValueError, OverflowError):
        # The mail parser knows no colon in an offset.
        mail = re.sub(r"( [+-]\d\d):(\d\d)$", r"\1\2", text)
        time = datetime.fromisoformat(text) if found else parsedate_to_datetime(mail)
        time = time.astimezone(UTC) if time.tzinfo else time
        return time.isoformat(timespec="seconds").replace("+00:00", "Z")
    return None
