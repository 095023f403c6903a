"""A large tool result stays whole in the journal. A model gets a preview, and pages or searches."""

import math
import re
from typing import Any

from agency_agents.core.messages import Offer
from agency_agents.values import join_path, leaves

PAGE = 6000
PREVIEW = 2000
_AROUND = 300

OFFER = Offer(
    "read_result",
    "Read more of a large result: a page of it, or the passages that contain some words.",
    {
        "type": "object",
        "properties": {"id": {"type": "string"}, "page": {"type": "integer", "minimum": 1}, "find": {"type": "string"}},
        "required": ["id"],
        "additionalProperties": False,
    },
)


def readable(result: Any) -> str:
    """A value as lines of plain text, so that a quote from it has no JSON escapes."""
    return "\n".join(f"{join_path(at)}: {leaf}" if at else str(leaf) for at, leaf in leaves(result))


def preview(id: str, text: str) -> str:
    pages = math.ceil(len(text) / PAGE)
    more = f"{OFFER.name} with id {id} gives each of its {pages} pages, or finds words in it"
    return f"{text[:PREVIEW]}\n[This is a preview of {len(text):,} characters; {more}.]"


def read(results: dict[str, str], arguments: dict[str, Any]) -> str:
    if (text := results.get(str(arguments.get("id")))) is None:
        return f"Error: id must be one of {', '.join(results)}"
    if words := str(arguments.get("find") or "").split():
        return _passages(text, words)
    page = arguments.get("page") or 1
    pages = math.ceil(len(text) / PAGE)
    if not isinstance(page, int) or not 1 <= page <= pages:
        return f"Error: page must be from 1 to {pages}"
    return f"{text[(page - 1) * PAGE : page * PAGE]}\n[Page {page} of {pages}.]"


def _passages(text: str, words: list[str]) -> str:
    """Around the whole phrase where it occurs, and otherwise around any of its words."""
    escaped = [re.escape(word) for word in words]
    phrase = re.compile(r"\s+".join(escaped), re.IGNORECASE)
    pattern = phrase if phrase.search(text) else re.compile("|".join(escaped), re.IGNORECASE)
    passages: list[str] = []
    end = 0
    while len(passages) < PAGE // (2 * _AROUND) and (match := pattern.search(text, end)):
        start, end = max(match.start() - _AROUND, end), match.end() + _AROUND
        passages.append(f"[Page {start // PAGE + 1}] {text[start:end]}")
    return "\n".join(passages) or "[Not found.]"
