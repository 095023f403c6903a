"""Every place where a step uses a path: the source of both its dependencies and their checks."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from agency_agents.definition import expressions
from agency_agents.definition.agency import MEMORY, TEXT, Agency, Check, Decider, Place, Role, Step
from agency_agents.definition.expressions import FILE, ExpressionError
from agency_agents.values import PATH, split_path


class Use(NamedTuple):
    at: Place
    key: str
    text: str
    form: Literal["path", "expression", "template"]
    sees_output: bool = False
    """`output`, and the step's own name, mean what the step has just made."""
    delegate: Role | None = None
    """Whose check it is in, where that is not the step's own role."""

    def paths(self) -> tuple[str, ...]:
        if self.form == "template":
            return expressions.paths_in_template(self.text)
        return (self.text,) if self.form == "path" else expressions.paths_in(self.text)

    def roots(self) -> list[str]:
        try:
            return [root_of(path) for path in self.paths()]
        except ExpressionError:  # `check` reports it
            return []


def _may_be_skipped(use: Use, root: str) -> bool:
    """Whether the author plainly allows for it: `billing or tech`, `billing == null`, `not billing`."""
    code = expressions.code_in(use.text) if use.form == "template" else use.text
    branches = code.strip().split(" or ")
    if all(map(PATH.fullmatch, branches)) and len(set(map(root_of, branches))) > 1:
        return True
    name = re.escape(root)
    is_null = rf"\bnot {name}(?=\s*(?:$|\)|and\b|or\b))|(?<![\w.]){name}\s*(?:[=!]=|is(?: not)?)\s*(?:null|[Nn]one)\b"
    return use.key == "when" and bool(re.search(is_null, code))


def root_of(path: str) -> str:
    return path if path.startswith(FILE) else str((*split_path(path), "")[0])


def uses_of(agency: Agency, step: Step) -> Iterator[Use]:
    at, repeats = step.at, step.repeat is not None
    yield from _paths(at, "reads", step.reads, repeats)
    yield from _paths(at, "may_read", step.may_read, repeats)
    yield from _paths(at, "after", step.after)
    yield from _expression(at, "each", step.each)
    yield from _expression(at, "when", step.when)
    for key, value in (("goal", step.goal), ("ask", step.ask), ("acceptance", list(step.acceptance))):
        yield from templates(at, key, value, repeats)
    for name, value in step.with_.items():
        yield from templates(at, f"with.{name}", value, repeats)
    yield from templates(at, "value", step.value, repeats)
    if step.parts:
        yield from _expression(step.parts.at, "each", step.parts.each)
    if step.repeat:
        yield from _expression(step.repeat.at, "until", step.repeat.until, True)
    yield from _uses_after_work(agency, step)


def _uses_after_work(agency: Agency, step: Step) -> Iterator[Use]:
    yield from _uses_in_checks(checks_of(agency, step))
    for role in roles_of(agency, step):
        if role.id != step.role:
            yield from (use._replace(delegate=role) for use in _uses_in_checks(role.checks))
    for decider in deciders_of(agency, step):
        yield from _paths(decider.at, "reads", decider.reads)
        yield from _expression(decider.at, "when", decider.when, True)
        if approver := agency.roles.get(decider.by):
            decision = Role(output={})
            yield from (use._replace(delegate=decision) for use in _uses_in_checks(approval_checks(approver)))
    if step.review:
        yield from _paths(step.review.at, "reads", step.review.reads)
        yield from _expression(step.review.at, "when", step.review.when, True)
    for call in (step.verify, step.undo):
        if call:
            yield from templates(call.at, "with", call.with_, True)
    if step.verify:
        yield from _expression(step.verify.at, "assert", step.verify.assert_, True)


def _uses_in_checks(checks: tuple[Check, ...]) -> Iterator[Use]:
    for check in checks:
        yield from _expression(check.at, "assert", check.assert_, True)
        for key, wanted in (("keeps", check.keeps), ("forbids", check.forbids)):
            yield from _expression(check.at, key, wanted if isinstance(wanted, str) else None)


def _paths(at: Place, key: str, paths: tuple[str, ...], sees_output: bool = False) -> Iterator[Use]:
    return (Use(at, f"{key}.{index}", path, "path", sees_output) for index, path in enumerate(paths))


