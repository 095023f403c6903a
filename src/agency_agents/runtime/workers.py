"""The workers, as a process that gives them runs sees them: it hands a run over, wakes them, and follows the store."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.errors import AgencyError, SetupError
from agency_agents.runtime.journal import CommitListener, Listener
from agency_agents.runtime.run import Run
from agency_agents.store import journals, tickets
from agency_agents.store.store import Store

if TYPE_CHECKING:
    from temporalio.client import Client

_POLL_SECONDS = 0.1
_WAKE_SECONDS = 10
_WAKES_AT_ONCE = 8
_QUIET_SECONDS = 10


def are_named() -> bool:
    return bool(os.environ.get("AGENCY_TEMPORAL"))


def need_sdk() -> None:
    if not find_spec("temporalio"):
        raise SetupError.missing_extra("temporal", "AGENCY_TEMPORAL")


def hand_over(run: Run) -> None:
    run.journal.tail.ticket = run.journal.tail.seq + 1
    run.halt("running", "queued", "")


@dataclass
class _Followed:
    state: RunState
    seq: int
    done: asyncio.Future[None]
    hint_at: float | None


class Workers:
    def __init__(
        self, store: Store, listeners: list[Listener], on_commit: list[CommitListener], say: Callable[[str], None]
    ) -> None:
        self._store, self._listeners, self._on_commit, self._say = store, listeners, on_commit, say
        self._client: asyncio.Task[Client] | None = None
        self._wakes: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_WAKES_AT_ONCE)
        self._unreachable = self._leaving = False
        self._followed: list[_Followed] = []
        self._poller: asyncio.TimerHandle | None = None

    def take(self, run: Run) -> bool:
        """If so, this process only journals and releases it. A shared budget or a program's functions keep it here."""
        if run.pool or any(agency.script for agency in run.state.agency.tree()):
            return False
        need_sdk()
        hand_over(run)
        return True

    def wake(self, state: RunState, ticket: int) -> None:
        self._wakes.add(task := asyncio.create_task(self._wake(state, ticket)))
        task.add_done_callback(self._wakes.discard)

    async def _wake(self, state: RunState, ticket: int) -> None:
        from temporalio.service import RPCError

        from agency_agents.runtime import temporal

        try:
            async with self._turns, asyncio.timeout(_WAKE_SECONDS):
                if self._client is None or (self._client.done() and self._client.exception()):
                    self._client = asyncio.create_task(temporal.connect())
                client = await asyncio.shield(self._client)
                await temporal.wake(client, self._store.db, state.agency.name, state.id, ticket)
            self._unreachable = False
        except (AgencyError, RPCError, TimeoutError) as error:
            if not self._unreachable:
                why = str(error) or "it did not reply"
                self._say(f"warning: Temporal was not told of {state.id}. It is stored for a worker to find: {why}")
            self._unreachable = True

    async def follow(self, state: RunState, seq: int, in_person: bool) -> None:
        """Keeps the state up to date until the run waits, stops or ends. Interrupting it `in_person` stops the run."""
        if self._leaving:
            return
        loop = asyncio.get_running_loop()
        followed = _Followed(state, seq, loop.create_future(), time.monotonic() + _QUIET_SECONDS if in_person else None)
        self._followed.append(followed)
        self._poller = self._poller or loop.call_later(_POLL_SECONDS, self._poll)
        try:
            await followed.done
        except asyncio.CancelledError:
            if in_person:
                self._store.send(state.id, ev.RunMoved("stopped", "interrupted", "it was interrupted"))
            raise

    def _poll(self) -> None:
        self._followed = [one for one in self._followed if not one.done.done()]
        self._poller = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll) if self._followed else None
        try:
            standing = tickets.standing(self._store.db, [one.state.id for one in self._followed])
        except AgencyError as error:
            for one in self._followed:
                one.done.set_exception(error)
            return
        for one in self._followed:
            try:
                self._catch_up(one, *standing.get(one.state.id, (0, False)))
            except Exception as error:
                one.done.set_exception(error)

    def _catch_up(self, one: _Followed, seq: int, goes_on: bool) -> None:
        state = one.state
        for latest, events in journals.events_after(self._store.db, state.id, one.seq) if seq > one.seq else ():
            one.seq, one.hint_at = latest, None
            for event in events:
                state.apply(event)
                for listener in self._listeners:
                    listener(state, event)
            for committed in self._on_commit:
                committed(state, events)
        if not goes_on:
            one.done.set_result(None)
        elif one.hint_at and time.monotonic() > one.hint_at:
            one.hint_at = None
            self._say(f"No worker has taken {state.id} yet. Is `agency worker` running with '{state.agency.name}'?")

    def leave(self) -> None:
        """Follow no more. The runs go on."""
        self._leaving = True
        for one in self._followed:
            if not one.done.done():
                one.done.set_result(None)

    async def close(self) -> None:
        if self._poller:
            self._poller.cancel()
        if self._wakes:  # a worker's sweep makes up for those that take longer
            await asyncio.wait(self._wakes, timeout=_WAKE_SECONDS + 1)
        left = [*self._wakes, *filter(None, [self._client])]
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
