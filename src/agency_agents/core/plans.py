"""Plans: the contract of one, its tasks as steps, and a delivery made of their results."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from agency_agents.core.contracts import NOTE, STATUS, Contract, Delivery, Shortcut, Violation
from agency_agents.definition import schemas
from agency_agents.definition.agency import PERSON, Agency, Decider, Planning, Review, Role, Step
from agency_agents.definition.check_delegation import writes
from agency_agents.definition.expressions import FILE, ExpressionError, paths_in_template, templates_in
from agency_agents.definition.schemas import closed
from agency_agents.patterns import regex
from agency_agents.values import PATH, Schema, dumps, leaves, lookup, split_path

FROM = "_from"
_TEXT: Schema = {"type": "string"}
_TEXTS: Schema = {"type": "array", "items": _TEXT}
_PLAIN_PATH = regex(rf"\{{\{{\s*{PATH.pattern}\s*\}}\}}")
_KEYS = ("id", "from", "to", "goal", "acceptance", "reads")
_CHOSEN_TASKS = 8
"""The most that a decoder that we control is offered: its grammar grows with each."""


class _PlanContract(Contract):
    """Models number their tasks, and write null for what a task lacks. Both have one meaning."""

    def _parse(self, text: str) -> tuple[Any, list[str]]:
        reply, repairs = super()._parse(text)
        if isinstance(reply, dict) and isinstance(tasks := reply.get("tasks"), list):
            reply["tasks"] = [_regular(task) if isinstance(task, dict) else task for task in tasks]
            repairs += ["named numbered tasks, or dropped null from them"] if reply["tasks"] != tasks else []
        return reply, repairs


def _regular(task: dict[str, Any]) -> dict[str, Any]:
    def named(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(named, path))
        return f"t{path}" if isinstance(path, int | str) and str(path)[:1].isdecimal() else path

    return {key: named(part) if key in ("id", "reads") else part for key, part in task.items() if part is not None}


@lru_cache(maxsize=64)
def plan_contract(most: int, with_tools: bool) -> Contract:
    fields = {
        "id": _TEXT | {"description": "A short name that starts with a letter."},
        "to": _TEXT | {"description": "One of the delegates."},
        "goal": _TEXT,
        "acceptance": {"anyOf": [_TEXTS, _TEXT], "description": "What its result must meet."},
        "reads": _TEXTS | {"description": "Names of what you were shown, and ids of tasks whose results it needs."},
    }
    if with_tools:
        fields["with"] = {"type": "object", "description": "A tool's arguments. {{ id.field }} passes a result."}
    task = {"type": "object", "properties": fields, "required": ["id", "to", "goal"]}
    return _PlanContract(closed({"tasks": {"type": "array", "items": task, "maxItems": most}}))


def plan_choices(agency: Agency, planner: Role, step: Step, readable: list[str], taken: Collection[str]) -> Schema:
    """A plan that cannot name what does not exist, nor wait for itself."""
    free = (f"t{n}" for n in range(1, len(taken) + _CHOSEN_TASKS + 1) if f"t{n}" not in taken)
    ids = [next(free) for _ in range(min(step.plan.tasks, _CHOSEN_TASKS))]
    sentence = {"type": "string", "minLength": 10, "maxLength": 200}

    def task(n: int, to: str) -> Schema:
        fields: dict[str, Schema] = {"id": {"const": ids[n]}, "to": {"const": to}, "goal": sentence}
        if to not in agency.roles:
            return closed(fields | {"with": _arguments(agency, to)})
        paths = [*readable, *ids[:n]]
        reads = {"type": "array", "maxItems": min(len(paths), 3)} | ({"items": {"enum": paths}} if paths else {})
        return closed(fields | {"acceptance": {"type": "array", "items": sentence, "maxItems": 2}, "reads": reads})

    tasks = [{"anyOf": [task(n, to) for to in planner.delegates]} for n in range(len(ids))]
    return closed({"tasks": {"type": "array", "prefixItems": tasks, "minItems": 1, "maxItems": len(ids)}})


def _arguments(agency: Agency, name: str) -> Schema:
    tool = agency.tools[name]
    shape = schemas.inline(tool.input_schema or {})
    fields = {key: field for key, field in schemas.properties_of(shape).items() if key not in tool.pinned}
    return closed(fields) | {"required": [key for key in shape.get("required", ()) if key in fields]}


def delegates(agency: Agency, planner: Role) -> str:
    """What a planner is told of those it can call on."""

    def line(name: str) -> str:
        if role := agency.roles.get(name):
            gives = ", ".join(schemas.properties_of(schemas.inline(role.output))) or "a value"
            splits = " It splits its goal further." if role.delegates else ""
            return f"{name}: {role.description or role.instructions.partition(chr(10))[0]} Delivers {gives}.{splits}"
        return f"{name} (a tool): {agency.tools[name].description} Takes {dumps(_arguments(agency, name))}"

    return "\n".join(map(line, planner.delegates))


def task_faults(
    tasks: list[Any], agency: Agency, planner: Role, readable: Mapping[str, Any], taken: Collection[str]
) -> Iterator[str]:
    """What a plan may not do though an author might. The static check finds the rest."""
    ids = [task["id"] for task in tasks]
    for n, task in enumerate(tasks):
        if task["id"] in taken or task["id"] in ids[:n]:
            yield f"tasks.{n}.id: '{task['id']}' is taken; use another"
        if task["to"] not in planner.delegates:
            yield f"tasks.{n}.to: '{task['to']}' is not a delegate; use one of: {', '.join(planner.delegates)}"
        known = _KEYS if task["to"] in agency.roles else (*_KEYS, "with")
        for key in (key for key in task if task[key] and key not in known):  # `depends_on` would be lost
            yield f"tasks.{n}: this task has no '{key}'; put what it needs in its goal and reads"
        texts, paths = (
            list(templates_in([task["goal"], task.get("acceptance"), task.get("with")])),
            [*task.get("reads", ())],
        )
        if any(re.search(r"\{[{%#]", _PLAIN_PATH.sub("", text)) for text in texts):
            yield f"tasks.{n}: only a plain path may stand between {{{{ and }}}}"
            continue
        for text in texts:
            with suppress(ExpressionError):  # the static check reports it
                paths += paths_in_template(text)  # as they will be filled in: `a.n-input.pin` holds two
        for path in paths:
            if not _may_read(path, readable, ids):
                yield f"tasks.{n}.reads: '{path}' cannot be read; use: {', '.join((*readable, *ids))}"


def _may_read(path: str, readable: Mapping[str, Any], siblings: list[str]) -> bool:
    if path in readable or path.startswith(FILE) or not PATH.fullmatch(path):
        return path in readable
    steps = split_path(path)
    shown = ((split_path(name), value) for name, value in readable.items() if not name.startswith(FILE))
    within = (lookup(value, steps[len(start) :]) for start, value in shown if steps[: len(start)] == start)
    return steps[0] in siblings or any(value is not None for value in within)


def as_step(task: Mapping[str, Any], agency: Agency, planner: Role, above: Step) -> Step:
    """A planned task is an ordinary step. Its failure goes back to its planner, and not to a person."""
    to, plan, criteria = task["to"], above.plan, task.get("acceptance") or ()
    step = Step(
        name=task["id"],
        planned=True,
        goal=task["goal"],
        acceptance=(criteria,) if isinstance(criteria, str) else tuple(criteria),
        reads=tuple(dict.fromkeys(task.get("reads", ()))),
        deadline=above.deadline,
        on_failure="skip",
    )
    # No role decides on its own work.
    judges = (Decider(by=planner.id),) if plan.accepted_by is None else plan.accepted_by
    judges = tuple(judge for judge in judges if judge.by != to)
    step = replace(step, review=Review(by=judges, revisions=1) if criteria and judges else None)
    if role := agency.roles.get(to):
        reviewers = tuple(replace(one, by=PERSON) if one.by == to else one for one in plan.review)
        plan = replace(plan, collect=False, review=reviewers, accepted_by=plan.accepted_by and (judges or None))
        step = replace(step, role=to, plan=plan if role.delegates else Planning())
    else:
        step = replace(step, tool=to, with_=task.get("with") or {})
    # A planner's `approval` is about writes, so a tool that reads keeps its own.
    return replace(step, approval=above.approval) if writes(agency, step) else step


class ByReference(Shortcut):
    """The planner's own contract, in which `{_from: [path, …]}` stands for a field: results need no retyping."""

    def __init__(self, whole: Contract, results: Mapping[str, Any]) -> None:
        fields = whole.body["properties"]
        either = {name: {"anyOf": [closed({FROM: _TEXTS}), fields[name]]} for name in fields}
        super().__init__(whole.body | {"properties": either}, whole)
        self._results = results

    def choices(self, narrowed: Schema | None) -> Schema | None:
        """With just the paths whose values fit each field. `narrowed` is the whole contract with its choices."""
        paths = list(self._results.items())
        paths += [(f"{id}.{key}", v) for id, result in paths if isinstance(result, dict) for key, v in result.items()]
        narrowed = self.whole.body if narrowed is self.body else narrowed
        fields = {}
        for name, field in self.whole.body["properties"].items():
            fits = schemas.validator(field).is_valid
            found = [path for path, value in paths if value is not None and fits(value)]
            most = len(found) if schemas.types_of(field) == {"array"} else 1
            listed = {"type": "array", "items": {"enum": found}, "minItems": 1, "maxItems": most}
            typed = (narrowed or {}).get("properties", {}).get(name)
            if forms := [*([closed({FROM: listed})] if found else []), *([typed] if typed else [])]:
                fields[name] = {"anyOf": forms}
        whole = set(self.whole.body.get("required", ())) <= fields.keys()
        return self.whole.body | {"properties": fields} if whole else narrowed

    def expand(self, reply: Delivery) -> Any:
        fields = {name: self._resolved(name, part) for name, part in reply.value.items()}
        return self.whole.read(dumps(fields | {STATUS: reply.status, NOTE: reply.note})).value

    def _resolved(self, name: str, part: Any) -> Any:
        field = self.whole.body["properties"].get(name)
        if field is None or not (isinstance(part, dict) and part.keys() == {FROM}):
            return part
        paths = dict.fromkeys(str(path) for _, path in leaves(part))
        values = [lookup(self._results, split_path(path)) for path in paths]
        if None in values or not values:
            raise Violation(f"{name}: each path must lead into a result ({', '.join(self._results)})")
        if schemas.types_of(field) == {"array"}:
            return [one for value in values for one in (value if isinstance(value, list) else [value])]
        if all(isinstance(value, str) for value in values):
            return "\n\n".join(values)
        return values[0] if len(values) == 1 else values
