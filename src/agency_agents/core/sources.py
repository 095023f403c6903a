"""Sources: text that a tool really returned, and the sentences in it."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from agency_agents.values import digest, leaves

_ADDRESS_KEYS = ("source", "url", "link")
_END = re.compile(
    r"""[。！？]+[”’」』）)"]*\s*
    | (?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|No|Jr|Sr|Mt|vs))(?<!\b(?:Mrs|Inc|Ltd|e\.g|i\.e))
      (?<!^\d)[.!?]+["'”’)]*\s+(?![a-z\s])
    | \n\s*\n\s*
    | \n(?=[ \t]*(?:[-*+\#>|]|\d+[.)])[ \#])
    """,
    re.VERBOSE | re.MULTILINE,
)
_FIELD = re.compile(r"^[a-z_]\w*: ")
_ALIKE = str.maketrans("“”‘’„–—，：；（）", '""\'\'"--,:;()')


@dataclass(frozen=True)
class Source:
    id: str
    address: str
    """What a `source` field holds: a file, a URL, or `tool#fingerprint`."""
    text: str
    title: str = ""
    date: str = ""
    """The source's own date, if it has one."""
    at: float = 0
    """When the tool returned it."""
    whole: bool = False
    """A whole result, which does not name its own address."""

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Where its sentences lie. In doubt, two count as one: a wider quote is the safer error."""
        cuts = [0, *(match.end() for match in _END.finditer(self.text)), len(self.text)]
        return [(a, b) for a, b in pairwise(cuts) if self.text[a:b].strip()]

    @cached_property
    def sentences(self) -> list[str]:
        return [self.text[a:b].strip() for a, b in self.spans]

    def sentences_in(self, text: str) -> list[str]:
        """Those of its sentences that a text shows, with or without their field's name."""
        bare = (_FIELD.sub("", sentence) for sentence in self.sentences)
        return [sentence for sentence in bare if sentence and sentence in text]

    @cached_property
    def _folded(self) -> list[str]:
        return [fold(sentence) for sentence in self.sentences]

    def widen(self, quote: str) -> str | None:
        """The whole sentences that hold a quote, so that 支持 cannot be cut out of 不支持."""
        if not re.search(r"\w", wanted := fold(quote)):
            return None
        whole = "".join(self._folded)
        if (found := whole.find(wanted)) < 0:
            return None
        starts = [0]
        for sentence in self._folded:
            starts.append(starts[-1] + len(sentence))
        found = next((start for start in starts if whole.startswith(wanted, start)), found)
        held = [
            span
            for span, (a, b) in zip(self.spans, pairwise(starts), strict=True)
            if a < found + len(wanted) and b > found
        ]
        return self.text[held[0][0] : held[-1][1]].strip()


def fold(text: str) -> str:
    """Text without what copying changes: spacing, letter case and the style of punctuation."""
    return "".join(text.translate(_ALIKE).casefold().split())


def sources_in(result: Any, tool: str, arguments: Any, at: float) -> list[Source]:
    """Each mapping in a result that names its address is a source; failing that, the result is.

    Text that only echoes an argument is left out: a model could otherwise cite its own words.
    """
    echoes = {leaf for _, leaf in leaves(arguments) if isinstance(leaf, str)}
    found = []
    for address, hit in _hits(result):
        body = hit["text"] if isinstance(hit.get("text"), str) else hit
        title, date = hit.get("title") or "", hit.get("date") or hit.get("time") or ""
        if text := _text(body, echoes):
            found.append(Source(digest([address, text]), address, text, str(title), str(date), at))
    if not found and (text := _text(result, echoes)):
        id = digest([tool, text])
        return [Source(id, f"{tool}#{id[:6]}", text, at=at, whole=True)]
    return found


def _hits(value: Any) -> list[tuple[str, dict[str, Any]]]:
    if isinstance(value, dict):
        for key in _ADDRESS_KEYS:
            if value.get(key) and isinstance(value[key], str):
                return [(value[key], value)]
        value = list(value.values())
    return [hit for part in value for hit in _hits(part)] if isinstance(value, list) else []


def _text(value: Any, echoes: set[str]) -> str:
    return "\n\n".join(
        f"{path[-1]}: {leaf}" if path and isinstance(path[-1], str) else str(leaf)
        for path, leaf in leaves(value)
        if leaf is not None and leaf != "" and leaf not in echoes
        if not (path and path[-1] in _ADDRESS_KEYS)
    )
