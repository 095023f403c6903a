"""What the fold of a journal is made of: flows, their steps and tasks, artifacts and calls."""

from dataclasses import dataclass, field
from typing import Any

from agency_agents.core import events as ev
from agency_agents.core.forks import Made
from agency_agents.core.usage import NOTHING, Usage
from agency_agents.definition.agency import Agency
from agency_agents.values import all_text

FINISHED = frozenset({"done", "skipped", "failed"})
_LOST = ev.Fault("lost", "the run was interrupted during it", unknown=True)


@dataclass(slots=True)
class Task:
    card: ev.TaskCreated
    read: dict[str, int]
    calls: "dict[str, Call]"
    """By key. A step's task shares this with every task that works on its behalf."""
    state: ev.TaskState = "created"
    reason: str = ""
    code: str = ""
    """What kind of failure the reason is."""
    questions: tuple[str, ...] = ()
    """What it waits for, while blocked. Any one answer lets it move."""
    wrote: bool = False
    output: Any = None
    sources: tuple[str, ...] = ()
    outside: bool = False
    usage: Usage = NOTHING
    started: float | None = None
    ended: float | None = None
    worked: float = 0
    """Seconds at work, up to its last move. Waits for a person and stops do not count."""
    moved: float = 0
    """The run's `worked` at that move."""
    reused: Made | None = None
    calls_below: "dict[str, Call]" = field(default_factory=dict)
    """By key: those of its flows, at any depth."""

    @property
    def id(self) -> str:
        return self.card.task

    @property
    def first_write(self) -> dict[str, Any] | None:
        if sent := next((call.started for call in self.calls.values() if call.started.operation), None):
            return {"id": sent.operation, "arguments": sent.input.value, "shadowed": sent.instead == "shadow"}
        return self.reused.write if self.reused else None


@dataclass(slots=True, frozen=True)
class Artifact:
    version: int
    value: Any
    tasks: tuple[Task, ...] = ()
    each: bool = False
    at: float = 0
    skipped: str | None = None
    """The reason, where the whole step was skipped."""
    sources: tuple[str, ...] = ()
    outside: bool = False
    index: dict[str, list[str]] = field(default_factory=dict)
    """A cache, where it has many sources: their ids, by address and by sentence."""
    digests: dict[str, str] = field(default_factory=dict)
    """A cache: by a path into it."""

    def adds_to(self, old: "Artifact") -> bool:
        """Whether it is an older version with only reopened tasks added."""
        added = self.tasks[len(old.tasks) :]
        return bool(added) and self.tasks[: len(old.tasks)] == old.tasks and all(task.card.parent for task in added)


@dataclass(slots=True)
class Progress:
    """How far a step has got."""

    round: ev.StepStarted
    rounds: int = 0
    open: bool = True
    unfinished: int = 0
    """How many of the round's tasks are."""
    versions: list[Artifact] = field(default_factory=list)
    lists: dict[tuple[int, ...], list[Any]] = field(default_factory=dict)
    """A cache: what its `each` came to, by the versions read."""


@dataclass(slots=True)
class Call:
    started: ev.CallStarted
    ended: ev.CallEnded | None = None
    in_flight: bool = True
    sources: tuple[str, ...] = ()
    _text: str | None = None

    @property
    def text(self) -> str:
        """The words of its result, once it has one."""
        if self._text is None:
            self._text = all_text(self.result)
        return self._text

    @property
    def notes_seen(self) -> int:
        return self.started.notes

    @property
    def fault(self) -> ev.Fault | None:
        return self.ended.fault if self.ended else _LOST

    @property
    def result(self) -> Any:
        return self.ended.result.value if self.ended and self.ended.result else None

    @property
    def usage(self) -> Usage:
        return self.ended.usage if self.ended else self.started.reserved

    @property
    def seconds(self) -> float:
        return self.ended.at - self.started.at if self.ended else 0


@dataclass(slots=True, eq=False)
class Flow:
    """Steps that read one another: the run's own, or the plan, panel or agency within one task."""

    agency: Agency
    given: dict[str, Artifact]
    """What its steps can read besides one another: `input`, `run`, and what was handed down."""
    start: ev.FlowStarted | None = None
    """None for the run's own."""
    steps: dict[str, Progress] = field(default_factory=dict)
    revised: bool = False
    """Whether any step has a second version, so that its readers may be stale."""

    @property
    def id(self) -> str:
        return self.start.flow if self.start else ""

    @property
    def kind(self) -> str:
        return self.start.kind if self.start else "agency"

    @property
    def scope(self) -> dict[str, Any]:
        return {name: artifact.value for name, artifact in self.given.items()}

    def artifact(self, step: str, version: int | None = None) -> Artifact:
        return self.steps[step].versions[-1 if version is None else version - 1]
