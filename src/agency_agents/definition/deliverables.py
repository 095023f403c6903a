"""The schema of what each step delivers, and so of whatever a path can start with."""

from collections.abc import Mapping

from agency_agents.definition import schemas
from agency_agents.definition.agency import MEMORY, PLANS, TEXT, Agency, Step
from agency_agents.definition.uses import plans, roles_of, root_of
from agency_agents.values import PATH, Schema, split_path

RUN: Schema = {"properties": {"id": {"type": "string"}, "date": {"type": "string"}}}


def task_schema(agency: Agency, step: Step) -> Schema:
    """What one task of a step delivers."""
    if step.plan.collect and plans(agency, step):
        return _collected(agency, step)
    if step.role in agency.roles:
        return step.output or agency.roles[step.role].output
    if step.panel and (members := roles_of(agency, step)[: len(step.panel.roles)]):
        return {"anyOf": [with_confidence(member.output) for member in members]}
    if step.agency in agency.agencies and (inner := agency.agencies[step.agency]).flow:
        return output_schema(inner)
    if step.tool in agency.tools:
        return agency.tools[step.tool].output_schema or {}
    if not step.ask or "output" in step.at.unread:
        return {}
    return TEXT if step.output is None else step.output


def own_contract(agency: Agency, step: Step) -> Schema:
    """What only passes on others' checked work has none: its figures would be held to the wrong input."""
    return {} if step.agency or (step.plan.collect and plans(agency, step)) else task_schema(agency, step)


def cites(agency: Agency) -> bool:
    """Whether any of its steps, or anyone they delegate to, delivers a quote or a source."""
    steps = agency.flow.values()
    outputs = (*(task_schema(agency, s) for s in steps), *(role.output for s in steps for role in roles_of(agency, s)))
    return any(schemas.cites(schemas.inline(output)) for output in outputs)


def _collected(agency: Agency, step: Step) -> Schema:
    delegates = agency.roles[str(step.role)].delegates
    outputs = [agency.roles[name].output if name in agency.roles else {} for name in delegates]
    known = all(outputs) and step.role not in delegates
    text, output = {"type": "string"}, {"anyOf": list(map(schemas.inline, outputs))} if known else {}
    return {"type": "array", "items": {"type": "object", "properties": {"to": text, "goal": text, "output": output}}}


def with_confidence(output: Schema) -> Schema:
    """A panel member's contract."""
    shape = schemas.inline(output)
    fields = schemas.properties_of(shape) | {"confidence": {"type": "number", "minimum": 0, "maximum": 1}}
    return shape | {"properties": fields, "required": list(dict.fromkeys((*shape.get("required", ()), "confidence")))}


def roots_at_start(agency: Agency) -> dict[str, Schema]:
    written = "input" in (*agency.at.lines, *agency.at.unread)
    nothing = {} if written else {"additionalProperties": False}
    return {"input": schemas.inline(agency.input) or nothing, "run": RUN}


def all_roots(agency: Agency) -> dict[str, Schema]:
    shared = roots_at_start(agency)
    for name, step in agency.flow.items():
        one = {} if "each" in step.at.unread else schemas.inline(task_schema(agency, step))
        shared[name] = {"type": "array", "items": one} if step.each else one
    saved = {step.remember: shared[name] for name, step in agency.flow.items() if step.remember}
    return shared | {MEMORY: {"properties": {PLANS: {}} | saved, "additionalProperties": True}}


def schema_of(expression: str, roots: Mapping[str, Schema]) -> Schema:
    """`{}` unless the expression is just a valid path."""
    if not PATH.fullmatch(path := expression.strip()) or root_of(path) not in roots:
        return {}
    try:
        return schemas.schema_at(roots[root_of(path)], split_path(path)[1:])
    except schemas.PathError:
        return {}


def output_schema(agency: Agency) -> Schema:
    """As far as it is known: `billing or tech` is either, and other expressions are anything."""
    roots = all_roots(agency)

    def schema(expression: str) -> Schema:
        return {"anyOf": [schema_of(path, roots) for path in expression.split(" or ")]}

    wanted = agency.output or list(agency.flow)[-1]
    if isinstance(wanted, str):
        return schema(wanted)
    return {"properties": {key: schema(expression) for key, expression in wanted.items()}}
