"""Chat Completions: OpenAI, and the providers and servers that speak its protocol."""

from typing import Any

from agency_agents.core.messages import Message, Offer, Reply, Request
from agency_agents.core.usage import Usage
from agency_agents.errors import CallError
from agency_agents.models import remote
from agency_agents.models.ladder import Plan, wire_name
from agency_agents.values import dumps

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_CALLS = "calls"
"""In `opaque`: each call's `extra_content`, such as Gemini's thought signature."""


class OpenAIModel(remote.HttpModel):
    path = "/chat/completions"

    def body(self, plan: Plan, request: Request) -> dict[str, Any]:
        system = {"role": "system", "content": plan.system}
        body: dict[str, Any] = {
            "model": self.name,
            "messages": [system, *map(_message, request.messages)],
            plan.profile.cap_field: request.max_output_tokens,
        }
        if plan.temperature is not None:
            body["temperature"] = plan.temperature
        if plan.tools:
            body["tools"] = list(map(function, plan.tools))
        if plan.force:
            body["tool_choice"] = "required"
        if plan.mode == "schema":
            bound = {"name": "reply", "strict": plan.strict, "schema": plan.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": bound}
        elif plan.mode == "json":
            body["response_format"] = {"type": "json_object"}
        return body

    def read(self, data: Any, request: Request) -> Reply:
        choice = data["choices"][0]
        message, finish = choice.get("message") or {}, choice.get("finish_reason")
        if finish in ("error", "insufficient_system_resource"):
            cause = f"it broke off in mid-reply ({finish})"
            raise CallError("provider", cause, transient=True, unknown=True)
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text") or "" for part in content)
        text, opaque = remote.without_thinking(content)
        opaque |= {key: message[key] for key in _REASONING if message.get(key) is not None}
        sent = message.get("tool_calls") or ()
        calls = remote.tool_calls(sent, request)
        extras = zip(calls, (call.get("extra_content") for call in sent), strict=True)
        if signed := {call.id: extra for call, extra in extras if extra}:
            opaque[_CALLS] = signed
        refusal = message.get("refusal") or ""
        if not refusal and str(finish).startswith("content_filter"):
            refusal = "its content filter stopped the reply"
        used = _usage(data.get("usage") or {})
        return Reply(text, calls, opaque, finish == "length", refusal, usage=used)


def function(tool: Offer) -> dict[str, Any]:
    about = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": about}


def _message(message: Message) -> dict[str, Any]:
    opaque = message.opaque
    sent = {"role": message.role, "content": opaque.get(remote.THINK, "") + message.text}
    sent |= {key: opaque[key] for key in _REASONING if key in opaque}
    if message.call_id:
        sent["tool_call_id"] = message.call_id
    for call in message.calls:
        called = {"name": wire_name(call.name), "arguments": dumps(remote.arguments_of(call))}
        entry = {"id": call.id, "type": "function", "function": called}
        if extra := opaque.get(_CALLS, {}).get(call.id):
            entry["extra_content"] = extra
        sent.setdefault("tool_calls", []).append(entry)
    return sent


def _usage(used: dict[str, Any]) -> Usage | None:
    prompt, completion = used.get("prompt_tokens"), used.get("completion_tokens")
    if prompt is None or completion is None:
        return None
    # Gemini counts thinking in the total only.
    output = max(completion, (used.get("total_tokens") or 0) - prompt)
    read, wrote = (used.get(f"{side}_tokens_details") or {} for side in ("prompt", "completion"))
    return remote.usage(
        prompt,
        output,
        read.get("cached_tokens") or used.get("prompt_cache_hit_tokens") or 0,
        read.get("cache_write_tokens") or 0,
        wrote.get("reasoning_tokens") or output - completion,
    )
