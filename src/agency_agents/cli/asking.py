"""Questions on a terminal."""

import time
from typing import Any

import click

from agency_agents.cli.common import say
from agency_agents.core.answers import read_answer
from agency_agents.core.events import Question
from agency_agents.errors import UsageError
from agency_agents.values import pretty

EDIT, LATER = "edit", "later"


def describe(question: Question) -> str:
    choices = "|".join(question.choices)
    lines = [f"{question.id} ({question.kind}, run {question.run})", question.text]
    if question.deadline and question.default:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(question.deadline))
        lines.append(f"Unanswered by {when}, it counts as '{question.default[0]}'.")
    return "\n".join([*lines, f"Answer: agency answer {question.id} {{{choices}}} [TEXT]"])


def ask(question: Question) -> tuple[str, Any] | None:
    """A valid choice and its value, or None to leave the question in the inbox."""
    say(f"\n{question.text}")
    while (choice := _choose(question)) != LATER:
        value = None
        try:
            if choice == EDIT:
                choice = question.choices[0]
                if (value := click.edit(pretty(question.proposal), extension=".json")) is None:
                    continue
            elif choice in question.needs_value:
                value = click.prompt("Your answer", err=True)
            read_answer(question, choice, value, "")
            return choice, value
        except UsageError as error:
            say(error.cause)
        except click.Abort:
            raise KeyboardInterrupt from None
    return None


def _choose(question: Question) -> str:
    """One keystroke. Enter accepts a role's own guess; it never approves anything."""
    if len(question.needs_value) == 1 and question.kind == "ask":
        return question.needs_value[0]
    editable = question.proposal is not None and question.choices[0] in question.takes
    choices = [*question.choices, *[EDIT] * editable, LATER]
    keys = {str(n): choice for n, choice in enumerate(choices, 1)}
    enter = "  (Enter accepts)" if question.kind == "question" else ""
    say("  ".join(f"[{key}] {choice}" for key, choice in keys.items()) + enter)
    keys |= dict.fromkeys("\r\n", "accept") if enter else {}
    try:
        while (key := click.getchar()) not in keys:
            continue
    except EOFError:
        return LATER
    return keys[key]
