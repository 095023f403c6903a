"""A fork asks before it makes a write that a run which it descends from has made, or may have."""

from typing import Any

from agency_agents.errors import UsageError
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Run
from agency_agents.values import digest, dumps

Write = dict[str, Any]


def reusable(job: Job, tool: str, arguments: dict[str, Any]) -> Write | None:
    """The earlier write whose result a person chose to take instead. Raises until they have chosen."""
    state = job.run.state
    if state.fork is None or state.start.shadow:
        return None
    step = state.lineage(job.task)[-1].card.step
    found = job.recall("written") or job.record("written", data=_nearest(job, step, tool, arguments))
    if (write := found.data) is None:
        return None
    how = f"tried this write, and it failed ({write['fault']})" if write["fault"] else "made this write"
    text = f"This run is a fork of {write['run']}, which at {write['key']} already {how}:\n"
    text += f"{write['tool']}({dumps(write['arguments'])})\n"
    if write["arguments"] != arguments:  # one answer serves the step, or each of its items would ask
        text += f"Let '{step}' call {tool} again, with other arguments? The first of them:\n{tool}({dumps(arguments)})"
        job.ask("repeat", text, ("repeat", "skip", "abort"), key=f"{step}/writes-again/{tool}")
        return None
    serves = not write["fault"] and not job.program.tool_contracts(tool)[1].violations(write["result"])
    choices = (*(["reuse"] if serves else []), "repeat", "skip", "abort")
    return write if job.at("fork").ask("repeat", f"{text}Do it again?", choices).choice == "reuse" else None


def _nearest(job: Job, step: str, tool: str, arguments: dict[str, Any]) -> Write | None:
    """The same call, or else one by the same step and tool. What no longer exists may have been renamed."""
    agency, writes = job.run.state.agency, _writes(job.run)
    tools = {name for one in agency.tree() for name in one.tools}
    same = (w for w in writes.get(digest(arguments), ()) if w["tool"] == tool or w["tool"] not in tools)
    alike = (
        w
        for w in writes[""]
        if (w["step"] == step or w["step"] not in agency.flow) and (w["tool"] == tool or w["tool"] not in tools)
    )
    return next(same, None) or next(alike, None)


def _writes(run: Run) -> dict[str, list[Write]]:
    """By the digest of their arguments, and under "" one for each step and tool.

    They are read now, and not when the fork began: an ancestor may have gone on since.
    """
    if run.earlier_writes:
        return run.earlier_writes
    assert run.state.fork
    found: dict[str, list[Write]] = {}
    firsts: dict[tuple[str, str], Write] = {}
    for id in run.state.fork.ancestors:
        try:
            state = run.store.state(id)
        except UsageError as error:
            raise Failure("no-origin", f"nobody can tell what {id} wrote: {error.cause}") from None
        for call in reversed([*state.lost, *state.calls.values()]):
            sent, fault = call.started, call.fault
            if sent.operation and sent.instead in ("", "answer") and not (fault and fault.unsent):
                step = state.lineage(state.tasks[sent.task])[-1].card.step
                write = {"run": id, "key": sent.key, "step": step, "tool": sent.target, "arguments": sent.input.value}
                write |= {"result": call.result, "fault": fault and fault.cause}
                found.setdefault(digest(sent.input.value), []).append(write)
                firsts.setdefault((step, sent.target), write)
    run.earlier_writes = found | {"": list(firsts.values())}
    return run.earlier_writes
