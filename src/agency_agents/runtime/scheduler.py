"""The scheduler: start whatever is ready, until the run ends or only people can move it.

It keeps no progress of its own, so a new process can pick up from any point in the journal.
"""

import asyncio
import time
from collections import OrderedDict, deque
from contextlib import suppress
from functools import partial

from agency_agents.core import events as ev
from agency_agents.core.answers import read_answer
from agency_agents.core.bounds import MAX_ROUNDS
from agency_agents.core.reading import Reading, start_scope
from agency_agents.core.state import FINISHED, Task
from agency_agents.definition.agency import PERSON, Step
from agency_agents.definition.expressions import ExpressionError, evaluate
from agency_agents.errors import UsageError
from agency_agents.runtime import ledger, steps
from agency_agents.runtime.attempts import perform
from agency_agents.runtime.run import Halted, Run, Waiting

MAX_PARALLEL_TASKS = 200
_WIND_DOWN_SECONDS = 0.05


class Scheduler:
    def __init__(self, run: Run) -> None:
        self.run, self.state, self.add = run, run.state, run.journal.add
        self._queue: OrderedDict[str, Task] = OrderedDict()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._idle = asyncio.Event()
        self._crash: BaseException | None = None
        self._winding_down = False
        run.journal.on_error = self._give_up

    async def drive(self) -> None:
        """Returns once the run has been released."""
        while True:
            if (left := self.state.budget.time - self.state.worked) <= 0:
                self._out_of_time()
            timer = asyncio.get_running_loop().call_later(left, self._out_of_time)
            try:
                await self._work()
            except asyncio.CancelledError:
                self.interrupt("interrupted", "it was interrupted")
                await self._idle.wait()
                await self._release()
                raise
            finally:
                timer.cancel()
            if await self._release():
                return
            self.add(ev.RunMoved("running"))  # a signal came as the run was being released
            self.take_signals()

    async def _work(self) -> None:
        self._apply_deadlines()
        # A question about the whole run holds all of it.
        if all(question.task for question in self.state.open_questions()):
            self._take_up_all()
            self._consider(self.run.program.order)
        self._start_queued()
        await self._idle.wait()
        if self._crash:
            raise self._crash

    async def _release(self) -> bool:
        tail = self.run.journal.tail
        self.add(self._ending())
        tail.release = True
        await self.run.journal.commit()
        return tail.release

    def _ending(self) -> ev.RunMoved:
        agency, state = self.run.agency, self.state
        if any(map(self._unsettled, agency.flow)):
            halted = self.run.halted
            return ev.RunMoved(halted.status, halted.code, halted.reason) if halted else ev.RunMoved("waiting")
        artifacts = {name: state.artifact(name) for name in agency.flow}
        scope = start_scope(state) | {name: artifact.value for name, artifact in artifacts.items()}
        wanted = agency.output or list(agency.flow)[-1]
        try:
            if isinstance(wanted, str):
                output = evaluate(wanted, scope)
            else:
                output = {name: evaluate(expression, scope) for name, expression in wanted.items()}
        except ExpressionError as error:
            return ev.RunMoved("failed", error.code, f"the output {error.cause}")
        missing = output is None or (isinstance(wanted, dict) and None in output.values())
        skips = [f"'{name}' was skipped: {a.skipped}" for name, a in artifacts.items() if a.skipped and missing]
        return ev.RunMoved("succeeded", "skipped" if skips else "", "; ".join(skips[:3]), ev.Payload(output))

    # Steps

    def _consider(self, names: list[str]) -> None:
        """Look at these steps, and then at whatever could be waiting for each one that ends."""
        pending, program = deque(names), self.run.program
        while pending and not (self.run.halted and self.run.halted.status == "failed"):
            step = self.run.agency.flow[pending.popleft()]
            progress = self.state.steps.get(step.name)
            if not (progress and progress.open):
                if self.run.halted or not self._is_due(step):
                    continue
                self._start_step(step)
            if not self.state.steps[step.name].unfinished:
                self.add(ev.StepEnded(step.name))
                if self.state.revised:
                    pending = deque(program.order)
                else:
                    pending += program.readers[step.name]

    def _unsettled(self, name: str) -> bool:
        """Whether a step has yet to end, or must run again since what it read has changed."""
        steps = self.state.steps
        if (progress := steps.get(name)) is None or progress.open:
            return True
        read = progress.round.read.items() if self.state.revised else ()
        return progress.rounds < MAX_ROUNDS and any(len(steps[n].versions) != v for n, v in read)

    def _is_due(self, step: Step) -> bool:
        needs, steps = self.run.program.needs, self.state.steps
        if not self._unsettled(step.name) or any(map(self._unsettled, needs[step.name].all)):
            return False
        if not self.state.revised:
            return True
        upstream = self.run.program.upstream(step.name)
        if any(map(self._unsettled, upstream)):
            return False
        # A stale step runs again once, after the review that may yet reopen more.
        reviews = (self.run.agency.flow[name].review for name, p in steps.items() if p.open)
        return step.name not in steps or not any(upstream.intersection(r.may_reopen) for r in reviews if r)

    def _start_step(self, step: Step) -> None:
        needs, before = self.run.program.needs[step.name], self.state.steps.get(step.name)
        read = {name: len(self.state.steps[name].versions) for name in needs.all}
        reading = Reading(self.state, step, needs, read)
        indexes: list[int | None] = [None]
        with suppress(ExpressionError):  # a single task then fails with the reason
            if step.each and not reading.skipped:
                indexes = list(range(len(reading.elements(step.each))))
        kept = self._still_valid(step, read) if before else {}
        suffix = f"@{before.rounds + 1}" if before else ""
        ids = [kept.get(i) or step.name + suffix + ("" if i is None else f"[{i}]") for i in indexes]
        self.add(ev.StepStarted(step.name, tuple(ids), read, indexes != [None]))
        for id, index in zip(ids, indexes, strict=True):
            if id not in self.state.tasks:
                to = step.role or step.tool or PERSON
                self.add(ev.TaskCreated(id, step.name, to, "", step.goal or step.ask or "", step.acceptance, index))
                self._take_up(self.state.tasks[id])

    def _still_valid(self, step: Step, read: dict[str, int]) -> dict[int | None, str]:
        """The last round's tasks for which nothing that they used has changed."""

        def used(task: Task, versions: dict[str, int]) -> object:
            reading = Reading(self.state, step, self.run.program.needs[step.name], versions)
            with suppress(ExpressionError, IndexError):
                if task.card.index is not None:
                    reading.focus(task.card.index)
                return reading.fingerprint()
            return object()

        tasks = (self.state.tasks[id] for id in self.state.steps[step.name].round.tasks)
        return {t.card.index: t.id for t in tasks if used(t, t.read) == used(t, read)}

    # Tasks

    def _take_up_all(self) -> None:
        for task in self.state.tasks.values():
            if not task.card.parent:
                self._take_up(task)

    def _take_up(self, task: Task) -> None:
        if task.state == "failed":
            self.run.halt("failed", task.code, f"'{task.id}' failed: {task.reason}")
        elif task.state in FINISHED or task.id in self._running:
            return
        elif task.state != "blocked" or task.question in self.state.answers:
            self._queue[task.id] = task

    def _start_queued(self) -> None:
        while self._queue and len(self._running) < MAX_PARALLEL_TASKS and not self.run.halted:
            id, task = self._queue.popitem(last=False)
            self._running[id] = asyncio.create_task(self._perform(task))
            self._running[id].add_done_callback(partial(self._ended, task))
        if self._running:
            self._idle.clear()
        else:
            self._idle.set()

    async def _perform(self, task: Task) -> None:
        on_failure = self.run.agency.flow[task.card.step].on_failure
        try:
            with suppress(Waiting, Halted):
                await perform(self.run, task, steps.work, on_failure)
                self._take_up(task)
                self._consider([task.card.step])
        except Exception as error:
            self._give_up(error)

    def _ended(self, task: Task, _: object) -> None:
        del self._running[task.id]
        if task.state == "blocked":
            self._take_up(task)  # its answer may have come while it was still running
        if self.run.halted and not self._winding_down:
            self._wind_down()
        self._start_queued()

    def _wind_down(self) -> None:
        """Calls under way are paid for, so they finish. Waits for a retry or a turn do not."""
        self._winding_down = True
        if self._running and self.state.busy:
            asyncio.get_running_loop().call_later(_WIND_DOWN_SECONDS, self._wind_down)
        else:
            self._cancel()

    def _cancel(self) -> None:
        for working in self._running.values():
            working.cancel()

    # From outside

    def take_signals(self, signals: list[tuple[str, str, ev.AnyEvent]] | None = None) -> None:
        tail = self.run.journal.tail
        for id, run, event in self.run.store.signals() if signals is None else signals:
            if run != self.state.id or id in tail.signals:
                continue
            tail.signals.append(id)
            if isinstance(event, ev.RunMoved):
                self.add(ev.Decided(f"stop/{id}", "", "stop", event.reason))
                self.interrupt(event.code, event.reason)
            else:
                self.add(event)

    def poll(self, signals: list[tuple[str, str, ev.AnyEvent]]) -> None:
        """While tasks are running: take in what others have sent, and wake whoever it is for."""
        if not self._running or self._crash:
            return  # `drive` is about to release the run, and looks for signals itself
        answered = len(self.state.answers)
        self.take_signals(signals)
        self._apply_deadlines()
        if len(self.state.answers) > answered:
            self._take_up_all()
            self._start_queued()

    def _apply_deadlines(self) -> None:
        for question in self.state.open_questions():
            if question.deadline and question.default and question.deadline <= time.time():
                try:
                    self.add(read_answer(question, *question.default, by="the deadline"))
                except UsageError:  # the default text does not fit this question
                    self.add(ev.Answered(question.id, "skip", by="the deadline"))

    def interrupt(self, code: str, reason: str) -> None:
        """Stop now, without waiting for the calls under way."""
        self.run.halt("stopped", code, f"{reason}. Continue: agency resume {self.state.id}")
        self._cancel()

    def _out_of_time(self) -> None:
        limit = self.state.budget.time
        ledger.out_of_budget(self.run, "time", f"time budget of {limit:,.10g}s is spent", limit)
        self._cancel()

    def _give_up(self, error: BaseException) -> None:
        """The journal cannot be written, or the runtime has a bug. The run stays resumable."""
        self._crash = self._crash or error
        self.interrupt("error", str(error))
