"""Reading a CrewAI project, in either layout: crew.jsonc, or agents.yaml and tasks.yaml. Its Python is never run."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from agency_agents.definition.inputs import json_object
from agency_agents.definition.yaml_tree import Node, parse, read_text
from agency_agents.errors import DefinitionError, Problem, UsageError, suggest

AGENTS, TASKS = "agents.yaml", "tasks.yaml"
CREW = ("crew.jsonc", "crew.json")
MAX_ENTRIES = 200
_MAX_FOLDERS = 10_000
_STRING = r'("(?:[^"\\\n]|\\.)*"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])")

Keys = dict[str, Any]


@dataclass
class Project:
    agents: dict[str, Keys]
    tasks: dict[str, Keys]
    """In the order in which they run."""
    places: dict[str, Node]
    """Where each task was written."""
    settings: Keys = field(default_factory=dict)
    """Those of the crew as a whole."""
    defaults: Keys = field(default_factory=dict)
    """Of its inputs."""
    methods: dict[str, str] = field(default_factory=dict)
    """The agent or task that each method of its crew.py builds."""
    notes: list[str] = field(default_factory=list)


def find_config(project: Path) -> Path | None:
    """The folder in a project that defines its crew."""
    found = []
    for folder, inner, files in islice(os.walk(project), _MAX_FOLDERS):
        inner[:] = [] if "pyvenv.cfg" in files else sorted(name for name in inner if name[0] != ".")
        if {AGENTS, TASKS} <= set(files) or set(CREW) & set(files):
            found.append(Path(folder))
    if len(found) > 1:
        listed = ", ".join(str(folder) for folder in found[:10])
        raise UsageError("many-crews", f"{project} has {len(found)} crews", f"name one of them: {listed}")
    return found[0] if found else None


def read_project(config: Path) -> Project:
    crew = next((config / name for name in CREW if (config / name).is_file()), None)
    return _from_json(crew) if crew else _from_yaml(config)


def _from_json(path: Path) -> Project:
    crew, file = _jsonc(path), str(path)
    names, listed, defaults = (crew.pop(key, None) for key in ("agents", "tasks", "inputs"))
    files = {one.stem: one for suffix in ("json", "jsonc") for one in path.parent.glob(f"agents/*.{suffix}")}
    agents = {}
    for name in map(str, names if isinstance(names, list) else ()):
        if name not in files:
            cause = f"there is no agents/{name}.jsonc"
            raise DefinitionError([Problem(file, 0, "unknown-name", cause, suggest(name, files, "agents"))])
        agents[name] = keys = _jsonc(files[name])
        keys |= settings if isinstance(settings := keys.pop("settings", None), dict) else {}
    tasks: dict[str, Any] = {}
    for number, task in enumerate(listed if isinstance(listed, list) else (), 1):
        name = str((isinstance(task, dict) and task.pop("name", None)) or f"task_{number}")
        tasks[f"{name}_{number}" if name in tasks else name] = task
    _entries(Node.of(agents, file))
    return Project(agents, tasks, _entries(Node.of(tasks, file)), crew, defaults if isinstance(defaults, dict) else {})


def _jsonc(path: Path) -> Keys:
    """JSON with comments, and with commas after last elements."""
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), read_text(path, str(path)))
    return json_object(_LAST_COMMA.sub(r"\1", text), path, "correct the JSON")


def _from_yaml(config: Path) -> Project:
    files = (config / AGENTS, config / TASKS)
    nodes = [_entries(parse(read_text(path, str(path)), str(path))) for path in files]
    agents, tasks = ({name: dict(node.value) for name, node in entries.items()} for entries in nodes)
    project = Project(agents, tasks, nodes[1])
    _add_code(project, sorted({*config.glob("*crew.py"), *config.parent.glob("*crew.py")}))
    return project


def _add_code(project: Project, paths: list[Path]) -> None:
    """A crew.py says which agent does which task, and in what order."""
    order = []
    for path in paths:
        for kind, method, keys in _built_in_code(path):
            entries = {"Agent": project.agents, "Task": project.tasks}.get(kind)
            if entries is None:
                project.settings |= keys
            elif (name := keys.get("config")) in list(entries):
                entries[name] |= keys
                project.methods[method] = name
                order += [name] if kind == "Task" else []
            else:
                project.notes.append(f"{path.name}: the {kind} in {method}() is not in the YAML, and is left out")
    project.tasks = {name: project.tasks[name] for name in (*order, *project.tasks)}
    if not order:
        project.notes.append("no crew.py was found, so any tools that the agents had there are missing")


def _entries(root: Node) -> dict[str, Node]:
    fix = "give each agent and each task a name and its keys"
    if not isinstance(root.value, dict) or not 0 < len(root.children) <= MAX_ENTRIES:
        raise DefinitionError([root.problem("wrong-type", f"expected from 1 to {MAX_ENTRIES} named entries", fix)])
    if wrong := {name: node for name, node in root.children.items() if not isinstance(node.value, dict)}:
        raise DefinitionError(node.problem("wrong-type", f"'{name}' has no keys", fix) for name, node in wrong.items())
    return root.children


def _built_in_code(path: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each Agent(…), Task(…) and Crew(…): its class, the method that it is in, and its keywords."""
    try:
        tree = ast.parse(read_text(path, str(path)))
    except SyntaxError as error:
        problem = Problem(str(path), error.lineno or 0, "bad-code", f"it is not Python: {error.msg}", "correct it")
        raise DefinitionError([problem]) from None
    for method in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for call in (node for node in ast.walk(method) if isinstance(node, ast.Call)):
            if (kind := ast.unparse(call.func)) in ("Agent", "Task", "Crew"):
                yield kind, method.name, {word.arg: _value(word.value) for word in call.keywords if word.arg}


def _value(node: ast.expr) -> Any:
    """`self.writer()` and `self.tasks_config["writer"]` both give "writer"."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str | int | float | None):
        return node.value
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_value, node.elts))
    if isinstance(node, ast.Call | ast.Subscript):
        return _value(node.func if isinstance(node, ast.Call) else node.slice)
    return node.attr if isinstance(node, ast.Attribute) else ast.unparse(node)
