"""Questions on a terminal."""

import json
from typing import Any

import click

from agency_agents.cli.output import say
from agency_agents.core.answers import expected, read_answer
from agency_agents.core.edits import WHOLE
from agency_agents.core.events import Question
from agency_agents.definition.inputs import typed
from agency_agents.definition.schemas import inline, properties_of
from agency_agents.errors import UsageError
from agency_agents.values import Schema, pretty, visible
from agency_agents.views.exact import exact

EDIT, LATER = "edit", "later"


def ask(question: Question) -> tuple[str, Any] | None:
    """A valid choice and its value, or None to leave the question in the inbox."""
    say(f"\n{exact(question.text)}")
    draft = pretty(question.proposal)
    choice = "answer" if question.kind == "ask" else _choose(question)
    while choice != LATER:
        value: Any = None
        try:
            if choice == EDIT:  # a mistake reopens what was typed, so no work is lost
                choice, draft = question.choices[0], _edited(draft)
                value = _parsed(draft)
                value = {WHOLE: value} if isinstance(value, str) else value  # bare words would be a comment
            elif choice in question.needs_value:
                value = _prompted(question.takes.get(choice, {}))
            read_answer(question, choice, value, "")
            return choice, value
        except UsageError as error:
            say(error.cause)
        choice = _choose(question)
    return None


def _edited(text: str) -> str:
    try:
        edited = click.edit(text, extension=".json")
    except click.ClickException as error:
        raise UsageError("editor", f"{error.message}; set EDITOR to one that works") from None
    if edited is None:
        raise UsageError("editor", "Nothing was saved.")
    return edited


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise UsageError("bad-answer", f"That is not JSON: {error}. Edit it again.") from None


def _prompted(schema: Schema) -> Any:
    """A value with several fields is asked for one field at a time."""

    def line(label: str) -> str:
        return str(click.prompt(visible(label), "", show_default=False, err=True)).strip()

    if len(fields := properties_of(inline(schema))) < 2:
        return line(f"Your answer ({wanted})" if (wanted := expected(schema)) else "Your answer")
    return {name: typed(text, field) for name, field in fields.items() if (text := line(name))}


def _choose(question: Question) -> str:
    """One keystroke. Enter accepts a role's own guess; it never approves anything."""
    editable = question.proposal is not None and question.choices[0] in question.takes
    choices = [*question.choices, EDIT, LATER] if editable else [*question.choices, LATER]
    keys = {str(n): choice for n, choice in enumerate(choices, 1)}
    enter = "  (Enter accepts)" if question.kind == "question" else ""
    menu = "  ".join(f"[{key}] {choice}" for key, choice in keys.items()) + enter
    keys |= dict.fromkeys("\r\n", "accept") if enter else {}
    key = ""
    while key not in keys:
        say(menu)
        try:
            key = click.getchar()
        except EOFError:
            return LATER
        if not key:  # the terminal has gone
            return LATER
    say(f"> {keys[key]}")
    return keys[key]