def _expression(at: Place, key: str, text: str | None, sees_output: bool = False) -> list[Use]:
    return [Use(at, key, text, "expression", sees_output)] if text else []


def templates(at: Place, key: str, value: Any, sees_output: bool = False) -> Iterator[Use]:
    return (Use(at, key, text, "template", sees_output) for text in expressions.templates_in(value))


def checks_of(agency: Agency, step: Step) -> tuple[Check, ...]:
    role = agency.roles.get(step.role or "")
    return (*(role.checks if role else ()), *step.checks)


def approval_checks(role: Role) -> tuple[Check, ...]:
    """The checks of a role with an output of its own are about that, and not about its decisions."""
    return role.checks if role.output == TEXT else ()


def plans(agency: Agency, step: Step) -> bool:
    role = agency.roles.get(step.role or "")
    return bool(role and role.delegates and step.plan.depth)


def roles_of(agency: Agency, step: Step) -> list[Role]:
    """Those who can do the step's work: its role with all that it delegates to, or its panel."""
    names = [*step.panel.roles, step.panel.coordinator] if step.panel else [step.role]
    for name in names if step.plan.depth else ():
        if name in agency.roles:
            names += (other for other in agency.roles[name].delegates if other not in names)
    return [agency.roles[name] for name in names if name in agency.roles]


def tools_of(agency: Agency, step: Step) -> list[str]:
    """The tools that the step's own work can call, fallbacks included."""
    names = [step.tool] if step.tool else []
    for role in roles_of(agency, step):
        delegated = (name for name in role.delegates if step.plan.depth and name not in agency.roles)
        names += (name for name in (*role.reachable_tools, *delegated) if name not in names)
    for name in names:
        fallback = agency.tools[name].fallback if name in agency.tools else None
        if fallback and fallback not in names:
            names.append(fallback)
    return [name for name in names if name in agency.tools]


def approvers_of(agency: Agency, step: Step, name: str) -> tuple[Decider, ...]:
    """Who must approve a call of this tool in this step."""
    tool = agency.tools[name]
    if step.approval is not None and (tool.writes or step.tool == name):
        return step.approval
    if tool.approval is not None:
        return tool.approval
    # The author fixes where a `notify` step sends to; a role could send anything, at any time.
    harmless = not tool.writes or (tool.use == "notify" and step.tool is not None and not step.planned)
    return () if harmless else (Decider(by="person"),)


def deciders_of(agency: Agency, step: Step) -> list[Decider]:
    return [
        *(step.review.by if step.review else ()),
        *step.plan.review,
        *(step.plan.accepted_by or ()),
        *(d for name in tools_of(agency, step) for d in approvers_of(agency, step, name)),
        *(d for role in roles_of(agency, step) for grant in role.may_request for d in grant.by),
    ]


def output_uses(agency: Agency) -> list[Use]:
    texts = agency.output if isinstance(agency.output, dict) else {"": agency.output}
    return [Use(agency.at, f"output.{key}".rstrip("."), text, "expression") for key, text in texts.items() if text]


def memory_paths(agency: Agency) -> list[str]:
    paths = [path for step in agency.flow.values() for path in dependencies(agency, step).paths]
    paths += (path for use in output_uses(agency) if use.roots() for path in use.paths())
    return list(dict.fromkeys(path for path in paths if root_of(path) == MEMORY))


class Dependencies(NamedTuple):
    all: tuple[str, ...]
    """The steps that must have ended first."""
    required: tuple[str, ...]
    """Those whose being skipped skips this step too."""
    paths: tuple[str, ...]
    """What it uses of them, and of the input."""


def dependencies(agency: Agency, step: Step) -> Dependencies:
    found: dict[str, None] = {}
    used: dict[str, None] = {}
    optional = {root_of(path) for path in step.may_read} - {root_of(path) for path in step.reads}
    required: set[str] = set()
    for use in uses_of(agency, step):
        roots = use.roots()
        for root, path in zip(roots, use.paths() if roots else (), strict=True):
            if use.sees_output and root in (step.name, "output"):
                continue
            if root in agency.flow:
                found[root] = None
            if use.key.startswith("after."):
                continue
            used[path] = None
            if root not in optional and not _may_be_skipped(use, root):
                required.add(root)
    return Dependencies(tuple(found), tuple(r for r in found if r in required), tuple(used))
