"""A role's own work: a first version, whole or in parts, and revisions of listed places."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from agency_agents.core import checks, edits, prompts
from agency_agents.core.contracts import Contract
from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import Parts
from agency_agents.definition.expressions import render
from agency_agents.definition.schemas import closed
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure
from agency_agents.runtime.tasks.conversation import Assignment, Conversation
from agency_agents.runtime.tasks.vetting import vet, with_evidence
from agency_agents.values import Schema, as_text, leaves


def card(job: Job, also_shown: Mapping[str, Any] | None = None, then: str = "") -> Assignment:
    """The task's card, with the step's own contract and checks."""
    step, reading, contract = job.step, job.attempt.reading, job.program.outputs[job.step.name]
    goal = job.task.card.goal if job.task.card.parent else as_text(render(step.goal, reading.scope))
    acceptance = [as_text(criterion) for criterion in render(step.acceptance, reading.scope)]
    for check in uses.checks_of(job.agency, step):
        acceptance += checks.criteria(check, reading.scope)
    shown = reading.shown() | dict(also_shown or {})
    return Assignment(shown, f"{goal}\n{then}".strip(), contract, vet, acceptance, contract.cites)


async def write(job: Job, also_shown: Mapping[str, Any]) -> Any:
    if job.step.parts:
        return await _write_in_parts(job, job.step.parts, also_shown)
    return await Conversation(job, card(job, also_shown)).deliver()


async def _write_in_parts(job: Job, parts: Parts, also_shown: Mapping[str, Any]) -> Any:
    """One short prompt and one short reply for each element, then one for the other fields."""
    whole, field = job.program.outputs[job.step.name], parts.field
    element, rest = _pieces(whole, field)
    output = {field: await _elements(job, parts, element, also_shown)}
    if rest:
        assignment = card(job, {**also_shown, **output}, prompts.rest(field))
        output |= await _piece(job.at("rest"), assignment, rest)
    output = {name: output[name] for name in schemas.properties_of(whole.shape) if name in output}
    if faults := whole.violations(output):
        raise Failure("parts", f"the parts written from '{parts.each}' do not fit: {'; '.join(faults)}")
    output, problems = await vet(job, output)
    if not problems:
        return output
    job.record("check", "; ".join(problems))
    changes = [_as_change(problem, output, whole.shape) for problem in problems]
    return await revise(job.at("correction"), output, changes, {}, failed_checks=1)


@lru_cache(maxsize=256)
def _pieces(whole: Contract, field: str) -> tuple[Contract, Contract | None]:
    """The contracts of one element of the field, and of the other fields if there are any."""
    others = schemas.properties_of(whole.shape)
    element = Contract(schemas.items_of(others.pop(field)))
    required = [name for name in whole.shape.get("required", ()) if name != field]
    return element, Contract(closed(others) | {"required": required}) if others else None


async def _elements(job: Job, parts: Parts, contract: Contract, also_shown: Mapping[str, Any]) -> list[Any]:
    written: list[Any] = []
    for n, element in enumerate(job.attempt.reading.elements(parts.each), 1):
        if element is None:
            continue
        here = job.at(f"part-{n}")
        assignment = card(job, {**also_shown, "part": element}, prompts.part(parts.field))
        assignment.used_quotes = [leaf for _, leaf in leaves(written) if isinstance(leaf, str)]
        try:
            written.append(await _piece(here, assignment, contract))
        except Failure as failure:
            if failure.code != "no-evidence":
                raise
            here.record("gap", f"part {n} of '{parts.field}' was left out: it had nothing new to quote")
    if not written and contract.cites:
        raise Failure("no-evidence", f"'{parts.each}' holds nothing to quote, so nothing was written")
    return written


async def _piece(job: Job, assignment: Assignment, contract: Contract) -> Any:
    """The step's checks are about the whole output, so a piece meets only the evidence rules."""

    async def vet_piece(turn: Job, value: Any) -> tuple[Any, list[str]]:
        return with_evidence(turn, value, contract.shape) if contract.cites else (value, [])

    assignment.contract, assignment.vet = contract, vet_piece
    return await Conversation(job, assignment).deliver()


def _as_change(problem: str, output: Any, shape: Schema) -> dict[str, str]:
    """A problem that starts with a place is put right there; any other, wherever it takes."""
    where, colon, fix = problem.partition(": ")
    if colon and edits.exists(where, output, shape):
        return {"where": where, "fix": fix}
    return {"where": edits.WHOLE, "fix": problem}


async def revise(
    job: Job, old: Any, changes: Sequence[Mapping[str, Any]], material: Mapping[str, Any], failed_checks: int = 0
) -> Any:
    """The author rewrites the listed places. Whatever it sends, nothing else can change."""
    places = edits.outermost((change["where"] for change in changes), old)
    parts = job.step.parts
    written_from = {parts.each: job.attempt.reading.elements(parts.each)} if parts else {}
    shown = {**written_from, **material, "your_work": old}
    assignment = card(job, shown, prompts.revise(changes, places))

    async def vet_revision(turn: Job, new: Any) -> tuple[Any, list[str]]:
        new, problems = await vet(turn, new)
        strays = edits.changed_outside(old, new, places)
        return new, problems + [f"{place}: you may not change this; put it back" for place in strays]

    assignment.contract = edits.Revision(assignment.contract, old, places)
    assignment.vet, assignment.failed_checks = vet_revision, failed_checks
    return await Conversation(job, assignment).deliver()
