"""Any OpenAI-compatible Chat Completions endpoint."""

import os
from typing import Any

import aiohttp
import msgspec

from agency_agents.core.messages import Message, Reply, Request, ToolCall
from agency_agents.core.usage import Usage
from agency_agents.definition.agency import ModelSpec
from agency_agents.errors import CallError, SetupError
from agency_agents.models.base import Model

_HOSTED = "https://api.openai.com/v1"


class OpenAIModel(Model):
    def __init__(self, spec: ModelSpec, name: str) -> None:
        super().__init__(spec, name)
        self.endpoint = (spec.base_url or os.environ.get("OPENAI_BASE_URL") or _HOSTED).rstrip("/")
        # OpenAI's key does not go to another host just because an agency names one.
        self._key_env = spec.api_key_env or ("" if spec.base_url else "OPENAI_API_KEY")
        self._session: aiohttp.ClientSession | None = None

    def check(self) -> None:
        if (self.spec.api_key_env or self.endpoint == _HOSTED) and not self.secrets():
            raise SetupError("missing-key", f"{self._key_env} is not set", "set it to your API key")

    def secrets(self) -> list[str]:
        return [key] if (key := os.environ.get(self._key_env)) else []

    async def reply(self, request: Request) -> Reply:
        frame = request.frame
        messages = [{"role": "system", "content": frame.system}, *map(_message, request.messages)]
        body: dict[str, Any] = {
            "model": self.name,
            "messages": messages,
            "max_tokens": request.max_output_tokens,
        }
        if frame.temperature is not None:
            body["temperature"] = frame.temperature
        if frame.schema:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": frame.schema},
            }
        if frame.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": t.name,
                        "description": t.description,
                        "parameters": t.schema,
                    },
                }
                for t in frame.tools
            ]
        data = await self._post(body)
        choice, used = data["choices"][0], data.get("usage")
        calls = tuple(
            ToolCall(c["id"], c["function"]["name"], c["function"]["arguments"])
            for c in choice["message"].get("tool_calls") or ()
        )
        usage = Usage(0, 0, used["prompt_tokens"], used["completion_tokens"]) if used else None
        return Reply(
            choice["message"].get("content") or "",
            calls,
            cut_short=choice.get("finish_reason") == "length",
            usage=usage,
        )

    async def _post(self, body: dict[str, Any]) -> Any:
        if self._session is None:
            headers = {"Content-Type": "application/json"}
            for key in self.secrets():
                headers["Authorization"] = f"Bearer {key}"
            connector = aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(
                connector=connector, headers=headers, timeout=aiohttp.ClientTimeout()
            )
        try:
            async with self._session.post(
                f"{self.endpoint}/chat/completions", data=msgspec.json.encode(body)
            ) as response:
                data = await response.read()
        except aiohttp.ClientError as error:
            unsent = isinstance(error, aiohttp.ClientConnectorError)
            raise CallError(
                "connection", str(error), transient=True, unsent=unsent, unknown=not unsent
            ) from error
        if response.status != 200:
            transient = response.status in (408, 409, 429) or response.status >= 500
            raise CallError(
                "provider",
                f"{response.status}: {data.decode(errors='replace')[:300]}",
                transient=transient,
            )
        return msgspec.json.decode(data)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _message(message: Message) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.call_id:
        sent["tool_call_id"] = message.call_id
    if message.calls:
        sent["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ]
    return sent
