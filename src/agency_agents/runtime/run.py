"""A run that this process owns, and the ways in which its tasks end early."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import InitVar, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from agency_agents.core import events as ev
from agency_agents.definition import code
from agency_agents.errors import SetupError
from agency_agents.runtime.allowance import Allowance
from agency_agents.runtime.journal import Journal
from agency_agents.runtime.pool import Pool
from agency_agents.runtime.program import Program
from agency_agents.runtime.stage import Stage
from agency_agents.runtime.twins import Faults
from agency_agents.runtime.world import World
from agency_agents.store.store import Store
from agency_agents.values import digest

_GRAVITY = ("running", "stopped", "failed")


class Waiting(Exception):
    """The task has asked a person. It starts again from the top when an answer comes."""

    def __init__(self, *questions: ev.Question) -> None:
        self.questions = list({question.id: question for question in questions}.values())


class Halted(Exception):
    """The run is ending, so the task makes no further call."""


@dataclass
class Skipped(Exception):
    """The task has no output."""

    reason: str
    code: str = ""
    """That of its failure, where it failed."""


@dataclass
class Failure(Exception):
    """An attempt has ended with nothing to hand on."""

    code: str
    cause: str
    fallback: bool = False
    """Another model might do better."""
    partial: Any = None
    """A checked output that a person may still accept."""


class Refused(Failure):
    """The gate would not make the call."""


class Procedures(NamedTuple):
    """They are handed in because they recur: an approver goes through the gate, and a task can hold a flow."""

    work: Callable[..., Awaitable[Any]]
    approve: Callable[..., Awaitable[dict[str, Any]]]
    grant: Callable[..., Awaitable[float]]


class Scheduling(Protocol):
    def wake(self) -> None: ...
    def cancel(self) -> None: ...


@dataclass(eq=False)
class Run:
    journal: Journal
    program: InitVar[Program]
    world: World
    store: Store
    procedures: Procedures
    backoff: float
    """Seconds before the first retry."""
    faults: Faults
    pool: Pool | None = None
    halted: ev.RunMoved | None = None
    crash: BaseException | None = None
    schedulers: list[Scheduling] = field(default_factory=list)
    """One for each flow that is being worked on."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """Pulsed when a reservation is settled."""
    earlier_writes: dict[str, tuple[int, Any]] = field(default_factory=dict)
    """A cache: for each run related by forking, its last entry's number and its writes."""
    long_term: tuple[object, list[Any]] | None = None
    """A cache: the stamp of the long-term memory, and its entries."""
    same_call: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    def __post_init__(self, program: Program) -> None:
        self.state = self.journal.state
        self.top = Stage(self.state, self.state.top, program, self.world, self.faults)
        self._stages = {"": self.top}
        agency, twin = self.state.agency, self.state.start.twin is not None
        self.allowance = Allowance(self.store.db, agency, twin) if agency.period_budget else None
        if self.pool:
            self.settled = self.pool.settled

    def stage(self, id: str) -> Stage:
        if id not in self._stages:
            flow = self.state.flows[id]
            assert flow.start
            outer = self.stage(self.state.tasks[flow.start.task].card.flow).program
            self._stages[id] = Stage(self.state, flow, outer.within(flow), self.world, self.faults)
        return self._stages[id]

    def halt(self, status: ev.Status, code: str, reason: str) -> Halted:
        """Start nothing new. Calls under way may finish, since they are paid for.

        A run that halts as `running` is left for another process to take up.
        """
        if self.halted is None or _GRAVITY.index(status) > _GRAVITY.index(self.halted.status):
            self.halted = ev.RunMoved(status, code, reason)
        self.settled.set()
        return Halted()

    @property
    def sees_writes_through(self) -> bool:
        """A run that fails is never resumed, so it first verifies its writes, and undoes those that it must."""
        failing = self.halted is not None and self.halted.status == "failed"
        return failing and any(task.state == "running" for task in self.state.unverified())

    def interrupt(self, code: str, reason: str) -> None:
        """Stop now, without waiting for the calls under way."""
        self.halt("stopped", code, f"{reason}. Continue: {self.way_on()}")
        self.cancel()

    def way_on(self, limit: str = "", amount: str = "") -> str:
        """What its user types to resume it, perhaps with more budget."""
        if self.state.agency.script:
            return f'agency.resume("{self.state.id}"' + (f', budget={{"{limit}": {amount}}})' if limit else ")")
        return f"agency resume {self.state.id}" + (f" --budget {limit}={amount}" if limit else "")

    def cancel(self) -> None:
        for scheduler in self.schedulers:
            scheduler.cancel()

    def give_up(self, error: BaseException) -> None:
        """The journal cannot be written, or the runtime has a bug. The run stays resumable."""
        self.crash = self.crash or error
        self.interrupt("error", str(error))

    async def prepare_models(self) -> None:
        """Downloads and loading are not the run's working time, and a missing key costs nothing."""
        for *preferred, last in self.top.program.chains:
            for spec in preferred:
                with suppress(SetupError):
                    await self.world.ready(self.top.model(spec))
                    break
            else:
                await self.world.ready(self.top.model(last))

    def confirm_code(self) -> None:
        """A run stores its definition but not its Python, so a person says whether that may differ."""
        given = self.world.code
        for agency in (agency for agency in self.state.agency.tree() if agency.code):
            file = agency.script or Path(agency.folder, code.FILE)
            if agency.script and given is None:
                way_on = f"Continue there: {self.way_on()}"
                self.halt("stopped", "needs-code", f"its functions are in the program {file}. {way_on}")
            now = given.digest if agency.script and given else code.code_digest(Path(agency.folder))
            if now == agency.code or self.halted:
                continue
            text = f"{file} has changed since this run began. Use the new code?"
            with suppress(Waiting):
                if self.ask(f"code/{now}", "changed-code", text, ("continue", "abort")).choice == "abort":
                    self.halt("failed", "aborted", f"{Path(file).name} changed, and a person chose to abort")

    def withdraw(self, key: str, why: str) -> None:
        """Close the questions of the work at this key, which will not go on."""
        for question in self.state.open_questions():
            if f"{question.task}/".startswith(f"{key}/"):
                self.journal.add(ev.Answered(question.id, "withdrawn", why, "the run"))

    def ask(self, key: str, kind: str, text: str, choices: tuple[str, ...], **more: Any) -> ev.Answered:
        """The answer, once there is one. Until then this raises Waiting."""
        id = "q-" + digest([self.state.id, key], 10)
        if answer := self.state.answers.get(id):
            if answer.choice == "withdrawn":  # tasks can share a question, and that is no yes
                return self.ask(f"{key}/again", kind, text, choices, **more)
            return answer
        if id not in self.state.questions:
            question = ev.Question(id, self.state.id, kind, text, choices, **more)
            self.journal.add(ev.Asked(key, ev.Payload(question)))
        raise Waiting(self.state.questions[id])
