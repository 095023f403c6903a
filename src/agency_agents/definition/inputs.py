"""A run's input: defaults filled in, text turned into its field's type, and all of it checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from agency_agents.definition import schemas
from agency_agents.definition.agency import Agency
from agency_agents.definition.yaml_tree import read_text
from agency_agents.errors import UsageError, suggest
from agency_agents.values import Schema, plain

MAX_INPUT_BYTES = 10_000_000


def typed(text: str, schema: Schema) -> Any:
    """What someone meant by typing `text` for a field: itself for a string, otherwise JSON."""
    if "string" in schemas.types_of(schema):
        return text
    words = {"yes": True, "true": True, "no": False, "false": False}
    if schemas.types_of(schema) == {"boolean"} and text.strip().lower() in words:
        return words[text.strip().lower()]
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text  # the schema then says what was expected


def first_field(agency: Agency) -> str:
    for name in schemas.properties_of(agency.input):
        return name
    raise UsageError("bad-input", f"'{agency.name}' takes no input", "leave the text out")


def read_input(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(read_text(path, str(path), MAX_INPUT_BYTES), type=dict[str, Any])
    except msgspec.DecodeError as error:
        fix = 'write one JSON object, such as {"request": "…"}'
        raise UsageError("bad-input", f"{path}: {error}", fix) from None


def prepare_input(agency: Agency, given: str | Mapping[str, Any] | None) -> dict[str, Any]:
    """Text fills the first field."""
    fields = schemas.properties_of(agency.input)
    values = _plain({first_field(agency): given} if isinstance(given, str) else dict(given or {}))
    for name, value in values.items():
        if name not in fields:
            cause = f"'{agency.name}' has no input '{name}'"
            raise UsageError("bad-input", cause, suggest(name, fields, "inputs"))
        if isinstance(value, str):
            values[name] = typed(value, fields[name])
    for name, schema in fields.items():
        base = Path.cwd() if name in values else Path(agency.folder)
        if "default" in schema:
            values.setdefault(name, schema["default"])
        if values.get(name) in (None, "") and name in agency.input["required"]:
            raise UsageError("bad-input", f"the input '{name}' is missing", f"add --input {name}=…")
        if schema.get("format") == "folder" and isinstance(values.get(name), str):
            values[name] = _folder(name, base / Path(values[name]).expanduser())
    if faults := schemas.violations(schemas.validator(agency.input), values):
        fix = (
            f"give values that fit `input` at {agency.at.of('input')}; lists and mappings are JSON"
        )
        raise UsageError("bad-input", f"the input does not fit: {'; '.join(faults)}", fix)
    return values


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    try:
        size = len(msgspec.json.encode(values))
    except (TypeError, UnicodeEncodeError) as error:
        raise UsageError("bad-input", f"the input is not JSON in UTF-8: {error}") from None
    if size > MAX_INPUT_BYTES:
        cause = f"the input has {size:,} bytes, over the limit of {MAX_INPUT_BYTES:,}"
        raise UsageError("too-large", cause, "put long documents in a folder that a tool searches")
    copy: dict[str, Any] = plain(values)
    return copy


def _folder(name: str, path: Path) -> str:
    if not path.is_dir():
        raise UsageError(
            "bad-input", f"the input '{name}' is not a folder: {path}", "check the path"
        )
    return str(path.resolve())
