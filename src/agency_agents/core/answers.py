"""From what a person typed to an answer that fits its question."""

import re
from typing import Any

from agency_agents.core import edits
from agency_agents.core.events import Answered, Question
from agency_agents.definition import schemas
from agency_agents.definition.inputs import typed
from agency_agents.errors import UsageError, suggest
from agency_agents.values import Schema, as_text, dumps, plain

WORDS: Schema = {"type": "string"}


def read_answer(question: Question, choice: str, given: Any, by: str) -> Answered:
    """`given` is text as typed, or a value. Text that the choice has no use for is its comment."""
    if choice not in question.choices:
        cause = f"'{choice}' is not a choice for question {question.id}"
        raise UsageError("bad-answer", cause, suggest(choice, question.choices, "choices"))
    schema = question.takes.get(choice, WORDS)
    if given is None or given == "":
        if choice in question.needs_value:
            raise UsageError("bad-answer", f"'{choice}' needs a value", _example(question, choice, schema))
        return Answered(question.id, choice, by=by)
    is_words = isinstance(given, str) and not given.lstrip().startswith("{")
    accepts = question.kind == "review" and choice == "accept"
    # What comes with `accept` is JSON for places in the output, whatever type that has.
    shape = {} if accepts and not isinstance(question.proposal, dict) else schemas.inline(schema)
    value = _typed(given, shape) if isinstance(given, str) else plain(given)
    if is_words and accepts and isinstance(question.proposal, str):
        fix = f"""give no text, or replace it: agency answer {question.id} accept '{{"{edits.WHOLE}": "…"}}'"""
        raise UsageError("bad-answer", "this output is plain text, so a comment could be taken for an edit", fix)
    if is_words and (isinstance(question.proposal, dict) or (accepts and isinstance(value, str))):
        return Answered(question.id, choice, given, by)  # "looks good" must not become the draft
    if isinstance(value, dict) and choice in question.takes and question.proposal is not None:
        value = _edited(question.proposal, value, schema)
    if faults := schemas.violations(schemas.validator(schema), value):
        cause = f"the answer does not fit: {'; '.join(faults)}"
        raise UsageError("bad-answer", cause, _example(question, choice, schema))
    return Answered(question.id, choice, value, by)


def _typed(text: str, shape: Schema) -> Any:
    """JSON; or, where the value has a single field, just that field."""
    fields = schemas.properties_of(shape)
    if len(fields) == 1 and not re.match(r'\s*\{\s*"', text):
        return {name: typed(text, field) for name, field in fields.items()}
    return typed(text, shape)


def _edited(proposal: Any, value: dict[str, Any], schema: Schema) -> Any:
    try:
        return edits.apply(proposal, value, schemas.inline(schema))
    except KeyError as error:
        places = edits.small_places(proposal, schemas.inline(schema))
        fix = suggest(error.args[0], places, "places")
        raise UsageError("bad-answer", f"there is no place '{error.args[0]}' to edit", fix) from None


def expected(schema: Schema) -> str:
    """What to type for it, or nothing where any words will do."""
    shape = schemas.inline(schema)
    fields = schemas.properties_of(shape)
    if len(fields) > 1:
        return "{" + ", ".join(f"{dumps(name)}: {_kind(field)}" for name, field in fields.items()) + "}"
    only = next(iter(fields.values()), shape)
    if "enum" in only:
        return " or ".join(map(as_text, only["enum"]))
    return "" if schemas.types_of(only) <= {"string"} else _kind(only)


def _kind(field: Schema) -> str:
    if "enum" in field:
        return " or ".join(map(dumps, field["enum"]))
    kinds = {"string": '"…"', "boolean": "true or false", "number": "a number", "array": "[…]", "object": "{…}"}
    return " or ".join(kinds[kind] for kind in sorted(schemas.types_of(field))) or "…"


def _example(question: Question, choice: str, schema: Schema) -> str:
    return f"agency answer {question.id} {choice} '{expected(schema) or '…'}'"
