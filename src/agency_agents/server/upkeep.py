"""Taking up the runs that nobody is working on: after a crash, a drain, or a question's deadline."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.errors import AgencyError
from agency_agents.runtime.program import Program
from agency_agents.server.service import Service
from agency_agents.store import journals, listing
from agency_agents.values import shorten

_POLL_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 600


def attach(service: Service) -> None:
    service.every(_POLL_SECONDS, _Upkeep(service).sweep)
    service.subscribe(partial(_log_trouble, service))
    if not service.settings.twin:
        service.work.append(partial(_prepare_models, service))


def _log_trouble(service: Service, state: RunState, events: list[ev.AnyEvent]) -> None:
    if isinstance(last := events[-1] if events else None, ev.RunMoved) and last.status in ("failed", "stopped"):
        service.say(f"{state.id} of '{state.agency.name}' {last.status}: {shorten(last.reason, 500)}")


async def _prepare_models(service: Service) -> None:
    """So that the first webhook does not wait for a download."""
    world = service.runner.world
    for served in service.agencies.values():
        for chain in Program(served.agency).chains:
            with suppress(AgencyError):  # the first run reports it
                await world.ready(world.model(chain[0]))


class _Upkeep:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._pauses: dict[str, tuple[float, float]] = {}
        """By run or question: when it may next be tried, and the next pause. What cannot go on must not spin."""

    async def sweep(self) -> None:
        service, now = self._service, time.time()
        self._pauses = {why: pause for why, pause in self._pauses.items() if pause[0] + _LONGEST_PAUSE_SECONDS > now}
        due = {run: run for run, agency in listing.orphans(service.store.db) if agency in service.agencies}
        due |= {question.id: question.run for question in listing.overdue(service.store.db, now)}
        for why, run in due.items():
            if not service.has_room:
                return
            not_before, pause = self._pauses.get(why, (0, _POLL_SECONDS / 2))
            if now >= not_before and not service.store.is_owned(run):
                self._pauses[why] = (now + pause, min(pause * 2, _LONGEST_PAUSE_SECONDS))
                self._take_up(run)
                await asyncio.sleep(0)  # requests are served in between

    def _take_up(self, run: str) -> None:
        service = self._service
        try:
            start = journals.start_of(service.store.db, run)
            if start and start.agency.value["name"] in service.agencies and service.fits_mode(start):
                service.runner.wake(run)
        except AgencyError as error:  # one damaged run must not hold up the others
            service.say(f"run {run} cannot be taken up: {error}")
