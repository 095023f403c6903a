"""An agency in a server or a worker: its last good definition, and how the runs that it starts there begin."""

# os.path is several times quicker than pathlib, and every request to start a run comes through here.
# ruff: noqa: PTH111, PTH116, PTH118
import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agency_agents.definition import code, load, schemas, twins
from agency_agents.definition.agency import Agency
from agency_agents.definition.expressions import FILE
from agency_agents.definition.inputs import prepare_input
from agency_agents.errors import AgencyError, UsageError, suggest
from agency_agents.values import Schema, digest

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
                raise UsageError("renamed", f"it is now named '{edited.name}'", "restart this process to rename it")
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


@dataclass(frozen=True, kw_only=True)
class Mode:
    twin: bool = False
    shadow: bool = False
    input: Mapping[str, Any] = field(default_factory=dict)
    """For every run of an agency that has such a field."""

    def name_for(self, kind: str, agency: Agency, *identity: Any) -> str:
        """A run's unique name. A rehearsal on twins or in shadow never uses up a real run's."""
        return f"{kind}-{digest([agency.name, self.twin, self.shadow, *identity], 32)}"

    def shared_input(self, agency: Agency) -> dict[str, Any]:
        return {name: value for name, value in self.input.items() if name in fields_of(agency)}

    def scheduled_input(self, agency: Agency) -> dict[str, Any]:
        """Its folders are looked for from the agency's."""
        assert agency.schedule
        fields = fields_of(agency)
        return {
            name: os.path.join(agency.folder, os.path.expanduser(value))
            if isinstance(value, str) and fields[name].get("format") == "folder"
            else value
            for name, value in agency.schedule.input.items()
        } | self.shared_input(agency)

    def check_schedule(self, agency: Agency) -> None:
        if schedule := agency.schedule:
            try:
                prepare_input(agency, self.scheduled_input(agency), twin=self.twin)
            except UsageError as error:
                cause = f"{schedule.at.of('input')}: the schedule of '{agency.name}' cannot start a run: {error.cause}"
                raise UsageError(error.code, cause, f"set it in the schedule's `input`, or {error.fix}") from None

    def check_input(self, agencies: Mapping[str, Served]) -> None:
        fields = [name for served in agencies.values() for name in fields_of(served.agency)]
        for name in self.input.keys() - fields:
            raise UsageError("bad-input", f"no agency here has an input '{name}'", suggest(name, fields, "inputs"))


async def add(
    agencies: dict[str, Served], source: str, load: Callable[[str], Awaitable[Agency]], say: Callable[[str], None]
) -> None:
    agency = await load(source)
    if other := agencies.get(agency.name):
        cause = f"{other.agency.folder} and {agency.folder} are both named '{agency.name}'"
        raise UsageError("name-taken", cause, "give one another `name` in its agency.yaml")
    agencies[agency.name] = Served(agency, load, say)
