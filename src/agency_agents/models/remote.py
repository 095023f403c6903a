"""What every model outside this process shares: its profile, its key and the ladder."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from agency_agents.core.messages import Frame, Reply, Request, ToolCall
from agency_agents.core.usage import Usage
from agency_agents.definition.agency import ModelSpec, Price
from agency_agents.errors import AgencyError, CallError, SetupError, UsageError
from agency_agents.models import emulation, ladder
from agency_agents.models.base import FREE, Model, inert
from agency_agents.models.faults import Rejection, excerpt
from agency_agents.models.ladder import Plan
from agency_agents.models.prices import list_price
from agency_agents.models.profiles import PROVIDERS, Mode, known_profile, overridden
from agency_agents.patterns import regex
from agency_agents.values import as_text, dumps

if TYPE_CHECKING:
    from agency_agents.models.wire import Wire

THINK = "think"
"""In `opaque`: reasoning that came in tags at the start of the text."""
_MAX_PLANS = 256
_URL = regex(r"https?://(\w[\w.-]*|\[[\da-fA-F:]+\])(:\d{1,5})?([/?]\S*)?")


class Remote(Model):
    def __init__(self, spec: ModelSpec, name: str, host: str | None = None) -> None:
        super().__init__(spec, name)
        self._profile = known_profile(spec.use, host)
        self._mistake: AgencyError | None = None
        try:
            given = overridden(self._profile, spec)
            self._profile = replace(given, body=self._profile.body | given.body)
        except UsageError as error:
            self._mistake = error
        self.takes_choices, self.slots = self._profile.choices, self._profile.slots
        self.doubt_calls = self._profile.doubt_calls
        self._plans: dict[bytes, Plan] = {}

    def check(self) -> None:
        if self._mistake:
            raise self._mistake
        if not self.name:
            fix = f"write its name after the colon: {self.spec.use}NAME"
            raise UsageError("unknown-model", f"'{self.spec.use}' names no model", fix)

    def as_sent(self, request: Request) -> Request:
        plan = ladder.plan_for(request, self._profile)
        frame = Frame(request.frame.role, plan.system, plan.schema or None, plan.tools, plan.temperature)
        return replace(request if plan.profile.tools else emulation.without_tools(request), frame=frame)

    @abstractmethod
    async def send(self, plan: Plan, request: Request) -> Reply:
        """Only the messages and the cap of `request` count: `plan` stands for its frame."""

    async def reply(self, request: Request) -> Reply:
        key = hashlib.sha256(msgspec.json.encode(request.frame)).digest()
        plan = self._plans.get(key) or ladder.plan_for(request, self._profile)
        rejected: tuple[Mode, ...] = ()
        while True:
            try:
                reply = await self._send_natively_or_emulated(plan, request)
                break
            except Rejection as rejection:
                if lesson := ladder.lesson(plan, rejection.words):
                    self._profile = replace(self._profile, **lesson)
                    self._plans.clear()
                elif ladder.rejects_mode(plan, rejection.words):
                    rejected += (plan.mode,)  # for this frame only: its schema may be the cause
                else:
                    raise
                plan = ladder.plan_for(request, self._profile, rejected)
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return reply

    async def _send_natively_or_emulated(self, plan: Plan, request: Request) -> Reply:
        if plan.profile.tools:
            return plan.restore(await self.send(plan, request))
        reply = await self.send(plan, emulation.without_tools(request))
        return emulation.with_calls(reply, request)


class HttpModel(Remote):
    """A provider whose protocol is written out here, as `body` and `read`."""

    path: str
    takes_v1 = True
    """False where `path` starts at the server's root, though people write its address with /v1."""

    def __init__(self, spec: ModelSpec, name: str) -> None:
        self._id = spec.use.partition(":")[0]
        self._provider = provider = PROVIDERS[self._id]
        url = (spec.base_url or self.url_from_environment() or provider.url).rstrip("/")
        if not self.takes_v1:
            url = url.removesuffix("/v1")
        super().__init__(spec, name, urlsplit(url).hostname if _URL.fullmatch(url) else None)
        self.endpoint = url
        # A provider's key does not go to another host just because an agency names one.
        self._key_env = spec.api_key_env or ("" if spec.base_url else provider.key_env)
        self._key = os.environ.get(self._key_env, "").strip()
        self._wire: Wire | None = None

    def url_from_environment(self) -> str:
        return os.environ.get(self._provider.url_env, "").strip()

    def check(self) -> None:
        super().check()
        if not _URL.fullmatch(self.endpoint):
            name = "base_url" if self.spec.base_url else self._provider.url_env
            fix = "write it like https://HOST/v1, and put any key in api_key_env's variable"
            raise UsageError("bad-url", f"{name} is not a plain http or https URL", fix)
        needed = self.spec.api_key_env or (self._key_env and self.endpoint == self._provider.url)
        if needed and not self._key:
            raise SetupError("missing-key", f"{self._key_env} is not set", "set it to your API key")
        if not (self._key.isascii() and self._key.isprintable()):
            cause = f"{self._key_env} holds a character that no key has"
            raise SetupError("missing-key", cause, "copy the key again")

    def price(self) -> Price | None:
        if (listed := self._provider.prices) is None:
            return FREE
        if self.endpoint == self._provider.url:
            return list_price(self.name, listed)
        return list_price(self.name, None if listed == "openai" else listed, self.endpoint)

    def secrets(self) -> list[str]:
        return [self._key] if self._key else []

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def body(self, plan: Plan, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, data: Any, request: Request) -> Reply: ...

    async def send(self, plan: Plan, request: Request) -> Reply:
        if self._wire is None:
            from agency_agents.models.wire import Wire  # `check` does without aiohttp

            self._wire = Wire(self.endpoint, self.path, self.headers(self._key))
        if self._provider.prices is None:
            request = replace(request, messages=tuple(replace(m, text=inert(m.text)) for m in request.messages))
        data = await self._wire.ask(plan.profile.body | self.body(plan, request))
        try:
            reply = self.read(data, request)
            if (ran := data.get("model") or self.name) != self.name:
                reply = replace(reply, model=f"{self._id}:{ran}")
            return msgspec.convert(msgspec.to_builtins(reply), Reply)  # checks every type
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"its reply is not in the expected form: {excerpt(dumps(data))}"
            raise CallError("provider", cause, transient=True, unknown=True) from error

    async def close(self) -> None:
        wire, self._wire = self._wire, None
        if wire:
            await wire.aclose()


