"""A registry tool outside any agency: checked before it is stored, and called through the gate."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agency_agents.definition import load
from agency_agents.definition.agency import PERSON, Agency, Step, Tool
from agency_agents.definition.build import build
from agency_agents.definition.check import check
from agency_agents.definition.inputs import typed
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import DefinitionError, Problem, UsageError, suggest
from agency_agents.runtime.describing import described, without_unnamed
from agency_agents.runtime.runner import Runner
from agency_agents.store import registry
from agency_agents.tools import KINDS
from agency_agents.tools.base import declared
from agency_agents.values import leaves
from agency_agents.views.result import Result


async def add(runner: Runner, name: str, definition: Node) -> list[Problem]:
    """Store a definition that has no mistakes. Returns its warnings."""
    if name == PERSON or not re.fullmatch(r"[^\W\d][\w-]*", name):
        raise UsageError("bad-name", f"a tool cannot be named '{name}'", "use letters, digits and _")
    problems: list[Problem] = []
    agency, tools = await _around(runner, name, problems, definition)
    problems += (p for p in check(replace(agency, tools=tools), ()) if p.code != "no-flow")
    if not all(problem.warning for problem in problems):
        raise DefinitionError(problems)
    registry.save(runner.store.db, name, definition.value)
    return problems


async def offered(runner: Runner, name: str, problems: list[Problem]) -> list[Tool]:
    """The tool as it is described; for a server, every tool on it."""
    _, tools = await _around(runner, name, problems)
    found = [tool for one, tool in tools.items() if name in (one, one.partition(".")[0])]
    if not found and not problems:
        raise _unknown(name, tools)
    return found


def _unknown(name: str, tools: Mapping[str, Tool]) -> UsageError:
    return UsageError("unknown-tool", f"there is no tool '{name}'", suggest(name, tools, "tools"))


async def call(runner: Runner, name: str, given: Mapping[str, str], input: Mapping[str, str], shadow: bool) -> Result:
    """A run of one step. `given` has the arguments as they were typed."""
    problems: list[Problem] = []
    agency, tools = await _around(runner, name, problems)
    if problems:
        raise DefinitionError(problems)
    if name not in tools:
        raise _unknown(name, tools)
    takes = declared(tools[name])
    # The values travel as input, so that none is read as a template.
    values = [typed(text, takes.get(key, {})) for key, text in given.items()]
    with_ = {key: f"{{{{ input.arguments[{n}] }}}}" for n, key in enumerate(given)}
    step = Step(name="call", tool=name, with_=with_, on_failure="fail")
    fields = {"properties": {key: {} for key in ("arguments", *input)}, "required": []}
    agency = replace(agency, name=name, input=fields, flow={step.name: step})
    agency = without_unnamed(agency, tools, problems)
    for problem in (*problems, *check(agency, ())):
        fix = "add it as KEY=VALUE" if problem.code == "missing-argument" else problem.fix
        raise UsageError(problem.code, problem.cause, fix)
    for path in missing_input(agency, input):
        raise UsageError("bad-input", f"the tool uses input.{path}", f"add --input {path}=…")
    return await runner.run(agency, {**input, "arguments": values}, shadow=shadow)


def missing_input(agency: Agency, input: Mapping[str, Any]) -> list[str]:
    written = str([(tool.options, tool.pinned) for tool in agency.tools.values()])
    return [key for key in re.findall(r"\{\{[^}]*?\binput\.(\w+)", written) if key not in input]


async def _around(
    runner: Runner, name: str, problems: list[Problem], definition: Node | None = None
) -> tuple[Agency, dict[str, Tool]]:
    """An agency in the working folder, with no flow, and its tools: this one and those it names."""
    stored = registry.definitions(runner.store.db)
    names = [name.partition(".")[0]]
    if definition is None:
        registry.find(stored, names[0])
    tools: dict[str, Tool] = {}
    for one in names:
        node = definition or Node.of(stored[one], f"registry tool '{one}'")
        mistakes: list[Problem] = []
        if (tool := build(Tool, node, mistakes)) is None or mistakes:
            raise DefinitionError(mistakes)
        tools[one], definition = load.named(one, tool), None
        if (use := tools[one].use) not in KINDS:  # a function belongs to one agency's tools.py
            cause, fix = f"'{use}' is not a kind of tool", suggest(use, KINDS, "kinds")
            raise DefinitionError([tool.at.problem("use", "unknown-tool", cause, fix)])
        keys = ((path, str(leaf).partition(".")[0]) for path, leaf in leaves(node.value))
        others = {other for path, other in keys if {"fallback", "approval"} & set(path)}
        names += sorted(others & stored.keys() - set(names))
    agency = Agency(folder=str(Path.cwd()), input={"type": "object"}, tools=tools)
    return agency, await described(runner.world, agency, problems)
