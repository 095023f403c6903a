"""The runs that one process owns: taking each up, driving it, and letting it go."""

import asyncio
import gc
import secrets
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.definition.agency import Agency
from agency_agents.errors import StoreError
from agency_agents.models.base import Model
from agency_agents.runtime import ledger, telemetry, workers
from agency_agents.runtime.driver import Driver
from agency_agents.runtime.journal import Commits, Journal, Listener
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.pool import Pool
from agency_agents.runtime.program import Program
from agency_agents.runtime.run import Procedures, Run
from agency_agents.runtime.starting import Input, Options, first_event
from agency_agents.runtime.tasks import approvals, steps
from agency_agents.runtime.twins import Faults
from agency_agents.runtime.world import World
from agency_agents.store.store import Store, Tail, located
from agency_agents.views.result import Result, result_of, stored_result

_MANY_RUNS, _GC_THRESHOLD = 100, 100_000
_POLL_SECONDS = 0.1
_STOP_SECONDS = 10
_PROGRAMS_KEPT = 32
PROCEDURES = Procedures(steps.work, approvals.approve, approvals.grant)


class Owner:
    def __init__(
        self,
        store: str | Path | None = None,
        *,
        model: ModelChoice | Model = None,
        on_event: Listener | None = None,
        say: Callable[[str], None] = lambda line: None,
        backoff_seconds: float = 0.25,
        faults: Faults | None = None,
    ) -> None:
        self.store = Store(store)
        self.world = World(self.store.folder, model if isinstance(model, Model) else None, say)
        self._model = None if isinstance(model, Model) else model
        self.listeners = [on_event] if on_event else []
        """Each sees every event as it happens, a moment before it is on disk."""
        self._spans = telemetry.configured(say)
        self.background: set[asyncio.Task[Result]] = set()
        self._say, self._backoff = say, backoff_seconds
        self._faults = faults or Faults()
        self._commits = Commits(self.store)
        self.on_commit = self._commits.listeners
        """Each is given a run's events once they are on disk, and must not raise."""
        self._draining = False
        self._programs: dict[int, Program] = {}
        self._active: dict[str, Driver] = {}
        self._poller: asyncio.TimerHandle | None = None
        self._usual_gc = 0
        self.workers: workers.Workers | None = None
        if workers.are_named() and located(store) == located(None) and not (faults or isinstance(model, Model)):
            self.workers = workers.Workers(self.store, self.listeners, self.on_commit, say)
        if self.store.db.shared or workers.are_named():
            self.world.limiters.db = self.store.db

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self.background:
            task.cancel()
        await asyncio.gather(*self.background, return_exceptions=True)
        if self._poller:
            self._poller.cancel()
        if self.workers:
            await self.workers.close()
        await self.world.close()
        self._commits.flush()
        self.store.close()
        if self._spans:
            await asyncio.to_thread(self._spans.close)

    def in_background(self, work: Coroutine[Any, Any, Result]) -> None:
        """Such as `resume`. Closing the Runner interrupts it, and leaves its run resumable."""
        self.background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[Result]) -> None:
        self.background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._say(f"error: {error}")

    async def drain(self, seconds: float) -> None:
        """Start no more calls, and give those under way this long. The runs are left for `wake`."""
        self._draining = True
        if self.workers:
            self.workers.leave()
        for driver in self._active.values():
            driver.run.halt("running", "drained", "")
        for _ in range(2):
            if self.background:
                await asyncio.wait(self.background, timeout=seconds)
            for driver in self._active.values():
                driver.run.cancel()
            seconds = _STOP_SECONDS

    def result(self, run: str) -> Result:
        return stored_result(self.store, run)[1]

    async def _begin(self, agency: Agency, input: Input, options: Options) -> Driver:
        budget, start = options.get("budget"), first_event(agency, input, options)
        if not start.outside:
            self.world.secrets.refuse(start.input.value, "the input")
        elif self.world.secrets.found_in(start.input.value):  # nobody is there to take it out
            start.input.value = self.world.redact(start.input.value)
        state = RunState("r-" + secrets.token_hex(6), start)
        run = self._open(state, Tail(state.id, name=options.get("name"), events=[start]), options.get("pool"))
        changed = budget and ledger.changed_budget(agency, state.budget, budget)
        await self._prepare(run)
        start.at = state.last_at = time.time()
        if changed:
            run.journal.add(ev.BudgetChanged(changed))
        return Driver(run)

    async def _follow_up(self, run: str, stopping: bool = False) -> Result:
        """The owner journals a signal that was sent. With no owner, the sender takes the run."""
        patience = time.monotonic() + _STOP_SECONDS
        while (tail := self.store.claim(run)) is None:
            if stopping and time.monotonic() > patience:
                cause = f"the process that has {run} does not respond; it will stop when it does"
                raise StoreError("owned", cause, "if it is frozen, end that process")
            await asyncio.sleep(_POLL_SECONDS / 2)
        if not self.store.has_signal(run) and self.store.status(run) != "running":
            self.store.abandon(run)
            return self.result(run)
        return await self._continue(tail, stopping=stopping)

    async def _heard(self, run: str) -> None:
        """Wait for a live owner to journal what was sent. One that comes later does so before it starts a task."""
        patience = time.monotonic() + _STOP_SECONDS
        while self.store.has_signal(run) and self.store.has_live_owner(run) and time.monotonic() < patience:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS / 4)

    async def _continue(
        self,
        tail: Tail,
        budget: Mapping[str, Any] | None = None,
        stopping: bool = False,
        pool: Pool | None = None,
        state: RunState | None = None,
    ) -> Result:
        try:
            state = state or self.store.state(tail.run)
            if state.status in ev.ENDED:
                return result_of(state)
            self.world.learn_secrets(state.agency)
            run = self._open(state, tail, pool)
            driver = Driver(run)
            changed = budget and ledger.changed_budget(state.agency, state.budget, budget)
            if not stopping:
                await self._prepare(run)
            run.journal.add(ev.RunMoved("running"))
            if changed:
                run.journal.add(ev.BudgetChanged(changed))
            driver.take_signals()
            if stopping:  # even if the last owner took the signal, and died before it stopped
                run.interrupt("stopped", "it was stopped")
            run.confirm_code()
            return await self._drive(driver)
        finally:
            self._let_go(tail)

    async def _prepare(self, run: Run) -> None:
        if not (self.workers and self.workers.take(run)):
            await run.prepare_models()

    def _open(self, state: RunState, tail: Tail, pool: Pool | None) -> Run:
        if (program := self._programs.pop(id(state.agency), None)) is None:
            program = Program(state.agency, given=self.world.code)
        self._programs[id(state.agency)] = program
        if len(self._programs) > _PROGRAMS_KEPT:
            del self._programs[next(iter(self._programs))]
        # Not among the listeners, which also hear of a worker's events: that worker sends its own spans.
        journal = Journal(state, tail, self._commits, [self._tell, self._spans] if self._spans else self.listeners)
        return Run(journal, program, self.world, self.store, PROCEDURES, self._backoff, self._faults, pool)

    def _tell(self, state: RunState, event: ev.AnyEvent) -> None:
        for listener in self.listeners:
            listener(state, event)

    async def _drive(self, driver: Driver) -> Result:
        state, tail = driver.state, driver.run.journal.tail
        if not tail.release:
            await self._work(driver)
        if self.workers and tail.ticket and state.status == "running":
            await self.workers.follow(state, tail.seq, in_person=asyncio.current_task() not in self.background)
        return result_of(state)

    async def _work(self, driver: Driver) -> None:
        state, tail = driver.state, driver.run.journal.tail
        self._active[state.id] = driver
        self._pace_gc()
        if self._draining:
            driver.run.halt("running", "drained", "")
        if pool := driver.run.pool:
            pool.join(state)
        if self._poller is None:
            self._poller = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)
        try:
            await driver.drive()
        finally:
            del self._active[state.id]
            self._pace_gc()
            self.world.kinds.release(state.id)
            if pool:
                pool.leave(state)
            driver.run.journal.on_error = None  # no cycle, so its memory is freed at once
            self._let_go(tail)
        if self.workers and tail.ticket and state.status == "running":
            self.workers.wake(state, tail.ticket)

    def _let_go(self, tail: Tail) -> None:
        """For a run that did not get as far as releasing itself."""
        if tail.events:
            self._commits.flush()
        if not tail.release:
            with suppress(StoreError):  # the error that brought us here is the one to report
                self.store.abandon(tail.run)

    def _pace_gc(self) -> None:
        """Runs leave few cycles, yet many at once spend half their time in the collector. It is put back after them."""
        if len(self._active) >= _MANY_RUNS and 0 < (usual := gc.get_threshold()[0]) < _GC_THRESHOLD:
            self._usual_gc = usual
            gc.set_threshold(_GC_THRESHOLD)
        elif self._usual_gc and not self._active:
            gc.set_threshold(self._usual_gc)
            self._usual_gc = 0

    def _poll(self) -> None:
        loop = asyncio.get_running_loop()
        self._poller = loop.call_later(_POLL_SECONDS, self._poll) if self._active else None
        with suppress(StoreError):  # the next commit reports it
            signals = self.store.signals()
            addressed = {run for _, run, _ in signals}
            for id, driver in self._active.items():
                if id in addressed or len(driver.state.questions) > len(driver.state.answers):
                    driver.poll(signals)
