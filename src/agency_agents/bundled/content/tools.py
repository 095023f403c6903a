"""The content agency's house knowledge and format converters. Replace the lists with your own."""

import re
from typing import Any, Literal

from markdown_it import MarkdownIt

from agency_agents import tool

# These only look things up or reshape text, so nothing that they return is evidence.
helper = tool(effect="read", trusted=True, cite=False, grounded=False)

PASSAGES_PER_GAP = 2
TAGS = ["trend", "guide", "comparison", "budget", "safety", "energy", "family", "history"]
TEMPLATES = {
    "trend": "What is changing; the evidence; what it costs; what to do now.",
    "guide": "The problem; the choices; the steps; the common mistakes.",
    "explainer": "What it is; where it came from; why it matters.",
}
GLOSSARY = {
    "hub": "A device that links the others, and runs their routines without the internet.",
    "neutral wire": "The return wire that most smart switches need for their own power.",
    "scene": "A saved setting for several devices, started with one tap.",
    "网关": "连接各个设备、断网时也能执行联动的中枢设备。",
    "零线": "多数智能开关给自身供电所需的回路线。",
}


@helper
def tags() -> list[str]:
    """List our tags."""
    return TAGS


@helper
def template(kind: Literal["trend", "guide", "explainer"]) -> str:
    """Get an article template."""
    return TEMPLATES[kind]


@helper
def glossary(term: str) -> str:
    """Look up a term."""
    return GLOSSARY.get(term.strip().lower(), f"Not listed. We have: {', '.join(GLOSSARY)}.")


@helper
def convert(text: str, to: Literal["html", "plain"]) -> str:
    """Convert Markdown for a channel."""
    if to == "html":
        return str(MarkdownIt("js-default").render(text))  # this preset escapes any HTML in the text
    return re.sub(r"^#+ +|\*\*|`", "", text, flags=re.MULTILINE)


@helper
def share_out(gaps: list[str], hits: list[list[dict[str, str]] | None]) -> list[dict[str, Any]]:
    """Let the gaps take turns at their best passages, or similar gaps would all be answered from the same one."""
    leads: list[dict[str, Any]] = [{"gap": gap, "passages": []} for gap in gaps]
    taken = []
    for lead, found in [*zip(leads, hits, strict=True)] * PASSAGES_PER_GAP:
        if best := next((hit for hit in found or () if hit not in taken), None):
            lead["passages"].append(best)
            taken.append(best)
    return leads


def keeps_to_the_request(brief: dict[str, Any], reads: dict[str, Any]) -> str | None:
    """A model that cannot read the request's language invents another subject."""
    asked = _words(reads["input.request"])
    if asked and not asked & _words(" ".join([brief["theme"], *brief["gaps"]])):
        return f"theme: it must use the words of the request: {reads['input.request'][:200]}"
    return None


def _words(text: str) -> set[str]:
    """The starts of longer words, and every pair of Chinese characters."""
    return {a or b for a, b in re.findall(r"\b([^\W\u4e00-\u9fff]{3})|(?=([\u4e00-\u9fff]{2}))", text.lower())}


def reads_as_prose(draft: dict[str, Any]) -> list[str]:
    """A small model can go round in circles, or be cut off at a field's length limit."""
    faults = {
        r"(.{25,80}?)\1\1": "it repeats itself; say it once",
        r"[\w,，、:：;；-]\s*$": "it stops in mid-sentence; write less, and end with a full stop",
    }
    return [
        f"sections.{n}.text: {fault}"
        for n, section in enumerate(draft["sections"])
        for pattern, fault in faults.items()
        if re.search(pattern, section["text"])
    ]
