"""From a YAML tree to the frozen classes, collecting every mistake on the way."""

import re
import types
from collections.abc import Collection
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from agency_agents.definition import notation, shorthand
from agency_agents.definition.agency import Decider, Defined, Step, Tool, Words
from agency_agents.definition.yaml_tree import Node, punctuation_fix
from agency_agents.errors import Problem, nearest, suggest

D = TypeVar("D", bound=Defined)

_HABITS = {
    "needs": "reads", "depends_on": "reads", "context": "reads", "inputs": "input", "if": "when",
    "condition": "when", "for_each": "each", "foreach": "each", "matrix": "each", "loop": "repeat",
    "agent": "role", "uses": "use", "args": "with", "steps": "flow", "jobs": "flow",
    "tasks": "flow", "outputs": "output", "expected_output": "acceptance", "prompt": "goal",
    "llm": "model", "api_key": "api_key_env", "max_tokens": "tokens", "timeout": "time",
    "max": "at_most", "max_iterations": "at_most", "max_turns": "turns", "max_iter": "turns",
    "max_cost": "cost_usd", "allowed_tools": "tools", "allowed-tools": "tools",
    "prohibitions": "never", "description": "goal", "reviewer": "review", "on_error": "on_failure",
    "tz": "timezone", "distil": "distill", "path": "folder", "root": "folder", "argv": "command", "cmd": "command",
}  # fmt: skip
_FORMS = {
    "flow": "write each step under its name, as in `draft: {role: writer}`",
    "tools": "write each tool under its name, as in `library: {use: knowledge.search}`",
    "models": "write each model under a tier, as in `default: ollama:qwen2.5:7b`",
    "with": "write each argument under its name, as in `with: {query: …}`",
    "output": "write an expression, or a mapping of them, as in `{article: draft}`",
    "each": "name a list, as in `brief.gaps`, or quote one: `\"['a', 'b']\"`",
    "keeps": "write a list of words, a path, or {pattern: '…'}",
    "forbids": "write a list of words, a path, or {pattern: '…'}",
}
_WORDS = {
    "str": "text", "int": "a whole number", "float": "a number", "bool": "true or false",
    "array": "a list", "object": "a mapping", "null": "nothing",
}  # fmt: skip


class _Unusable(Exception):
    """The value cannot be built. Its problem is already on the list."""


def build(cls: type[D], node: Node, problems: list[Problem], also: type[Defined] = Defined, **derived: Any) -> D | None:
    """An instance with as much as is right. None where a required key is wrong or missing.

    `also` has further keys that could have been meant here.
    """
    if not isinstance(node.value, dict):
        if node.value is not None and not cls.shorthand:
            cause = f"expected a mapping, got {node.value!r:.60}"
            fix = f"write `key: value` pairs (keys: {', '.join(keys_of(cls))})"
            problems.append(node.problem("wrong-type", cause, punctuation_fix(cause) or fix))
            return None
        node = node.with_children({} if node.value is None else {cls.shorthand: node})
    known, values = keys_of(cls), dict(derived)
    unread = [key for written in node.children for key in _fill(cls, also, node, written, values, problems)]
    missing = [key for key, info in known.items() if info.required and info.name not in values]
    for key in set(missing) - set(unread):
        problems.append(node.problem("missing-key", f"'{key}' is missing here", f"add `{key}: …`"))
    return None if missing else cls(at=node.place(tuple(unread)), **values)


def _fill(
    cls: type[Defined], also: type[Defined], holder: Node, key: str, values: dict[str, Any], problems: list[Problem]
) -> list[str]:
    """Puts one key's value in `values`. Returns the keys that could not be read."""
    known, node = keys_of(cls), holder.children[key]
    if key not in known and cls is Tool:  # its kind checks the rest
        values.setdefault("options", {})[key] = node.value
        return []
    if key not in known:
        problems.append(unknown_key(key, node, known | keys_of(also)))
        meant = _meant(key, known)
        return [key, meant] if meant else [key]
    try:
        if node.value is not None or known[key].required:  # `tools:` with nothing after it
            values[known[key].name] = _convert(known[key].type, node, key, problems)
    except _Unusable:
        return [key]
    return []


