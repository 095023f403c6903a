"""A run's owner: it works the flow, takes in signals, and releases the run with how it stands."""

import asyncio
import time
from contextlib import suppress

from agency_agents.core import events as ev
from agency_agents.core import outputs
from agency_agents.core.answers import read_answer
from agency_agents.errors import StoreError, UsageError
from agency_agents.runtime import leasing, ledger, remembering
from agency_agents.runtime.run import Halted, Run
from agency_agents.runtime.scheduler import Scheduler
from agency_agents.store import memory

Signals = list[tuple[str, str, ev.AnyEvent]]


class Driver:
    def __init__(self, run: Run) -> None:
        self.run, self.state, self._add = run, run.state, run.journal.add
        self._scheduler = Scheduler(run, run.top)
        run.journal.on_error = run.give_up

    async def drive(self) -> None:
        """Returns once the run has been released."""
        give_back = None
        try:
            if resource := self._shared_with_others():
                give_back = await self._take_turn(resource)
            if not self.run.halted:
                remembering.recall(self.run)
            while not await self._work():
                self._add(ev.RunMoved("running"))  # a signal came as the run was being released
                self.take_signals()
        finally:
            if give_back:
                with suppress(StoreError):  # the error that brought us here is the one to report
                    give_back()

    def _shared_with_others(self) -> str | None:
        """Runs take turns if they update one memory, or come from one schedule."""
        if remembering.updates_memory(self.run):
            what = "memory"
        elif self.state.start.by == ev.BY_SCHEDULE:
            what = "schedule"
        else:
            return None
        return f"the {what} of {memory.scope_of(self.state)}"

    async def _take_turn(self, resource: str) -> leasing.GiveBack | None:
        """None if the run is halted while it waits."""
        key, give_back = f"turn/{self.run.journal.tail.seq}", None

        def held_by(other: str) -> None:
            if key not in self.state.decisions:
                self._add(ev.Decided(key, "", "wait", f"{other} is using {resource}"))
            if self.run.store.has_signal(self.state.id):
                self._add(ev.RunMoved("running"))  # or the wait so far would count as working time
                self.take_signals()
            if self.run.halted:
                raise Halted

        with suppress(Halted):
            give_back = await leasing.take(self.run.store.db, resource, f"run {self.state.id}", held_by)
        if key in self.state.decisions:
            self._add(ev.RunMoved("running"))  # its turn has come, and waiting is not working time
        return give_back

    async def _work(self) -> bool:
        """Until no task can move. False if a signal kept the run from being released."""
        if (left := self.state.budget.time - self.state.worked) <= 0:
            self._out_of_time()
        timer = asyncio.get_running_loop().call_later(left, self._out_of_time)
        try:
            self._apply_deadlines()
            # A question about the whole run holds all of it.
            if all(question.task for question in self.state.open_questions()):
                await self._scheduler.work()
        except asyncio.CancelledError:
            self.run.interrupt("interrupted", "it was interrupted")
            await self._release()
            raise
        finally:
            timer.cancel()
        if self.run.crash:
            raise self.run.crash
        return await self._release()

    async def _release(self) -> bool:
        tail, ending = self.run.journal.tail, self._ending()
        remembering.save(self.run, ending.status)
        for task in self.state.unverified() if ending.status in ev.ENDED else ():
            self._add(ev.Decided(f"{task.id}/unverified", task.id, "gap", "its write was neither verified nor undone"))
        self._add(ending)
        tail.release = True
        await self.run.journal.commit()
        while not tail.release and ending.status in ev.ENDED:  # a signal came too late, and the run ends only once
            self.take_signals()
            tail.release = True
            await self.run.journal.commit()
        return tail.release

    def _ending(self) -> ev.RunMoved:
        if self._scheduler.settled:
            return outputs.ending(self.state.top)
        halted = self.run.halted
        return ev.RunMoved(halted.status, halted.code, halted.reason) if halted else ev.RunMoved("waiting")

    def take_signals(self, signals: Signals | None = None) -> None:
        tail = self.run.journal.tail
        for id, run, event in self.run.store.signals() if signals is None else signals:
            if run != self.state.id or id in tail.signals:
                continue
            tail.signals.append(id)
            if isinstance(event, ev.RunMoved):
                self._add(ev.Decided(f"stop/{id}", "", "stop", event.reason))
                self.run.interrupt(event.code, event.reason)
            else:
                self._add(event)

    def poll(self, signals: Signals) -> None:
        """While tasks are running: take in what others have sent, and wake whoever it is for."""
        if not self._scheduler.busy or self.run.crash:
            return  # `drive` is about to release the run, and looks for signals itself
        answered = len(self.state.answers)
        self.take_signals(signals)
        self._apply_deadlines()
        if len(self.state.answers) > answered:
            for scheduler in self.run.schedulers:
                scheduler.wake()

    def _apply_deadlines(self) -> None:
        for question in self.state.open_questions():
            if question.deadline and question.default and question.deadline <= time.time():
                try:
                    self._add(read_answer(question, *question.default, by="the deadline"))
                except UsageError:  # the default text does not fit this question
                    self._add(ev.Answered(question.id, "skip", by="the deadline"))

    def _out_of_time(self) -> None:
        limit = self.state.budget.time
        ledger.out_of_budget(self.run, "time", f"time budget of {limit:,.10g}s is spent", limit)
        self.run.cancel()
