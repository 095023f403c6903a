"""Signs that a model has lost its way, found with no model call.

A false alarm costs more than a miss, since the budget ends a lost run anyway. So whatever cannot
be judged by its words passes. benchmarks/detectors.py measures both rates.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

from agency_agents.core.figures import known_figures
from agency_agents.definition import schemas
from agency_agents.definition.agency import Tool
from agency_agents.patterns import regex
from agency_agents.values import Schema, all_text

MAX_SAME_CALLS = 2
"""A third identical call, or a third refused one, ends the attempt."""
ALIKE_OUTPUTS = 5
THRASH_TASKS = 10
"""Tasks started by reopening, with nothing newly accepted, before a person is asked."""

_ALIKE = 0.85
"""The share of their word pairs that two near-identical texts have in common."""
_MIN_WORDS = 3
_MIN_HAN = 6
_MAX_TERMS = 200
_STEM = 5

_HAN = "\u3400-\u9fff"
_TOKEN = regex(rf"[{_HAN}]|[^\W{_HAN}]+")
_HAN_RUN = regex(f"[{_HAN}]{{2,}}")
_WORD = regex("[a-z]{3,}")
_TERM = regex(rf"([a-z]{{3,{_STEM}}})[a-z]*|(\d{{3,20}})|(?=([{_HAN}]{{2}}))")
_NOT_ENGLISH = regex(r"[^\W\x00-\x7f]")
_CODE = regex(r"[=;|*{}<>\\_]|\w\(|\s--?[a-z]|^\s*(?:select|pragma|show|describe)\s|://")
_SAYS_NOTHING = """
    the and for with from that this what when where which who how why are was were has have had
    not but you your our their its can will would should could does did into about over under
    than then them they there these those any all each some more most other such only also very
    best new get find use using give list please per between near
    monday tuesday wednesday thursday friday saturday sunday january february march april may june
    july august september october november december today tomorrow yesterday next last this day
    days week weeks month months year years hour hours minute minutes ago before after morning
    afternoon evening night noon one two three four five six seven eight nine ten first second
"""
_COMMON = regex(
    rf"\b(?:{'|'.join(_SAYS_NOTHING.split())})\b"
    r"|[的了和与及是在吗呢]|什么|如何|怎么|哪些|一个|可以|[今明后昨前][天年晚]|[上下本这]个?(?:周|月|星期)"
    r"|[上中下]午|早上|晚上|[\d零〇一二两三四五六七八九十]{1,4}[年月日号点时分]"
)


def all_alike(outputs: Sequence[str]) -> bool:
    """Whether the last ALIKE_OUTPUTS outputs are nearly the same text."""
    if len(outputs) < ALIKE_OUTPUTS:
        return False
    last = _word_pairs(outputs[-1])
    return all(
        2 * (other & last).total() >= _ALIKE * (other.total() + last.total())
        for other in map(_word_pairs, outputs[-ALIKE_OUTPUTS:-1])
    )


def _word_pairs(text: str) -> Counter[tuple[str, str]]:
    """Pairs, because any two long texts in one language share most of their words."""
    return Counter(pairwise(["", *_TOKEN.findall(text.casefold()), ""]))


def ungrounded(arguments: dict[str, Any], seen: str, tool: Tool) -> bool:
    """Whether a call says something at length, and no word of it occurs in what its task saw."""
    own = _own_values(arguments, schemas.inline(tool.input_schema or {}))
    texts = [text[:10_000].lower() for text in own if isinstance(text, str)]
    prose = [_COMMON.sub(" ", text) for text in texts if not _CODE.search(text)]
    english = any(" " in t.strip() and len(_WORD.findall(t)) >= _MIN_WORDS for t in prose)
    chinese = any(sum(map(len, _HAN_RUN.findall(text))) >= _MIN_HAN for text in prose)
    if not (english or chinese):
        return False
    known = f"{seen}\n{tool.description}\n{all_text(_examples(tool.input_schema))}".lower()
    if any(_occurs(term, known) for term in _terms("\n".join(texts))):
        return False
    # A translation shares no word with its original.
    return bool(_HAN_RUN.search(seen)) if chinese else not _NOT_ENGLISH.search(seen)


def made_up(arguments: dict[str, Any], seen: str, tool: Tool) -> bool:
    """Whether a required argument has no word or number that occurs in what the task saw.

    This is grounds for doubt and no more: "monthly" rightly becomes 12.
    """
    schema, seen = schemas.inline(tool.input_schema or {}), seen.lower()
    fields, numbers = schemas.properties_of(schema), {abs(float(figure.value)) for figure in known_figures(seen)}
    translating = bool(_NOT_ENGLISH.search(seen))

    def has_basis(value: str | float) -> bool:
        if not isinstance(value, str):
            return abs(value) in numbers or round(abs(value) * 100, 6) in numbers  # 5% may become 0.05
        terms = _terms(value[:10_000].lower())
        return translating or not terms or value.lower() in seen or any(_occurs(term, seen) for term in terms)

    own = (list(_own_values(arguments.get(name), fields.get(name, {}))) for name in schema.get("required", ()))
    return any(values and not any(map(has_basis, values)) for values in own)


def _own_values(value: Any, schema: Schema) -> Iterator[str | float]:
    """The strings and numbers that the model thinks of itself."""
    if any(
        branch.keys() & {"enum", "const", "pattern", "format"} or branch.get("default") == value
        for branch in schemas.branches(schema)
    ):
        return
    if isinstance(value, dict):
        fields = schemas.properties_of(schema)
        for name, part in value.items():
            yield from _own_values(part, fields.get(name, {}))
    elif isinstance(value, list):
        for part in value:
            yield from _own_values(part, schemas.items_of(schema))
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield value


def _examples(schema: Schema | None) -> list[Any]:
    fields = schemas.properties_of(schema or {}).values()
    return [field.get(key) for field in fields for key in ("description", "examples")]


def _terms(text: str) -> set[str]:
    """Its word stems, long numbers and pairs of Chinese characters, without those that any text has."""
    found = _TERM.finditer(_COMMON.sub(" ", text))
    return {"".join(match.groups("")) for match in islice(found, _MAX_TERMS)}


def _occurs(term: str, text: str) -> bool:
    """A Latin stem counts only at the start of a word."""
    if term not in text:
        return False
    return not term.isascii() or bool(re.search(f"{term}(?<![a-z]{term})", text))
