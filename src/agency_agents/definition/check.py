"""The static check: every mistake that can be found without spending anything."""

import re
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import islice, pairwise

from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import KINDS, PERSON, TIERS, Agency, Check, Decider, Place, Role, Step
from agency_agents.definition.check_delegation import delegation_problems
from agency_agents.definition.check_paths import path_problems
from agency_agents.definition.expressions import KEYWORDS
from agency_agents.definition.outside import outside_problems
from agency_agents.definition.triggers import trigger_problems
from agency_agents.errors import Problem, nearest, suggest

RESERVED = ("input", "item", "output", "run", "memory")
MAX_PROBLEMS = 200
"""Each one searches for the nearest name, so thousands would take quadratic time."""
_NOT_DECIDERS = {"human": PERSON, "user": PERSON, "true": PERSON, "false": "none", "no": "none"}
_ONLY_WITH = {
    "with": ("tool", "agency"), "verify": ("tool",), "undo": ("tool",), "output": ("ask",),
    "parts": ("role",), "plan": ("role",), "goal": ("role", "panel"), "acceptance": ("role", "panel"),
    "review": ("role", "tool", "agency", "value"), "approval": ("role", "tool", "panel"),
}  # fmt: skip


def check(agency: Agency, functions: Collection[str], given: Collection[str] = ()) -> Iterator[Problem]:
    """`agency` has its tools described. `functions` are the callables in its tools.py.

    A plan is checked as a flow that is `given` what its planner reads.
    """
    found = _problems(agency, functions, given)
    yield from islice(found, MAX_PROBLEMS)
    if more := next(found, None):
        cause = f"checking stopped here, after {MAX_PROBLEMS} mistakes"
        yield Problem(more.file, more.line, "too-many", cause, "correct those, and check again")


def _problems(agency: Agency, functions: Collection[str], given: Collection[str]) -> Iterator[Problem]:
    if not agency.flow and "flow" not in agency.at.unread:
        fix = "add `flow:` with a step, such as `draft: {role: writer, reads: [input]}`"
        yield agency.at.problem("flow", "no-flow", "the agency has no flow", fix)
    for role in agency.roles.values():
        yield from _role_problems(agency, role)
    for step in agency.flow.values():
        yield from _step_problems(agency, step)
        yield from _review_problems(agency, step)
        yield from _effect_problems(agency, step)
    checks = [one for role in agency.roles.values() for one in role.checks]
    for one in checks + [one for step in agency.flow.values() for one in step.checks]:
        yield from rule_problems(one, functions)
    yield from _tool_problems(agency)
    yield from delegation_problems(agency)
    yield from trigger_problems(agency)
    yield from path_problems(agency, given)
    yield from _order_problems(agency)


def _known_tool(agency: Agency, at: Place, key: str, name: str | None) -> Iterator[Problem]:
    if name is not None and name not in agency.tools and "tools" not in agency.at.unread:
        fix = suggest(name, agency.tools, "tools")
        if not nearest(name, agency.tools):
            in_files = "define it under `tools:` in agency.yaml, or with @tool in tools.py"
            fix += "; or " + ("give the function itself" if agency.script else in_files)
        yield at.problem(key, "unknown-tool", f"there is no tool '{name}'", fix)


def _role_problems(agency: Agency, role: Role) -> Iterator[Problem]:
    if role.id == PERSON:  # it would pass for a person's approval
        yield role.at.problem("", "bad-name", "a role cannot be named 'person'", "rename the file")
    for index, name in enumerate(role.tools):
        yield from _known_tool(agency, role.at, f"tools.{index}", name)
    for grant in role.may_request:
        yield from _known_tool(agency, grant.at, "tool", grant.tool)
    tiers = dict.fromkeys((*TIERS, *agency.models))
    if role.model not in tiers and "models" not in agency.at.unread:
        fix = suggest(role.model, tiers, "tiers") + "; or write provider:name"
        yield role.at.problem("model", "unknown-model", f"there is no model '{role.model}'", fix)
    if role.autonomy == "L0" and role.reachable_tools:
        cause = f"role '{role.id}' has tools, which needs autonomy L1, but it is limited to L0"
        yield role.at.problem("autonomy", "autonomy-exceeded", cause, "raise it to L1, or remove the tools")


