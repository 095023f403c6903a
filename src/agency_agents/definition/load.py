"""An agency's folder, read into an Agency. Mistakes are collected, not raised one by one."""

# pathlib raises on a name that is too long, or on ~nobody; os.path just says no.
# ruff: noqa: PTH111, PTH113
import difflib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agency_agents.definition import code, personas, shorthand, uses
from agency_agents.definition.agency import Agency, Limits, Place, Role, Tool
from agency_agents.definition.build import build, keys_of
from agency_agents.definition.expressions import FILE
from agency_agents.definition.yaml_tree import Node, parse, read_text
from agency_agents.errors import DefinitionError, Problem, UsageError, suggest
from agency_agents.patterns import regex

MAIN = "agency.yaml"
BUNDLED = Path(__file__).parent.parent / "bundled"
_FRONT_MATTER = regex(r"(\s*)---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
ROLE_KEYS = (*keys_of(Role), "output_schema", "llm", "allowed_tools", "prohibitions")
NOT_IN_A_ROLE = {
    **{key: f"write `limits: {{{key}: …}}`" for key in keys_of(Limits)},
    "max_tokens": "write `limits: {output_tokens: …}`",
    "max_turns": "write `limits: {turns: …}`",
    "timeout": "write `limits: {time: …}`",
    **dict.fromkeys(("reads", "review", "approval", "goal"), f"move it to the step, in {MAIN}"),
    **dict.fromkeys(("instructions", "prompt", "backstory"), "write it below the second ---"),
}


def find(agency: str | Path) -> Path:
    """The folder that a path or a bundled agency's name stands for."""
    given = Path(os.path.expanduser(agency))
    bundled = {path.parent.name: path.parent for path in sorted(BUNDLED.glob(f"*/{MAIN}"))}
    for folder in (given, given.parent if given.name == MAIN else None, bundled.get(str(agency))):
        if folder and os.path.isfile(folder / MAIN):
            return folder.resolve()
    cause = f"'{agency}' is neither a folder with an {MAIN} nor a bundled agency"
    fix = "give the folder's path, or " + suggest(str(agency), bundled, "bundled agencies")
    if os.path.isfile(given / "agency.yml"):
        fix = f"rename agency.yml to {MAIN}"
    raise UsageError("unknown-agency", cause, fix)


def load(source: Path | code.Blueprint, problems: list[Problem], registry: Mapping[str, Any]) -> Agency:
    """As much of the agency as is right. `registry` has the tools that the store shares."""
    names: Mapping[str, Any] = {}
    written: Mapping[str, Path | tuple[Node, str]]
    if isinstance(source, Path):
        folder, derived = source, {"code": code.code_digest(source)}
        written = {path.stem: path for path in sorted((folder / "roles").glob("[!.]*.md"))}
        with _collecting(problems):
            names = code.load_code(folder)
    else:
        folder, derived = source.folder, {"code": source.code.digest, "script": source.root.file}
        written, names = source.roles, source.code.names
    shared: set[str] = set()
    roles = {id: _role(id, one, folder, names, shared, problems) for id, one in written.items()}
    agency = None
    with _collecting(problems):
        if isinstance(source, Path):
            root = _with_tools(parse(read_text(folder / MAIN, MAIN), MAIN, problems=problems), names, registry, roles)
        else:
            root = _with_tools(source.root, {}, registry, roles)
        agency = build(Agency, root, problems, roles=roles, folder=str(folder))
    if agency is None:
        raise DefinitionError(problems)
    agency = replace(
        agency,
        **derived,
        name=agency.name or folder.name,
        output=agency.output or None,
        flow={name: replace(step, name=name) for name, step in agency.flow.items()},
        tools={name: named(name, tool) for name, tool in agency.tools.items()},
        roles={id: personas.at_home(agency, role, id in shared, problems) for id, role in roles.items()},
    )
    return replace(agency, files=_files(agency, folder, problems))


def named(name: str, tool: Tool) -> Tool:
    return replace(tool, name=name, use=tool.use or name)


@contextmanager
def _collecting(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except DefinitionError as error:
        problems += error.problems


def _with_tools(root: Node, names: Mapping[str, Any], registry: Mapping[str, Any], roles: dict[str, Role]) -> Node:
    """Put tools from tools.py and the registry beside those in agency.yaml, which wins per key."""
    written = root.children.get("tools") or root.with_children({})
    if not isinstance(root.value, dict) or not isinstance(written.value, dict | None):
        return root
    marked = {
        name: Node.of(function.tool_settings, code.FILE, _line_of(function))
        for name, function in names.items()
        if isinstance(getattr(function, "tool_settings", None), dict)
    }
    mentioned = [*_words(root), *(name for role in roles.values() for name in (*role.reachable_tools, *role.delegates))]
    tools: dict[str, Node] = {}
    for word in mentioned:  # it grows: a stored tool may name another as its fallback
        for name in (word, word.partition(".")[0]):
            if name in registry and name not in tools:
                tools[name] = Node.of(registry[name], f"registry tool '{name}'")
                mentioned += _words(tools[name])
    tools |= marked
    for name, node in written.children.items():
        own = {"use": node} if isinstance(node.value, str) else node.children
        base = marked.get(str(own["use"].value) if "use" in own else name)
        tools[name] = node.with_children(base.children | own) if base else node
    return root.with_children(root.children | {"tools": written.with_children(tools)})


def _words(node: Node) -> Iterator[str]:
    if isinstance(node.value, str):
        yield node.value
    for child in node.children.values():
        yield from _words(child)


def _line_of(function: Any) -> int:
    return getattr(getattr(function, "__code__", None), "co_firstlineno", 0)


def _role(
    id: str,
    written: Path | tuple[Node, str],
    folder: Path,
    names: Mapping[str, Any],
    shared: set[str],
    problems: list[Problem],
) -> Role:
    """A broken file still gives a role, so that its steps are not reported as well.

    Its id is added to `shared` if it was written for another product.
    """
    if isinstance(written, Path):
        file = written.relative_to(folder).as_posix() if written.is_relative_to(folder) else str(written)
    else:
        file = written[0].file
    with _collecting(problems):
        head, body = _split(read_text(written, file), file, problems) if isinstance(written, Path) else written
        derived: dict[str, Any] = {"id": id, "instructions": body.strip()}
        if isinstance(head.value, dict):
            derived |= _whole_schema(head, names, problems)
            if isinstance(written, Path) and personas.is_shared(head):
                shared.add(id)
                head = personas.in_our_keys(head)
            head = _own_keys(head, isinstance(written, Path), problems)
        if role := build(Role, head, problems, **derived):
            return replace(role, output={}) if "output" in role.at.unread else role
    return Role(id=id, output={}, at=Place(file, unread=tuple(keys_of(Role))))


def _own_keys(head: Node, in_file: bool, problems: list[Problem]) -> Node:
    """Shared persona files carry keys such as `color`. A rule or a limit is never passed over."""
    kept = {}
    for key, node in head.children.items():
        if fix := NOT_IN_A_ROLE.get(key):
            problems.append(node.problem("misplaced-key", f"a role has no key '{key}'", fix))
        elif key != "output_schema" and (not in_file or difflib.get_close_matches(key.lower(), ROLE_KEYS, 1, 0.75)):
            kept[key] = node
    return head.with_children(kept)


def _split(text: str, file: str, problems: list[Problem]) -> tuple[Node, str]:
    if not text.strip():
        fix = "write the role's instructions in it"
        raise DefinitionError([Problem(file, 1, "empty-role", "the file is empty", fix)])
    if match := _FRONT_MATTER.match(text):
        return parse(match[2], file, match[1].count("\n") + 2, problems), text[match.end() :]
    if text.lstrip().startswith("---"):
        fix = "end it with a line that has only ---"
        raise DefinitionError([Problem(file, 1, "yaml", "the front matter is never closed", fix)])
    return Node(None, file, 1), text


def _whole_schema(head: Node, names: Mapping[str, Any], problems: list[Problem]) -> dict[str, Any]:
    """`output_schema` is another way to give `output`."""
    if (node := head.children.get("output_schema")) is None:
        return {}
    models = {name: value for name, value in names.items() if hasattr(value, "model_json_schema")}
    models.pop("BaseModel", None)
    if "output" in head.children:
        problems.append(node.problem("duplicate-key", "the role has output and output_schema", "keep one"))
    elif not isinstance(node.value, str):
        return {"output": shorthand.shape(node, problems)}
    elif node.value in models:
        return {"output": models[node.value].model_json_schema(), "output_model": node.value}
    else:
        cause = f"tools.py has no pydantic model '{node.value}'"
        problems.append(node.problem("unknown-model", cause, suggest(node.value, models, "models")))
    return {"output": {}}


def _files(agency: Agency, folder: Path, problems: list[Problem]) -> dict[str, str]:
    """The text of every `file:` that is read, so that a run keeps the version it began with."""
    files = {}
    for use in (use for step in agency.flow.values() for use in uses.uses_of(agency, step)):
        if use.form == "path" and use.text.startswith(FILE):
            name = use.text.removeprefix(FILE)
            path = folder / name
            if os.path.isfile(path) and path.resolve().is_relative_to(folder):
                with _collecting(problems):
                    files[use.text] = read_text(path, name)
            else:
                cause = f"there is no file '{name}' inside the agency's folder"
                problems.append(use.at.problem(use.key, "unknown-file", cause, f"put it in {folder}"))
    return files
