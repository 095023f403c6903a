"""A worker: a Runner to which Temporal says "advance this run until it waits or ends".

Temporal decides who should have a run. The store's fence decides who does, so an attempt that
comes twice, late, or to a worker that was frozen does no harm.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import temporalio.worker
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.definition import code
from agency_agents.definition.agency import Agency
from agency_agents.errors import AgencyError, SetupError, StoreError
from agency_agents.runtime import temporal, workers
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.run import Run
from agency_agents.runtime.runner import Runner
from agency_agents.services import served, timetable
from agency_agents.services.moving import moved
from agency_agents.services.ticking import Ticker
from agency_agents.store import tickets
from agency_agents.store.store import Tail
from agency_agents.views.result import Result

_HEARTBEAT_SECONDS = 1
_COURTESY_SECONDS = 3
"""How long a live owner gets to finish its calls and let go, before it is taken for frozen."""
_OFFERS = 20
"""How often a run that one worker cannot take is offered again, in case another can."""
_SWEEP_SECONDS = 3
_WORKFLOW_TASKS = 20


class Worker(Runner):
    def __init__(self, say: Callable[[str], None], mode: served.Mode, model: ModelChoice = None) -> None:
        """`mode` and `model` are for the runs that it starts, which are the ticks of schedules."""
        super().__init__(say=say, model=model)
        self.workers, self._mode = None, mode
        self.agencies: dict[str, served.Served] = {}
        self._under_way: dict[str, asyncio.Task[Result]] = {}
        self._ticker = Ticker(self.store, mode, self._start_tick, say)
        self._published: dict[str, str] = {}
        """By agency: the rule that this worker last gave Temporal."""
        self._lacks: dict[str, bool] = {}
        self._said: dict[str, str] = {}

    async def add(self, sources: tuple[str, ...]) -> None:
        for source in sources:
            await served.add(self.agencies, source, self._load, self._say)
        self._mode.check_input(self.agencies)

    async def _load(self, source: str) -> Agency:
        """What this machine lacks is only a warning: runs bring their own models, and may be on twins."""
        agency, warnings = await self.check(source)
        self._mode.check_schedule(agency)
        self._lacks[agency.name] = not self._mode.twin and not all(warning.note for warning in warnings)
        for warning in warnings:
            self._say(f"warning: {warning}")
        return agency

    def _warn(self, about: str, error: Exception) -> None:
        """Once, of what is tried again and again."""
        if self._said.get(about) != (said := self.world.redact(str(error) or repr(error))):
            self._say(f"warning: {about}: {said}")
        self._said[about] = said

    async def work(self, at_once: int, ready: Callable[[], None], until: asyncio.Event, drain_seconds: float) -> None:
        client = await temporal.connect()
        pollers = [self._poller_for(client, name, at_once, drain_seconds) for name in self.agencies]
        polling = [asyncio.create_task(poller.run()) for poller in pollers]
        others = [asyncio.create_task(self._sweep(client)), asyncio.create_task(until.wait())]
        ready()
        ended, _ = await asyncio.wait([*polling, *others], return_when=asyncio.FIRST_COMPLETED)
        others += [asyncio.create_task(poller.shutdown()) for poller in pollers]
        self._say(f"Ending. Calls under way get {drain_seconds:g}s, and then their runs go to other workers.")
        await self.drain(drain_seconds)
        await asyncio.wait(polling, timeout=_COURTESY_SECONDS)  # with Temporal away, they would never end
        for task in others:
            task.cancel()
        for error in filter(None, (task.exception() for task in ended)):
            fix = "check TEMPORAL_NAMESPACE and this worker's rights there"
            raise SetupError("temporal", f"the worker cannot go on: {error}", fix)

    def _poller_for(self, client: Client, agency: str, at_once: int, drain_seconds: float) -> temporalio.worker.Worker:
        here = self.agencies[agency]

        @activity.defn
        async def advance(run: str, ticket: int) -> float | None:
            await self._attempt(run, self._advance(here.agency, run, ticket))
            return tickets.deadline(self.store.db, run)

        @activity.defn
        async def tick(rule: str, at: float) -> None:
            await self._attempt(f"the schedule of '{agency}'", self._tick(client, here, rule, at))

        @activity.defn
        async def expire(run: str) -> None:
            if (deadline := tickets.deadline(self.store.db, run)) and deadline <= time.time():
                await self._reissue(client, agency, run)

        return temporalio.worker.Worker(
            client,
            task_queue=temporal.queue_of(agency),
            workflows=[temporal.RunWorkflow, temporal.TickWorkflow],
            activities=[advance, expire, tick],
            max_concurrent_activities=at_once,
            # Keep the workflow cache on: without it, tasks queue up inside the SDK and time out.
            max_concurrent_workflow_tasks=_WORKFLOW_TASKS,
            disable_eager_activity_execution=True,
            # Each open poll of a frozen worker swallows a run until that times out, so there are few.
            activity_task_poller_behavior=temporalio.worker.PollerBehaviorSimpleMaximum(2),
            max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_SECONDS),
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds) + temporal.SILENCE,
        )

    async def _attempt(self, about: str, work: Awaitable[bool]) -> None:
        """Temporal offers the activity again until its work says that it is finished."""
        beating = asyncio.create_task(_beat())
        try:
            if await work:
                self._said.pop(about, None)
                return
        except asyncio.CancelledError:
            pass  # the SDK would log a traceback
        except Exception as error:
            self._warn(about, error)
        finally:
            beating.cancel()
        raise ApplicationError("it is not finished", category=ApplicationErrorCategory.BENIGN)

    async def _advance(self, here: Agency, run: str, ticket: int) -> bool:
        if tail := await self._claim(run, ticket):
            await self._work_on(here, tail)
        return tickets.held(self.store.db, run) != ticket

    async def _work_on(self, here: Agency, tail: Tail) -> None:
        run = tail.run
        self._under_way[run] = work = asyncio.create_task(self._take_up(here, tail, _is_last_offer()))
        work.add_done_callback(lambda _: self._under_way.pop(run))
        self.background.add(work)
        work.add_done_callback(self._finished)
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:  # Temporal has given it to another
            if driver := self._active.get(run):
                driver.run.halt("running", "drained", "")
            raise

    async def _claim(self, run: str, ticket: int) -> Tail | None:
        patience = time.monotonic() + _COURTESY_SECONDS
        while not self._draining and tickets.held(self.store.db, run) == ticket:
            force = time.monotonic() > patience
            if run not in self._under_way and (tail := self.store.claim(run, force, ticket)):
                return tail
            await asyncio.sleep(0.1)
        return None

    async def _take_up(self, here: Agency, tail: Tail, last_offer: bool) -> Result:
        try:
            start, *rest = self.store.events(tail.run)
            assert isinstance(start, ev.RunStarted)
            state = RunState.fold(tail.run, [moved(start, here), *rest])
            if last_offer or not _has_other_code(state):
                return await self._continue(tail, state=state)
            self.store.abandon(tail.run)
            return self.result(tail.run)
        except Exception as error:
            self._let_go(tail)
            if isinstance(error, StoreError) or not last_offer:
                raise
            cause = self.world.redact(error.cause if isinstance(error, AgencyError) else repr(error))
        self.store.send(tail.run, ev.RunMoved("stopped", "worker", f"no worker could run it: {cause}"))
        return await self._follow_up(tail.run, stopping=True)

    async def _reissue(self, client: Client, agency: str, run: str) -> None:
        if ticket := tickets.issue(self.store.db, run):
            await temporal.wake(client, self.store.db, agency, run, ticket)

    async def _tick(self, client: Client, here: served.Served, rule: str, at: float) -> bool:
        agency = await here.current()
        if rule != self._rule(agency):
            if not _is_last_offer():  # in the middle of an upgrade, it is for the workers that agree with it
                return False
            self._published.pop(agency.name, None)
        done = await self._ticker.look(agency, max(at, time.time()))  # this clock may be behind Temporal's
        await self._announce(client, agency.name, time.time())
        return done

    async def _start_tick(self, agency: Agency, input: dict[str, Any], name: str) -> str:
        if earlier := self.store.run_named(name):
            return earlier
        source = agency.folder if self._lacks[agency.name] else agency  # loading it again says what is lacking
        mode = self._mode
        return await self.start(source, input, name=name, by=ev.BY_SCHEDULE, twin=mode.twin, shadow=mode.shadow)

    async def _prepare(self, run: Run) -> None:
        if run.journal.tail.seq:
            await super()._prepare(run)
        else:  # a tick's run is dispatched like any other
            workers.hand_over(run)

    def _rule(self, agency: Agency) -> str:
        schedule = agency.schedule
        return self._mode.name_for("rule", agency, schedule and [schedule.cron, schedule.timezone])

    async def _announce(self, client: Client, agency: str, before: float, doubt_all: bool = False) -> None:
        for run, ticket in tickets.unannounced(self.store.db, agency, before, doubt_all):
            await temporal.wake(client, self.store.db, agency, run, ticket)

    async def _sweep(self, client: Client) -> None:
        """Temporal cannot share the store's commit, so a wake-up that a crash has lost is sent again.

        The first sweep sends them all, in case Temporal has lost its own data.
        """
        first = True
        while not self._draining:
            before = time.time() - _SWEEP_SECONDS
            try:
                for agency in self.agencies:
                    for run in tickets.owed(self.store.db, agency, before):
                        await self._reissue(client, agency, run)
                    await self._announce(client, agency, before, first)
                first = False
                for here in self.agencies.values():
                    await self._publish(client, await here.current())
                self._said.pop("this worker", None)
            except (StoreError, RPCError) as error:
                self._warn("this worker", error)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _publish(self, client: Client, agency: Agency) -> None:
        """When it changes, and each month, since the dates of clock changes do."""
        rule = self._rule(agency)
        if self._published.get(agency.name) != (version := rule + time.strftime(" %m")):
            if not agency.schedule:  # so that the ticks in between are not missed ones, should it come back
                await self._ticker.look(agency, time.time())
            await timetable.publish(client, agency, rule)
            self._published[agency.name] = version


def _is_last_offer() -> bool:
    return activity.info().attempt > _OFFERS


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_HEARTBEAT_SECONDS)


def _has_other_code(state: RunState) -> bool:
    """And nobody has been asked about that yet."""
    if any(question.kind == "changed-code" for question in state.questions.values()):
        return False
    return any(one.code and one.code != code.code_digest(Path(one.folder)) for one in state.agency.tree())
