"""Contracts: what a role's reply must fit, and how a reply is read.

A reply is the deliverable itself, plus two keys with which a role can give up or ask instead.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from agency_agents.definition import schemas
from agency_agents.definition.schemas import closed
from agency_agents.patterns import regex
from agency_agents.values import Schema, dumps

STATUS, NOTE, VALUE = "_status", "_note", "value"
GIVE_UP, ASK = "give_up", "ask"
_ESCAPES: dict[str, Schema] = {STATUS: {"type": "string", "enum": ["done", GIVE_UP, ASK]}, NOTE: {"type": "string"}}
_FENCE = regex(r"```[a-zA-Z]*+(.*)```", re.DOTALL)
_ABOUT_THE_WHOLE = {
    "anyOf", "oneOf", "allOf", "enum", "const", "minProperties", "maxProperties", "propertyNames",
}  # fmt: skip
"""Keywords that the two added keys would break."""


class Violation(Exception):
    """A reply that breaks its contract. The message is for the model."""


@dataclass(frozen=True, slots=True)
class Delivery:
    value: Any
    status: str = "done"
    note: str = ""
    """The reason for giving up, or the question. With a question, `value` is the best guess."""
    repairs: tuple[str, ...] = ()


class Contract:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.shape = schemas.inline(schema)
        """The schema without $refs, for walking and decoding. Only `schema` validates."""
        self.cites = schemas.cites(self.shape)
        self.has_defaults = '"default"' in dumps(self.shape)
        self._validator = schemas.validator(schema)
        self._fields = schemas.properties_of(self.shape)
        self._clashes = STATUS in self._fields or NOTE in self._fields
        plain = self.shape.get("type") == "object" and "properties" in self.shape
        self.wrapped = not plain or self._clashes or not _ABOUT_THE_WHOLE.isdisjoint(self.shape)
        """Providers take only plain objects, so anything else travels under VALUE."""

    def violations(self, value: Any) -> list[str]:
        return schemas.violations(self._validator, value)

    @cached_property
    def body(self) -> Schema:
        """The deliverable as an object."""
        return closed({VALUE: self.shape}) if self.wrapped else self.shape

    @cached_property
    def envelope(self) -> Schema:
        """The schema of a reply. It is the same in every run, so providers can cache it."""
        return self.body | {
            "properties": _ESCAPES | self.body["properties"],
            "required": [*_ESCAPES, *self.body.get("required", ())],
        }

    def read(self, text: str) -> Delivery:
        try:
            return self._read(text.strip())
        except (RecursionError, ValueError) as error:  # nested too deeply
            raise Violation(f"it cannot be checked ({error})") from None

    def _read(self, text: str) -> Delivery:
        reply, repairs = self._parse(text)
        value, status, note = self._opened(reply)
        if status == GIVE_UP:
            return Delivery(None, GIVE_UP, note or "it gave no reason")
        if self.violations(value):
            value = _tidy(value, self.shape, repairs, strict=bool(status))
            if faults := self.violations(value):
                raise Violation("; ".join(faults))
        if status == ASK and not note:
            raise Violation(f"{NOTE}: put your question here")
        return Delivery(value, ASK if status == ASK else "done", note, tuple(dict.fromkeys(repairs)))

    def _opened(self, reply: Any) -> tuple[Any, str, str]:
        """The deliverable, the status and the note. A bare reply has no status."""
        if not isinstance(reply, dict):
            return reply, "", ""
        if self._clashes and reply.keys() != {STATUS, NOTE, VALUE} and not self.violations(reply):
            return reply, "", ""
        rest = {key: part for key, part in reply.items() if key not in _ESCAPES}
        enveloped = len(rest) < len(reply)
        value: Any = rest
        if self.wrapped and rest.keys() <= {VALUE} and reply:
            value = rest.get(VALUE) if enveloped or self.violations(rest) else rest
        return value, str(reply.get(STATUS, "")).lower(), str(reply.get(NOTE) or "")

    def _parse(self, text: str) -> tuple[Any, list[str]]:
        fenced = _FENCE.fullmatch(text)
        inner = fenced[1].strip() if fenced else text
        if [*self._fields] == ["text"] and not self.wrapped and text and not inner.startswith("{"):
            return {"text": text}, ["took plain text as the `text` field"]
        try:
            return msgspec.json.decode(inner), ["removed a code fence"] if fenced else []
        except msgspec.DecodeError as error:
            raise Violation(f"it is not one JSON value ({error})" if text else "it is empty") from None


class Shortcut(Contract):
    """A shorter reply that stands for one of a whole contract. A reply that meets that one is a delivery too."""

    def __init__(self, schema: Schema, whole: Contract) -> None:
        super().__init__(schema)
        self.whole = whole

    def expand(self, reply: Delivery) -> Any:
        """The whole value. Raises Violation."""
        raise NotImplementedError

    def read(self, text: str) -> Delivery:
        try:
            reply = super().read(text)
        except Violation as violation:
            try:
                return self.whole.read(text)
            except Violation:
                raise violation from None
        return reply if reply.status == GIVE_UP else replace(reply, value=self.expand(reply))


def allows_null(schema: Schema) -> bool:
    """Whether it says so itself."""
    return any(
        None in branch["enum"] if "enum" in branch else "null" in branch.get("type", "")
        for branch in schemas.branches(schema)
    )


def _tidy(value: Any, schema: Schema, repairs: list[str], strict: bool) -> Any:
    """The repairs that lose nothing. A value is never guessed.

    `strict` says that a strict decoder may have written it.
    """
    if isinstance(value, list):
        return [_tidy(part, schemas.items_of(schema), repairs, strict) for part in value]
    if isinstance(value, dict):
        fields, required = schemas.properties_of(schema), schema.get("required", ())
        # A strict decoder must write every field, and writes null for one that it leaves out.
        nulls = (k for k in fields if k not in required and value.get(k, 0) is None)
        unset = {k for k in nulls if strict and not allows_null(fields[k])}
        if unset:
            repairs.append("dropped null from an optional field")
        return {k: _tidy(v, fields.get(k, {}), repairs, strict) for k, v in value.items() if k not in unset}
    choices = [c for branch in schemas.branches(schema) for c in branch.get("enum", ())]
    if isinstance(value, str) and value not in choices:
        same = [c for c in choices if isinstance(c, str) and c.casefold() == value.casefold()]
        if len(same) == 1:
            repairs.append("corrected the letter case of a choice")
            return same[0]
    return value
