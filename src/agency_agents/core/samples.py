"""A seeded value that fits a schema, for a write that is only shadowed and for twins.

It is a best effort: a schema can ask for what no sampler finds, so the gate still validates.
"""

import math
import re
import string
from collections.abc import Iterable, Sequence
from functools import lru_cache
from random import Random
from typing import Any

from agency_agents.values import Schema

_AGREEING = ("pass", "APPROVED")
"""Chosen whenever they are offered, so that reviews and approvals let a run through."""
_FORMATS = {
    "date": "2030-01-15", "date-time": "2030-01-15T09:00:00Z", "time": "09:00:00Z",
    "duration": "P1D", "email": "{}@twin.invalid", "hostname": "{}.invalid", "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1", "uri": "https://twin.invalid/{}",
    "uuid": "00000000-0000-4000-8000-000000000000",
}  # fmt: skip
_IMPLIED = {"properties": "object", "items": "array", "minimum": "number", "maximum": "number"}
_HUGE = 1e15
_CHARACTERS = string.ascii_letters + string.digits + " -_.,"
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "SPACE": r"\s", "NOT_SPACE": r"\S", "WORD": r"\w", "NOT_WORD": r"\W"}


def sample(schema: Schema, random: Random | None = None, words: Sequence[str] = (), keep: Iterable[str] = ()) -> Any:
    """`schema` has no $refs. Text is made of `words`, and each of `keep` goes where it fits."""
    return _Sampler(random or Random(0), words, list(keep)).value(schema)


