"""A flow within a task: a plan, a panel or another agency, on the same scheduler and journal."""

from collections.abc import Mapping
from typing import Any, Literal

from agency_agents.core import events as ev
from agency_agents.definition.agency import MEMORY, Step
from agency_agents.definition.expressions import render
from agency_agents.definition.inputs import prepare_input
from agency_agents.errors import UsageError
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Halted, Skipped, Waiting
from agency_agents.runtime.scheduler import Scheduler


async def run_flow(
    job: Job, kind: Literal["plan", "panel", "agency"], steps: Mapping[str, Step] | None, given: Mapping[str, Any]
) -> Scheduler:
    """Returns once every step has ended. Their sources, and any outside text, then reach the task."""
    run, attempt = job.run, job.attempt
    if job.key not in run.state.flows:
        sources = dict.fromkeys((*attempt.sources, *(s.id for s in attempt.reading.sources_behind(given))))
        written = None if steps is None else ev.Payload(steps)
        run.journal.add(
            ev.FlowStarted(job.key, job.task.id, kind, written, ev.Payload(given), tuple(sources), attempt.outside)
        )
    scheduler = Scheduler(run, run.stage(job.key))
    await scheduler.work()
    if failed := scheduler.failed:
        run.withdraw(job.key, f"'{failed.id}' failed")
        raise Failure(failed.code, f"'{failed.id}' failed: {failed.reason}")
    if not scheduler.settled:
        if run.halted:
            raise Halted
        raise Waiting(*(run.state.questions[id] for task in scheduler.open_tasks() for id in task.questions))
    for artifact in map(scheduler.flow.artifact, scheduler.flow.agency.flow):
        attempt.receive([run.state.sources[id] for id in artifact.sources])
        attempt.outside |= artifact.outside
    return scheduler


async def run_agency(job: Job) -> Any:
    inner, scope = job.agency.agencies[str(job.step.agency)], job.attempt.reading.scope
    here = job.at("agency")
    given = {MEMORY: scope[MEMORY]} if MEMORY in scope else {}
    if here.key not in job.run.state.flows:
        try:
            values = {name: value for name, value in render(job.step.with_, scope).items() if value is not None}
            given["input"] = prepare_input(inner, values, job.agency.folder)
        except UsageError as error:
            raise Failure(error.code, f"'{inner.name}' cannot start: {error.cause}") from None
    scheduler = await run_flow(here, "agency", None, given)
    if (output := scheduler.output()) is None:
        reasons = (scheduler.flow.artifact(name).skipped for name in reversed(inner.flow))
        raise Skipped(next(filter(None, reasons), f"'{inner.name}' gave no output"))
    return output
