"""What an auditor asks of a run: who decided what and when, and the whole life of each write."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from agency_agents.core.state import RunState
from agency_agents.core.workbench import Call, Task
from agency_agents.values import as_text, shorten
from agency_agents.views.decisions import first_try
from agency_agents.views.history import calls_of
from agency_agents.views.result import outcome_of_write

_RULES = ("the deadline", "the run")
"""They answer where no person did."""


class Decision(Struct, frozen=True):
    """An approval, a review or any other answer, by a person, a role or a tool."""

    time: str
    task: str
    key: str
    kind: str
    by: str
    by_kind: str
    choice: str
    detail: Any
    question: str = ""
    asked: str = ""
    proposal: Any = None
    tool: str = ""


class Moment(Struct, frozen=True):
    time: str
    what: str


class Operation(Struct, frozen=True):
    id: str
    task: str
    tool: str
    arguments: Any
    status: str
    """`done`, `undone`, `failed`, `unknown`, `shadowed`, `reused`, or `not made` where it was never sent."""
    result: Any
    life: list[Moment]


def utc(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def decisions(state: RunState, asked: dict[str, tuple[str, float]]) -> list[Decision]:
    """`asked` has the key and the time of each question."""
    found = []
    for id, question in state.questions.items():
        (key, at), answer = asked[id], state.answers.get(id)
        by, choice, value = (answer.by, answer.choice, answer.value) if answer else ("", "not answered", None)
        said = (question.kind, by, "rule" if by in _RULES else "person", choice, value)
        when = utc(answer.at if answer else at)
        found.append(
            Decision(when, question.task, key, *said, question.text, utc(at), question.proposal, question.tool)
        )
    found += (_delegated(state, task) for task in state.tasks.values() if _decides(task))
    return sorted(found, key=lambda decision: decision.time)


def _decides(task: Task) -> bool:
    return bool(task.card.parent) and not task.id.rpartition("/")[2].startswith(("reopen-", "coordinator"))


def _delegated(state: RunState, task: Task) -> Decision:
    card, fields = task.card, task.output if isinstance(task.output, dict) else {"decision": task.output}
    choice = next((fields[key] for key in ("decision", "status", "verdict") if fields.get(key)), task.state)
    kind = task.id.split("/")[-2].partition("-")[0]
    by_kind = "role" if card.to in state.flow_of(task).agency.roles else "tool"
    when, detail = utc(task.ended or card.at), task.output or task.reason
    proposal = _shown_to(state, task) if kind == "approval" else None
    return Decision(
        when, card.parent, task.id, kind, card.to, by_kind, as_text(choice), detail, "", utc(card.at), proposal
    )


def _shown_to(state: RunState, approver: Task) -> Any:
    """The arguments that a role or a tool was asked about. A prompt's last such line is the runtime's own."""
    if call := state.calls.get(f"{approver.id}/turn-1"):
        shown = re.findall(r"^<proposal>(.*)</proposal>$", call.started.input.value[0]["text"], re.MULTILINE)
        return msgspec.json.decode(shown[-1])["arguments"] if shown else None
    given = call.started.input.value if (call := state.calls.get(f"{approver.id}/call")) else {}
    return given.get("arguments", given or None)


def operations(state: RunState, decided: list[Decision]) -> list[Operation]:
    """Each write that was made or proposed. All that concerns one lies under its key."""
    calls: defaultdict[str, list[Call]] = defaultdict(list)
    writes: defaultdict[str, list[Call]] = defaultdict(list)
    for call in calls_of(state, state.tasks):
        if call.started.kind != "model":
            calls[call.started.task].append(call)
        if call.started.operation:
            writes[_place(call.started.key)].append(call)
    about: defaultdict[str, list[Decision]] = defaultdict(list)
    for decision in decided:
        about[_subject(decision.key)].append(decision)
    found = [_made(state, tries, calls[tries[0].started.task], about) for tries in writes.values()]
    sent = {_place(call.started.key) for made in calls.values() for call in made}
    found += (
        _proposed(state, key, said)
        for key, said in about.items()
        if key not in sent and any(decision.kind == "approval" for decision in said)
    )
    return sorted(found, key=lambda operation: operation.life[0].time)


def _place(key: str) -> str:
    """Every try at one tool shares it; a fallback is a write of its own."""
    head, _, last = key.rpartition("/")
    return head if last.startswith("try-") else key


def _subject(key: str) -> str:
    """The key of the call that a decision is about."""
    before, approval, _ = key.rpartition("/approval/")
    return before if approval else _place(key.rpartition("/")[0])


def _made(state: RunState, tries: list[Call], others: list[Call], about: dict[str, list[Decision]]) -> Operation:
    first, last = tries[0].started, tries[-1]
    verify = first_try(first.key).removesuffix("/call") + "/verify"
    checks = [call for call in others if call.started.key.startswith(verify + "/")]
    places = dict.fromkeys([_place(first.key), *(_place(call.started.key) for call in checks), verify])
    said = [decision for place in places for decision in about.get(place, ())]
    life = [moment for decision in said for moment in _decided(decision)]
    life += (moment for call in tries for moment in _sent(call, "the write"))
    for call in checks:
        life += _sent(call, "the undoing" if call.started.key.startswith(f"{verify}/undo") else "a verification")
    undone = any(c.started.key.startswith(f"{verify}/undo") and not c.fault for c in checks)
    status = "undone" if undone or any(decision.choice == "undone" for decision in said) else outcome_of_write(tries)
    life.sort(key=lambda moment: moment.time)
    if (task := state.tasks[first.task]).ended:
        life.append(Moment(utc(task.ended), f"its task ended as {task.state}: {task.reason}".rstrip(": ")))
    return Operation(first.operation, first.task, first.target, first.input.value, status, last.result, life)


def _proposed(state: RunState, key: str, said: list[Decision]) -> Operation:
    life = [moment for decision in said for moment in _decided(decision)]
    task, chosen = state.tasks[said[0].task], state.decisions.get(f"{key}/choice")
    tool = chosen.data["choice"] if chosen else said[-1].tool or state.step_of(task).tool or ""
    return Operation("", task.id, tool, said[-1].proposal, "not made", None, life)


def _decided(decision: Decision) -> Iterator[Moment]:
    yield Moment(decision.asked, f"a {decision.by_kind.replace('rule', 'person')} was asked ({decision.kind})")
    if decision.by:
        detail = f": {as_text(decision.detail)}" if decision.detail else ""
        yield Moment(decision.time, f"{decision.by} ({decision.by_kind}) chose {decision.choice}{detail}")


def _sent(call: Call, what: str) -> Iterator[Moment]:
    started = call.started
    how = f"was not sent ({started.instead})" if started.instead else "was sent"
    yield Moment(utc(started.at), f"{what} {how}: {started.target}({shorten(as_text(started.input.value), 500)})")
    if call.ended is None:
        yield Moment(utc(started.at), "no outcome was recorded")
    elif fault := call.ended.fault:
        yield Moment(utc(call.ended.at), f"{'its outcome is unknown' if fault.unknown else 'it failed'}: {fault.cause}")
    else:
        yield Moment(utc(call.ended.at), f"it returned {shorten(as_text(call.result), 500)}")
