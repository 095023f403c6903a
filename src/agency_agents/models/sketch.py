"""A schema as a one-line example, which a small model reads better than JSON Schema."""

from typing import Any

from agency_agents.core.contracts import STATUS
from agency_agents.definition.schemas import EVIDENCE
from agency_agents.values import Schema, dumps, shorten

_MAX_CHOICES = 12


def work_sketch(schema: Schema) -> str:
    """Of a reply's forms, not those for giving up and asking, which a small model would copy."""
    forms = [form for form in schema.get("anyOf", ()) if STATUS not in form.get("properties", ())]
    return sketch({"anyOf": forms}) if forms else ""


def sketch(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "<anything>"
    if EVIDENCE in schema:
        return '"<a sentence copied from the source>"' if schema[EVIDENCE] == "quote" else '"<its source>"'
    if "const" in schema or "enum" in schema:
        values = schema.get("enum") or [schema.get("const")]
        return " | ".join(shorten(dumps(value), 40) for value in values[:_MAX_CHOICES])
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(sketch, forms)))
    if "properties" in schema:
        return "{" + ", ".join(f"{dumps(k)}: {sketch(v)}" for k, v in schema["properties"].items()) + "}"
    if schema.get("type") == "array":
        items = schema.get("prefixItems") or [schema.get("items")]
        return "[]" if schema.get("maxItems") == 0 else f"[{sketch(items[0])}, ...]"
    hint = f"<{shorten(schema.get('description') or str(schema.get('type', 'anything')), 120)}>"
    return f'"{hint}"' if schema.get("type") == "string" else hint
