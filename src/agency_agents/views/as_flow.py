"""A run's flow with its plans written out, so that a plan that worked can be kept as a fixed flow."""

import io
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from agency_agents.core.state import RunState
from agency_agents.core.workbench import Task
from agency_agents.definition.agency import LONG_TERM, Defined, Planning, Step
from agency_agents.definition.build import keys_of
from agency_agents.definition.check_delegation import writes
from agency_agents.definition.uses import root_of
from agency_agents.errors import UsageError
from agency_agents.values import PATH
from agency_agents.views.history import flows_by_task

Steps = dict[str, dict[str, Any]]


def as_flow(state: RunState) -> str:
    """The `flow:` of an agency.yaml. Failed tasks are left out. A step that runs more than once keeps its planner."""
    from ruamel.yaml import YAML

    steps: Steps = {}
    taken = set(state.agency.flow)
    for name, step in state.agency.flow.items():
        if step.remember == LONG_TERM:
            continue
        once = name in state.steps and state.steps[name].versions and not (step.each or step.repeat or step.ttl)
        keys = _written(step)
        steps |= _expanded(state, name, keys, state.top.artifact(name).tasks[0], {}, taken) if once else {name: keys}
    if steps.keys() <= state.agency.flow.keys():
        raise UsageError("no-plan", f"run {state.id} has no finished plan to write out", "use its agency.yaml as it is")
    for review in (step["review"] for step in steps.values() if "may_reopen" in step.get("review", ())):
        review["may_reopen"] = [name for name in review["may_reopen"] if "role" in steps[name]]
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10_000
    yaml.dump({"flow": steps}, text)
    return text.getvalue()


def _expanded(
    state: RunState, name: str, keys: dict[str, Any], task: Task, outer: dict[str, str], taken: set[str]
) -> Steps:
    """A step, after the steps that it planned. `outer` has the new names of the tasks around it."""
    steps: Steps = {}
    results, names, agency = [], dict(outer), state.agency
    for step, done in _planned(state, task):
        new = names[step.name] = _free(step.name, taken)
        own = _gated(_renamed(_written(step), names), keys, taken, writes(agency, step))
        if step.role and agency.roles[step.role].delegates:  # as it stays, if it worked alone
            own["plan"] = {"depth": 0}
        steps |= _expanded(state, new, own, done, names, taken)
        results.append((new, {"to": step.by, "goal": _renamed({"goal": step.goal}, names)["goal"]}))
    planner = state.step_of(task)
    if (results or planner.planned) and not writes(agency, replace(planner, plan=Planning(depth=0))):
        keys.pop("approval", None)  # its tasks have it
    if not results:
        return {name: keys}
    if not planner.plan.collect:
        return steps | {name: keys | {"reads": [*keys.get("reads", ()), *dict(results)], "plan": {"depth": 0}}}
    kept = {key: value for key, value in keys.items() if key in ("when", "after", "remember")}
    return steps | {name: {"value": [card | {"output": f"{{{{ {id} }}}}"} for id, card in results]} | kept}


def _gated(own: dict[str, Any], planner: dict[str, Any], steps: set[str], does_write: bool) -> dict[str, Any]:
    """A task waits for all that its planner did. One that writes is also skipped where its planner would be."""
    required = [path for path in planner.get("reads", ()) if does_write and root_of(path) in steps]
    reads = list(dict.fromkeys((*own.get("reads", ()), *required)))
    before = (root_of(path) for key in ("reads", "may_read", "after") for path in planner.get(key, ()))
    after = [root for root in dict.fromkeys(before) if root in steps and root not in map(root_of, reads)]
    return own | {
        key: value for key, value in (("reads", reads), ("after", after), ("when", planner.get("when"))) if value
    }


def _planned(state: RunState, planner: Task) -> list[tuple[Step, Task]]:
    """What the planner's last attempt had done, each after what it read."""
    flows = [flow for flow in flows_by_task(state)[planner.id] if flow.kind == "plan"]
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
            for key in ("on_failure", "plan", *(("goal", "acceptance", "review") if value.tool else ())):
                keys.pop(key, None)
        return keys
    return list(map(_written, value)) if isinstance(value, tuple | list) else msgspec.to_builtins(value)
