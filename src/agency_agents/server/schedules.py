"""A server looks at its agencies' schedules, unless Temporal has the workers do so."""

import time
from functools import partial
from typing import Any

from agency_agents.core.events import BY_SCHEDULE
from agency_agents.definition.agency import Agency
from agency_agents.server.service import Service
from agency_agents.services.ticking import Ticker

_POLL_SECONDS = 0.25


def attach(service: Service) -> None:
    ticker = ticker_of(service)

    async def look(name: str) -> None:
        await ticker.look(await service.agency(name), time.time())

    for name, served in service.agencies.items():
        if not service.runner.workers:
            service.every(_POLL_SECONDS, partial(look, name))
        elif served.agency.schedule:
            service.say(f"note: workers start the ticks of '{name}', with their --twin, --shadow, --model and --input")


def ticker_of(service: Service) -> Ticker:
    async def start(agency: Agency, input: dict[str, Any], name: str) -> str:
        return (await service.start(agency, input, by=BY_SCHEDULE, name=name)).run

    return Ticker(service.store, service.settings, start, service.say)
