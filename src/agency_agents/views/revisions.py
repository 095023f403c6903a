"""Each revision as a diff, beside the change that asked for it."""

import difflib
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from agency_agents.core import edits
from agency_agents.core.sources import Source
from agency_agents.core.state import RunState
from agency_agents.values import as_text, join_path, leaves, split_path
from agency_agents.views.history import ids_named


class Revision(Struct, frozen=True):
    """Of one place in an output, or a person's edit of a proposal."""

    at: float
    task: str
    key: str
    by: str
    where: str
    asked: list[str]
    before: Any
    after: Any
    diff: list[str]
    """Lines that begin with `-`, `+` or a space."""


def revisions(state: RunState, name: str | None = None) -> list[Revision]:
    ids = ids_named(state, name)
    return sorted((r for r in (*_by_roles(state), *_by_people(state)) if r.task in ids), key=lambda r: r.at)


def _by_roles(state: RunState) -> Iterator[Revision]:
    for made in (d for d in state.decisions.values() if d.kind == "revision"):
        key, by = made.key.removesuffix("/revision"), made.data["by"]
        for place, (before, after) in made.data["places"].items():
            asked = [change["fix"] for change in made.data["changes"] if _within(change["where"], place)]
            yield Revision(made.at, made.task, key, by, place, asked, before, after, diff(before, after))


def _within(where: str, place: str) -> bool:
    outer = () if place == edits.WHOLE else split_path(place)
    return split_path(where.removeprefix("$"))[: len(outer)] == outer


def _by_people(state: RunState) -> Iterator[Revision]:
    for id, answer in state.answers.items():
        question, after = state.questions[id], answer.value
        before = question.proposal
        edited = isinstance(before, dict | list) and isinstance(after, dict | list) and before != after
        if edited and answer.choice == question.choices[0]:
            asked, lines = ["an edit by hand"], diff(before, after)
            yield Revision(answer.at, question.task, id, answer.by, edits.WHOLE, asked, before, after, lines)


def diff(before: Any, after: Any) -> list[str]:
    """A sentence to a line, so that one changed word does not mark a whole paragraph."""
    lines = list(difflib.unified_diff(_lines(before), _lines(after), n=1, lineterm=""))[3:]
    return ["  …" if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]


def _lines(value: Any) -> list[str]:
    return [
        f"{join_path(path)}: {line}" if path else line
        for path, leaf in leaves(value)
        if path or leaf is not None
        for sentence in Source("", "", as_text(leaf)).sentences or [""]
        for line in sentence.split("\n")
    ]
