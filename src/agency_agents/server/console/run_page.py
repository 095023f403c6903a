"""What the page of a run shows, live in the console or saved to share."""

import copy
from typing import Any

import minijinja
from msgspec.structs import asdict

from agency_agents.core.state import RunState
from agency_agents.core.usage import cost_limit
from agency_agents.core.workbench import FINISHED, Task
from agency_agents.definition.uses import checks_of
from agency_agents.server.console import forms, questions, rendering
from agency_agents.server.console.following import Following, Seen, subject
from agency_agents.store.store import Store
from agency_agents.values import as_text
from agency_agents.views import graph, history
from agency_agents.views.changes import changes
from agency_agents.views.conversation import language_of
from agency_agents.views.decisions import decision_log
from agency_agents.views.document import deliverable
from agency_agents.views.layout import layout
from agency_agents.views.marks import marks
from agency_agents.views.result import result_of
from agency_agents.views.revisions import revisions
from agency_agents.views.self_check import self_check
from agency_agents.views.timeline import timeline


def shared_page(store: Store, run: str) -> str:
    """Every tab and every task in one file, with no script, that loads nothing."""
    seen = Following(store)(run)
    state, language = seen.state, language_of(seen.state)
    shown = head(seen, None) | _result(state) | _tasks(seen, "", "*", language) | {"lines": seen.lines(language)}
    parts = _by_task(state)
    shown["details"] = [_task(parts[task.id], task) for task in history.tree(state)]
    style = minijinja.safe(rendering.asset("console.css"))
    return rendering.render("shared.html", language, None, shared=True, style=style, **shown)


def _by_task(state: RunState) -> dict[str, RunState]:
    """For each task, the state with only its own records. Searching them all for each would take quadratic time."""
    parts = {id: copy.copy(state) for id in state.tasks}
    for id, part in parts.items():
        part.tasks = {task.id: task for task in reversed(state.lineage(state.tasks[id]))}
        part.calls, part.decisions, part.questions, part.answers = {}, {}, {}, {}
    for key, call in state.calls.items():
        parts[call.started.task].calls[key] = call
    for key, decision in state.decisions.items():
        if decision.task in parts:
            parts[decision.task].decisions[key] = decision
    for id, question in state.questions.items():
        if asker := parts.get(question.task):
            asker.questions[id] = question
            asker.answers |= {id: state.answers[id]} if id in state.answers else {}
    return parts


def head(seen: Seen, selected: Task | None) -> dict[str, Any]:
    """What stands above the tabs."""
    state, nodes = seen.state, graph.of_run(seen.state, selected)
    result = result_of(state, seen.owned)
    return {
        "run": result,
        "start": state.start,
        "input": state.input,
        "subject": subject(state.input),
        "budget": state.budget,
        "cost_limit": cost_limit(state.budget),
        "halted": result.status in ("stopped", "failed"),
        "tasks_finished": sum(task.state in FINISHED for task in state.tasks.values()),
        "tasks_made": len(state.tasks),
        "nodes": nodes,
        "layout": layout(nodes),
        "selected": selected,
    }


def tab(seen: Seen, name: str, selected: Task | None, unfolded: str, language: str) -> dict[str, Any]:
    if name == "tasks":
        detail = selected and _task(seen.state, selected)
        return _tasks(seen, selected.id if selected else "", unfolded, language) | {"detail": detail}
    return _result(seen.state) if name == "result" else {"lines": seen.lines(language)}


def _result(state: RunState) -> dict[str, Any]:
    made = rendering.document(deliverable(state), "") if state.status == "succeeded" else None
    return {"deliverable": made, "marks": marks(state), "changes": changes(state)}


def _tasks(seen: Seen, selected: str, unfolded: str, language: str) -> dict[str, Any]:
    return {
        "rows": timeline(seen.state, seen.events, selected, unfolded),
        "length": seen.state.worked or 1e-9,
        "asks": {one.task: questions.title_of(one, language) for one in seen.state.open_questions()},
    }


def _task(state: RunState, task: Task) -> dict[str, Any]:
    own = {key for key, call in task.calls.items() if call.started.task == task.id}
    own |= {key for key, decision in state.decisions.items() if decision.task == task.id}
    own |= {id for id, question in state.questions.items() if question.task == task.id}
    return {
        "task": task,
        "above": state.above(task),
        "step": state.lineage(task)[-1].card.step,
        "remark": history.remark(task),
        "checks": [] if task.card.parent else _checks(state, task),
        "tripped": next(one.causes for one in self_check(state) if one.task == task.id),
        # A task that is named as its step is stands for the whole step in these views.
        "entries": [entry for entry in history.history(state, task.id) if entry["key"] in own],
        "in_flight": [key for key, call in task.calls.items() if call.in_flight],
        "choices": {one.key: one for one in decision_log(state, task.id).choices},
        "revisions": [one for one in revisions(state, task.id) if one.task == task.id],
    }


def _checks(state: RunState, task: Task) -> list[str]:
    found = checks_of(state.flow_of(task).agency, state.step_of(task))
    return [
        f"{key.rstrip('_')}: {as_text(value)}"
        for check in found
        for key, value in asdict(check).items()
        if value is not None and key not in ("at", "message")
    ]


def limits(state: RunState) -> tuple[list[forms.Field], dict[str, Any]]:
    """The form that raises a budget, and the budget as it is."""
    now = asdict(state.budget) | {"cost_usd": cost_limit(state.budget)}
    del now["at"]
    return forms.fields({}, now), now


def output_form(state: RunState, step: str) -> tuple[list[forms.Field], Any]:
    """The form that edits a step's output for a fork, and that output. There is no form until it has one."""
    versions = state.steps[step].versions if step in state.steps else []
    value = versions[-1].value if versions else None
    return ([] if value is None else forms.fields({}, value)), value
