"""A run's state: the fold of its journal, and nothing else."""

from collections.abc import Iterable
from typing import Any

import msgspec

from agency_agents.core import events as ev
from agency_agents.core.forks import Fork, Made
from agency_agents.core.sources import Source, sources_in
from agency_agents.core.usage import NOTHING, Usage
from agency_agents.core.workbench import FINISHED, Artifact, Call, Flow, Progress, Task
from agency_agents.definition.agency import MEMORY, Agency, Step

AT_WORK = frozenset({"running", "reviewing", "revising"})
NEXT: dict[str, frozenset[str]] = {
    "created": frozenset({"running"}),
    "ready": frozenset({"running"}),
    **dict.fromkeys(AT_WORK, AT_WORK | {"blocked"} | FINISHED),
    "blocked": frozenset({"ready"}),
    **dict.fromkeys(FINISHED, frozenset()),
}


class RunState:
    def __init__(self, id: str, start: ev.RunStarted) -> None:
        self.id, self.start = id, start
        agency = start.agency.value
        self.agency = agency if isinstance(agency, Agency) else msgspec.convert(agency, Agency)
        self.input: dict[str, Any] = start.input.value
        self.budget = self.agency.budget
        self.move = ev.RunMoved("running", at=start.at)
        given = {
            "input": Artifact(1, self.input, outside=start.outside),
            "run": Artifact(1, {"id": id, "date": start.date}),
        }
        self.top = Flow(self.agency, given)
        self.flows = {"": self.top}
        self.steps = self.top.steps
        self.recalled: ev.Recalled | None = None
        self.tasks: dict[str, Task] = {}
        self.calls: dict[str, Call] = {}
        self.lost: list[Call] = []
        """Calls that were interrupted, and made again under the same key."""
        self.decisions: dict[str, ev.Decided] = {}
        self.moves: set[str] = set()
        self.questions: dict[str, ev.Question] = {}
        self.answers: dict[str, ev.Answered] = {}
        self.notes: list[ev.NoteAdded] = []
        self.marks: list[ev.Marked] = []
        self.fork = msgspec.convert(start.fork.value, Fork) if start.fork else None
        self.sources = {fields["id"]: Source(**fields) for fields in self.fork.sources} if self.fork else {}
        self.cache: dict[str, str] = {}
        """By request hash: the key of a read whose result is still good."""
        self.epoch = 0
        """How often that cache has been cleared."""
        self.writes: dict[str, list[str]] = {}
        """By request hash: the key of each time that it was tried."""
        self.spent = self.reserved = NOTHING
        self.worked = 0.0
        """Seconds, up to the last event."""
        self.last_at = start.at
        self._reading: set[str] = set()

    @classmethod
    def fold(cls, id: str, events: Iterable[ev.AnyEvent]) -> "RunState":
        start, *rest = events
        assert isinstance(start, ev.RunStarted)
        state = cls(id, start)
        for event in rest:
            state.apply(event)
        return state

    @property
    def status(self) -> ev.Status:
        return self.move.status

    @property
    def busy(self) -> bool:
        """Whether a call is in flight."""
        return bool(self.reserved.model_calls or self.reserved.tool_calls)

    def flow_of(self, task: Task) -> Flow:
        return self.flows[task.card.flow]

    def step_of(self, task: Task) -> Step:
        return self.flow_of(task).agency.flow[task.card.step]

    def above(self, task: Task) -> Task | None:
        """The task on whose behalf it works, or whose flow it is in."""
        start = self.flow_of(task).start
        return self.tasks.get(task.card.parent or (start.task if start else ""))

    def lineage(self, task: Task) -> list[Task]:
        """It, and each task above it in turn."""
        return [task, *self.lineage(above)] if (above := self.above(task)) else [task]

    def unverified(self) -> list[Task]:
        """Those that have begun a write, and have yet to end its `verify`."""

        def in_the_middle(task: Task) -> bool:  # any other question comes after the verdict
            kinds = {self.questions[id].kind for id in task.questions}
            return task.state == "running" or not kinds.isdisjoint(("outcome", "repeat"))

        return [
            task for task in self.tasks.values() if task.wrote and self.step_of(task).verify and in_the_middle(task)
        ]

    def open_questions(self) -> list[ev.Question]:
        if self.status in ev.ENDED:
            return []
        return [question for id, question in self.questions.items() if id not in self.answers]

    def open_to_notes(self) -> list[str]:
        """The steps and tasks of roles that have yet to finish."""
        if self.status in ev.ENDED:
            return []
        roles = (name for name, step in self.agency.flow.items() if step.role)
        steps = (name for name in roles if name not in self.steps or self.steps[name].open)
        unfinished = (task for task in self.tasks.values() if task.state not in FINISHED)
        tasks = (task.id for task in unfinished if task.card.to == self.step_of(task).role)  # not its reviewer's
        return list(dict.fromkeys((*steps, *tasks)))

    def apply(self, event: ev.AnyEvent) -> None:
        resumed = isinstance(event, ev.RunMoved) and event.status == "running"
        if self.status == "running" and not resumed:
            self.worked += max(event.at - self.last_at, 0)
        self.last_at = event.at
        _APPLY[type(event)](self, event)

    def _run_moved(self, event: ev.RunMoved) -> None:
        self.move = event
        for call in self.calls.values():
            if call.in_flight:  # lost in a crash or a stop: it stays charged
                self._settle(call, call.started.reserved)

    def _budget_changed(self, event: ev.BudgetChanged) -> None:
        self.budget = event.budget

    def _flow_started(self, event: ev.FlowStarted) -> None:
        task = self.tasks[event.task]
        outer, step = self.flow_of(task), self.step_of(task)
        handed = {
            name: Artifact(1, value, at=event.at, sources=event.sources, outside=event.outside)
            for name, value in event.given.value.items()
        }
        if event.steps:
            steps = msgspec.convert(msgspec.to_builtins(event.steps.value), dict[str, Step])
            agency = msgspec.structs.replace(outer.agency, flow=steps, output=None)
        else:
            agency = outer.agency.agencies[str(step.agency)]
        self.flows[event.flow] = Flow(agency, {name: outer.given[name] for name in ("input", "run")} | handed, event)

    def _recalled(self, event: ev.Recalled) -> None:
        """Memory is read as a step is, so a new version makes its readers stale."""
        self.recalled = event
        sources = (Source(**fields) for fields in event.sources.value)
        ids = tuple(self.sources.setdefault(source.id, source).id for source in sources)
        versions = self.steps.setdefault(MEMORY, Progress(ev.StepStarted(MEMORY, ()), open=False)).versions
        self.top.revised |= bool(versions)
        versions.append(
            Artifact(len(versions) + 1, event.values.value, at=event.at, sources=ids, outside=event.outside)
        )

    def _step_started(self, event: ev.StepStarted) -> None:
        flow = self.flows[event.flow]
        progress = flow.steps.setdefault(event.step, Progress(event))
        progress.round, progress.open = event, True
        progress.rounds += 1
        progress.unfinished = sum(id not in self.tasks for id in event.tasks)
        if progress.rounds > 1:
            flow.revised = True
            self._clear_cache()

    def _step_ended(self, event: ev.StepEnded) -> None:
        flow = self.flows[event.flow]
        progress = flow.steps[event.step]
        if event.added:
            last = progress.versions[-1]
            tasks, each = (*last.tasks, self.tasks[event.added]), last.each
        else:
            tasks, each = tuple(self.tasks[id] for id in progress.round.tasks), progress.round.each
            progress.open = False
        value = [task.output for task in tasks] if each else tasks[-1].output
        skipped = tasks[-1].reason if not each and tasks[-1].state == "skipped" else None
        sources = tuple(dict.fromkeys(id for task in tasks for id in task.sources))
        outside = any(task.outside for task in tasks)
        version = len(progress.versions) + 1
        flow.revised |= version > 1
        # It is as old as its oldest part, and reuse makes nothing fresh.
        made = min([event.at, *(task.reused.at if task.reused else task.ended or event.at for task in tasks)])
        progress.versions.append(Artifact(version, value, tasks, each, made, skipped, sources, outside))

    def _task_created(self, event: ev.TaskCreated) -> None:
        calls = self.tasks[event.parent].calls if event.parent else {}
        self.tasks[event.task] = Task(event, self.flows[event.flow].steps[event.step].round.read, calls)

    def _task_moved(self, event: ev.TaskMoved) -> None:
        task = self.tasks[event.task]
        if event.state not in NEXT[task.state]:
            raise ValueError(f"task '{task.id}' cannot go from {task.state} to {event.state}")
        if task.state in AT_WORK:
            task.worked += self.worked - task.moved
        task.moved = self.worked
        task.state, task.reason, task.started = event.state, event.reason, task.started or event.at
        task.questions = (event.question, *event.also) if event.question else ()
        if event.key:
            self.moves.add(event.key)
        if event.state in FINISHED:
            task.output = event.output.value if event.output else None
            task.sources, task.outside, task.ended = event.sources, event.outside, event.at
            task.read, task.code = task.read | event.read, event.code
            if not task.card.parent:
                self.flow_of(task).steps[task.card.step].unfinished -= 1

    def _call_started(self, event: ev.CallStarted) -> None:
        if event.key in self.calls:
            self.lost.append(self.calls[event.key])
        caller = self.tasks[event.task]
        self.calls[event.key] = caller.calls[event.key] = call = Call(event)
        for task in self.lineage(caller)[1:] if caller.card.flow else ():
            task.calls_below[event.key] = call
        self.reserved += event.reserved
        if event.kind == "read":
            self._reading.add(event.key)
        elif event.kind in ("write", "idempotent"):
            self.writes.setdefault(event.hash, []).append(event.key)
            for task in self.lineage(caller):  # making a task again makes its flow again
                task.wrote = True
            self._clear_cache()

    def _call_ended(self, event: ev.CallEnded) -> None:
        call = self.calls[event.key]
        call.ended, started = event, call.started
        self._settle(call, event.usage)
        if started.kind == "model":
            return
        if started.kind != "read":
            self._clear_cache()
        elif not event.fault and event.key in self._reading:
            self.cache.setdefault(started.hash, event.key)
        tools = self.flow_of(self.tasks[started.task]).agency.tools
        if not event.fault and tools[started.target].cite and started.instead != "shadow":
            found = sources_in(call.result, started.target, started.input.value, event.at)
            call.sources = tuple(self.sources.setdefault(s.id, s).id for s in found)

    def _settle(self, call: Call, usage: Usage) -> None:
        if call.in_flight:
            self.reserved -= call.started.reserved
            self.spent += usage
            self.tasks[call.started.task].usage += usage
        call.in_flight = False

    def _clear_cache(self) -> None:
        self.epoch += 1
        self.cache.clear()
        self._reading.clear()  # a read already under way may have seen the old world

    def _asked(self, event: ev.Asked) -> None:
        question = msgspec.convert(msgspec.to_builtins(event.question.value), ev.Question)
        self.questions[question.id] = question

    def _answered(self, event: ev.Answered) -> None:
        self.answers.setdefault(event.question, event)

    def _note_added(self, event: ev.NoteAdded) -> None:
        self.notes.append(event)

    def _decided(self, event: ev.Decided) -> None:
        self.decisions[event.key] = event
        if event.kind == "reused":
            self.tasks[event.task].reused = msgspec.convert(event.data, Made)
        if event.kind in ("reopen", "repeat", "retry"):
            self._clear_cache()


_APPLY: dict[type, Any] = {
    ev.RunMoved: RunState._run_moved,
    ev.BudgetChanged: RunState._budget_changed,
    ev.FlowStarted: RunState._flow_started,
    ev.Recalled: RunState._recalled,
    ev.Marked: lambda state, event: state.marks.append(event),
    ev.Remembered: lambda state, event: None,
    ev.StepStarted: RunState._step_started,
    ev.StepEnded: RunState._step_ended,
    ev.TaskCreated: RunState._task_created,
    ev.TaskMoved: RunState._task_moved,
    ev.CallStarted: RunState._call_started,
    ev.CallEnded: RunState._call_ended,
    ev.Asked: RunState._asked,
    ev.Answered: RunState._answered,
    ev.NoteAdded: RunState._note_added,
    ev.Decided: RunState._decided,
}
