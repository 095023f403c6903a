"""The folders that a caller over HTTP may name: those under their field's `root`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agency_agents.definition import schemas
from agency_agents.definition.agency import Agency
from agency_agents.definition.inputs import typed
from agency_agents.errors import UsageError
from agency_agents.services.served import fields_of
from agency_agents.values import Schema


def confined(agency: Agency, given: Mapping[str, Any]) -> dict[str, Any]:
    """The input, with each folder found under its field's `root`."""
    fields = fields_of(agency)
    return {name: _confined(agency, name, value, fields.get(name, {})) for name, value in given.items()}


def _confined(agency: Agency, name: str, value: Any, schema: Schema) -> Any:
    if not _has_folder(schema):
        return value
    if isinstance(value, str) and value.strip():
        if folder := next((one for one in schemas.branches(schema) if one.get("format") == "folder"), None):
            return _under_root(agency, name, value, folder.get("root"))
        value = typed(value, schema)
    if isinstance(value, list):
        return [_confined(agency, name, part, schemas.items_of(schema)) for part in value]
    if isinstance(value, dict):
        fields = schemas.properties_of(schema)
        return {key: _confined(agency, name, part, fields.get(key, {})) for key, part in value.items()}
    return value


def _has_folder(schema: Any) -> bool:
    if isinstance(schema, dict):
        return schema.get("format") == "folder" or any(map(_has_folder, schema.values()))
    return isinstance(schema, list) and any(map(_has_folder, schema))


def _under_root(agency: Agency, name: str, given: str, root: str | None) -> str:
    if root is None:
        fix = f"leave it out, or give the field a `root` at {agency.at.of('input')}"
        raise UsageError("outside-root", f"the folder '{name}' cannot be set over HTTP", fix)
    top = Path(agency.folder, Path(root).expanduser()).resolve()
    with suppress(OSError, ValueError, RuntimeError):
        if (path := (top / given).resolve()).is_relative_to(top) and path.is_dir():
            return str(path)
    # One message, so that a caller cannot learn what exists elsewhere.
    raise UsageError("outside-root", f"the input '{name}' is not a folder under its root", f"name one in {root}")
