"""How a frame is put to a provider: the strongest way that it has to bind a reply to a schema.

The rungs are a schema in the decoder, a forced tool whose arguments are the reply, JSON mode, and
words in the prompt. An endpoint that rejects one says so at no cost, and gets the next.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from agency_agents.core.messages import Frame, Offer, Reply, Request, ToolCall
from agency_agents.models import emulation
from agency_agents.models.profiles import Mode, Profile
from agency_agents.models.sketch import sketch, work_sketch
from agency_agents.models.subset import Inexpressible, for_grammar, parameters, subset
from agency_agents.patterns import regex
from agency_agents.values import Schema, digest, dumps

DELIVER = "final_result"
_NAME = regex(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_NO_TOOLS = regex(
    r"support (tools|tool use|function call)|enable-auto-tool-choice|--jinja"
    r"|(tools|tool calling|function calling)( with reasoning_effort)?\W* (is|are) not supported",
    re.IGNORECASE,
)
_NO_MODE = regex(
    r"response.format|output_config|schema|json.(object|mode)|grammar|mime.type|structured.output"
    r"|tools|function|requested parameters",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Plan:
    """A frame, in the terms that one provider takes."""

    profile: Profile
    mode: Mode
    system: str
    tools: tuple[Offer, ...]
    names: dict[str, str]
    """Each tool's real name, by the one that it is offered under."""
    force: bool
    schema: Schema
    """For the decoder, in `schema` mode."""
    strict: bool
    """`schema` keeps to OpenAI's strict subset."""
    temperature: float | None

    def restore(self, reply: Reply) -> Reply:
        """Gives tools their real names, and makes the arguments of DELIVER the text."""
        if not reply.calls:
            return reply
        final = [call for call in reply.calls if call.name == DELIVER and self.mode == "tool"]
        calls = tuple(
            ToolCall(call.id, self.names.get(call.name, call.name), call.arguments)
            for call in reply.calls
            if call not in final
        )
        # A result written beside other calls has not seen what they return.
        return replace(reply, calls=calls, text=reply.text if calls else final[0].arguments)


def wire_name(name: str) -> str:
    """A name that every provider takes. The digest keeps `a.b` apart from `a_b`."""
    if _NAME.fullmatch(name) and name != DELIVER:
        return name
    return f"{re.sub(r'^(?=[0-9])|[^A-Za-z0-9]+', '_', name)[:57]}_{digest(name, 6)}"


def plan_for(request: Request, profile: Profile, rejected: tuple[Mode, ...] = ()) -> Plan:
    own = request.frame.schema
    frame = request.frame if profile.tools else emulation.without_tools(request).frame
    tools = [_offer(tool, profile) for tool in frame.tools]
    mode = next((m for m in profile.modes if m not in rejected and _fits(m, frame, profile)), None)
    system, schema, strict = frame.system, {}, False
    if frame.schema and mode == "schema":
        schema = _closed(frame.schema, profile) or subset(frame.schema, profile.keywords)
        with suppress(Inexpressible):
            strict = "anyOf" not in schema and schema == subset(schema, profile.keywords, "strict")
        schema = schema if profile.sees_schema else for_grammar(schema)
    if frame.schema and mode == "tool":
        arguments = parameters(frame.schema, profile.keywords)
        tools.append(Offer(DELIVER, "Give your result. This ends your work.", arguments))
    elif own and not profile.sees_schema and (mode == "schema" or profile.choices):
        system += f"\n\nReply in JSON, as: {work_sketch(own) or sketch(own)}"
    elif own and mode != "schema":
        system += f"\n\nYour result is one JSON object with this schema: {dumps(subset(own, ()))}"
    return Plan(
        profile,
        mode or "prompt",
        system,
        tuple(tools),
        {wire_name(tool.name): tool.name for tool in frame.tools},
        bool(tools) and profile.force_tool and (mode == "tool" or frame.schema is None),
        schema,
        strict,
        frame.temperature if profile.temperature else None,
    )


def _offer(tool: Offer, profile: Profile) -> Offer:
    name = wire_name(tool.name)
    # The role's instructions use the real name.
    description = tool.description if name == tool.name else f"{tool.name}: {tool.description}"
    return Offer(name, description, parameters(tool.schema, profile.keywords))


def _fits(mode: Mode, frame: Frame, profile: Profile) -> bool:
    if frame.schema is None:
        return False
    if mode == "tool":  # unforced, a model answers in prose
        return profile.tools and profile.force_tool and "properties" in frame.schema
    if mode != "prompt" and frame.tools and not profile.schema_with_tools:
        return False
    return mode != "schema" or profile.objects != "closed" or bool(_closed(frame.schema, profile))


def _closed(schema: Schema, profile: Profile) -> Schema | None:
    with suppress(Inexpressible):
        if "anyOf" not in schema:
            return subset(schema, profile.keywords, profile.objects)
    return None


def lesson(plan: Plan, rejection: str) -> dict[str, Any]:
    """What a rejection shows to be wrong in the profile, whatever the frame."""
    if plan.temperature is not None and "temperature" in rejection:
        return {"temperature": False}
    if plan.profile.cap_field == "max_tokens" and "max_completion_tokens" in rejection:
        return {"cap_field": "max_completion_tokens"}
    if plan.tools and _NO_TOOLS.search(rejection):
        return {"tools": False}
    if plan.force and re.search("tool.choice", rejection):
        return {"force_tool": False}
    return {}


def rejects_mode(plan: Plan, rejection: str) -> bool:
    return plan.mode != "prompt" and bool(_NO_MODE.search(rejection))
