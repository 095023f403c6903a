"""A schema, cut down to what a provider takes. The runtime still validates the whole of it.

A rule that is cut moves into the description, so that the model can still keep to it.
"""

from collections.abc import Collection
from typing import Any

from agency_agents.core.contracts import allows_null
from agency_agents.definition.schemas import EVIDENCE, inline, type_of
from agency_agents.models.profiles import Objects
from agency_agents.values import Schema, dumps, shorten

_MARKS = {"quote": "Copied word for word from a source.", "source": "That source's name or URL."}
_FORMATS = ("date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_MAX_COUNT = 1000
"""Decoders write a repetition out, and refuse a long one."""
_MAX_RULES_LENGTH = 20_000
_RULES = {
    *_COUNTS, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern",
    "format", "uniqueItems", "contains", "minContains", "maxContains", "not", "propertyNames",
    "minProperties", "maxProperties", "dependentRequired", "default",
}  # fmt: skip
_SHAPES = {
    "allOf", "anyOf", "oneOf", "if", "then", "else", "patternProperties", "dependentSchemas",
    "dependencies", "unevaluatedProperties", "prefixItems", "items", "additionalItems",
}  # fmt: skip
"""Rules that may bring fields or elements of their own."""


class Inexpressible(Exception):
    """With its objects closed, the schema would forbid what the contract asks for."""


def subset(schema: Schema, keywords: Collection[str], objects: Objects = "open") -> Schema:
    """With open objects it accepts whatever `schema` does, and never raises Inexpressible."""
    return _cut(inline(schema), keywords, objects)


def parameters(schema: Schema, keywords: Collection[str]) -> Schema:
    """A tool's arguments: at the top, providers take a plain object and no alternatives."""
    cut = subset(schema, keywords)
    top: Schema = {key: cut.pop(key) for key in ("anyOf", "enum") if key in cut}
    return _described({"properties": {}} | cut | {"type": "object"}, top)


def for_grammar(cut: Schema) -> Schema:
    """A subset as llama.cpp needs it: with a type on every value, and no words that go unread."""
    grammar = {key: part for key, part in cut.items() if key != "description"}
    if not cut.keys() & {"type", "enum", "anyOf", "properties"}:
        grammar["type"] = ["string", "number", "boolean", "null", "object", "array"]
    if "properties" in cut:
        grammar["properties"] = {k: for_grammar(v) for k, v in cut["properties"].items()}
    if "anyOf" in cut:
        grammar["anyOf"] = list(map(for_grammar, cut["anyOf"]))
    inner = (k for k in ("items", "additionalProperties") if isinstance(cut.get(k), dict))
    return grammar | {key: for_grammar(cut[key]) for key in inner}


def _cut(schema: Any, keywords: Collection[str], objects: Objects) -> Schema:
    rest = dict(schema) if isinstance(schema, dict) else {}
    if "const" in rest:
        rest["enum"] = [rest.pop("const")]
    cut = {key: rest.pop(key) for key in ("type", "enum", "description") if key in rest}
    if mark := _MARKS.get(str(rest.get(EVIDENCE))):
        cut["description"] = f"{cut.get('description', '')} {mark}".lstrip()
    if "enum" in cut and len(kinds := set(map(type_of, cut["enum"]))) == 1:
        cut.setdefault("type", kinds.pop())
    cut |= _parts(rest, "array" in cut.get("type", ""), keywords, objects)
    cut |= {key: rest.pop(key) for key in keywords if key in rest and _takes(key, rest[key])}
    if objects != "open":
        if rest.keys() & _SHAPES:
            raise Inexpressible
        _close(cut, objects)
    return _described(cut, {k: v for k, v in rest.items() if k in _RULES or k in _SHAPES})


def _parts(rest: Schema, array: bool, keywords: Collection[str], objects: Objects) -> Schema:
    """Takes out of `rest` the fields, elements and alternatives, and returns them cut."""
    parts: Schema = {}
    if "properties" in rest:
        fields = rest.pop("properties")
        parts["properties"] = {k: _cut(v, keywords, objects) for k, v in fields.items()}
    if isinstance(rest.get("required"), list):
        parts["required"] = rest.pop("required")
    if "patternProperties" in rest:  # llama.cpp closes an object unless it is told otherwise
        parts["additionalProperties"] = True
    elif (more := rest.get("additionalProperties")) is not None:
        parts["additionalProperties"] = more if more is False else _cut(more, keywords, objects)
    if 0 < rest.get("maxItems", 0) <= len(rest.get("prefixItems", ())):
        rest["items"] = {"anyOf": rest.pop("prefixItems")}
    if isinstance(rest.get("items"), dict) and "prefixItems" not in rest:
        parts["items"] = _cut(rest.pop("items"), keywords, objects)
    elif array:
        parts["items"] = _cut({}, keywords, objects)
    # Beside fields, alternatives only add rules, and decoders would read them as the whole.
    if not parts and (key := next((k for k in ("anyOf", "oneOf") if k in rest), None)):
        parts["anyOf"] = [_cut(branch, keywords, objects) for branch in rest.pop(key)]
    return parts


def _takes(key: str, value: Any) -> bool:
    if key == "format":
        return value in _FORMATS
    return not isinstance(value, bool) and (key not in _COUNTS or value <= _MAX_COUNT)


def _close(cut: Schema, objects: Objects) -> None:
    if not cut.keys() & {"type", "anyOf"}:
        raise Inexpressible
    if "object" not in cut.get("type", "") and "properties" not in cut:
        return
    fields, required = cut.setdefault("properties", {}), cut.get("required", ())
    is_map = cut.setdefault("additionalProperties", False if fields else {}) is not False
    if is_map or not fields.keys() >= set(required):
        raise Inexpressible
    if objects == "strict":  # null stands for a field left out, and the contract drops it again
        for name in fields.keys() - required:
            if not allows_null(fields[name]):
                fields[name] = {"anyOf": [fields[name], {"type": "null"}]}
        cut["required"] = list(fields)


def _described(cut: Schema, rules: Schema) -> Schema:
    if not rules:
        return cut
    words = shorten(dumps(rules), _MAX_RULES_LENGTH)
    return cut | {"description": f"{cut.get('description', '')} {words}".lstrip()}