def _meant(key: str, known: Collection[str]) -> str | None:
    if (habit := _HABITS.get(key)) in known:
        return habit
    return nearest(key.lower().partition("：")[0], known)


@cache
def keys_of(cls: type[Defined]) -> dict[str, FieldInfo]:
    hidden = ("at", *cls.derived)
    return {f.encode_name: f for f in msgspec.structs.fields(cls) if f.name not in hidden}


def unknown_key(key: str, node: Node, known: Collection[str]) -> Problem:
    ours = _HABITS.get(key)
    fix = f"write '{ours}' instead" if ours in known else suggest(key, known, "keys here")
    if re.search(r"\w:\S", key):
        fix = "put a space after the colon"
    elif node.value is None and key not in _HABITS and not nearest(key, known):
        fix = f"if it is part of the text before the comma, put that text in quotes; or {fix}"
    return node.problem("unknown-key", f"there is no key '{key}' here", punctuation_fix(key) or fix)


def _convert(kind: Any, node: Node, key: str, problems: list[Problem]) -> Any:
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType) and len(args) == 2 and type(None) in args:
        return _convert(args[0], node, key, problems)
    if origin is Annotated and isinstance(args[1], str):
        return _notated(args[1], node, key, problems)
    if origin is tuple:  # a single value stands for a list of one
        parts = node.children if isinstance(node.value, list) else {"0": node}
        return tuple(_each(args[0], parts, key, problems).values())
    if origin is dict and args[1] is not Any and isinstance(node.value, dict):
        return _each(args[1], node.children, key, problems)
    if isinstance(kind, type) and issubclass(kind, Defined):
        if (built := build(kind, node, problems)) is None:
            raise _Unusable
        return built
    return _scalar(kind, node, key, problems)


def _each(kind: Any, nodes: dict[str, Node], key: str, problems: list[Problem]) -> dict[str, Any]:
    built = {}
    for name, node in nodes.items():
        try:
            built[name] = _convert(kind, node, key, problems)
        except _Unusable:
            if kind is Step:  # others may read it
                built[name] = Step(at=node.place(tuple(keys_of(Step))))
    if nodes and not built:
        raise _Unusable
    return built


def _scalar(kind: Any, node: Node, key: str, problems: list[Problem]) -> Any:
    value = node.value
    if kind is str and isinstance(value, int | float):  # `when: false`, `name: 2027`
        return node.written or str(value).lower()
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        cause = re.sub(r"`([a-z |]+)`", _in_words, str(error).partition(" - at ")[0])
    if get_origin(kind) is Literal:
        cause, fix = f"'{value}' is not allowed", suggest(str(value), get_args(kind), "values")
    elif kind is str and isinstance(value, dict):
        fix = "put the text in quotes: with ': ' in it, YAML reads it as a mapping"
    elif "number" in cause.partition(",")[0]:
        fix = "write a plain number, such as 2 or 100000, with no quotes, unit or separator"
    else:
        fix = _FORMS.get(key, f"write {cause.partition(',')[0].removeprefix('Expected ')}")
    problems.append(node.problem("wrong-type", f"'{key}': {cause[0].lower()}{cause[1:]}", fix))
    raise _Unusable


def _in_words(types: re.Match[str]) -> str:
    names = types[1].removesuffix(" | null").split(" | ")
    return " or ".join(_WORDS.get(name, name) for name in names)


def _notated(name: str, node: Node, key: str, problems: list[Problem]) -> Any:
    if name == "deciders":
        return () if node.value == "none" else _convert(tuple[Decider, ...], node, key, problems)
    if name == "words":
        if isinstance(node.value, list):
            return list(_convert(tuple[str, ...], node, key, problems))
        return _scalar(get_args(Words)[0], node, key, problems)
    if name == "names":
        if isinstance(node.value, str):
            return notation.names(node.value)
        return _convert(tuple[str, ...], node, key, problems)
    if name in ("fields", "shape"):
        return shorthand.fields(node, problems) if name == "fields" else shorthand.shape(node, problems)
    try:
        return notation.rate(node.value) if name == "rate" else notation.duration(node.value)
    except ValueError as error:
        cause, _, fix = str(error).rpartition("; ")
        problems.append(node.problem("wrong-type", f"'{key}': {cause}", fix))
        raise _Unusable from None
