"""The scheduler: start whatever is ready in one flow, until it ends or only people can move it.

It keeps no progress of its own, so a new process can pick up from any point in the journal.
"""

import asyncio
from collections import OrderedDict, deque
from contextlib import suppress
from functools import partial

from agency_agents.core import events as ev
from agency_agents.core.workbench import FINISHED, Task
from agency_agents.definition.agency import Step
from agency_agents.runtime.attempts import perform
from agency_agents.runtime.expiry import Expiry
from agency_agents.runtime.rounds import Rounds
from agency_agents.runtime.run import Halted, Run, Waiting
from agency_agents.runtime.stage import Stage

MAX_PARALLEL_TASKS = 200
_WIND_DOWN_SECONDS = 0.05


class Scheduler:
    def __init__(self, run: Run, stage: Stage) -> None:
        self.run, self.state = run, run.state
        self.flow, self.program = stage.flow, stage.program
        self.failed: Task | None = None
        self._queue: OrderedDict[str, Task] = OrderedDict()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._rounds = Rounds(run, stage)
        self._expiry = Expiry(run, stage, self._rounds)
        self._held: dict[str, Task] = {}
        """Until what they read has been made again."""
        self._idle: asyncio.Future[None] | None = None
        self._winding_down = False

    async def work(self) -> None:
        """Returns when no task can move."""
        self.run.schedulers.append(self)
        try:
            self._take_up_all()
            self._consider(self.program.order)
            await self._until_idle()
        finally:
            self.run.schedulers.remove(self)
            if self._running:
                self._queue.clear()
                self.cancel()
                await self._until_idle()

    def _until_idle(self) -> asyncio.Future[None]:
        self._idle = asyncio.get_running_loop().create_future()
        self._start_queued()
        return self._idle

    def wake(self) -> None:
        """An answer has come. One with nothing running is about to return, and its owner looks again."""
        if self._running:
            self._take_up_all()
            self._start_queued()

    def cancel(self) -> None:
        for working in self._running.values():
            working.cancel()

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def settled(self) -> bool:
        return not self.failed and self._rounds.settled

    def questions(self) -> list[ev.Question]:
        """Those whose answer could move it. A held task has had its own."""
        waiting = (task for task in self._open_tasks() if task.id not in self._held)
        return [self.state.questions[id] for task in waiting for id in task.questions]

    def _open_tasks(self) -> list[Task]:
        ids = (id for progress in self.flow.steps.values() if progress.open for id in progress.round.tasks)
        return [self.state.tasks[id] for id in ids]

    # Steps

    def _consider(self, names: list[str]) -> None:
        """Look at these steps, and then at whatever could be waiting for each one that ends."""
        pending, flow = deque(names), self.flow
        while pending and not self.failed and not (self.run.halted and self.run.halted.status == "failed"):
            step = flow.agency.flow[pending.popleft()]
            progress = flow.steps.get(step.name)
            if not (progress and progress.open):
                if self.run.halted or not self._rounds.is_due(step) or self._remake_expired(step, pending):
                    continue
                self._start_step(step)
            if not flow.steps[step.name].unfinished and not self.failed:
                self.run.journal.add(ev.StepEnded(step.name, flow=flow.id))
                if flow.revised:
                    pending = deque(self.program.order)
                    self._queue.update(self._held)
                    self._held.clear()
                else:
                    pending += self.program.readers[step.name]

    def _start_step(self, step: Step, afresh: bool = False) -> None:
        for task in self._rounds.start(step, afresh):
            self._take_up(task)

    def _remake_expired(self, step: Step, pending: deque[str]) -> bool:
        """Whether the step must wait for something that it reads to be made again."""
        for name in self._expiry.to_remake(step.name):
            self._start_step(self.flow.agency.flow[name], afresh=True)
            pending.append(name)
        return self._expiry.holds(step.name)

    # Tasks

    def _take_up_all(self) -> None:
        for task in self._open_tasks():
            self._take_up(task)

    def _take_up(self, task: Task) -> None:
        if task.state == "failed":
            # The first in time, so that a second pass names the same one.
            self.failed = min(self.failed or task, task, key=lambda one: one.ended or 0)
            if not self.flow.start:
                self.run.halt("failed", task.code, f"'{task.id}' failed: {task.reason}")
        elif task.state in FINISHED or task.id in self._running:
            return
        elif task.state != "blocked" or any(id in self.state.answers for id in task.questions):
            self._queue[task.id] = task

    def _is_fresh(self, task: Task) -> bool:
        """Otherwise it is held, or has given way. One that has written goes on, to see its write through."""
        step, had_asked = self.state.step_of(task), task.state == "blocked"
        if task.wrote or not (self.program.perishables[step.name] or self.flow.revised):
            return True
        remaking: deque[str] = deque()
        if self._remake_expired(step, remaking):
            self._held[task.id] = task
            self._consider(list(remaking))
            return False
        if self._expiry.admits(task):
            return True
        self._take_up(task)
        for id in self.flow.steps[step.name].round.tasks if had_asked else ():  # their questions may be as stale
            other = self.state.tasks[id]
            if other.state == "blocked" and not (other.wrote or id in self._running or self._expiry.admits(other)):
                self._take_up(other)
        self._consider([step.name])
        return False

    def _start_queued(self) -> None:
        while self._queue and len(self._running) < MAX_PARALLEL_TASKS and not (self.run.halted or self.failed):
            id, task = self._queue.popitem(last=False)
            if task.state not in FINISHED and id not in self._running and self._is_fresh(task):
                self._running[id] = asyncio.create_task(self._perform(task))
                self._running[id].add_done_callback(partial(self._ended, task))
        if not self._running and self._idle and not self._idle.done():
            self._idle.set_result(None)

    async def _perform(self, task: Task) -> None:
        try:
            with suppress(Waiting, Halted):
                await perform(self.run, task, self.run.procedures.work, self.state.step_of(task).on_failure)
                self._take_up(task)
                self._consider([task.card.step])
        except Exception as error:
            self.run.give_up(error)

    def _ended(self, task: Task, _: object) -> None:
        del self._running[task.id]
        if task.state == "blocked":
            self._take_up(task)  # its answer may have come while it was still running
        if self.run.halted and not self._winding_down:
            self._wind_down()
        try:
            self._start_queued()
        except Exception as error:
            self.run.give_up(error)
            self._start_queued()

    def _wind_down(self) -> None:
        """Calls under way are paid for, so they finish. Waits for a retry or a turn do not."""
        self._winding_down = True
        if self._running and (self.state.busy or self.run.sees_writes_through):
            asyncio.get_running_loop().call_later(_WIND_DOWN_SECONDS, self._wind_down)
        else:
            self.cancel()
