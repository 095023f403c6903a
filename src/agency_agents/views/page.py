"""A document as HTML. Each citation leads to its quote, and a quote from the web to its place on the page."""

import re
from html import escape
from urllib.parse import quote as url_quote

from agency_agents.core.sources import Source
from agency_agents.patterns import regex
from agency_agents.views.document import Document, about, is_link
from agency_agents.views.markup import CITATION, parser

STYLE = """
.deliverable { line-height: 1.65; overflow-wrap: anywhere }
.deliverable :is(h1, h2, h3) { line-height: 1.25; margin: 1.6em 0 .5em }
.deliverable table { border-collapse: collapse; display: block; overflow-x: auto; overflow-wrap: normal }
.deliverable :is(th, td) { border: 1px solid #8885; padding: .4em .7em; text-align: start; vertical-align: top }
.deliverable :is(th, pre) { background: #8882 }
.deliverable pre { overflow-x: auto; padding: .8em }
.deliverable blockquote { border-inline-start: 3px solid #8887; margin: .4em 0 1em; padding-inline-start: .9em }
.deliverable .cite { font-size: .75em; text-decoration: none; vertical-align: super; line-height: 0 }
.deliverable .sources { font-size: .9em }
.deliverable :target { background: #fc03 }
"""
_PAGE = """<!doctype html>
<html lang="{language}">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font-family: system-ui, sans-serif; margin: 0 auto; max-width: 46rem; padding: 1rem 1rem 4rem }}{style}</style>
</head>
<body>
{body}</body>
</html>
"""
_TAG_OR_CITATION = regex(f"<[^>]*>|{CITATION.pattern}")


def html_of(markdown: str) -> str:
    """With no raw HTML or image, and only web and mail links."""
    rendered: str = parser().render(markdown)
    return rendered.replace("<a href=", '<a rel="noreferrer nofollow" href=')


def standalone(title: str, body: str, language: str = "en", style: str = "") -> str:
    """A page that needs no other file, and loads nothing."""
    return _PAGE.format(language=language, title=escape(title), style=STYLE + style, body=body)


def page(document: Document) -> str:
    return standalone(document.title or "Deliverable", fragment(document), document.language.tag)


def fragment(document: Document, prefix: str = "") -> str:
    """`prefix` keeps the ids of two fragments on one page apart."""
    anchor, quotes = escape(f"{prefix}source-"), [quote or source.address for source, quote in document.notes]

    def linked(match: re.Match[str]) -> str:
        if not (n := match[1]):
            return match[0]
        return f'<a class="cite" href="#{anchor}{n}" title="{escape(quotes[int(n) - 1][:300])}">[{n}]</a>'

    # Block by block, so that one left open cannot swallow the next.
    parts = [_TAG_OR_CITATION.sub(linked, html_of(block)) for block in document.blocks]
    if document.notes:
        notes = (f'<li id="{anchor}{n}">{_note(document, *cited)}</li>\n' for cited, n in document.notes.items())
        parts += [f'<h2>{document.language.sources}</h2>\n<ol class="sources">\n', *notes, "</ol>\n"]
    return f'<article class="deliverable" lang="{document.language.tag}">\n{"".join(parts)}</article>\n'


def _note(document: Document, source: Source, quote: str) -> str:
    address = escape(source.address)
    if is_link(source):
        address = f'<a rel="noreferrer nofollow" href="{escape(_at_quote(source.address, quote))}">{address}</a>'
    line = ", ".join([address, *map(escape, (*about(source), *document.remarks(source, quote)))])
    return line + (f"<blockquote>{escape(quote)}</blockquote>" if quote else "")


def _at_quote(url: str, quote: str) -> str:
    """A text fragment: the browser scrolls to these words. It matches whole words only."""
    if not (words := quote.split()):
        return url
    ends = [" ".join(words)] if len(words) <= 10 else [" ".join(words[:5]), " ".join(words[-5:])]
    wanted = ",".join(url_quote(end, safe="", errors="replace").replace("-", "%2D") for end in ends)
    return f"{url}{'' if '#' in url else '#'}:~:text={wanted}"
