"""What each role will be sent, found by running the agency rather than by describing it.

A shadow run on twins supplies the replies. But a prompt also depends on the model that gets it, so the
same run is made again for each real model: on a stand-in that has its abilities and gives those replies.
"""

import re
import tempfile
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agency_agents.core.messages import Reply, Request
from agency_agents.core.state import RunState
from agency_agents.definition import uses
from agency_agents.definition.agency import Agency
from agency_agents.errors import CallError
from agency_agents.models import open_model
from agency_agents.models.base import Model
from agency_agents.runtime.program import Program
from agency_agents.runtime.runner import Runner
from agency_agents.services.simulation import simulate

_SEEDS = 8
"""Tried until every role has been reached."""


class Preview(Struct, frozen=True):
    role: str
    key: str | None
    """Of the call. None where no trial reached the role, so that only `system` is known."""
    model: str
    system: str
    messages: list[dict[str, str]] = []
    tools: list[dict[str, Any]] = []
    schema: dict[str, Any] | None = None


class _Echo(Model):
    def __init__(self, real: Model, trial: RunState) -> None:
        super().__init__(real.spec, real.name)
        self.takes_choices, self.one_stage_tools = real.takes_choices, real.one_stage_tools
        self._trial = trial
        self.requests: dict[str, Request] = {}

    async def reply(self, request: Request) -> Reply:
        self.requests[request.key] = request
        if (call := self._trial.calls.get(request.key)) is None or call.fault:
            raise CallError("twin", "the twin gave no reply here", transient=bool(call), unsent=True)
        return call.result if isinstance(call.result, Reply) else msgspec.convert(call.result, Reply)


async def previews(agency: Agency, given: Mapping[str, Any]) -> list[Preview]:
    """The first request for each piece of work. An input that is not given is invented."""
    agency, found = replace(agency, shadow="true"), dict[str, Preview]()
    specs = {spec.use: spec for one in agency.tree() for chain in one.models.values() for spec in chain}
    unreached = _system_prompts(agency)
    for seed in range(_SEEDS):
        trial = await _trial(agency, given, seed, None)
        calls = [call.started for call in trial.calls.values() if call.started.kind == "model"]
        work = {call.key: _work(trial.tasks[call.task].card.to, call.key) for call in calls}
        for use in dict.fromkeys(call.target for call in calls if work[call.key] not in found):
            real = open_model(specs[use])
            await _trial(agency, given, seed, echo := _Echo(real, trial))
            for call in (call for call in calls if call.target == use and call.key in echo.requests):
                found.setdefault(work[call.key], _preview(real.as_sent(echo.requests[call.key]), use))
        reached = {one.role for one in found.values()}
        if not (unreached := [one for one in unreached if one.role not in reached]):
            break
    return [*found.values(), *unreached]


def _work(role: str, key: str) -> str:
    """The same for every item, part, revision, planned task and turn of one piece of work."""
    return role + " " + re.sub(r"/plan-\d+/[^/]+|/turn-.*|\[\d+\]|(?<=/)([^/]+)-\d+", r"\1", key)


async def _trial(agency: Agency, given: Mapping[str, Any], seed: int, model: Model | None) -> RunState:
    states: list[RunState] = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        async with Runner(scratch, model=model, on_event=lambda state, _: states.append(state)) as runner:
            await simulate(runner, agency, range(seed, seed + 1), given, 1, approve=True)
    return states[-1]


def _preview(request: Request, model: str) -> Preview:
    frame = request.frame
    messages = [{"role": message.role, "text": message.text} for message in request.messages]
    tools = [msgspec.structs.asdict(tool) for tool in frame.tools]
    return Preview(frame.role, request.key, model, frame.system, messages, tools, frame.schema)


def _system_prompts(agency: Agency) -> list[Preview]:
    found = []
    for one in agency.tree():
        names = [role.id for step in one.flow.values() for role in uses.roles_of(one, step)]
        names += [decider.by for step in one.flow.values() for decider in uses.deciders_of(one, step)]
        systems = Program(one).systems
        found += [
            Preview(id, None, one.chain(role)[0].use, systems[id]) for id, role in one.roles.items() if id in names
        ]
    return found
