"""From Python objects to the tree that agency.yaml and the role files would give.

A role, a function or an agency becomes its name, and is entered where the loader looks for it.
The loader and the checker do the rest, so every rule for files holds here too.
"""

import datetime
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_origin

from agency_agents.api.parts import Line, Role, Step
from agency_agents.definition import schemas
from agency_agents.definition.code import Blueprint, Code
from agency_agents.definition.fingerprint import fingerprint
from agency_agents.definition.yaml_tree import MAX_DEPTH, Node
from agency_agents.errors import DefinitionError, Problem
from agency_agents.tools import KINDS

_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_TEXT_KEYS = ("with", "value", "pinned")
"""Below these, keys are the user's own data."""


@dataclass(eq=False)
class Written:
    """The keys that an Agency was built with."""

    keys: dict[str, Any]
    line: Line
    folder: Path


def blueprint(written: Written) -> Blueprint:
    """Raises DefinitionError for what has no counterpart in a file."""
    names: dict[str, Any] = {}
    problems: list[Problem] = []
    drafter = _Drafter(written, names, problems, Path(written.line.file).stem if _is_saved(written.line) else "agency")
    if problems:
        raise DefinitionError(problems)
    return drafter.finished(Code(names, fingerprint(names)))


def _is_saved(line: Line) -> bool:
    """A notebook's cell has another file name in every session."""
    return os.path.isfile(line.file)  # noqa: PTH113


def home(line: Line) -> Path:
    """Where the relative paths of an agency that is built on this line start."""
    return Path(line.file).resolve().parent if _is_saved(line) else Path.cwd()


