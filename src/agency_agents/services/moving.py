"""A run as a worker sees it, when the worker's copy of the agency lies at another path."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agency_agents.core import events as ev
from agency_agents.definition import schemas
from agency_agents.definition.agency import Agency, ModelSpec

_Moves = list[tuple[str, str]]


def moved(start: ev.RunStarted, here: Agency) -> ev.RunStarted:
    """The definition stays the one that the run pinned. Only paths within its folders change."""
    pinned = msgspec.convert(start.agency.value, Agency)
    moves = sorted(_moves(pinned, here), key=lambda move: -len(move[0]))
    fields = schemas.properties_of(schemas.inline(pinned.input))
    given = {
        name: _path(value, moves) if isinstance(value, str) and fields[name].get("format") == "folder" else value
        for name, value in start.input.value.items()
    }
    return replace(start, agency=ev.Payload(_agency(pinned, moves)), input=ev.Payload(given))


def _moves(pinned: Agency, here: Agency) -> Iterator[tuple[str, str]]:
    yield pinned.folder, here.folder
    for written in pinned.agencies.keys() & here.agencies.keys():
        yield from _moves(pinned.agencies[written], here.agencies[written])


def _agency(agency: Agency, moves: _Moves) -> Agency:
    def model(spec: ModelSpec) -> ModelSpec:
        kind, _, name = spec.use.partition(":")
        return replace(spec, use=f"local:{_path(name, moves)}") if kind == "local" else spec

    return replace(
        agency,
        folder=_path(agency.folder, moves),
        models={tier: tuple(map(model, chain)) for tier, chain in agency.models.items()},
        agencies={written: _agency(inner, moves) for written, inner in agency.agencies.items()},
    )


def _path(path: str, moves: _Moves) -> str:
    """It may have been written on another kind of system."""
    for old, new in moves:
        if path.startswith(old) and (rest := path.removeprefix(old).replace("\\", "/"))[:1] in ("", "/"):
            return path if old == new else str(Path(new, rest.lstrip("/")))
    return path
