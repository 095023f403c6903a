"""Which outputs of an earlier run a fork may reuse. A task takes one if it reads what that one's task read."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, fields, replace

from agency_agents.core import events as ev
from agency_agents.core.forks import Made, Offer
from agency_agents.core.reading import Reading
from agency_agents.core.state import RunState
from agency_agents.core.workbench import Task
from agency_agents.definition import uses
from agency_agents.definition.agency import Agency, Defined, ModelSpec, Step, Tool
from agency_agents.definition.expressions import ExpressionError, render
from agency_agents.definition.inputs import prepare_input
from agency_agents.errors import UsageError
from agency_agents.runtime.program import Program
from agency_agents.runtime.tasks.reusing import inputs_of
from agency_agents.tools import KINDS, kind_of
from agency_agents.values import digest, plain
from agency_agents.views.result import caveats_in


class Offers:
    """`program` and `input` are the fork's."""

    def __init__(self, origin: RunState, events: list[ev.AnyEvent], program: Program, input: dict[str, Any]) -> None:
        self._origin, self._program, self._input = origin, program, input
        self._needs = Program(origin.agency).needs
        self._then, self._now = _Digests(origin.agency, origin.input), _Digests(program.agency, input)
        self._caveats: dict[str, list[tuple[str, str]]] = {}
        self._first_read: dict[str, dict[str, int]] = {}
        self._added: dict[str, list[Task]] = {}
        for event in events:
            if isinstance(event, ev.StepStarted) and not event.flow:
                for id in event.tasks:
                    self._first_read.setdefault(id, event.read)
            elif isinstance(event, ev.StepEnded) and event.added and not event.flow:
                self._added.setdefault(self._top(event.added), []).append(origin.tasks[event.added])
        for decision in caveats_in(origin):
            if decision.task in origin.tasks:
                self._caveats.setdefault(self._top(decision.task), []).append((decision.kind, decision.text))

    def _top(self, id: str) -> str:
        return self._origin.lineage(self._origin.tasks[id])[-1].id

    def all(self, from_step: str | None, edited: set[str]) -> dict[str, list[Offer]]:
        """Where a person has said where to begin, all that does not follow from there is kept as it was."""
        program, found = self._program, dict[str, list[Offer]]()
        again = program.downstream_from({from_step} if from_step else set())
        pinned = program.agency.flow.keys() - program.downstream_from(edited) if from_step or edited else set()
        paths = {name: {*_paths_read(program.agency, step, self._input)} for name, step in program.agency.flow.items()}
        changed = {path: _last_change(path) for path in set().union(*paths.values())}
        for id, read in self._first_read.items():
            task = self._origin.tasks[id]
            if (name := task.card.step) not in program.agency.flow or name in again or not self._fits(task):
                continue
            offer = self._offer(task, self._added.get(id, []))
            same = offer.made.definition == self._now[name] and all(changed[p] <= offer.made.at for p in paths[name])
            done, given_up = task.state == "done", task.state == "skipped" and task.code != "expired"
            # A skip is kept only after a failure: a `when` is found again, and a rejection asked again.
            if (done and same) or (name in pinned and (done or (given_up and task.code))):
                with suppress(ExpressionError):
                    found.setdefault(self._inputs(task, read), []).append(offer)
        return found

    def _fits(self, task: Task) -> bool:
        """Whether it, and whatever it added, meets today's contracts."""
        tasks, outputs = (task, *self._added.get(task.id, ())), self._program.outputs
        shadowed = task.first_write and task.first_write["shadowed"]  # it has no real result to hold to one
        return all(
            one.card.step in outputs
            and (one.state != "done" or shadowed or not outputs[one.card.step].violations(one.output))
            for one in tasks
        )

    def _inputs(self, task: Task, read: dict[str, int]) -> str:
        step = self._origin.step_of(task)
        reading = Reading(self._origin, self._origin.top, step, self._needs[step.name], read)
        if task.card.index is not None:
            reading.focus(task.card.index)
        return inputs_of(step, reading)

    def _offer(self, task: Task, added: list[Task]) -> Offer:
        card = task.card
        made = task.reused or Made(self._origin.id, task.id, task.ended or 0, self._then[card.step], task.first_write)
        return Offer(
            made,
            card.step,
            card.index,
            card.goal,
            task.output,
            task.reason if task.state == "skipped" else None,
            task.sources,
            task.outside,
            self._caveats.get(task.id, []),
            [self._offer(one, []) for one in added],
        )