def _step_problems(agency: Agency, step: Step) -> Iterator[Problem]:
    at, who = step.at, f"step '{step.name}'"
    if step.name in (*RESERVED, *KEYWORDS) or not re.fullmatch(r"[^\W\d][\w-]*", step.name):
        fix = f"use letters, digits and _; not a word such as `if` or `true`, nor {', '.join(RESERVED)}"
        yield at.problem("", "bad-name", f"a step cannot be named '{step.name}'", fix)
    kinds = [key for key in KINDS if getattr(step, key) not in (None, "")]
    if len(kinds) != 1:
        cause = f"{who} has {' and '.join(kinds)}" if kinds else f"{who} does not say who does it"
        if kinds or set(KINDS).isdisjoint(at.unread):
            yield at.problem("", "step-kind", cause, f"give it exactly one of {', '.join(KINDS)}")
        return
    for key, allowed in _ONLY_WITH.items():
        if key in at.lines and kinds[0] not in allowed:
            cause = f"'{key}' has no effect on {who}, which is a '{kinds[0]}' step"
            fix = "a role is given data with `reads`" if key == "with" else "remove it"
            yield at.problem(key, "misplaced-key", cause, fix)
    yield from at.unknown("role", "role", step.role, agency.roles)
    yield from _known_tool(agency, at, "tool", step.tool)
    for one in uses.checks_of(agency, step):
        yield from one.at.unknown("called", "tool", one.called, uses.tools_of(agency, step))
    if step.deadline and step.deadline.default == "answer" and not step.deadline.text:
        cause = "the deadline's default is to answer, but it has no `text`"
        yield step.deadline.at.problem("default", "missing-key", cause, "add `text: …`")
    if step.parts and (role := agency.roles.get(step.role or "")) and role.output:
        fields = schemas.properties_of(schemas.inline(role.output))
        lists = [name for name, s in fields.items() if schemas.types_of(s) <= {"array"}]
        yield from step.parts.at.unknown("field", "list", step.parts.field, lists)


def _review_problems(agency: Agency, step: Step) -> Iterator[Problem]:
    for decider in uses.deciders_of(agency, step):
        yield from _decider_problems(agency, step, decider)
    if not step.review or not step.review.may_reopen or "reads" in step.at.unread:
        return
    needs = uses.dependencies(agency, step)
    # Whatever else is wrong with one of those steps has its own report.
    allowed = [n for n in needs.required if agency.flow[n].role or agency.flow[n].at.unread]
    for index, name in enumerate(step.review.may_reopen):
        unknown = (root for root in map(uses.root_of, needs.paths) if root not in agency.flow)
        if name not in allowed and not nearest(name, unknown):
            cause = f"only a role's step that '{step.name}' reads can be reopened, not '{name}'"
            fix = suggest(name, allowed, "steps that it reads")
            if name in agency.flow and agency.flow[name].role:
                fix = f"add '{name}' to the step's reads"
            yield step.review.at.problem(f"may_reopen.{index}", "bad-reopen", cause, fix)


def _decider_problems(agency: Agency, step: Step, decider: Decider) -> Iterator[Problem]:
    by = decider.by
    if by != PERSON and by not in agency.roles and by not in agency.tools:
        fix = suggest(by, [PERSON, *agency.roles, *agency.tools], "deciders")
        fix = f"write '{_NOT_DECIDERS[by]}'" if by in _NOT_DECIDERS else fix
        yield decider.at.problem("by", "unknown-decider", f"there is no decider '{by}'", fix)
    if by == step.role or (step.panel and by in step.panel.roles):
        cause = f"role '{by}' would decide on its own work in step '{step.name}'"
        yield decider.at.problem("by", "self-review", cause, "name another role, a tool or person")
    role = agency.roles.get(by)
    for name in () if step.planned else role.reachable_tools if role else (by,):  # a planner accepts with no tools
        if name in agency.tools and agency.tools[name].writes:
            cause = f"'{by}' decides, so it may not write, but tool '{name}' does"
            fix = f"set `effect: read` on '{name}' if it only reads; otherwise use another decider"
            yield decider.at.problem("by", "decider-writes", cause, fix)