class _Drafter:
    """`names` and `problems` are shared with the agencies within this one."""

    def __init__(self, written: Written, names: dict[str, Any], problems: list[Problem], name: str) -> None:
        self._written, self._names, self._problems = written, names, problems
        self._roles: dict[str, Any] = {}
        self._role_objects: dict[str, Role] = {}
        self._agencies: dict[str, _Drafter] = {}
        self._tools: dict[str, Node] = {}
        self._tool_names: dict[Any, str] = {}
        self._step = ""
        keys, line = {"name": name} | written.keys, written.line
        self._add_tools(keys.pop("tools", None) or (), line)
        for role in keys.pop("roles", None) or ():
            self._node(role, line, "roles")
        root = self._mapping(keys, line, 0)
        self._root = root.with_children(root.children | {"tools": root.with_children(self._tools)})

    def finished(self, code: Code) -> Blueprint:
        inner = {name: drafter.finished(code) for name, drafter in self._agencies.items()}
        return Blueprint(self._written.folder, self._root, self._roles, code, inner)

    def _report(self, line: Line, code: str, cause: str, fix: str) -> None:
        self._problems.append(Problem(*line, code, cause, fix))

    def _node(self, value: Any, line: Line, key: str, depth: int = 0) -> Node:
        if depth > MAX_DEPTH:
            raise DefinitionError(
                [Problem(*line, "too-deep", f"'{key}' is nested over {MAX_DEPTH} deep", "flatten it")]
            )
        if isinstance(value, Step):
            return self._step_node(value, key)
        if isinstance(value, Mapping):
            return self._mapping(value, line, depth, key)
        if isinstance(value, list | tuple):
            parts = [self._node(part, line, key, depth + 1) for part in value]
            return Node([part.value for part in parts], *line, {str(n): part for n, part in enumerate(parts)})
        return Node.of(self._leaf(value, line, key), *line)

    def _mapping(self, keys: Mapping[Any, Any], line: Line, depth: int, under: str = "") -> Node:
        children = {}
        for written, value in keys.items():
            key = written[:-1] if written in ("with_", "assert_") and under not in _TEXT_KEYS else str(written)
            if type(None) in get_args(value) and not key.endswith("?"):  # `str | None` is `string?`
                key += "?"
            children[key] = self._node(value, line, under if under in _TEXT_KEYS else key, depth + 1)
        return Node(None, *line).with_children(children)

    def _leaf(self, value: Any, line: Line, key: str) -> Any:
        if isinstance(value, Enum):
            return value.value
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, os.PathLike | datetime.timedelta):
            return value.total_seconds() if isinstance(value, datetime.timedelta) else os.fspath(value)
        if key not in _TEXT_KEYS and (named := self._named(value, line, key)):
            return named
        cause = f"'{key}' cannot hold a {type(value).__name__}"
        self._report(line, "wrong-type", cause, "give text, a number, a list or a dict")
        return None

    def _named(self, value: Any, line: Line, key: str) -> Any:
        if isinstance(value, Role):
            return self._role(value)
        if hasattr(value, "source") and hasattr(value, "run_async"):
            return self._agency(value.source)
        if isinstance(value, type) or get_origin(value) or value is Any:
            return self._type(value, line, key)
        if not callable(value):
            return None
        if key in ("checks", "call"):
            return {"call": self._function(value)} if key == "checks" else self._function(value)
        return self._function(value) if key == "use" else self._tool(value, line)

    def _step_node(self, step: Step, name: str) -> Node:
        self._step, by = name, step.by
        key = "role" if isinstance(by, Role | str) else "tool" if callable(by) else "agency"
        if by is not None and key in step.keys:
            self._report(step.line, "duplicate-key", f"the step is given '{key}' twice", "keep one")
        return self._mapping(({} if by is None else {key: by}) | dict(step.keys), step.line, 0)

    def _role(self, role: Role) -> str:
        if not (isinstance(role.id, str) and isinstance(role.instructions, str) and re.fullmatch(r"[\w.-]+", role.id)):
            fix = 'give an id of letters, digits, _ and -, and then the instructions: Role("writer", "Write…")'
            self._report(role.line, "bad-name", f"a role cannot have the id {role.id!r:.60}", fix)
        elif (other := self._role_objects.setdefault(role.id, role)) is not role:
            cause = f"another role has the id '{role.id}', at {other.line.file}:{other.line.number}"
            self._report(role.line, "duplicate-key", cause, "rename one of them")
        elif role.id not in self._roles:
            self._roles[role.id] = role.file  # first, since it may delegate to itself
            self._roles[role.id] = role.file or (self._front_matter(role), role.instructions)
        return str(role.id)

    def _front_matter(self, role: Role) -> Node:
        keys: dict[str, Any] = dict(role.keys)
        for key in ("output", "output_schema"):
            if hasattr(keys.get(key), "model_json_schema") and not (key == "output" and "output_schema" in keys):
                keys["output_schema"] = self._function(keys.pop(key))  # so that its validators run
        if keys.get("output") is str:
            del keys["output"]
        return self._mapping(keys, role.line, 0)

    def _agency(self, source: Written | Path) -> str:
        if isinstance(source, Path):
            return str(source)
        self._agencies[self._step] = _Drafter(source, self._names, self._problems, self._step)
        return self._step

    def _type(self, kind: Any, line: Line, key: str) -> Any:
        """The plain ones are named, so that a program without pydantic models need not import pydantic."""
        if kind is Any or (isinstance(kind, type) and kind in _TYPE_NAMES):
            return _TYPE_NAMES.get(kind, "any")
        if get_origin(kind) is list:
            return [self._type(get_args(kind)[0], line, key)]
        import pydantic

        try:
            return schemas.inline(pydantic.TypeAdapter(kind).json_schema())
        except pydantic.PydanticUserError as error:
            cause = f"the type of '{key}' gives no schema: {str(error).splitlines()[0]}"
            self._report(line, "bad-schema", cause, "use JSON types, dataclasses or pydantic models")
        return "any"

    def _function(self, function: Any) -> str:
        """Its name among the functions. Two that share a name, as lambdas do, are numbered."""
        stem = re.sub(r"\W", "", getattr(function, "__name__", "") or type(function).__name__)
        name, number = stem, 1
        while name in KINDS or self._names.setdefault(name, function) != function:
            number += 1
            name = f"{stem}_{number}"
        return name

    def _tool(self, function: Any, line: Line) -> str:
        use = self._function(function)
        if use not in self._tool_names:
            own = getattr(function, "__name__", "")
            self._add_tool(own if own in KINDS and own not in self._tools else use, {"use": function}, line)
        return self._tool_names[use]

    def _add_tools(self, tools: Any, line: Line) -> None:
        if isinstance(tools, Mapping):
            for name, keys in tools.items():
                self._add_tool(name, keys if isinstance(keys, Mapping) else {"use": keys}, line)
        elif isinstance(tools, list | tuple) and all(map(callable, tools)):
            for function in tools:
                self._tool(function, line)
        else:
            self._report(line, "wrong-type", "'tools' is neither a dict nor a list of functions", "give one of them")

    def _add_tool(self, name: str, keys: Mapping[str, Any], line: Line) -> None:
        if name in self._tools:
            self._report(line, "duplicate-key", f"two tools are named '{name}'", "rename one of them")
        if callable(function := keys.get("use")):
            self._tool_names.setdefault(self._function(function), name)
            if keys.keys() == {"use"} and (code := getattr(function, "__code__", None)):
                line = Line(code.co_filename, code.co_firstlineno)
            keys = {**getattr(function, "tool_settings", {}), **keys}
        self._tools[name] = Node(None, *line)  # first, since its fallback may lead back to it
        self._tools[name] = self._mapping(keys, line, 0)


def as_input(given: Any) -> Any:
    """Text as it is. Otherwise a dict, a pydantic model or a dataclass, as JSON values."""
    if given is None or isinstance(given, str | int | float):
        return given
    if isinstance(given, Mapping):
        return {key: as_input(value) for key, value in given.items()}
    if isinstance(given, list | tuple):
        return list(map(as_input, given))
    if hasattr(given, "model_dump") or is_dataclass(given):
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(given)
    return os.fspath(given) if isinstance(given, os.PathLike) else given
