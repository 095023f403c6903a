"""A tool call's way through the gate."""

import time
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any

import msgspec

from agency_agents.core import events as ev
from agency_agents.core.bounds import TOOL_RETRIES
from agency_agents.core.samples import sample
from agency_agents.core.usage import NOTHING, TOOL_CALL, Usage
from agency_agents.core.workbench import Call
from agency_agents.definition import uses
from agency_agents.definition.agency import PERSON, Decider, Tool
from agency_agents.definition.expressions import render
from agency_agents.definition.outside import exposed
from agency_agents.errors import CallError
from agency_agents.runtime import earlier_writes, gate, leasing, ledger
from agency_agents.runtime.caller import caller
from agency_agents.runtime.job import ALWAYS, Job
from agency_agents.runtime.run import Failure, Refused
from agency_agents.store import memory
from agency_agents.values import as_text, digest, dumps, shorten

MAX_NESTING = 100


class ToolFailure(Failure):
    """The call was made and failed, after every retry and fallback."""

    def __init__(self, tool: Tool, code: str, cause: str) -> None:
        super().__init__(code, cause)
        self.outside = not tool.trusted
        """An error's text comes from where the result would have."""


async def call_tool(job: Job, name: str, arguments: dict[str, Any], covers: str = "", approved: bool = False) -> Call:
    """`covers` tells an approver what else their yes allows; those calls come back `approved`."""
    if (until := job.attempt.tools.get(name)) is None:
        held = ", ".join(job.attempt.tools) or "none"
        raise Refused("permission", f"'{shorten(name, 80)}' is not one of your tools ({held})")
    if until != ALWAYS and job.now() > until:
        raise _lapsed(name)
    tried: list[str] = []
    while True:
        tool = job.agency.tools[name]
        call = _ToolCall(job, tool, arguments, until)
        tries = await call.make(covers, approved and not tried)
        if not tried:  # a role's limit counts what it asked for, however it was served
            job.attempt.usage += TOOL_CALL
        if (fault := tries[-1].fault) is None:
            return tries[-1]
        tried.append(name)
        cause = f"tool '{name}' failed: {fault.cause}"
        if tool.writes and any(map(_may_have_happened, tries)):
            raise ToolFailure(tool, fault.code, f"{cause}; it writes, so check what it did before you retry")
        if tool.fallback is None or tool.fallback in tried:
            raise ToolFailure(tool, fault.code, cause)
        job.record("fallback", f"{cause}; used '{tool.fallback}' instead")
        job, name = job.at("fallback"), tool.fallback
        # As they were approved: a person may have edited them.
        arguments = {key: value for key, value in call.arguments.items() if key in arguments or key not in call.pinned}


def _lapsed(name: str) -> Refused:
    return Refused("permission", f"your grant for '{name}' has lapsed")


def _may_have_happened(call: Call) -> bool:
    return not (call.fault and call.fault.unsent)


