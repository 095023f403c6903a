"""`web.fetch`: the main text, title and date of a page or a PDF."""

import re
import warnings
from typing import Any

from agency_agents.definition.agency import Defined
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError
from agency_agents.threads import in_thread
from agency_agents.tools import formats
from agency_agents.tools.base import TAKES_URL, TEXT, TEXT_OR_NULL, Caller, Signature, need
from agency_agents.tools.network import Response, WebKind

_HTML = re.compile(rb"\s*<(!doctype html|html|head|body)", re.IGNORECASE)
_SHORT = 250
"""Below this many characters trafilatura takes every scrap of a page, a line for each tag."""


class Options(Defined, frozen=True, kw_only=True):
    whole: bool = False
    """For a page that is no article, such as a price list: all but its menus, with `# ` before each heading."""


class WebFetch(WebKind[Options]):
    options_class = Options

    def check(self) -> None:
        super().check()
        need_readers("web.fetch")

    async def describe(self) -> Signature:
        page = closed({"url": TEXT, "title": TEXT, "date": TEXT_OR_NULL, "text": TEXT})
        return Signature("Read a web page or a PDF.", TAKES_URL, page, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        response = await self.get(arguments["url"], caller)
        try:
            title, date, text = await in_thread(lambda: read_page(response, self.options.whole))
        except formats.Unreadable as error:
            raise CallError("unreadable", f"{response.url} {error}") from None
        return {"url": str(response.url), "title": title, "date": date, "text": text}


def need_readers(needed_by: str) -> None:
    for module in ("trafilatura", "bs4", "pypdfium2"):
        need(module, "web", needed_by)


def read_page(response: Response, whole: bool) -> tuple[str, str | None, str]:
    """Its title, date and text. It blocks."""
    body, media_type = response.body, response.media_type
    if body.startswith(b"%PDF-") or media_type == "application/pdf":
        pages, title, made = formats.pdf(body)
        return title, made or None, "\n\n".join(pages).strip()
    if media_type.endswith(("html", "xhtml+xml")) or _HTML.match(body):
        return _page(formats.decoded(body, response.charset), whole)
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        return "", None, formats.decoded(body, response.charset)
    raise formats.Unreadable(f"is {media_type}, and not HTML, PDF or text")


def _page(html: str, whole: bool) -> tuple[str, str | None, str]:
    # trafilatura looks for a SOCKS library as it loads, for downloads that it never makes here.
    warnings.filterwarnings("ignore", module=r"urllib3\.contrib\.socks")
    from trafilatura import bare_extraction, extract_metadata
    from trafilatura.settings import Document

    # The extensive search takes a copyright line for the date: none is better than a wrong one.
    dates = {"original_date": True, "extensive_search": False}
    if whole:
        page, text = extract_metadata(html, date_config=dates), formats.html_text(html, headings=True, main=True)
    else:
        marked = formats.marked(html)
        found = bare_extraction(marked, with_metadata=True, include_comments=False, date_extraction_params=dates)
        page = found if isinstance(found, Document) else Document()
        if len(text := page.text or "") < _SHORT:
            plain = formats.html_text(html, main=True)
            text = plain if not text or 0 < len(plain) < 2 * _SHORT else text
    if not text:
        raise formats.Unreadable("has no text; it may need JavaScript")
    return page.title or "", page.date, text
