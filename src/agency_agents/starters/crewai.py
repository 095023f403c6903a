"""A CrewAI project's agents.yaml and tasks.yaml, as an agency's files. Its Python is read, and never run."""

import ast
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agency_agents.definition.agency import PERSON
from agency_agents.definition.check import RESERVED
from agency_agents.definition.expressions import KEYWORDS
from agency_agents.definition.yaml_tree import Node, parse, read_text
from agency_agents.errors import DefinitionError, Problem, UsageError, suggest
from agency_agents.models import PROVIDERS
from agency_agents.starters.files import Files, role_text, yaml_text
from agency_agents.values import as_text, shorten

AGENTS, TASKS = "agents.yaml", "tasks.yaml"
MAX_ENTRIES = 200
_MAX_FOLDERS = 10_000
_PLACEHOLDER = re.compile(r"\{\{\s*([^\W\d][\w-]*)\s*\}\}|\{([^\W\d][\w-]*)\}")
_NO_EFFECT = ("config", "verbose", "agents", "tasks")
_INSTEAD = {
    "tools": "define each under `tools:` or in tools.py, and list it in the role",
    "allow_delegation": "list roles under `delegates`",
    "output_file": "use `agency run --out`, or a files.write step",
    "output_pydantic": "put the model in tools.py, and name it in the role's `output_schema`",
    "output_json": "give the role an `output`",
    "async_execution": "steps run in parallel unless one reads the other",
    "guardrail": "use `checks`",
    "llm": "name it under `models:`",
    "max_rpm": "give the model a `rate_limit`",
    "memory": "use `remember` or `distill`",
    "process": "for a manager, give a role `delegates`",
}


def find_config(project: Path) -> Path | None:
    """The folder in a project that has both files."""
    found = []
    for _, (folder, inner, files) in zip(range(_MAX_FOLDERS), os.walk(project), strict=False):
        inner[:] = [] if "pyvenv.cfg" in files else sorted(name for name in inner if name[0] != ".")
        found += [Path(folder)] if AGENTS in files and TASKS in files else []
    if len(found) > 1:
        listed = ", ".join(str(folder) for folder in found[:10])
        raise UsageError("many-crews", f"{project} has {len(found)} crews", f"name one of them: {listed}")
    return found[0] if found else None


def convert(config: Path) -> tuple[Files, list[str]]:
    """The files, and a line for each thing that was guessed or left behind."""
    crew = _Crew(config)
    roles = {f"roles/{crew.role_ids[name]}.md": crew.role(name) for name in crew.agents}
    flow = {crew.step_names[name]: crew.step(name) for name in crew.tasks}
    inputs = {"input": dict.fromkeys(crew.inputs.values(), "string")} if crew.inputs else {}
    comments = ["Converted from CrewAI. To do by hand:", *(f"- {note}" for note in crew.notes)] if crew.notes else []
    return {"agency.yaml": yaml_text(inputs | {"flow": flow}, comments)} | roles, crew.notes


