"""Choosing a tool in one stage or two, with the embedded model.

Usage: routing.py CORPORA OUT [EVERY]

Each case in CORPORA/tool-calls (or every EVERYth) becomes a role with the case's tools. Every
tool needs approval, so a run waits at its first valid call, and that call is what is scored.
Runs are kept in OUT, so the command can be interrupted and run again.
"""

import asyncio
import json
import re
import sys
from collections import Counter
from pathlib import Path

from agency_agents import Runner

MODES = ("one-stage", "two-stage")
TYPES = {"dict": "object", "float": "number", "tuple": "array"}
INSTRUCTIONS = "If one of your tools does what is asked, use it. If none does, say so in `text`."


def json_schema(schema):
    """The corpus has type names of its own."""
    fixed = {key: value for key, value in schema.items() if key not in ("type", "optional")}
    if schema.get("type", "any") != "any":
        fixed["type"] = TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        fixed["properties"] = {name: json_schema(s) for name, s in schema["properties"].items()}
    if "items" in schema:
        fixed["items"] = json_schema(schema["items"])
    return fixed


def write_agency(folder, case, mode):
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    tools = {
        f["name"]: {
            "use": "never_called",
            "description": f["description"],
            "input_schema": draft | json_schema(f["parameters"]),
        }
        for f in case["function"]
    }
    output = {"text": {"type": "string", "maxLength": 60}}
    role = {"tools": list(tools), "routing": mode, "temperature": 0, "output": output, "limits": {"output_tokens": 400}}
    step = {"role": "assistant", "reads": ["input.request"], "on_failure": "fail"}
    models = {"default": {"use": "local:", "profile": {"doubt_calls": False}}}  # the choice alone is measured
    agency = {"input": {"request": "string"}, "models": models, "tools": tools, "flow": {"answer": step}}
    (folder / "roles").mkdir(parents=True, exist_ok=True)
    (folder / "tools.py").write_text("def never_called():\n    raise AssertionError\n")
    (folder / "roles/assistant.md").write_text(f"---\n{json.dumps(role)}\n---\n{INSTRUCTIONS}")
    (folder / "agency.yaml").write_text(json.dumps(agency, ensure_ascii=False), "utf-8")


def same(given, accepted):
    """As the corpus is scored: text compares without case, spaces and punctuation."""
    if isinstance(accepted, dict):
        return isinstance(given, dict) and arguments_match(given, accepted)
    if isinstance(accepted, list):
        return isinstance(given, list) and len(given) == len(accepted) and all(map(same, given, accepted))
    if isinstance(accepted, str) and isinstance(given, str):
        return re.sub(r"[ ,./\-_*^]", "", given.lower()) == re.sub(r"[ ,./\-_*^]", "", accepted.lower())
    return given == accepted


def arguments_match(given, wanted):
    return given.keys() <= wanted.keys() and all(
        any(same(given[name], one) for one in accepted) if name in given else "" in accepted
        for name, accepted in wanted.items()
    )


def score(case, result):
    approval = next((q for q in result.questions if q.kind == "approval"), None)
    tokens = result.usage.input_tokens + result.usage.output_tokens
    if not case["ground_truth"]:
        abstained = approval is None and result.reason_code in (None, "gave-up")
        return Counter(no_call=1, abstention=abstained, tokens=tokens)
    ((tool, wanted),) = case["ground_truth"][0].items()
    right_tool = approval is not None and f"call {tool}:" in approval.text
    right_arguments = right_tool and arguments_match(approval.proposal, wanted)
    return Counter(call=1, tool=right_tool, arguments=right_arguments, tokens=tokens)


async def main(corpora, out, every):
    cases = [
        json.loads(line)
        for name in ("multiple", "irrelevance", "chinese")
        for line in (corpora / f"tool-calls/{name}.jsonl").read_text("utf-8").splitlines()
    ][::every]
    totals = {mode: Counter() for mode in MODES}
    async with Runner(out / "store") as runner:
        for case in cases:
            request = "\n".join(message["content"] for message in case["question"][0])
            for mode in MODES:
                write_agency(folder := out / mode / case["id"], case, mode)
                result = await runner.run(folder, request, name=f"{mode} {case['id']}")
                totals[mode].update(found := score(case, result))
                print(case["id"], mode, result.run, dict(found), file=sys.stderr, flush=True)
    for mode, n in totals.items():
        print(
            f"{mode}: right tool {n['tool']}/{n['call']},",
            f"right arguments {n['arguments']}/{n['call']},",
            f"right abstention {n['abstention']}/{n['no_call']},",
            f"{n['tokens'] // len(cases)} tokens a case",
        )


if __name__ == "__main__":
    every = int(sys.argv[3]) if sys.argv[3:] else 1
    asyncio.run(main(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), every))
