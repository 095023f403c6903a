"""Tools as a model is offered them, and the runtime's own tools for choosing and requesting one."""

from agency_agents.core.messages import Offer
from agency_agents.definition.agency import Tool
from agency_agents.definition.schemas import closed, inline
from agency_agents.values import Schema, shorten

CHOOSE, REQUEST = "choose_tool", "request_tool"


def offer(tool: Tool) -> Offer:
    """Without the pinned arguments, which a model neither sees nor sets."""
    schema: Schema = {"type": "object", "properties": {}} | inline(tool.input_schema or {})
    schema["properties"] = {n: s for n, s in schema["properties"].items() if n not in tool.pinned}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name not in tool.pinned]
    return Offer(tool.name, tool.description, schema)


def chooser(offers: list[Offer]) -> Offer:
    """The first of two stages: names and one line each, with no schemas."""
    schema = closed({"tool": {"type": "string", "enum": [one.name for one in offers]}})
    return Offer(CHOOSE, "Choose a tool to call next:\n" + _listed(offers), schema)


def requester(tools: list[Tool]) -> Offer:
    names = {"type": "string", "enum": [tool.name for tool in tools]}
    about = "Ask to be granted a tool for a limited time:\n" + _listed([offer(t) for t in tools])
    return Offer(REQUEST, about, closed({"tool": names, "reason": {"type": "string"}}))


def _listed(offers: list[Offer]) -> str:
    return "\n".join(f"- {one.name}: {shorten(' '.join(one.description.split()), 160)}" for one in offers)