class _ToolCall:
    def __init__(self, job: Job, tool: Tool, arguments: dict[str, Any], until: float) -> None:
        self.job, self.tool, self.arguments, self.until = job, tool, arguments, until
        self.run, self.state = job.run, job.run.state
        self.pinned = render(tool.pinned, self.job.flow.scope) if tool.pinned else {}
        self.takes, self.returns = self.job.program.tool_contracts(tool.name)
        self.operation = "op-" + digest([self.state.id, job.key])

    async def make(self, covers: str, approved: bool) -> list[Call]:
        """Every try that it took."""
        job, tool = self.job, self.tool
        if faults := self._faults(self.arguments):
            raise Refused("arguments", f"the arguments do not fit '{tool.name}': {'; '.join(faults)}")
        self.arguments = self.arguments | self.pinned
        if not approved and (approvers := self._approvers()):
            edited = await self.run.procedures.approve(
                job.at("approval"), approvers, tool, self.arguments, covers, self._faults
            )
            self.arguments = edited | self.pinned
        # A tool of another agency may have the same name, and its options depend on that agency's input.
        within = [] if job.agency.tools is self.state.agency.tools else [job.agency.folder, job.flow.scope["input"]]
        self.hash = digest([tool.name, self.arguments, *within])
        if not (tool.writes or tool.cache):
            return await gate.with_retries(job, self.hash, TOOL_RETRIES, self._send)
        async with self.run.same_call[self.hash]:
            if first := gate.recorded(job, self.hash):
                self.operation = first.started.operation or self.operation
            elif earlier := self._stands_in():
                gate.record_instead(job, self._intent(job, earlier.started.key), earlier.result)
            if tool.effect == "write":
                return [await self._write_once()]
            return await gate.with_retries(job, self.hash, TOOL_RETRIES, self._send)

    def _faults(self, arguments: dict[str, Any]) -> list[str]:
        fixed = [
            f"{name}: this argument cannot be set"
            for name, value in self.pinned.items()
            if arguments.get(name, value) != value
        ]
        return fixed or self.takes.violations(arguments | self.pinned)

    def _approvers(self) -> tuple[Decider, ...]:
        job, agency = self.job, self.job.agency
        approvers = uses.approvers_of(agency, job.step, self.tool.name)
        if not (job.attempt.outside and self.tool.writes and (shaped := self._shaped_from_outside())):
            return approvers
        # One whose `when` is false guards nothing.
        called = [decider for decider in approvers if job.calls_for(decider.when, self.arguments)]
        if not any(exposed(agency, tool, called, names) for tool, names in shaped):
            return approvers
        job.record("outside-text", "outside text may have shaped the arguments, so a person decides")
        return (*approvers, Decider(by=PERSON))

    def _shaped_from_outside(self) -> list[tuple[Tool, list[str]]]:
        """For each call that the approval covers: its arguments that outside text may have shaped."""
        job, step, state = self.job, self.job.step, self.state
        if job.attempt.role or step.planned:
            return [(self.tool, list(self.arguments))]
        # The static check has followed a webhook's body and tools' results. It cannot know who starts a run.
        remembered = state.recalled and state.recalled.outside and not job.flow.start
        if state.agency.webhook or not (state.start.outside or remembered):
            return []
        shaped = job.attempt.reading.outside_arguments
        undo = [(job.agency.tools[step.undo.tool], shaped(step.undo))] if step.undo else []
        return [(self.tool, shaped(step)), *undo]

    def _stands_in(self) -> Call | None:
        """An earlier call with the same arguments, whose result serves instead of a new one."""
        calls = self.state.calls
        if not self.tool.writes:
            return calls.get(self.state.cache.get(self.hash, ""))
        tries = [calls[key] for key in self.state.writes.get(self.hash, ())]
        if self.tool.effect == "write":  # it is tried again only if the last try did not happen
            tries = list({call.started.operation: call for call in tries}.values())
        if (earlier := next(filter(_may_have_happened, reversed(tries)), None)) is None:
            return None
        fault, job = earlier.fault, self.job
        if fault and self.tool.effect == "idempotent":
            self.operation = earlier.started.operation
            return None
        failed = fault and not fault.unknown and fault.code == job.attempt.retried != "bad-result"
        undone = job.step.undo and job.attempt.retried == "verify"
        if (failed or undone) and earlier.started.task == job.task.id:
            return None  # the person was told of this, and chose to retry
        how = f"tried this write, and it failed ({fault.cause})" if fault else "made this write"
        text = f"At {earlier.started.key} this run already {how}. Do it again?\n{self._shown()}"
        choices = ("repeat", "skip", "abort") if fault else ("reuse", "repeat", "skip", "abort")
        return earlier if self.job.ask("repeat", text, choices).choice == "reuse" else None

    async def _write_once(self) -> Call:
        """A write is never retried. When nobody knows whether it happened, a person finds out."""
        for n in count(1):
            here = gate.nth_try(self.job, n)
            call = gate.recorded(here, self.hash) or await self._send(here)
            if not call.fault or not call.fault.unknown:
                break
            text = f"Did this write happen? Its outcome is unknown: {call.fault.cause}."
            text += f"\n{self._shown()}\nOperation: {self.operation}"
            takes = {"happened": self.returns.schema}
            answer = here.ask("outcome", text, ("happened", "retry", "abort"), takes=takes)
            following = gate.nth_try(self.job, n + 1)
            if answer.choice == "happened" and not gate.recorded(following, self.hash):
                gate.record_instead(following, self._intent(following, "answer"), answer.value)
                if answer.value is None:
                    here.record("gap", f"{answer.by} says '{self.tool.name}' ran; its result is lost")
        self.job.attempt.seconds += call.seconds
        return call

    def _shown(self) -> str:
        return f"{self.tool.name}({dumps(self.arguments)})"

    def _intent(self, here: Job, instead: str = "") -> ev.CallStarted:
        return ev.CallStarted(
            here.key,
            here.task.id,
            self.tool.effect or "write",
            self.tool.name,
            self.hash,
            ev.Payload(self.arguments),
            reserved=NOTHING if instead else TOOL_CALL,
            instead=instead,
            operation=self.operation if self.tool.writes else "",
        )

    async def _send(self, here: Job) -> Call:
        run, tool = self.run, self.tool
        if tool.writes and self.state.start.shadow:
            result = sample(self.returns.shape) if tool.output_schema else None
            return gate.record_instead(here, self._intent(here, "shadow"), result)
        scope = memory.scope(here.agency.name, self.state.start.twin is not None)
        limiter = run.world.limiters[f"tool {scope} {tool.name}"]
        await limiter.wait(tool.rate_limit)
        with ExitStack() as held:
            if tool.lease:
                resource = as_text(render(tool.lease.resource, here.flow.scope | self.arguments))
                held.callback(await leasing.for_call(here, resource, tool.lease.wait))
            # After every wait, since a related fork may have written meanwhile.
            if tool.writes and here.key == self.job.key and here.key not in self.state.calls:
                held.callback(await earlier_writes.take_turn(run))
                if write := earlier_writes.reusable(here, tool.name, self.arguments):
                    return gate.record_instead(here, self._intent(here, "origin"), write["result"])
            await ledger.reserve(run, self._one_call, here.attempt.verifying)
            release = held.pop_all().close
        call = await gate.send(here, self._intent(here), tool.timeout, partial(self._perform, here), release)
        return gate.heed_retry_after(limiter, call)

    def _one_call(self) -> Usage:
        # The real clock, after every wait: a call refused here is refused on any later pass.
        if time.time() > self.until:
            raise _lapsed(self.tool.name)
        return TOOL_CALL

    async def _perform(self, here: Job) -> gate.Outcome:
        if self.tool.writes:
            self.run.journal.confirm()
        told = caller(here, self.tool, self.pinned, self.operation)
        returned = await here.stage.kind(self.tool).call(self.arguments, told)
        _check_size(returned, self.tool)
        result = self.run.world.redact(returned)
        if faults := self.returns.violations(result):
            raise CallError("bad-result", f"its result breaks output_schema: {'; '.join(faults)}")
        return result, TOOL_CALL


def _check_size(result: Any, tool: Tool) -> None:
    try:
        data = msgspec.json.encode(result)
    except (TypeError, ValueError, RecursionError) as error:
        raise CallError("bad-result", f"its result is not JSON: {error}") from None
    if len(data) > tool.max_bytes:
        raise CallError("bad-result", f"its result has {len(data):,} bytes, over max_bytes ({tool.max_bytes:,})")
    if data.count(b"[") + data.count(b"{") > MAX_NESTING and _too_deep(result):
        raise CallError("bad-result", f"its result is nested over {MAX_NESTING} levels deep")


def _too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        holders = (v.values() if isinstance(v, dict) else v for v in level)
        level = [part for v in holders for part in v if isinstance(part, dict | list)]
        if not level:
            return False
    return True
