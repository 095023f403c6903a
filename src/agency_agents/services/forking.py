"""Preparing a fork: the agency as it is now, and what it takes from the earlier run."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agency_agents.core.forks import Edit, Fork, Offer
from agency_agents.core.state import RunState
from agency_agents.definition.agency import Agency
from agency_agents.definition.code import Blueprint
from agency_agents.definition.inputs import prepare_input
from agency_agents.definition.schemas import properties_of
from agency_agents.errors import StoreError, UsageError, suggest
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.program import Program
from agency_agents.runtime.runner import Runner, user
from agency_agents.runtime.starting import Options
from agency_agents.services.offers import Offers
from agency_agents.values import all_text, plain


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
    offers = Offers(origin, events, program, given).all(from_step, set(edits))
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
