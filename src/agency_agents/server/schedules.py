"""Schedules: one run for each tick, whichever of the store's servers sees it first.

A schedule's mark has its last tick, and moves before the tick's run starts. The run's name comes
from the tick, so after a crash between the two anyone may start it, and only one will.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from agency_agents.definition.agency import Agency
from agency_agents.definition.triggers import last_tick
from agency_agents.errors import UsageError
from agency_agents.server.service import Service
from agency_agents.store import marks

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 23 * 3600
"""How long a run that waits for a person holds later ticks: the shortest day, so a daily run never stops."""


class _Mark(msgspec.Struct, frozen=True):
    rule: str
    since: float
    """The last tick, or when a server first saw this rule: earlier ticks were not missed."""
    name: str = ""
    """Of the last tick's run."""


def attach(service: Service) -> None:
    for name in service.agencies:
        service.every(_POLL_SECONDS, Ticker(service, name).look)


class Ticker:
    def __init__(self, service: Service, agency: str, clock: Callable[[], float] = time.time) -> None:
        self._service, self._agency, self._clock = service, agency, clock
        self._held_by = ""

    async def look(self) -> None:
        """Start the run of the latest tick that is due, unless the last one's is unfinished."""
        service, agency = self._service, await self._service.agency(self._agency)
        if not (schedule := agency.schedule):
            return
        db, key, now = service.store.db, service.name_for("schedule", agency), self._clock()
        rule, stored = f"{schedule.cron} {schedule.timezone}", marks.get(db, key)
        mark = msgspec.json.decode(stored, type=_Mark) if stored else _Mark("", now)
        last = await self._run_of(agency, mark) if mark.name else None
        if mark.rule != rule:
            marks.swap(db, key, stored, msgspec.json.encode(_Mark(rule, now, mark.name)).decode())
        elif (due := last_tick(schedule, mark.since, now)) and not (last and self._holds(last, now - mark.since)):
            mark = _Mark(rule, due, service.name_for("tick", agency, due))
            if marks.swap(db, key, stored, msgspec.json.encode(mark).decode()):
                await self._run_of(agency, mark)

    async def _run_of(self, agency: Agency, mark: _Mark) -> str:
        service = self._service
        return (await service.start(agency, service.scheduled_input(agency), by="the schedule", name=mark.name)).run

    def _holds(self, run: str, age: float) -> bool:
        with suppress(UsageError):  # it has been pruned
            status = self._service.store.status(run)
            if status == "running" or (status == "waiting" and age < _PATIENCE_SECONDS):
                if self._held_by != run:
                    self._service.say(f"a tick of '{self._agency}' is held until run {run} ends; it is {status}")
                self._held_by = run
                return True
        return False
