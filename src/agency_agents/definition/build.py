"""From a YAML tree to the frozen classes, collecting every mistake on the way."""

import types
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from agency_agents.definition import notation, shorthand
from agency_agents.definition.agency import Decider, Defined, Tool
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import Problem, suggest

D = TypeVar("D", bound=Defined)

_HABITS = {
    "needs": "reads", "depends_on": "reads", "context": "reads", "inputs": "input", "if": "when",
    "condition": "when", "for_each": "each", "foreach": "each", "matrix": "each", "loop": "repeat",
    "agent": "role", "uses": "use", "args": "with", "steps": "flow", "jobs": "flow",
    "tasks": "flow", "outputs": "output", "expected_output": "acceptance", "prompt": "goal",
    "llm": "model", "api_key": "api_key_env", "max_tokens": "tokens", "timeout": "time",
}  # fmt: skip
_WORDS = {
    "`str`": "text", "`int`": "a whole number", "`float`": "a number", "`bool`": "true or false",
    "`array`": "a list", "`object`": "a mapping", "`null`": "nothing", "Expected": "expected",
}  # fmt: skip


class _Unusable(Exception):
    """The value cannot be built. Its problem is already on the list."""


def build(
    cls: type[D], node: Node, problems: list[Problem], also: type[Defined] = Defined, **derived: Any
) -> D | None:
    """An instance with as much as is right. None where a required key is wrong or missing.

    `also` has further keys that could have been meant here.
    """
    if not isinstance(node.value, dict) or (cls.shorthand and node.value is None):
        if node.value is not None and not cls.shorthand:
            fix = f"write `key: value` pairs (keys: {', '.join(keys_of(cls))})"
            problems.append(
                node.problem("wrong-type", f"expected a mapping, got {node.value!r:.60}", fix)
            )
            return None
        node = node.with_children({} if node.value is None else {cls.shorthand: node})
    known, values = keys_of(cls), dict(derived)
    for key, child in node.children.items():
        if key in known:
            _fill(values, known[key], child, problems)
        elif cls is Tool:  # its kind checks the rest
            values.setdefault("options", {})[key] = child.value
        else:
            problems.append(unknown_key(key, child, known | keys_of(also)))
    missing = [key for key, info in known.items() if info.required and info.name not in values]
    for key in set(missing) - node.children.keys():
        problems.append(node.problem("missing-key", f"'{key}' is missing here", f"add `{key}: …`"))
    return None if missing else cls(at=node.place(), **values)


def _fill(values: dict[str, Any], info: FieldInfo, node: Node, problems: list[Problem]) -> None:
    if node.value is None and not info.required:  # `tools:` with nothing after it
        return
    try:
        values[info.name] = _convert(info.type, node, info.encode_name, problems)
    except _Unusable:
        return


@cache
def keys_of(cls: type[Defined]) -> dict[str, FieldInfo]:
    hidden = ("at", *cls.derived)
    return {f.encode_name: f for f in msgspec.structs.fields(cls) if f.name not in hidden}


def unknown_key(key: str, node: Node, known: Any) -> Problem:
    ours = _HABITS.get(key)
    fix = f"write '{ours}' instead" if ours in known else suggest(key, known, "keys here")
    if "：" in key:
        fix = "use the ASCII colon, followed by a space"
    return node.problem("unknown-key", f"there is no key '{key}' here", fix)


def _convert(kind: Any, node: Node, key: str, problems: list[Problem]) -> Any:
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType) and len(args) == 2 and type(None) in args:
        return _convert(args[0], node, key, problems)
    if origin is Annotated and isinstance(args[1], str):
        return _notated(args[1], node, key, problems)
    if origin is tuple:  # a single value stands for a list of one
        parts = node.children.values() if isinstance(node.value, list) else [node]
        return tuple(_each(args[0], dict(enumerate(parts)), key, problems).values())
    if origin is dict and args[1] is not Any and isinstance(node.value, dict):
        return _each(args[1], node.children, key, problems)
    if isinstance(kind, type) and issubclass(kind, Defined):
        if (built := build(kind, node, problems)) is None:
            raise _Unusable
        return built
    return _scalar(kind, node, key, problems)


def _each(kind: Any, nodes: dict[Any, Node], key: str, problems: list[Problem]) -> dict[Any, Any]:
    built = {}
    for name, node in nodes.items():
        try:
            built[name] = _convert(kind, node, key, problems)
        except _Unusable:
            continue
    return built


def _scalar(kind: Any, node: Node, key: str, problems: list[Problem]) -> Any:
    if kind is str and isinstance(node.value, int | float):  # `when: false`, `name: 2027`
        return str(node.value).lower()
    try:
        return msgspec.convert(node.value, kind)
    except msgspec.ValidationError as error:
        cause = str(error)
    for python, words in _WORDS.items():
        cause = cause.replace(python, words)
    fix = "correct the value"
    if get_origin(kind) is Literal:
        cause = f"'{node.value}' is not allowed"
        fix = suggest(str(node.value), get_args(kind), "values")
    elif kind is str and isinstance(node.value, dict):
        fix = "put the text in quotes: with ': ' in it, YAML reads it as a mapping"
    problems.append(node.problem("wrong-type", f"'{key}': {cause}", fix))
    raise _Unusable


def _notated(name: str, node: Node, key: str, problems: list[Problem]) -> Any:
    if name == "deciders":
        return () if node.value == "none" else _convert(tuple[Decider, ...], node, key, problems)
    if name == "names":
        if isinstance(node.value, str):
            return tuple(part.strip() for part in node.value.split(",") if part.strip())
        return _convert(tuple[str, ...], node, key, problems)
    if name in ("fields", "shape"):
        return getattr(shorthand, name)(node, problems)
    parse: Callable[[Any], Any] = getattr(notation, name)
    try:
        return parse(node.value)
    except ValueError as error:
        cause, _, fix = str(error).rpartition("; ")
        problems.append(node.problem("wrong-type", f"'{key}': {cause}", fix))
        raise _Unusable from None
