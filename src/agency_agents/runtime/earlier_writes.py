"""A run asks before it makes a write that a relative has made, or may have: its origin, its fork, or theirs."""

from typing import Any

from agency_agents.core.state import RunState
from agency_agents.runtime import leasing
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Run
from agency_agents.store.families import family_of
from agency_agents.values import digest, dumps

Write = dict[str, Any]
Writes = dict[str, list[Write]]
"""By the digest of their arguments, and under "" one for each step and tool."""


async def take_turn(run: Run) -> leasing.GiveBack:
    """Relatives write one at a time, so that each sees what the last one did. Returns the turn's end."""
    db, root = run.store.db, _root(run)
    if len(family_of(db, root)) < 2:
        return lambda: None
    return await leasing.take(db, f"the writes of {root} and its forks", f"run {run.state.id}")


def _root(run: Run) -> str:
    return run.state.fork.ancestors[-1] if run.state.fork else run.state.id


def reusable(job: Job, tool: str, arguments: dict[str, Any]) -> Write | None:
    """The earlier write whose result a person chose to take instead. Raises until they have chosen."""
    state = job.run.state
    step = state.lineage(job.task)[-1].card.step
    if (write := found.data if (found := job.recall("written")) else _nearest(job, step, tool, arguments)) is None:
        return None
    job.record("written", data=write)
    how = f"tried this write, and it failed ({write['fault']})" if write["fault"] else "made this write"
    is_ancestor = state.fork and write["run"] in state.fork.ancestors
    text = f"This run is a fork of {write['run']}" if is_ancestor else f"This run has a related fork, {write['run']}"
    text += f", which at {write['key']} already {how}:\n{write['tool']}({dumps(write['arguments'])})\n"
    if write["arguments"] != arguments:  # one answer serves the step, or each of its items would ask
        text += f"Let '{step}' call {tool} again, with other arguments? The first of them:\n{tool}({dumps(arguments)})"
        job.ask("repeat", text, ("repeat", "skip", "abort"), key=f"{step}/writes-again/{tool}")
        return None
    serves = not write["fault"] and not job.program.tool_contracts(tool)[1].violations(write["result"])
    choices = (*(["reuse"] if serves else []), "repeat", "skip", "abort")
    return write if job.at("fork").ask("repeat", f"{text}Do it again?", choices).choice == "reuse" else None


def _nearest(job: Job, step: str, tool: str, arguments: dict[str, Any]) -> Write | None:
    """The same call, or else one by the same step and tool. What no longer exists may have been renamed."""
    if not (relatives := _of_relatives(job.run)):
        return None
    agency, hash = job.run.state.agency, digest(arguments)
    tools = {name for one in agency.tree() for name in one.tools}
    same = [w for writes in relatives for w in writes.get(hash, ())]
    alike = [w for writes in relatives for w in writes[""] if w["step"] == step or w["step"] not in agency.flow]
    return next((w for w in same + alike if w["tool"] == tool or w["tool"] not in tools), None)


def _of_relatives(run: Run) -> list[Writes]:
    """They are read at each write, and not when the run began: a relative may have gone on since."""
    ancestors, cache = run.state.fork.ancestors if run.state.fork else (), run.earlier_writes
    family = family_of(run.store.db, _root(run))
    if gone := [id for id in ancestors if id not in family]:
        raise Failure("no-origin", f"nobody can tell what {gone[0]} wrote, since it is no longer stored")
    family.pop(run.state.id, None)
    for id, seq in family.items():
        if id not in cache or cache[id][0] != seq:
            cache[id] = seq, _writes(run.store.state(id))
    return [cache[id][1] for id in family]


def _writes(state: RunState) -> Writes:
    found: Writes = {}
    firsts: dict[tuple[str, str], Write] = {}
    for call in reversed([*state.lost, *state.calls.values()]):
        sent, fault = call.started, call.fault
        if sent.operation and sent.instead in ("", "answer") and not (fault and fault.unsent):
            step = state.lineage(state.tasks[sent.task])[-1].card.step
            write = {"run": state.id, "key": sent.key, "step": step, "tool": sent.target, "arguments": sent.input.value}
            write |= {"result": call.result, "fault": fault and fault.cause}
            found.setdefault(digest(sent.input.value), []).append(write)
            firsts.setdefault((step, sent.target), write)
    return found | {"": list(firsts.values())}
