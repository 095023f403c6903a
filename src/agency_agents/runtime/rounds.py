"""When a step is due, and starting a round of it. A step has another round when what it read has changed."""

from collections.abc import Iterable
from contextlib import suppress

from agency_agents.core import events as ev
from agency_agents.core.bounds import MAX_ROUNDS
from agency_agents.core.reading import Reading
from agency_agents.core.workbench import Task
from agency_agents.definition.agency import MEMORY, Step
from agency_agents.definition.expressions import ExpressionError
from agency_agents.runtime.run import Run
from agency_agents.runtime.stage import Stage


class Rounds:
    def __init__(self, run: Run, stage: Stage) -> None:
        self._run, self._state, self._flow, self._program = run, run.state, stage.flow, stage.program

    @property
    def settled(self) -> bool:
        """Whether every step has had its last round."""
        return not any(map(self._unsettled, self._flow.agency.flow))

    def is_due(self, step: Step) -> bool:
        needs, steps = self._program.needs, self._flow.steps
        if not self._unsettled(step.name) or any(map(self._unsettled, needs[step.name].all)):
            return False
        if not self._flow.revised:
            return True
        upstream = self._program.upstream(step.name)
        if any(map(self._unsettled, upstream)):
            return False
        # A stale step runs again once, after the review that may yet reopen more.
        reviews = (self._flow.agency.flow[name].review for name, p in steps.items() if p.open)
        return step.name not in steps or not any(upstream.intersection(r.may_reopen) for r in reviews if r)

    def start(self, step: Step, afresh: bool = False) -> list[Task]:
        """Returns the new tasks. Unless `afresh`, one of the last round whose inputs did not change is kept."""
        flow, tasks, add = self._flow, self._state.tasks, self._run.journal.add
        read, before = self._latest(step), flow.steps.get(step.name)
        indexes = self._indexes(step, read)
        earlier = (tasks[id] for id in before.round.tasks) if before and not afresh else ()
        kept = {task.card.index: task.id for task in earlier if task.code != "expired" and self._is_valid(task, read)}
        name = (f"{flow.id}/" if flow.id else "") + step.name + (f"@{before.rounds + 1}" if before else "")
        ids = {index: kept.get(index) or name + ("" if index is None else f"[{index}]") for index in indexes}
        add(ev.StepStarted(step.name, tuple(ids.values()), read, indexes != [None], flow.id))
        new = {index: id for index, id in ids.items() if id not in tasks}
        goal = step.goal or step.ask or ""
        for index, id in new.items():
            add(ev.TaskCreated(id, step.name, step.by, "", goal, step.acceptance, index, flow.id))
        return [tasks[id] for id in new.values()]

    def has_round_left(self, name: str) -> bool:
        """Each change of memory allows a round more, or a stale value would be saved over another run's."""
        steps = self._flow.steps
        return steps[name].rounds < MAX_ROUNDS + (len(steps[MEMORY].versions) - 1 if MEMORY in steps else 0)

    def changed_for(self, task: Task, names: Iterable[str]) -> list[str]:
        """Those of these steps that have a newer version, if that changes what the task used."""
        review, newer = self._state.step_of(task).review, {}
        for name in names:
            old, new = self._flow.artifact(name, task.read[name]), self._flow.artifact(name)
            by_its_reviewer = review and name in review.may_reopen and new.adds_to(old)
            if new is not old and not by_its_reviewer:
                newer[name] = new.version
        return [] if not newer or self._is_valid(task, task.read | newer) else list(newer)

    def _is_valid(self, task: Task, read: dict[str, int]) -> bool:
        """Whether nothing that it used differs in these versions."""

        def used(versions: dict[str, int]) -> object:
            reading = self._reading(self._state.step_of(task), versions)
            with suppress(ExpressionError, IndexError):
                if task.card.index is not None:
                    reading.focus(task.card.index)
                return reading.fingerprint()
            return object()

        return used(task.read) == used(read)

    def _unsettled(self, name: str) -> bool:
        """Whether a step has yet to end, or must run again since what it read has changed."""
        steps = self._flow.steps
        if (progress := steps.get(name)) is None or progress.open:
            return True
        if not self._flow.revised:
            return False
        return self.has_round_left(name) and any(len(steps[n].versions) != v for n, v in progress.round.read.items())

    def _latest(self, step: Step) -> dict[str, int]:
        steps = self._flow.steps
        recalls = (MEMORY,) if MEMORY in steps and step.name in self._program.recalls else ()
        return {name: len(steps[name].versions) for name in (*self._program.needs[step.name].all, *recalls)}

    def _indexes(self, step: Step, read: dict[str, int]) -> list[int | None]:
        """One for each task. Where `each` gives no list, a single task is skipped or fails with the reason."""
        if step.each and not (reading := self._reading(step, read)).skipped:
            with suppress(ExpressionError):
                return list(range(len(reading.elements(step.each))))
        return [None]

    def _reading(self, step: Step, versions: dict[str, int]) -> Reading:
        return Reading(self._state, self._flow, step, self._program.needs[step.name], versions)
