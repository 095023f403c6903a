"""Ollama's own API: only there can the window be set, and a long prompt refused instead of cut."""

import re
from typing import Any

from agency_agents.core.messages import Message, Reply, Request
from agency_agents.definition.agency import Price
from agency_agents.errors import CallError
from agency_agents.models import remote
from agency_agents.models.ladder import Plan, wire_name
from agency_agents.models.openai import function


class OllamaModel(remote.HttpModel):
    path = "/api/chat"
    takes_v1 = False
    timeout = 900
    window = 16_384

    def url_from_environment(self) -> str:
        """OLLAMA_HOST may lack a scheme and a port, and may be the address that it listens on."""
        host = re.sub(r"^(0\.0\.0\.0|(?=:\d))", "127.0.0.1", super().url_from_environment())
        if not host or "://" in host:
            return host
        return f"http://{host}" if re.search(r":\d+/?$", host) else f"http://{host}:11434"

    def price(self) -> Price | None:
        return None if self.name.endswith((":cloud", "-cloud")) else super().price()

    def body(self, plan: Plan, request: Request) -> dict[str, Any]:
        names = {c.id: wire_name(c.name) for message in request.messages for c in message.calls}
        system = {"role": "system", "content": plan.system}
        options: dict[str, Any] = {"num_ctx": self.window, "num_predict": request.max_output_tokens}
        if plan.temperature is not None:
            options["temperature"] = plan.temperature
        body = {
            "model": self.name,
            "messages": [system, *(_message(message, names) for message in request.messages)],
            "options": plan.profile.body.get("options", {}) | options,
            "stream": False,
            "truncate": False,
            "shift": False,
        }
        if plan.tools:
            body["tools"] = list(map(function, plan.tools))
        if plan.mode in ("schema", "json"):
            body["format"] = plan.schema or "json"
        return body

    def read(self, data: Any, request: Request) -> Reply:
        message, read = data["message"], data.get("prompt_eval_count")
        if read and self.window and read >= self.window:  # an old server ignores `truncate`
            raise CallError("window", f"the prompt filled its window of {self.window:,} tokens")
        text, opaque = remote.without_thinking(message.get("content") or "")
        if thinking := message.get("thinking"):
            opaque["thinking"] = thinking
        return Reply(
            text,
            remote.tool_calls(message.get("tool_calls"), request),
            opaque,
            cut_short=data.get("done_reason") == "length" or data.get("done") is False,
            usage=remote.usage(read, data.get("eval_count")),
        )


def _message(message: Message, names: dict[str, str]) -> dict[str, Any]:
    opaque = message.opaque
    sent = {"role": message.role, "content": opaque.get(remote.THINK, "") + message.text}
    if "thinking" in opaque:
        sent["thinking"] = opaque["thinking"]
    if message.call_id:
        sent |= {"tool_call_id": message.call_id, "tool_name": names.get(message.call_id, "")}
    if message.calls:
        sent["tool_calls"] = [
            {"id": c.id, "function": {"name": names[c.id], "arguments": remote.arguments_of(c)}} for c in message.calls
        ]
    return sent
