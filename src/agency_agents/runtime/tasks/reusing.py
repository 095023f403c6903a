"""A task of a fork: it takes an earlier output or a person's edit."""

from functools import partial
from typing import Any

from agency_agents.core.forks import Edit, Offer
from agency_agents.core.reading import Reading
from agency_agents.definition.agency import Step
from agency_agents.definition.expressions import FILE
from agency_agents.definition.uses import root_of
from agency_agents.runtime.attempts import subtask
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Skipped
from agency_agents.runtime.tasks.review import read_on
from agency_agents.runtime.tasks.vetting import vet
from agency_agents.values import digest


def inputs_of(step: Step, reading: Reading) -> str:
    """Files count as part of the definition, and a run's id and date as nothing."""
    used = [path for path in reading.fingerprint() if root_of(path) != "run" and not path.startswith(FILE)]
    used += step.review.may_reopen if step.review else ()
    return digest([step.name, {path: reading.digest(path) for path in used}], 32)


def on_offer(job: Job) -> Offer | Edit | None:
    fork, step = job.run.state.fork, job.step
    if fork is None or job.flow.start:
        return None
    if step.name in fork.edits:
        return fork.edits[step.name]
    if step.ttl is not None and job.flow.steps[step.name].rounds > 1:
        return None  # it is being made again
    found = fork.offers.get(inputs_of(step, job.attempt.reading), [])[::-1]
    return next((offer for offer in found if offer.index == job.task.card.index), found[0] if found else None)


async def take(job: Job, offer: Offer | Edit) -> Any:
    return await (_edited(job, offer) if isinstance(offer, Edit) else _reused(offer, job))


async def _reused(offer: Offer, job: Job) -> Any:
    job.record("reused", f"reused from '{offer.made.task}' of {offer.made.run}", offer.made)
    for n, (kind, text) in enumerate(offer.caveats, 1):
        job.at(f"caveat-{n}").record("gap" if kind == "refusal" else kind, text)
    for n, added in enumerate(offer.added, 1):
        here = job.at(f"reopen-{n}")
        task = await subtask(here, job.agency.flow[added.step].by, partial(_reused, added), added.step, added.goal)
        read_on(here, task)
    if offer.skipped is not None:
        raise Skipped(offer.skipped, "failed")
    job.attempt.cited = offer.sources
    job.attempt.outside |= offer.outside
    return offer.output


async def _edited(job: Job, edit: Edit) -> Any:
    """A bad edit ends the run, whatever `on_failure` says: trying again could not mend it."""
    state, attempt, step = job.run.state, job.attempt, job.step
    assert state.fork
    value, problems = edit.value, list[str]()
    if step.each:
        wanted = len(job.flow.steps[step.name].round.tasks)
        if len(value) != wanted:
            problems = [f"it has {len(value)} elements, and `{step.each}` has {wanted}"]
        elif (value := value[job.task.card.index or 0]) is None:
            raise Skipped(f"{state.fork.by} left it out")
    if not problems:
        attempt.receive([state.sources[id] for id in edit.sources] + attempt.reading.sources_behind(value))
        attempt.outside |= edit.outside
        value, problems = await vet(job, value)
    if problems:
        raise job.run.halt("failed", "bad-edit", f"the edit of '{job.task.id}' was not taken: {'; '.join(problems)}")
    if not step.role:
        attempt.cited = tuple(source.id for source in attempt.reading.sources_behind(value)) + edit.sources
    job.record("edited", f"{state.fork.by} edited it by hand" + ", and it was not reviewed" * bool(step.review))
    return value
