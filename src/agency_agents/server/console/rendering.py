"""From a template and its values to a page, in the reader's language and time zone."""

import re
from datetime import datetime, tzinfo
from functools import cache, partial
from html import escape
from pathlib import Path
from typing import Any

import minijinja
import msgspec
from rich.cells import cell_len, set_cell_size

from agency_agents.core.events import outcome_of
from agency_agents.core.usage import Usage
from agency_agents.values import as_text, digest, pretty, shorten, visible
from agency_agents.views import layout, page, result
from agency_agents.views.document import Document, about, is_link
from agency_agents.views.exact import exact
from agency_agents.views.result import Spend

HERE = Path(__file__).parent
LANGUAGES = ("en", "zh")
_AROUND = 700
"""Characters of a source on each side of a quote."""


@cache
def asset(name: str) -> str:
    return (HERE / "static" / name).read_text("utf-8") + (page.STYLE if name == "console.css" else "")


@cache
def _chinese() -> dict[str, str]:
    return msgspec.json.decode((HERE / "zh.json").read_bytes(), type=dict[str, str])


def translated(language: str, text: str, *values: object) -> str:
    """The English text is the key."""
    text = _chinese().get(text, text) if language == "zh" else text
    return text.format(*values) if values else text


def problem(language: str, code: str, cause: str, fix: str) -> str:
    """An error as a reader is told it. One that has no translation gets a sentence for its code, above the English."""
    lines = [translated(language, cause), translated(language, fix)]
    if language == "zh" and cause not in _chinese():
        lines.insert(0, _chinese().get(f"[{code}]", ""))
    return "\n".join(filter(None, lines))


def render(template: str, language: str, zone: tzinfo | None, /, **values: Any) -> str:
    def when(at: float, form: str = "%Y-%m-%d %H:%M") -> str:
        return datetime.fromtimestamp(at, zone).strftime(form)

    return visible(_environment(language).render_template(template, when=when, **values))


@cache
def _environment(language: str) -> minijinja.Environment:
    filters: dict[str, Any] = {
        "money": partial(money, language),
        "duration": partial(duration, language),
        "number": lambda number: f"{number:,.0f}",
        "json": pretty,
        "text": as_text,
        "fitted": _fitted,
        "exact": lambda text: minijinja.safe(exact(escape(text), '<mark class="odd">{}</mark>')),
    }
    known = {
        "_": partial(translated, language),
        "problem": partial(problem, language),
        "language": language,
        "outcome_of": outcome_of,
        "box": {"width": layout.WIDTH, "height": layout.HEIGHT},
        "edition": digest([asset("console.css"), asset("console.js")], 8),
    }
    return minijinja.Environment(
        loader=lambda name: (HERE / "templates" / name).read_text("utf-8"),
        filters=filters,
        globals=known,
        auto_escape_callback=lambda name: "html",
        trim_blocks=True,
        lstrip_blocks=True,
        debug=False,
    )


def money(language: str, amount: Usage | Spend | float | None) -> str:
    """An unknown price is never shown as nothing."""
    if isinstance(amount, Usage | Spend):
        amount = None if getattr(amount, "unpriced_calls", 0) else amount.cost_usd
    return translated(language, "price unknown") if amount is None else result.money(amount)


def duration(language: str, seconds: float) -> str:
    for size, form in ((3600, "{:.1f} h"), (60, "{:.1f} min"), (1, "{:.1f} s")):
        if seconds >= size:
            return translated(language, form, seconds / size).replace(".0 ", " ")
    return translated(language, "{:.0f} ms", seconds * 1000)


def _fitted(text: str, cells: int) -> str:
    """SVG cuts no text short. A Chinese character takes two cells."""
    return text if cell_len(text) <= cells else set_cell_size(text, cells - 1).rstrip() + "…"


def document(made: Document, prefix: str) -> dict[str, Any]:
    """Its HTML, in which a citation opens a passage: the quote within the text that the tool returned."""
    html = page.fragment(made, prefix).replace(f'"cite" href="#{prefix}source-', f'"cite" href="#{prefix}passage-')
    passages = []
    for (source, quote), n in made.notes.items():
        before, found, after = source.text.partition(quote) if quote else ("", "", source.text)
        passages.append(
            {"id": f"{prefix}passage-{n}", "number": n, "address": source.address, "about": about(source)}
            | {"before": shorten(before[::-1], _AROUND)[::-1], "quote": found, "after": shorten(after, _AROUND)}
            | {"link": source.address if is_link(source) else ""}
        )
    # The content security policy forbids the style that Markdown gives an aligned column.
    html = re.sub(r'<(t[hd]) style="text-align:', r'<\1 class="', html)
    return {"html": minijinja.safe(html), "passages": passages}