def usage(input: int | None, output: int | None, cached: int = 0, written: int = 0, reasoning: int = 0) -> Usage | None:
    """None unless both counts are there. No prompt is free, so zero is a server's filler."""
    if not input or output is None or min(input, output, cached, written, reasoning) < 0:
        return None
    cached = min(cached, input)
    return Usage(0, 0, input, output, cached, min(written, input - cached), reasoning)


def tool_calls(calls: Iterable[Any] | None, request: Request) -> tuple[ToolCall, ...]:
    """From `{id, function: {name, arguments}}`. Some servers give no id, or always the same."""
    found: dict[str, ToolCall] = {}
    for n, call in enumerate(calls or ()):
        id, function = call.get("id"), call["function"]
        id = id if id and id not in found else f"call_{len(request.messages)}_{n}"
        found[id] = ToolCall(id, function["name"], as_text(function.get("arguments") or {}))
    return tuple(found.values())


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Servers refuse a history with broken arguments. The call's result says what was wrong."""
    try:
        return msgspec.json.decode(call.arguments, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}


def without_thinking(text: str) -> tuple[str, dict[str, Any]]:
    """The answer, and an `opaque` with the reasoning that came before it."""
    thought, tag, answer = text.partition("</think>")
    opened = thought.lstrip().startswith("<think>")
    # Some chat templates write the opening tag themselves. A tag inside JSON is just text.
    implied = _is_json(answer) and not _is_json(thought)
    return (answer, {THINK: thought + tag}) if opened or implied else (text, {})


def _is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", "```"))
