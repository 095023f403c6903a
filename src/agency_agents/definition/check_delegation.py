"""Static checks on planners, panels, agencies as steps, `ttl` and memory."""

import re
from collections.abc import Iterator

from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import LONG_TERM, PLANS, Agency, Panel, Role, Step
from agency_agents.errors import Problem, suggest


def delegation_problems(agency: Agency) -> Iterator[Problem]:
    for role in agency.roles.values():
        yield from _delegate_problems(agency, role)
    for step in agency.flow.values():
        yield from _plan_problems(agency, step)
        if step.panel:
            yield from _panel_problems(agency, step.panel)
        if step.ttl is not None and writes(agency, step):
            cause = f"step '{step.name}' writes, and `ttl` would have it write again"
            yield step.at.problem("ttl", "misplaced-key", cause, "put `ttl` on the step that reads the data")
    yield from _memory_problems(agency)


def writes(agency: Agency, step: Step) -> bool:
    if inner := agency.agencies.get(step.agency or ""):
        return any(writes(inner, one) for one in inner.flow.values())
    return any(agency.tools[name].writes for name in uses.tools_of(agency, step))


def _delegate_problems(agency: Agency, role: Role) -> Iterator[Problem]:
    if role.delegates and role.autonomy in ("L0", "L1"):
        cause = f"delegating needs autonomy L2, but the role is limited to {role.autonomy}"
        yield role.at.problem("delegates", "autonomy-exceeded", cause, "raise it to L2, or remove `delegates`")
        return
    for index, name in enumerate(role.delegates):
        if name not in agency.roles and name not in agency.tools:
            fix = suggest(name, [*agency.roles, *agency.tools], "roles and tools")
            yield role.at.problem(f"delegates.{index}", "unknown-role", f"there is no role or tool '{name}'", fix)


def _plan_problems(agency: Agency, step: Step) -> Iterator[Problem]:
    role = agency.roles.get(step.role or "")
    if role and "plan" in step.at.lines and not role.delegates and not role.at.unread:
        cause = f"'plan' has no effect on step '{step.name}': role '{role.id}' has no delegates"
        yield step.at.problem("plan", "misplaced-key", cause, f"add `delegates: […]` to {role.at.file}")
    if not uses.plans(agency, step):
        return
    if step.parts:
        cause = f"step '{step.name}' is planned, so it cannot be written in parts"
        yield step.at.problem("parts", "misplaced-key", cause, "remove `parts`")
    if step.plan.collect and (step.review or step.checks):
        cause = f"step '{step.name}' only collects results, so its role has nothing to correct"
        fix = "check the delegates' work instead, or remove `collect`"
        yield step.at.problem("review" if step.review else "checks", "misplaced-key", cause, fix)


def _panel_problems(agency: Agency, panel: Panel) -> Iterator[Problem]:
    at = panel.at
    if len(set(panel.roles)) < max(len(panel.roles), 2):
        yield at.problem("roles", "bad-panel", "a panel needs two or more roles, each once", "list different roles")
    if panel.coordinator in panel.roles:
        cause = f"'{panel.coordinator}' is a member, and the coordinator may not decide"
        yield at.problem("coordinator", "bad-panel", cause, "name a role that is not in `roles`")
    for name in panel.roles:
        yield from at.unknown("roles", "role", name, agency.roles)
    yield from at.unknown("coordinator", "role", panel.coordinator, agency.roles)
    for member in (agency.roles[name] for name in panel.roles if name in agency.roles):
        shape = schemas.inline(member.output)
        if member.id in ("answer", "skip", "abort"):
            cause = f"a person who rules could not tell the member '{member.id}' from the choice of that name"
            yield at.problem("roles", "bad-panel", cause, "rename the role")
        if not member.at.unread and panel.field not in shape.get("required", ()):
            fix = suggest(panel.field, shape.get("required", ()), "fields")
            yield at.problem("field", "unknown-field", f"role '{member.id}' does not deliver '{panel.field}'", fix)


def _memory_problems(agency: Agency) -> Iterator[Problem]:
    saver: dict[str, str] = {}
    for step in agency.flow.values():
        key = step.remember
        if key and "remember" in step.at.lines and (key in (PLANS, LONG_TERM) or not re.fullmatch(r"[^\W\d]\w*", key)):
            fix = f"use letters, digits and _, and not '{PLANS}'"
            yield step.at.problem("remember", "bad-name", f"a memory cannot be named '{key}'", fix)
        inner = agency.agencies.get(step.agency or "")
        within = [s.remember for one in inner.tree() for s in one.flow.values()] if inner else []
        for name in (name for name in (key, *within) if name and name != LONG_TERM):
            if name in saver or (step.each and name in within):
                other = f"step '{saver[name]}'" if name in saver else "its other items"
                cause = f"step '{step.name}' remembers '{name}', which would overwrite that of {other}"
                yield step.at.problem("remember", "duplicate-key", cause, "give each its own key")
            saver[name] = step.name
