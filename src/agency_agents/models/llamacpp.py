"""llama.cpp's server, which is asked what it can do before its first request."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress

from msgspec.structs import replace

from agency_agents.errors import CallError
from agency_agents.models.openai import OpenAIModel
from agency_agents.models.wire import Wire
from agency_agents.values import lookup

_PROPS_SECONDS = 10


class LlamaCppModel(OpenAIModel):
    timeout = 900

    async def prepare(self, say: Callable[[str], None]) -> None:
        wire = Wire(self.endpoint.removesuffix("/v1"), "/props", self.headers(self._key))
        with suppress(CallError, TimeoutError):  # the first real request will say what is wrong
            async with aclosing(wire), asyncio.timeout(_PROPS_SECONDS):
                props = await wire.ask(None)
            # It would ignore the tools without a word.
            if lookup(props, ("chat_template_caps", "supports_tools")) is False:
                self._profile = replace(self._profile, tools=False)
            # It would queue the other requests, and they would time out there.
            if isinstance(slots := props.get("total_slots"), int) and slots > 0 and "slots" not in self.spec.profile:
                self.slots = slots
