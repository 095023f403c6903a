"""Hand-overs as typed messages. They are the artifact versions that tasks read, and no record of their own."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from agency_agents.core.state import RunState
from agency_agents.core.workbench import Artifact, Flow, Task
from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import MEMORY, Step
from agency_agents.views.history import ids_named


class Handover(Struct, frozen=True):
    task: str
    """The one that received it."""
    sender: str
    receiver: str
    payload_type: str
    payload: str
    """A reference, `STEP@VERSION`. Within a plan, a panel or an inner agency, the flow's id comes first."""
    made_by: tuple[str, ...]
    """The tasks whose output it is."""
    paths: tuple[str, ...]
    """What was read of it."""
    ttl: float | None
    at: float


def handovers(state: RunState, name: str | None = None) -> list[Handover]:
    """In order of time: all, or those to and from one task or step. A task that was skipped received nothing."""
    found = [h for task in state.tasks.values() if task.started for h in _received(state, task)]
    found += (h for flow in state.flows.values() for h in _returned(state, flow))
    ids = ids_named(state, name)
    return sorted((h for h in found if any(id in ids for id in (h.task, *h.made_by))), key=lambda h: h.at)


def sees_one_item(step: Step, name: str, paths: Sequence[str]) -> bool:
    """Whether a task of the step gets only its own element of the step `name`, to which these paths lead."""
    return list(paths) == [name] == [step.each] and name not in (*step.reads, *step.may_read)


def results_of(flow: Flow) -> list[str]:
    """The names whose values leave a flow. Of an agency, only its output does."""
    names = list(flow.agency.flow)
    if flow.kind != "agency":
        return names
    roots = (root for use in uses.output_uses(flow.agency) for root in use.roots())
    return list(dict.fromkeys(roots)) if flow.agency.output else names[-1:]


def _received(state: RunState, task: Task) -> Iterator[Handover]:
    flow, step = state.flow_of(task), state.step_of(task)
    if (task.state == "skipped" and not task.calls) or (task.card.parent and task.card.to != step.role):
        return
    paths, above = uses.dependencies(flow.agency, step).paths, flow.start and state.tasks[flow.start.task]
    for root in dict.fromkeys(map(uses.root_of, paths)):
        read = tuple(path for path in paths if uses.root_of(path) == root)
        if root in task.read and not (artifact := flow.artifact(root, task.read[root])).skipped:
            only = task.card.index if sees_one_item(step, root, read) else None
            yield _of_step(flow, root, artifact, task, read, task.started or 0, only)
        elif above and root in flow.given and root != "run":
            kind, reference = _type_of(flow.given[root]), f"{flow.id}/{root}@1"
            yield Handover(
                task.id, above.card.to, task.card.to, kind, reference, (above.id,), read, None, task.started or 0
            )


def _returned(state: RunState, flow: Flow) -> Iterator[Handover]:
    """The results of a flow go back to the task that holds it, once they are all there."""
    ended = [flow.artifact(name) for name, progress in flow.steps.items() if progress.versions]
    if flow.start and len(ended) == len(flow.agency.flow):
        at = max(artifact.at for artifact in ended)
        for name in (name for name in results_of(flow) if name in flow.steps and not flow.artifact(name).skipped):
            yield _of_step(flow, name, flow.artifact(name), state.tasks[flow.start.task], (name,), at)


def _of_step(
    flow: Flow, name: str, artifact: Artifact, to: Task, paths: tuple[str, ...], at: float, only: int | None = None
) -> Handover:
    """`only` is the one element of it that was received."""
    step = flow.agency.flow.get(name)
    made = artifact.tasks[only : only + 1] if artifact.each and only is not None else artifact.tasks
    reference = f"{flow.id}/{name}@{artifact.version}".removeprefix("/")
    sender, ttl = (step.by, step.ttl) if step else (MEMORY, None)
    made_by = tuple(task.id for task in made)
    return Handover(to.id, sender, to.card.to, _type_of(artifact), reference, made_by, paths, ttl, at)


def _type_of(artifact: Artifact) -> str:
    """`{title, sections}`, `[{claim, quote}]`, `string`."""

    def named(value: object) -> str:
        if isinstance(value, list):
            return f"[{next((named(part) for part in value if part is not None), '')}]"
        return "{" + ", ".join(list(value)[:12]) + "}" if isinstance(value, dict) else schemas.type_of(value)

    return named(artifact.value)
