"""One way to decide. A review, an approval and a grant all go to a person, a role or a tool.

Every decider must agree. One that is unsure, breaks its contract or times out passes the
decision to a person; that never counts as a yes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agency_agents.core import events as ev
from agency_agents.definition.agency import PERSON, Decider
from agency_agents.definition.schemas import properties_of
from agency_agents.runtime.attempts import subtask
from agency_agents.runtime.job import Job
from agency_agents.runtime.tasks.conversation import Assignment, Conversation
from agency_agents.runtime.tool_gate import call_tool


@dataclass(frozen=True)
class Ruling:
    agreed: bool
    by: str
    reason: str = ""
    changes: Sequence[dict[str, Any]] = field(default_factory=list)


class Proposal(ABC):
    """What is decided on. A person may edit `value` before agreeing."""

    value: Any

    @abstractmethod
    def for_role(self, shown: dict[str, Any]) -> Assignment:
        """`shown` is what the decider reads besides the proposal."""

    @abstractmethod
    def for_tool(self) -> dict[str, Any]:
        """The arguments that a deciding tool can take."""

    @abstractmethod
    def read(self, by: str, output: Any) -> Ruling | str:
        """A role's or a tool's ruling, or why a person must decide instead."""

    @abstractmethod
    def ask(self, job: Job, why: str) -> ev.Answered:
        """Put it to a person. The first choice agrees, and may come with an edited value."""

    @abstractmethod
    async def edit(self, job: Job, value: Any) -> list[str]:
        """Take a person's edit, or say what is wrong with it."""


async def decide(job: Job, deciders: Sequence[Decider], proposal: Proposal) -> Ruling:
    ruling, waiting, edits = Ruling(True, "nobody"), list(enumerate(deciders, 1)), 0
    while waiting:
        n, decider = waiting.pop(0)
        if not job.calls_for(decider.when, proposal.value):
            continue
        name = f"{decider.by}-{n}" if len(deciders) > 1 else decider.by
        here = job.at(f"{name}-edit-{edits}" if edits else name)
        before = proposal.value
        found = "" if decider.by == PERSON else await _delegated(here, decider, proposal)
        ruling = found if isinstance(found, Ruling) else await _by_person(here, proposal, found)
        said = f"{ruling.by} {'agreed' if ruling.agreed else 'did not agree'}: {ruling.reason}"
        here.record("ruling", said.rstrip(": "))
        if not ruling.agreed:
            break
        if proposal.value != before:  # the others agreed to something else
            edits += 1
            earlier = [(m, d) for m, d in enumerate(deciders[: n - 1], 1) if d.by != PERSON]
            waiting = earlier + [pair for pair in waiting if pair not in earlier]
    return ruling


def undecided(by: str, why: str) -> str:
    return f"'{by}' could not decide: {why}"


async def _by_person(job: Job, proposal: Proposal, why: str) -> Ruling:
    while True:
        answer = proposal.ask(job, why)
        if answer.choice not in ("approve", "accept"):
            changes = [{"where": "all", "fix": answer.value}] if answer.choice == "revise" else []
            return Ruling(False, answer.by, answer.value or "", changes)
        is_comment = isinstance(answer.value, str) and not isinstance(proposal.value, str)
        if answer.value is None or is_comment:
            return Ruling(True, answer.by, answer.value or "")
        if not (problems := await proposal.edit(job, answer.value)):
            return Ruling(True, answer.by, "after editing it")
        job, why = job.at("again"), f"Your edit was not taken: {'; '.join(problems)}"


async def _delegated(job: Job, decider: Decider, proposal: Proposal) -> Ruling | str:
    reading = job.attempt.reading
    shown = reading.shown() | reading.values(decider.reads)

    async def as_role(inner: Job) -> Any:
        inner.attempt.outside |= job.attempt.outside
        assignment = proposal.for_role(shown)
        assignment.may_ask = False
        return await Conversation(inner, assignment).deliver()

    async def as_tool(inner: Job) -> Any:
        offered = proposal.for_tool()
        takes = properties_of(job.program.tool_contracts(decider.by)[0].shape)
        pool = shown | (proposal.value if isinstance(proposal.value, dict) else {}) | {"proposal": offered} | offered
        arguments = {name: pool[name] for name in takes if name in pool} if takes else offered
        return (await call_tool(inner.at("call"), decider.by, arguments, approved=True)).result

    task = await subtask(job, decider.by, as_role if decider.by in job.agency.roles else as_tool)
    job.attempt.outside |= task.outside  # its reasons go back to the author
    if task.state != "done":
        return job.record("escalation", undecided(decider.by, task.reason)).text
    found = proposal.read(decider.by, task.output)
    return job.record("escalation", found).text if isinstance(found, str) else found
