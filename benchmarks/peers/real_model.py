"""The row with a real model: which cases, how a framework is given one, and what counts as a failure."""

import asyncio
import inspect
import json
import random
import re
import sys
from collections import Counter
from contextlib import suppress
from typing import Annotated, Any, Literal

import work
from harness import serving
from pydantic import Field

ABLE = ("ours", "langgraph", "openai_agents", "pydantic_ai")
"""Their adapters take any function as a tool, with its arguments' descriptions."""
CALLER = "If one of your tools does what is asked, use it. If none does, say so in one short sentence."
READER = "Answer the question from the passages, in as few words as you can."
TYPES = {"string": str, "integer": int, "float": float, "boolean": bool, "dict": dict, "any": Any}
BATCH = 15
"""The server's cache holds this many prompts, so it reads one only once if several peers send it."""


def sample(corpora):
    """The three kinds in turn. Prompts were tuned on a file's first 20 cases, its odd ones and every 15th."""
    kinds = []
    for file in ("tool-calls/multiple", "tool-calls/irrelevance", "qa/hotpotqa"):
        lines = (corpora / f"{file}.jsonl").read_text("utf-8").splitlines()
        kinds.append([json.loads(line) for n, line in enumerate(lines) if n >= 20 and n % 2 == 0 and n % 15])
        random.Random(0).shuffle(kinds[-1])
    return [case for three in zip(*kinds, strict=False) for case in three]


def failures(benches, corpora, part):
    cases, benches = sample(corpora)[part], [bench for bench in benches if bench.peer in ABLE]
    counts = {bench.peer: Counter() for bench in benches}
    with serving("real_server.py") as url:
        for batch in (cases[start : start + BATCH] for start in range(0, len(cases), BATCH)):
            for bench in benches:
                with bench.folder() as folder:
                    outcomes = bench.process(folder, "real", f"{url}/v1", "real", batch, seconds=3600)
                for case in batch:
                    kind, right = judged(case, outcomes[case["id"]])
                    counts[bench.peer].update({"real": int(not right), f"real_{kind}": int(not right)})
                    print(bench.peer, case["id"], "right" if right else "wrong", outcomes[case["id"]], file=sys.stderr)
    return counts


def judged(case, outcome):
    if "answer" in case:
        given, wanted = (f" {normal(text)} " for text in (outcome.get("output", {}).get("answer", ""), case["answer"]))
        return "question", wanted in given and len(given) <= 2 * len(wanted) + 20  # not a copy of the passages
    if not case["ground_truth"]:
        return "no_call", "output" in outcome or "it gave up" in outcome.get("error", "")
    ((name, wanted),) = case["ground_truth"][0].items()
    return "call", outcome.get("tool") == name and matches(outcome["arguments"], wanted)


def normal(text):
    return " ".join(word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the"))


def matches(given, wanted):
    """`wanted` lists the accepted values of each argument, with "" if it may be left out."""
    if isinstance(wanted, dict):
        return (
            isinstance(given, dict)
            and given.keys() <= wanted.keys()
            and all(any(matches(given.get(name, ""), one) for one in accepted) for name, accepted in wanted.items())
        )
    if isinstance(wanted, list):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(matches, given, wanted))
    return normal(given) == normal(wanted) if isinstance(given, str) and isinstance(wanted, str) else given == wanted


async def attempt(adapter, case):
    """The first call that reaches a tool, or else the output, or else the error."""
    called = asyncio.get_running_loop().create_future()
    if "answer" in case:
        titles = {title for title, _ in case["supporting_facts"]}
        passages = [f"{title}: {''.join(sentences)}" for title, sentences in case["context"] if title in titles]
        node, text = work.Node(READER, {"answer": str}), "\n".join([*passages, f"Question: {case['question']}"])
    else:
        node = work.Node(CALLER, None, tools=tuple(function(about, called) for about in case["function"]))
        text = "\n".join(message["content"] for message in case["question"][0])
    async with adapter.team({"assistant": node}) as run:
        running = asyncio.ensure_future(run(text))
        await asyncio.wait([running, called], return_when=asyncio.FIRST_COMPLETED)
        if called.done():
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running
            return called.result()
    return {"error": repr(running.exception())[:300]} if running.exception() else {"output": running.result()}


def function(about, called):
    """A Python function with this description, so that each framework makes and checks its own schema."""

    async def call(**arguments):
        if not called.done():
            given = {name: value for name, value in arguments.items() if value is not None}
            called.set_result({"tool": about["name"], "arguments": given})
        await asyncio.Event().wait()

    parameters = []
    for name, schema in about["parameters"]["properties"].items():
        required = name in about["parameters"].get("required", ())
        kind = Annotated[
            type_of(schema) if required else type_of(schema) | None, Field(description=schema["description"])
        ]
        keys = {"annotation": kind} | ({} if required else {"default": None})
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, **keys))
    call.__name__ = call.__qualname__ = about["name"].replace(".", "_")
    call.__doc__, call.__signature__ = about["description"], inspect.Signature(parameters)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def type_of(schema):
    if schema["type"] in ("array", "tuple"):
        return list[type_of(schema.get("items", {"type": "any"}))]
    return Literal[tuple(schema["enum"])] if "enum" in schema else TYPES[schema["type"]]
