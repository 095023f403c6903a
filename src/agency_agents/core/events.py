"""The journal's events. They are the store's format: add fields with defaults, migrate the rest."""

from typing import Any, Literal

from msgspec import Struct

from agency_agents.core.usage import NOTHING, Usage
from agency_agents.definition.agency import Budget
from agency_agents.values import Schema

Status = Literal["running", "waiting", "succeeded", "failed", "stopped"]
ENDED = ("succeeded", "failed")
"""A run with any other status can go on."""
TaskState = Literal["created", "ready", "running", "reviewing", "revising", "blocked", "done", "skipped", "failed"]


class Payload:
    """A value that may be large. The store keeps it once, under its hash.

    Read back from the store it is plain JSON, even if it was written as a Struct.
    """

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Question(Struct, frozen=True, omit_defaults=True):
    id: str
    run: str
    kind: str
    text: str
    choices: tuple[str, ...]
    """The first is the one that a single keystroke takes."""
    task: str = ""
    takes: dict[str, Schema] = {}
    """The choices that take a value, and what it must fit."""
    needs_value: tuple[str, ...] = ()
    proposal: Any = None
    """What is decided on. A value given with a choice may change just some places in it."""
    deadline: float | None = None
    default: tuple[str, str] | None = None
    """The choice and text that count once the deadline has passed."""
    tool: str = ""
    """The one that an approval or a grant is for."""


class Fault(Struct, frozen=True, omit_defaults=True):
    """A CallError, recorded."""

    code: str
    cause: str
    transient: bool = False
    unknown: bool = False
    unsent: bool = False
    retry_after: float = 0


class Event(Struct, tag=True, omit_defaults=True, kw_only=True):
    at: float = 0
    """Unix time, set by the journal."""


class RunStarted(Event):
    agency: Payload
    input: Payload
    date: str
    twin: int | None = None
    """The twins' seed, in a run on twins."""
    shadow: bool = False
    pause_before: tuple[str, ...] = ()
    by: str = ""
    """Who or what started it, where that is not the user of the machine."""
    outside: bool = False
    """Its input is outside text."""
    origin: str = ""
    """The run that it is a fork of."""
    fork: Payload | None = None
    """What it takes from there: a `Fork`."""
    typed: bool = False
    """The user of this machine wrote its input, so an address in it may be a private one."""


BY_SCHEDULE = "the schedule"
UNMET = ("failed", "escalated")
"""As the `outcome` of its output, either is the code of a run that reached its end but not its aim."""


def outcome_of(status: str, code: str) -> str:
    return code if status == "succeeded" and code in UNMET else status


class RunMoved(Event):
    status: Status
    code: str = ""
    reason: str = ""
    output: Payload | None = None


class BudgetChanged(Event):
    budget: Budget


class FlowStarted(Event):
    """A flow within a task. Its id begins the ids of its own tasks."""

    flow: str
    task: str
    kind: Literal["plan", "panel", "agency"]
    steps: Payload | None
    """None for an agency, whose steps are in the run's definition."""
    given: Payload
    """By name, the values that its steps can read."""
    sources: tuple[str, ...] = ()
    outside: bool = False


class Recalled(Event):
    """Project memory, as the run reads it from here on."""

    versions: dict[str, int]
    values: Payload
    sources: Payload
    outside: bool = False


class Remembered(Event):
    """It is saved in the commit that journals it."""

    agency: str
    key: str
    step: str
    value: Payload
    sources: Payload
    outside: bool = False


class StepStarted(Event):
    """One round of a step. A task that is still valid from an earlier round is listed again."""

    step: str
    tasks: tuple[str, ...]
    read: dict[str, int] = {}
    """The version of each artifact that it depends on."""
    each: bool = False
    flow: str = ""


class StepEnded(Event):
    """A new version of the step's artifact, made of its tasks' outputs."""

    step: str
    added: str = ""
    """The task that a reviewer's reopening added to the last version."""
    flow: str = ""


class TaskCreated(Event):
    task: str
    step: str
    to: str
    parent: str = ""
    goal: str = ""
    acceptance: tuple[str, ...] = ()
    index: int | None = None
    flow: str = ""


class TaskMoved(Event):
    task: str
    state: TaskState
    reason: str = ""
    code: str = ""
    key: str = ""
    """Set on a move that the task would make again on a second pass."""
    output: Payload | None = None
    sources: tuple[str, ...] = ()
    outside: bool = False
    read: dict[str, int] = {}
    """Newer versions that it read after it began."""
    question: str = ""
    """What a blocked task waits for."""
    also: tuple[str, ...] = ()
    """Further questions, where it waits for several tasks of its own."""


class CallStarted(Event):
    """The intent. It is on disk before the call is made."""

    key: str
    task: str
    kind: Literal["model", "read", "idempotent", "write"]
    target: str
    hash: str
    input: Payload
    """A tool's arguments, or the messages added since the call that this one follows."""
    frame: Payload | None = None
    follows: str = ""
    reserved: Usage = NOTHING
    instead: str = ""
    """Why nothing is really called: `shadow`, `answer`, `origin` (in a fork), or the key of the call that serves."""
    operation: str = ""
    """A write's idempotency key, which every try at it shares."""
    notes: int = 0
    """How many of the run's notes had come when a model's prompt was made."""


class CallEnded(Event):
    key: str
    result: Payload | None = None
    fault: Fault | None = None
    usage: Usage = NOTHING


class Asked(Event):
    key: str
    question: Payload


class Answered(Event):
    question: str
    choice: str
    value: Any = None
    by: str = ""


class NoteAdded(Event):
    """A person's words for a task that has not finished."""

    task: str
    text: str
    by: str = ""


class Decided(Event):
    """Anything else that a task chose or found: a repair, a verdict, a fallback, the time."""

    key: str
    task: str
    kind: str
    text: str = ""
    data: Any = None


class Marked(Event):
    """A person's feedback. It may follow the run's end."""

    mark: Literal["good", "bad"]
    by: str
    note: str = ""
    corrected: Payload | None = None
    """The output as it should have been."""


AnyEvent = (
    RunStarted | RunMoved | BudgetChanged | StepStarted | StepEnded | TaskCreated | TaskMoved
    | CallStarted | CallEnded | Asked | Answered | NoteAdded | Decided | FlowStarted | Recalled | Remembered | Marked
)  # fmt: skip
Signal = Answered | NoteAdded | RunMoved
"""What another process may ask a run's owner to journal."""
