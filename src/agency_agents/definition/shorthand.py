"""The short way to write a schema: `{title: string, tags: [string]}`."""

from typing import Any

from agency_agents.definition.schemas import EVIDENCE, schema_fault
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import Problem, suggest
from agency_agents.values import Schema

TYPES: dict[str, Schema] = {
    **{
        name: {"type": name}
        for name in ("string", "integer", "number", "boolean", "object", "array")
    },
    "null": {"type": "null"},
    "any": {},
    "folder": {"type": "string", "format": "folder"},
    "quote": {"type": "string", EVIDENCE: "quote"},
    "source": {"type": "string", EVIDENCE: "source"},
}
_HABITS = {
    "str": "string", "text": "string", "int": "integer", "float": "number", "bool": "boolean",
    "list": "array", "dict": "object",
}  # fmt: skip
_KEYWORDS = {
    "type", "enum", "const", "description", "title", "default", "examples", "format", "pattern",
    "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
    "multipleOf", "items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains",
    "minContains", "maxContains", "properties", "required", "minProperties", "maxProperties",
    "additionalProperties", "patternProperties", "propertyNames", "dependentRequired",
    "dependentSchemas", "dependencies", "additionalItems", "unevaluatedProperties",
    "unevaluatedItems", "anyOf", "oneOf", "allOf", "not", "if", "then", "else", "definitions",
    "deprecated", "readOnly", "writeOnly", "root",
}  # fmt: skip
_ALSO_FIELD_NAMES = ("title", "description", "format", "pattern", "examples", "root", "required")


def fields(node: Node, problems: list[Problem]) -> Schema:
    """An object with exactly these fields. One is optional if it ends in ? or has a default."""
    if not isinstance(node.value, dict):
        fix = "map each field to its type, as in {title: string, tags: [string]}"
        problems.append(node.problem("bad-schema", "this is not a mapping of fields", fix))
        return {}
    properties = {name: _expand(child, problems) for name, child in node.children.items()}
    required = [
        name
        for name, child in node.children.items()
        if not str(child.value).endswith("?") and "default" not in properties[name]
    ]
    schema = {"type": "object", "properties": properties, "required": required}
    return _valid(schema | {"additionalProperties": False}, node, problems)


def shape(node: Node, problems: list[Problem]) -> Schema:
    """A whole JSON Schema, taken as it is, or any shorthand."""
    value = node.value
    if isinstance(value, dict) and ("$schema" in value or "$ref" in value or "$defs" in value):
        return _valid(value, node, problems)
    return _valid(_expand(node, problems), node, problems)


def _valid(schema: Schema, node: Node, problems: list[Problem]) -> Schema:
    if fault := schema_fault(schema):
        fix = "correct it; a $ref may point only inside the same schema"
        problems.append(
            node.problem("bad-schema", f"this is not a valid JSON Schema: {fault}", fix)
        )
        return {}
    return schema


def _expand(node: Node, problems: list[Problem]) -> Schema:
    value = node.value
    if isinstance(value, str):
        return _named(value, node, problems)
    if isinstance(value, list) and len(value) == 1:
        return {"type": "array", "items": _expand(node.children["0"], problems)}
    if isinstance(value, dict):
        return _schema(node, problems) if _is_schema(value) else fields(node, problems)
    fix = "write a type name, [type] for a list, or {enum: [a, b]} for a choice"
    problems.append(node.problem("unknown-type", f"{value!r} is not a type", fix))
    return {}


def _named(name: str, node: Node, problems: list[Problem]) -> Schema:
    if name.endswith("?"):
        inner = _named(name[:-1], node, problems)
        return inner | {"type": [inner["type"], "null"]} if "type" in inner else inner
    if name not in TYPES:
        fix = f"write '{_HABITS[name]}'" if name in _HABITS else suggest(name, TYPES, "types")
        problems.append(node.problem("unknown-type", f"there is no type '{name}'", fix))
    return dict(TYPES.get(name, {}))


def _schema(node: Node, problems: list[Problem]) -> Schema:
    """JSON Schema keywords, with shorthand allowed again below `items` and `properties`."""
    schema, children = dict(node.value), node.children
    if isinstance(schema.get("type"), str):
        schema = _named(schema.pop("type"), children["type"], problems) | schema
    if "items" in schema and not isinstance(schema["items"], bool):
        schema["items"] = _expand(children["items"], problems)
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {
            name: child.value if isinstance(child.value, bool) else _expand(child, problems)
            for name, child in children["properties"].children.items()
        }
    return schema


def _is_schema(mapping: dict[str, Any]) -> bool:
    """Keywords only. `{title: string}` is made of keywords too, but its values give it away."""
    if not all(key in _KEYWORDS or key.startswith(("$", "x-")) for key in mapping):
        return mapping.get("type") == "object" and isinstance(mapping.get("properties"), dict)
    if isinstance(mapping.get("type"), dict) or ("items" in mapping and "type" not in mapping):
        return False
    return "properties" in mapping or not any(_is_type(mapping.get(k)) for k in _ALSO_FIELD_NAMES)


def _is_type(value: Any) -> bool:
    if isinstance(value, list) and len(value) == 1:
        return _is_type(value[0])
    return isinstance(value, dict) or (isinstance(value, str) and value.rstrip("?") in TYPES)
