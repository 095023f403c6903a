"""What each task of a run was asked, and everything that it did."""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from agency_agents.core.state import AT_WORK, RunState
from agency_agents.core.workbench import Call, Flow, Task
from agency_agents.errors import UsageError, suggest
from agency_agents.values import as_text, dumps, plain
from agency_agents.views.result import spend


def tree(state: RunState) -> list[Task]:
    """Each task, followed by those done on its behalf."""
    children = defaultdict(list)
    for task in state.tasks.values():
        children[above.id if (above := state.above(task)) else ""].append(task)

    def below(parent: str) -> Iterator[Task]:
        for task in children[parent]:
            yield task
            yield from below(task.id)

    return list(below(""))


def remark(task: Task) -> str:
    """Why it stands as it does."""
    return task.reason or (f"reused from {task.reused.run}" if task.reused else "")


def seconds_at_work(task: Task, clock: float) -> float:
    """Waits for a person, and stops, do not count. `clock` is the run's working time."""
    return task.worked + (clock - task.moved if task.state in AT_WORK else 0)


def tasks_named(state: RunState, name: str) -> list[Task]:
    """One task, or all the tasks of a step."""
    if found := [task for task in tree(state) if name in (task.id, task.card.step)]:
        return found
    raise UsageError("unknown-task", f"run {state.id} has no task '{name}'", suggest(name, state.tasks, "tasks"))


def ids_named(state: RunState, name: str | None) -> Container[str]:
    """With no name, those of every task."""
    return {task.id for task in tasks_named(state, name)} if name else state.tasks


def calls_of(state: RunState, ids: Container[str]) -> list[Call]:
    """In order, with those that were lost and made again."""
    calls = (call for call in (*state.lost, *state.calls.values()) if call.started.task in ids)
    return sorted(calls, key=lambda call: call.started.at)


def flows_by_task(state: RunState) -> defaultdict[str, list[Flow]]:
    """The plans, panels and inner agencies of each task. The run's own flow is under ''."""
    flows = defaultdict(list)
    for flow in state.flows.values():
        flows[flow.start.task if flow.start else ""].append(flow)
    return flows


def cards(state: RunState, name: str | None = None) -> list[dict[str, Any]]:
    return [
        {
            "id": task.id,
            "step": task.card.step,
            "from": above.id if (above := state.above(task)) else state.agency.name,
            "to": task.card.to,
            "goal": task.card.goal,
            "acceptance": task.card.acceptance,
            "state": task.state,
            "reason": task.reason or None,
            "read": task.read,
            "output": task.output,
            "outside": task.outside,
            "usage": spend(task.usage),
            "depth": len(state.lineage(task)) - 1,
            "started": task.started,
            "ended": task.ended,
            "seconds": round(seconds_at_work(task, state.worked), 3),
            "reused_from": task.reused and task.reused.run,
        }
        for task in (tasks_named(state, name) if name else tree(state))
    ]


def history(state: RunState, name: str) -> list[dict[str, Any]]:
    """The calls, decisions and answers of a task, or of all the tasks of a step, in order."""
    ids = ids_named(state, name)
    entries = list(map(_call, calls_of(state, ids)))
    entries += [
        {"at": d.at, "key": d.key, "kind": d.kind, "text": d.text}
        for d in state.decisions.values()
        if d.task in ids and d.text
    ]
    entries += [
        {
            "at": a.at,
            "key": id,
            "kind": "answer",
            "question": question.text,
            "by": a.by,
            "choice": a.choice,
            "value": a.value,
        }
        for id, a in state.answers.items()
        if (question := state.questions[id]).task in ids
    ]
    return sorted(entries, key=lambda entry: entry["at"])


def _call(call: Call) -> dict[str, Any]:
    started = call.started
    return {
        "at": started.at,
        "key": started.key,
        "kind": started.kind,
        "target": started.target,
        "instead": started.instead,
        "frame": plain(started.frame.value) if started.frame else None,
        "follows": started.follows,
        "input": plain(started.input.value),
        "result": plain(call.result),
        "fault": (call.fault and call.fault.cause) if call.ended else "no outcome was recorded",
        "seconds": round(call.seconds, 3),
        "usage": spend(call.usage),
    }


def in_words(entries: list[dict[str, Any]]) -> str:
    lines: list[str] = []
    shown: set[str] = set()
    for entry in entries:
        if "target" not in entry:
            said = entry.get("text") or f"{entry['by']} chose {entry['choice']} {as_text(entry['value'] or '')}"
            lines.append(f"== {entry['key']}: {said}")
            continue
        used = entry["usage"]
        tokens = f", {used.input_tokens} tokens in, {used.output_tokens} out" if used.model_calls else ""
        instead = f", not called ({entry['instead']})" if entry["instead"] else ""
        lines.append(f"== {entry['key']}: {entry['target']}, {entry['seconds']:.1f}s{tokens}{instead}")
        if entry["frame"]:
            lines += _exchange(entry, shown)
        else:
            lines.append(f"[arguments] {dumps(entry['input'])}")
            lines += [] if entry["fault"] else [f"[result] {as_text(entry['result'])}"]
        lines += [f"[fault] {entry['fault']}"] if entry["fault"] else []
    return "\n".join(lines)


def _exchange(entry: dict[str, Any], shown: set[str]) -> Iterator[str]:
    frame, reply = entry["frame"], entry["result"] or {}
    if frame["system"] not in shown:
        shown.add(frame["system"])
        yield f"[system] {frame['system']}"
    if tools := frame.get("tools"):
        yield f"[tools] {', '.join(tool['name'] for tool in tools)}"
    if frame["schema"] and (schema := dumps(frame["schema"])) not in shown:
        shown.add(schema)
        yield f"[contract] {schema}"
    yield from (f"[{message['role']}] {message.get('text', '')}" for message in entry["input"])
    yield from (f"[calls] {call['name']}({call['arguments']})" for call in reply.get("calls", ()))
    if reply.get("text"):
        yield f"[reply] {reply['text']}"
    if reply.get("refusal"):
        yield f"[refusal] {reply['refusal']}"
