"""A step that calls a tool: the call, and for a write its verification and undoing."""

import asyncio
from itertools import count
from typing import Any

from agency_agents.core import bounds
from agency_agents.definition import uses
from agency_agents.definition.agency import Undo, Verify
from agency_agents.definition.expressions import evaluate, render
from agency_agents.runtime.job import ALWAYS, Job
from agency_agents.runtime.run import Failure, Refused, Skipped
from agency_agents.runtime.tasks.toolbelt import is_outside
from agency_agents.runtime.tasks.vetting import require
from agency_agents.runtime.tool_gate import call_tool
from agency_agents.values import dumps, shorten


async def use_tool(job: Job) -> Any:
    """A write keeps its lease while it is verified, or an undo could wipe out another run's write."""
    job.attempt.holds = {} if job.step.verify else None
    try:
        return await _call_and_verify(job)
    finally:
        for hold in (job.attempt.holds or {}).values():
            hold.let_go()


async def _call_and_verify(job: Job) -> Any:
    step, attempt, run = job.step, job.attempt, job.run
    arguments = render(step.with_, attempt.reading.scope)
    try:
        call = await call_tool(job.at("call"), str(step.tool), arguments, _also_covered(job))
    except Refused as refused:
        if refused.code == "rejected":
            raise Skipped(refused.cause) from None
        raise
    attempt.outside |= is_outside(call, job.agency.tools[call.started.target])
    if job.program.cites:
        attempt.receive(attempt.reading.sources_behind(call.result))
    attempt.receive([run.state.sources[id] for id in call.sources])
    if call.started.instead == "shadow":  # there is no real result to check or verify
        return call.result
    if call.started.target != step.tool and (faults := job.program.outputs[step.name].violations(call.result)):
        cause = f"the result of its fallback '{call.started.target}' does not fit the output_schema of '{step.tool}'"
        raise Failure("bad-result", f"{cause}: {'; '.join(faults)}")
    output = await require(job, call.result, "result")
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
    scope = job.scope_with(output)
    job.attempt.tools |= {call.tool: ALWAYS for call in (verify, undo) if call}
    job.attempt.verifying = True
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
