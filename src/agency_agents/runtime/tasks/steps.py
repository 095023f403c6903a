"""What a task of each kind of step does, from its condition to its accepted output."""

from dataclasses import replace
from typing import Any

from agency_agents.core import detectors, edits
from agency_agents.core.workbench import Task
from agency_agents.definition import uses
from agency_agents.definition.expressions import evaluate, paths_in, render
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Skipped
from agency_agents.runtime.tasks import nesting, panel, planning, reusing, review, writing
from agency_agents.runtime.tasks.tool_steps import use_tool
from agency_agents.runtime.tasks.vetting import require, vet
from agency_agents.values import as_text, dumps, shorten


async def work(job: Job) -> Any:
    step, reading = job.step, job.attempt.reading
    if why := reading.skipped:
        raise Skipped(why)
    # With no index, the scheduler could not list the elements, and this raises the reason.
    if step.each and (why := reading.focus(job.task.card.index or 0)):
        raise Skipped(why)
    if step.when and not evaluate(step.when, reading.scope):
        values = ", ".join(f"{p} is {shorten(dumps(v), 60)}" for p, v in reading.values(paths_in(step.when)).items())
        raise Skipped(f"`{step.when}` was false" + (f" ({values})" if values else ""))
    if offer := reusing.on_offer(job):
        return await reusing.take(job, offer)
    if step.name in job.run.state.start.pause_before and not job.flow.start:
        job.run.ask(f"{step.name}/pause", "pause", f"Paused before '{step.name}'.", ("continue",), task=job.task.id)
    if job.flow.revised and (kept := _kept_instead(job)):
        job.attempt.cited, job.attempt.outside = kept.sources, kept.outside
        return kept.output
    return await _repeated(job) if step.repeat else await _once(job, {})


def _kept_instead(job: Job) -> Task | None:
    """A stale task that already wrote runs again only if a person says so."""
    index, versions = job.task.card.index or 0, job.flow.steps[job.step.name].versions
    earlier = [version.tasks[index] for version in versions if index < len(version.tasks)]
    if not any(task.wrote for task in earlier):
        return None
    job = replace(job, key=job.task.id)  # one answer serves every attempt
    text = f"What '{earlier[-1].id}' read has changed, but it has already written. Run it again?"
    choices = ("keep", "repeat", "abort") if earlier[-1].state == "done" else ("repeat", "skip")
    if job.ask("stale", text, choices).choice == "repeat":
        return None
    job.record("gap", "it was kept as it was, though what it read has changed")
    return earlier[-1]


async def _reopened(job: Job) -> Any:
    flow, name = job.flow, job.step.name
    if job.step.each:
        job.attempt.reading.scope["item"] = review.reopened_item(job)
        return await _once(job, {})
    before = flow.artifact(name, job.record("before", data=flow.artifact(name).version).data)
    new = await _once(job, {"found_so_far": before.value})
    both = edits.merged(flow.artifact(name).value, new)  # another may have added to it meanwhile
    return new if job.program.outputs[name].violations(both) else both


async def _repeated(job: Job) -> Any:
    assert job.step.repeat
    until, at_most = job.step.repeat.until, job.step.repeat.at_most
    last: dict[str, Any] = {}
    outputs: list[str] = []
    for n in range(1, at_most + 1):
        here = job.at(f"round-{n}")
        if n > 1:
            here.record("repeat", f"`{until}` was false")
        output = await _once(here, last)
        if evaluate(until, job.scope_with(output)):
            return output
        last = {"your_last_output": output}
        job.attempt.reading.scope = job.scope_with(output)  # the next round's templates see it
        outputs.append(dumps(output))
        if job.step.role and detectors.all_alike(outputs):
            raise Failure(
                "repetition", f"its last {detectors.ALIKE_OUTPUTS} outputs were nearly the same", True, output
            )
    raise Failure("repeat-limit", f"`{until}` was still false after {at_most} rounds (repeat.at_most)", partial=output)


async def _once(job: Job, also_shown: dict[str, Any]) -> Any:
    step = job.step
    if step.role:
        output = await (planning.delegate if uses.plans(job.agency, step) else writing.write)(job, also_shown)
    elif step.tool or step.ask:
        output = await (use_tool(job) if step.tool else _ask_person(job))
    else:
        output = await _assembled(job)
    return await review.reviewed(job, step.review, output, _reopened) if step.review else output


async def _assembled(job: Job) -> Any:
    """An output made of what others have delivered. It keeps their sources."""
    step, attempt = job.step, job.attempt
    if step.panel:
        output = await panel.convene(job, step.panel)
    elif step.agency:
        output = await nesting.run_agency(job)
    else:
        output = render(step.value, attempt.reading.scope)
        attempt.receive(attempt.reading.sources_behind(output))
    return await require(job, output, "output")


async def _ask_person(job: Job) -> Any:
    reading, schema = job.attempt.reading, job.program.outputs[job.step.name].schema
    job.attempt.receive(reading.sources_behind(shown := reading.shown()))
    asked = "\n".join(
        (as_text(render(job.step.ask, reading.scope)), *(f"{path}: {as_text(v)}" for path, v in shown.items()))
    )
    text = asked
    while True:
        answer = job.ask("ask", text, ("answer", "skip", "abort"), takes={"answer": schema}, needs_value=("answer",))
        output, problems = await vet(job, answer.value)
        if not problems:
            return output
        job, text = job.at("again"), f"{asked}\nYour answer was not taken: {'; '.join(problems)}"
