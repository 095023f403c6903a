"""A server's life: its parts are attached, it listens, and it drains."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from agency_agents.errors import SetupError
from agency_agents.runtime.runner import Runner
from agency_agents.server import access, api, chat, metrics, schedules, upkeep
from agency_agents.server.console import routes
from agency_agents.server.service import Service, Settings, explained

Part = Callable[[Service], None]
PARTS: list[Part] = [part.attach for part in (access, api, routes, metrics, upkeep, schedules, chat)]


@asynccontextmanager
async def serving(
    runner: Runner,
    agencies: Sequence[str],
    settings: Settings,
    say: Callable[[str], None],
    parts: Sequence[Part] = PARTS,
) -> AsyncIterator[Service]:
    """Leaving it drains the server."""
    service = Service(runner, settings, say)
    for source in agencies:
        await service.add(source)
    settings.check_input(service.agencies)
    for attach in parts:
        attach(service)
    # A handler is never cancelled when its client leaves, or a run could be on disk and not under way.
    http = web.AppRunner(service.app, access_log=None, shutdown_timeout=2, handler_cancellation=False)
    await http.setup()
    tasks = []
    try:
        await _listen(service, http)
        tasks = [asyncio.create_task(_reported(service, work)) for work in service.work]
        yield service
    finally:
        service.draining = True
        await runner.drain(settings.drain_seconds)
        service.closed = True
        await http.cleanup()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await runner.drain(0)  # those that were being started all this while


async def _listen(service: Service, http: web.AppRunner) -> None:
    host, port = service.settings.host, service.settings.port
    try:
        await web.TCPSite(http, host, port, backlog=1024).start()
    except OSError as error:
        cause = f"cannot listen on {host}:{port}: {error.strerror}"
        raise SetupError("cannot-listen", cause, "choose another --port or --host") from None
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    service.address = str(URL.build(scheme="http", host=reachable, port=http.addresses[0][1]))
    service.url = service.url or service.address


async def _reported(service: Service, work: Callable[[], Awaitable[None]]) -> None:
    try:
        await work()
    except Exception as error:
        service.say(explained(error))
