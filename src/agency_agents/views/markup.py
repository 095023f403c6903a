"""Markdown from models and tools, made safe to show: it runs nothing, loads nothing and forges no citation."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from agency_agents.patterns import regex

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

CITATION = regex("\ufdd0([0-9]+)\ufdd1")
"""Between two noncharacters, which `uncited` removes and no entity may spell."""
_SAFE_LINK = r"https?://|mailto:"
_CODE = regex(r"((?<![`\\])`[^`|\n]+`(?!`))")
"""Code within a line. Not with a bar in it, at which a table would cut it."""


def citation(number: int) -> str:
    return f"\ufdd0{number}\ufdd1"


def uncited(text: str) -> str:
    return re.sub("[\ufdd0\ufdd1]", "", re.sub("\r\n?", "\n", text))


@cache
def parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class Safe(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return bool(re.match(_SAFE_LINK, url, re.IGNORECASE))

    return Safe("js-default", {"html": False}).disable(["image", "reference"])


def defused(markdown: str) -> str:
    """For a viewer that we do not control. Code blocks stay as they are, and are always closed."""
    tokens = parser().parse(markdown) if re.search("```|~~~", markdown) else []
    lines, pieces, done = markdown.split("\n"), list[str](), 0
    for token in tokens:
        if token.type == "fence" and token.level == 0 and token.map:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", token.content))])
            pieces += _prose(lines[done : token.map[0]])
            pieces += [fence + re.sub(r"[^\w+#-].*", "", token.info.strip()), token.content.removesuffix("\n"), fence]
            done = token.map[1]
    return "\n".join([*pieces, *_prose(lines[done:])])


def _prose(lines: list[str]) -> Iterator[str]:
    """Code keeps its brackets, unless its paragraph has a link or a stray backtick: viewers pair those differently."""
    for _, paragraph in groupby(lines, key=lambda line: not line.strip(" \t")):
        parts = _CODE.split(text := "\n".join(paragraph))
        if re.search(r"(?i)`|://|www\.|\]\(", "".join(parts[::2])) or "]:" in text:
            parts = [text]
        yield "".join(part if n % 2 else _escaped(part) for n, part in enumerate(parts))


def literal(text: str) -> str:
    """One line of a source's text, in which not even a link works."""
    return _escaped(" ".join(uncited(text).split())).replace("](", "]\\(")


def _escaped(text: str) -> str:
    """Raw HTML, images, other kinds of link, and definitions, which would turn a citation into a link."""
    text = re.sub(r"<(?=[A-Za-z/!?])", "&lt;", text).replace("![", "!\\[").replace("]:", "]\\:")
    return re.sub(rf"(?i)\]\((?!{_SAFE_LINK})", r"]\\(", text)
