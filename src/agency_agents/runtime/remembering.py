"""Project memory, as a run reads and writes it. What it reads is journalled, so a second pass sees the same."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from agency_agents.core import events as ev
from agency_agents.core.sources import Source
from agency_agents.core.state import RunState
from agency_agents.core.workbench import Artifact, Flow
from agency_agents.definition.agency import MEMORY, PLANS, PLANS_RECALLED
from agency_agents.runtime.run import Run
from agency_agents.store import memory
from agency_agents.values import all_text


def recall(run: Run) -> None:
    """A run that also writes a key reads it again whenever it is taken up, so as to overwrite nothing unseen."""
    if run.top.program.memory_keys and (run.state.recalled is None or updates_memory(run)):
        _recall(run)


def updates_memory(run: Run) -> bool:
    return bool(run.top.program.updates_memory) and not run.state.start.shadow


def _recall(run: Run) -> None:
    if run.state.fork and (seen := run.state.fork.memory):  # its origin may have moved the memory itself
        if run.state.recalled is None:
            kept, cited = ev.Payload(seen["values"]), ev.Payload(seen["sources"])
            run.journal.add(ev.Recalled(seen["versions"], kept, cited, seen["outside"]))
        return
    db, scope = run.store.db, memory.scope_of(run.state)
    found = {
        key: memory.versions(db, scope, key, PLANS_RECALLED if key == PLANS else 1)
        for key in run.top.program.memory_keys
    }
    versions = {key: entries[0].version for key, entries in found.items() if entries}
    if (before := run.state.recalled) and all(
        before.versions.get(k) == versions.get(k) for k in run.top.program.updates_memory
    ):
        return
    values = {
        key: [e.value for e in entries] if key == PLANS else entries[0].value
        for key, entries in found.items()
        if entries
    }
    every = [entry for entries in found.values() for entry in entries]
    sources = [source for entry in every for source in entry.sources]
    run.journal.add(ev.Recalled(versions, ev.Payload(values), ev.Payload(sources), any(e.outside for e in every)))


def save(run: Run, status: ev.Status) -> None:
    """Just before a run's last event. A shadow run's writes did not happen, so it remembers nothing."""
    state = run.state
    if state.start.shadow or status not in ev.ENDED:
        return
    if PLANS in run.top.program.memory_keys and (plans := [f for f in state.flows.values() if f.kind == "plan"]):
        told = {"run": state.id, "status": status, "tasks": [task for flow in plans for task in _outline(state, flow)]}
        used_tools = any(call.started.kind != "model" for call in state.calls.values())  # a reason may quote one
        outside = used_tools or any(flow.start and flow.start.outside for flow in plans)
        run.journal.add(ev.Remembered(memory.scope_of(state), PLANS, "", ev.Payload(told), ev.Payload([]), outside))
    for flow in _delivered(state) if status == "succeeded" else ():
        for name, step in flow.agency.flow.items():
            if step.remember and not (artifact := flow.artifact(name)).skipped and not _overtaken(run, step.remember):
                sources = ev.Payload([dataclasses.asdict(source) for source in _worth_keeping(state, artifact)])
                value = ev.Payload(artifact.value)
                run.journal.add(
                    ev.Remembered(memory.scope_of(state), step.remember, name, value, sources, artifact.outside)
                )


def _worth_keeping(state: RunState, artifact: Artifact) -> list[Source]:
    """A source from an earlier run stays only for what no newer one backs, or a daily key would grow for ever."""
    earlier = set(state.top.artifact(MEMORY).sources if state.recalled else ())
    sources = [state.sources[id] for id in artifact.sources]
    if earlier.isdisjoint(artifact.sources):
        return sources
    text = all_text(artifact.value)
    lines, backed, kept = set(text.split("\n")), {("", "")}, set()
    for source in sorted(sources, key=lambda source: -source.at):
        named = source.address if source.address in lines else ""
        backs = {(address, part) for address in ("", named) for part in ("", *source.sentences_in(text))}
        if source.id not in earlier or not backs <= backed:
            kept.add(source.id)
        backed |= backs
    return [source for source in sources if source.id in kept]


def _overtaken(run: Run, key: str) -> bool:
    """A fork of an old run must not put back what a later run has replaced."""
    if (fork := run.state.fork) is None:
        return False
    latest = memory.versions(run.store.db, memory.scope_of(run.state), key)
    if later := next((one.run for one in latest if one.at > fork.began and one.run not in fork.ancestors), None):
        run.journal.add(ev.Decided(f"memory/{key}", "memory", "gap", f"'{key}' was left as {later} remembered it"))
    return later is not None


def _delivered(state: RunState, flow: Flow | None = None) -> Iterator[Flow]:
    """The run's own flow, and that of each agency whose output was handed on."""
    yield (flow := flow or state.top)
    for name in (name for name, step in flow.agency.flow.items() if step.agency):
        done = {task.id for task in flow.artifact(name).tasks if task.state == "done"}
        last = {inner.start.task: inner for inner in state.flows.values() if inner.start and inner.start.task in done}
        for inner in last.values():
            yield from _delivered(state, inner)


def _outline(state: RunState, flow: Flow) -> Iterator[dict[str, Any]]:
    for name, step in flow.agency.flow.items():
        task = state.tasks[flow.steps[name].round.tasks[0]] if name in flow.steps else None
        outcome = "not started" if task is None else task.reason or task.state
        yield {"id": name, "to": step.by, "goal": step.goal, "outcome": outcome}
