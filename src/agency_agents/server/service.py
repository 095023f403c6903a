"""The Service: the Runner and the served agencies, with what every part of the server does to them."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.definition.agency import Agency
from agency_agents.definition.inputs import first_field, is_deeper
from agency_agents.definition.yaml_tree import MAX_DEPTH
from agency_agents.errors import AgencyError, StoreError, UsageError, suggest
from agency_agents.runtime.journal import CommitListener
from agency_agents.runtime.ledger import changed_budget
from agency_agents.runtime.runner import Runner
from agency_agents.runtime.starting import Options
from agency_agents.server.folders import confined
from agency_agents.services import forking
from agency_agents.services.served import Mode, Served, add, fields_of
from agency_agents.store import journals

MAX_BODY_BYTES = 10_000_000
ANY, PUBLIC = "any", "public"
"""In place of a scope: any valid token, and none at all."""
_POLL_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Settings(Mode):
    host: str = "127.0.0.1"
    port: int = 8750
    url: str = ""
    """Where people reach the server, if not at its host and port."""
    allowed_hosts: tuple[str, ...] = ()
    token: str = field(default="", repr=False)
    queue: int = 2000
    """Runs under way in this process."""
    drain_seconds: float = 20


class Busy(AgencyError):
    """The same request may be accepted later."""


class Started(NamedTuple):
    run: str
    new: bool


class Service:
    def __init__(self, runner: Runner, settings: Settings, say: Callable[[str], None]) -> None:
        self.runner, self.store, self.settings, self.say = runner, runner.store, settings, say
        self.agencies: dict[str, Served] = {}
        self.app = web.Application(client_max_size=MAX_BODY_BYTES)
        self.scopes: dict[Handler, str] = {}
        """What a token needs for each route."""
        self.credentials: list[Callable[[web.Request], str | None]] = []
        """Each looks for a token in a request, and gives its hash."""
        self.address = ""
        """Where it listens."""
        self.url = settings.url.rstrip("/")
        """For links. It is known by the time that background work begins."""
        self.work: list[Callable[[], Awaitable[None]]] = []
        """Each begins once the server listens, and is cancelled after the drain."""
        self.draining = self.closed = False
        """A shutdown first drains the runs, and then closes the connections."""
        self._starting = 0
        """Runs that have a place in the queue, and are not yet on disk."""
        self._naming: dict[str, asyncio.Event] = {}
        """By name, for those that have one. A request for the same name waits for it."""

    # Adding to the server

    async def add(self, source: str) -> None:
        await add(self.agencies, source, self._load, self.say)

    async def _load(self, source: str) -> Agency:
        agency = await self.runner.load(source, twin=self.settings.twin)
        if not self.runner.workers:  # they start the ticks
            self.settings.check_schedule(agency)
        return agency

    def route(self, method: str, path: str, handler: Handler, scope: str) -> None:
        """The handler finds who is calling in `request[access.CALLER]`."""
        self.scopes[handler] = scope
        self.app.router.add_route(method, path, handler)

    def subscribe(self, listener: CommitListener) -> None:
        """To the events that this process commits. The listener must be quick."""

        def guarded(state: RunState, events: list[ev.AnyEvent]) -> None:
            try:
                listener(state, events)
            except Exception as error:  # it must not end the runs that shared the commit
                self.say(explained(error))

        self.runner.on_commit.append(guarded)

    def every(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        """Until the drain begins. An error is reported once, and the work goes on."""

        async def again() -> None:
            said = ""
            while not self.draining:
                try:
                    await work()
                    said = ""
                except Exception as error:
                    if said != (said := explained(error)):
                        self.say(said)
                await asyncio.sleep(seconds)

        self.work.append(again)

    # Runs

    async def agency(self, name: str) -> Agency:
        """As its files are now, or as they were when last valid."""
        if name not in self.agencies:
            fix = suggest(name, self.agencies, "agencies served")
            raise UsageError("unknown-agency", f"no agency '{name}' is served here", fix)
        return await self.agencies[name].current()

    def name_for(self, kind: str, agency: Agency, *identity: Any) -> str:
        return self.settings.name_for(kind, agency, *identity)

    def caller_input(self, agency: Agency, given: str | Mapping[str, Any] | None) -> dict[str, Any]:
        """From a caller over HTTP, who may name only folders under their `root`."""
        named = {first_field(agency): given} if isinstance(given, str) else given or {}
        for name in named.keys() & self.fixed_fields(agency):
            raise UsageError("read-only", f"the input '{name}' is fixed, so a caller cannot set it", "leave it out")
        return self.settings.shared_input(agency) | confined(agency, named)

    def fixed_fields(self, agency: Agency) -> set[str]:
        """Those marked `readOnly`, and those that the server was started with."""
        return {name for name, one in fields_of(agency).items() if one.get("readOnly") or name in self.settings.input}

    @property
    def under_way(self) -> int:
        return len(self.runner.background) + self._starting

    @property
    def has_room(self) -> bool:
        return not self.draining and self.under_way < self.settings.queue

    def _need_room(self) -> None:
        if self.draining:
            raise Busy("draining", "the server is shutting down", "send it again shortly")
        if not self.has_room:
            cause = f"{self.settings.queue:,} runs are under way, which is the limit"
            raise Busy("full", cause, "send it again shortly, or raise --queue")

    async def start(self, agency: Agency, input: Mapping[str, Any], *, by: str, name: str | None = None) -> Started:
        """Returns once the run is on disk. Pass what a caller gave through `caller_input` first."""
        # A webhook's token can start a run through any door, so none of them may make its text trusted.
        outside = bool(agency.webhook) and by != ev.BY_SCHEDULE
        twin, shadow = self.settings.twin, self.settings.shadow
        return await self._start(agency, input, Options(twin=twin, shadow=shadow, by=by, name=name, outside=outside))

    async def fork(
        self, run: str, *, from_step: str | None, edits: Mapping[str, Any], by: str, name: str | None = None
    ) -> Started:
        """A fork loads its agency's files and runs their code, so that agency must be one that is served."""
        if not self.serves(state := self._may_continue(run)):
            raise UsageError("unknown-agency", f"the agency of {run} is not served here", f"use `agency fork {run}`")
        agency, input, options = await forking.prepare(
            self.runner, run, from_step=from_step, edits=edits, input=self.settings.shared_input(state.agency), by=by
        )
        return await self._start(agency, input, options | Options(name=name))

    def serves(self, state: RunState) -> bool:
        served = self.agencies.get(state.agency.name)
        return served is not None and served.agency.folder == state.agency.folder and not state.agency.script

    async def _start(self, agency: Agency, input: Mapping[str, Any], options: Options) -> Started:
        name = options.get("name")
        while name in self._naming:
            await self._naming[str(name)].wait()
        if name and (earlier := self.store.run_named(name)):
            return Started(earlier, False)
        self._need_room()
        self._starting += 1
        if name:
            self._naming[name] = asyncio.Event()
        try:
            return Started(await self.runner.start(agency, input, **options), True)
        finally:
            self._starting -= 1
            if name:
                self._naming.pop(name).set()

    def answer(self, question: str, choice: str, value: Any = None, *, by: str, may_resume: bool = True) -> str:
        """The answer is on disk when this returns the run's id. The first one wins.

        An answer resumes a stopped run. Pass `may_resume=False` where the person may not know of the stop.
        """
        if is_deeper(value, MAX_DEPTH):
            raise UsageError("too-deep", f"the answer is nested over {MAX_DEPTH} deep", "flatten it")
        if self._may_continue(self.store.question(question).run).status == "stopped" and not may_resume:
            raise UsageError("run-stopped", "the run has been stopped", "load its page; an answer there resumes it")
        run = self.runner.send_answer(question, choice, value, by=by)
        if not self.draining:  # else the next server finds the answer
            self.runner.wake(run, even_if_stopped=True)
        return run

    def resume(self, run: str, budget: Mapping[str, Any] | None = None) -> None:
        state = self._may_continue(run)
        if state.status in ev.ENDED:
            raise UsageError("ended", f"run {run} has {state.status}", "start another")
        if budget:
            changed_budget(state.agency, state.budget, budget)  # to refuse a wrong one here, and not in the log
        self._need_room()
        if not self.runner.wake(run, budget=budget, even_if_stopped=True):
            raise StoreError("owned", f"run {run} is already under way", "wait for it, or stop it")

    def fits_mode(self, start: ev.RunStarted) -> bool:
        """A server on twins or in shadow must not carry on a run that does more than that."""
        return start.twin is not None or (not self.settings.twin and (start.shadow or not self.settings.shadow))

    def _may_continue(self, run: str) -> RunState:
        state = self.store.state(run)
        if not self.fits_mode(state.start):
            cause = f"this server has {'--twin' if self.settings.twin else '--shadow'}, and run {run} does not"
            raise UsageError("other-mode", cause, "use the command line, or a server without that option")
        return state

    async def follow(self, run: str) -> AsyncIterator[list[ev.AnyEvent]]:
        """A run's events from the first, whoever owns it, until it ends. An empty list means nothing new."""
        seq, ended, pause = 0, False, _POLL_SECONDS / 16
        while not (ended or self.closed):
            entries = journals.events_after(self.store.db, run, seq, defer=True)
            events = [event for _, listed in entries for event in listed]
            seq = entries[-1][0] if entries else seq
            ended = any(isinstance(e, ev.RunMoved) and e.status in ev.ENDED for e in events)
            yield events
            await asyncio.sleep(0 if ended else pause)
            pause = min(2 * pause, _POLL_SECONDS)  # many runs end within a moment


def explained(error: Exception) -> str:
    return f"error: {error}" if isinstance(error, AgencyError) else "".join(traceback.format_exception(error))
