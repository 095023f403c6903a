"""Schedules: one run for each tick, whichever of the store's servers or workers looks first.

A schedule's mark has its last tick, and moves before the tick's run starts. The run's name comes
from the tick, so after a crash between the two anyone may start it, and only one will.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from agency_agents.definition.agency import Agency
from agency_agents.definition.triggers import last_tick
from agency_agents.errors import UsageError
from agency_agents.services.served import Mode
from agency_agents.store import marks
from agency_agents.store.store import Store

Start = Callable[[Agency, dict[str, Any], str], Awaitable[str]]
"""From an agency, an input and a name to the id of the one run of that name."""
_PATIENCE_SECONDS = 23 * 3600
"""How long a run that waits for a person holds later ticks: the shortest day, so a daily run never stops."""


class _Mark(msgspec.Struct, frozen=True):
    rule: str
    since: float
    """The last tick, or when this rule was first seen: earlier ticks were not missed."""
    name: str = ""
    """Of the last tick's run."""


class Ticker:
    def __init__(self, store: Store, mode: Mode, start: Start, say: Callable[[str], None]) -> None:
        self._store, self._mode, self._start, self._say = store, mode, start, say
        self._held_by: dict[str, str] = {}

    async def look(self, agency: Agency, now: float) -> bool:
        """Start the run of the latest tick that is due. False if the last one's holds it back."""
        db, key = self._store.db, self._mode.name_for("schedule", agency)
        stored, schedule = marks.get(db, key), agency.schedule
        rule = f"{schedule.cron} {schedule.timezone}" if schedule else ""
        mark = msgspec.json.decode(stored, type=_Mark) if stored else _Mark("", now)
        last = await self._run_of(agency, mark) if mark.name and schedule else None
        if mark.rule != rule:
            marks.swap(db, key, stored, msgspec.json.encode(_Mark(rule, now, mark.name)).decode())
        elif schedule and (due := last_tick(schedule, mark.since, now)):
            if last and self._holds(agency.name, last, now - mark.since):
                return False
            mark = _Mark(rule, due, self._mode.name_for("tick", agency, due))
            if marks.swap(db, key, stored, msgspec.json.encode(mark).decode()):
                await self._run_of(agency, mark)
        return True

    async def _run_of(self, agency: Agency, mark: _Mark) -> str:
        return await self._start(agency, self._mode.scheduled_input(agency), mark.name)

    def _holds(self, agency: str, run: str, age: float) -> bool:
        with suppress(UsageError):  # it has been pruned
            status = self._store.status(run)
            if status == "running" or (status == "waiting" and age < _PATIENCE_SECONDS):
                if self._held_by.get(agency) != run:
                    self._say(f"a tick of '{agency}' is held until run {run} ends; it is {status}")
                self._held_by[agency] = run
                return True
        return False
