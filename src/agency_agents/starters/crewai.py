"""A CrewAI project, as an agency's files."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agency_agents.definition.agency import PERSON
from agency_agents.definition.check import RESERVED
from agency_agents.definition.expressions import KEYWORDS
from agency_agents.errors import DefinitionError, suggest
from agency_agents.models import PROVIDERS
from agency_agents.starters.crewai_project import Project, read_project
from agency_agents.starters.files import Files, role_text, yaml_text
from agency_agents.values import as_text, shorten

_PLACEHOLDER = re.compile(r"\{\{\s*([^\W\d][\w-]*)\s*\}\}|\{([^\W\d][\w-]*)\}", re.ASCII)
_NO_EFFECT = ("config", "name", "verbose", "agents", "tasks")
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


def convert(config: Path) -> tuple[Files, list[str]]:
    """The files, and a line for each thing that was guessed or left behind."""
    crew = _Crew(read_project(config))
    roles = {f"roles/{crew.role_ids[name]}.md": crew.role(name) for name in crew.agents}
    flow = {crew.step_names[name]: crew.step(name) for name in crew.tasks}
    inputs = {"input": crew.input_fields()} if crew.inputs else {}
    comments = ["Converted from CrewAI. To do by hand:", *(f"- {note}" for note in crew.notes)] if crew.notes else []
    return {"agency.yaml": yaml_text(inputs | {"flow": flow}, comments)} | roles, crew.notes


class _Crew:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.agents, self.tasks, self.notes = project.agents, project.tasks, project.notes
        self.inputs: dict[str, str] = {}
        """Our name for each placeholder."""
        self.role_ids = _own_names(self.agents, (PERSON,))
        self.step_names = _own_names(self.tasks, (*RESERVED, *KEYWORDS))
        self._role_inputs: dict[str, list[str]] = {}
        self._left("the crew", {key: value for key, value in project.settings.items() if value != "sequential"})

    def input_fields(self) -> dict[str, Any]:
        defaults = self._project.defaults
        return {
            name: {"type": "string", "default": as_text(defaults[written])} if defaults.get(written) else "string"
            for written, name in self.inputs.items()
        }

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
            basis = "order" if paired else "words"
            self.notes.append(f"task {task} names no agent; {agent} is a guess from their {basis}")
        return agent

    def _known(self, task: str, given: Any, known: list[str], what: str) -> str:
        name = as_text(given).strip()
        if (name := name if name in known else self._project.methods.get(name, name)) in known:
            return name
        cause = f"task '{task}' names '{shorten(name, 60)}', which is no {what}"
        fix = suggest(name, known, f"{what}s")
        raise DefinitionError([self._project.places[task].problem("unknown-name", cause, fix)])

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

        return re.sub(_PLACEHOLDER.pattern + r"|\$(?=\{)|\{(?=[{%#])", replaced, _tidy(value), flags=re.ASCII)

    def _left(self, whose: str, keys: dict[str, Any]) -> None:
        for key, value in keys.items():
            if value and key not in _NO_EFFECT:
                instead = f"; {_INSTEAD[key]}" if key in _INSTEAD else ""
                self.notes.append(f"{whose}: `{key}: {shorten(as_text(value).strip(), 80)}` is left out{instead}")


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
