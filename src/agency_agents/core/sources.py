"""Sources: text that a tool really returned, and the sentences in it."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

from agency_agents.core.figures import Figure, known_figures
from agency_agents.patterns import regex
from agency_agents.values import digest, leaves

_ADDRESS_KEYS = ("source", "url", "link")
_END = regex(
    r"""[。！？]++(?![^《》\n]{0,30}》)[”’」』）)"]*+\s*+
    | (?<![.!?])(?=[.!?])
      (?:(?=[!?])|(?<!\b[A-Z])(?<!^\d)(?<!^\d\d)(?<!\b[vcpbd])
        (?<!\b(?:Mr|Ms|Dr|St|No|Jr|Sr|Mt|Ft|Lt|Co|vs|ca|al|pp|no))
        (?<!\b(?:Mrs|Inc|Ltd|Hon|Maj|Gen|Col|Sgt|Rev|Sen|Rep|Gov|Fig|Vol|vol|e\.g|i\.e|a\.m|p\.m))
        (?<!\b(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sep|Oct|Nov|Dec))
        (?<!\b(?:Prof|Capt|Corp|Bros|Sept|Ph\.D))(?<!\bapprox))
      [.!?]++["'”’)]*+\s++(?![a-z])
    | \n[^\S\n]*+\n\s*+
    | \n(?=[ \t]*+(?:[-*+\#>|]|\d++[.)])[ \#])
    | ^\#{1,6}[ ][^\n]*+\n\s*+
    """,
    re.VERBOSE | re.MULTILINE,
)
_LONG_SENTENCE = 1000
"""Longer text with no full stop is a log or a table, and each of its lines stands alone."""
_PASSAGE = 2000
_LONG_TEXT = 100_000
_MAX_OCCURRENCES = 100
_FIELD = regex(r"^[^\W\dA-Z]\w*: ")
_ALIKE = str.maketrans("“”‘’„–—，：；（）！？％", '""\'\'"--,:;()!?%', "*`\u200b\u00ad")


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
        cuts = [0]
        for end in (*(match.end() for match in _END.finditer(self.text)), len(self.text)):
            if end - (start := cuts[-1]) > _LONG_SENTENCE:
                cuts += (start + match.end() for match in re.finditer("\n", self.text[start:end]))
            cuts.append(end)
        return [(a, b) for a, b in pairwise(cuts) if self.text[a:b].strip()]

    @cached_property
    def sentences(self) -> list[str]:
        return [self.text[a:b].strip() for a, b in self.spans]

    def sentences_in(self, text: str) -> list[str]:
        """Those of its sentences that a text shows, with or without their field's name."""
        bare = (_FIELD.sub("", sentence) for sentence in self.sentences)
        shown = text if len(text) < _LONG_TEXT else _sentences_of(text)
        return [sentence for sentence in bare if sentence and sentence in shown]

    @cached_property
    def figures(self) -> frozenset[Figure]:
        """The values that it vouches for."""
        return known_figures(f"{self.title}\n\n{self.date}\n\n{self.text}")

    @cached_property
    def letters(self) -> str:
        """The folded text, which is far quicker to make than its sentences."""
        return fold(self.text)

    @cached_property
    def _folded(self) -> tuple[str, list[int]]:
        """The folded text, and where each sentence starts in it."""
        parts = [fold(sentence) for sentence in self.sentences]
        return "".join(parts), [0, *accumulate(map(len, parts))]

    def widen(self, quote: str) -> str | None:
        """The whole sentences that hold a quote, so that 支持 cannot be cut out of 不支持."""
        is_short = len(self.text) + len(quote) < _PASSAGE
        return _widened(self.text, quote) if is_short else self._widen(quote)

    def _widen(self, quote: str) -> str | None:
        if not re.search(r"\w", wanted := fold(quote)):
            return None
        found = self._holding(wanted) or self._holding(core_of(quote))
        return min(found, key=lambda wide: misfit(quote, wide), default=None)

    def _holding(self, wanted: str) -> list[str]:
        (whole, starts), found, at = self._folded, list[str](), -1
        while len(found) < _MAX_OCCURRENCES and (at := whole.find(wanted, at + 1)) >= 0:
            first, last = bisect_right(starts, at) - 1, bisect_left(starts, at + len(wanted)) - 1
            found.append(self.text[self.spans[first][0] : self.spans[last][1]].strip())
            at = max(at, starts[last] - 1 if last > first else starts[last + 1] - len(wanted))
        return found


@lru_cache(maxsize=2048)
def _widened(text: str, quote: str) -> str | None:
    """A quote is checked again at every step that passes it on."""
    return Source("", "", text)._widen(quote)


def misfit(quote: str, wide: str) -> tuple[bool, bool, int]:
    """Least for the sentences that a quote most likely means. A widened quote means itself."""
    if wide == quote:
        return False, False, len(wide)
    return True, not fold(wide[: 2 * len(quote)]).startswith(fold(quote)), len(wide)


@lru_cache(maxsize=1)
def _sentences_of(text: str) -> set[str]:
    """Searching a long text once for each sentence would take quadratic time."""
    both = (Source("", "", text), Source("", "", text.replace("\n", "\n\n")))
    return {_FIELD.sub("", sentence) for source in both for sentence in source.sentences}


def fold(text: str) -> str:
    """Text without what copying changes: spacing, letter case, emphasis, the style of quotes."""
    return "".join(text.translate(_ALIKE).casefold().split())


def core_of(quote: str) -> str:
    """A model often closes an excerpt with a full stop, or wraps it in quotation marks."""
    return fold(quote).strip("\"'「」.。…,;")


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
