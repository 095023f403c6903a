"""A role's tools within one conversation: what it is offered, and what it is told of each call."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from agency_agents.core import detectors, paging, routing
from agency_agents.core.bounds import MAX_CALLS_PER_TURN
from agency_agents.core.messages import Offer, ToolCall
from agency_agents.core.usage import NOTHING
from agency_agents.core.workbench import Call
from agency_agents.definition import uses
from agency_agents.definition.agency import RECALL, Tool
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Refused
from agency_agents.runtime.tasks.doubts import Doubts
from agency_agents.runtime.tool_gate import ToolFailure, call_tool
from agency_agents.values import all_text, as_text, digest, dumps, shorten

_AGAIN = "[You had made this very call already. Making it again ends your task.]\n"


class Toolbelt:
    def __init__(self, job: Job, two_stage: bool) -> None:
        assert job.attempt.role
        self._job, self._role, self._tools = job, job.attempt.role, job.agency.tools
        self._two_stage = two_stage
        self.doubts = Doubts(self._role)
        self.chosen: str | None = None
        """The tool picked in the first stage, whose arguments are wanted next."""
        self.results: list[str] = []
        """The text of each result, as far as the model was shown it."""
        self._large: dict[str, str] = {}
        self._asked: Counter[str] = Counter()
        self._made: Counter[str] = Counter()
        self._remarks: defaultdict[str, str] = defaultdict(str)
        """By a call's key, what the model is told ahead of its result."""
        self._turn = ""
        # Turns, not calls: a model cannot learn from a refusal within the same reply.
        self._refused_turns: set[str] = set()
        self._misfit_turns: set[str] = set()
        self._filling_in = False

    def offers(self) -> tuple[Offer, ...]:
        if not (self._role.reachable_tools or self._large):
            return ()
        job, limit = self._job, self._role.limits.tool_calls
        held = [routing.offer(self._tools[name]) for name in job.attempt.tools if self._is_on_offer(name)]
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
        self._turn, self._filling_in, self.chosen = turn.key, self.chosen is not None, None
        attempt, limit = turn.attempt, self._role.limits.tool_calls
        room = MAX_CALLS_PER_TURN
        if limit is not None:
            room = min(room, limit - attempt.usage.tool_calls)
        work = [(turn.at(f"call-{n + 1}"), call, n < room) for n, call in enumerate(calls)]
        for job, call, _ in work:  # one at a time, so that a second pass takes the same path
            if call.name in attempt.tools and not self.results:
                with suppress(Refused):  # broken arguments are refused below
                    await self.doubts.consider(job, self._tools[call.name], _arguments(call))
        if len(calls) == 1 or not all(self._is_plain_read(call.name) for call in calls):
            return [self._tell(job, call, await self._call(job, call, seen, fits)) for job, call, fits in work]
        jobs = [job for job, _, _ in work]
        for job in jobs:  # each keeps its own clock, whichever of them ends first
            job.attempt = replace(attempt, usage=NOTHING)
        together = (self._call(job, call, seen, fits) for job, call, fits in work)
        outcomes = await asyncio.gather(*together, return_exceptions=True)
        attempt.seconds = max(job.attempt.seconds for job in jobs)
        attempt.usage = sum((job.attempt.usage for job in jobs), attempt.usage)
        return [self._tell(job, call, outcome) for job, call, outcome in zip(jobs, calls, outcomes, strict=True)]

    def by_reference(self, value: Any) -> str:
        """A preview. The role can read the rest with a tool."""
        id = f"result-{len(self._large) + 1}"
        self._large[id] = paging.readable(value)
        return paging.preview(id, self._large[id])

    def _is_on_offer(self, name: str) -> bool:
        return not (self._used_up(name) or self._is_unfit(name))

    def _is_unfit(self, name: str) -> bool:
        """A result may give it the arguments that it lacked."""
        return not self.results and self.doubts.rules_out(name)

    def _used_up(self, name: str) -> bool:
        return self._made[name] == self._tools[name].max_calls

    def _is_plain_read(self, name: str) -> bool:
        job = self._job
        return name in self._role.tools and not (
            self._tools[name].writes or uses.approvers_of(job.agency, job.step, name)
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
            made = await self._counted(job, call.name, arguments)
        except (Refused, ToolFailure) as failure:
            return failure
        pinned = self._tools[made.started.target].pinned
        sent = {name: value for name, value in made.started.input.value.items() if name not in pinned}
        if sent != {name: value for name, value in arguments.items() if name not in pinned}:
            self._remarks[job.key] += f"[A person changed the arguments to {dumps(sent)}.]\n"
        return made

    def _watch(self, job: Job, name: str, arguments: dict[str, Any], seen: str) -> None:
        tool, same = self._tools[name], digest([name, arguments])
        if self._used_up(name):
            raise Refused("tool-limit", f"you have reached your limit of calls to '{name}'")
        if tool.cache:
            self._asked[same] += 1
        if self._asked[same] > detectors.MAX_SAME_CALLS:
            raise Failure("repetition", f"it made the same call to '{name}' a third time", fallback=True)
        if self._asked[same] == detectors.MAX_SAME_CALLS:
            self._remarks[job.key] += _AGAIN
        if tool.writes:  # the world has changed, so reading it again is not a loop
            self._asked = Counter({same: self._asked[same]})
        if tool.grounded and detectors.ungrounded(arguments, seen, tool):
            raise Refused("ungrounded", "these arguments have nothing to do with your task or anything you were shown")
        if self._is_unfit(name):
            raise Refused("ungrounded", f"'{name}' does not do what is asked")

    async def _counted(self, job: Job, name: str, arguments: dict[str, Any]) -> Call:
        self._made[name] += 1  # first, since the reply's other calls do not wait for this one
        try:
            return await call_tool(job, name, arguments)
        except Refused as refused:
            if refused.code == "arguments":  # it is asked to correct them, so it needs its call back
                self._made[name] -= 1
            raise

    async def _own_tool(self, job: Job, name: str, arguments: dict[str, Any]) -> str | None:
        """The runtime's own tools. They call nothing outside."""
        wanted = str(arguments.get("tool"))
        if name == paging.OFFER.name and self._large:
            self.results.append(paging.read(self._large, arguments))
            return self.results[-1]
        if name == routing.CHOOSE and self._two_stage:
            if wanted not in job.attempt.tools or not self._is_on_offer(wanted):
                raise Refused("permission", f"'{shorten(wanted, 80)}' is not one of your tools")
            if self._filling_in:  # filling in uses no turn, so choosing again could go on for ever
                raise Refused("permission", "you had chosen a tool, and did not call it")
            self._record_choice(job, wanted, "its arguments come next")
            self.chosen = wanted
            return f"Now call {wanted}."
        grant = next((g for g in self._role.may_request if g.tool == wanted), None)
        if name != routing.REQUEST or grant is None:
            return None
        job.attempt.tools[wanted] = await job.run.procedures.grant(
            job.at("grant"), grant, str(arguments.get("reason", ""))
        )
        return f"You may call {wanted} for {grant.time:g} seconds."

    def _record_choice(self, job: Job, name: str, evaluation: str) -> None:
        """The model picks among the candidates by itself, so there are no scores to record."""
        intent = job.task.card.goal or self._role.description or self._role.id
        held, name = list(job.attempt.tools), shorten(name, 80)
        data = {"intent": intent, "candidates": held, "choice": name, "evaluation": evaluation}
        job.record("choice", f"chose '{name}' among {shorten(', '.join(held) or 'no tools')}: {evaluation}", data)

    def _tell(self, job: Job, call: ToolCall, outcome: Call | str | BaseException) -> str:
        if isinstance(outcome, str):
            return outcome
        if isinstance(outcome, Call):
            self._record_choice(job, call.name, "it succeeded")
            return self._remarks.pop(job.key, "") + self._show(outcome)
        if isinstance(outcome, ToolFailure):
            self._record_choice(job, call.name, f"it failed ({outcome.code})")
            job.record("gap", outcome.cause)
            self._job.attempt.outside |= outcome.outside
            return f"Error: {outcome.cause}"
        if not isinstance(outcome, Refused):
            raise outcome
        self._record_choice(job, call.name, f"it was refused ({outcome.code})")
        job.record("refusal", outcome.cause, {"code": outcome.code})
        self._refused_turns.add(self._turn)
        if outcome.code == "arguments":
            self._misfit_turns.add(self._turn)
        if len(self._misfit_turns) > 1:
            raise Failure("arguments", f"twice in a row, {outcome.cause}", fallback=True)
        if len(self._refused_turns) > detectors.MAX_SAME_CALLS:
            raise Failure("repetition", f"a third call was refused: {outcome.cause}", fallback=True)
        return f"Refused: {outcome.cause}"

    def _show(self, call: Call) -> str:
        attempt, state = self._job.attempt, self._job.run.state
        self._misfit_turns.clear()
        sources = [state.sources[id] for id in call.sources]
        attempt.receive(sources)
        attempt.outside |= is_outside(call, self._tools[call.started.target])
        text, words = as_text(call.result), all_text(call.result)
        if len(text) > paging.PAGE:
            text = words = self.by_reference(call.result)
        self.results.append(words)
        if sources and sources[0].whole and self._job.program.cites:
            return f"source: {sources[0].address}\n{text}"
        return text


def is_outside(call: Call, tool: Tool) -> bool:
    if tool.use == RECALL and any(entry["outside"] for entry in call.result):  # trusted or not
        return True
    return not tool.trusted and not isinstance(call.result, bool | int | float | None)


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        return msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(
            "arguments", f"the arguments of '{shorten(call.name, 80)}' are not a JSON object: {error}"
        ) from None
