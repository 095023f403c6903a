"""The scheduler: start whatever is ready in one flow, until it ends or only people can move it.

It keeps no progress of its own, so a new process can pick up from any point in the journal.
"""

import asyncio
from collections import OrderedDict, deque
from contextlib import suppress
from functools import partial
from typing import Any

from agency_agents.core import events as ev
from agency_agents.core.bounds import MAX_ROUNDS
from agency_agents.core.reading import Reading
from agency_agents.core.workbench import FINISHED, Task
from agency_agents.definition.agency import MEMORY, Step
from agency_agents.definition.expressions import ExpressionError, evaluate
from agency_agents.runtime.attempts import perform
from agency_agents.runtime.expiry import Expiry
from agency_agents.runtime.run import Halted, Run, Waiting
from agency_agents.runtime.stage import Stage

MAX_PARALLEL_TASKS = 200
_WIND_DOWN_SECONDS = 0.05


class Scheduler:
    def __init__(self, run: Run, stage: Stage) -> None:
        self.run, self.state, self.add = run, run.state, run.journal.add
        self.flow, self.program = stage.flow, stage.program
        self.failed: Task | None = None
        self._queue: OrderedDict[str, Task] = OrderedDict()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._expiry = Expiry(run, stage)
        self._held: dict[str, Task] = {}
        """Until what they read has been made again."""
        self._idle = asyncio.Event()
        self._winding_down = False

    async def work(self) -> None:
        """Returns when no task can move."""
        self.run.schedulers.append(self)
        try:
            self._take_up_all()
            self._consider(self.program.order)
            self._start_queued()
            await self._idle.wait()
        finally:
            self.run.schedulers.remove(self)
            if self._running:
                self._queue.clear()
                self.cancel()
                await self._idle.wait()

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
        return not self.failed and not any(map(self._unsettled, self.flow.agency.flow))

    def output(self) -> Any:
        """Of a flow that has settled. Raises ExpressionError."""
        agency = self.flow.agency
        scope = self.flow.scope | {name: self.flow.artifact(name).value for name in self.flow.steps}
        wanted = agency.output or list(agency.flow)[-1]
        if "run" in str(wanted):
            scope["run"] = scope["run"] | self._endings()
        if isinstance(wanted, str):
            return evaluate(wanted, scope)
        return {name: evaluate(expression, scope) for name, expression in wanted.items()}

    def _endings(self) -> dict[str, Any]:
        """By step: why it was skipped, and the first write that it tried."""
        artifacts = {name: self.flow.artifact(name) for name in self.flow.steps}
        tried = {name: [write for task in a.tasks if (write := task.first_write)] for name, a in artifacts.items()}
        writes = {name: found[0] for name, found in tried.items() if found}
        return {"skipped": {name: a.skipped for name, a in artifacts.items() if a.skipped}, "writes": writes}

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
                if self.run.halted or not self._is_due(step) or self._remake_expired(step, pending):
                    continue
                self._start_step(step)
            if not flow.steps[step.name].unfinished and not self.failed:
                self.add(ev.StepEnded(step.name, flow=flow.id))
                if flow.revised:
                    pending = deque(self.program.order)
                    self._queue.update(self._held)
                    self._held.clear()
                else:
                    pending += self.program.readers[step.name]

    def _unsettled(self, name: str) -> bool:
        """Whether a step has yet to end, or must run again since what it read has changed."""
        steps = self.flow.steps
        if (progress := steps.get(name)) is None or progress.open:
            return True
        read = progress.round.read.items() if self.flow.revised else ()
        # Each change of memory allows a round more, or a stale value would be saved over another run's.
        most = MAX_ROUNDS + (len(steps[MEMORY].versions) - 1 if MEMORY in steps else 0)
        return progress.rounds < most and any(len(steps[n].versions) != v for n, v in read)

    def _is_due(self, step: Step) -> bool:
        needs, steps = self.program.needs, self.flow.steps
        if not self._unsettled(step.name) or any(map(self._unsettled, needs[step.name].all)):
            return False
        if not self.flow.revised:
            return True
        upstream = self.program.upstream(step.name)
        if any(map(self._unsettled, upstream)):
            return False
        # A stale step runs again once, after the review that may yet reopen more.
        reviews = (self.flow.agency.flow[name].review for name, p in steps.items() if p.open)
        return step.name not in steps or not any(upstream.intersection(r.may_reopen) for r in reviews if r)

    def _latest(self, step: Step) -> dict[str, int]:
        steps = self.flow.steps
        recalls = (MEMORY,) if MEMORY in steps and step.name in self.program.recalls else ()
        return {name: len(steps[name].versions) for name in (*self.program.needs[step.name].all, *recalls)}

    def _start_step(self, step: Step, afresh: bool = False) -> None:
        flow, read, before = self.flow, self._latest(step), self.flow.steps.get(step.name)
        reading = Reading(self.state, flow, step, self.program.needs[step.name], read)
        indexes: list[int | None] = [None]
        with suppress(ExpressionError):  # a single task then fails with the reason
            if step.each and not reading.skipped:
                indexes = list(range(len(reading.elements(step.each))))
        earlier = (self.state.tasks[id] for id in before.round.tasks) if before and not afresh else ()
        kept = {task.card.index: task.id for task in earlier if task.code != "expired" and self._is_valid(task, read)}
        name = (f"{flow.id}/" if flow.id else "") + step.name + (f"@{before.rounds + 1}" if before else "")
        ids = [kept.get(i) or name + ("" if i is None else f"[{i}]") for i in indexes]
        self.add(ev.StepStarted(step.name, tuple(ids), read, indexes != [None], flow.id))
        goal = step.goal or step.ask or ""
        for id, index in zip(ids, indexes, strict=True):
            if id not in self.state.tasks:
                self.add(ev.TaskCreated(id, step.name, step.by, "", goal, step.acceptance, index, flow.id))
                self._take_up(self.state.tasks[id])

    def _is_valid(self, task: Task, read: dict[str, int]) -> bool:
        """Whether nothing that it used differs in these versions."""
        step = self.state.step_of(task)

        def used(versions: dict[str, int]) -> object:
            reading = Reading(self.state, self.flow, step, self.program.needs[step.name], versions)
            with suppress(ExpressionError, IndexError):
                if task.card.index is not None:
                    reading.focus(task.card.index)
                return reading.fingerprint()
            return object()

        return used(task.read) == used(read)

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
            self.failed = self.failed or task
            if not self.flow.start:
                self.run.halt("failed", task.code, f"'{task.id}' failed: {task.reason}")
        elif task.state in FINISHED or task.id in self._running:
            return
        elif task.state != "blocked" or any(id in self.state.answers for id in task.questions):
            self._queue[task.id] = task

    def _is_fresh(self, task: Task) -> bool:
        """Otherwise it is held, or has given way. One that has written goes on, to see its write through."""
        step = self.state.step_of(task)
        if task.wrote or not (perishables := self.program.perishables[step.name]):
            return True
        remaking: deque[str] = deque()
        if self._remake_expired(step, remaking):
            self._held[task.id] = task
            self._consider(list(remaking))
            return False
        newest = task.read | {name: len(self.flow.steps[name].versions) for name in perishables}
        if self._expiry.admits(task, unchanged=newest == task.read or self._is_valid(task, newest)):
            return True
        self._take_up(task)
        self._consider([step.name])
        return False

    def _start_queued(self) -> None:
        while self._queue and len(self._running) < MAX_PARALLEL_TASKS and not (self.run.halted or self.failed):
            id, task = self._queue.popitem(last=False)
            if task.state not in FINISHED and id not in self._running and self._is_fresh(task):
                self._running[id] = asyncio.create_task(self._perform(task))
                self._running[id].add_done_callback(partial(self._ended, task))
        if self._running:
            self._idle.clear()
        else:
            self._idle.set()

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
        if self._running and self.state.busy:
            asyncio.get_running_loop().call_later(_WIND_DOWN_SECONDS, self._wind_down)
        else:
            self.cancel()
