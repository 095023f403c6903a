"""The static check: every mistake that can be found without spending anything."""

import re
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter

from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import PERSON, TIERS, Agency, Check, Decider, Place, Role, Step
from agency_agents.definition.check_paths import path_problems
from agency_agents.definition.outside import outside_problems
from agency_agents.errors import Problem, suggest

RESERVED = ("input", "item", "output", "run", "memory")
_ONLY_WITH = {
    "with": ("tool",), "verify": ("tool",), "undo": ("tool",), "output": ("ask",),
    "parts": ("role",), "goal": ("role",), "acceptance": ("role",), "review": ("role", "tool"),
    "approval": ("role", "tool"),
}  # fmt: skip


def check(agency: Agency, functions: Collection[str]) -> Iterator[Problem]:
    """`agency` has its tools described. `functions` are the callables in its tools.py."""
    if not agency.flow and "flow" not in agency.at.lines:
        fix = "add `flow:` with a step, such as `draft: {role: writer, reads: [input]}`"
        yield agency.at.problem("", "no-flow", "the agency has no flow", fix)
    elif not agency.flow:
        yield agency.at.problem("flow", "no-flow", "the flow has no steps", "add a step")
    for role in agency.roles.values():
        yield from _role_problems(agency, role)
    for step in agency.flow.values():
        yield from _step_problems(agency, step)
        yield from _review_problems(agency, step)
        yield from _effect_problems(agency, step)
    checks = [one for role in agency.roles.values() for one in role.checks]
    for one in checks + [one for step in agency.flow.values() for one in step.checks]:
        yield from _check_problems(one, functions)
    yield from _tool_problems(agency)
    yield from path_problems(agency)
    yield from _order_problems(agency)


def _known(
    at: Place, key: str, name: str | None, known: Collection[str], what: str
) -> Iterator[Problem]:
    if name is not None and name not in known:
        fix = suggest(name, known, f"{what}s")
        yield at.problem(key, f"unknown-{what}", f"there is no {what} '{name}'", fix)


def _role_problems(agency: Agency, role: Role) -> Iterator[Problem]:
    for index, name in enumerate(role.tools):
        yield from _known(role.at, f"tools.{index}", name, agency.tools, "tool")
    for grant in role.may_request:
        yield from _known(grant.at, "tool", grant.tool, agency.tools, "tool")
    yield from _known(
        role.at, "model", role.model, dict.fromkeys((*TIERS, *agency.models)), "model"
    )
    if role.autonomy == "L0" and role.reachable_tools:
        cause = f"role '{role.id}' has tools, which needs autonomy L1, but it is limited to L0"
        yield role.at.problem(
            "autonomy", "autonomy-exceeded", cause, "raise it to L1, or remove the tools"
        )


def _step_problems(agency: Agency, step: Step) -> Iterator[Problem]:
    at, who = step.at, f"step '{step.name}'"
    if step.name in RESERVED or not re.fullmatch(r"[^\W\d][\w-]*", step.name):
        fix = f"use letters, digits and _, and none of: {', '.join(RESERVED)}"
        yield at.problem("", "bad-name", f"a step cannot be named '{step.name}'", fix)
    kinds = [key for key in ("role", "tool", "ask") if key in at.lines or getattr(step, key)]
    if len(kinds) != 1 or not getattr(step, kinds[0]):
        cause = (
            f"{who} has {' and '.join(kinds)}" if kinds[1:] else f"{who} does not say who does it"
        )
        yield at.problem("", "step-kind", cause, "give it exactly one of role, tool and ask")
        return
    for key, allowed in _ONLY_WITH.items():
        if key in at.lines and kinds[0] not in allowed:
            cause = f"'{key}' has no effect on {who}, which is a '{kinds[0]}' step"
            fix = "a role is given data with `reads`" if key == "with" else "remove it"
            yield at.problem(key, "misplaced-key", cause, fix)
    yield from _known(at, "role", step.role, agency.roles, "role")
    yield from _known(at, "tool", step.tool, agency.tools, "tool")
    if step.parts and step.role in agency.roles:
        fields = schemas.properties_of(schemas.inline(agency.roles[step.role].output))
        lists = [name for name, schema in fields.items() if "array" in schemas.types_of(schema)]
        yield from _known(step.parts.at, "field", step.parts.field, lists, "list")


