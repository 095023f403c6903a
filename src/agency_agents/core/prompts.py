"""Every word that the runtime says to a model. The stable part of a prompt comes first."""

from collections.abc import Iterable, Mapping
from typing import Any

from agency_agents.core.contracts import ASK, GIVE_UP, NOTE, STATUS
from agency_agents.definition.agency import Role, Tool
from agency_agents.values import as_text

_ESCAPES = (
    f'Reply in JSON. If you cannot do the task, set {STATUS} to "{GIVE_UP}" and say why in {NOTE}. '
    f'If a person must decide, set it to "{ASK}", ask in {NOTE} and give your best guess.'
)
_EVIDENCE = "Copy each quote word for word from its source. Use no figure that is not in that source."
LAST_TURN = "No more tools can be called. Give your result now."
REVIEW = (
    "Review the work. You cannot edit it. Give the verdict pass, or revise with a list of changes: "
    "only the places that you list can be changed."
)
APPROVE = (
    "Decide on the proposal: APPROVED, REJECTED, or PENDING if you are unsure. "
    "Give your reason, and what it rests on as evidence_id."
)
PLAN = (
    "Do not do the work yet: split it into tasks for your delegates, as few as will do. A simple goal is one task. "
    "A task sees only its goal and its reads. Keep converting data and interpreting it in separate tasks."
)
REPLAN = (
    "Some tasks were not done; the results of the others are kept, and can be read by their ids. "
    "Plan only what is still missing, with narrower goals. List no tasks to go on without it."
)
DELIVER = (
    "Your tasks are finished. Deliver from their results. "
    'To use results as they are, write {"_from": ["id.field"]} as the value of a field.'
)
CONFIDENCE = "Decide by yourself, and give your confidence from 0 to 1."
COORDINATE = "The panel's answers differ, or are unsure. List each point in dispute with its cause. Do not decide."
TOOL_FITS = "You judge whether a tool can do what a request asks, or a step of it. Answer Yes or No."


def system(role: Role, cites: bool) -> str:
    never = "Never:\n" + _bullets(role.never) if role.never else ""
    rules = f"{_EVIDENCE} {_ESCAPES}" if cites else _ESCAPES
    return "\n\n".join(filter(None, (role.instructions or role.description, never, rules)))


def opening(reads: Mapping[str, Any], goal: str = "", acceptance: Iterable[str] = ()) -> str:
    """What the task reads, then its card."""
    blocks = [block(name, value) for name, value in reads.items()]
    if goal:
        blocks.append(f"Task: {goal}")
    if criteria := _bullets(acceptance):
        blocks.append(f"It is accepted when:\n{criteria}")
    return "\n".join(blocks) or "Do your job."


def block(name: str, value: Any) -> str:
    """Data between tags that it cannot close."""
    return f"<{name}>" + as_text(value).replace(f"</{name}>", f"< /{name}>") + f"</{name}>"


def tool_fits(request: str, tool: Tool) -> str:
    """Plain words, and a plain reply: asked for JSON, a small model says no to most tools that fit."""
    return f"Request: {request}\nTool: {tool.name}: {tool.description}\nCan this tool do it, or a step of it?"


def broken(fault: str) -> str:
    return f"Your reply does not fit the required format: {fault}. Send the corrected JSON only."


def failed_checks(problems: Iterable[str]) -> str:
    return f"Your last reply failed these checks:\n{_bullets(problems)}\nReply again, corrected."


def revise(changes: Iterable[Mapping[str, Any]], places: list[str]) -> str:
    listed = _bullets(f"{change['where']}: {change['fix']}" for change in changes)
    return (
        f"Revise your work. Make these changes and no others:\n{listed}\n"
        f"Reply with the new value of each of these places only: {', '.join(places)}."
    )


def part(field: str) -> str:
    return f"Write the one element of '{field}' that is about <part>."


def rest(field: str) -> str:
    return f"'{field}' is written. Write the remaining fields."


def from_person(text: str) -> str:
    return f"The person in charge says: {text}"


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
