"""A run's self-check: each task against each guard, tripped or not."""

from collections.abc import Iterator

from msgspec import Struct

from agency_agents.core.state import RunState
from agency_agents.core.workbench import FINISHED
from agency_agents.values import counted
from agency_agents.views.history import tree

GUARDS = {
    "contract": ("repair", "contract", "arguments", "parts"),
    "checks": ("check", "checks", "check-error", "no-evidence", "verify"),
    "permission": ("permission", "outside-text"),
    "grounding": ("ungrounded",),
    "repetition": ("repetition", "repeat-limit"),
    "thrash": ("thrash",),
    "limits": ("token-limit", "time-limit", "turn-limit", "tool-limit", "window"),
    "budget": ("budget",),
    "fault": ("fault",),
    "fallback": ("fallback", "escalation"),
}
"""What the journal calls the ways in which each guard trips."""
_GUARD_OF = {sign: guard for guard, signs in GUARDS.items() for sign in signs}


class Checked(Struct, frozen=True):
    task: str
    guards: dict[str, bool]
    """True for each guard that tripped."""
    causes: list[str]


def self_check(state: RunState) -> list[Checked]:
    found = {task.id: Checked(task.id, dict.fromkeys(GUARDS, False), []) for task in tree(state)}
    for task, sign, cause in _signs(state):
        if task in found and (guard := _GUARD_OF.get(sign)):
            found[task].guards[guard] = True
            found[task].causes.append(f"{guard}: {cause}")
    return list(found.values())


def _signs(state: RunState) -> Iterator[tuple[str, str, str]]:
    for decision in state.decisions.values():
        data = decision.data if isinstance(decision.data, dict) else {}
        yield decision.task, data.get("failure", data).get("code", decision.kind), decision.text
    for call in state.calls.values():
        if fault := call.ended and call.ended.fault:
            yield call.started.task, "fault", f"{call.started.target}: {fault.cause}"
    for task in state.tasks.values() if state.move.code == "budget" else ():
        if task.started and task.state not in FINISHED:
            yield task.id, "budget", "the run's budget was spent"


def summed_up(checked: list[Checked]) -> str:
    tasks = {guard: [one.task for one in checked if one.guards[guard]] for guard in GUARDS}
    tripped = [
        f"{guard} in {', '.join(ids) if len(ids) <= 3 else f'{len(ids)} tasks'}" for guard, ids in tasks.items() if ids
    ]
    found = "tripped " + "; ".join(tripped) if tripped else "no guard tripped"
    return f"self-check of {counted(len(checked), 'task')}: {found}"
