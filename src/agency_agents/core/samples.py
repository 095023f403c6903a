"""A seeded value that fits a schema, for a write that is only shadowed and for twins."""

from random import Random
from typing import Any

from agency_agents.values import Schema


def sample(schema: Schema, random: Random | None = None) -> Any:
    """`schema` has no $refs."""
    random = random or Random(0)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return random.choice(schema["enum"])
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return sample(alternatives[0], random)
    kind = schema.get("type", "object")
    kind = kind if isinstance(kind, str) else kind[0]
    if kind == "object":
        return {name: sample(part, random) for name, part in schema.get("properties", {}).items()}
    if kind == "array":
        return [sample(schema.get("items", {}), random) for _ in range(schema.get("minItems", 1))]
    return {"string": "sample", "boolean": True, "null": None}.get(kind, schema.get("minimum", 1))
