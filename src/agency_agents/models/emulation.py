"""Tool calls for a model that has none: a call is a JSON reply, and its result a user message."""

import msgspec
from msgspec.structs import replace

from agency_agents.core.messages import Message, Reply, Request, ToolCall
from agency_agents.definition.schemas import EVIDENCE, closed
from agency_agents.models.sketch import sketch
from agency_agents.values import dumps

TOOL, ARGUMENTS = "tool", "arguments"


def leads_with_tools(request: Request) -> bool:
    """A small model writes the first form at the end of its prompt. That is a call, until it has something to go on."""
    has_result = any(message.role == "tool" for message in request.messages)
    return bool(request.frame.tools) and not has_result and EVIDENCE not in dumps(request.frame.schema)


def without_tools(request: Request) -> Request:
    """The same request as plain chat. Its schema is then an `anyOf`, with a form for each tool."""
    frame = request.frame
    messages: list[Message] = []
    for message in request.messages:
        if message.calls:
            text = "\n".join(f'{{"{TOOL}": {dumps(c.name)}, "{ARGUMENTS}": {c.arguments}}}' for c in message.calls)
            message = Message("assistant", text)
        elif message.role == "tool":
            message = Message("user", f"Result: {message.text}")
        if messages and messages[-1].role == message.role:  # some chat templates insist on turns
            message = Message(message.role, f"{messages.pop().text}\n{message.text}")
        messages.append(message)
    if not frame.tools:
        return replace(request, messages=tuple(messages))
    if leads_with_tools(request):
        names = " | ".join(dumps(tool.name) for tool in frame.tools)
        call = f'{{"{TOOL}": {names}, "{ARGUMENTS}": {{...}}}}'
        messages[-1] = Message("user", f"{messages[-1].text}\nIf a tool is needed, reply as: {call}")
    forms = [closed({TOOL: {"const": tool.name}, ARGUMENTS: tool.schema}) for tool in frame.tools]
    listed = "\n".join(f"{tool.description}\n{sketch(form)}" for tool, form in zip(frame.tools, forms, strict=True))
    own = [] if frame.schema is None else frame.schema.get("anyOf", [frame.schema])
    system = f"{frame.system}\n\nTo use a tool, reply with its JSON. Your tools:\n{listed}"
    frame = replace(frame, system=system, schema={"anyOf": [*own, *forms]}, tools=())
    return replace(request, frame=frame, messages=tuple(messages))


def with_calls(reply: Reply, request: Request) -> Reply:
    try:
        value = msgspec.json.decode(reply.text)
    except (msgspec.DecodeError, RecursionError):
        return reply
    if not (request.frame.tools and isinstance(value, dict) and value.keys() == {TOOL, ARGUMENTS}):
        return reply
    call = ToolCall(f"call_{len(request.messages)}", str(value[TOOL]), dumps(value[ARGUMENTS]))
    return replace(reply, text="", calls=(call,))
