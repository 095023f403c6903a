"""Outside text: where it flows, and which writes it must not reach.

Any tool result that is not `trusted` may control every model that reads it, approvers included.
"""

from collections.abc import Iterable, Iterator

from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import Agency, Decider, Step, Tool
from agency_agents.errors import Problem
from agency_agents.values import Schema

Trail = tuple[str, ...]
"""From the tool that brought outside text in, through the steps that carried it."""


def exposed(
    agency: Agency, tool: Tool, approvers: Iterable[Decider], arguments: Iterable[str]
) -> list[str]:
    """Which of these arguments of a write outside text may not reach, under these approvers."""
    deciders = list(approvers)
    if not tool.writes or any(d.by not in agency.roles for d in deciders):
        return []
    names = [name for name in arguments if name not in (*tool.accepts_outside, *tool.pinned)]
    fields = schemas.properties_of(schemas.inline(tool.input_schema or {}))
    return [name for name in names if not deciders or _is_free_text(fields.get(name, {}))]


def _is_free_text(schema: Schema) -> bool:
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_is_free_text, alternatives))
    if schema.keys() & {"enum", "const", "pattern"} or schema.get("type") == "null":
        return False
    kinds = schemas.types_of(schema)
    if kinds == {"array"}:
        return _is_free_text(schemas.items_of(schema))
    if kinds == {"object"} and schema.get("additionalProperties") is False:
        return any(map(_is_free_text, schemas.properties_of(schema).values()))
    return not kinds or bool(kinds - {"number", "boolean"})


def outside_problems(agency: Agency, order: list[str]) -> Iterator[Problem]:
    trails: dict[str, Trail] = {}
    for step in (agency.flow[name] for name in order):
        roots = map(uses.root_of, uses.dependencies(agency, step).paths)
        read = next((trails[root] for root in roots if root in trails), ())
        names = uses.tools_of(agency, step)
        untrusted = [name for name in names if not agency.tools[name].trusted]
        if trail := read or tuple(f"tool '{name}'" for name in untrusted[:1]):
            trails[step.name] = (*trail, f"step '{step.name}'")
        for tool in (agency.tools[name] for name in names):
            # A write's own result comes after it; the gate watches for a second call.
            others = tuple(f"tool '{name}'" for name in untrusted if name != tool.name)
            reaching = _reaching(step, tool, trails, read or others[:1])
            yield from _write_problems(agency, step, tool, reaching)


def _reaching(step: Step, tool: Tool, trails: dict[str, Trail], seen: Trail) -> dict[str, Trail]:
    """The arguments that outside text can shape."""
    if step.role:
        names = schemas.properties_of(schemas.inline(tool.input_schema or {}))
        return dict.fromkeys(names, seen) if seen else {}
    each = uses.Use(step.at, "each", step.each, "expression").roots() if step.each else []
    return {
        name: trails[origin]
        for name, value in step.with_.items()
        for use in uses.templates(step.at, name, value)
        for root in use.roots()
        for origin in (each if root == "item" else [root])
        if origin in trails and origin != step.name
    }


def _write_problems(
    agency: Agency, step: Step, tool: Tool, reaching: dict[str, Trail]
) -> Iterator[Problem]:
    approvers = uses.approvers_of(agency, step, tool.name)
    if names := exposed(agency, tool, approvers, reaching):
        path = " -> ".join(
            (*reaching[names[0]], f"step '{step.name}'", f"{tool.name}({', '.join(names)})")
        )
        guard = "only a role approves" if approvers else "nobody approves"
        fix = (
            "have a person approve it, list the argument in the tool's accepts_outside, "
            "or mark the first tool `trusted: true`"
        )
        if approvers:
            fix = f"pin the argument, give it an enum or a pattern, {fix}"
        cause = f"outside text reaches a write that {guard}: {path}"
        yield step.at.problem("approval", "outside-text", cause, fix)
