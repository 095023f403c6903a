"""An agency's folder, read into an Agency. Mistakes are collected, not raised one by one."""

import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agency_agents.definition import code, shorthand, uses
from agency_agents.definition.agency import Agency, Place, Role, Tool
from agency_agents.definition.build import build, keys_of
from agency_agents.definition.expressions import FILE
from agency_agents.definition.yaml_tree import Node, parse, read_text
from agency_agents.errors import DefinitionError, Problem, UsageError, suggest

MAIN = "agency.yaml"
BUNDLED = Path(__file__).parent.parent / "bundled"
_FRONT_MATTER = re.compile(r"(\s*)---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)


def find(agency: str | Path) -> Path:
    """The folder that a path or a bundled agency's name stands for."""
    given = Path(agency).expanduser()
    bundled = {path.parent.name: path.parent for path in sorted(BUNDLED.glob(f"*/{MAIN}"))}
    for folder in (given, given.parent if given.name == MAIN else None, bundled.get(str(agency))):
        if folder and (folder / MAIN).is_file():
            return folder.resolve()
    cause = f"'{agency}' is neither a folder with an {MAIN} nor a bundled agency"
    fix = "give the folder's path, or " + suggest(str(agency), bundled, "bundled agencies")
    if (given / "agency.yml").exists():
        fix = f"rename agency.yml to {MAIN}"
    raise UsageError("unknown-agency", cause, fix)


def load(folder: Path, problems: list[Problem], registry: Mapping[str, Any]) -> Agency:
    """As much of the agency as is right. `registry` has the tools that the store shares."""
    names: dict[str, Any] = {}
    with _collecting(problems):
        names = code.load_code(folder)
    roles = {
        path.stem: _role(path, names, problems)
        for path in sorted((folder / "roles").glob("[!.]*.md"))
    }
    agency = None
    with _collecting(problems):
        root = parse(read_text(folder / MAIN, MAIN), MAIN)
        root = _with_tools(root, names, registry, roles)
        agency = build(Agency, root, problems, roles=roles, folder=str(folder))
    if agency is None:
        raise DefinitionError(problems)
    agency = replace(
        agency,
        name=agency.name or folder.name,
        code=code.code_digest(folder),
        flow={name: replace(step, name=name) for name, step in agency.flow.items()},
        tools={name: named(name, tool) for name, tool in agency.tools.items()},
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


def _with_tools(
    root: Node, names: dict[str, Any], registry: Mapping[str, Any], roles: dict[str, Role]
) -> Node:
    """Put tools from tools.py and the registry beside those in agency.yaml, which wins per key."""
    written = root.children.get("tools") or root.with_children({})
    if not isinstance(root.value, dict) or not isinstance(written.value, dict | None):
        return root
    marked = {
        name: Node.of(function.tool_settings, code.FILE, _line_of(function))
        for name, function in names.items()
        if isinstance(getattr(function, "tool_settings", None), dict)
    }
    mentioned = {*_words(root), *(name for role in roles.values() for name in role.reachable_tools)}
    mentioned |= {name.partition(".")[0] for name in mentioned}
    tools = {
        name: Node.of(registry[name], f"registry tool '{name}'")
        for name in registry
        if name in mentioned
    }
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


def _role(path: Path, names: dict[str, Any], problems: list[Problem]) -> Role:
    """A broken file still gives a role, so that its steps are not reported as well."""
    file = f"roles/{path.name}"
    with _collecting(problems):
        head, body = _split(read_text(path, file), file)
        derived: dict[str, Any] = {"id": path.stem, "instructions": body.strip()}
        if isinstance(head.value, dict):
            derived |= _whole_schema(head, names, problems)
            head = head.with_children({k: n for k, n in head.children.items() if _is_ours(k)})
        if role := build(Role, head, problems, **derived):
            return role
    return Role(id=path.stem, output={}, at=Place(file))


def _is_ours(key: str) -> bool:
    """Shared persona files carry keys such as `color`. Only a near miss of ours is a mistake."""
    ours = [*keys_of(Role), "output_schema", "outputs", "llm", "delegates"]
    return key != "output_schema" and bool(difflib.get_close_matches(key.lower(), ours, 1, 0.75))


def _split(text: str, file: str) -> tuple[Node, str]:
    if match := _FRONT_MATTER.match(text):
        return parse(match[2], file, match[1].count("\n") + 2), text[match.end() :]
    if text.lstrip().startswith("---"):
        fix = "end it with a line that has only ---"
        raise DefinitionError([Problem(file, 1, "yaml", "the front matter is never closed", fix)])
    return Node(None, file, 1), text


def _whole_schema(head: Node, names: dict[str, Any], problems: list[Problem]) -> dict[str, Any]:
    """`output_schema` is another way to give `output`."""
    if (node := head.children.get("output_schema")) is None:
        return {}
    models = {name: value for name, value in names.items() if hasattr(value, "model_json_schema")}
    models.pop("BaseModel", None)
    if "output" in head.children:
        problems.append(
            node.problem("duplicate-key", "the role has output and output_schema", "keep one")
        )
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
            path = (folder / name).resolve()
            if path.is_file() and path.is_relative_to(folder):
                with _collecting(problems):
                    files[use.text] = read_text(path, name)
            else:
                cause = f"there is no file '{name}' inside the agency's folder"
                problems.append(
                    use.at.problem(use.key, "unknown-file", cause, f"put it in {folder}")
                )
    return files
