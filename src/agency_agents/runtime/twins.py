"""Twins: stand-ins for a run's models, and for its tools that reach outside.

They sit behind the gate, so all else is real. What they say depends on the run's seed and the
call's key, never on the order in which calls arrive.
"""

import asyncio
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any, get_args

from msgspec.structs import replace

from agency_agents.core.messages import Reply, Request
from agency_agents.core.state import RunState
from agency_agents.core.workbench import Call, Flow
from agency_agents.definition.agency import Agency, Defined, Tool
from agency_agents.definition.expressions import evaluate, render
from agency_agents.definition.twins import FILE, TWIN, FaultName, Rule, Rules, load_rules
from agency_agents.errors import CallError, DefinitionError, Problem
from agency_agents.models import script
from agency_agents.models.base import Model
from agency_agents.runtime import inventing
from agency_agents.runtime.program import Program
from agency_agents.runtime.world import World
from agency_agents.tools import KINDS
from agency_agents.tools.base import Caller, Kind, Signature

FAULTS: tuple[FaultName, ...] = get_args(FaultName)
TRANSIENT = FAULTS[:3]
_ERRORS: dict[str, dict[str, Any]] = {
    "timeout": {"unknown": True},
    "rate-limit": {"unsent": True, "retry_after": 0.001},
    "server-error": {},
}
_BROKEN, _STRAY, _LOOP = '{"twin": "cut of', {"twin": "not in the contract"}, "loop"


@dataclass(frozen=True)
class Faults:
    """The share of a twin run's calls that go wrong, and the ways in which they may."""

    rate: float = 0
    kinds: tuple[FaultName, ...] = FAULTS


_LOADED: deque[tuple[bytes, Agency, Rules]] = deque(maxlen=8)


@lru_cache(maxsize=32)
def rules_of(program: Program) -> Rules:
    """Every resumed run has a program of its own, and parsing the file would cost more than the run."""
    agency, path = program.agency, Path(program.agency.folder, FILE)
    text = path.read_bytes() if path.is_file() else b""
    for same_text, same_agency, rules in _LOADED:
        if (same_text, same_agency) == (text, agency):
            return rules
    problems: list[Problem] = []
    rules = load_rules(agency, problems)
    if problems:
        raise DefinitionError(problems)
    _LOADED.append((text, agency, rules))
    return rules


@dataclass(frozen=True)
class Twins:
    """Those of one flow of a run."""

    state: RunState
    flow: Flow
    program: Program
    rules: Rules
    faults: Faults
    world: World

    def open_kind(self, tool: Tool) -> Kind[Any]:
        return self.world.kind(self.flow.agency, tool, self.flow.scope)

    async def rule_for(self, call: Call, rules: tuple[Rule, ...], seen: Mapping[str, Any], random: Random) -> Rule:
        """The answer to a call, after its latency. Raises a transient fault."""
        scope = {"input": self.flow.given["input"].value, "task": call.started.task, **seen}
        rule = next((r for r in rules if not r.when or evaluate(r.when, scope)), Rule())
        latency = rule.latency or self.rules.latency
        while rule.sequence or rule.one_of:
            if rule.sequence:
                rule = rule.sequence[min(self._calls_before(call), len(rule.sequence) - 1)]
            else:
                rule = random.choices(rule.one_of, [one.weight for one in rule.one_of])[0]
            latency = rule.latency or latency
        if latency:
            await asyncio.sleep(latency)
        kinds = self.faults.kinds if call.started.kind == "model" else set(self.faults.kinds) - {_LOOP}
        if random.random() < self.faults.rate and kinds:
            rule = Rule(fault=random.choice(sorted(kinds)))
        if rule.fault in _ERRORS:
            cause = f"a twin's {rule.fault}"
            raise CallError(rule.fault, cause, transient=True, **_ERRORS[rule.fault])
        return replace(rule, reply=render(rule.reply, scope), with_=render(rule.with_, scope))

    def random(self, call: Call) -> Random:
        return Random(f"{self.state.start.twin}/{call.started.key}")

    def _calls_before(self, call: Call) -> int:
        """To the same role or tool, by the same task and those that work on its behalf."""
        callee, calls = self._callee(call), self.state.tasks[call.started.task].calls
        return sum(1 for other in calls.values() if other.ended and self._callee(other) == callee)

    def _callee(self, call: Call) -> str:
        started = call.started
        return self.state.tasks[started.task].card.to if started.kind == "model" else started.target


class TwinModel(Model):
    takes_choices = True

    def __init__(self, twins: Twins) -> None:
        super().__init__(TWIN, "")
        self._twins = twins

    async def reply(self, request: Request) -> Reply:
        return replace(script.as_reply(await self._said(request), request), model="twin")

    async def _said(self, request: Request) -> Any:
        twins, call = self._twins, self._twins.state.calls[request.key]
        random, rules = twins.random(call), twins.rules.roles.get(request.frame.role, ())
        rule = await twins.rule_for(call, rules, {"prompt": script.shown(request)}, random)
        if rule.fault in ("broken-json", "violation"):
            return _BROKEN if rule.fault == "broken-json" else _STRAY
        if looped := [m.calls for m in request.messages if m.calls and m.calls[0].id == _LOOP]:
            return replace(script.as_reply("", request), calls=looped[0])
        author = inventing.Author(twins.state, twins.program, request, random, twins.open_kind)
        if rule.fault == _LOOP:
            reply = script.as_reply(author.tool_call(), request)
            return replace(reply, calls=(replace(reply.calls[0], id=_LOOP),))
        if rule.call:
            return author.tool_call(rule.call, rule.with_)
        return author.tool_call() if rule.reply is None and author.looks else author.work(rule.reply)


class TwinTool(Kind[Defined]):
    """It stands before a real tool too, so that faults reach every call."""

    def __init__(self, twins: Twins, tool: Tool) -> None:
        self._twins, self.tool = twins, tool

    async def describe(self) -> Signature | dict[str, Signature]:
        return await self._twins.open_kind(self.tool).describe()

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        twins, tool = self._twins, self.tool
        call = twins.state.calls[caller.key]
        random, rules = twins.random(call), twins.rules.tools.get(tool.name, ())
        rule = await twins.rule_for(call, rules, {"arguments": arguments}, random)
        if rule.fault:
            raise CallError("bad-result", f"a twin's {rule.fault}")
        if rule.use == "real" or (rule.reply is None and self._stays_inside(arguments)):
            return await twins.open_kind(tool).call(arguments, caller)
        card = twins.state.tasks[call.started.task].card
        decides = bool(card.parent) and card.to == tool.name
        returns = twins.program.tool_contracts(tool.name)[1]
        return inventing.result(returns, arguments, rule.reply, decides, random)

    def _stays_inside(self, arguments: dict[str, Any]) -> bool:
        """A function that only reads may still reach outside, unless it is declared `trusted`."""
        if self.tool.use not in KINDS:
            return self.tool.trusted and not self.tool.writes
        # Not for every kind: opening one can fail for want of a setting that a twin does not need.
        searches = self.tool.use.endswith(".search")
        return self.tool.use == "files.read" or (searches and self._twins.open_kind(self.tool).is_local(arguments))
