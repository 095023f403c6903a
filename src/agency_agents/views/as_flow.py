"""A run's flow with its plans written out, so that a plan that worked can be kept as a fixed flow."""

import io
import re
from typing import Any

import msgspec

from agency_agents.core.state import RunState
from agency_agents.core.workbench import Task
from agency_agents.definition.agency import LONG_TERM, Defined, Step
from agency_agents.definition.build import keys_of
from agency_agents.errors import UsageError
from agency_agents.values import PATH

Steps = dict[str, dict[str, Any]]


def as_flow(state: RunState) -> str:
    """The `flow:` of an agency.yaml. Tasks that failed are left out, and an `each` step keeps its planner."""
    from ruamel.yaml import YAML

    steps: Steps = {}
    taken = set(state.agency.flow)
    for name, step in state.agency.flow.items():
        if step.remember != LONG_TERM:
            tasks = state.top.artifact(name).tasks if name in state.steps and state.steps[name].versions else ()
            steps |= _expanded(state, name, _written(step), () if step.each else tasks, taken)
    if steps.keys() <= state.agency.flow.keys():
        raise UsageError("no-plan", f"run {state.id} has no finished plan to write out", "use its agency.yaml as it is")
    for review in (step["review"] for step in steps.values() if "may_reopen" in step.get("review", ())):
        review["may_reopen"] = [name for name in review["may_reopen"] if "role" in steps[name]]
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10_000
    yaml.dump({"flow": steps}, text)
    return text.getvalue()


def _expanded(state: RunState, name: str, keys: dict[str, Any], tasks: tuple[Task, ...], taken: set[str]) -> Steps:
    """A step, after the steps that it planned."""
    steps: Steps = {}
    results: dict[str, Step] = {}
    for task in tasks:
        names: dict[str, str] = {}
        for step, done in _planned(state, task):
            new = names[step.name] = _free(step.name, taken)
            results[new] = step
            own = _renamed(_written(step), names) | {key: keys[key] for key in ("when", "after") if key in keys}
            steps |= _expanded(state, new, own, (done,), taken)
    if not results:
        return {name: keys}
    if not keys.pop("plan", {}).get("collect"):
        return steps | {name: keys | {"reads": [*keys.get("reads", ()), *results], "plan": {"depth": 0}}}
    kept = {key: value for key, value in keys.items() if key in ("when", "after", "ttl", "remember")}
    value = [{"to": step.by, "goal": step.goal, "output": f"{{{{ {id} }}}}"} for id, step in results.items()]
    return steps | {name: {"value": value} | kept}


def _planned(state: RunState, planner: Task) -> list[tuple[Step, Task]]:
    """What the planner's last attempt had done, each after what it read."""
    flows = [f for f in state.flows.values() if f.kind == "plan" and f.start and f.start.task == planner.id]
    attempt = flows[-1].id.rpartition("/")[0] if flows else ""
    return [
        (flow.agency.flow[name], task)
        for flow in flows
        if flow.id.rpartition("/")[0] == attempt
        for name, progress in flow.steps.items()
        if (task := state.tasks[progress.round.tasks[0]]).state == "done"
    ]


def _free(name: str, taken: set[str]) -> str:
    free = next(n for n in (name, *(f"{name}_{i}" for i in range(2, len(taken) + 3))) if n not in taken)
    taken.add(free)
    return free


def _renamed(keys: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """A planned step uses nothing but plain paths."""

    def path(text: str) -> str:
        return re.sub(r"^[^.\[]+", lambda root: names.get(root[0], root[0]), text)

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(part) for key, part in value.items()}
        if isinstance(value, str):
            return re.sub(rf"(\{{\{{\s*)({PATH.pattern})", lambda match: match[1] + path(match[2]), value)
        return list(map(filled, value)) if isinstance(value, list) else value

    return {key: list(map(path, value)) if key == "reads" else filled(value) for key, value in keys.items()}


def _written(value: Any) -> Any:
    """As an author would write it: without defaults, or what only a plan has."""
    if isinstance(value, Defined):
        fields = ((key, info, getattr(value, info.name)) for key, info in keys_of(type(value)).items())
        keys = {
            key: "none" if part == () else _written(part)
            for key, info, part in fields
            if part != (info.default if info.default_factory is msgspec.NODEFAULT else info.default_factory())
        }
        if isinstance(value, Step) and value.planned:
            for key in ("on_failure", "plan", *(("goal", "acceptance") if value.tool else ())):
                keys.pop(key, None)
        return keys
    return list(map(_written, value)) if isinstance(value, tuple | list) else msgspec.to_builtins(value)
