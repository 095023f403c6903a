"""A tool call's way through the gate."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from agency_agents.core import events as ev
from agency_agents.core.reading import start_scope
from agency_agents.core.samples import sample
from agency_agents.core.state import Call
from agency_agents.core.usage import TOOL_CALL
from agency_agents.definition import uses
from agency_agents.definition.agency import PERSON, Decider, Tool
from agency_agents.definition.expressions import render
from agency_agents.definition.outside import exposed
from agency_agents.errors import CallError
from agency_agents.runtime import gate, ledger
from agency_agents.runtime.job import ALWAYS, Job
from agency_agents.runtime.run import Failure, Halted, Refused
from agency_agents.store import leases
from agency_agents.tools.base import Caller
from agency_agents.values import all_text, as_text, digest, dumps, leaves, shorten

_LEASE_POLL_SECONDS = 0.05


class ToolFailure(Failure):
    """The call was made and failed, after every retry and fallback."""


async def call_tool(
    job: Job, name: str, arguments: dict[str, Any], covers: str = "", approved: bool = False
) -> Call:
    """`covers` tells an approver what else their yes allows; those calls come back `approved`."""
    _permit(job, name)
    tried: list[str] = []
    while True:
        tool = job.run.agency.tools[name]
        call = await _ToolCall(job, tool, arguments, (tried or [name])[0]).make(
            covers, approved and not tried
        )
        if (fault := gate.fault_of(call)) is None:
            return call
        tried.append(name)
        cause = f"tool '{name}' failed: {fault.cause}"
        if tool.fallback in (None, *tried) or (tool.writes and not fault.unsent):
            warning = (
                "; it writes, so check what it did before you retry"
                if tool.writes and not fault.unsent
                else ""
            )
            raise ToolFailure(fault.code, cause + warning)
        job.record("fallback", f"{cause}; used '{tool.fallback}' instead")
        job, name = job.at("fallback"), str(tool.fallback)


def _permit(job: Job, name: str) -> None:
    until = job.attempt.tools.get(name)
    if until is None:
        held = ", ".join(job.attempt.tools) or "none"
        raise Refused("permission", f"'{shorten(name, 80)}' is not one of your tools ({held})")
    if until != ALWAYS and job.key not in job.run.state.calls and time.time() > until:
        raise Refused("permission", f"your grant for '{name}' has lapsed")


def operation_id(run: str, key: str) -> str:
    return "op-" + digest([run, key])


class _ToolCall:
    def __init__(self, job: Job, tool: Tool, arguments: dict[str, Any], held_as: str) -> None:
        self.job, self.tool, self.arguments, self.held_as = job, tool, arguments, held_as
        self.run, self.state = job.run, job.run.state
        self.pinned = render(tool.pinned, start_scope(self.state))
        self.takes, self.returns = self.run.program.tool_contracts(tool.name)
        self.operation = operation_id(self.state.id, job.key)

    async def make(self, covers: str, approved: bool) -> Call:
        job, tool = self.job, self.tool
        if faults := self._faults(self.arguments):
            raise Refused(
                "arguments", f"the arguments do not fit '{tool.name}': {'; '.join(faults)}"
            )
        self.arguments = self.arguments | self.pinned
        if not approved and (approvers := self._approvers()):
            edited = await self.run.deciding.approve(
                job.at("approval"), approvers, tool, self.arguments, covers, self._faults
            )
            self.arguments = edited | self.pinned
            _permit(job, self.held_as)  # a grant may have lapsed while they decided
        self.hash = digest([tool.name, self.arguments])
        if not (tool.writes or tool.cache):
            return await gate.with_retries(job, self.hash, gate.TOOL_RETRIES, self._send)
        async with self.run.same_call[self.hash]:
            if not gate.recorded(job, self.hash) and (earlier := self._stands_in()):
                gate.record_instead(job, self._intent(job, earlier.started.key), earlier.result)
            if tool.effect == "write":
                return await self._write_once()
            return await gate.with_retries(job, self.hash, gate.TOOL_RETRIES, self._send)

    def _faults(self, arguments: dict[str, Any]) -> list[str]:
        fixed = [
            f"{name}: this argument cannot be set"
            for name, value in self.pinned.items()
            if arguments.get(name, value) != value
        ]
        return fixed or self.takes.violations(arguments | self.pinned)

    def _approvers(self) -> tuple[Decider, ...]:
        job, agency = self.job, self.run.agency
        approvers = uses.approvers_of(agency, job.step, self.tool.name)
        by_model = job.attempt.role is not None
        if (
            by_model
            and job.attempt.outside
            and exposed(agency, self.tool, approvers, self.arguments)
        ):
            job.record(
                "outside-text", "outside text may have shaped the arguments, so a person decides"
            )
            return (*approvers, Decider(by=PERSON))
        return approvers

    def _stands_in(self) -> Call | None:
        """An earlier call with the same arguments, whose result serves instead of a new one."""
        calls = self.state.calls
        if not self.tool.writes:
            return calls.get(self.state.cache.get(self.hash, ""))
        tries = [calls[key] for key in self.state.writes.get(self.hash, ())]
        if not (
            earlier := next(
                (c for c in reversed(tries) if not ((f := gate.fault_of(c)) and f.unsent)), None
            )
        ):
            return None
        fault = gate.fault_of(earlier)
        if fault and self.tool.effect == "idempotent":
            self.operation = operation_id(self.state.id, tries[0].started.key)
            return None
        if fault and not fault.unknown and fault.code != "bad-result" and self.job.attempt.retried:
            return None  # the person saw this very failure, and chose to retry
        how = f"tried this write, and it failed ({fault.cause})" if fault else "made this write"
        text = f"At {earlier.started.key} this run already {how}. Do it again?\n{self._shown()}"
        choices = ("repeat", "skip", "abort") if fault else ("reuse", "repeat", "skip", "abort")
        return earlier if self.job.ask("repeat", text, choices).choice == "reuse" else None

    async def _write_once(self) -> Call:
        """A write is never retried. When nobody knows whether it happened, a person finds out."""
        for n in count(1):
            here = gate.nth_try(self.job, n)
            call = gate.recorded(here, self.hash) or await self._send(here)
            gate.account(here, call)
            if not (fault := gate.fault_of(call)) or not fault.unknown:
                break
            text = f"Did this write happen? Its outcome is unknown: {fault.cause}."
            text += f"\n{self._shown()}\nOperation: {self.operation}"
            answer = here.ask(
                "outcome",
                text,
                ("happened", "retry", "abort"),
                takes={"happened": self.returns.schema},
            )
            self.job.attempt.seconds -= call.seconds  # the person's answer gives it a new start
            following = gate.nth_try(self.job, n + 1)
            if answer.choice == "happened" and not gate.recorded(following, self.hash):
                gate.record_instead(following, self._intent(following, "answer"), answer.value)
        return call

    def _shown(self) -> str:
        return f"{self.tool.name}({dumps(self.arguments)})"

    def _intent(self, here: Job, instead: str = "") -> ev.CallStarted:
        kind, arguments = self.tool.effect or "write", ev.Payload(self.arguments)
        intent = ev.CallStarted(
            here.key, here.task.id, kind, self.tool.name, self.hash, arguments, instead=instead
        )
        if not instead:
            intent.reserved = TOOL_CALL
        return intent

    async def _send(self, here: Job) -> Call:
        run, tool = self.run, self.tool
        if tool.writes and self.state.start.shadow:
            return gate.record_instead(
                here,
                self._intent(here, "shadow"),
                sample(self.returns.shape) if tool.output_schema else None,
            )
        await run.world.limiters[f"tool {run.agency.folder} {tool.name}"].wait(tool.rate_limit)
        release = await self._lease(here) if tool.lease else None
        try:
            await ledger.reserve(run, lambda: TOOL_CALL)
        except BaseException:
            if release:
                release()
            raise
        return await gate.send(here, self._intent(here), tool.timeout, self._perform, release)

    async def _lease(self, here: Job) -> Callable[[], None]:
        assert self.tool.lease
        db, lease = self.run.store.db, self.tool.lease
        resource = as_text(render(lease.resource, start_scope(self.state) | self.arguments))
        holder, deadline = f"run {self.state.id}, {here.key}", time.monotonic() + lease.wait
        while other := leases.take(db, resource, holder):
            here.record("wait", f"'{resource}' is held by {other}")
            if self.run.halted:
                raise Halted
            if time.monotonic() > deadline:
                raise Failure(
                    "lease", f"'{resource}' is still held by {other} after {lease.wait:g}s"
                )
            await asyncio.sleep(_LEASE_POLL_SECONDS)
        return partial(leases.give_back, db, resource, holder)

    async def _perform(self) -> gate.Outcome:
        by_model = self.job.attempt.role or self.run.program.has_role_upstream(self.job.step.name)
        caller = Caller(self.tool, self.operation, self._has_seen if by_model else None)
        returned = await self.run.kind(self.tool).call(self.arguments, caller)
        try:
            size = len(dumps(returned).encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise CallError("bad-result", f"its result is not JSON: {error}") from None
        if size > self.tool.max_bytes:
            raise CallError(
                "bad-result",
                f"its result has {size:,} bytes, over max_bytes ({self.tool.max_bytes:,})",
            )
        result = self.run.world.redact(returned)
        if faults := self.returns.violations(result):
            raise CallError("bad-result", f"its result breaks output_schema: {'; '.join(faults)}")
        return result, TOOL_CALL

    def _has_seen(self, text: str) -> bool:
        """Whether the text came from the author, the input or a tool, and not from a model."""
        written = (leaf for _, leaf in leaves([self.job.step.with_, self.pinned]))
        return (
            text in written
            or text in self.run.input_text
            or any(
                text in all_text(call.result) and text not in all_text(call.started.input.value)
                for call in self.state.calls.values()
                if call.started.kind != "model"
            )
        )