class _Digests(dict[str, str]):
    """By step: a digest of everything that the author wrote about it."""

    def __init__(self, agency: Agency, input: Mapping[str, Any]) -> None:
        # By way of JSON, so that a default of 60 and a stored 60.0 are the same.
        self._agency, self._input = msgspec.convert(plain(agency), Agency), input

    def __missing__(self, name: str) -> str:
        agency = self._agency
        step = agency.flow[name]
        deciders = [decider.by for decider in uses.deciders_of(agency, step)]
        roles = [*uses.roles_of(agency, step), *(agency.roles[by] for by in deciders if by in agency.roles)]
        tools = _tools(agency, step)
        checks = (*step.checks, *(check for role in roles for check in role.checks))
        python = any(check.call for check in checks) or any(role.output_model for role in roles)
        written = [
            replace(step, remember=None, ttl=None, deadline=None, on_failure="ask"),
            [(role, agency.chain(role)) for role in roles],
            [(tool, _filled_in(tool.options | tool.pinned, self._input)) for tool in tools],
            [agency.files.get(path) for path in uses.dependencies(agency, step).paths],
            agency.agencies.get(step.agency or ""),
            agency.code if python or any(tool.use not in KINDS for tool in tools) else None,
        ]
        self[name] = digest(_meaning(written))
        return self[name]


def _meaning(value: Any) -> Any:
    """Without line numbers, budgets and prices, which shape no output."""
    if isinstance(value, ModelSpec):
        return [value.use, value.base_url, value.profile]
    if isinstance(value, Defined):
        value = {key: part for key, part in asdict(value).items() if key not in ("at", "budget")}
    if isinstance(value, dict):
        return {key: _meaning(part) for key, part in value.items()}
    return list(map(_meaning, value)) if isinstance(value, list | tuple) else value


def _tools(agency: Agency, step: Step) -> list[Tool]:
    deciders = [decider.by for decider in uses.deciders_of(agency, step)]
    theirs = (name for by in deciders if by in agency.roles for name in agency.roles[by].reachable_tools)
    names = (*uses.tools_of(agency, step), *deciders, *theirs, *(c.tool for c in (step.verify, step.undo) if c))
    return [agency.tools[name] for name in dict.fromkeys(names) if name in agency.tools]


def _filled_in(settings: Mapping[str, Any], input: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the input alone decides."""
    found = {}
    for key, value in settings.items():
        with suppress(ExpressionError):
            found[key] = render(value, {"input": input})
    return found


def _paths_read(agency: Agency, step: Step, input: Mapping[str, Any]) -> Iterator[Path]:
    """The files and folders that its reading tools are set to, and those of an agency within it."""
    for tool in (tool for tool in _tools(agency, step) if tool.use in KINDS and not tool.writes):
        defaults = {field.name: field.default for field in fields(kind_of(tool.use).options_class)}
        options = defaults | _filled_in(tool.options, input)
        if (path := options.get("path") or options.get("folder")) and isinstance(path, str):
            yield Path(agency.folder, Path(path).expanduser())
    if inner := agency.agencies.get(step.agency or ""):
        given, lenient = {}, replace(inner, input=inner.input | {"required": []})
        with suppress(UsageError):
            given = prepare_input(lenient, _filled_in(step.with_, input), agency.folder)
        for one in inner.flow.values():
            yield from _paths_read(inner, one, given)


def _last_change(root: Path) -> float:
    """A folder's own time tells of a file that was removed. Hidden ones, such as the store, do not count."""
    paths = [root, Path(f"{root}-wal")]  # SQLite may have the latest changes there
    for folder, folders, files in os.walk(root):
        folders[:] = (name for name in folders if name[0] != ".")
        paths += (Path(folder, name) for name in (*folders, *files) if name[0] != ".")
    return max((path.stat().st_mtime for path in paths if path.exists()), default=0)
