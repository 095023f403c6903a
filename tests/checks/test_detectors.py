import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import CORPORA, needs_corpora

from agency_agents import Call, Script
from agency_agents.core.detectors import all_alike, made_up, ungrounded
from agency_agents.definition.agency import Tool

ENGLISH = "Find out what smart lamps cost for a family that is renovating."
CHINESE = "Goal: 调查正在装修的家庭购买智能灯具的价格。"
LOST = "medieval French cheese recipes"


@pytest.mark.parametrize(
    ("seen", "value", "field", "refused"),
    [
        (ENGLISH, LOST, {}, True),
        (ENGLISH, [{"q": LOST}], {}, True),
        (ENGLISH, "what is the best pizza dough in Naples", {}, True),
        (ENGLISH, "ost art amps", {}, True),
        (CHINESE, "中世纪法国奶酪的做法", {}, True),
        (ENGLISH, "bathroom renovation budget guide", {}, False),
        (CHINESE, "飞利浦智能音箱评测", {}, False),
        (CHINESE, "dimmable ceiling light prices", {}, False),
        (ENGLISH, "智能灯具价格调查", {}, False),
        (ENGLISH, "Philips Hue", {}, False),
        (ENGLISH, 123456789, {}, False),
        (ENGLISH, "2027-01-02T10:00:00Z", {}, False),
        (ENGLISH, "the day after tomorrow, Friday 3 January", {}, False),
        (CHINESE, "二〇二七年一月二日下午三点", {}, False),
        (ENGLISH, "SELECT name FROM catalogue LIMIT 5", {}, False),
        (ENGLISH, "kubectl describe pods --all-namespaces", {}, False),
        (ENGLISH, LOST, {"enum": [LOST]}, False),
        (ENGLISH, LOST, {"default": LOST}, False),
        (ENGLISH, LOST, {"description": "A kind of cheese."}, False),
    ],
)
def test_which_arguments_are_ungrounded(seen, value, field, refused):
    tool = Tool(description="Search.", input_schema={"properties": {"query": field}})
    assert ungrounded({"query": value}, seen, tool) == refused


@pytest.mark.parametrize(
    ("seen", "value", "field", "doubtful"),
    [
        (ENGLISH, 70, {}, True),
        (ENGLISH, "Philips Hue", {}, True),
        (ENGLISH, [[0, 0], [1, 1]], {}, True),
        (CHINESE, 70, {}, True),
        (ENGLISH, "Philips lamps", {}, False),
        ("Two rooms at $1,200, less 7%.", [2], {}, False),
        ("Two rooms at $1,200, less 7%.", 1200.0, {}, False),
        ("Two rooms at $1,200, less 7%.", 0.07, {}, False),
        ("三间房", 3, {}, False),
        ("Building B1004", "B1004", {}, False),
        (CHINESE, "Philips Hue", {}, False),
        (ENGLISH, True, {}, False),
        (ENGLISH, "tomorrow", {}, False),
        (ENGLISH, 70, {"default": 70}, False),
        (ENGLISH, "high", {"enum": ["high"]}, False),
    ],
)
def test_which_required_arguments_look_made_up(seen, value, field, doubtful):
    tool = Tool(input_schema={"properties": {"needed": field}, "required": ["needed"]})
    assert made_up({"needed": value, "optional": 99}, seen, tool) == doubtful


@pytest.mark.parametrize(("setting", "calls"), [("", 1), (", grounded=False", 2)])
def test_an_ungrounded_call_is_not_made_unless_the_tool_opts_out(team, setting, calls):
    agency = team(
        "input: {request: string}\nflow:\n  a: {role: finder, reads: [input]}",
        tools=f"@tool(effect='read'{setting})\ndef search(query: str):\n    return 'Nothing.'",
        finder="---\ntools: [search]\n---\nSearch.",
    )
    tries = [Call("search", {"query": query}) for query in (LOST, "dimmable lamp price list")]
    model = Script(finder=[*tries, "Done."])
    result = agency.run(ENGLISH, model)
    assert (result.status, result.usage.tool_calls) == ("succeeded", calls)
    assert ("Refused:" in model.prompts("finder")[1]) == (calls == 1)


@pytest.mark.parametrize("text", [ENGLISH * 2, CHINESE * 2])
def test_five_near_identical_outputs_are_alike(text):
    outputs = [f"{text} {n}" for n in range(5)]
    assert all_alike(["something else", *outputs])
    assert not all_alike(outputs[1:])
    assert not all_alike([*outputs[:2], LOST, *outputs[3:]])


def test_short_outputs_that_make_progress_are_not():
    assert not all_alike([f'{{"status":"running","done":{n}}}' for n in range(5)])


@needs_corpora
def test_under_one_percent_of_right_calls_are_refused():
    script = Path(__file__).parents[2] / "benchmarks" / "detectors.py"
    printed = subprocess.check_output([sys.executable, script, CORPORA], encoding="utf-8")
    refused, calls = map(int, re.search(r"^all +(\d+)/(\d+)", printed, re.MULTILINE).groups())
    assert calls > 500 and refused < calls / 100
