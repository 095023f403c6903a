"""Catch and false-alarm rates of the detectors: python benchmarks/detectors.py CORPORA

CORPORA holds tool-calls/ (Berkeley Function Calling Leaderboard), traces/ (Who&When) and qa/
(HotpotQA and CMRC 2018). Nobody has labelled lost calls or loops in them, so the faults are made:
a right call is moved to another task, and a real message is repeated with small changes.
"""

import json
import random
import re
import sys
import time
from collections import defaultdict
from pathlib import Path

from agency_agents.core.detectors import ALIKE_OUTPUTS, all_alike, ungrounded
from agency_agents.definition.agency import Tool


def records(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def searching(query, seen):
    return {"query": query}, seen, Tool(description="Search the web.")


def accepted(value, pick):
    """The labels list every accepted value of an argument, and "" where it may be left out."""
    if isinstance(value, dict):
        given = {k: [v for v in values if v != ""] for k, values in value.items()}
        return {k: accepted(values[pick], pick) for k, values in given.items() if values}
    return [accepted(part, pick) for part in value] if isinstance(value, list) else value


def labelled_calls(path):
    """Each case's call, once with the first accepted values and once with the last."""
    for case in records(path):
        seen = "\n".join(message["content"] for turn in case["question"] for message in turn)
        functions = {function["name"]: function for function in case["function"]}
        for name, arguments in (pair for call in case["ground_truth"] for pair in call.items()):
            function = functions[name]
            tool = Tool(description=function["description"], input_schema=function["parameters"])
            first, last = accepted(arguments, 0), accepted(arguments, -1)
            yield from ((one, seen, tool) for one in ([first] if first == last else [first, last]))


def typed_queries(traces, whole_history):
    """What the browsing agent typed, without the two messages before it, which may dictate it."""
    for trace in traces:
        texts = [message["content"] for message in trace["history"]]
        for n, text in enumerate(texts):
            if typed := re.match(r"I typed '(.+?)' into", text):
                earlier = texts[: n - 2] if whole_history else []
                yield searching(typed[1], "\n".join([trace["question"], *earlier]))


def right_calls(corpora):
    traces = records(corpora / "traces/who_and_when.jsonl")
    english = records(corpora / "qa/hotpotqa.jsonl")
    chinese = records(corpora / "qa/cmrc2018.jsonl")
    return {
        "leaderboard, English": list(labelled_calls(corpora / "tool-calls/multiple.jsonl")),
        "leaderboard, Chinese": list(labelled_calls(corpora / "tool-calls/chinese.jsonl")),
        "trace queries, question only": list(typed_queries(traces, False)),
        "trace queries, history": list(typed_queries(traces, True)),
        "English questions": [searching(r["question"], supporting(r)) for r in english],
        "Chinese questions": [searching(qa["question"], r["context"]) for r in chinese for qa in r["qas"]],
        "Chinese task, English query": [
            searching(e["question"], c["qas"][0]["question"]) for e, c in zip(english, chinese, strict=False)
        ],
    }


def supporting(record):
    titles = {title for title, _ in record["supporting_facts"]}
    return " ".join("".join(text) for title, text in record["context"] if title in titles)


def moved(calls, rng):
    """Each call, made in five tasks that it does not belong to."""
    for arguments, seen, tool in calls:
        others = [other for _, other, _ in calls if other[:30] != seen[:30]]
        yield from ((arguments, other, tool) for other in rng.choices(others, k=5))


def reworded(text, rng):
    """About one word, or one Chinese character, in fifty is replaced."""
    tokens = re.findall(r"[A-Za-z]+|.", text, re.DOTALL)
    return "".join(rng.choice(tokens) if t.isalpha() and rng.random() < 0.02 else t for t in tokens)


def windows(texts):
    return [texts[n : n + ALIKE_OUTPUTS] for n in range(len(texts) - ALIKE_OUTPUTS + 1)]


def outputs(corpora):
    """Runs of five different outputs."""
    by_speaker = defaultdict(list)
    for trace in records(corpora / "traces/who_and_when.jsonl"):
        for message in trace["history"]:
            by_speaker[trace["id"], message.get("name") or message["role"]].append(message["content"])
    paragraphs = [record["context"] for record in records(corpora / "qa/cmrc2018.jsonl")]
    return {
        "one agent's messages in a trace": [w for t in by_speaker.values() for w in windows(t)],
        "Chinese paragraphs": windows(paragraphs),
    }


def rate(verdicts):
    verdicts = list(verdicts)
    return f"{sum(verdicts)}/{len(verdicts)} ({sum(verdicts) / len(verdicts):.1%})"


def main(corpora):
    rng, row = random.Random(1), "{:34}{:>18}{:>20}".format
    print(row("ungrounded", "false alarms", "caught"))
    groups = right_calls(corpora)
    for name, calls in groups.items():
        caught = rate(ungrounded(*call) for call in moved(calls, rng))
        print(row(name, rate(ungrounded(*call) for call in calls), caught))
    print(row("all", rate(ungrounded(*c) for calls in groups.values() for c in calls), ""))
    print(row("\nall_alike", "false alarms", "caught"))
    for name, runs in outputs(corpora).items():
        loops = ([reworded(run[0], rng) for _ in run] for run in runs)
        print(row(name, rate(map(all_alike, runs)), rate(map(all_alike, loops))))
    call = searching("medieval cheese recipes", "A smart lamp dims by itself. " * 35_000)
    start = time.process_time()
    assert ungrounded(*call)
    print(f"\none refusal after 1 MB of conversation: {(time.process_time() - start) * 1e3:.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
