"""A walk backwards from an output, a step, a citation or an operation, to the tool results and the input."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from agency_agents.core.figures import figures, known_figures
from agency_agents.core.sources import fold
from agency_agents.errors import UsageError, suggest
from agency_agents.store import listing
from agency_agents.store.store import Store
from agency_agents.values import all_text
from agency_agents.views.document import deliverable
from agency_agents.views.provenance import Link, Node, Provenance

EARLIER_RUNS = 3
OPERATION = "op-"


class Trace(Struct, frozen=True):
    run: str
    nodes: list[Node]
    """Each comes before those that it came from."""
    origins: list[str]
    """Where the value or the citation first appeared."""


def trace(
    store: Store, run: str, start: str | None = None, value: str | None = None, earlier_runs: int = EARLIER_RUNS
) -> Trace:
    """`run` may be an operation id. With `value`, only the paths that lead to that text are kept."""
    if value is not None and not fold(value):
        raise UsageError("bad-value", "the value to look for is blank", "give some of its words, or its figure")
    if run.startswith(OPERATION):
        run, start = _run_of(store, run), run
    graph = Provenance(store, run, earlier_runs)
    roots, cited = _start(graph, start)
    nodes = _walk(roots)
    if not (value or cited):
        return Trace(run, list(nodes.values()), [])
    origins = _of_value(nodes, value) if value else _of_sources(nodes, cited)
    if not origins:
        cause = f"'{value or start}' is nowhere behind {roots[0].node.id} of {run}"
        raise UsageError("not-found", cause, "check the text, or trace without it to see everything")
    origins.sort(key=lambda node: node.at)
    return Trace(run, _leading_to(nodes, origins), [node.id for node in origins])


def _run_of(store: Store, operation: str) -> str:
    if run := listing.run_of_operation(store.db, operation):
        return run
    fix = "check the id, or set AGENCY_STORE; a pruned run's operations are gone"
    raise UsageError("unknown-operation", f"no run in {store.db.place} has the operation '{operation}'", fix)


def _start(graph: Provenance, name: str | None) -> tuple[list[Link], set[str]]:
    """Where to begin, and the ids of the sources to look for."""
    state = graph.state
    if name is None:
        return [graph.output()], set()
    if name in state.agency.flow and (links := graph.step(state.top, name)):
        return links, set()
    if tasks := [task for task in state.tasks.values() if name in (task.id, task.card.step)]:
        return list(map(graph.task, tasks)), set()
    if calls := [c for c in state.calls.values() if name in (c.started.operation, c.started.key) if name]:
        return [graph.call(calls[-1], with_causes=True)], set()
    cited = {source.id for source in state.sources.values() if name in (source.id, source.address)}
    if (mark := re.fullmatch(r"\[?(\d{1,9})\]?", name)) and state.status == "succeeded":
        cited = {source.id for (source, _), n in deliverable(state).notes.items() if n == int(mark[1])}
    if cited:
        return [graph.output()], cited
    cause = f"run {state.id} has no task, citation or operation '{name}'"
    raise UsageError("unknown-task", cause, suggest(name, state.tasks, "tasks"))


def _walk(roots: list[Link]) -> dict[str, Node]:
    """Depth first, without recursion: a flow may be a chain of thousands of steps."""
    seen: set[str] = set()
    finished: list[Node] = []
    stack = [(link, False) for link in roots]
    while stack:
        link, expanded = stack.pop()
        if expanded:
            finished.append(link.node)
        elif link.node.id not in seen:
            seen.add(link.node.id)
            behind = list(link.behind())
            link.node.came_from = list(dict.fromkeys(one.node.id for one in behind))
            stack += [(link, True), *((one, False) for one in behind)]
    return {node.id: node for node in reversed(finished)}


def _of_value(nodes: dict[str, Node], value: str) -> list[Node]:
    """Marks those that hold it, and returns those of them that were not handed it.

    A figure is found as a whole value, however it is written: 1.2万 is 12,000, and 5 is not in 2025.
    """
    figure = next((figure for written, figure in figures(value) if written == value.strip()), None)

    def mentions(found: object) -> bool:
        return figure in known_figures(all_text(found)) if figure else fold(value) in fold(all_text(found))

    for n, node in enumerate(nodes.values()):
        if n == 0 and node.kind == "call":
            node.holds = mentions([node.arguments, node.value])
        else:  # a reviewer only saw the work, and a tool may only echo its arguments
            node.holds = node.kind != "review" and mentions(node.value) and not mentions(node.arguments)
    return [node for node in nodes.values() if node.holds and not any(nodes[id].holds for id in node.came_from)]


def _of_sources(nodes: dict[str, Node], cited: set[str]) -> list[Node]:
    """Marks those that carry one of the sources, and returns those with none behind them."""
    reached: set[str] = set()
    for node in reversed(nodes.values()):
        node.holds = node.kind != "review" and not cited.isdisjoint(node.sources)
        if any(nodes[id].holds or id in reached for id in node.came_from):
            reached.add(node.id)
    return [node for node in nodes.values() if node.holds and node.id not in reached]


def _leading_to(nodes: Mapping[str, Node], origins: list[Node]) -> list[Node]:
    """The paths to the origins, the decisions along them, and whatever the origins' tasks had read."""
    readers = defaultdict(list)
    for node in nodes.values():
        for id in node.came_from:
            readers[id].append(node.id)
    paths = _closure((node.id for node in origins), readers.__getitem__)
    decisions = {id for on in paths for id in nodes[on].came_from if nodes[id].kind in ("review", "answer")}
    makers = [id for node in origins for id in (readers[node.id] if node.kind == "call" else [node.id])]
    kept = paths | decisions | _closure(makers, lambda id: nodes[id].came_from)
    for id in kept:
        nodes[id].came_from = [other for other in nodes[id].came_from if other in kept]
    return [node for node in nodes.values() if node.id in kept]


def _closure(ids: Iterable[str], beyond: Callable[[str], list[str]]) -> set[str]:
    found = set(waiting := list(ids))
    while waiting:
        waiting += (new := [id for id in beyond(waiting.pop()) if id not in found])
        found.update(new)
    return found
