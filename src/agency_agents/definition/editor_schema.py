"""JSON Schemas for editors, made from the classes that `build.py` fills and with the same shorthands.

What takes more than one key to see, such as an unknown role, is left to `check`.
"""

import ast
import inspect
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from agency_agents.definition import shorthand
from agency_agents.definition.agency import DEFAULT_COST_USD, Agency, Decider, Defined, Role, Tool
from agency_agents.definition.build import keys_of
from agency_agents.definition.cases import Case
from agency_agents.definition.load import NOT_IN_A_ROLE, ROLE_KEYS
from agency_agents.definition.twins import Rules
from agency_agents.values import Schema

FILES: dict[str, type[Defined]] = {"agency": Agency, "role": Role, "twins": Rules, "case": Case}

_TEXT = {"type": ["string", "number", "boolean"]}
_SHAPE = {"$ref": "#/definitions/shape"}
_WHOLE = {"type": "object", "anyOf": [{"required": [key]} for key in ("properties", "$schema", "$ref", "$defs")]}
_SHAPES = [
    {"enum": [name + mark for mark in ("", "?") for name in shorthand.TYPES]},
    {"type": "array", "items": _SHAPE, "minItems": 1, "maxItems": 1},
    {
        "type": "object",
        "properties": {keyword: {} for keyword in sorted(shorthand.KEYWORDS)},
        "patternProperties": {r"^(\$|x-)": {}},
        "additionalProperties": _SHAPE,
    },
    _WHOLE,
]
_NOTATIONS: dict[str, Schema] = {
    "duration": {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": r"^\s*\d[\d.\sA-Za-z]*$"},
    "rate": {"type": "string", "pattern": r"^\s*[1-9]\d*\s*/.+$"},
    "shape": _SHAPE,
    "fields": {"type": "object", "if": {"required": ["type", "properties"]}, "else": {"additionalProperties": _SHAPE}},
    "names": {"type": [*_TEXT["type"], "array"], "items": _TEXT},
    "words": {
        "type": ["string", "array", "object"],
        "items": _TEXT,
        "properties": {"pattern": {"type": "string"}},
        "additionalProperties": False,
    },
}


def editor_schema(file: str, kinds: Mapping[str, type[Defined]]) -> Schema:
    """`kinds` has the class of each kind of tool's own keys."""
    writer = _Writer(kinds)
    root = writer.mapping(FILES[file])
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"agency-agents {file}"}
    return head | root | {"type": ["object", "null"], "definitions": writer.definitions}


class _Writer:
    def __init__(self, kinds: Mapping[str, type[Defined]]) -> None:
        self._kinds = kinds
        self.definitions: dict[str, Schema] = {"shape": {"anyOf": _SHAPES}}

    def of(self, kind: Any) -> Schema:
        origin, args = get_origin(kind), get_args(kind)
        if origin in (Union, types.UnionType):
            forms = [self.of(arg) for arg in args if arg is not type(None)]
            return forms[0] if len(forms) == 1 else {"anyOf": forms}
        if origin is Annotated and isinstance(args[1], str):
            return self.of(tuple[Decider, ...]) if args[1] == "deciders" else _NOTATIONS[args[1]]
        if origin is tuple:  # a single value stands for a list of one
            return {"anyOf": [one := self.of(args[0]), {"type": "array", "items": one}]}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(args[1])}
        if isinstance(kind, type) and issubclass(kind, Defined):
            return self._defined(kind)
        if origin is Literal:
            return {"enum": list(args)}
        return _TEXT if kind is str else msgspec.json.schema(kind)

    def _defined(self, cls: type[Defined]) -> Schema:
        if (name := cls.__name__) not in self.definitions:
            self.definitions[name] = {}  # a class may hold itself
            forms = [mapping := self.mapping(cls)]
            if cls.shorthand:
                forms.append({"not": {"type": "object"}, "allOf": [self.of(keys_of(cls)[cls.shorthand].type)]})
            if not mapping["required"]:
                forms.append({"type": "null"})
            self.definitions[name] = {"anyOf": forms}
        return {"$ref": f"#/definitions/{name}"}

    def mapping(self, cls: type[Defined]) -> Schema:
        said, properties = docstrings(cls), dict[str, Schema]()
        for key, info in keys_of(cls).items():
            # A key with nothing after it counts as left out.
            forms = [self.of(info.type), *([] if info.required else [{"type": "null"}])]
            properties[key] = {"anyOf": forms} | ({"description": said[info.name]} if info.name in said else {})
        required = [key for key, info in keys_of(cls).items() if info.required]
        schema: Schema = {"type": "object", "properties": properties, "required": required}
        if cls is Role:
            properties["output_schema"] = {"anyOf": [{"type": "string"}, _SHAPE]}
            return schema | {"propertyNames": _role_keys(properties)}
        if cls is Tool:
            properties["use"]["examples"] = list(self._kinds)
            return schema | {"allOf": list(self._options(properties))}
        return schema | {"additionalProperties": False}

    def _options(self, common: Iterable[str]) -> Iterator[Schema]:
        """The keys of each kind. With no `use`, the tool's name says its kind, so it may have the keys of any."""
        shared: Schema = {key: {} for key in common}
        for use, cls in self._kinds.items():
            own = self.mapping(cls)
            is_it = {"properties": {"use": {"const": use}}, "required": ["use"]}
            yield {"if": is_it, "then": own | {"properties": shared | own["properties"]}}
        every = dict.fromkeys([*shared, *(key for cls in self._kinds.values() for key in keys_of(cls))])
        yield {"propertyNames": {"enum": list(every)}}


def _role_keys(own: Iterable[str]) -> Schema:
    """Shared role files have keys such as `color`. Only one that is a slip away from ours is a mistake."""
    slips = [*NOT_IN_A_ROLE, *ROLE_KEYS]
    for key in (key for key in ROLE_KEYS if len(key) > 3):
        for n in range(len(key)):
            head, tail = key[:n], key[n + 1 :]
            slips += [f"{head}.?{tail}", f"{head}{key[n]}.{tail}", f"{head}{tail[:1]}{key[n]}{tail[1:]}"]
    return {"anyOf": [{"enum": list(own)}, {"not": {"pattern": f"^({'|'.join(dict.fromkeys(slips))})$"}}]}


def for_users(text: str) -> str:
    return re.sub(r"\bNone\b", "Unset", text).replace("DEFAULT_COST_USD", f"{DEFAULT_COST_USD:g} USD")


def docstrings(cls: type[Defined]) -> dict[str, str]:
    """What is written under each field. Python keeps it only in the source."""
    found = {}
    for base in (base for base in reversed(cls.__mro__) if base.__module__.startswith("agency_agents.")):
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body):  # type: ignore[attr-defined]
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[ast.unparse(field.target)] = for_users(ast.literal_eval(after.value))
    return found
