"""Reasonable ways to write a flow do what their author means."""

import pytest
from support import cli

from agency_agents import Script

ECHO = """
@tool(effect="read")
def echo(text: str) -> str:
    return text
"""
BRANCHES = """
flow:
  billing: {tool: echo, with: {text: bill}, when: "false"}
  tech: {tool: echo, with: {text: tech}}
  last: {tool: echo, %s}
"""


@pytest.mark.parametrize(
    ("keys", "output"),
    [
        ('with: {text: "{{ billing or tech }}"}', "tech"),
        ('with: {text: "For {{ billing or tech }}"}', "For tech"),
        ("with: {text: x}, when: billing == null", "x"),
        ("with: {text: x}, when: not billing and tech", "x"),
        ("with: {text: x}, when: billing is not none", None),
        ("with: {text: x}, when: billing != 'bill'", None),
        ("with: {text: x}, when: not billing == 'bill'", None),
        ("with: {text: \"{{ billing or 'x' }}\"}", None),
        ('with: {text: "For {{ billing }}"}, when: billing or tech', None),
    ],
)
def test_a_skipped_step_skips_its_user_unless_that_plainly_allows_for_it(team, keys, output):
    result = team(BRANCHES % keys, tools=ECHO).run()
    assert (result.status, result.output) == ("succeeded", output)


def test_a_step_may_be_named_loop(team):
    agency = team("flow: {loop: {role: w, repeat: {until: loop.text == 'b', at_most: 2}}}", w="Write.")
    assert agency.run(model=Script(w=["a", "b"])).output == {"text": "b"}


@pytest.mark.parametrize(
    ("output", "told", "typed", "value"),
    [
        ("boolean", "true or false", "no", False),
        ("{enum: [formal, casual]}", "formal or casual", "casual", "casual"),
        ("{n: integer, why: string}", '{"n": a number, "why": "…"}', '{"n": 1, "why": "好"}', {"n": 1, "why": "好"}),
    ],
)
def test_a_person_is_told_what_an_ask_step_takes(team, output, told, typed, value):
    agency = team(f"flow: {{a: {{ask: Well, output: {output}}}}}")
    waiting = agency.run()
    assert f"TEXT is {told}\n" in cli("inbox").stdout
    assert agency.answer(waiting, "answer", typed).output == value


@pytest.mark.parametrize(
    ("step", "role", "fix"),
    [
        ("{role: w, checks: [{assert: score > 1}]}", "output: {score: integer}", "write 'output.score'"),
        ("{role: w}", "output: Score", "`output_schema: Score`"),
        ("{role: w}", "tools: [unmarked]", "with @tool in tools.py"),
    ],
)
def test_a_near_spelling_is_given_ours(team, step, role, fix):
    [problem] = team(f"flow: {{a: {step}}}", w=f"---\n{role}\n---\nWork.").problems(Script())
    assert fix in problem.fix


def test_a_tool_step_that_repeats_sees_its_last_output(team):
    step = "{tool: echo, with: {text: '{{ page }}x'}, repeat: {until: page == 'xxx', at_most: 3}}"
    assert team(f"flow:\n  page: {step}", tools=ECHO).run().output == "xxx"


def test_a_role_that_repeats_may_name_its_own_step(team):
    step = "{role: w, may_read: [a], repeat: {until: a.text == 'two', at_most: 2}}"
    model = Script(w=["one", "two"])
    assert team(f"flow:\n  a: {step}", w="Write.").run(model=model).output == {"text": "two"}
    assert "one" in model.prompts("w")[1]


def test_the_last_output_of_a_repeated_write_is_outside_text(team):
    step = "{tool: echo, with: {text: '{{ a }}x'}, approval: none, repeat: {until: a, at_most: 3}}"
    agency = team(f"flow:\n  a: {step}", tools=ECHO.replace("read", "write"))
    assert [problem.code for problem in agency.problems()] == ["outside-text"]
