"""A run, a task and a call as spans, by OpenTelemetry's GenAI conventions (v1.41)."""

from collections.abc import Iterator
from typing import Any

from agency_agents.core.bounds import MODEL_RETRIES
from agency_agents.core.state import RunState
from agency_agents.core.workbench import Call, Task
from agency_agents.values import dumps, plain
from agency_agents.views.result import model_of, spend

Attributes = dict[str, Any]
Named = tuple[str, Attributes]
_PROVIDERS = {"gemini": "gcp.gemini", "vertex": "gcp.vertex_ai", "bedrock": "aws.bedrock", "azure": "azure.ai.openai"}


def of_run(state: RunState) -> Named:
    marks = {"agency.twin": state.start.twin is not None, "agency.shadow": state.start.shadow}
    return _operation(state, "invoke_workflow", "workflow.name", state.agency.name, marks)


def of_task(state: RunState, task: Task) -> Named:
    """A step that no role or agency does has no operation in the conventions."""
    flow, step, card = state.flow_of(task), state.step_of(task), task.card
    facts = {"agency.task": task.id, "agency.step": card.step}
    if card.to in flow.agency.roles and (card.parent or step.role):
        return _operation(state, "invoke_agent", "agent.name", card.to, facts)
    if step.agency and not card.parent:
        return _operation(state, "invoke_workflow", "workflow.name", flow.agency.agencies[step.agency].name, facts)
    return f"step {card.step}", facts | {"gen_ai.conversation.id": state.id}


def of_call(state: RunState, call: Call) -> Named:
    started = call.started
    facts: Attributes = {"agency.call": started.key, "agency.instead": started.instead or None}
    if started.kind != "model":
        facts |= {"agency.effect": started.kind, "agency.operation": started.operation or None}
        return _operation(state, "execute_tool", "tool.name", started.target, facts)
    provider, _, model = started.target.partition(":")
    facts["gen_ai.provider.name"] = "twin" if state.start.twin is not None else _PROVIDERS.get(provider, provider)
    return _operation(state, "chat", "request.model", model or provider, facts)


def _operation(state: RunState, operation: str, key: str, name: str, more: Attributes) -> Named:
    facts = {"gen_ai.operation.name": operation, f"gen_ai.{key}": name, "gen_ai.conversation.id": state.id} | more
    return f"{operation} {name}", {key: value for key, value in facts.items() if value is not None}


def outcome(call: Call) -> Attributes:
    """Only a model's call carries usage, so that a sum over spans counts nothing twice."""
    if call.started.kind != "model":
        return {}
    used, provider = call.usage, call.started.target.partition(":")[0]
    facts = {
        "gen_ai.response.model": model_of(call).removeprefix(provider + ":") or None if call.result else None,
        "gen_ai.usage.input_tokens": used.input_tokens,
        "gen_ai.usage.output_tokens": used.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": used.cached_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": used.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": used.reasoning_tokens or None,
        "agency.cost_usd": spend(used).cost_usd,
        "agency.usage_is_estimated": bool(used.estimated_calls) or None,
    }
    return {key: value for key, value in facts.items() if value is not None}


def content(state: RunState, call: Call) -> Attributes:
    """Prompts, replies, arguments and results: only for a user who has opted in."""
    started, result = call.started, plain(call.result)
    if started.frame is None:
        said = {"tool.call.arguments": started.input.value, "tool.call.result": result}
    else:
        said = {
            "system_instructions": [{"type": "text", "content": plain(started.frame.value)["system"]}],
            "input.messages": [{"role": m["role"], "parts": list(_parts(m))} for m in _conversation(state, call)],
            "output.messages": result and [_reply(result)],
        }
    return {f"gen_ai.{key}": dumps(value) for key, value in said.items() if value is not None}


def _conversation(state: RunState, call: Call) -> list[Any]:
    """The journal has each message once: a call adds to the one that it follows, and to that one's reply."""
    messages: list[Any] = plain(call.started.input.value)
    while before := state.calls.get(call.started.follows):
        tries = (state.calls.get(f"{before.started.key}/try-{n}") for n in range(2, 2 + MODEL_RETRIES))
        reply = plain(next((one.result for one in (before, *tries) if one and one.result), {}))
        messages, call = [*plain(before.started.input.value), reply | {"role": "assistant"}, *messages], before
    return messages


def _reply(reply: dict[str, Any]) -> dict[str, Any]:
    reasons = {"cut_short": "length", "refusal": "content_filter", "calls": "tool_call"}
    reason = next((reason for key, reason in reasons.items() if reply.get(key)), "stop")
    return {"role": "assistant", "parts": list(_parts(reply)), "finish_reason": reason}


def _parts(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if message.get("call_id"):
        yield {"type": "tool_call_response", "id": message["call_id"], "response": message.get("text", "")}
    elif message.get("text"):
        yield {"type": "text", "content": message["text"]}
    yield from ({"type": "tool_call"} | call for call in message.get("calls", ()))
