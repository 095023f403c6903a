"""A question as a card: what is asked, why, what led to it, and a form for each way of answering."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from agency_agents.core import edits
from agency_agents.core.answers import WORDS
from agency_agents.core.events import Question
from agency_agents.core.state import RunState
from agency_agents.errors import UsageError
from agency_agents.server.console import forms, rendering
from agency_agents.server.console.following import Seen, subject
from agency_agents.values import digest, leaves, pretty, shorten
from agency_agents.views.conversation import Line
from agency_agents.views.document import Document
from agency_agents.views.revisions import revisions

_LINES_OF_HISTORY, _TITLE = 4, 200
TITLES = {
    "approval": ("Step '{}' wants to call {}", "{} wants to call {}"),
    "grant": ("{} asks to be granted {}",),
    "review": ("Review the output of '{}'.",),
    "plan": ("{} has a plan for '{}'",),
    "panel": ("The panel at '{}' has no single conclusion above {}. Choose whose to adopt.",),
    "question": ("{} asks: {}",),
    "failure": ("'{}' ({}) failed: {}",),
    "outcome": (
        "Did this write happen? Its outcome is unknown: {}",
        "The write was made, but could not be verified: {}",
        "{}. Undoing the write failed too, so it still stands: {}",
    ),
    "repeat": (
        "At {} this run already made this write. Do it again?",
        "At {} this run already tried this write, and it failed ({}). Do it again?",
        "This run is a fork of {}, which at {} already made this write",
        "This run is a fork of {}, which at {} already tried this write, and it failed ({})",
        "This run has a related fork, {}, which at {} already made this write",
        "This run has a related fork, {}, which at {} already tried this write, and it failed ({})",
    ),
    "stale": ("What '{}' read has changed, but it has already written. Run it again?",),
    "thrash": ("{} tasks were reopened, with nothing newly accepted. Go on?",),
    "depth": ("'{}' would split its goal again, at depth {} of {}: {}",),
    "pause": ("Paused before '{}'.",),
    "changed-code": ("{} has changed since this run began. Use the new code?",),
}
"""By kind. The journal has questions in English, and a first line of one of these forms is translated."""


def card(seen: Seen, question: Question, asked: float, language: str) -> dict[str, Any]:
    state, members = seen.state, _members(seen.state, question)
    # The card shows the proposal and the members' answers in a better form than the text has them in.
    text = (
        question.text if question.proposal is None else question.text.replace(f"\n{pretty(question.proposal)}", "", 1)
    )
    why = text.strip().removesuffix("Its best guess:").split("\n")[1:]
    title, why = title_of(question, language), [line for line in why if line.partition(": ")[0] not in members]
    if len(title) > _TITLE:
        title, why = shorten(title, _TITLE), [title, *why]
    shown = {
        "question": question,
        "asked": asked,
        "agency": state.agency.name,
        "subject": subject(state.input),
        "start": state.start,
        "status": state.status,
        "title": title,
        "why": "\n".join(why).strip(),
        "proposal": _with_all_digits(question.proposal),
        "members": members,
        "history": _history(seen, question, asked, language),
        "buttons": [choice for choice in question.choices if choice not in (*question.needs_value, *members)],
        "forms": [
            {"choice": choice, "fields": _fields(question, choice), "edits": _is_edit(question, choice)}
            | {"whole": forms.whole(question.proposal) if _is_edit(question, choice) else []}
            for choice in question.choices
            if choice in (*question.takes, *question.needs_value)
        ],
    }
    return shown | (_review(state, question) if question.kind == "review" else {})


def _with_all_digits(value: Any) -> Any:
    """A template rounds a whole number of over 127 bits."""
    return pretty(value) if any(isinstance(one, int) and abs(one) >> 127 for _, one in leaves(value)) else value


def title_of(question: Question, language: str) -> str:
    title = question.text.strip().partition("\n")[0].rstrip(":")
    for form in TITLES.get(question.kind, ()):
        first, *others = map(re.escape, form.split("{}"))
        # Each gap but the last ends where the next words first occur, so a long line is read only once.
        gaps = [f"(?>(.+?){words})" for words in others[:-1]]
        if found := re.fullmatch("".join([first, *gaps, f"(.+){others[-1]}"]), title):
            return rendering.translated(language, form, *found.groups())
    return title


def _history(seen: Seen, question: Question, asked: float, language: str) -> list[Line]:
    """The last that was said in its own task and in the steps that it read, without the run's other branches."""
    state = seen.state
    own = state.lineage(state.tasks[question.task])[-1] if question.task in state.tasks else None

    def bears(line: Line) -> bool:
        top = state.lineage(state.tasks[line.task])[-1] if line.task in state.tasks else None
        return not (own and top) or top is own or top.card.step in own.read

    earlier = (line for line in reversed(seen.lines(language)) if line.at <= asked and line.kind != "question")
    return list(islice(filter(bears, earlier), _LINES_OF_HISTORY))[::-1]


def _members(state: RunState, question: Question) -> dict[str, Any]:
    """What each member of a panel answered."""
    flows = [flow for flow in state.flows.values() if flow.start and flow.start.task == question.task]
    return {
        step.by: flow.artifact(name).value
        for flow in (flows[-1:] if question.kind == "panel" else ())
        for name, step in flow.agency.flow.items()
        if step.by in question.choices
    }


def _review(state: RunState, question: Question) -> dict[str, Any]:
    draft = Document(question.proposal, question.takes["accept"], state.sources.values())
    reviewers = [task for task in state.tasks.values() if task.card.parent == question.task]
    verdicts = [task for task in reviewers if isinstance(task.output, dict) and "verdict" in task.output]
    return {
        "draft": rendering.document(draft, f"{question.id}-"),
        "verdict": verdicts[-1] if verdicts else None,
        "revisions": revisions(state, question.task),
    }


def _is_edit(question: Question, choice: str) -> bool:
    return question.proposal is not None and choice == question.choices[0] and choice in question.takes


def _fields(question: Question, choice: str) -> list[forms.Field]:
    return forms.fields(question.takes.get(choice, WORDS), question.proposal if _is_edit(question, choice) else None)


def value_of(question: Question, choice: str, form: Mapping[str, str]) -> Any:
    """What a card's form gives with a choice: a comment, a value, or the proposal as edited."""
    if not (how := form.get("how")):
        is_comment = choice not in question.takes or isinstance(question.proposal, dict)
        comment = form.get("comment", "").replace("\r\n", "\n").strip() if is_comment else ""
        return f"“{comment}”" if comment.startswith("{") else comment  # or it would be read as an edit
    if not _is_edit(question, choice):
        return forms.read(_fields(question, choice), None, form)
    proposal = question.proposal
    edited = forms.read(forms.whole(proposal) if how == "whole" else _fields(question, choice), proposal, form)
    if digest(edited) == digest(proposal):  # to Python, 1 is True
        return None
    if not (isinstance(proposal, dict) and edits.WHOLE in proposal):
        return {edits.WHOLE: edited}  # given field by field, one that was taken out would stay
    if isinstance(edited, dict) and edited.keys() >= proposal.keys():
        return edited
    raise UsageError("bad-answer", "no field can be taken out of this proposal", "change the field, or reject it")
