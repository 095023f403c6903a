"""A place in one attempt at a task.

A task is straight-line code that may be run any number of times. Each call, question and decision
has a key that says what it is, such as `draft/revision-1/turn-2`; when the journal already has
an outcome for the key, that outcome is used. So a second pass takes the same path as the first.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agency_agents.core import events as ev
from agency_agents.core.reading import Reading
from agency_agents.core.sources import Source
from agency_agents.core.usage import NOTHING, Usage
from agency_agents.core.workbench import Flow, Task
from agency_agents.definition.agency import Agency, ModelSpec, Role, Step
from agency_agents.definition.expressions import evaluate, orders_null
from agency_agents.runtime.program import Program
from agency_agents.runtime.run import Run, Skipped
from agency_agents.runtime.stage import Stage
from agency_agents.values import plain

ALWAYS = float("inf")


@dataclass(slots=True)
class Hold:
    """A lease, given back when the last of its users lets go."""

    give_back: Callable[[], None]
    users: int = 0

    def let_go(self) -> None:
        self.users -= 1
        if not self.users:
            self.give_back()


@dataclass(slots=True)
class Attempt:
    """What one try at a task has been given, and what it has used."""

    reading: Reading
    role: Role | None
    model: ModelSpec | None
    tools: dict[str, float]
    """What it may call, and until when."""
    outside: bool
    amendments: tuple[str, ...] = ()
    retried: str = ""
    """The code of the failure that a person saw, where they asked for this attempt."""
    sources: dict[str, Source] = field(default_factory=dict)
    """Every source that has reached it."""
    cited: tuple[str, ...] = ()
    """The sources that go on with its output."""
    usage: Usage = NOTHING
    seconds: float = 0
    holds: dict[str, Hold] | None = None
    """By resource, while it keeps its leases from one call to the next."""
    verifying: bool = False
    """It has written, so its calls go on even in a run that is failing."""

    def receive(self, sources: list[Source]) -> None:
        self.sources |= {source.id: source for source in sources}


@dataclass(slots=True)
class Job:
    run: Run
    stage: Stage
    task: Task
    step: Step
    attempt: Attempt
    key: str

    @property
    def flow(self) -> Flow:
        return self.stage.flow

    @property
    def agency(self) -> Agency:
        """The one that its flow belongs to, which may lie within the run's."""
        return self.stage.flow.agency

    @property
    def program(self) -> Program:
        return self.stage.program

    def at(self, name: str) -> "Job":
        return Job(self.run, self.stage, self.task, self.step, self.attempt, f"{self.key}/{name}")

    def move(self, state: ev.TaskState) -> None:
        if self.key not in self.run.state.moves:
            self.run.journal.add(ev.TaskMoved(self.task.id, state, key=self.key))

    def recall(self, kind: str) -> ev.Decided | None:
        return self.run.state.decisions.get(f"{self.key}/{kind}")

    def record(self, kind: str, text: str = "", data: Any = None) -> ev.Decided:
        """Journal a decision, or return the one made here on an earlier pass."""
        if (decision := self.recall(kind)) is None:
            decision = ev.Decided(f"{self.key}/{kind}", self.task.id, kind, text, plain(data))
            self.run.journal.add(decision)
        return decision

    def scope_with(self, output: Any) -> dict[str, Any]:
        """For an expression about the step's own output."""
        return self.attempt.reading.scope | {"output": output, self.step.name: output}

    def calls_for(self, when: str | None, output: Any) -> bool:
        """Whether the `when` of a review or a decider holds for this output. A missing amount is not a small one."""
        if not when:
            return True
        scope = self.scope_with(output)
        return bool(evaluate(when, scope)) or orders_null(when, scope)

    def now(self) -> float:
        return float(self.record("clock", data=time.time()).data)

    def ask(self, kind: str, text: str, choices: tuple[str, ...], key: str = "", **more: Any) -> ev.Answered:
        """Ask a person. `skip` and `abort` mean the same everywhere, and are acted on here.

        Tasks that give the same `key` share the question.
        """
        steps = map(self.run.state.step_of, self.run.state.lineage(self.task))
        deadline = next((step.deadline for step in steps if step.deadline), None)
        if deadline and kind != "outcome":  # whether a write happened has no safe default
            leaving = (deadline.default, "skip", "reject")
            if choice := next((c for c in leaving if c in choices), None):
                more |= {"deadline": time.time() + deadline.after, "default": (choice, deadline.text)}
        answer = self.run.ask(key or f"{self.key}/{kind}", kind, text, choices, task=self.task.id, **more)
        said = f"{answer.by} chose to {answer.choice} it" + (f": {answer.value}" if answer.value else "")
        if answer.choice == "skip":
            raise Skipped(said)
        if answer.choice == "abort":
            raise self.run.halt("failed", "aborted", f"at '{self.task.id}', {said}. {text}")
        return answer
