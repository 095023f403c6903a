"""Asking questions of a JSON Schema."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from agency_agents.errors import suggest
from agency_agents.values import Schema, Steps, join_path, lookup, shorten

EVIDENCE = "x-evidence"
"""Marks a string as a `quote` or a `source`."""
_MAX_INLINED_REFS = 500
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_DATA = ("enum", "const", "default", "examples")


def validator(schema: Schema) -> jsonschema_rs.Validator:
    # Unless offline, a $ref would read local files.
    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=True)


def schema_fault(schema: Schema) -> str | None:
    """Why this is not a schema, if it is not."""
    try:
        validator(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error).splitlines()[0]
    return None


def violations(check: jsonschema_rs.Validator, value: Any) -> list[str]:
    """How a value breaks a schema: the first few places, in words."""
    if check.is_valid(value):
        return []
    return [
        f"{join_path(tuple(error.instance_path)) or 'the whole'}: {_middle_cut(error.message)}"
        for error, _ in zip(check.iter_errors(value), range(8), strict=False)
    ]


def _middle_cut(message: str) -> str:
    """Messages start with the value and end with the rule."""
    return message if len(message) < 300 else shorten(message, 100) + message[-150:]


def inline(schema: Schema) -> Schema:
    """A copy with local $refs written out. Recursion becomes `{}`, so it may accept more."""
    spent = 0

    def walk(part: Any, inside: tuple[str, ...]) -> Any:
        nonlocal spent
        if isinstance(part, list):
            return [walk(item, inside) for item in part]
        if not isinstance(part, dict):
            return part
        copy = {
            key: {name: walk(sub, inside) for name, sub in value.items()}
            if key in _MAPS and isinstance(value, dict)
            else (value if key in _DATA else walk(value, inside))
            for key, value in part.items()
            if key != "definitions" and not key.startswith("$")
        }
        ref = part.get("$ref")
        spent += isinstance(ref, str)
        if not isinstance(ref, str) or ref in inside or spent > _MAX_INLINED_REFS:
            return copy
        target = walk(_pointed_at(schema, ref), (*inside, ref))
        return target | copy if isinstance(target, dict) else copy

    inlined: Schema = walk(schema, ("#",))
    return inlined


def _pointed_at(schema: Schema, ref: str) -> Any:
    if not ref.startswith("#/"):
        return None
    names = (unquote(name).replace("~1", "/").replace("~0", "~") for name in ref[2:].split("/"))
    return lookup(schema, tuple(int(name) if name.isdecimal() else name for name in names))


def closed(properties: dict[str, Schema]) -> Schema:
    """An object with exactly these fields."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def branches(schema: Any) -> Iterator[Schema]:
    """A schema, and every alternative or component of it."""
    if isinstance(schema, dict):
        yield schema
        for key in ("anyOf", "oneOf", "allOf"):
            for branch in schema.get(key, ()):
                yield from branches(branch)


def types_of(schema: Schema) -> set[str]:
    """The JSON types that it allows, bar null, with integers as numbers. Empty when unknown."""
    found: set[str] = set()
    for branch in branches(schema):
        named = branch.get("type", ())
        found |= {named} if isinstance(named, str) else set(named)
        found |= {type_of(value) for value in branch.get("enum", ())}
    return {"number" if name == "integer" else name for name in found} - {"null"}


def type_of(value: Any) -> str:
    names = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}
    return names.get(type(value), "number")


def properties_of(schema: Schema) -> dict[str, Schema]:
    return {
        name: part if isinstance(part, dict) else {}
        for branch in branches(schema)
        for name, part in branch.get("properties", {}).items()
    }


def items_of(schema: Schema) -> Schema:
    return next((b["items"] for b in branches(schema) if isinstance(b.get("items"), dict)), {})


def with_defaults(value: Any, shape: Schema) -> Any:
    """A copy in which each field that is left out has its default, if that is not null."""
    if isinstance(value, list):
        return [with_defaults(part, items_of(shape)) for part in value]
    objects = [branch for branch in branches(shape) if "properties" in branch]
    if not isinstance(value, dict) or len(objects) != 1:  # of several, it is not known which this is
        return value
    fields = properties_of(objects[0])
    given = {name: with_defaults(part, fields.get(name, {})) for name, part in value.items()}
    return given | {n: f["default"] for n, f in fields.items() if n not in value and f.get("default") is not None}


class PathError(Exception):
    """A path that a schema rules out. Its arguments are the cause and the fix."""


def schema_at(schema: Schema, steps: Steps) -> Schema:
    """The schema of the value at a path: `{}` where the schema does not say."""
    for step in steps:
        kinds, fields = types_of(schema), properties_of(schema)
        if str(step) in fields:
            schema = fields[str(step)]
        elif isinstance(step, int) and "array" in kinds:
            schema = items_of(schema)
        elif step in ("length", "size", "count") and kinds and "object" not in kinds:
            raise PathError(f"it has no field '{step}'", f"write `| length` instead of .{step}")
        elif kinds == {"array"}:
            fix = f"take one element with [0].{step}, or every element with `each`"
            raise PathError(f"it is a list, so it has no field '{step}'", fix)
        elif kinds and "object" not in kinds:
            cause = f"it is a {' or '.join(sorted(kinds))}, so it has no field '{step}'"
            raise PathError(cause, f"remove '.{step}'")
        elif (rest := schema.get("additionalProperties", not fields)) is False:
            raise PathError(f"it has no field '{step}'", suggest(str(step), fields, "fields"))
        else:
            schema = rest if isinstance(rest, dict) else {}
    return schema


def cites(schema: Any) -> bool:
    """Whether there is a quote or a source anywhere in it."""
    if not isinstance(schema, dict):
        return False
    if EVIDENCE in schema or cites(schema.get("items")):
        return True
    parts = [*schema.get("properties", {}).values()]
    for key in ("anyOf", "oneOf", "allOf"):
        parts += schema.get(key, ())
    return any(map(cites, parts))
