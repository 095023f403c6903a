"""A flow within a task: a plan, a panel or another agency, on the same scheduler and journal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from agency_agents.core import events as ev
from agency_agents.core.outputs import output_of
from agency_agents.definition import uses
from agency_agents.definition.agency import MEMORY, Agency, Step
from agency_agents.definition.expressions import evaluate, render
from agency_agents.definition.inputs import prepare_input
from agency_agents.definition.schemas import properties_of
from agency_agents.errors import UsageError
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Halted, Skipped, Waiting
from agency_agents.runtime.scheduler import Scheduler
from agency_agents.runtime.stage import Stage
from agency_agents.values import Schema


async def run_flow(
    job: Job, kind: Literal["plan", "panel", "agency"], steps: Mapping[str, Step] | None, given: Mapping[str, Any]
) -> Stage:
    """Returns once every step has ended. Their sources, and any outside text, then reach the task."""
    run, attempt = job.run, job.attempt
    if job.key not in run.state.flows:
        sources = dict.fromkeys((*attempt.sources, *(s.id for s in attempt.reading.sources_behind(given))))
        written = None if steps is None else ev.Payload(steps)
        run.journal.add(
            ev.FlowStarted(job.key, job.task.id, kind, written, ev.Payload(given), tuple(sources), attempt.outside)
        )
    scheduler = Scheduler(run, stage := run.stage(job.key))
    await scheduler.work()
    if failed := scheduler.failed:
        run.withdraw(job.key, f"'{failed.id}' failed")
        raise Failure(failed.code, f"'{failed.id}' failed: {failed.reason}")
    if not scheduler.settled:
        if run.halted:
            raise Halted
        raise Waiting(*scheduler.questions())
    agency = stage.flow.agency
    for name, step in agency.flow.items():
        artifact = stage.flow.artifact(name)
        attempt.receive([run.state.sources[id] for id in artifact.sources])
        attempt.outside |= artifact.outside
        if artifact.skipped:  # the reason may quote a tool
            attempt.outside |= not all(agency.tools[tool].trusted for tool in uses.tools_of(agency, step))
    return stage


async def run_agency(job: Job) -> Any:
    inner, scope = job.agency.agencies[str(job.step.agency)], job.attempt.reading.scope
    here = job.at("agency")
    given = {MEMORY: scope[MEMORY]} if MEMORY in scope else {}
    if here.key not in job.run.state.flows:
        try:
            given["input"] = _input_for(job, inner)
        except UsageError as error:
            raise Failure(error.code, f"'{inner.name}' cannot start: {error.cause}") from None
    flow = (await run_flow(here, "agency", None, given)).flow
    if (output := output_of(flow)) is None:
        reasons = (flow.artifact(name).skipped for name in reversed(inner.flow))
        raise Skipped(next(filter(None, reasons), f"'{inner.name}' gave no output"))
    return output


def _input_for(job: Job, inner: Agency) -> dict[str, Any]:
    """Being a step lifts none of the guards that an agency puts on its input."""
    scope, written, start = job.attempt.reading.scope, job.step.with_, job.run.state.start
    values = {name: value for name, value in render(written, scope).items() if value is not None}
    given = prepare_input(inner, values, job.agency.folder)
    own = [scope["input"][name] for name in _folders(job.agency) if scope["input"].get(name)]
    for name, field in _folders(inner).items():
        roots = [*own, Path(inner.folder, Path(field["root"]).expanduser()).resolve()] if "root" in field else own
        chosen = name in values and values[name] != written[name] and given.get(name)
        if chosen and not any(map(Path(chosen).is_relative_to, roots)):
            where = "a folder in this agency's input, nor under the field's `root`"
            raise UsageError("bad-input", f"its '{name}' would be {chosen}, which is not within {where}")
    if inner.shadow and not start.shadow and start.twin is None and evaluate(inner.shadow, {"input": given}):
        cause = f"with this input it may make no real write (`shadow: {inner.shadow}`), so the run needs --shadow"
        raise UsageError("needs-shadow", cause)
    return given


def _folders(agency: Agency) -> dict[str, Schema]:
    return {name: field for name, field in properties_of(agency.input).items() if field.get("format") == "folder"}
