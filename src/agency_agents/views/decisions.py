"""A task's decision log: which tool it chose and what came of it, and each time that it had to try again."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator

from msgspec import Struct

from agency_agents.core.state import RunState
from agency_agents.core.workbench import Call
from agency_agents.values import as_text, lookup, plain, shorten
from agency_agents.views.history import calls_of, ids_named

_LATER_TRY = re.compile(r"(?:/try-\d+|/fallback)+$")
_SENT_BACK = ("repair", "check", "failure", "retry", "replan")


class Choice(Struct, frozen=True):
    at: float
    task: str
    key: str
    intent: str
    candidates: list[str]
    choice: str
    input: str
    output: str
    evaluation: str
    retries: list[str]
    """Why each earlier try failed."""


class Retry(Struct, frozen=True):
    """Of a model's turn, or of the whole task."""

    at: float
    task: str
    key: str
    why: str


class Log(Struct, frozen=True):
    choices: list[Choice]
    retries: list[Retry]


def first_try(key: str) -> str:
    """The key of the call that a retry or a fallback stands in for."""
    return _LATER_TRY.sub("", key)


def decision_log(state: RunState, name: str) -> Log:
    calls = calls_of(state, ids := ids_named(state, name))
    retries = [
        Retry(call.started.at, call.started.task, call.started.key, _why(call))
        for call in calls
        if call.started.kind == "model" and call.fault and not call.in_flight
    ]
    retries += [
        Retry(d.at, d.task, d.key, d.text) for d in state.decisions.values() if d.task in ids and d.kind in _SENT_BACK
    ]
    choices = _choices(state, ids, [call for call in calls if call.started.kind != "model"])
    return Log(sorted(choices, key=lambda one: one.at), sorted(retries, key=lambda one: one.at))


def _choices(state: RunState, ids: Container[str], calls: list[Call]) -> Iterator[Choice]:
    tries = defaultdict(list)
    for call in calls:
        tries[first_try(call.started.key)].append(call)
    for chosen in (d for d in state.decisions.values() if d.kind == "choice" and d.task in ids):
        key = chosen.key.removesuffix("/choice")
        made, refusal, data = tries.pop(key, []), state.decisions.get(f"{key}/refusal"), chosen.data
        summaries = _summaries(made[-1]) if made else (_asked(state, key), refusal.text if refusal else "")
        facts = (data["intent"], data["candidates"], data["choice"], *summaries, data["evaluation"])
        yield Choice(chosen.at, chosen.task, key, *facts, list(map(_why, made[:-1])))
    for key, made in tries.items():  # a tool step's, or one that its role has not yet been told of
        last, tool = made[-1], made[0].started.target
        card = state.tasks[last.started.task].card
        evaluation = "it is under way" if last.in_flight else "it failed" if last.fault else "it succeeded"
        facts = (card.goal or f"step '{card.step}'", [tool], tool, *_summaries(last), evaluation)
        yield Choice(last.started.at, card.task, key, *facts, list(map(_why, made[:-1])))


def _why(call: Call) -> str:
    return f"{call.started.target}: {call.fault.cause}" if call.fault else ""


def _summaries(last: Call) -> tuple[str, str]:
    output = "" if last.in_flight else _why(last) or as_text(last.result)
    return shorten(as_text(last.started.input.value)), shorten(output)


def _asked(state: RunState, key: str) -> str:
    """The arguments of a call that was never made are only in the model's reply."""
    turn, _, n = key.rpartition("/call-")
    reply = plain(state.calls[turn].result) if turn in state.calls else None
    return shorten(lookup(reply, ("calls", int(n) - 1, "arguments")) or "") if reply else ""
