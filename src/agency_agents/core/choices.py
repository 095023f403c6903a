"""A reply's schema with this run's real choices in it, for a decoder that we control.

A small model cannot copy a quote or resist a figure, but it can choose from a list.
"""

from collections.abc import Iterable
from typing import Any

from agency_agents.core.contracts import ASK, GIVE_UP, NOTE, STATUS, closed
from agency_agents.core.evidence import is_prose, mark_of
from agency_agents.core.figures import figures
from agency_agents.core.sources import Source
from agency_agents.definition.schemas import cites, types_of
from agency_agents.values import Schema

FIGURES = "x-figures"
"""On a string: the only figures that it may contain, as written."""
MAX_QUOTES = 60
_OPENING_BYTES = 100

Quote = tuple[str, Source]


def quotable(sources: Iterable[Source], visible: str) -> list[Quote]:
    """The sentences that the task has really been shown."""
    found = {s: source for source in sources for s in source.sentences_in(visible) if len(s) > 8}
    return list(found.items())[-MAX_QUOTES:]


def with_escapes(body: Schema | None) -> Schema:
    """The deliverable, the deliverable as a guess beside a question, or giving up."""
    note = {"type": "string", "minLength": 10, "maxLength": 300}
    asking = {STATUS: {"const": ASK}, NOTE: note}
    forms = [] if body is None else [body] if "properties" in body else body["anyOf"]
    guesses = [
        form
        | {
            "properties": asking | form["properties"],
            "required": [*asking, *form.get("required", ())],
        }
        for form in forms
    ]
    return {"anyOf": [*forms, *guesses, closed({STATUS: {"const": GIVE_UP}, NOTE: note})]}


class Choices:
    def __init__(self, quotes: list[Quote], sources: list[Source], input_text: str) -> None:
        self._quotes, self._sources, self._input = quotes, sources, input_text

    def narrow(self, schema: Schema) -> Schema | None:
        """None where the schema needs evidence and there is none."""
        return self._narrow(schema, self._quotes, "")

    def _narrow(self, schema: Any, quotes: list[Quote], beside: str) -> Schema | None:
        """`beside` is the text whose figures prose may use here."""
        if not isinstance(schema, dict):
            return {}
        if "anyOf" in schema:
            forms = [
                form
                for s in schema["anyOf"]
                if (form := self._narrow(s, quotes, beside)) is not None
            ]
            return schema | {"anyOf": forms} if forms else None
        if "items" in schema:
            return self._array(schema, quotes, beside)
        if "properties" in schema:
            return self._object(schema, quotes, beside)
        if mark := mark_of(schema):
            sources = [source for _, source in quotes] or self._sources
            values = self._openings(quotes) if mark == "quote" else [s.address for s in sources]
            return schema | {"enum": list(dict.fromkeys(values))} if values else None
        if types_of(schema) == {"string"} and is_prose(schema):
            written = (text for text, _ in figures(f"{beside}\n{self._input}"))
            return schema | {FIGURES: list(dict.fromkeys(written))}
        return schema

    def _array(self, schema: Schema, quotes: list[Quote], beside: str) -> Schema | None:
        least = schema.get("minItems", 0)
        if (items := self._narrow(schema["items"], quotes, beside)) is None:
            return None if least else {"type": "array", "maxItems": 0}
        places = min(schema.get("maxItems", 0), len(quotes))
        if not (schema.get("uniqueItems") and places and places >= least):
            return schema | {"items": items}
        # A decoder cannot keep elements distinct, so the quotes are dealt out among them.
        hands = [self._narrow(schema["items"], quotes[n::places], beside) for n in range(places)]
        return {"type": "array", "prefixItems": hands, "minItems": least, "maxItems": places}

    def _object(self, schema: Schema, quotes: list[Quote], beside: str) -> Schema | None:
        fields = schema["properties"]
        marks = [mark_of(part) for part in fields.values() if isinstance(part, dict)]
        single = [
            part for part in fields.values() if mark_of(part) == "quote" and "items" not in part
        ]
        if len(single) == 1 and len(fields) > 1 and len(quotes) > 1:
            # One form for each quote ties the source and the figures to the quote chosen.
            return {"anyOf": [form for q in quotes if (form := self._object(schema, [q], beside))]}
        if any(marks):
            beside = "\n".join(sentence for sentence, _ in quotes)
        narrowed = {
            name: self._narrow(part, quotes if cites(part) else [], beside)
            for name, part in fields.items()
        }
        if any(narrowed[name] is None for name in schema.get("required", ()) if name in narrowed):
            return None
        return schema | {
            "properties": {n: part for n, part in narrowed.items() if part is not None}
        }

    def _openings(self, quotes: list[Quote]) -> list[str]:
        """A sentence's opening is enough where it is unique: code widens it to the whole."""
        openings = []
        for sentence, _ in quotes:
            opening = sentence.encode()[:_OPENING_BYTES].decode(errors="ignore")
            if opening != sentence and " " in opening:
                opening = opening.rpartition(" ")[0]
            unique = sum(source.text.count(opening) for source in self._sources) == 1
            openings.append(opening if unique else sentence)
        return openings