class _Sampler:
    def __init__(self, random: Random, words: Sequence[str], keep: list[str]) -> None:
        self.random, self.words, self.keep = random, words, keep

    def value(self, schema: Any) -> Any:
        schema = schema if isinstance(schema, dict) else {}
        if "const" in schema:
            return schema["const"]
        if choices := schema.get("enum"):
            return self.random.choice([c for c in choices if c in _AGREEING] or choices)
        for key in ("allOf", "anyOf", "oneOf"):
            if forms := schema.get(key):
                merged = {k: v for k, v in schema.items() if k != key}
                for form in forms if key == "allOf" else [self._one_of(forms)]:
                    merged = _both(merged, form)
                return self.value(merged)
        kind = schema.get("type") or next((_IMPLIED[k] for k in _IMPLIED if k in schema), "string")
        kind = kind if isinstance(kind, str) else min(kind, key=lambda name: name == "null")
        return getattr(self, f"_{kind}")(schema)

    def _one_of(self, forms: list[Any]) -> Any:
        forms = [f for f in forms if isinstance(f, dict) and f.get("type") != "null"] or forms
        return self.random.choice([form for form in forms if _agrees(form)] or forms)

    def _null(self, schema: Schema) -> None:
        return None

    def _boolean(self, schema: Schema) -> bool:
        return self.random.random() < 0.5

    def _object(self, schema: Schema) -> dict[str, Any]:
        rest = schema.get("additionalProperties")
        fields = dict.fromkeys(schema.get("required", ()), rest) | schema.get("properties", {})
        fields |= {f"twin_{n}": rest for n in range(schema.get("minProperties", 0) - len(fields))}
        return {name: self.value(part) for name, part in fields.items() if part is not False}

    def _array(self, schema: Schema) -> list[Any]:
        found = [self.value(part) for part in schema.get("prefixItems", ())]
        wanted = min(max(schema.get("minItems", 0), len(found) or 2), schema.get("maxItems", 1e9))
        for _ in range(20 * wanted):
            if len(found) >= wanted:
                break
            item = self.value(schema.get("items"))
            if not (schema.get("uniqueItems") and item in found):
                found.append(item)
        return found

    def _integer(self, schema: Schema) -> int:
        return round(self._number({"multipleOf": 1} | schema))

    def _number(self, schema: Schema) -> float:
        schema = {key: value for key, value in schema.items() if not _is_no_bound(key, value)}
        step = schema.get("multipleOf", 1 / 64)  # exact in binary, so the bounds hold exactly
        lows = [math.ceil(schema["minimum"] / step)] if "minimum" in schema else []
        highs = [math.floor(schema["maximum"] / step)] if "maximum" in schema else []
        if "exclusiveMinimum" in schema:
            lows.append(math.floor(schema["exclusiveMinimum"] / step) + 1)
        if "exclusiveMaximum" in schema:
            highs.append(math.ceil(schema["exclusiveMaximum"] / step) - 1)
        low = max(lows, default=min([1, *highs]))
        high = min(highs, default=low + math.ceil(9 / step))
        if low > high:  # a range narrower than the step
            bounds = [v for k, v in schema.items() if k.lower().endswith(("minimum", "maximum"))]
            return float(sum(bounds) / len(bounds))
        number: float = round(self.random.randint(low, high) * step, 10)
        return number

    def _string(self, schema: Schema) -> str:
        shortest, longest = schema.get("minLength", 0), schema.get("maxLength", 10**9)
        # No two texts are alike, so one step's output does not trip a later step's `forbids`.
        text = "twin-" + "".join(self.random.choices("bcdfghjklmnpqrstvwxz", k=5))
        if form := _FORMATS.get(schema.get("format", "")):
            return form.format(text)
        if "pattern" in schema:
            tries = (matching(schema["pattern"], self.random, n) for n in (3, 1, shortest, 0) * 5)
            return next((found for found in tries if shortest <= len(found) <= longest), text)
        kept = ""
        for wanted in list(self.keep):
            if len(kept) + len(wanted) < longest:
                self.keep.remove(wanted)
                kept += f"{wanted}, "
        some = self.random.sample(self.words, min(len(self.words), 4))
        text = kept + " ".join((text, *some))
        return " ".join([text] * (shortest // len(text) + 1))[: max(longest - 1, 0)] + "."[:longest]


def _is_no_bound(key: str, value: Any) -> bool:
    """Generated schemas give the limits of a double or a long, which would overflow here."""
    if key in ("minimum", "exclusiveMinimum"):
        return bool(value < -_HUGE)
    return key in ("maximum", "exclusiveMaximum") and value > _HUGE


def _both(one: Schema, other: Any) -> Schema:
    other = other if isinstance(other, dict) else {}
    fields = one.get("properties", {}) | other.get("properties", {})
    return {**one, **other, **({"properties": fields} if fields else {})}


def _agrees(form: Any) -> bool:
    fields = form.get("properties", {}).values() if isinstance(form, dict) else ()
    return any(isinstance(part, dict) and part.get("const") in _AGREEING for part in fields)


def matching(pattern: str, random: Random, repeats: int = 3) -> str:
    """Text that a regular expression matches, as far as it does without looking around."""

    def text(nodes: Any) -> str:
        return "".join(one(str(op), of) for op, of in nodes)

    def one(op: str, of: Any) -> str:
        if op.endswith("_REPEAT"):
            return "".join(text(of[2]) for _ in range(min(max(of[0], repeats), of[1])))
        if op in ("SUBPATTERN", "BRANCH"):
            return text(of[-1] if op == "SUBPATTERN" else random.choice(of[-1]))
        if op in ("IN", "ANY", "NOT_LITERAL"):
            items = of if op == "IN" else [("NEGATE", None), ("LITERAL", of)]
            return random.choice(_characters(tuple(items)) or "x")
        return chr(of) if op == "LITERAL" else ""

    try:
        return text(_parsed(pattern))
    except re.error:  # JSON Schema's dialect is wider than Python's
        return ""


@lru_cache(maxsize=256)
def _parsed(pattern: str) -> Any:
    from re import _parser  # type: ignore[attr-defined]

    return _parser.parse(pattern)


@lru_cache(maxsize=256)
def _characters(items: tuple[tuple[Any, Any], ...]) -> str:
    """Some of what a character class allows."""
    candidates, named = _CHARACTERS, set[str]()
    for op, of in items:
        if str(op) == "CATEGORY":
            named.update(re.findall(_CATEGORIES[str(of).removeprefix("CATEGORY_")], _CHARACTERS))
        elif of:  # a range, or one character
            low, high = of if str(op) == "RANGE" else (of, of)
            candidates += chr(low)
            named.update(char for char in candidates if low <= ord(char) <= high)
    negated = str(items[0][0]) == "NEGATE"
    return "".join(char for char in candidates if (char in named) != negated)
