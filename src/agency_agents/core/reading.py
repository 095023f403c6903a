"""What one task can see of the workbench: what its step names, at the versions it began with."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from agency_agents.core.sources import Source
from agency_agents.core.state import RunState
from agency_agents.core.workbench import Artifact, Flow
from agency_agents.definition.agency import MAX_EACH, Step, Undo
from agency_agents.definition.expressions import FILE, ExpressionError, evaluate
from agency_agents.definition.uses import Dependencies, Use, dependencies, root_of, templates
from agency_agents.values import all_text, digest, split_path

_MANY_SOURCES = 100


class Reading:
    def __init__(
        self, state: RunState, flow: Flow, step: Step, needs: Dependencies, versions: Mapping[str, int]
    ) -> None:
        self._state, self._flow, self._step, self._needs = state, flow, step, needs
        self._versions = tuple(versions.values())
        self.advanced: dict[str, int] = {}
        """The newer versions that it has moved on to."""
        self._artifacts = flow.given | {name: flow.artifact(name, v) for name, v in versions.items()}
        self.scope = {name: a.value for name, a in self._artifacts.items()}
        """For the author's expressions. A model is shown only `values(paths)`."""

    def advance(self, step: str, version: int) -> None:
        """Read a newer version of a step from now on."""
        self.advanced[step] = version
        artifact = self._artifacts[step] = self._flow.artifact(step, version)
        self.scope[step] = artifact.value

    @property
    def skipped(self) -> str | None:
        for name in self._needs.required:
            if why := self._artifacts[name].skipped:
                return f"'{name}' was skipped: {why}"
        return None

    @property
    def outside(self) -> bool:
        roots = {root_of(path) for path in self._needs.paths}
        if self._step.planned and self._flow.start and self._flow.start.outside:  # its very goal is
            return True
        return any(artifact.outside for name, artifact in self._artifacts.items() if name in roots)

    def outside_arguments(self, call: Step | Undo) -> list[str]:
        """Those of a written call that outside text has shaped, in a task that it has reached."""
        step, outside = self._step, {name for name, artifact in self._artifacts.items() if artifact.outside}
        if step.each and outside.intersection(Use(step.at, "each", step.each, "expression").roots()):
            outside.add("item")
        outside |= {"output", step.name}
        uses = ((name, use) for name, value in call.with_.items() for use in templates(step.at, name, value))
        return [name for name, use in uses if outside.intersection(use.roots())]

    def elements(self, expression: str) -> list[Any]:
        found = evaluate(expression, self.scope)
        if not isinstance(found, list):
            raise ExpressionError("not-a-list", f"'{expression}' is not a list")
        if len(found) > MAX_EACH:
            cause = f"'{expression}' has {len(found):,} elements, over the limit of {MAX_EACH:,}"
            raise ExpressionError("too-wide", cause + "; split the work into several runs")
        return found

    def focus(self, index: int) -> str | None:
        """See this element of the step's `each` as `item`. Returns why it is skipped, if it is."""
        each = self._step.each or ""
        lists, versions = self._flow.steps[self._step.name].lists, self._versions
        if versions not in lists:  # once for all the tasks, since an expression walks the list
            lists[versions] = self.elements(each)
        self.scope["item"] = lists[versions][index]
        origin = self._artifacts.get(each)
        if origin and origin.each and (task := origin.tasks[index]).state == "skipped":
            return f"'{task.id}' was skipped: {task.reason}"
        return None

    def values(self, paths: Iterable[str]) -> dict[str, Any]:
        files = self._flow.agency.files
        return {p: files[p] if p.startswith(FILE) else evaluate(p, self.scope) for p in paths}

    def shown(self) -> dict[str, Any]:
        """What the step's role is given. The item comes last, so that its tasks share a prefix."""
        paths = [*self._step.reads, *self._step.may_read]
        if self._step.each and "item" in self.scope and not any(root_of(path) == "item" for path in paths):
            paths.append("item")
        return self.values(paths)

    def fingerprint(self) -> dict[str, Any]:
        """Everything that the task's result can depend on, bar the rest of its `each` list."""
        return self.values(self._own_paths()) | {"item": self.scope.get("item")}

    def digest(self, path: str) -> str:
        """Of the value at a path. What the tasks of a step share is hashed once."""
        artifact = None if (root := root_of(path)) == "item" else self._artifacts.get(root)
        known = artifact.digests if artifact else {}
        if path not in known:
            known[path] = digest(evaluate(path, self.scope), 32)
        return known[path]

    def used(self) -> dict[str, Any]:
        """The values at the start of each path that the step uses, for a flow within its task."""
        paths = [split_path(path) for path in ("item", *self._own_paths()) if root_of(path) in self.scope]
        roots = {path[0] for path in paths} - {"input", "run"}
        used = {name: value for name, value in self.scope.items() if name in roots}
        for name, value in used.items() if self._step.each else ():  # each task's copy is stored, so not the list too
            if isinstance(value, dict) and (name,) not in paths:
                keys = {str(path[1]) for path in paths if path[0] == name}
                used[name] = {key: part for key, part in value.items() if key in keys}
        return used

    def _own_paths(self) -> tuple[str, ...]:
        """Without those that serve only to make the `each` list."""
        step = self._step
        return dependencies(self._flow.agency, replace(step, each=None)).paths if step.each else self._needs.paths

    def sources_behind(self, shown: Any) -> list[Source]:
        """The sources that reach a task through these values."""
        roots = {root_of(path) for path in self._needs.paths}
        artifacts = [a for name, a in self._artifacts.items() if name in roots and a.sources]
        text = all_text(shown) if artifacts else ""
        lines = set(text.split("\n"))
        sources = (self._state.sources[id] for a in artifacts for id in self._candidates(a, text))
        return [source for source in sources if source.address in lines or source.sentences_in(text)]

    def _candidates(self, artifact: Artifact, text: str) -> Iterable[str]:
        """Trying each of many sources on each of many items would take quadratic time."""
        if "item" not in self.scope or len(artifact.sources) <= _MANY_SOURCES:
            return artifact.sources
        if not artifact.index:
            for source in map(self._state.sources.__getitem__, artifact.sources):
                for key in (source.address, *source.sentences_in(source.text)):
                    artifact.index.setdefault(key, []).append(source.id)
        keys = text.split("\n")
        for form in (text, text.replace("\n", "\n\n")):  # a line's end may or may not end a sentence
            keys += Source("", "", form).sentences_in(form)
        # A sentence that very many share, such as a footer, must not bring them all.
        return dict.fromkeys(id for key in keys for id in artifact.index.get(key, [])[:_MANY_SOURCES])
