"""A flow as a graph of steps: as its author wrote it, or as far as a run has grown it."""

from collections.abc import Iterator
from graphlib import TopologicalSorter

from msgspec import Struct

from agency_agents.core.state import RunState
from agency_agents.core.workbench import FINISHED, Flow, Task
from agency_agents.definition import uses
from agency_agents.definition.agency import Agency, Step
from agency_agents.views.history import flows_by_task

_MOST_NODES = 250
_MOST_OPENED = 4
"""Where more tasks of one step have flows of their own, only the selected task's is drawn."""
_TELLING_FIRST = ("failed", "blocked", "revising", "reviewing", "running", "ready", "created", "done", "skipped")


class Node(Struct):
    flow: str
    step: Step
    after: list[int]
    """The indexes of the nodes that lead to it."""
    state: str = ""
    """Empty until it has begun."""
    task: str = ""
    """The one that says most about it."""
    finished: int = 0
    tasks: int = 0


def of_agency(agency: Agency, flow: str = "", first: int = 0) -> list[Node]:
    index = {name: first + n for n, name in enumerate(agency.flow)}
    return [
        Node(flow, step, [index[name] for name in uses.dependencies(agency, step).all]) for step in agency.flow.values()
    ]


def of_run(state: RunState, selected: Task | None = None) -> list[Node]:
    """A plan, a panel or an inner agency lies between the step that it belongs to and those that follow."""
    within, nodes = flows_by_task(state), list[Node]()
    wanted = {task.id for task in state.lineage(selected)} if selected else set()

    def add(flow: Flow, before: list[int]) -> list[int]:
        """Returns the nodes with which it ends."""
        first, own = len(nodes), of_agency(flow.agency, flow.id, len(nodes))
        nodes.extend(own)
        ends = {}
        for index, node in enumerate(own, first):
            tasks = _fill_in(node, state, flow)
            opened = [task for task in tasks if task.id in within]
            opened = [task for task in opened if len(opened) <= _MOST_OPENED or task.id in wanted]
            inner = [one for task in opened for one in within[task.id]]
            fitting = (one for one in inner if len(nodes) + len(one.agency.flow) <= _MOST_NODES)
            ends[index] = [end for one in fitting for end in add(one, [index])] or [index]
        followed = {earlier for node in own for earlier in node.after}
        for node in own:
            node.after = [end for earlier in node.after for end in ends[earlier]] or before
        return [end for index in ends if index not in followed for end in ends[index]]

    add(state.top, [])
    return nodes


def _fill_in(node: Node, state: RunState, flow: Flow) -> list[Task]:
    if not (progress := flow.steps.get(node.step.name)):
        return []
    tasks = [state.tasks[id] for id in progress.round.tasks if id in state.tasks]
    telling = min(tasks, key=lambda task: _TELLING_FIRST.index(task.state), default=None)
    node.state, node.task = (telling.state, telling.id) if telling else ("created" if progress.open else "done", "")
    node.finished, node.tasks = sum(task.state in FINISHED for task in tasks), len(progress.round.tasks)
    return tasks


def direct_edges(nodes: list[Node]) -> Iterator[tuple[int, int]]:
    """Without those that a longer way already implies."""
    reached: dict[int, set[int]] = {}
    for index in TopologicalSorter({n: node.after for n, node in enumerate(nodes)}).static_order():
        implied = set[int]().union(*(reached[earlier] for earlier in nodes[index].after))
        reached[index] = implied.union(nodes[index].after)
        yield from ((earlier, index) for earlier in nodes[index].after if earlier not in implied)


def mermaid(agency: Agency) -> str:
    """Nodes are numbered, since a step may be named `end`, which is a keyword there."""
    nodes, lines = of_agency(agency), ["flowchart TD"]
    for n, node in enumerate(nodes):
        step = node.step
        deciders = ", ".join(dict.fromkeys(decider.by for decider in uses.deciders_of(agency, step)))
        by = ", ".join(step.panel.roles) if step.panel else step.by
        notes = {"": by, "each of ": step.each, "when ": step.when, "decided by ": deciders}
        label = "<br>".join(map(_label, [step.name, *(lead + text for lead, text in notes.items() if text)]))
        lines.append(f'    s{n}(["{label}"])' if step.role or step.panel else f'    s{n}["{label}"]')
    lines += (f"    s{earlier} --> s{n}" for n, node in enumerate(nodes) for earlier in node.after)
    return "\n".join(lines)


def _label(text: str) -> str:
    return "".join(c if c.isalnum() or c in " ,.-_" else f"#{ord(c)};" for c in " ".join(text.split()))
