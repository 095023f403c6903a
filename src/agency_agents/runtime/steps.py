"""What a task of each kind of step does, from its condition to its accepted output."""

import asyncio
from dataclasses import replace
from itertools import count
from typing import Any

from agency_agents.core import bounds, detectors, edits
from agency_agents.core.state import Task
from agency_agents.definition import uses
from agency_agents.definition.agency import Undo, Verify
from agency_agents.definition.expressions import evaluate, paths_in, render
from agency_agents.runtime import review, writing
from agency_agents.runtime.job import ALWAYS, Job
from agency_agents.runtime.run import Failure, Refused, Skipped
from agency_agents.runtime.tool_gate import call_tool
from agency_agents.runtime.toolbelt import is_outside
from agency_agents.runtime.vetting import output_scope, vet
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
    if step.name in job.run.state.start.pause_before:
        job.run.ask(f"{step.name}/pause", "pause", f"Paused before '{step.name}'.", ("continue",), task=job.task.id)
    if job.run.state.revised and (kept := _kept_instead(job)):
        job.attempt.cited, job.attempt.outside = kept.sources, kept.outside
        return kept.output
    return await _repeated(job) if step.repeat else await _once(job, {})


def _kept_instead(job: Job) -> Task | None:
    """A stale task that already wrote runs again only if a person says so."""
    index, versions = job.task.card.index or 0, job.run.state.steps[job.step.name].versions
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
    state, name = job.run.state, job.step.name
    if job.step.each:
        job.attempt.reading.scope["item"] = review.reopened_item(job)
        return await _once(job, {})
    before = state.artifact(name, job.record("before", data=state.artifact(name).version).data)
    new = await _once(job, {"found_so_far": before.value})
    both = edits.merged(state.artifact(name).value, new)  # another may have added to it meanwhile
    return new if job.run.program.outputs[name].violations(both) else both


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
        if evaluate(until, output_scope(job, output)):
            return output
        last = {"your_last_output": output}
        job.attempt.reading.scope = output_scope(job, output)  # the next round's templates see it
        outputs.append(dumps(output))
        if job.step.role and detectors.all_alike(outputs):
            raise Failure(
                "repetition", f"its last {detectors.ALIKE_OUTPUTS} outputs were nearly the same", True, output
            )
    raise Failure("repeat-limit", f"`{until}` was still false after {at_most} rounds (repeat.at_most)", partial=output)


async def _once(job: Job, also_shown: dict[str, Any]) -> Any:
    step = job.step
    if step.role:
        output = await writing.write(job, also_shown)
    else:
        output = await (_use_tool(job) if step.tool else _ask_person(job))
    return await review.reviewed(job, step.review, output, _reopened) if step.review else output


async def _ask_person(job: Job) -> Any:
    reading, schema = job.attempt.reading, job.run.program.outputs[job.step.name].schema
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


async def _use_tool(job: Job) -> Any:
    step, attempt, run = job.step, job.attempt, job.run
    arguments = render(step.with_, attempt.reading.scope)
    try:
        call = await call_tool(job.at("call"), str(step.tool), arguments, _also_covered(job))
    except Refused as refused:
        if refused.code == "rejected":
            raise Skipped(refused.cause) from None
        raise
    attempt.outside |= is_outside(call, run.agency.tools[call.started.target].trusted)
    if run.program.cites:
        attempt.receive(attempt.reading.sources_behind(call.result))
    attempt.receive([run.state.sources[id] for id in call.sources])
    if call.started.instead == "shadow":  # there is no real result to check or verify
        return call.result
    output, problems = await vet(job, call.result)
    attempt.cited = tuple(attempt.sources)
    if problems:
        raise Failure("checks", f"its result failed its checks: {'; '.join(problems)}")
    if step.verify:
        await _verify(job.at("verify"), step.verify, step.undo, output)
    return output


def _also_covered(job: Job) -> str:
    """One approval covers the write, its verification and its undoing, so it shows all three."""
    verify, undo = job.step.verify, job.step.undo
    if verify is None:
        return ""

    def shown(call: Undo) -> str:
        scope = job.attempt.reading.scope
        later = {
            name
            for name, value in call.with_.items()
            for use in uses.templates(call.at, name, value)
            if {"output", job.step.name}.intersection(use.roots())
        }
        arguments = {k: v if k in later else render(v, scope) for k, v in call.with_.items()}
        return f"{call.tool}({dumps(arguments)})"

    text = f"Then {shown(verify)} must show `{verify.assert_}` within {verify.within:g}s."
    return text + (f" If not, {shown(undo)} is called." if undo else "")


async def _verify(job: Job, verify: Verify, undo: Undo | None, output: Any) -> None:
    scope = output_scope(job, output)
    job.attempt.tools |= {call.tool: ALWAYS for call in (verify, undo) if call}
    deadline = job.now() + verify.within
    for n in count(1):
        poll = job.at(f"poll-{n}")
        if n > 1 and not poll.recall("repeat"):
            await asyncio.sleep(bounds.poll_delay(verify, n))
        poll.record("repeat", "verifying the write")
        try:
            seen = (await call_tool(poll, verify.tool, render(verify.with_, scope), approved=True)).result
        except Failure as failure:  # not knowing is no reason to undo
            poll.ask(
                "outcome", f"The write was made, but could not be verified: {failure.cause}", ("happened", "abort")
            )
            return
        if evaluate(verify.assert_, scope | {"output": seen}):
            return
        if poll.now() > deadline:
            break
    cause = f"`{verify.assert_}` was still false after {verify.within:g}s: {shorten(dumps(seen))}"
    if undo:
        try:
            await call_tool(job.at("undo"), undo.tool, render(undo.with_, scope), approved=True)
            cause += f"; the write was undone with '{undo.tool}'"
        except Failure as failure:  # the world is left half changed, whatever `on_failure` says
            text = f"{cause}. Undoing the write failed too, so it still stands: {failure.cause}"
            job.ask("outcome", text, ("undone", "abort"))
            cause += "; a person undid the write"
    raise Failure("verify", cause)
