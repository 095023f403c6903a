"""Progress on stderr: a live table or a bar on a terminal, and plain lines in a pipe."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from agency_agents.cli.output import say
from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.core.workbench import FINISHED, Task
from agency_agents.values import shorten, visible
from agency_agents.views.history import remark, seconds_at_work
from agency_agents.views.result import money, spend, spent

T = TypeVar("T")
_LIVE_ROWS = 18
_WORTH_A_BAR = 1000
_COLOURS = {"done": "green", "failed": "red", "blocked": "yellow", "skipped": "dim"}


def task_row(task: Task, clock: float) -> list[str]:
    """`clock` is the run's working time."""
    seconds = f"{seconds_at_work(task, clock):.1f}s" if task.started else ""
    tokens = f"{task.usage.tokens:,} tokens" if task.usage.model_calls else ""
    cost = money(spend(task.usage).cost_usd) if task.usage.model_calls else ""
    return [task.state, task.id, task.card.to, seconds, tokens, cost, shorten(remark(task), 160)]


@contextmanager
def bar(total: int, what: str, done: int = 0) -> Iterator[Callable[[str], None]]:
    """Yields a function that counts one more, and says its line if there is one."""
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), what, progress.TimeElapsedColumn())
    shown = progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
    task, live = shown.add_task(what, total=total, completed=done), sys.stderr.isatty()

    def advance(line: str) -> None:
        nonlocal done
        done += 1
        shown.advance(task)
        if line:
            say(line)
        if not live and 10 * done // total > 10 * (done - 1) // total:
            say(f"{done:,} of {total:,} {what}")

    with shown if live else nullcontext():
        yield advance


def counting(items: Sequence[T], what: str) -> Iterator[T]:
    """The items, with a bar where there are enough of them to wait for."""
    with bar(len(items), what) if len(items) >= _WORTH_A_BAR else nullcontext(None) as advance:
        for item in items:
            yield item
            if advance:
                advance("")


class Progress:
    def __init__(self) -> None:
        self.run = ""
        self._state: RunState | None = None
        self._live: Any = None

    def __enter__(self) -> None:
        """The live view starts with the first event, after any download has drawn its own."""

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def see(self, state: RunState, event: ev.AnyEvent) -> None:
        if not self.run:
            on = "" if state.start.twin is None else " on twins"
            say(f"Run {state.id} of {state.agency.name}{on}")
        self._state, self.run = state, state.id
        if isinstance(event, ev.Decided) and event.kind == "wait":
            say(f"Waiting: {event.text}")
        if sys.stderr.isatty():
            self._live = self._live or self._start_live()
        elif isinstance(event, ev.TaskMoved) and event.state != "ready":
            row = task_row(state.tasks[event.task], state.worked)
            cells = row[1:] if event.state in (*FINISHED, "blocked") else row[1:3]
            say("  ".join(filter(None, [f"{row[0]:9}", *cells])))

    def _start_live(self) -> Any:
        from rich.console import Console
        from rich.live import Live

        live = Live(get_renderable=self._table, console=Console(stderr=True), redirect_stdout=False)
        live.start()
        return live

    def _table(self) -> Any:
        """Rich calls this from its own thread, so it works on copies."""
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        assert self._state
        tasks = list(self._state.tasks.values())
        clock = self._state.worked + (time.time() - self._state.last_at if self._state.status == "running" else 0)
        finished = sum(task.state in FINISHED for task in tasks)
        urgent = sorted(tasks, key=lambda t: (t.state in FINISHED, t.state == "created", -t.card.at))
        shown = {task.id for task in urgent[:_LIVE_ROWS]}
        grid = Table.grid(padding=(0, 2))
        for task in (task for task in tasks if task.id in shown):
            cells = [Text(visible(cell), no_wrap=True) for cell in task_row(task, clock)[:6]]
            cells[0].stylize(_COLOURS.get(task.state, "cyan"))
            grid.add_row(*cells)
        return Group(grid, Text(f"{finished} of {len(tasks)} tasks finished, {spent(spend(self._state.spent))}"))
