"""Artifacts with a `ttl`: when one is made again, and what becomes of a task that read the old one."""

import time
from collections import Counter

from agency_agents.core import events as ev
from agency_agents.core.bounds import MAX_ROUNDS
from agency_agents.core.workbench import Task
from agency_agents.runtime.run import Run
from agency_agents.runtime.stage import Stage


class Expiry:
    def __init__(self, run: Run, stage: Stage) -> None:
        self._run, self._flow, self._perishables = run, stage.flow, stage.program.perishables
        self._remade: Counter[str] = Counter()
        """By step: times that it was made again since a task last found it fresh."""

    def _expired(self, reader: str) -> list[str]:
        made = ((name, self._flow.artifact(name), ttl) for name, ttl in self._perishables[reader].items())
        return [name for name, artifact, ttl in made if not artifact.skipped and time.time() - artifact.at > ttl]

    def to_remake(self, reader: str) -> list[str]:
        """The steps that must be started again before this one reads them."""
        steps = self._flow.steps
        names = [name for name in self._expired(reader) if self._remade[name] < MAX_ROUNDS and not steps[name].open]
        self._remade.update(names)
        return names

    def holds(self, reader: str) -> bool:
        """Whether something that this step reads is being made again."""
        return any(self._flow.steps[name].open for name in self._perishables[reader])

    def admits(self, task: Task, unchanged: bool) -> bool:
        """Otherwise the task is ended, and its step's next round takes its place."""
        reader, add = task.card.step, self._run.journal.add
        if not (expired := self._expired(reader)) and unchanged:
            for name in self._perishables[reader]:
                del self._remade[name]
            return True
        cause = f"what it read of '{', '.join(expired or self._perishables[reader])}' had expired"
        if task.state == "blocked":
            add(ev.TaskMoved(task.id, "ready"))
        add(ev.TaskMoved(task.id, "running"))
        self._run.withdraw(task.id, cause)
        if expired or self._flow.steps[reader].rounds >= MAX_ROUNDS:
            add(ev.TaskMoved(task.id, "failed", f"{cause} {MAX_ROUNDS} times over; raise its `ttl`", "expired"))
        else:
            add(ev.TaskMoved(task.id, "skipped", f"{cause}, and has changed", "expired"))
        return False
