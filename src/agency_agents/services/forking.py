"""Preparing a fork: the agency as it is now, and which outputs of the earlier run still serve."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from agency_agents.core import events as ev
from agency_agents.core.forks import Edit, Fork, Made, Offer
from agency_agents.core.reading import Reading
from agency_agents.core.state import RunState
from agency_agents.core.workbench import Task
from agency_agents.definition import uses
from agency_agents.definition.agency import Agency, Defined, ModelSpec, Step, Tool
from agency_agents.definition.code import Blueprint
from agency_agents.definition.expressions import ExpressionError, render
from agency_agents.definition.inputs import prepare_input
from agency_agents.definition.schemas import properties_of
from agency_agents.errors import StoreError, UsageError, suggest
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.program import Program
from agency_agents.runtime.runner import Runner, user
from agency_agents.runtime.starting import Options
from agency_agents.runtime.tasks.reusing import inputs_of
from agency_agents.tools import KINDS
from agency_agents.values import all_text, digest, plain
from agency_agents.views.result import caveats_in


async def prepare(
    runner: Runner,
    run: str,
    *,
    from_step: str | None = None,
    edits: Mapping[str, Any] | None = None,
    input: Mapping[str, Any] | None = None,
    model: ModelChoice = None,
    by: str = "",
    typed: bool = False,
    blueprint: Blueprint | None = None,
) -> tuple[Agency, dict[str, Any], Options]:
    """What to give `Runner.run` or `Runner.start`. A `blueprint` is for an agency built in Python.

    `typed` says that the user of this machine wrote `input`.
    """
    owned, events = runner.store.is_owned(run), runner.store.events(run)
    origin, edits = RunState.fold(run, events), plain(dict(edits or {}))
    if owned and origin.status == "running":
        raise StoreError("owned", f"{run} is still running", f"wait for it, or use `agency stop {run}`")
    start, twin = origin.start, origin.start.twin is not None
    agency = await runner.load(blueprint or _folder(origin), twin=twin, model=_models(origin.agency, model))
    program = Program(agency)
    for name in filter(None, (from_step, *edits)):
        if name not in agency.flow:
            raise UsageError("unknown-step", f"there is no step '{name}'", suggest(name, agency.flow, "steps"))
    kept = {name: value for name, value in origin.input.items() if name in properties_of(agency.input)}
    given = prepare_input(agency, kept | dict(input or {}))
    offers = _Offers(origin, events, program, given).all(from_step, set(edits))
    edited = {name: _edit(origin, program, name, value) for name, value in edits.items()}
    earlier = origin.fork
    fork = Fork(
        ancestors=(run, *(earlier.ancestors if earlier else ())),
        began=earlier.began if earlier else start.at,
        date=start.date,
        by=by or user(),
        offers=offers,
        edits=edited,
        sources=[dataclasses.asdict(origin.sources[id]) for id in _sources(offers, edited)],
        addresses=_addresses(origin),
        memory=_memory(origin, program),
        output=origin.move.output and origin.move.output.value,
        usage=origin.spent + origin.reserved,
    )
    pauses = [name for name in start.pause_before if name in agency.flow]
    options = Options(twin=twin, seed=start.twin or 0, shadow=start.shadow, outside=start.outside, by=by, fork=fork)
    return agency, given, options | Options(pause_before=pauses, typed=start.typed and (typed or not input))


def _folder(origin: RunState) -> Path:
    if script := origin.agency.script:
        cause = f"{origin.id} was built by the program {script}"
        raise UsageError("needs-code", cause, "call `fork` on the Agency in that program")
    if not (folder := Path(origin.agency.folder)).is_dir():
        cause = f"{origin.id} was made from the folder {folder}, which is gone"
        raise UsageError("unknown-agency", cause, "put the agency back there, or start a new run")
    return folder


def _models(earlier: Agency, wanted: ModelChoice) -> ModelChoice:
    """What the origin was given with --model still holds, since no file says so."""
    given = {tier: chain[0].use for tier, chain in earlier.models.items() if chain and chain[0].at.file == "--model"}
    if isinstance(wanted, str) or not given:
        return wanted
    if not wanted and given.keys() == earlier.models.keys() and len(set(given.values())) == 1:
        return given["default"]
    return given | dict(wanted or {})


class _Offers:
    def __init__(self, origin: RunState, events: list[ev.AnyEvent], program: Program, input: dict[str, Any]) -> None:
        self._origin, self._program, self._input = origin, program, input
        self._needs = Program(origin.agency).needs
        self._then, self._now = _Definitions(origin.agency, origin.input), _Definitions(program.agency, input)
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
        again = self._after({from_step} if from_step else set())
        pinned = program.agency.flow.keys() - self._after(edited) if from_step or edited else set()
        touched = {name: _touched(program.agency, step, self._input) for name, step in program.agency.flow.items()}
        for id, read in self._first_read.items():
            task = self._origin.tasks[id]
            if (name := task.card.step) not in program.agency.flow or name in again or not self._fits(task):
                continue
            offer = self._offer(task, self._added.get(id, []))
            same = offer.made.definition == self._now[name] and touched[name] <= offer.made.at
            done, given_up = task.state == "done", task.state == "skipped" and task.code != "expired"
            # A skip is kept only after a failure: a `when` is found again, and a rejection asked again.
            if (done and same) or (name in pinned and (done or (given_up and task.code))):
                with suppress(ExpressionError):
                    found.setdefault(self._inputs(task, read), []).append(offer)
        return found

    def _after(self, steps: set[str]) -> set[str]:
        """Those, and every step that needs one of them."""
        found = set(steps)
        for name in self._program.order:
            if name in found:
                found.update(self._program.readers[name])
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


class _Definitions(dict[str, str]):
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
            [(tool, _filled_in(tool, self._input)) for tool in tools],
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


def _filled_in(tool: Tool, input: Mapping[str, Any]) -> dict[str, Any]:
    """Its settings, as far as the run's input decides them."""
    found = {}
    for key, value in (tool.options | tool.pinned).items():
        with suppress(ExpressionError):
            found[key] = render(value, {"input": input})
    return found


