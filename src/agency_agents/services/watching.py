"""One run's progress, as a few kinds of plain events. The journal's own events are not public."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.runtime.runner import Runner
from agency_agents.values import plain
from agency_agents.views.result import Result


class Event(Struct, frozen=True):
    kind: Literal["task", "call", "question", "result"]
    run: str
    task: str = ""
    text: str = ""
    """A task's new state, what is called, the question, or the run's status."""
    data: Any = None
    """A finished task's output or another's reason, a tool's arguments, the Question, or the Result."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.kind, self.task, self.text)))


@dataclass(eq=False)
class _Watch:
    events: asyncio.Queue[Event | None] = field(default_factory=asyncio.Queue)
    run: str = ""
    """Unknown until the run's first event, which is made in the context that holds this."""


_OWN: ContextVar[_Watch | None] = ContextVar("watch", default=None)
_WATCHES: dict[str, _Watch] = {}


async def watched(runner: Runner, work: Callable[[], Awaitable[Result]]) -> AsyncGenerator[Event, None]:
    """The events of the one run that `work` drives, and last its result. Closing it interrupts the run."""
    if _relay not in runner.listeners:
        runner.listeners.append(_relay)
    watch = _Watch()

    async def main() -> Result:
        _OWN.set(watch)
        try:
            return await work()
        finally:
            if _WATCHES.get(watch.run) is watch:
                del _WATCHES[watch.run]

    task = asyncio.create_task(main())
    task.add_done_callback(lambda _: watch.events.put_nowait(None))
    try:
        while event := await watch.events.get():
            yield event
        result = task.result()
        yield Event("result", result.run, text=result.status, data=result)
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _relay(state: RunState, event: ev.AnyEvent) -> None:
    if (own := _OWN.get()) and not own.run:
        own.run, _WATCHES[state.id] = state.id, own
    if (watch := _WATCHES.get(state.id)) and (public := _public(state, event)):
        watch.events.put_nowait(public)


def _public(state: RunState, event: ev.AnyEvent) -> Event | None:
    """Its data is a copy, since the run goes on with the original."""
    if isinstance(event, ev.TaskMoved) and event.state != "ready":
        data = plain(event.output.value) if event.output else event.reason or None
        return Event("task", state.id, event.task, event.state, data)
    if isinstance(event, ev.CallStarted):
        arguments = None if event.kind == "model" else plain(event.input.value)
        return Event("call", state.id, event.task, event.target, arguments)
    if isinstance(event, ev.Asked):
        question = event.question.value
        return Event("question", state.id, question.task, question.text, question)
    return None
