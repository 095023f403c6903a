"""A run that this process owns, and the ways in which its tasks end early."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from agency_agents.core import events as ev
from agency_agents.core.reading import start_scope
from agency_agents.definition import code
from agency_agents.definition.agency import ModelSpec, Tool
from agency_agents.definition.schemas import properties_of
from agency_agents.errors import SetupError
from agency_agents.models.base import Model
from agency_agents.runtime.journal import Journal
from agency_agents.runtime.pool import Pool
from agency_agents.runtime.program import Program
from agency_agents.runtime.twins import TwinModel, Twins, TwinTool
from agency_agents.runtime.world import World
from agency_agents.store.store import Store
from agency_agents.tools.base import Kind
from agency_agents.values import all_text, digest


class Waiting(Exception):
    """The task has asked a person. It starts again from the top when the answer comes."""

    def __init__(self, question: ev.Question) -> None:
        self.question = question


class Halted(Exception):
    """The run is ending, so the task makes no further call."""


class Skipped(Exception):
    """The task has no output, for the reason given."""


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


class Deciding(NamedTuple):
    """From `approvals`. They are handed in because approvers themselves go through the gate."""

    approve: Callable[..., Awaitable[dict[str, Any]]]
    grant: Callable[..., Awaitable[float]]


@dataclass(eq=False)
class Run:
    journal: Journal
    program: Program
    world: World
    store: Store
    deciding: Deciding
    backoff: float
    """Seconds before the first retry."""
    twins: Twins | None = None
    pool: Pool | None = None
    halted: ev.RunMoved | None = None
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """Pulsed when a reservation is settled."""
    same_call: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    def __post_init__(self) -> None:
        self.state = self.journal.state
        self.agency = self.program.agency
        if self.pool:
            self.settled = self.pool.settled

    def halt(self, status: ev.Status, code: str, reason: str) -> Halted:
        """Start nothing new. Calls under way may finish, since they are paid for."""
        if self.halted is None or (status == "failed" and self.halted.status != "failed"):
            self.halted = ev.RunMoved(status, code, reason)
        self.settled.set()
        return Halted()

    def model(self, spec: ModelSpec) -> Model:
        if self.twins and not self.world.only_model:
            return TwinModel(self.twins)
        return self.world.model(spec)

    async def prepare_models(self) -> None:
        """Downloads and loading are not the run's working time, and a missing key costs nothing."""
        for tier in self.program.tiers:
            *preferred, last = self.agency.models[tier]
            for spec in preferred:
                with suppress(SetupError):
                    await self.world.ready(self.model(spec))
                    break
            else:
                await self.world.ready(self.model(last))

    def confirm_code(self) -> None:
        """A run stores its definition but not tools.py, so a person says whether that may differ."""
        folder = Path(self.agency.folder)
        now = code.code_digest(folder)
        if now == self.agency.code or self.agency.code is None or self.halted:
            return
        text = f"{folder / code.FILE} has changed since this run began. Use the new code?"
        with suppress(Waiting):
            if self.ask(f"code/{now}", "changed-code", text, ("continue", "abort")).choice == "abort":
                self.halt("failed", "aborted", f"{code.FILE} changed, and a person chose to abort")

    def kind(self, tool: Tool) -> Kind[Any]:
        if self.twins:
            return TwinTool(self.twins, tool)
        return self.world.kind(self.agency, tool, start_scope(self.state))

    @cached_property
    def input_text(self) -> str:
        """What the user said. A folder's path is not part of it."""
        fields = properties_of(self.agency.input)
        return all_text([v for k, v in self.state.input.items() if fields[k].get("format") != "folder"])

    def ask(self, key: str, kind: str, text: str, choices: tuple[str, ...], **more: Any) -> ev.Answered:
        """The answer, once there is one. Until then this raises Waiting."""
        id = "q-" + digest([self.state.id, key], 10)
        if answer := self.state.answers.get(id):
            return answer
        if id not in self.state.questions:
            question = ev.Question(id, self.state.id, kind, text, choices, **more)
            self.journal.add(ev.Asked(key, ev.Payload(question)))
        raise Waiting(self.state.questions[id])
