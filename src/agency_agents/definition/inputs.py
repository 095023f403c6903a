"""A run's input: defaults filled in, text turned into its field's type, and all of it checked."""

# pathlib raises on a name that is too long, or on ~nobody; os.path just says no.
# ruff: noqa: PTH111, PTH112
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from jsonschema_rs import Validator

from agency_agents.definition import schemas
from agency_agents.definition.agency import Agency
from agency_agents.definition.yaml_tree import MAX_DEPTH, read_text
from agency_agents.errors import UsageError, suggest
from agency_agents.patterns import regex
from agency_agents.values import Schema, dumps, plain

MAX_INPUT_BYTES = 10_000_000
_THOUSANDS = regex(r"-?[1-9]\d{0,2}\.000")
"""A whole number in one country, and a thousand times that in another."""
_HOW = {
    'is not a "date"': "write a date as YYYY-MM-DD",
    r'is not of types? .*"(number|integer)"': "write a number as 1200 or 0.5, with no unit or thousands separator",
}


def typed(text: str, schema: Schema) -> Any:
    """What someone meant by typing `text` for a field: itself for a string, otherwise JSON."""
    if "string" in (kinds := schemas.types_of(schema)):
        return text
    words = {"yes": True, "true": True, "no": False, "false": False}
    if kinds == {"boolean"} and text.strip().lower() in words:
        return words[text.strip().lower()]
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeEncodeError):
        return text  # the schema then says what was expected
    if isinstance(value, float) and value.is_integer() and "integer" in schema.get("type", ()):
        return text if _THOUSANDS.fullmatch(text.strip()) else int(value)
    return value


def first_field(agency: Agency) -> str:
    for name in schemas.properties_of(agency.input):
        return name
    raise UsageError("bad-input", f"'{agency.name}' takes no input", "leave the text out")


def read_input(path: Path) -> dict[str, Any]:
    fix = 'write one JSON object, such as {"request": "…"}'
    return json_object(read_text(path, str(path), MAX_INPUT_BYTES), path, fix)


def json_object(text: str, path: Path, fix: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = text.encode().count(b"\n", 0, int(byte[1]) if byte else 0) + 1
        raise UsageError("bad-input", f"{path}:{line}: {error}", fix) from None


@lru_cache(maxsize=64)
def _compiled(schema_json: str) -> tuple[Schema, Validator]:
    """Once for all the runs of an agency."""
    schema = msgspec.json.decode(schema_json)
    return schemas.inline(schema), schemas.validator(schema)


def _typed_values(agency: Agency, fields: dict[str, Schema], given: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in given.items():
        if name not in fields:
            cause = f"'{agency.name}' has no input '{name}'"
            raise UsageError("bad-input", cause, suggest(name, fields, "inputs"))
        schema, kinds = fields[name], schemas.types_of(fields[name])
        if isinstance(value, float) and value.is_integer() and schema.get("type") == "integer":
            values[name] = int(value)
        elif not isinstance(value, str):
            values[name] = value
        # An empty cell is no value, and above all not the current folder.
        elif value.strip() or (kinds == {"string"} and schema.get("format") != "folder"):
            values[name] = typed(value, schema) if kinds or value[0] in "[{" else value
    return values


def prepare_input(
    agency: Agency, given: str | Mapping[str, Any] | None, base: str = "", twin: bool = False
) -> dict[str, Any]:
    """Text fills the first field. A folder that is given is looked for from `base`, or from here."""
    named = {first_field(agency): given} if isinstance(given, str) else dict(given or {})
    shape, validator = _compiled(dumps(agency.input))
    fields = schemas.properties_of(shape)
    supplied = _plain(_typed_values(agency, fields, named))
    values: dict[str, Any] = schemas.with_defaults(supplied, shape)
    for name, schema in fields.items():
        value = values.get(name)
        is_blank = value is None or (isinstance(value, str) and not value.strip())
        if is_blank and name in agency.input.get("required", ()):
            if not (twin and schema.get("examples")):
                fix = f"add --input {name}=… {schema.get('description', '')}".strip()
                raise UsageError("bad-input", f"the input '{name}' is missing", fix)
            values[name] = value = schema["examples"][0]
        if schema.get("format") == "folder" and isinstance(value, str):
            start = base if name in supplied else agency.folder
            values[name] = _folder(name, Path(start, os.path.expanduser(value)).absolute())
    if faults := schemas.violations(validator, values):
        fix = f"give values that fit `input` at {agency.at.of('input')}; lists and mappings are JSON"
        fix = next((f"{how}, and {fix}" for fault, how in _HOW.items() if re.search(fault, faults[0])), fix)
        raise UsageError("bad-input", f"the input does not fit: {'; '.join(faults)}", fix)
    return values


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    if is_deeper(values, MAX_DEPTH):
        raise UsageError("too-deep", f"the input is nested over {MAX_DEPTH} deep", "flatten it")
    try:
        size = len(msgspec.json.encode(values))
    except (TypeError, UnicodeEncodeError) as error:
        raise UsageError("bad-input", f"the input is not JSON in UTF-8: {error}") from None
    if size > MAX_INPUT_BYTES:
        cause = f"the input has {size:,} bytes, over the limit of {MAX_INPUT_BYTES:,}"
        raise UsageError("too-large", cause, "put long documents in a folder that a tool searches")
    copy: dict[str, Any] = plain(values)
    return copy


def is_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(is_deeper(part, depth - 1) for part in parts)


def _folder(name: str, path: Path) -> str:
    if not os.path.isdir(path):
        raise UsageError("bad-input", f"the input '{name}' is not a folder: {path}", "check the path")
    return str(path.resolve())
