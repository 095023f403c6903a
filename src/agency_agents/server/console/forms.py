"""A schema and a value as the fields of a form, and a filled-in form as a value again."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Literal
from urllib.parse import quote

import msgspec

from agency_agents.definition import schemas
from agency_agents.definition.inputs import is_deeper, typed
from agency_agents.definition.yaml_tree import MAX_DEPTH
from agency_agents.errors import UsageError
from agency_agents.values import Schema, Steps, as_text, join_path, lookup, pretty, visible

_MOST_FIELDS = 200
Kind = Literal["text", "number", "choice", "lines", "json"]


class Field(msgspec.Struct, frozen=True):
    at: Steps
    kind: Kind
    text: str
    """What it holds when the page is made."""
    schema: Schema
    required: bool

    @property
    def name(self) -> str:
        """A browser changes line breaks in a name, and a dot would make two names alike."""
        return ".".join(["value", *(quote(str(step)).replace(".", "%2E") for step in self.at)])

    @property
    def label(self) -> str:
        return join_path(self.at)

    @property
    def choices(self) -> dict[str, Any]:
        listed = [one for branch in schemas.branches(self.schema) for one in branch.get("enum", ())]
        return {visible(as_text(one)): one for one in listed or (True, False) if one is not None}


def fields(schema: Schema, value: Any = None) -> list[Field]:
    """One for each scalar. What has no fixed shape, or is very large, is typed as JSON."""
    found = list(_fields(schemas.inline(schema), value, (), True))
    return found if len(found) <= _MOST_FIELDS else whole(value)


def whole(value: Any) -> list[Field]:
    return [Field((), "json", pretty(value), {}, True)]


def _fields(schema: Schema, value: Any, at: Steps, required: bool) -> Iterator[Field]:
    parts = schemas.properties_of(schema)
    if (isinstance(value, dict) and value) or (parts and value in (None, {})):
        needed = {name for branch in schemas.branches(schema) for name in branch.get("required", ())}
        for name in {**(value or {}), **parts}:
            yield from _fields(parts.get(name, {}), lookup(value, (name,)), (*at, name), required and name in needed)
    elif isinstance(value, list) and value and all(isinstance(part, dict) for part in value):
        for index, part in enumerate(value):
            yield from _fields(schemas.items_of(schema), part, (*at, index), required)
    else:
        kind = _kind(schema, value)
        written = {"lines": "\n".join, "json": pretty}.get(kind, as_text)
        yield Field(at, kind, "" if value is None else written(value), schema, required and value is None)


def _kind(schema: Schema, value: Any) -> Kind:
    types = schemas.types_of(schema) if value is None else {schemas.type_of(value)}
    if types == {"boolean"} or all("enum" in one or one.get("type") == "null" for one in schema.get("anyOf", [schema])):
        return "choice"
    if types == {"array"} and schemas.types_of(schemas.items_of(schema)) == {"string"}:
        return "lines" if all(part.splitlines() == [part.strip()] for part in value or ()) else "json"
    return "number" if types == {"number"} else "text" if "string" in types or not types else "json"


def read(shown: list[Field], value: Any, form: Mapping[str, str]) -> Any:
    """The value with the fields that were changed. The rest stays exactly as it was, line ends included."""
    holder = {"": copy.deepcopy(value)}
    for field in shown:
        text = form.get(field.name, visible(field.text)).replace("\r\n", "\n")
        if text != visible(field.text) or (field.required and field.kind == "lines"):
            _put(holder, ("", *field.at), _value(field, text))
    return holder[""]


def _value(field: Field, text: str) -> Any:
    if field.kind == "lines":
        return [line.strip() for line in text.splitlines() if line.strip()]
    if field.kind == "text" and (field.text or schemas.types_of(field.schema)):
        return text
    if not text.strip():
        return None
    if field.kind == "choice":
        return field.choices.get(text, text)
    if field.kind == "text":
        return typed(text, {})
    try:
        if not is_deeper(value := msgspec.json.decode(text), MAX_DEPTH):
            return value
        why = f"it is nested over {MAX_DEPTH} deep"
    except (msgspec.DecodeError, RecursionError) as error:
        why = str(error)
    fix = "write a number, such as 12.5" if field.kind == "number" else "correct the JSON"
    raise UsageError("bad-field", f"'{field.label or 'the value'}' cannot be read: {why}", fix)


def _put(holder: Any, at: Steps, value: Any) -> None:
    """None takes a field out."""
    for step in at[:-1]:
        if lookup(holder, (step,)) is None:
            holder[step] = {}
        holder = holder[step]
    if value is None and isinstance(holder, dict) and len(at) > 1:
        holder.pop(at[-1], None)
    else:
        holder[at[-1]] = value
