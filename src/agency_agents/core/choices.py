"""A reply's schema with this run's real choices in it, for a decoder that we control.

A small model cannot copy a quote or resist a figure, but it can choose from a list.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from agency_agents.core.contracts import ASK, GIVE_UP, NOTE, STATUS, Contract
from agency_agents.core.evidence import is_prose, mark_of
from agency_agents.core.figures import figures
from agency_agents.core.sources import Source
from agency_agents.definition.schemas import EVIDENCE, cites, closed, types_of
from agency_agents.values import Schema

FIGURES = "x-figures"
"""On a string: the only figures that it may contain, as written."""
MAX_QUOTES = 60
_OPENING_BYTES = 60
_INPUT_CHARS = 20_000
"""More than a small model's window holds."""

Quote = tuple[str, Source]


def quotable(sources: Iterable[Source], visible: str) -> list[Quote]:
    """The sentences that the task has really been shown."""
    found = {s: source for source in sources for s in source.sentences_in(visible) if len(s) > 1}
    return list(found.items())[-MAX_QUOTES:]


def with_escapes(body: Schema | None) -> Schema:
    """The deliverable, the deliverable as a guess beside a question, or giving up."""
    note = {"type": "string", "minLength": 10, "maxLength": 300}
    asking = {STATUS: {"const": ASK}, NOTE: note}
    forms = [] if body is None else [body] if "properties" in body else body["anyOf"]
    guesses = [
        form | {"properties": asking | form["properties"], "required": [*asking, *form.get("required", ())]}
        for form in forms
    ]
    return {"anyOf": [*forms, *guesses, closed({STATUS: {"const": GIVE_UP}, NOTE: note})]}


class _Node:
    """A schema with what matters here worked out once, since it is narrowed on every turn."""

    def __init__(self, schema: Any) -> None:
        self.schema: Schema = schema if isinstance(schema, dict) else {}
        get = self.schema.get
        self.mark, self.cites = mark_of(self.schema), cites(self.schema)
        self.prose = types_of(self.schema) == {"string"} and is_prose(self.schema) and not self.mark
        self.forms = [_Node(form) for form in get("anyOf", ())]
        self.items = _Node(get("items")) if "items" in self.schema else None
        self.fields = {name: _Node(part) for name, part in get("properties", {}).items()}
        fields = self.fields.values()
        self.one_quote = [f.items for f in fields if f.mark == "quote"] == [None] and len(fields) > 1
        parts = (*fields, *self.forms, *filter(None, [self.items]))
        self.holds_prose: bool = self.prose or any(part.holds_prose and not part.cites for part in parts)
        """Not counting prose that has evidence of its own."""
        self.prose_by_evidence = any(f.mark for f in fields) and self.holds_prose


@lru_cache(maxsize=256)
def _root(contract: Contract) -> _Node:
    return _Node(contract.body)


@lru_cache(maxsize=4096)
def _written_figures(text: str) -> tuple[str, ...]:
    return tuple(written for written, _ in figures(text))


# Apart from sentences: an input is long, and seldom seen again after its run.
_input_figures = lru_cache(maxsize=16)(_written_figures.__wrapped__)


class Choices:
    def __init__(self, quotes: list[Quote], sources: list[Source], input_text: str) -> None:
        self._quotes, self._sources = quotes, sources
        self._from_input = _input_figures(input_text[:_INPUT_CHARS])

    def narrow(self, contract: Contract) -> Schema | None:
        """None where the contract needs evidence and there is none."""
        return self._narrow(_root(contract), self._quotes, [])

    def _narrow(self, node: _Node, quotes: list[Quote], beside: list[Quote]) -> Schema | None:
        """`beside` are the quotes whose sources' figures prose may use here."""
        if node.fields:
            return self._object(node, quotes, beside)
        if node.forms:
            forms = [f for form in node.forms if (f := self._narrow(form, quotes, beside)) is not None]
            return node.schema | {"anyOf": forms} if forms else None
        if node.items:
            return self._array(node.schema, node.items, quotes if node.cites else [], beside)
        if node.mark:
            values = self._evidence(node.mark, quotes, whole=bool(beside))
            return node.schema | {"enum": list(dict.fromkeys(values))} if values else None
        if node.prose:
            # As many as the evidence rules allow: denied the right figure, a model writes a wrong one.
            cited = {source.id for _, source in beside}
            quoted = (f for sentence, source in self._quotes if source.id in cited for f in _written_figures(sentence))
            return node.schema | {FIGURES: list(dict.fromkeys((*quoted, *self._from_input)))}
        return node.schema

    def _array(self, schema: Schema, element: _Node, quotes: list[Quote], beside: list[Quote]) -> Schema | None:
        least, places = schema.get("minItems", 0), min(schema.get("maxItems", 0), len(quotes))
        if schema.get("uniqueItems") and places and places >= least:
            # A decoder cannot keep elements distinct, so the choices are dealt out among them.
            hands = [_hand(self._narrow(element, quotes[n::places], beside) or {}, n, places) for n in range(places)]
            return {"type": "array", "prefixItems": hands, "minItems": least, "maxItems": places}
        if (items := self._narrow(element, quotes, beside)) is None:
            return None if least else {"type": "array", "maxItems": 0}
        return schema | {"items": items}

    def _object(self, node: _Node, quotes: list[Quote], beside: list[Quote]) -> Schema | None:
        if node.one_quote and len(quotes) > 1:
            # One form for each quote ties the source and the figures to the quote chosen.
            return {"anyOf": [form for q in quotes if (form := self._object(node, [q], beside))]}
        beside = quotes if node.prose_by_evidence else beside
        narrowed = {
            name: schema
            for name, field in node.fields.items()
            if (schema := self._narrow(field, quotes, beside)) is not None
        }
        if any(name in node.fields and name not in narrowed for name in node.schema.get("required", ())):
            return None
        return node.schema | {"properties": narrowed}

    def _evidence(self, mark: str, quotes: list[Quote], whole: bool) -> list[str]:
        """Before prose a quote is whole, or the model would write its other half as the prose."""
        if mark == "source":
            return [source.address for source in [s for _, s in quotes] or self._sources]
        return [_unescaped(sentence if whole else self._opening(sentence)) for sentence, _ in quotes]

    def _opening(self, sentence: str) -> str:
        """A sentence's opening is enough where it is unique: code widens it to the whole."""
        opening = sentence.encode()[:_OPENING_BYTES].decode(errors="ignore")
        if opening != sentence and " " in opening:
            opening = opening.rpartition(" ")[0]
        return opening if sum(s.text.count(opening) for s in self._sources) == 1 else sentence


def _unescaped(quote: str) -> str:
    """llguidance cuts a choice short if it needs a JSON escape. The quote is still found with these changes."""
    return " ".join(re.sub(r'"([^"]*)"', r"“\1”", quote).replace('"', "”").split())


def _hand(element: Schema, n: int, places: int) -> Schema:
    """An element's schema with its share of the choices of its first field."""
    if "anyOf" in element:
        return {"anyOf": [_hand(form, n, places) for form in element["anyOf"]]}
    name = next(iter(element.get("properties", ())), "")
    first = element["properties"][name] if name else {}
    if len(first.get("enum", ())) < places or EVIDENCE in first:
        return element
    return element | {"properties": element["properties"] | {name: {"enum": first["enum"][n::places]}}}
