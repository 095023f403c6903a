"""A stand-in for a model behind /POLICY/v1/chat/completions. It prints its port.

A policy sees only the text of a request and the tools on offer, so it cannot tell who is asking.
It returns tool calls, or what it has to say, which is then put into whichever schema was asked for.
GET /counts gives the totals since it was last asked.
"""

import asyncio
import json
import re
import socket
from collections import Counter

import work
from aiohttp import web

RUNAWAY_CALLS = 60
TOKEN = re.compile(r" ?\w+| ?[^\w\s]+|\s+")
"""A word or a run of punctuation, as tokenisers split text before they merge it."""
ON_REQUEST = {"_status": "done", "_note": "", "score": 7, "kind": "style", "priority": "low", "reopen": None}
"""Said only where a schema has a place for it."""
counts = Counter()


def note(text, results, tools):
    """Counts the hops, so that the last title proves that each role saw the one before."""
    job, hop = max(re.findall(r"job-(\d+) hop-(\d)", text), default=("0", "0"))
    return {"title": f"job-{job} hop-{int(hop) + 1}", "body": work.prose(job + hop, 60), "tags": ["shore", "tides"]}


def publish(text, results, tools):
    return [("record", {"text": "published"})] if "record" in tools and not results else note(text, results, tools)


def consult(text, results, tools):
    job, turns = re.search(r"job-(\d+) hop-0 in (\d+) turns", text).groups()
    return [("look_up", {"entry": f"{job}.{results}"})] if results < int(turns) else note(text, results, tools)


def loop(text, results, tools):
    return [("look_up", {"entry": "tides"})]


def wander(text, results, tools):
    return [("look_up", {"entry": f"tides {results}"})]


def invalid(text, results, tools):
    return '{"title": 7, "tags": '


def revise(text, results, tools):
    """The reviewer lists two misspellings a round. The writer corrects them, and writes all that its schema asks."""
    wrong = {n: word for n, word in work.MISSPELT.items() if word in text}
    if work.REVIEWER in text:
        changes = [{"where": f"paragraphs.{n}", "fix": f"Correct the spelling of {word}."} for n, word in wrong.items()]
        return {"verdict": "revise" if changes else "pass", "changes": changes[:2]}
    left = {n: word for n, word in (wrong or work.MISSPELT).items() if f"spelling of {word}" not in text}
    return {"title": "Tide pools", "paragraphs": [f"{work.prose(n, 100)} {left.get(n, '')}".strip() for n in range(15)]}


def research(text, results, tools):
    """Fetches every page at once, searches any that it was told it has only part of, and reports what it has seen."""
    if not results:
        return [("fetch", {"page": n}) for n in range(1, 11)]
    facts = [fact for fact in work.FACTS if fact in text]
    searchers = [name for name, tool in tools.items() if "find" in tool["parameters"].get("properties", ())]
    if results == 10 and len(facts) < 10 and searchers:
        return [(searchers[0], {"id": id, "find": "limpets"}) for id in re.findall(r"with id (\S+)", text)]
    return {"facts": facts}


POLICIES = {policy.__name__: policy for policy in (note, publish, consult, loop, wander, invalid, revise, research)}
POLICIES |= {"slow": note, "graph": note}


def fitted(said, schema, root):
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    if isinstance(said, list):
        return [fitted(part, schema.get("items", {}), root) for part in said]
    if not isinstance(said, dict) or "properties" not in schema:
        return said
    return {name: fitted(at(ON_REQUEST | said, name), part, root) for name, part in schema["properties"].items()}


def at(value, path):
    for step in re.findall(r"\w+", path):
        value = value[int(step) if step.isdigit() else step]
    return value


def message(said, body, tools):
    if not isinstance(said, list):
        final = next((name for name in tools if name.startswith("final_result")), None)
        bound = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        schema = tools[final]["parameters"] if final else bound
        said = said if isinstance(said, str) else as_text(fitted(said, schema, schema))
        if not final:
            return {"role": "assistant", "content": said}
        said = [(final, said)]
    functions = [{"name": name, "arguments": as_text(arguments)} for name, arguments in said]
    calls = [{"id": f"call_{counts['calls']}_{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def text_of(message):
    called = (call["function"] for call in message.get("tool_calls") or ())
    return "\n".join([as_text(message.get("content") or ""), *(f"{f['name']} {f['arguments']}" for f in called)])


async def complete(request):
    policy, raw = request.match_info["policy"], await request.read()
    body = json.loads(raw)
    counts.update(calls=1, request_bytes=len(raw))
    if policy in ("loop", "wander", "invalid") and counts["calls"] >= RUNAWAY_CALLS:
        return web.json_response({"error": {"message": "The stand-in has had enough."}}, status=400)
    text = "\n".join(map(text_of, body["messages"]))
    tools = {tool["function"]["name"]: tool["function"] for tool in body.get("tools") or ()}
    results = sum(sent["role"] == "tool" for sent in body["messages"])
    reply = message(POLICIES[policy](text, results, tools), body, tools)
    schemas = "".join(as_text(body[key]) for key in ("tools", "response_format") if body.get(key))
    read, wrote = (len(TOKEN.findall(side)) for side in (text + schemas, text_of(reply)))
    counts.update(input_tokens=read, output_tokens=wrote)
    if policy in ("slow", "graph"):
        await asyncio.sleep(0.2 if policy == "slow" else int(re.search(r"Take (\d+) ms", text)[1]) / 1000)
    choice = {"index": 0, "message": reply, "finish_reason": "tool_calls" if "tool_calls" in reply else "stop"}
    usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    about = {"id": "stand-in", "object": "chat.completion", "created": 1, "model": body["model"]}
    return web.json_response(about | {"choices": [choice], "usage": usage})


async def take_counts(request):
    response = web.json_response(counts)
    counts.clear()
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=10**8)
    app.add_routes([web.post("/{policy}/v1/chat/completions", complete), web.get("/counts", take_counts)])
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=4096, print=None, shutdown_timeout=0.1)
