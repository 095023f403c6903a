"""Artifacts with a `ttl`: when one is made again, and what becomes of a task whose reads have changed."""

import time
from collections import Counter

from agency_agents.core import events as ev
from agency_agents.core.bounds import MAX_ROUNDS
from agency_agents.core.workbench import Task
from agency_agents.definition.check_delegation import writes
from agency_agents.runtime.rounds import Rounds
from agency_agents.runtime.run import Run
from agency_agents.runtime.stage import Stage


class Expiry:
    def __init__(self, run: Run, stage: Stage, rounds: Rounds) -> None:
        self._run, self._flow, self._perishables = run, stage.flow, stage.program.perishables
        self._program, self._rounds = stage.program, rounds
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
        names = self._program.upstream(reader) if self._is_writer(reader) else self._perishables[reader]
        return any(self._flow.steps[name].open for name in names)

    def _is_writer(self, name: str) -> bool:
        """A write must not go out on what is known to be stale, whatever made it so, if its step can run again."""
        flow = self._flow
        may_run_again = flow.revised and name in flow.steps and self._rounds.has_round_left(name)
        return may_run_again and writes(flow.agency, flow.agency.flow[name])

    def admits(self, task: Task) -> bool:
        """Otherwise the task is ended, and its step's next round takes its place."""
        reader, add = task.card.step, self._run.journal.add
        changed = self._rounds.changed_for(task, task.read if self._is_writer(reader) else self._perishables[reader])
        if not (expired := self._expired(reader)) and not changed:
            for name in self._perishables[reader]:
                del self._remade[name]
            return True
        names = ", ".join(expired or changed)
        if expired or not self._rounds.has_round_left(reader):
            cause = f"what it read of '{names}' had expired {MAX_ROUNDS} times over; raise its `ttl`"
            end = ev.TaskMoved(task.id, "failed", cause, "expired")
        else:
            end = ev.TaskMoved(task.id, "skipped", f"what it read of '{names}' has changed", "expired")
        if task.state == "blocked":
            add(ev.TaskMoved(task.id, "ready"))
        add(ev.TaskMoved(task.id, "running"))
        self._run.withdraw(task.id, end.reason)
        add(end)
        return False
