"""Outside text: where it flows, and which writes it must not reach.

Any tool result that is not `trusted` may control every model that reads it, approvers included.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import MEMORY, RECALL, Agency, Decider, Step, Tool, Undo
from agency_agents.errors import Problem
from agency_agents.values import Schema

Trail = tuple[str, ...]
"""From the tool that brought outside text in, through the steps that carried it."""
_SHOWN = 8


def exposed(agency: Agency, tool: Tool, approvers: Iterable[Decider], arguments: Iterable[str]) -> list[str]:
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
    start: dict[str, Trail] = {"input": ("the webhook's body",)} if agency.webhook else {}
    problems = list(_followed(agency, order, trails := dict(start)))
    kept = (name for name, step in agency.flow.items() if step.remember or step.agency or uses.plans(agency, step))
    if uses.memory_paths(agency) and (carrier := next((name for name in kept if name in trails), None)):
        problems = list(_followed(agency, order, start | {MEMORY: (*trails[carrier], "memory")}))
    return iter(problems)


def _followed(agency: Agency, order: list[str], trails: dict[str, Trail]) -> Iterator[Problem]:
    """Adds the trail of each step that outside text reaches."""
    for step in (agency.flow[name] for name in order):
        roots = map(uses.root_of, uses.dependencies(agency, step).paths)
        read = next((trails[root] for root in roots if root in trails), ())
        names = uses.tools_of(agency, step)
        heard = [n for n in (*names, *_reviewers_tools(agency, step)) if _brings_outside(agency, agency.tools[n])]
        if inner := agency.agencies.get(step.agency or ""):
            heard += (name for one in inner.tree() for name, tool in one.tools.items() if not tool.trusted)
            yield from _passed_on(inner, step, read, trails)
        if trail := read or tuple(f"tool '{name}'" for name in heard[:1]):
            short = trail if len(trail) < _SHOWN else (*trail[:2], "…", *trail[4:])
            trails[step.name] = (*short, f"step '{step.name}'")
        if "approval" not in step.at.unread:
            yield from _step_problems(agency, step, trails, read, heard)


def _brings_outside(agency: Agency, tool: Tool) -> bool:
    """Trusting a recall does not clean what the agency may have remembered from outside."""
    if tool.use == RECALL and tool.trusted:
        return bool(agency.webhook) or any(not t.trusted for one in agency.tree() for t in one.tools.values())
    return not tool.trusted


def _passed_on(inner: Agency, step: Step, read: Trail, trails: dict[str, Trail]) -> Iterator[Problem]:
    """An agency that is safe by itself may not be when its input is outside text."""
    graph = {name: uses.dependencies(inner, one).all for name, one in inner.flow.items()}
    start = {"input": (*read, f"step '{step.name}'")} if read and _reaching(step, step, trails) else {}
    start |= {MEMORY: trails[MEMORY]} if MEMORY in trails else {}
    with suppress(CycleError):  # its own check reports that
        for problem in _followed(inner, list(TopologicalSorter(graph).static_order()), start) if start else ():
            yield replace(problem, file=step.at.file, line=step.at.line("with"))


def _reviewers_tools(agency: Agency, step: Step) -> list[str]:
    """A reviewer's changes shape the work, so what the reviewer hears reaches it too."""
    names: list[str] = []
    for decider in step.review.by if step.review and step.role else ():
        role = agency.roles.get(decider.by)
        names += role.reachable_tools if role else [decider.by]
    return [name for name in names if name in agency.tools]


def _step_problems(
    agency: Agency, step: Step, trails: dict[str, Trail], read: Trail, heard: list[str]
) -> Iterator[Problem]:
    for tool in (agency.tools[name] for name in uses.tools_of(agency, step)):
        if not step.tool:
            # A write's own result comes after it; the gate watches for a second call.
            seen = read or tuple(f"tool '{name}'" for name in heard if name != tool.name)[:1]
            schema = schemas.inline(tool.input_schema or {})
            is_open = "properties" not in schema and schema.get("additionalProperties", True)
            names = ["…"] if is_open else list(schemas.properties_of(schema))
            reaching = dict.fromkeys(names, seen) if seen else {}
        else:
            reaching = _reaching(step, step, trails)
        approvers = uses.approvers_of(agency, step, tool.name)
        yield from _write_problems(agency, step, tool, approvers, reaching)
        if step.undo and step.undo.tool in agency.tools:  # the write's approval covers it
            undo, reaching = agency.tools[step.undo.tool], _reaching(step, step.undo, trails)
            yield from _write_problems(agency, step, undo, approvers, reaching)


def _reaching(step: Step, call: Step | Undo, trails: dict[str, Trail]) -> dict[str, Trail]:
    """The arguments that outside text can shape."""
    each = uses.Use(step.at, "each", step.each, "expression").roots() if step.each else []
    origins = {"item": each, "output": [step.name]}
    return {
        name: trails[origin]
        for name, value in call.with_.items()
        for use in uses.templates(step.at, name, value)
        for root in use.roots()
        for origin in origins.get(root, [root])
        if origin in trails and (origin != step.name or call is not step or step.repeat)
    }


def _write_problems(
    agency: Agency, step: Step, tool: Tool, deciders: tuple[Decider, ...], reaching: dict[str, Trail]
) -> Iterator[Problem]:
    # Outside text may also see to it that a condition is false.
    approvers = [decider for decider in deciders if not decider.when]
    if names := exposed(agency, tool, approvers, reaching):
        places = dict.fromkeys((*reaching[names[0]], f"step '{step.name}'"))
        path = " -> ".join((*places, f"{tool.name}({', '.join(names)})"))
        guard = "only a role approves" if approvers else "nobody approves"
        if any(decider.when for decider in deciders):
            guard += " every time"
        fix = (
            "have a person approve it, list the argument in the tool's accepts_outside, "
            "or mark the first tool `trusted: true`"
        )
        if approvers:
            fix = f"pin the argument, give it an enum or a pattern, {fix}"
        cause = f"outside text reaches a write that {guard}: {path}"
        yield step.at.problem("approval", "outside-text", cause, fix)
