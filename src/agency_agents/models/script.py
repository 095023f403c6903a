"""A model that says what it is told to, for tests."""

import inspect
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from agency_agents.core.messages import Reply, Request, ToolCall, estimate_tokens
from agency_agents.core.usage import Usage
from agency_agents.definition.agency import ModelSpec, Price
from agency_agents.errors import CallError
from agency_agents.models.base import FREE, Model
from agency_agents.values import as_text, dumps


@dataclass(frozen=True)
class Call:
    """A scripted tool call."""

    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)


class Script(Model):
    """Replies by role: `Script(writer=[{"title": 7}, {"title": "Launch day"}])`.

    A role has a list of replies, used in order, or a function from the request to a reply. A
    reply is a value, raw text, a `Call` or a tuple of them, or an exception to raise. A call
    that the script does not expect fails its task.
    """

    def __init__(self, **roles: Any) -> None:
        super().__init__(ModelSpec(use="script:"), "")
        self._roles = {role: s if callable(s) else deque(s) for role, s in roles.items()}
        self.requests: list[Request] = []

    def price(self) -> Price:
        return FREE

    def unused(self) -> dict[str, list[Any]]:
        return {role: list(s) for role, s in self._roles.items() if not callable(s) and s}

    def prompts(self, role: str) -> list[str]:
        """Everything that each of a role's requests showed it."""
        return [shown(request) for request in self.requests if request.frame.role == role]

    async def reply(self, request: Request) -> Reply:
        self.requests.append(request)
        if not (script := self._roles.get(request.frame.role)):
            cause = f"the script has no reply left for role '{request.frame.role}'"
            raise CallError("script", cause, unsent=True)
        said = script if callable(script) else script.popleft()
        said = said(request) if callable(said) else said
        return as_reply(await said if inspect.isawaitable(said) else said, request)


def shown(request: Request) -> str:
    return "\n".join((request.frame.system, *(message.text for message in request.messages)))


def as_reply(said: Any, request: Request) -> Reply:
    if isinstance(said, BaseException):
        raise said
    if isinstance(said, Reply):
        return said
    wanted = (said,) if isinstance(said, Call) else said if isinstance(said, tuple) else ()
    calls = tuple(
        ToolCall(f"call_{len(request.messages)}_{n}", call.tool, dumps(call.arguments)) for n, call in enumerate(wanted)
    )
    text = "" if calls else as_text(said)
    written = estimate_tokens(text + "".join(call.arguments for call in calls))
    output = min(max(written, 1), request.max_output_tokens)
    usage = Usage(input_tokens=estimate_tokens(shown(request)), output_tokens=output)
    return Reply(text, calls, cut_short=written > output, usage=usage)
