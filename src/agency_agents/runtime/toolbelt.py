"""A role's tools within one conversation: what it is offered, and what it is told of each call."""

import asyncio
from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec

from agency_agents.core import detectors, paging, routing
from agency_agents.core.bounds import MAX_CALLS_PER_TURN
from agency_agents.core.messages import Offer, ToolCall
from agency_agents.core.state import Call
from agency_agents.core.usage import NOTHING
from agency_agents.definition import uses
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Refused
from agency_agents.runtime.tool_gate import ToolFailure, call_tool
from agency_agents.values import all_text, as_text, digest, shorten

_AGAIN = "[You had made this very call already. Making it again ends your task.]\n"


class Toolbelt:
    def __init__(self, job: Job, two_stage: bool) -> None:
        assert job.attempt.role
        self._job, self._role, self._tools = job, job.attempt.role, job.run.agency.tools
        self._two_stage = two_stage
        self.chosen: str | None = None
        """The tool picked in the first stage, whose arguments are wanted next."""
        self.results: list[str] = []
        """The text of each result, as far as the model was shown it."""
        self._large: dict[str, str] = {}
        self._asked: Counter[str] = Counter()
        self._repeats: set[str] = set()
        """The keys of the calls that were the last allowed of their kind."""
        self._refusals = self._misfits = 0
        self._filling_in = False

    def offers(self) -> tuple[Offer, ...]:
        job, limit = self._job, self._role.limits.tool_calls
        held = [routing.offer(self._tools[name]) for name in job.attempt.tools]
        if self.chosen:
            return tuple(offer for offer in held if offer.name == self.chosen)
        if limit is not None and job.attempt.usage.tool_calls >= limit:
            held = []
        elif self._two_stage and held:
            held = [routing.chooser(held)]
        if self._role.may_request:
            held.append(routing.requester([self._tools[g.tool] for g in self._role.may_request]))
        return (*held, paging.OFFER) if self._large else tuple(held)

    async def use(self, turn: Job, calls: tuple[ToolCall, ...], seen: str) -> list[str]:
        """What to tell the model of each call. Reads run together; the rest keep their order."""
        self._filling_in, self.chosen = self.chosen is not None, None
        attempt, limit = turn.attempt, self._role.limits.tool_calls
        room = MAX_CALLS_PER_TURN
        if limit is not None:
            room = min(room, limit - attempt.usage.tool_calls)
        work = [(turn.at(f"call-{n + 1}"), call, seen, n < room) for n, call in enumerate(calls)]
        if len(calls) == 1 or not all(self._is_plain_read(call.name) for call in calls):
            return [self._tell(one[0], await self._call(*one)) for one in work]
        jobs = [one[0] for one in work]
        for job in jobs:  # each keeps its own clock, whichever of them ends first
            job.attempt = replace(attempt, usage=NOTHING)
        outcomes = await asyncio.gather(*(self._call(*one) for one in work), return_exceptions=True)
        attempt.seconds = max(job.attempt.seconds for job in jobs)
        attempt.usage = sum((job.attempt.usage for job in jobs), attempt.usage)
        return [self._tell(job, outcome) for job, outcome in zip(jobs, outcomes, strict=True)]

    def _is_plain_read(self, name: str) -> bool:
        job = self._job
        return name in self._role.tools and not (
            self._tools[name].writes or uses.approvers_of(job.run.agency, job.step, name)
        )

    async def _call(self, job: Job, call: ToolCall, seen: str, has_room: bool) -> Call | str | Failure:
        try:
            arguments = _arguments(call)
            if call.name not in self._tools and (told := await self._own_tool(job, call.name, arguments)):
                return told
            if not has_room:
                raise Refused("tool-limit", "you have reached your limit of tool calls")
            if call.name in job.attempt.tools:
                self._watch(job, call.name, arguments, seen)
            return await call_tool(job, call.name, arguments)
        except (Refused, ToolFailure) as failure:
            return failure

    def _watch(self, job: Job, name: str, arguments: dict[str, Any], seen: str) -> None:
        tool, same = self._tools[name], digest([name, arguments])
        self._asked[same] += tool.cache
        if self._asked[same] > detectors.MAX_SAME_CALLS:
            raise Failure("repetition", f"it made the same call to '{name}' a third time", fallback=True)
        if self._asked[same] == detectors.MAX_SAME_CALLS:
            self._repeats.add(job.key)
        if tool.writes:  # the world has changed, so reading it again is not a loop
            self._asked = Counter({same: self._asked[same]})
        if tool.grounded and detectors.ungrounded(arguments, seen, tool):
            raise Refused("ungrounded", "these arguments have nothing to do with your task or anything you were shown")

    async def _own_tool(self, job: Job, name: str, arguments: dict[str, Any]) -> str | None:
        """The runtime's own tools. They call nothing outside."""
        wanted = str(arguments.get("tool"))
        if name == paging.OFFER.name and self._large:
            self.results.append(paging.read(self._large, arguments))
            return self.results[-1]
        if name == routing.CHOOSE and self._two_stage:
            if wanted not in job.attempt.tools:
                raise Refused("permission", f"'{shorten(wanted, 80)}' is not one of your tools")
            if self._filling_in:  # filling in uses no turn, so choosing again could go on for ever
                raise Refused("permission", "you had chosen a tool, and did not call it")
            job.record("choice", f"chose '{wanted}'", {"candidates": list(job.attempt.tools)})
            self.chosen = wanted
            return f"Now call {wanted}."
        grant = next((g for g in self._role.may_request if g.tool == wanted), None)
        if name != routing.REQUEST or grant is None:
            return None
        job.attempt.tools[wanted] = await job.run.deciding.grant(
            job.at("grant"), grant, str(arguments.get("reason", ""))
        )
        return f"You may call {wanted} for {grant.time:g} seconds."

    def _tell(self, job: Job, outcome: Call | str | BaseException) -> str:
        if isinstance(outcome, str):
            return outcome
        if isinstance(outcome, Call):
            return _AGAIN * (job.key in self._repeats) + self._show(outcome)
        if isinstance(outcome, ToolFailure):
            job.record("gap", outcome.cause)
            self._job.attempt.outside |= outcome.outside
            return f"Error: {outcome.cause}"
        if not isinstance(outcome, Refused):
            raise outcome
        job.record("refusal", outcome.cause, {"code": outcome.code})
        self._refusals += 1
        self._misfits += outcome.code == "arguments"
        if self._misfits > 1:
            raise Failure("arguments", f"twice in a row, {outcome.cause}", fallback=True)
        if self._refusals > detectors.MAX_SAME_CALLS:
            raise Failure("repetition", f"a third call was refused: {outcome.cause}", fallback=True)
        return f"Refused: {outcome.cause}"

    def _show(self, call: Call) -> str:
        attempt, state = self._job.attempt, self._job.run.state
        self._misfits = 0
        sources = [state.sources[id] for id in call.sources]
        attempt.receive(sources)
        attempt.outside |= is_outside(call, self._tools[call.started.target].trusted)
        text, words = as_text(call.result), all_text(call.result)
        if len(text) > paging.PAGE:
            id = f"result-{len(self._large) + 1}"
            self._large[id] = paging.readable(call.result)
            text = words = paging.preview(id, self._large[id])
        self.results.append(words)
        if sources and sources[0].whole and self._job.run.program.cites:
            return f"source: {sources[0].address}\n{text}"
        return text


def is_outside(call: Call, trusted: bool) -> bool:
    return not trusted and not isinstance(call.result, bool | int | float | None)


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        return msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(
            "arguments", f"the arguments of '{shorten(call.name, 80)}' are not a JSON object: {error}"
        ) from None
