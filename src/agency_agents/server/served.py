"""An agency in service: its last good definition, and what a caller over HTTP may give it."""

# os.path is several times quicker than pathlib, and every request to start a run comes through here.
# ruff: noqa: PTH116, PTH118
import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agency_agents.definition import code, load, schemas, twins
from agency_agents.definition.agency import Agency
from agency_agents.definition.expressions import FILE
from agency_agents.definition.inputs import typed
from agency_agents.errors import AgencyError, UsageError
from agency_agents.values import Schema

_RETRY_SECONDS = 5
"""An invalid edit may be mended by a file that is not watched, such as one that was missing."""


class Served:
    def __init__(self, agency: Agency, load: Callable[[str], Awaitable[Agency]], say: Callable[[str], None]) -> None:
        self.agency = agency
        self.error: AgencyError | None = None
        """What is wrong with its files now."""
        self._load, self._say = load, say
        self._seen, self._tried = _stamps(agency), 0.0
        self._loading = asyncio.Lock()

    async def current(self) -> Agency:
        async with self._loading:
            stamps = _stamps(self.agency)
            if stamps != self._seen or (self.error and time.monotonic() > self._tried + _RETRY_SECONDS):
                self._seen, self._tried = stamps, time.monotonic()
                await self._reload()
        return self.agency

    async def _reload(self) -> None:
        name = self.agency.name
        try:
            if (edited := await self._load(self.agency.folder)).name != name:
                raise UsageError("renamed", f"it is now named '{edited.name}'", "restart the server to rename it")
        except AgencyError as error:
            if str(error) != str(self.error):
                self._say(f"'{name}' has an invalid edit, so the last good version stays in service:\n{error}")
            self.error = error
        else:
            self.agency, self.error = edited, None
            self._say(f"'{name}' was edited; new runs use the new version")


def _stamps(agency: Agency) -> dict[str, tuple[int, int, int]]:
    """Of each file that the definition is made from."""
    stamps = {}
    for one in agency.tree():
        names = [load.MAIN, code.FILE, twins.FILE, *(path.removeprefix(FILE) for path in one.files)]
        with suppress(OSError):
            names += (f"roles/{name}" for name in os.listdir(os.path.join(one.folder, "roles")))  # noqa: PTH208
        for path in (os.path.join(one.folder, name) for name in names):
            with suppress(OSError):
                found = os.stat(path)
                stamps[path] = (found.st_mtime_ns, found.st_size, found.st_ino)
    return stamps


def fields_of(agency: Agency) -> dict[str, Schema]:
    return schemas.properties_of(schemas.inline(agency.input))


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
