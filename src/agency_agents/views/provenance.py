"""Where things came from: a graph over the artifact versions that tasks read, built as far as it is walked."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from math import inf
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.core.workbench import Artifact, Call, Flow, Task
from agency_agents.definition import uses
from agency_agents.definition.agency import LONG_TERM, MEMORY
from agency_agents.definition.expressions import FILE, paths_in
from agency_agents.errors import UsageError
from agency_agents.store import memory
from agency_agents.store.store import Store
from agency_agents.values import split_path
from agency_agents.views.handovers import results_of, sees_one_item
from agency_agents.views.history import flows_by_task

Kind = Literal["output", "artifact", "task", "review", "answer", "call", "input", "file", "memory"]


class Node(Struct):
    id: str
    kind: Kind
    run: str
    at: float
    about: str
    value: Any
    arguments: Any = None
    task: str = ""
    sources: tuple[str, ...] = ()
    came_from: list[str] = []
    holds: bool = False
    """Whether what was looked for is in it."""


class Link(NamedTuple):
    """A node, and a way to get those that it came from."""

    node: Node
    behind: Callable[[], Iterable["Link"]] = tuple


class Provenance:
    """Of one run. `hops` is how many earlier runs it may step back into."""

    def __init__(self, store: Store, run: str, hops: int, opened: "dict[str, Provenance] | None" = None) -> None:
        events = store.events(run, defer=True)
        self.state = state = RunState.fold(run, events)
        self._store, self._hops, self._prefix = store, hops, f"{run}:" if opened else ""
        self._scope = memory.scope_of(state)
        self._opened = opened or {run: self}
        self._recalls = [event for event in events if isinstance(event, ev.Recalled)]
        self._within: defaultdict[str, list[Task | Call | Flow | ev.Answered | ev.NoteAdded]] = defaultdict(list)
        """By task: what went into it besides its reads."""
        for id, inner in flows_by_task(state).items():
            self._within[id] += inner
        for task in state.tasks.values():
            self._within[task.card.parent].append(task)
        for call in (call for call in state.calls.values() if call.started.kind != "model"):
            self._within[call.started.task].append(call)
        for id, answer in state.answers.items():
            self._within[state.questions[id].task].append(answer)
        for note in state.notes:
            self._within[note.task].append(note)
        flows = state.flows.values()
        made = ((name, a) for flow in flows for name, progress in flow.steps.items() for a in progress.versions)
        self._versions = {a.tasks[-1].id: f"{name} v{a.version}" for name, a in made if a.tasks and not a.each}

    def _node(self, id: str, kind: Kind, at: float, about: str, value: Any, **more: Any) -> Node:
        return Node(self._prefix + id, kind, self.state.id, at, about, value, **more)

    def output(self) -> Link:
        """Of a run that has none, this leads to whatever each step has done so far."""
        state, value = self.state, self.state.move.output
        about = f"run {state.id} of {state.agency.name}, {state.status}"
        node = self._node("the output", "output", state.last_at, about, value and value.value)
        return Link(node, partial(self._results, state.top, everything=value is None))

    def step(self, flow: Flow, name: str) -> list[Link]:
        """As it stands."""
        if (progress := flow.steps.get(name)) is None:
            return []
        if progress.open:
            return [self.task(self.state.tasks[id]) for id in progress.round.tasks]
        return [self._artifact(flow, name, progress.versions[-1])]

    def _results(self, flow: Flow, everything: bool = False) -> Iterator[Link]:
        for name in flow.agency.flow if everything else results_of(flow):
            yield from self._given(flow, name, ()) if name in flow.given else self.step(flow, name)

    def _artifact(self, flow: Flow, name: str, artifact: Artifact) -> Link:
        if len(artifact.tasks) == 1 and not artifact.each:
            return self.task(artifact.tasks[0])
        id, about = f"{flow.id}/{name} v{artifact.version}".removeprefix("/"), f"by {flow.agency.flow[name].by}"
        node = self._node(id, "artifact", artifact.at, about, artifact.value, sources=artifact.sources)
        return Link(node, lambda: map(self.task, artifact.tasks))

    def task(self, task: Task) -> Link:
        card = task.card
        decides = bool(card.parent) and "/reopen-" not in task.id.removeprefix(card.parent)
        about = " ".join(filter(None, [self._versions.get(task.id), f"by {card.to}"]))
        about += "" if task.state == "done" else f", {task.state}" + (f": {task.reason}" if task.reason else "")
        if edited := self.state.decisions.get(f"{task.id}/edited"):
            about += f", {edited.text}"
        if made := task.reused:
            about += f", reused from {made.run}"
        kind: Kind = "review" if decides else "task"
        node = self._node(task.id, kind, task.ended or card.at, about, task.output, task=task.id, sources=task.sources)
        if made:
            return Link(
                node, lambda: [run.task(run.state.tasks[made.task])] if (run := self._earlier(made.run)) else []
            )
        return Link(node, partial(self._behind, task, reads=not decides))

    def call(self, call: Call, with_causes: bool = False) -> Link:
        started, fault = call.started, call.fault
        facts = [f"{started.kind} with {started.target}", started.operation]
        facts += [f"failed: {fault.cause}" if fault else "", f"not called ({started.instead})" * bool(started.instead)]
        about, arguments = ", ".join(filter(None, facts)), started.input.value
        more = {"arguments": arguments, "task": started.task, "sources": call.sources}
        node = self._node(started.key, "call", started.at, about, call.result, **more)
        if with_causes:
            return Link(node, partial(self._behind, self.state.tasks[started.task], until=call))
        served_by = self.state.calls.get(started.instead)
        return Link(node, lambda: [self.call(served_by)] if served_by else self._entries(call))

    def _behind(self, task: Task, reads: bool = True, until: Call | None = None) -> Iterator[Link]:
        limit = until.started.at if until else inf
        notes = self._within[task.card.step] if task.id != task.card.step and not task.card.flow else []
        for part in (*self._within[task.id], *(note for note in notes if isinstance(note, ev.NoteAdded))):
            links = (
                self._results(part, everything=task.state != "done") if isinstance(part, Flow) else [self._own(part)]
            )
            yield from (link for link in links if link.node.at <= limit and part is not until)
        if reads:
            yield from self._reads(task)

    def _own(self, part: Task | Call | ev.Answered | ev.NoteAdded) -> Link:
        if isinstance(part, Task):
            return self.task(part)
        if isinstance(part, Call):
            return self.call(part)
        if isinstance(part, ev.NoteAdded):
            id = f"note {self.state.notes.index(part) + 1}"
            return Link(self._node(id, "answer", part.at, f"a note by {part.by}", part.text, task=part.task))
        question = self.state.questions[part.question]
        asked = question.text.partition("\n")[0].rstrip(":")
        about = f"{question.kind}: {part.by} chose {part.choice} ({asked})"
        return Link(self._node(question.id, "answer", part.at, about, part.value, task=question.task))

    def _reads(self, task: Task, only: str | None = None) -> Iterator[Link]:
        flow, step = self.state.flow_of(task), self.state.step_of(task)
        paths = defaultdict(list)
        for path in uses.dependencies(flow.agency, step).paths:
            paths[uses.root_of(path)].append(path)
        if only == "item":
            paths = defaultdict(list, {uses.root_of(path): [path] for path in paths_in(step.each or "item")})
        for root, used in paths.items():
            if only not in (None, "item", root) or (root == "item" and step.each):
                continue
            if root.startswith(FILE):
                id = f"{flow.id}/{root}".removeprefix("/")
                yield Link(self._node(id, "file", self.state.start.at, "of the agency", flow.agency.files[root]))
            elif root in task.read:
                yield from self._read(task, root, used)
            elif root in flow.given:
                yield from self._given(flow, root, used)

    def _read(self, task: Task, name: str, paths: list[str]) -> Iterable[Link]:
        flow, step, index = self.state.flow_of(task), self.state.step_of(task), task.card.index
        if name == MEMORY:
            return self._memory(self._recalls[task.read[name] - 1], paths)
        artifact = flow.artifact(name, task.read[name])
        if sees_one_item(step, name, paths) and artifact.each and index is not None:
            return [self.task(artifact.tasks[index])]
        return [self._artifact(flow, name, artifact)]

    def _given(self, flow: Flow, name: str, paths: Iterable[str]) -> Iterable[Link]:
        """What was handed down to a flow leads on to where its holder got it."""
        start, given = self.state.start, flow.given[name].value
        if name == "run":
            return []
        if flow.start is None:
            return [Link(self._node(name, "input", start.at, f"from {start.by or 'the user'}", given))]
        holder = self.state.tasks[flow.start.task]
        if name == "input" and flow.kind == "agency":
            node = self._node(f"{flow.id}/input", "input", flow.start.at, f"from '{holder.id}'", given)
            return [Link(node, partial(self._reads, holder))]
        if name == "input":
            return self._given(self.state.flow_of(holder), name, paths)
        plans = [part for part in self._within[holder.id] if isinstance(part, Flow)]
        earlier = [plan for plan in plans[: plans.index(flow)] if name in plan.steps]
        return self.step(earlier[-1], name) if earlier else self._reads(holder, only=name)

    def _memory(self, recalled: ev.Recalled, paths: list[str]) -> Iterator[Link]:
        keys = {key for path in paths for key in split_path(path)[1:2] or recalled.versions}
        for key, version in ((key, version) for key, version in recalled.versions.items() if key in keys):
            sql = "SELECT run FROM memory WHERE agency = ? AND key = ? AND version = ? AND at <= ?"
            writer = next((run for (run,) in self._store.db.query(sql, self._scope, key, version, recalled.at)), "")
            about = f"written by {writer}" if writer else "the record of who wrote it is gone"
            sources = tuple(source["id"] for source in recalled.sources.value)
            value = recalled.values.value[key]
            node = self._node(f"{MEMORY}.{key} v{version}", "memory", recalled.at, about, value, sources=sources)
            yield Link(node, partial(self._remembered, [writer], key))

    def _entries(self, call: Call) -> Iterator[Link]:
        """Those of long-term memory that a search returned."""
        tool = self.state.flow_of(self.state.tasks[call.started.task]).agency.tools[call.started.target]
        for found in call.result or () if tool.use == "memory.search" else ():
            entry = self._long_term.get(found["id"])
            runs = list(dict.fromkeys(origin.run for origin in entry.origins)) if entry else []
            about = f"distilled by {', '.join(runs)}" if runs else "it has been forgotten since"
            node = self._node(found["id"], "memory", entry.at if entry else call.started.at, about, found)
            yield Link(node, partial(self._remembered, runs, LONG_TERM))

    @cached_property
    def _long_term(self) -> dict[str, memory.Entry]:
        return {entry.id: entry for entry in memory.entries(self._store.db, self._scope)}

    def _remembered(self, runs: list[str], key: str) -> Iterator[Link]:
        """Not this run: it may have added to an entry after it read it."""
        for earlier in filter(None, (self._earlier(run) for run in runs if run != self.state.id)):
            for flow in earlier.state.flows.values():
                names = (name for name, step in flow.agency.flow.items() if step.remember == key)
                yield from (link for name in names for link in earlier.step(flow, name))

    def _earlier(self, run: str) -> "Provenance | None":
        if run not in self._opened and self._hops:
            try:
                self._opened[run] = Provenance(self._store, run, self._hops - 1, self._opened)
            except UsageError:  # it was pruned, or a person wrote the value
                return None
        return self._opened.get(run)