def _touched(agency: Agency, step: Step, input: Mapping[str, Any]) -> float:
    """When a file that its tools read was last changed."""
    paths = (_filled_in(tool, input).get("path") for tool in _tools(agency, step) if not tool.writes)
    roots = [Path(agency.folder, Path(path).expanduser()) for path in paths if path and isinstance(path, str)]
    within = (p for root in roots for p in root.rglob("*") if not any(n[0] == "." for n in p.relative_to(root).parts))
    return max((path.stat().st_mtime for path in (*roots, *within) if path.exists()), default=0)


def _edit(origin: RunState, program: Program, name: str, value: Any) -> Edit:
    each, fields = program.agency.flow[name].each, properties_of(program.outputs[name].shape)
    if isinstance(value, str) and len(fields) == 1 and not each:
        value = dict.fromkeys(fields, value)
    if each and not isinstance(value, list):
        raise UsageError("bad-edit", f"the edit of '{name}' is not a list", f"give one element for each of `{each}`")
    parts = [part for part in value if part is not None] if each else [value]
    if faults := [fault for part in parts for fault in program.outputs[name].violations(part)]:
        fix = f"start from the file that `agency show {origin.id} --artifacts DIR` writes"
        raise UsageError("bad-edit", f"the edit of '{name}' breaks its contract: {'; '.join(faults[:10])}", fix)
    tasks = [task for task in origin.tasks.values() if origin.lineage(task)[-1].card.step == name]
    seen = [id for task in tasks for id in task.sources]
    seen += (id for task in tasks for call in task.calls.values() for id in call.sources)
    return Edit(value, tuple(dict.fromkeys(seen)), any(task.outside for task in tasks))


def _sources(offers: dict[str, list[Offer]], edits: dict[str, Edit]) -> dict[str, None]:
    every = [one for found in offers.values() for offer in found for one in (offer, *offer.added)]
    return dict.fromkeys(
        id for ids in (*(o.sources for o in every), *(e.sources for e in edits.values())) for id in ids
    )


def _addresses(origin: RunState) -> str:
    def returned() -> Iterator[str]:
        yield from origin.fork.addresses.split() if origin.fork else ()
        for call in origin.calls.values():
            if call.started.kind != "model" and call.result:
                sent = all_text(call.started.input.value)  # an echo is still the model's own
                words = re.findall(r"https?://\S+", call.text)
                yield from (word for word in words if "://" not in sent or not _echoes(word, sent))

    return "\n".join(dict.fromkeys(returned()))


def _echoes(word: str, sent: str) -> bool:
    return word in sent or any(address in word for address in re.findall(r"https?://\S+", sent))


def _memory(origin: RunState, program: Program) -> dict[str, Any] | None:
    if (seen := origin.recalled) is None or not set(program.memory_keys) <= set(Program(origin.agency).memory_keys):
        return None
    return {
        "versions": seen.versions,
        "values": seen.values.value,
        "sources": seen.sources.value,
        "outside": seen.outside,
    }
