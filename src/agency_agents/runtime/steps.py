"""What a task of each kind of step does, from its condition to its accepted output."""

import asyncio
from itertools import count
from typing import Any

from agency_agents.core import detectors, edits
from agency_agents.definition.agency import Undo, Verify
from agency_agents.definition.expressions import evaluate, paths_in, render
from agency_agents.runtime import review, writing
from agency_agents.runtime.job import ALWAYS, Job
from agency_agents.runtime.run import Failure, Refused, Skipped
from agency_agents.runtime.tool_gate import call_tool
from agency_agents.runtime.toolbelt import is_outside
from agency_agents.runtime.vetting import output_scope, vet
from agency_agents.values import as_text, dumps, shorten

_MAX_POLL_SECONDS = 5


async def work(job: Job) -> Any:
    step, reading = job.step, job.attempt.reading
    if why := reading.skipped:
        raise Skipped(why)
    if step.each:
        # With no index, the scheduler could not list the elements, and this raises the reason.
        index = job.task.card.index
        reading.scope["item"] = reading.elements(step.each)[index or 0]
    if step.when and not evaluate(step.when, reading.scope):
        values = ", ".join(
            f"{p} is {shorten(dumps(v), 60)}"
            for p, v in reading.values(paths_in(step.when)).items()
        )
        raise Skipped(f"`{step.when}` was false" + f" ({values})" * bool(values))
    if step.name in job.run.state.start.pause_before:
        job.run.ask(
            f"{step.name}/pause",
            "pause",
            f"Paused before '{step.name}'.",
            ("continue",),
            task=job.task.id,
        )
    return await _repeated(job) if step.repeat else await _once(job, {})


async def _reopened(job: Job) -> Any:
    if job.step.each:
        job.attempt.reading.scope["item"] = review.reopened_item(job)
        return await _once(job, {})
    before = job.run.state.artifact(
        job.step.name, job.record("before", data=job.run.state.artifact(job.step.name).version).data
    )
    new = await _once(job, {"found_so_far": before.value})
    both = edits.merged(before.value, new)
    return new if job.run.program.outputs[job.step.name].violations(both) else both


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
        outputs.append(dumps(output))
        if job.step.role and detectors.all_alike(outputs):
            raise Failure(
                "repetition",
                f"its last {detectors.ALIKE_OUTPUTS} outputs were nearly the same",
                True,
                output,
            )
    raise Failure(
        "repeat-limit",
        f"`{until}` was still false after {at_most} rounds (repeat.at_most)",
        partial=output,
    )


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
        (
            as_text(render(job.step.ask, reading.scope)),
            *(f"{path}: {as_text(v)}" for path, v in shown.items()),
        )
    )
    text = asked
    while True:
        answer = job.ask(
            "ask",
            text,
            ("answer", "skip", "abort"),
            takes={"answer": schema},
            needs_value=("answer",),
        )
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
    output, problems = await vet(job, call.result)
    attempt.cited = tuple(attempt.sources)
    if problems:
        raise Failure("checks", f"its result failed its checks: {'; '.join(problems)}")
    if step.verify and call.started.instead != "shadow":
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
            k for k, v in call.with_.items() if "output" in dumps(v) or job.step.name in dumps(v)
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
            await asyncio.sleep(
                min(job.run.backoff * 2 ** min(n, 10), verify.within / 4, _MAX_POLL_SECONDS)
            )
        poll.record("repeat", "verifying the write")
        try:
            seen = (
                await call_tool(poll, verify.tool, render(verify.with_, scope), approved=True)
            ).result
        except Failure as failure:  # not knowing is no reason to undo
            poll.ask(
                "outcome",
                f"The write was made, but could not be verified: {failure.cause}",
                ("happened", "abort"),
            )
            return
        if evaluate(verify.assert_, scope | {"output": seen}):
            return
        if poll.now() > deadline:
            break
    cause = f"`{verify.assert_}` was still false after {verify.within:g}s: {shorten(dumps(seen))}"
    if undo:
        await call_tool(job.at("undo"), undo.tool, render(undo.with_, scope), approved=True)
        cause += f"; the write was undone with '{undo.tool}'"
    raise Failure("verify", cause)