def _effect_problems(agency: Agency, step: Step) -> Iterator[Problem]:
    writes = any(agency.tools[name].writes for name in uses.tools_of(agency, step))
    role = agency.roles.get(step.role or "")
    is_whole = role and not role.at.unread and set(role.reachable_tools) <= agency.tools.keys()
    if step.approval and is_whole and not writes:
        cause = f"step '{step.name}' has an approval, but its role holds no tool that writes"
        yield step.at.problem("approval", "misplaced-key", cause, "use `review` to decide on its output")
    for key, call in (("verify", step.verify), ("undo", step.undo)):
        if call:
            yield from _known_tool(agency, call.at, "tool", call.tool)
        if call and step.tool in agency.tools and not writes:
            cause = f"'{key}' is for a step that writes, and '{step.tool}' only reads"
            yield step.at.problem(key, "misplaced-key", cause, "use `checks` instead")
    if step.undo and not step.verify and "verify" not in step.at.unread:
        cause = "'undo' runs when 'verify' fails, and there is no 'verify'"
        yield step.at.problem("undo", "missing-key", cause, "add `verify: {tool, with, assert}`")
    if step.verify and step.verify.tool in agency.tools and agency.tools[step.verify.tool].writes:
        cause = f"'{step.verify.tool}' is called again and again to verify, but it writes"
        yield step.verify.at.problem("tool", "verify-writes", cause, "use a tool with `effect: read`")


def rule_problems(one: Check, functions: Collection[str]) -> Iterator[Problem]:
    """In one entry of `checks`."""
    if not (one.keeps or one.forbids or one.assert_ or one.call or one.called or one.at.unread):
        fix = "add keeps, forbids, assert, call or called"
        yield one.at.problem("", "empty-check", "this check tests nothing", fix)
    yield from one.at.unknown("call", "function", one.call, functions)
    for key, wanted in (("keeps", one.keeps), ("forbids", one.forbids)):
        try:
            re.compile(wanted["pattern"] if isinstance(wanted, dict) else "")
        except (re.error, KeyError, OverflowError, RecursionError) as error:
            cause = f"this is not a regular expression: {error}"
            yield one.at.problem(key, "bad-pattern", cause, "write {pattern: '…'}, in single quotes")


def _tool_problems(agency: Agency) -> Iterator[Problem]:
    for tool in agency.tools.values():
        yield from tool.at.unknown("fallback", "tool", tool.fallback, agency.tools)
        schema = schemas.inline(tool.input_schema or {})
        arguments = schemas.properties_of(schema)
        is_known = arguments or schema.get("additionalProperties") is False
        for key, names in (("pinned", tool.pinned), ("accepts_outside", tool.accepts_outside)):
            for name in names if is_known else ():
                yield from tool.at.unknown(key, "argument", name, arguments)


def _order_problems(agency: Agency) -> Iterator[Problem]:
    graph = {name: set(uses.dependencies(agency, step).all) for name, step in agency.flow.items()}
    position = {name: n for n, name in enumerate(agency.flow)}
    while True:
        try:
            order = list(TopologicalSorter(graph).static_order())
            break
        except CycleError as error:
            cycle = error.args[1]
        # The likeliest mistake is a step that waits for one written after it.
        later, reader = max(pairwise(cycle), key=lambda pair: position[pair[0]] - position[pair[1]])
        graph[reader].discard(later)
        cause = f"these steps wait for each other: {' -> '.join(cycle)}"
        fix = "remove one of the reads; to go round again, use `repeat` or `review`"
        yield agency.flow[reader].at.problem("reads", "cycle", cause, fix)
    yield from outside_problems(agency, order)
