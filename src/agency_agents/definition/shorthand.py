"""The short way to write a schema: `{title: string, tags: [string]}`."""

from typing import Any

from agency_agents.definition.schemas import EVIDENCE, schema_fault, validator, violations
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import Problem, nearest, suggest
from agency_agents.values import Schema

TYPES: dict[str, Schema] = {
    **{name: {"type": name} for name in ("string", "integer", "number", "boolean", "object", "array")},
    "null": {"type": "null"},
    "any": {},
    "folder": {"type": "string", "format": "folder"},
    "quote": {"type": "string", EVIDENCE: "quote"},
    "source": {"type": "string", EVIDENCE: "source"},
}
_HABITS = {
    "str": "string", "text": "string", "int": "integer", "float": "number", "bool": "boolean",
    "list": "array", "dict": "object", "string[]": "[string]", "list[str]": "[string]",
    "date": "{type: string, format: date}", "url": "{type: string, format: uri}",
}  # fmt: skip
KEYWORDS = {
    "type", "enum", "const", "description", "title", "default", "examples", "format", "pattern",
    "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
    "multipleOf", "items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains",
    "minContains", "maxContains", "properties", "required", "minProperties", "maxProperties",
    "additionalProperties", "patternProperties", "propertyNames", "dependentRequired",
    "dependentSchemas", "dependencies", "additionalItems", "unevaluatedProperties",
    "unevaluatedItems", "anyOf", "oneOf", "allOf", "not", "if", "then", "else", "definitions",
    "deprecated", "readOnly", "writeOnly", "root",
}  # fmt: skip
_ALSO_FIELD_NAMES = {
    "title", "description", "format", "pattern", "examples", "root", "required", "minimum",
    "maximum", "deprecated",
}  # fmt: skip
_RESERVED = ("_status", "_note")
"""With these a role gives up or asks."""


class Whole(dict[str, Any]):
    """A JSON Schema that pydantic made. Nothing in it is shorthand."""


def fields(node: Node, problems: list[Problem]) -> Schema:
    """An object with exactly these fields. A ? or a default makes one optional."""
    if not isinstance(node.value, dict) or (isinstance(node.value, Whole) and "properties" not in node.value):
        fix = "map each field to its type, as in {title: string, tags: [string]}"
        if isinstance(node.value, str) and node.value[:1].isupper():
            fix += f"; for a role's pydantic model, write `output_schema: {node.value}`"
        problems.append(node.problem("bad-schema", "this is not a mapping of fields", fix))
        return {}
    if node.value.get("type") == "object" and isinstance(node.value.get("properties"), dict):
        return shape(node, problems)
    properties, required = {}, []
    for key, child in node.children.items():
        name, schema = key.removesuffix("?"), _expand(child, problems)
        properties[name] = schema
        named = child.children.get("type", child).value if "properties" not in schema else ""
        if name == key and not str(named).endswith("?") and "default" not in schema:
            required.append(name)
        if name in _RESERVED:
            problems.append(child.problem("bad-name", f"'{name}' is reserved", "rename the field"))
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
        fix = "correct the value"
        if "$ref" in str(schema):
            fix += "; a $ref may point only inside the same schema"
        problems.append(node.problem("bad-schema", f"this is not a valid JSON Schema: {fault}", fix))
        return {}
    return schema


def _expand(node: Node, problems: list[Problem]) -> Schema:
    value = node.value
    if isinstance(value, Whole):
        return dict(value)
    if isinstance(value, str):
        return _named(value, node, problems)
    if isinstance(value, list) and len(value) == 1:
        return {"type": "array", "items": _expand(node.children["0"], problems)}
    if isinstance(value, dict):
        return _schema(node, problems) if _is_schema(value) else fields(node, problems)
    fix = "write a type name, [type] for a list, or {enum: [a, b]} for a choice"
    cause = "the type is missing" if value is None else f"{value!r:.60} is not a type"
    problems.append(node.problem("unknown-type", cause, fix))
    return {}


def _named(name: str, node: Node, problems: list[Problem]) -> Schema:
    if name.endswith("?"):
        inner = _named(name.rstrip("?"), node, problems)
        return inner | {"type": [inner["type"], "null"]} if "type" in inner else inner
    if name not in TYPES:
        fix = f"write '{_HABITS[name]}'" if name in _HABITS else suggest(name, TYPES, "types")
        problems.append(node.problem("unknown-type", f"there is no type '{name}'", fix))
    return dict(TYPES.get(name, {}))


def _schema(node: Node, problems: list[Problem]) -> Schema:
    """JSON Schema keywords, with shorthand allowed again wherever a schema is expected."""
    schema, children = dict(node.value), node.children
    for key, child in children.items():
        if not _is_keyword(key) and "properties" not in schema:
            fix = suggest(key, sorted(KEYWORDS), "keywords")
            problems.append(child.problem("unknown-key", f"a type has no key '{key}'", fix))
    if isinstance(schema.get("required"), bool):
        fix = "remove it: a field is required unless it has a default or its type ends in ?"
        problems.append(node.problem("bad-schema", "`required` is not true or false", fix))
        del schema["required"]
    if isinstance(schema.get("type"), str):
        schema = _named(schema.pop("type"), children["type"], problems) | schema
    if "items" in schema:
        schema["items"] = _part(children["items"], problems)
    for key in (key for key in ("anyOf", "oneOf") if isinstance(schema.get(key), list)):
        schema[key] = [_part(child, problems) for child in children[key].children.values()]
    if isinstance(schema.get("properties"), dict):
        named = children["properties"].children
        schema["properties"] = {name: _part(child, problems) for name, child in named.items()}
    return schema if "$ref" in str(schema) else _with_valid_default(schema, node, problems)


def _part(node: Node, problems: list[Problem]) -> Any:
    return node.value if isinstance(node.value, bool) else _expand(node, problems)


def _with_valid_default(schema: Schema, node: Node, problems: list[Problem]) -> Schema:
    schema = _valid(schema, node, problems)
    if schema.get("default") is not None and (faults := violations(validator(schema), schema["default"])):
        cause = f"the default does not fit: {faults[0].removeprefix('the whole: ')}"
        problems.append(node.problem("bad-schema", cause, "change the default or the type"))
    return schema


def _is_keyword(key: str) -> bool:
    return key in KEYWORDS or key.startswith(("$", "x-"))


def _is_schema(mapping: dict[str, Any]) -> bool:
    """Keywords only. `{title: string}` is made of keywords too, but its values give it away."""
    kind = mapping.get("type")
    if kind == "object" and isinstance(mapping.get("properties"), dict):
        return True
    if others := [value for key, value in mapping.items() if not _is_keyword(key)]:  # perhaps misspelt
        return isinstance(kind, str) and _is_type(kind) and not any(map(_could_be_type, others))
    if isinstance(kind, dict) or ("items" in mapping and kind is None):
        return False
    test = _could_be_type if mapping.keys() <= _ALSO_FIELD_NAMES else _is_type
    return "properties" in mapping or not any(test(mapping.get(k)) for k in _ALSO_FIELD_NAMES)


def _is_type(value: Any) -> bool:
    if isinstance(value, list) and len(value) == 1:
        return _is_type(value[0])
    return isinstance(value, dict) or (isinstance(value, str) and value.rstrip("?") in TYPES)


def _could_be_type(value: Any) -> bool:
    if isinstance(value, list) and len(value) == 1:
        return _could_be_type(value[0])
    is_word = isinstance(value, str) and " " not in value
    return _is_type(value) or (is_word and bool(nearest(value.lower(), [*TYPES, *_HABITS])))
