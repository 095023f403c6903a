"""An agency's tools, with what their kinds know of them filled in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import Agency, Place, Tool
from agency_agents.definition.build import build, keys_of, unknown_key
from agency_agents.definition.check_paths import option_problems
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import AgencyError, DefinitionError, Problem, SetupError, suggest
from agency_agents.runtime.world import World
from agency_agents.tools import kind_of
from agency_agents.tools.base import Signature, declared

_SERVERS_OWN = ("use", "auth", "allowed_domains")


@contextmanager
def reported(world: World, at: Place, key: str, problems: list[Problem]) -> Iterator[None]:
    """An error becomes a problem at this place; a warning, if it is this machine's."""
    try:
        yield
    except DefinitionError as error:
        problems += error.problems
    except AgencyError as error:
        cause, fix = world.redact(error.cause), error.fix or "check its settings"
        problem = at.problem(key, error.code, cause, fix, isinstance(error, SetupError))
        if problem not in problems:
            problems.append(problem)


async def described(world: World, agency: Agency, problems: list[Problem]) -> dict[str, Tool]:
    """Every tool. A server stands for all the tools on it, each named `server.tool`."""
    tools: dict[str, Tool] = {}
    for tool in agency.tools.values():
        own = kind_of(tool.use).own_templates
        options = {key: value for key, value in tool.options.items() if key not in own}
        problems += option_problems(agency, tool, options | {"pinned": tool.pinned})
        found = await _signatures(world, agency, tool, problems)
        if isinstance(found, Signature):
            tools[tool.name] = _with_signature(tool, found)
        elif found is not None or tool.use == "mcp":
            tools |= _served(agency, tool, found, problems)
        else:  # harmless, so that its mistake is reported once
            tools[tool.name] = replace(tool, effect=tool.effect or "read", trusted=True)
    return tools


def without_unnamed(agency: Agency, tools: dict[str, Tool], problems: list[Problem]) -> Agency:
    """The agency with its described tools, but of a server's only those that it names."""
    names = _names(replace(agency, tools=tools))
    kept = {name: tool for name, tool in tools.items() if name in names or name in agency.tools}
    for name in kept.keys() - agency.tools.keys():
        tool = kept[name]
        for schema in (tool.input_schema, tool.output_schema):
            if fault := schema and schemas.schema_fault(schema):
                cause = f"the server gives '{name}' a schema that is not valid: {fault}"
                fix = "give that tool an input_schema or output_schema of your own"
                problems.append(tool.at.problem("", "bad-schema", cause, fix))
                kept[name] = replace(tool, input_schema=None, output_schema=None)
    for tool in kept.values():
        problems += _lease_problems(tool)
    # A misspelt name is about to be reported, and its fix should list what the server has.
    misspelt = {name.partition(".")[0] for name in names - tools.keys()}
    return replace(agency, tools={n: t for n, t in tools.items() if n.partition(".")[0] in misspelt} | kept)


def _lease_problems(tool: Tool) -> Iterator[Problem]:
    """A misspelt name would be filled in as nothing, and the lease would guard the wrong resource."""
    if tool.lease is None or not (known := declared(tool)):
        return
    for use in uses.templates(tool.at, "lease", tool.lease.resource):
        for name in use.roots():
            if name not in (*known, *tool.pinned, "input", "run"):
                cause = f"the lease of '{tool.name}' uses '{name}', which is not one of its arguments"
                yield tool.at.problem("lease", "unknown-argument", cause, suggest(name, known, "arguments"))


def _names(agency: Agency) -> set[str]:
    """Every name that may stand for a tool."""
    roles, steps, tools = agency.roles.values(), agency.flow.values(), agency.tools.values()
    grants = [grant for role in roles for grant in role.may_request]
    deciders = [
        *(d for step in steps for d in (*uses.deciders_of(agency, step), *(step.approval or ()))),
        *(d for grant in grants for d in grant.by),
    ]
    names = [
        *(name for role in roles for name in (*role.reachable_tools, *role.delegates)),
        *(call.tool for step in steps for call in (step, step.verify, step.undo) if call),
        *(tool.fallback for tool in tools),
        *(decider.by for decider in deciders if decider.by not in agency.roles),
    ]
    return set(filter(None, names))


async def _signatures(
    world: World, agency: Agency, tool: Tool, problems: list[Problem]
) -> Signature | dict[str, Signature] | None:
    with reported(world, tool.at, "use", problems):
        kind, before = world.kind(agency, tool), len(problems)
        with reported(world, tool.at, "use", problems):
            kind.check()
        # With only a setting missing, it can still say what it takes and returns.
        if all(problem.warning for problem in problems[before:]):
            kind.check_tool(tool)
            return await kind.describe()
    return None


def _with_signature(tool: Tool, signature: Signature) -> Tool:
    return replace(
        tool,
        description=tool.description or signature.description,
        input_schema=tool.input_schema or signature.input_schema,
        output_schema=tool.output_schema or signature.output_schema,
        effect=tool.effect or signature.effect,
        accepts_outside=tool.accepts_outside or signature.accepts_outside,
    )


def _served(
    agency: Agency, server: Tool, found: dict[str, Signature] | None, problems: list[Problem]
) -> dict[str, Tool]:
    """`found` is None when the server could not be asked: its tools are then taken on trust."""
    prefix, written = f"{server.name}.", server.options.get("tools")
    written = written if isinstance(written, dict) else {}
    if found is None:
        named = [name.removeprefix(prefix) for name in _names(agency) if name.startswith(prefix)]
        found = dict.fromkeys((*sorted(named), *written), Signature("", {}))
    for name in written.keys() - found.keys():
        cause, fix = f"the server has no tool '{name}'", suggest(name, found, "tools on it")
        problems.append(server.at.problem(f"tools.{name}", "unknown-tool", cause, fix))
    takes = {name: schemas.properties_of(schemas.inline(s.input_schema)) for name, s in found.items()}
    taken = {argument for arguments in takes.values() for argument in arguments}
    tools = {}
    for name, signature in found.items():
        # What is said of an argument holds for the tools that take it. A typo stays, to be found.
        others = taken - takes[name].keys()
        tool = replace(
            server,
            name=prefix + name,
            description="",
            pinned={key: value for key, value in server.pinned.items() if key not in others},
            accepts_outside=tuple(key for key in server.accepts_outside if key not in others),
        )
        if name in written:
            tool = _overridden(agency, tool, name, written[name], problems)
        tools[tool.name] = _with_signature(tool, signature)
    return tools


def _overridden(agency: Agency, tool: Tool, name: str, keys: Any, problems: list[Problem]) -> Tool:
    keys = {"effect": keys} if isinstance(keys, str) else keys or {}
    node = Node.of(keys, tool.at.file, tool.at.line(f"tools.{name}"))
    allowed = {key: info.name for key, info in keys_of(Tool).items() if key not in _SERVERS_OWN}
    problems += (unknown_key(key, node, allowed) for key in node.children if key not in allowed)
    if (own := build(Tool, node, problems)) is None:
        return tool
    problems += option_problems(agency, replace(own, name=tool.name), {"pinned": own.pinned})
    changes = {allowed[key]: getattr(own, allowed[key]) for key in node.children if key in allowed}
    return replace(tool, **changes | {"pinned": tool.pinned | own.pinned})
