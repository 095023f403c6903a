"""A role's own work: a first version, whole or in parts, and revisions of listed places."""

from collections.abc import Mapping, Sequence
from typing import Any

from agency_agents.core import checks, edits, prompts
from agency_agents.core.contracts import Contract
from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import Check
from agency_agents.definition.expressions import render
from agency_agents.runtime.conversation import Assignment, Conversation
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure
from agency_agents.runtime.vetting import vet, with_evidence
from agency_agents.values import as_text, leaves


def card(job: Job, also_shown: Mapping[str, Any] | None = None, then: str = "") -> Assignment:
    """The task's card, with the step's own contract and checks."""
    step, reading, contract = job.step, job.attempt.reading, job.run.program.outputs[job.step.name]
    goal = job.task.card.goal if job.task.card.parent else as_text(render(step.goal, reading.scope))
    acceptance = [as_text(criterion) for criterion in render(step.acceptance, reading.scope)]
    for check in uses.checks_of(job.run.agency, step):
        acceptance += checks.criteria(check, reading.scope)
    shown = reading.shown() | dict(also_shown or {})
    return Assignment(shown, f"{goal}\n{then}".strip(), contract, vet, acceptance, contract.cites)


async def write(job: Job, also_shown: Mapping[str, Any]) -> Any:
    if job.step.parts:
        return await _write_in_parts(job, job.step.parts.field, job.step.parts.each, also_shown)
    return await Conversation(job, card(job, also_shown)).deliver()


async def _write_in_parts(job: Job, field: str, each: str, also_shown: Mapping[str, Any]) -> Any:
    """One short prompt and one short reply for each element, then one for the other fields."""
    whole = job.run.program.outputs[job.step.name]
    fields = schemas.properties_of(whole.shape)
    parts = await _parts(job, field, each, Contract(schemas.items_of(fields[field])), also_shown)
    if not parts and whole.cites:
        raise Failure(
            "no-evidence", f"'{each}' holds nothing that could be quoted, so nothing was written"
        )
    if faults := Contract(fields.pop(field)).violations(parts):
        raise Failure(
            "parts", f"the parts written from '{each}' do not fit '{field}': {'; '.join(faults)}"
        )

    async def vet_whole(turn: Job, rest: Any) -> tuple[Any, list[str]]:
        value = {
            name: parts if name == field else rest[name]
            for name in whole.shape["properties"]
            if name in (field, *rest)
        }
        return (value, faults) if (faults := whole.violations(value)) else await vet(turn, value)

    if not fields:
        value, problems = await vet_whole(job, {})
        if problems:
            raise Failure(
                "checks", f"its work failed its checks: {'; '.join(problems)}", fallback=True
            )
        return value
    assignment = card(job, {**also_shown, field: parts}, prompts.rest(field))
    required = [name for name in whole.shape.get("required", ()) if name != field]
    assignment.contract = Contract(
        {
            "type": "object",
            "properties": fields,
            "required": required,
            "additionalProperties": False,
        }
    )
    assignment.vet = vet_whole
    return await Conversation(job.at("rest"), assignment).deliver()


async def _parts(
    job: Job, field: str, each: str, contract: Contract, also_shown: Mapping[str, Any]
) -> list[Any]:
    reading = job.attempt.reading
    forbidden = [
        Check(forbids=c.forbids, message=c.message)
        for c in uses.checks_of(job.run.agency, job.step)
    ]

    async def vet_part(turn: Job, value: Any) -> tuple[Any, list[str]]:
        value, problems = (
            with_evidence(turn, value, contract.shape) if contract.cites else (value, [])
        )
        return value, problems + [
            p for check in forbidden for p in checks.failures(check, value, reading.scope)
        ]

    parts: list[Any] = []
    for n, element in enumerate(reading.elements(each), 1):
        if element is None:
            continue
        here = job.at(f"part-{n}")
        assignment = card(job, {**also_shown, "part": element}, prompts.part(field))
        assignment.contract, assignment.vet, assignment.acceptance = contract, vet_part, ()
        assignment.used_quotes = [leaf for _, leaf in leaves(parts) if isinstance(leaf, str)]
        try:
            parts.append(await Conversation(here, assignment).deliver())
        except Failure as failure:
            if failure.code != "no-evidence":
                raise
            here.record("gap", f"part {n} of '{field}' was left out: it had nothing new to quote")
    return parts


async def revise(
    job: Job, old: Any, changes: Sequence[Mapping[str, Any]], material: Mapping[str, Any]
) -> Any:
    """The author rewrites the listed places. Whatever it sends, nothing else can change."""
    places = edits.outermost((change["where"] for change in changes), old)
    parts = job.step.parts
    written_from = {parts.each: job.attempt.reading.elements(parts.each)} if parts else {}
    assignment = card(
        job, {**written_from, **material, "your_work": old}, prompts.revise(changes, places)
    )

    async def vet_revision(turn: Job, new: Any) -> tuple[Any, list[str]]:
        new, problems = await vet(turn, new)
        strays = edits.changed_outside(old, new, places)
        return new, problems + [
            f"{place}: you may not change this; put it back" for place in strays
        ]

    assignment.contract, assignment.vet = (
        edits.Revision(assignment.contract, old, places),
        vet_revision,
    )
    return await Conversation(job, assignment).deliver()
