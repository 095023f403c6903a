"""Keeping people told of an agency's runs, from the store alone, so that no run ever waits for it.

A mark in the store says how much of each run has been told. It moves after each message, under a lease:
servers take turns, and a crash repeats one message at most.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from contextlib import suppress
from typing import ClassVar

import msgspec

from agency_agents.core.events import ENDED
from agency_agents.core.state import RunState
from agency_agents.errors import AgencyError, CallError, StoreError
from agency_agents.server.service import Service
from agency_agents.store import changes, journals, leases, marks
from agency_agents.store.changes import Change
from agency_agents.views.conversation import Line, conversation

LATE_SECONDS = 60
"""How far a commit may lag behind its events, or one machine's clock behind another's."""
SHUTDOWN_SECONDS = 5
"""How long a shutdown waits for a message that is on its way."""
_UNFINISHED_SECONDS = 30 * 86_400
"""How long an unfinished run that nothing happens to is kept in the mark."""


class Told(msgspec.Struct, array_like=True):
    """How much of one run has been told."""

    seq: int = 0
    """The run's last commit, once all of it has been told."""
    lines: int = 0
    """Of its conversation."""
    thread: str = ""
    until: float = 0
    """When it may be forgotten."""


class _Mark(msgspec.Struct):
    since: float
    """All that changed before this has been told."""
    runs: dict[str, Told] = {}


class Audience(ABC):
    """One destination, for the runs of one agency."""

    rest: ClassVar[int] = 1
    """Paces to wait after telling it anything."""

    def __init__(self, service: Service, agency: str, pace: float, name: str) -> None:
        self.service, self.agency, self.pace, self._db = service, agency, pace, service.store.db
        self._key = f"told/{name}/{agency}{'/twin' * service.settings.twin}"
        self._mark, self._stored = _Mark(time.time()), ""
        self._unreadable: set[str] = set()
        marks.swap(self._db, self._key, None, msgspec.json.encode(self._mark).decode())

    def cares_for(self, change: Change) -> bool:
        return True

    @abstractmethod
    async def tell(self, due: list[Change]) -> None:
        """Of some of these, or all. Those with a question come first."""

    def told(self, change: Change) -> Told:
        told = self._mark.runs.setdefault(change.run, Told())
        told.until = change.changed + (0 if change.status in ENDED else _UNFINISHED_SECONDS)
        return told

    def read(self, change: Change) -> tuple[RunState, list[Line]]:
        """The run as it stood at this change. What it has done since is the next change."""
        try:
            entries = journals.events_after(self._db, change.run, 0, defer=True)
            events = [event for seq, listed in entries if seq <= change.seq for event in listed]
            state = RunState.fold(change.run, events)
            return state, conversation(state, events)
        except StoreError as error:
            if error.code == "damaged-store":  # or nothing after it would ever be told
                self._unreadable.add(change.run)
            raise

    def link(self, run: str) -> str:
        return f"{self.service.url}/runs/{run}"

    async def deliver(self, message: Awaitable[None]) -> None:
        """Send it and save the mark. A shutdown waits for both, or the next server would repeat the message."""

        async def send_and_save() -> None:
            await message
            self._save()

        sending = asyncio.create_task(send_and_save())
        try:
            await asyncio.shield(sending)
        except asyncio.CancelledError:
            with suppress(Exception):
                await asyncio.wait_for(sending, SHUTDOWN_SECONDS)
            raise

    def _save(self) -> None:
        if (mark := msgspec.json.encode(self._mark).decode()) != self._stored:
            if not marks.swap(self._db, self._key, self._stored or None, mark):
                raise AgencyError("taken-over", "another server has taken over")
            self._stored = mark

    async def follow(self) -> None:
        failures = 0
        while True:
            try:
                paces = self.rest if await self._round() else 1
                seconds, failures = paces * self.pace, 0
            except Exception as error:  # whatever went wrong, the next question must still get through
                failures += 1
                asked = error.retry_after if isinstance(error, CallError) else 0
                seconds = asked or min(self.rest * 2**failures, 300) * self.pace
                self.service.say(f"warning: telling of {self.agency} failed; next try in {seconds:g}s: {error}")
            await asyncio.sleep(seconds)

    async def _round(self) -> bool:
        """Whether anything was due."""
        due, has_expired = self._look()
        if not (due or has_expired) or leases.take(self._db, self._key, "a server"):
            return False
        try:
            if due := self._look()[0]:  # again, since another server may have had its turn in between
                await self.tell(due)
            self._save()
        finally:
            leases.give_back(self._db, self._key, "a server")
        return bool(due)

    def _look(self) -> tuple[list[Change], bool]:
        """What is due, and whether the mark has become shorter."""
        self._stored = marks.get(self._db, self._key) or ""
        mark = self._mark = msgspec.json.decode(self._stored, type=_Mark) if self._stored else _Mark(time.time())
        found = changes.since(self._db, self.agency, self.service.settings.twin, mark.since)
        found = [change for change in found if change.run not in self._unreadable]
        due = [c for c in found if self.cares_for(c) and (c.run not in mark.runs or mark.runs[c.run].seq != c.seq)]
        mark.since = max(mark.since, min((time.time() - LATE_SECONDS, *(change.changed for change in due))))
        held, before = {c.run for c in found if c.questions or c.changed >= mark.since}, len(mark.runs)
        mark.runs = {run: told for run, told in mark.runs.items() if told.until >= mark.since or run in held}
        return sorted(due, key=lambda change: not change.questions), len(mark.runs) < before
