"""The scheduler: start whatever is ready, until the run ends or only people can move it.

It keeps no progress of its own, so a new process can pick up from any point in the journal.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress

from agency_agents.core import events as ev
from agency_agents.core.answers import read_answer
from agency_agents.core.reading import Reading, start_scope
from agency_agents.core.state import FINISHED, Task
from agency_agents.definition.agency import PERSON, Step
from agency_agents.definition.expressions import ExpressionError, evaluate
from agency_agents.errors import UsageError
from agency_agents.runtime import ledger, steps
from agency_agents.runtime.attempts import perform
from agency_agents.runtime.run import Halted, Run, Waiting

MAX_ROUNDS = 3
"""Times that a step runs, counting those because something that it read has changed."""
MAX_PARALLEL_TASKS = 200


class Scheduler:
    def __init__(self, run: Run) -> None:
        self.run, self.state, self.add = run, run.state, run.journal.add
        self._queue: deque[Task] = deque()
        self._live: dict[str, asyncio.Task[None] | None] = {}
        self._running = 0
        self._idle = asyncio.Event()
        self._crash: BaseException | None = None
        run.journal.on_error = self._give_up

    async def drive(self) -> None:
        """Returns once the run has been released."""
        journal = self.run.journal
        while True:
            left = self.state.budget.time - self.state.worked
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
            journal.add(ev.RunMoved("running"))  # a signal came as the run was being released
            self.take_signals()

    async def _work(self) -> None:
        self._apply_deadlines()
        waiting = {self._root(question.task) for question in self.state.open_questions()}
        if "" not in waiting:  # a question about the whole run holds all of it
            for task in list(self.state.tasks.values()):
                if not task.card.parent and task.id not in waiting:
                    self._take_up(task)
            self._consider(list(self.run.agency.flow))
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
        if len(state.steps) < len(agency.flow) or any(p.open for p in state.steps.values()):
            halted = self.run.halted
            return (
                ev.RunMoved(halted.status, halted.code, halted.reason)
                if halted
                else ev.RunMoved("waiting")
            )
        artifacts = {name: state.artifact(name) for name in agency.flow}
        scope = start_scope(state) | {name: artifact.value for name, artifact in artifacts.items()}
        wanted = agency.output or list(agency.flow)[-1]
        try:
            output = (
                evaluate(wanted, scope)
                if isinstance(wanted, str)
                else {k: evaluate(e, scope) for k, e in wanted.items()}
            )
        except ExpressionError as error:
            return ev.RunMoved("failed", error.code, f"the output {error.cause}")
        missing = output is None or (isinstance(wanted, dict) and None in output.values())
        skips = [
            f"'{name}' was skipped: {a.skipped}"
            for name, a in artifacts.items()
            if a.skipped and missing
        ]
        return ev.RunMoved(
            "succeeded", "skipped" if skips else "", "; ".join(skips[:3]), ev.Payload(output)
        )

    # Steps

    def _consider(self, names: list[str]) -> None:
        """Look at these steps, and then at the readers of each one that ends."""
        pending = deque(names)
        while pending and not (self.run.halted and self.run.halted.status == "failed"):
            step = self.run.agency.flow[pending.popleft()]
            progress = self.state.steps.get(step.name)
            if not (progress and progress.open):
                if self.run.halted or not self._start_step(step):
                    continue
                progress = self.state.steps[step.name]
            if not progress.unfinished:
                self.add(ev.StepEnded(step.name))
                reopenable = step.review.may_reopen if step.review else ()
                for name in (*reopenable, step.name):
                    pending += self.run.program.readers[name]
                pending.append(step.name)

    def _start_step(self, step: Step) -> bool:
        needs, steps = self.run.program.needs[step.name], self.state.steps
        if any(name not in steps or steps[name].open for name in needs.all):
            return False
        read = {name: len(steps[name].versions) for name in needs.all}
        before = steps.get(step.name)
        if before and (before.round.read == read or before.rounds >= MAX_ROUNDS):
            return False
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
                self.add(
                    ev.TaskCreated(
                        id, step.name, to, "", step.goal or step.ask or "", step.acceptance, index
                    )
                )
                self._take_up(self.state.tasks[id])
        return True

    def _still_valid(self, step: Step, read: dict[str, int]) -> dict[int | None, str]:
        """The last round's tasks for which nothing that they used has changed."""

        def used(task: Task, versions: dict[str, int]) -> object:
            reading = Reading(self.state, step, self.run.program.needs[step.name], versions)
            with suppress(ExpressionError, IndexError):
                if task.card.index is not None and step.each:
                    reading.scope["item"] = reading.elements(step.each)[task.card.index]
                return reading.fingerprint()
            return object()

        tasks = (self.state.tasks[id] for id in self.state.steps[step.name].round.tasks)
        return {t.card.index: t.id for t in tasks if used(t, t.read) == used(t, read)}

    # Tasks

    def _take_up(self, task: Task) -> None:
        if task.state == "failed":
            self.run.halt("failed", task.code, f"'{task.id}' failed: {task.reason}")
        elif task.state not in FINISHED and task.id not in self._live:
            self._live[task.id] = None
            self._queue.append(task)

    def _start_queued(self) -> None:
        while self._queue and self._running < MAX_PARALLEL_TASKS and not self.run.halted:
            task = self._queue.popleft()
            self._running += 1
            self._live[task.id] = working = asyncio.create_task(self._perform(task))
            working.add_done_callback(lambda _, id=task.id: self._ended(id))  # type: ignore[misc]
        if self._running:
            self._idle.clear()
        else:
            self._idle.set()

    async def _perform(self, task: Task) -> None:
        try:
            with suppress(Waiting, Halted):
                await perform(
                    self.run, task, steps.work, self.run.agency.flow[task.card.step].on_failure
                )
                self._take_up(task)
                self._consider([task.card.step])
        except Exception as error:
            self._give_up(error)

    def _ended(self, id: str) -> None:
        del self._live[id]
        self._running -= 1
        self._start_queued()

    def _root(self, id: str) -> str:
        while id and (parent := self.state.tasks[id].card.parent):
            id = parent
        return id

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
        if self._idle.is_set() or not self._running or self._crash:
            return  # `drive` is about to release the run, and looks for signals itself
        before = self.state.open_questions()
        self.take_signals(signals)
        self._apply_deadlines()
        for question in before:
            if question.id in self.state.answers:
                step = self.state.tasks[self._root(question.task)].card.step
                waiting = {self._root(other.task) for other in self.state.open_questions()}
                for id in self.state.steps[step].unfinished - waiting:
                    self._take_up(self.state.tasks[id])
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
        for working in self._live.values():
            if working:
                working.cancel()

    def _out_of_time(self) -> None:
        limit = self.state.budget.time
        ledger.out_of_budget(self.run, "time", limit, f"it has worked for {limit:g} seconds", limit)
        self.interrupt("budget", "")

    def _give_up(self, error: BaseException) -> None:
        """The journal cannot be written, or the runtime has a bug. The run stays resumable."""
        self._crash = self._crash or error
        self.interrupt("error", str(error))
