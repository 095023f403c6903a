"""Model providers on loopback: each records what it was sent, and answers in its own protocol."""

import json
from contextlib import contextmanager

from aiohttp import web
from support import serving

COMPATIBLE = ("openai", "gemini", "deepseek", "qwen", "openrouter", "vllm", "llamacpp")
PROVIDERS = (*COMPATIBLE, "anthropic", "ollama")
LOOK = '''
@tool(effect="read")
def look(word: str) -> str:
    """Look a word up."""
    return "赵箭 wrote of " + word
'''
USED = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


def chat(content=None, calls=(), finish="stop", usage=USED, **more):
    message = {"role": "assistant", "content": content, **more}
    for n, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"c{n}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def claude(content=None, calls=(), stop="end_turn", before=(), **usage):
    blocks = [*before, *([{"type": "text", "text": content}] if content else ())]
    for n, (name, arguments) in enumerate(calls):
        blocks.append({"type": "tool_use", "id": f"c{n}", "name": name, "input": arguments})
    usage = {"input_tokens": 100, "output_tokens": 20} | usage
    return {"content": blocks, "stop_reason": stop, "usage": usage}


def ollama(content="", calls=(), thinking=None, **more):
    wanted = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    message = {"role": "assistant", "content": content, "tool_calls": wanted, "thinking": thinking}
    return {"message": message, "done": True, "prompt_eval_count": 100, "eval_count": 20} | more


def says(provider, *content, **calls):
    return {"anthropic": claude, "ollama": ollama}.get(provider, chat)(*content, **calls)


def error(status, message, headers=None, **more):
    body = {"error": {"message": message, **more}}
    return lambda _: web.json_response(body, status=status, headers=headers)


def offered(body):
    """The tools in a request, by name."""
    tools = [tool.get("function", tool) for tool in body.get("tools", ())]
    return {tool["name"]: tool.get("parameters") or tool["input_schema"] for tool in tools}


class StandIn:
    """Gives its replies in order, and repeats the last. One may be a function of the request."""

    def __init__(self, replies):
        self.replies, self.bodies, self.requests, self.raw = list(replies), [], [], []
        self.props = {}

    async def handle(self, request):
        if request.path == "/props":  # llama.cpp's
            return web.json_response(self.props)
        self.raw.append(await request.read())
        self.bodies.append(json.loads(self.raw[-1]))
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        reply = reply(self.bodies[-1]) if callable(reply) else reply
        return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)


@contextmanager
def stand_in(*replies):
    server = StandIn(replies)
    with serving(server.handle) as server.url:
        yield server


def writer(team, use, url=None, role="", output="output: {title: string}", tools=None, **settings):
    """An agency of one role, on one model. A setting of None is left out."""
    spec = {"use": use, "base_url": url, "price": {"input": 1, "output": 2}} | settings
    spec = {key: value for key, value in spec.items() if value is not None}
    agency = {
        "input": {"request": "string"},
        "models": {"default": spec},
        "flow": {"draft": {"role": "writer", "reads": ["input.request"], "on_failure": "fail"}},
        "output": "draft",
    }
    return team(json.dumps(agency), tools=tools, writer=f"---\n{output}\n{role}\n---\nWrite.")
