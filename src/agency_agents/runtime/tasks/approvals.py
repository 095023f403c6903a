"""Approving a call's exact arguments, and granting a tool for a time."""

from collections.abc import Callable, Sequence
from typing import Any

from agency_agents.core import events as ev
from agency_agents.core import prompts
from agency_agents.core.verdicts import APPROVAL
from agency_agents.definition.agency import Decider, Grant, Tool
from agency_agents.definition.uses import approval_checks
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Refused
from agency_agents.runtime.tasks.conversation import Assignment
from agency_agents.runtime.tasks.deciding import Proposal, Ruling, decide, undecided
from agency_agents.runtime.tasks.vetting import failed_checks
from agency_agents.values import Schema, as_text, pretty, shorten

Faults = Callable[[dict[str, Any]], list[str]]


async def approve(
    job: Job, approvers: Sequence[Decider], tool: Tool, arguments: dict[str, Any], covers: str, faults: Faults
) -> dict[str, Any]:
    """The arguments as approved, which a person may have edited. Raises Refused."""
    who = job.task.card.to if job.attempt.role else f"Step '{job.task.id}'"
    title = f"{who} wants to call {tool.name}"
    proposal = _Approval("approval", title, tool.name, arguments, covers, tool.input_schema or {}, faults)
    _require(await decide(job, approvers, proposal), f"the call to '{tool.name}'")
    approved: dict[str, Any] = proposal.value
    return approved


async def grant(job: Job, wanted: Grant, reason: str) -> float:
    """When the grant lapses. Raises Refused."""
    title = f"{job.task.card.to} asks to be granted {wanted.tool}"
    terms = {"role": job.task.card.to, "reason": reason, "time": f"{wanted.time:g}s"}
    _require(
        await decide(job, wanted.by, _Approval("grant", title, wanted.tool, terms)), f"the grant of '{wanted.tool}'"
    )
    return job.now() + wanted.time


def _require(ruling: Ruling, what: str) -> None:
    if not ruling.agreed:
        why = f": {ruling.reason}" if ruling.reason else ""
        raise Refused("rejected", f"{ruling.by} rejected {what}{why}")


def read_decision(by: str, output: Any) -> Ruling | str:
    fields = output if isinstance(output, dict) else {"decision": output}
    words = {str(fields[key]).upper() for key in ("decision", "status", "verdict") if key in fields}
    reason = as_text(fields.get("reason") or "") + (f" [{id}]" if (id := fields.get("evidence_id")) else "")
    if words in ({"APPROVED"}, {"REJECTED"}):
        return Ruling(words == {"APPROVED"}, by, reason)
    if words == {"PENDING"}:
        return undecided(by, f"PENDING: {reason}")
    return undecided(by, f"it answered {shorten(as_text(output))}")


class _Approval(Proposal):
    def __init__(
        self,
        kind: str,
        title: str,
        tool: str,
        value: dict[str, Any],
        covers: str = "",
        schema: Schema | None = None,
        faults: Faults | None = None,
    ) -> None:
        self.value, self._kind, self._title, self._tool = value, kind, title, tool
        self._covers, self._schema, self._faults = covers, schema, faults

    def for_role(self, shown: dict[str, Any]) -> Assignment:
        proposal = {"request": self._title, **self.for_tool()} | ({"then": self._covers} if self._covers else {})
        shown = shown | {"proposal": proposal}

        async def vet(turn: Job, decision: Any) -> tuple[Any, list[str]]:
            assert turn.attempt.role
            return decision, await failed_checks(
                turn, approval_checks(turn.attempt.role), decision, APPROVAL.shape, shown
            )

        return Assignment(shown, prompts.APPROVE, APPROVAL, vet)

    def for_tool(self) -> dict[str, Any]:
        return {"tool": self._tool, "arguments": self.value}

    def read(self, by: str, output: Any) -> Ruling | str:
        return read_decision(by, output)

    def ask(self, job: Job, why: str) -> ev.Answered:
        text = "\n".join(filter(None, (f"{self._title}:", pretty(self.value), self._covers, why)))
        takes = {} if self._schema is None else {"approve": self._schema}
        return job.ask(self._kind, text, ("approve", "reject"), takes=takes, proposal=self.value, tool=self._tool)

    async def edit(self, job: Job, value: Any) -> list[str]:
        assert self._faults  # a grant takes only a comment
        if not (faults := self._faults(value)):
            self.value = value
        return faults
