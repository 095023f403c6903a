"""Writing a journal. An event changes the state at once and reaches the disk a moment later.

Nothing leaves the process until `commit` has returned, so the state may run ahead of the disk
without anyone seeing it. All the runs in a process share commits.
"""

import asyncio
import time
from collections.abc import Callable

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.errors import StoreError
from agency_agents.store.store import Store, Tail

Listener = Callable[[RunState, ev.AnyEvent], None]
CommitListener = Callable[[RunState, list[ev.AnyEvent]], None]
_LINGER_SECONDS = 0.002
"""How long an outcome may wait for the next intent to share its commit."""


class Journal:
    def __init__(self, state: RunState, tail: Tail, commits: "Commits", listeners: list[Listener]) -> None:
        self.state, self.tail = state, tail
        tail.state = state
        self._commits, self._listeners = commits, listeners
        self._waiters: list[asyncio.Future[None]] = []
        self.error: Exception | None = None
        self.on_error: Callable[[Exception], None] | None = None

    def add(self, event: ev.AnyEvent) -> None:
        if self.error:
            raise self.error
        event.at = time.time()
        self.state.apply(event)
        self.tail.events.append(event)
        self._commits.expect(self)
        for listener in self._listeners:
            listener(self.state, event)

    async def commit(self) -> None:
        if self.tail.events and not self.error:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            self._commits.expect(self, urgent=True)
            await waiter
        if self.error:
            raise self.error

    def confirm(self) -> None:
        """The last look before an effect: a process can freeze after its intent is on disk, and lose the run."""
        if not (self.error or self._commits.store.is_mine(self.tail.run)):
            self.settle(_taken(self.tail))
        if self.error:
            raise self.error

    def settle(self, error: Exception | None) -> None:
        waiters, self._waiters, self.error = self._waiters, [], error
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        if error:
            self.tail.release = False
            if self.on_error:
                self.on_error(error)


def _taken(tail: Tail) -> StoreError:
    return StoreError("taken", f"another process has taken run {tail.run}")


class Commits:
    """Group commit, on the event loop: the slower the disk, the more each commit carries."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._journals: dict[Journal, None] = {}
        self._due: asyncio.Handle | None = None
        self._urgent = False
        self.listeners: list[CommitListener] = []

    def expect(self, journal: Journal, urgent: bool = False) -> None:
        self._journals[journal] = None
        if self._due is None or (urgent and not self._urgent):
            if self._due:
                self._due.cancel()
            loop, self._urgent = asyncio.get_running_loop(), urgent
            self._due = loop.call_soon(self.flush) if urgent else loop.call_later(_LINGER_SECONDS, self.flush)

    def flush(self) -> None:
        if self._due:
            self._due.cancel()
        journals, self._journals, self._due = self._journals, {}, None
        if journals:
            self._append(list(journals))

    def _append(self, journals: list[Journal]) -> None:
        errors: dict[Tail, Exception] = {}
        written = [(journal, journal.tail.events) for journal in journals] if self.listeners else []
        try:
            for tail in self.store.append([journal.tail for journal in journals]):
                errors[tail] = _taken(tail)
        except Exception as error:
            if len(journals) > 1 and not isinstance(error, StoreError):
                for journal in journals:  # one run's unwritable event must not end the others
                    self._append([journal])
                return
            errors = {journal.tail: error for journal in journals}
        for journal in journals:
            journal.settle(errors.get(journal.tail))
        for journal, events in written:
            for listener in self.listeners if journal.tail not in errors else ():
                listener(journal.state, events)
