"""Anthropic's Messages API."""

from typing import Any

from msgspec.structs import replace

from agency_agents.core.messages import Message, Reply, Request, ToolCall
from agency_agents.models import remote
from agency_agents.models.faults import Rejection
from agency_agents.models.ladder import Plan, wire_name
from agency_agents.patterns import regex
from agency_agents.values import dumps, lookup

_THINKING = "thinking"
"""In `opaque`: each thinking block, with its place in the message."""
_STALE = regex(r"bound to a different conversation")
_CACHED = {"cache_control": {"type": "ephemeral"}}


class AnthropicModel(remote.HttpModel):
    path = "/v1/messages"
    takes_v1 = False

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    async def send(self, plan: Plan, request: Request) -> Reply:
        try:
            return await super().send(plan, request)
        except Rejection as rejection:
            # Newer models tie their thinking to the tools on offer, which change between turns.
            if not _STALE.search(rejection.words):
                raise
        messages = tuple(replace(message, opaque={}) for message in request.messages)
        return await super().send(plan, replace(request, messages=messages))

    def body(self, plan: Plan, request: Request) -> dict[str, Any]:
        turns: list[dict[str, Any]] = []
        for message in request.messages:
            role = "assistant" if message.role == "assistant" else "user"
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += _blocks(message)
        if request.frame.tools:  # the next turn will send all of this again
            turns[-1]["content"][-1] |= _CACHED
        body: dict[str, Any] = {
            "model": self.name,
            "max_tokens": request.max_output_tokens,
            "system": [{"type": "text", "text": plan.system} | _CACHED],
            "messages": turns,
        }
        if plan.temperature is not None:
            body["temperature"] = min(plan.temperature, 1)
        if plan.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema} for tool in plan.tools
            ]
        if plan.force:
            body["tool_choice"] = {"type": "any"}
        if plan.mode == "schema":
            bound = {"format": {"type": "json_schema", "schema": plan.schema}}
            body["output_config"] = plan.profile.body.get("output_config", {}) | bound
        return body

    def read(self, data: Any, request: Request) -> Reply:
        blocks, stop, used = data["content"], data.get("stop_reason"), data.get("usage") or {}
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = tuple(
            ToolCall(block["id"], block["name"], dumps(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        )
        thinking = [[n, block] for n, block in enumerate(blocks) if "thinking" in block["type"]]
        why = lookup(data, ("stop_details", "explanation")) or text or "it gave no reason"
        fresh = used.get("input_tokens")
        cached, written = (used.get(f"cache_{k}_input_tokens") or 0 for k in ("read", "creation"))
        return Reply(
            text,
            calls,
            {_THINKING: thinking} if thinking else {},
            cut_short=stop in ("max_tokens", "model_context_window_exceeded"),
            refusal=why if stop == "refusal" else "",
            usage=remote.usage(
                None if fresh is None else fresh + cached + written,
                used.get("output_tokens"),
                cached,
                written,
                lookup(used, ("output_tokens_details", "thinking_tokens")) or 0,
            ),
        )


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}]
    blocks: list[dict[str, Any]] = [
        {"type": "tool_use", "id": c.id, "name": wire_name(c.name), "input": remote.arguments_of(c)}
        for c in message.calls
    ]
    if message.text.strip() or not blocks:  # neither a message nor a text may be blank
        blocks.insert(0, {"type": "text", "text": message.text if message.text.strip() else "…"})
    for place, block in message.opaque.get(_THINKING, ()):
        blocks.insert(min(place, len(blocks) - 1), block)  # thinking may not come last
    return blocks
