"""Role files written for other products, whose tools and models this agency does not have."""

from typing import Any

from msgspec.structs import replace

from agency_agents.definition import notation
from agency_agents.definition.agency import TIERS, Agency, Role
from agency_agents.definition.build import keys_of
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import Problem, nearest
from agency_agents.patterns import regex

_COMMON_KEYS = {"name", "description", "tools", "model", "temperature"}
_KNOWN_TOOLS = {
    "WebFetch": "web.fetch",
    "WebSearch": "web.search",
    "Read": "{use: files.read, folder: FOLDER}",
    **dict.fromkeys(("Write", "Edit", "MultiEdit"), "{use: files.write, folder: FOLDER}"),
    **dict.fromkeys(("Grep", "Glob"), "{use: knowledge.search, path: FOLDER}"),
    "Bash": "{use: command, command: [PROGRAM]}",
}
"""With the nearest thing here."""
_FOREIGN_TOOL = regex(r"[A-Z]|mcp__")
_FOREIGN_MODEL = regex(r"sonnet|opus|haiku|inherit")


def is_shared(head: Node) -> bool:
    """Front matter with none of the keys that only we have, and with a habit from elsewhere."""
    keys, ours = head.children.keys(), {*keys_of(Role), "output_schema"}
    tools = head.value.get("tools")
    return keys.isdisjoint(ours - _COMMON_KEYS) and bool(keys - ours or (isinstance(tools, str) and "," in tools))


def in_our_keys(head: Node) -> Node:
    """Other products' ways to limit turns and to withhold tools, which must not be passed over."""
    keys = dict(head.children)
    if "mode" in keys and keys["mode"].value in ("subagent", "primary", "all"):  # no slip for `model`
        del keys["mode"]
    if "maxTurns" in keys and "limits" not in keys:
        keys["limits"] = keys["maxTurns"].with_children({"turns": keys["maxTurns"]})
    denied = keys.pop("disallowedTools", None)
    if (tools := keys.get("tools")) and (denied or isinstance(tools.value, dict)):
        withheld = _names(denied.value) if denied else []
        keys["tools"] = Node.of([name for name in _names(tools.value) if name not in withheld], tools.file, tools.line)
    return head.with_children(keys)


def _names(written: Any) -> list[Any]:
    if isinstance(written, dict):
        return [name for name, is_on in written.items() if is_on]
    return written if isinstance(written, list) else list(notation.names(str(written or "")))


def at_home(agency: Agency, role: Role, shared: bool, problems: list[Problem]) -> Role:
    """The role without the foreign names. A name that may be a slip stays, for the check to report."""
    if agency.at.unread:
        return role
    if foreign := [name for name in role.tools if _is_foreign_tool(agency, name, shared)]:
        example = next((name for name in foreign if name in _KNOWN_TOOLS), foreign[0])
        cause = f"this agency has no {', '.join(foreign)}, so role '{role.id}' runs without"
        entry = f"{example}: {_KNOWN_TOOLS.get(example, '{use: …}')}"
        fix = f"to grant one, define a tool of that name under the agency's `tools:`, as in `{entry}`"
        problems.append(_note(role, "tools", "foreign-tool", cause, fix))
        role = replace(role, tools=tuple(name for name in role.tools if name not in foreign))
    tiers = (*TIERS, *agency.models)
    is_unknown = role.model not in tiers and ":" not in role.model
    if is_unknown and (_FOREIGN_MODEL.fullmatch(role.model) or (shared and not nearest(role.model, tiers))):
        if role.model != "inherit":
            cause = f"this agency has no model '{role.model}', so role '{role.id}' uses the default one"
            fix = f"to choose one, add `{role.model}: provider:name` under the agency's `models:`"
            problems.append(_note(role, "model", "foreign-model", cause, fix))
        role = replace(role, model="default")
    return role


def _is_foreign_tool(agency: Agency, name: str, shared: bool) -> bool:
    if name in agency.tools or name.partition(".")[0] in agency.tools:
        return False
    could_be_ours = nearest(name, agency.tools) or nearest(name.lower(), agency.tools)
    return name in _KNOWN_TOOLS or (not could_be_ours and bool(shared or _FOREIGN_TOOL.match(name)))


def _note(role: Role, key: str, code: str, cause: str, fix: str) -> Problem:
    return replace(role.at.problem(key, code, cause, fix, warning=True), note=True)
