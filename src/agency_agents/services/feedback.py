"""A person's mark on a run, and the evaluation case that it makes."""

import time
from pathlib import Path
from typing import Any, Literal

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.definition.schemas import properties_of
from agency_agents.errors import StoreError, UsageError
from agency_agents.runtime.runner import Runner, user
from agency_agents.values import PATH, dumps, join_path, leaves, lookup, split_path

_LABEL = 24
"""Bytes. A corrected value up to this long is checked by code, and a longer one by a judge."""


def mark(
    runner: Runner, run: str, mark: Literal["good", "bad"], *, note: str = "", corrected: Any = None, by: str = ""
) -> RunState:
    """Append feedback to the journal of a run that is not running."""
    if mark not in ("good", "bad"):
        raise UsageError("bad-mark", f"'{mark}' is not a mark", "write good or bad")
    store, redact = runner.store, runner.world.redact
    event = ev.Marked(mark, by or user(), redact(note), None if corrected is None else ev.Payload(redact(corrected)))
    if store.is_owned(run) or (tail := store.claim(run)) is None:
        raise StoreError("owned", f"{run} is still running", "wait for it to end")
    try:
        tail.state = state = store.state(run)
        if state.status == "running":  # the time since its last event would count as work
            raise UsageError(
                "unfinished", f"{run} was interrupted", f"use `agency resume {run}` or `agency stop {run}`"
            )
        event.at = time.time()
        state.apply(event)
        tail.events.append(event)
        if store.append([tail]):
            raise StoreError("taken", f"another process has taken run {run}", "try again")
    finally:
        store.abandon(run)
    return state


def as_case(state: RunState) -> dict[str, Any]:
    """The contents of a file in evals/, from the run's last mark."""
    if not state.marks:
        raise UsageError("no-feedback", f"{state.id} has no feedback", f"mark it: agency feedback {state.id} good")
    last, output = state.marks[-1], state.move.output and state.move.output.value
    case: dict[str, Any] = {"description": f"Marked {last.mark} in run {state.id}.", "input": _input(state)}
    answers = {
        state.lineage(state.tasks[question.task])[-1].card.step: {"choice": answer.choice, "value": answer.value}
        for id, answer in state.answers.items()
        if (question := state.questions[id]).kind in ("ask", "question") and answer.choice == "answer"
    }
    case |= {"answers": answers} if answers else {}
    reference = last.corrected.value if last.corrected else output if last.mark == "good" else None
    checks, rest = _checks(output, reference) if last.corrected else ([], reference is not None)
    case |= {"checks": checks} if checks else {}
    criteria = ["It agrees with the reference in substance, and is at least as good."] if rest else []
    if last.note and not (checks and not rest):
        fault = "It does not have the fault that a person found in an earlier output"
        criteria.append(f"{fault if last.mark == 'bad' else 'A person said of the reference'}: {last.note}")
    if criteria:
        case["judge"] = {"criteria": " ".join(criteria)} | ({"reference": reference} if rest else {})
    elif last.mark == "good" and state.status in ("waiting", "failed"):
        case["status"] = state.status
    elif not checks and state.status == "succeeded" and last.mark == "bad":
        fix = f"say what is wrong: agency feedback {state.id} bad --note TEXT, or --corrected FILE"
        raise UsageError("no-feedback", "a case needs a note or a corrected output to test for", fix)
    return case


def _input(state: RunState) -> dict[str, Any]:
    """A folder within the agency is named from there, so that the case can move with it."""
    given, home = dict(state.input), Path(state.agency.folder)
    for name, field in properties_of(state.agency.input).items():
        if field.get("format") == "folder" and given.get(name) and Path(given[name]).is_relative_to(home):
            given[name] = Path(given[name]).relative_to(home).as_posix()
    return given


def _checks(output: Any, corrected: Any) -> tuple[list[dict[str, str]], bool]:
    """One for each label or figure that was corrected, and whether anything else was."""
    checks, rest = [], any(lookup(corrected, at) is None and old is not None for at, old in leaves(output))
    for at, value in leaves(corrected):
        if value == lookup(output, at):
            continue
        path = join_path(("output", *at))
        is_label = not isinstance(value, str) or len(value.encode()) <= _LABEL
        if is_label and PATH.fullmatch(path) and split_path(path)[1:] == at and (at or not rest):
            checks.append({"assert": f"{path} == {dumps(value)}"})
        else:
            rest = True
    return checks, rest