def _review_problems(agency: Agency, step: Step) -> Iterator[Problem]:
    for decider in uses.deciders_of(agency, step):
        yield from _decider_problems(agency, step, decider)
    for index, name in enumerate(step.review.may_reopen if step.review else ()):
        assert step.review
        used = uses.dependencies(agency, step).required
        allowed = [other for other in used if agency.flow[other].role]
        if name not in allowed:
            cause = f"only a role's step that '{step.name}' reads can be reopened, not '{name}'"
            fix = suggest(name, allowed, "steps that it reads")
            yield step.review.at.problem(f"may_reopen.{index}", "bad-reopen", cause, fix)


def _decider_problems(agency: Agency, step: Step, decider: Decider) -> Iterator[Problem]:
    yield from _known(
        decider.at, "by", decider.by, [PERSON, *agency.roles, *agency.tools], "decider"
    )
    if decider.by == step.role:
        cause = f"role '{step.role}' would decide on its own work in step '{step.name}'"
        yield decider.at.problem("by", "self-review", cause, "name another role, a tool or person")
    role = agency.roles.get(decider.by)
    for name in role.reachable_tools if role else (decider.by,):
        if name in agency.tools and agency.tools[name].writes:
            cause = f"'{decider.by}' decides, so it may not write, but tool '{name}' does"
            fix = f"set `effect: read` on '{name}' if it only reads; otherwise use another decider"
            yield decider.at.problem("by", "decider-writes", cause, fix)


def _effect_problems(agency: Agency, step: Step) -> Iterator[Problem]:
    writes = any(agency.tools[name].writes for name in uses.tools_of(agency, step))
    if step.approval and step.role in agency.roles and not writes:
        cause = f"step '{step.name}' has an approval, but its role holds no tool that writes"
        yield step.at.problem(
            "approval", "misplaced-key", cause, "use `review` to decide on its output"
        )
    for key, call in (("verify", step.verify), ("undo", step.undo)):
        if call:
            yield from _known(call.at, "tool", call.tool, agency.tools, "tool")
        if call and step.tool in agency.tools and not writes:
            cause = f"'{key}' is for a step that writes, and '{step.tool}' only reads"
            yield step.at.problem(key, "misplaced-key", cause, "use `checks` instead")
    if step.undo and not step.verify:
        cause = "'undo' runs when 'verify' fails, and there is no 'verify'"
        yield step.at.problem("undo", "missing-key", cause, "add `verify: {tool, with, assert}`")
    if step.verify and step.verify.tool in agency.tools and agency.tools[step.verify.tool].writes:
        cause = f"'{step.verify.tool}' is called again and again to verify, but it writes"
        yield step.verify.at.problem(
            "tool", "verify-writes", cause, "use a tool with `effect: read`"
        )


def _check_problems(one: Check, functions: Collection[str]) -> Iterator[Problem]:
    if all(rule is None for rule in (one.keeps, one.forbids, one.assert_, one.call)):
        yield one.at.problem(
            "", "empty-check", "this check tests nothing", "add keeps, forbids, assert or call"
        )
    yield from _known(one.at, "call", one.call, functions, "function")
    for key, wanted in (("keeps", one.keeps), ("forbids", one.forbids)):
        try:
            re.compile(wanted["pattern"] if isinstance(wanted, dict) else "")
        except (re.error, KeyError) as error:
            cause = f"this is not a regular expression: {error}"
            yield one.at.problem(
                key, "bad-pattern", cause, "write {pattern: '…'}, in single quotes"
            )


def _tool_problems(agency: Agency) -> Iterator[Problem]:
    for tool in agency.tools.values():
        yield from _known(tool.at, "fallback", tool.fallback, agency.tools, "tool")
        arguments = schemas.properties_of(schemas.inline(tool.input_schema or {}))
        for key, names in (("pinned", tool.pinned), ("accepts_outside", tool.accepts_outside)):
            for name in names if arguments else ():
                yield from _known(tool.at, key, name, arguments, "argument")


def _order_problems(agency: Agency) -> Iterator[Problem]:
    graph = {name: set(uses.dependencies(agency, step).all) for name, step in agency.flow.items()}
    while True:
        try:
            order = list(TopologicalSorter(graph).static_order())
            break
        except CycleError as error:
            cycle = error.args[1]
        graph[cycle[1]].discard(cycle[0])
        cause = f"these steps wait for each other: {' -> '.join(cycle)}"
        fix = "remove one of the reads; to go round again, use `repeat` or `review`"
        yield agency.flow[cycle[1]].at.problem("reads", "cycle", cause, fix)
    yield from outside_problems(agency, order)
