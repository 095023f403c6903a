"""From Python objects to the tree that agency.yaml and the role files would give.

A role, a function or an agency becomes its name, and is entered where the loader looks for it.
The loader and the checker do the rest, so every rule for files holds here too.
"""

import datetime
import math
import os
import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_origin

from msgspec import Struct

from agency_agents.api.parts import Line, Role, Step
from agency_agents.definition import schemas
from agency_agents.definition.code import Blueprint, Code
from agency_agents.definition.fingerprint import fingerprint
from agency_agents.definition.shorthand import Whole
from agency_agents.definition.yaml_tree import MAX_DEPTH, Node
from agency_agents.errors import DefinitionError, Problem
from agency_agents.tools import KINDS

_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_DATA_KEYS = ("with", "value", "pinned")
_SCHEMA_KEYS = ("input", "output", "input_schema", "output_schema")
"""Below either kind, the keys are the user's own names."""
_EXPRESSION_KEYS = ("when", "each", "until", "assert")


class Written(Struct):
    """The keys that an Agency was built with."""

    keys: dict[str, Any]
    line: Line
    folder: Path


def blueprint(written: Written) -> Blueprint:
    """Raises DefinitionError for what has no counterpart in a file."""
    names: dict[str, Any] = {}
    problems: list[Problem] = []
    name = Path(written.line.file).stem if _is_saved(written.line) else "agency"
    translator = _Translator(written, names, problems, name)
    if problems:
        raise DefinitionError(problems)
    return translator.finished(Code(names, fingerprint(names)))


def _is_saved(line: Line) -> bool:
    """A notebook's cell has another file name in every session."""
    return os.path.isfile(line.file)  # noqa: PTH113


def home(line: Line) -> Path:
    """Where the relative paths of an agency that is built on this line start."""
    return Path(line.file).resolve().parent if _is_saved(line) else Path.cwd()


def _is_type(value: Any) -> bool:
    return isinstance(value, type) or get_origin(value) is not None or value is Any


class _Translator:
    """`names` and `problems` are shared with the agencies within this one."""

    def __init__(self, written: Written, names: dict[str, Any], problems: list[Problem], name: str) -> None:
        self._written, self._names, self._problems = written, names, problems
        self._roles: dict[str, Any] = {}
        self._role_objects: dict[str, Role] = {}
        self._agencies: dict[str, _Translator] = {}
        self._tools: dict[str, Node] = {}
        self._tool_names: dict[Any, str] = {}
        keys, line = {"name": name} | written.keys, written.line
        self._add_tools(keys.pop("tools", None) or (), line)
        self._node(keys.pop("roles", None), line, "roles")
        root = self._mapping(keys, line, 0)
        self._root = root.with_children(root.children | {"tools": root.with_children(self._tools)})

    def finished(self, code: Code) -> Blueprint:
        inner = {name: translator.finished(code) for name, translator in self._agencies.items()}
        return Blueprint(self._written.folder, self._root, self._roles, code, inner)

    def _report(self, line: Line, code: str, cause: str, fix: str) -> None:
        self._problems.append(Problem(*line, code, cause, fix))

    def _node(self, value: Any, line: Line, key: str, depth: int = 0) -> Node:
        if depth > MAX_DEPTH:
            raise DefinitionError(
                [Problem(*line, "too-deep", f"'{key}' is nested over {MAX_DEPTH} deep", "flatten it")]
            )
        if isinstance(value, Mapping):
            return self._mapping(value, line, depth, key)
        if isinstance(value, list | tuple):
            parts = [self._node(part, line, key, depth + 1) for part in value]
            return Node([part.value for part in parts], *line, {str(n): part for n, part in enumerate(parts)})
        return Node.of(self._leaf(value, line, key), *line)

    def _mapping(self, keys: Mapping[Any, Any], line: Line, depth: int, under: str = "") -> Node:
        children, is_users = {}, under in (*_DATA_KEYS, *_SCHEMA_KEYS)
        for written, value in keys.items():
            key = written[:-1] if written in ("with_", "assert_") and not is_users else str(written)
            if under in _SCHEMA_KEYS and type(None) in get_args(value) and not key.endswith("?"):
                key += "?"  # `str | None` is `string?`
            if under == "flow" and isinstance(value, Step | Mapping):
                children[key] = self._step(key, value, line)
            else:
                children[key] = self._node(value, line, under if is_users else key, depth + 1)
        return Node(None, *line).with_children(children)

    def _leaf(self, value: Any, line: Line, key: str) -> Any:
        if isinstance(value, Enum):
            return value.value
        if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, os.PathLike | datetime.timedelta):
            return value.total_seconds() if isinstance(value, datetime.timedelta) else os.fspath(value)
        if key in _EXPRESSION_KEYS:
            fix = """write an expression as text, such as "score > 3"; a function can be a step that it names"""
        elif key not in _DATA_KEYS and (named := self._named(value, line, key)) is not None:
            return named
        elif isinstance(value, Step):
            fix = "give the flow as a dict of steps by name, and elsewhere write that name"
        else:
            fix = "give text, a finite number, a list or a dict"
        self._report(line, "wrong-type", f"'{key}' cannot hold this {type(value).__name__}", fix)
        return None

    def _named(self, value: Any, line: Line, key: str) -> Any:
        if isinstance(value, Role):
            return self._role(value)
        if _is_type(value):
            return self._type(value, line, key)
        if not callable(value):
            return None
        if key in ("checks", "call"):
            return {"call": self._function(value)} if key == "checks" else self._function(value)
        return self._function(value) if key == "use" else self._tool(value, line)

    def _step(self, name: str, step: Step | Mapping[str, Any], line: Line) -> Node:
        by, keys, line = (step.by, dict(step.keys), step.line) if isinstance(step, Step) else (None, dict(step), line)
        key = "role" if isinstance(by, Role | str) else "tool" if callable(by) else "agency"
        if by is not None and keys.setdefault(key, by) is not by:
            self._report(line, "duplicate-key", f"the step is given '{key}' twice", "keep one")
        source = getattr(keys.get("agency"), "source", None)
        if isinstance(source, Written):
            self._agencies[name] = _Translator(source, self._names, self._problems, name)
            keys["agency"] = name
        elif source:
            keys["agency"] = source
        return self._mapping(keys, line, 0)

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
        if keys.get("output") is str:
            del keys["output"]
        if _is_type(keys.get("output")) and "output_schema" not in keys:
            keys["output_schema"] = keys.pop("output")
        if hasattr(kind := keys.get("output_schema"), "model_json_schema"):
            keys["output_schema"] = self._function(kind)  # so that its validators run
        elif _is_type(kind) and isinstance(named := self._type(kind, role.line, "output"), str):
            keys["output_schema"] = {"type": named}  # a bare name would be taken for a model's
        return self._mapping(keys, role.line, 0)

    def _type(self, kind: Any, line: Line, key: str) -> Any:
        """The plain ones are named, so that a program without pydantic models need not import pydantic."""
        if kind is Any or (isinstance(kind, type) and kind in _TYPE_NAMES):
            return _TYPE_NAMES.get(kind, "any")
        if get_origin(kind) is list and get_args(kind):
            return [self._type(get_args(kind)[0], line, key)]
        import pydantic

        try:
            return Whole(schemas.inline(pydantic.TypeAdapter(kind).json_schema()))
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