class _Crew:
    def __init__(self, config: Path) -> None:
        self.notes: list[str] = []
        self.inputs: dict[str, str] = {}
        self._nodes = {file: _entries(config / file) for file in (AGENTS, TASKS)}
        self.agents, self.tasks = ({k: dict(n.value) for k, n in self._nodes[f].items()} for f in (AGENTS, TASKS))
        self._read_code(config)
        self.role_ids = _own_names(self.agents, (PERSON,))
        self.step_names = _own_names(self.tasks, (*RESERVED, *KEYWORDS))
        self._role_inputs: dict[str, list[str]] = {}

    def _read_code(self, config: Path) -> None:
        """A crew.py says which agent does which task, and in what order."""
        order = []
        for path in sorted({*config.glob("*crew.py"), *config.parent.glob("*crew.py")}):
            for kind, method, keys in _built_in_code(path):
                entries = {"Agent": self.agents, "Task": self.tasks}.get(kind)
                if entries is None:
                    self._left("the crew", {k: v for k, v in keys.items() if v != "sequential"})
                elif (name := keys.get("config")) in list(entries):
                    entries[name] |= keys | {"method": method}
                    order += [name] if kind == "Task" else []
                else:
                    self.notes.append(f"{path.name}: the {kind} in {method}() is not in the YAML, and is left out")
        self.tasks = {name: self.tasks[name] for name in (*order, *self.tasks)}
        self._methods = {
            e.pop("method"): name for d in (self.agents, self.tasks) for name, e in d.items() if "method" in e
        }
        if not order:
            self.notes.append("no crew.py was found, so any tools that the agents had there are missing")

    def role(self, name: str) -> str:
        keys = dict(self.agents[name])
        title, goal, story = (_tidy(keys.pop(key, "")) for key in ("role", "goal", "backstory"))
        text = "\n\n".join(filter(None, (f"You are {title or name}.", story, goal and f"Your goal: {goal}")))
        self._role_inputs[name] = [self._input(found) for found in _PLACEHOLDER.finditer(text)]
        # Instructions are the same in every run, so they point at what the step reads.
        text = _PLACEHOLDER.sub(lambda found: f"<{self._input(found)}>", text)
        head: dict[str, Any] = {"name": title} if title else {}
        provider, _, model = str(keys.get("llm")).partition("/")
        if model and provider in PROVIDERS:
            head["model"] = keys.pop("llm").replace("/", ":", 1)
        if type(keys.get("max_iter")) is int and keys["max_iter"] > 0:
            head["limits"] = {"turns": keys.pop("max_iter")}
        self._left(f"agent {name}", keys)
        return role_text(head, text)

    def step(self, name: str) -> dict[str, Any]:
        keys, earlier = dict(self.tasks[name]), list(self.tasks)[: list(self.tasks).index(name)]
        agent = self._agent_for(name, keys.pop("agent", None))
        context = keys.pop("context", earlier) or []  # left out, it is every earlier task
        context = [self._known(name, one, earlier, "earlier task") for one in _listed(context)]
        step = {
            "role": self.role_ids[agent],
            "reads": [*dict.fromkeys(self._role_inputs[agent]), *(self.step_names[one] for one in context)],
            "goal": self._template(keys.pop("description", "")),
            "acceptance": self._template(keys.pop("expected_output", "")),
            "review": PERSON if keys.pop("human_input", False) else "",
        }
        self._left(f"task {name}", keys)
        return {key: value for key, value in step.items() if value}

    def _agent_for(self, task: str, given: Any) -> str:
        if given is not None:
            return self._known(task, given, list(self.agents), "agent")
        paired = len(self.agents) == len(self.tasks)
        agent = list(self.agents)[list(self.tasks).index(task)] if paired else self._likeliest(task)
        if len(self.agents) > 1:
            self.notes.append(
                f"task {task} names no agent; {agent} is a guess from their {'order' if paired else 'words'}"
            )
        return agent

    def _known(self, task: str, given: Any, known: list[str], what: str) -> str:
        name = as_text(given).strip()
        if (name := name if name in known else self._methods.get(name, name)) in known:
            return name
        cause = f"task '{task}' names '{shorten(name, 60)}', which is no {what}"
        raise DefinitionError(
            [self._nodes[TASKS][task].problem("unknown-name", cause, suggest(name, known, f"{what}s"))]
        )

    def _likeliest(self, task: str) -> str:
        """By shared words. A word counts for more the fewer agents have it, and in a name."""
        stems = {name: _stems(name, *keys.values()) for name, keys in self.agents.items()}
        spread = Counter(stem for own in stems.values() for stem in own)
        said, named = _stems(*self.tasks[task].values()), _stems(task)

        def score(agent: str) -> float:
            title = _stems(agent, self.agents[agent].get("role", ""))
            shared = stems[agent] & (said | named)
            weights = ((1 + 2 * (s in named)) * (1 + 2 * (s in title)) / spread[s] ** 2 for s in sorted(shared))
            return float(sum(weights) / (len(stems[agent]) + 1) ** 0.5)

        return max(self.agents, key=score)

    def _input(self, found: re.Match[str]) -> str:
        written = found[1] or found[2]
        return "input." + self.inputs.setdefault(written, written.replace("-", "_"))

    def _template(self, value: Any) -> str:
        """Placeholders become inputs, and whatever else looks like a template stays text."""

        def replaced(found: re.Match[str]) -> str:
            return f"{{{{ {self._input(found)} }}}}" if found.lastindex else f"{{{{ '{found[0]}' }}}}"

        return re.sub(_PLACEHOLDER.pattern + r"|\$(?=\{)|\{(?=[{%#])", replaced, _tidy(value))

    def _left(self, whose: str, keys: dict[str, Any]) -> None:
        for key, value in keys.items():
            if value and key not in _NO_EFFECT:
                instead = f"; {_INSTEAD[key]}" if key in _INSTEAD else ""
                self.notes.append(f"{whose}: `{key}: {shorten(as_text(value).strip(), 80)}` is left out{instead}")


def _entries(path: Path) -> dict[str, Node]:
    root = parse(read_text(path, str(path)), str(path))
    fix = "write each entry under its name, with its keys indented below"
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


def _own_names(names: Iterable[str], reserved: tuple[str, ...]) -> dict[str, str]:
    """Names that work in a path and as a file, also where letter case does not count."""
    taken, own = {word.lower() for word in reserved}, {}
    for name in names:
        new = re.sub(r"\W+|^(?=\d)|^$", "_", name)[:60]
        while new.lower() in taken:
            new += "_"
        taken.add(new.lower())
        own[name] = new
    return own


def _tidy(value: Any) -> str:
    """Without the quotes of a Python string that was pasted into a YAML block."""
    text = "\n".join(line.rstrip() for line in as_text(value or "").strip().splitlines())
    quoted = re.fullmatch(r'"""(.*)"""|"([^"]*)"', text, re.DOTALL)
    return (quoted[1] or quoted[2] or "").strip() if quoted else text


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _stems(*values: Any) -> set[str]:
    words = re.findall(r"[a-z]{2,}|[^\W\x00-\x7f]", " ".join(map(as_text, values)).lower())
    return {word[:4] for word in words if len(word) != 3 or word not in ("the", "and", "for", "you")}
