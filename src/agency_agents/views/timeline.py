"""When each task worked, and the chain of tasks that made the run as long as it was.

The clock is the run's working time. It stands while the run waits or is stopped, or a night's
wait for a person would leave no room for the work.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.core.workbench import FINISHED, Task
from agency_agents.definition import uses
from agency_agents.views.history import flows_by_task

_MOST_LISTED = 8
"""A step with more tasks than this is folded."""


class Span(Struct):
    state: str
    start: float
    end: float


class Row(Struct):
    task: Task
    depth: int
    spans: list[Span]
    critical: bool = False
    folded: int = 0
    """Where it stands for so many tasks of a step, of which `task` is the first."""

    @property
    def name(self) -> str:
        """Its id, without what the rows above it and its role already say."""
        card = self.task.card
        if card.parent:
            return card.task.removeprefix(f"{card.parent}/").removesuffix(f"/{card.to}")
        return card.task.removeprefix(card.flow).lstrip("/")

    @property
    def seconds(self) -> float:
        return max(span.end for span in self.spans) - min(span.start for span in self.spans) if self.spans else 0


def timeline(state: RunState, events: Iterable[ev.AnyEvent], selected: str = "", unfolded: str = "") -> list[Row]:
    """`state` is the fold of these events. `unfolded` names a step whose tasks are all listed, or is `*`."""
    spans, critical = _spans(events), critical_path(state)
    kept = critical | {task.id for task in (state.lineage(state.tasks[selected]) if selected else ())}
    below = defaultdict[str, dict[tuple[str, str], list[Task]]](dict)
    for task in state.tasks.values():
        above = state.above(task)
        below[above.id if above else ""].setdefault((task.card.flow, task.card.step), []).append(task)

    def rows(above: str, depth: int) -> Iterator[Row]:
        for (_, step), tasks in below[above].items():
            folded = []
            if len(tasks) > _MOST_LISTED + 1 and unfolded not in (step, "*"):
                by_need = sorted(tasks, key=lambda t: (t.id not in kept, t.state not in ("failed", "blocked")))
                folded = by_need[_MOST_LISTED:]
            left_out = {task.id for task in folded}
            for task in (task for task in tasks if task.id not in left_out):
                yield Row(task, depth, spans[task.id], task.id in critical)
                yield from rows(task.id, depth + 1)
            if folded:
                yield Row(folded[0], depth, _joined(s for t in folded for s in spans[t.id]), folded=len(folded))

    return list(rows("", 0))


def _spans(events: Iterable[ev.AnyEvent]) -> defaultdict[str, list[Span]]:
    spans, unended = defaultdict[str, list[Span]](list), dict[str, Span]()
    clock, last, running = 0.0, 0.0, False
    for event in events:
        resumed = isinstance(event, ev.RunMoved) and event.status == "running"
        clock, last = clock + (max(event.at - last, 0) if running and not resumed else 0), event.at
        if isinstance(event, ev.RunStarted | ev.RunMoved):
            running = resumed or isinstance(event, ev.RunStarted)
        elif isinstance(event, ev.TaskMoved):
            if span := unended.pop(event.task, None):
                span.end = clock
            if event.state not in FINISHED:
                unended[event.task] = Span(event.state, clock, clock)
                spans[event.task].append(unended[event.task])
    for span in unended.values():
        span.end = clock
    return spans


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1].end:
            joined[-1].end = max(joined[-1].end, span.end)
        else:
            joined.append(Span("running", span.start, span.end))
    return joined


def critical_path(state: RunState) -> set[str]:
    """Back from the task that ended last, each time to the one that it waited for longest."""
    by_step = defaultdict[tuple[str, str], list[Task]](list)
    helpers, flows = defaultdict[str, list[Task]](list), flows_by_task(state)
    for task in (task for task in state.tasks.values() if task.started):
        (helpers[task.card.parent] if task.card.parent else by_step[task.card.flow, task.card.step]).append(task)
    path: set[str] = set()

    def end(task: Task) -> float:
        return task.ended or state.last_at

    def within(id: str) -> None:
        for helper in helpers[id]:
            path.add(helper.id)
            within(helper.id)
        for flow in flows[id]:
            earlier = [task for step in flow.steps for task in by_step[flow.id, step]]
            while last := max(reversed(earlier), key=end, default=None):
                path.add(last.id)
                within(last.id)
                steps = (*uses.dependencies(flow.agency, state.step_of(last)).all, last.card.step)
                read = (task for step in steps for task in by_step[flow.id, step] if task.id not in path)
                earlier = [task for task in read if end(task) <= last.card.at]

    within("")
    return path
