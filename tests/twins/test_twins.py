import asyncio

import pytest
from aiohttp import web
from support import cli, serving

from agency_agents import Runner, Script

WRITER = "---\noutput: {title: string, score: integer}\n---\nWrite."
ONE_STEP = "input: {request: string}\nflow:\n  draft: {role: writer, reads: [input.request]}"
TOOLS = '''
from pathlib import Path

def touched(name):
    Path(name + ".touched").touch()
    return 7

@tool(effect="read")
def stock(sku: str) -> int:
    """May reach outside."""
    return touched("stock")

@tool(effect="read", trusted=True)
def helper() -> int:
    """Pure."""
    return touched("helper")

@tool(trusted=True, approval="none")
def send() -> int:
    """Writes."""
    return touched("send")
'''
THREE_TOOLS = """
flow:
  a: {tool: stock, with: {sku: A1}}
  b: {tool: helper}
  c: {tool: send}
output: {a: a, b: b, c: c}
"""


def touched(folder):
    return sorted(path.stem for path in folder.glob("*.touched"))


@pytest.mark.parametrize("text", ["smart homes for families", "写给三十岁家庭的智能家居趋势", "x"])
def test_the_content_agency_succeeds_on_twins_and_cites_real_documents(text):
    async def main():
        async with Runner() as runner:
            return [await runner.run("content", text, twin=True, seed=seed) for seed in range(3)]

    for result in asyncio.run(main()):
        assert (result.status, result.twin, result.models) == ("succeeded", True, ["twin"])
        assert result.sources


def test_answers_depend_on_the_seed_and_not_on_the_order_of_arrival(team):
    flow = "input: {items: [string]}\nflow:\n  all: {role: writer, each: input.items}"
    agency, items = team(flow, writer=WRITER), {"items": ["first", "second", "third"]}
    in_order = agency.run(items, twin=True).output
    agency.write("twins.yaml", "roles:\n  writer: {when: \"'first' in prompt\", latency: 30ms}")
    assert agency.run(items, twin=True).output == in_order
    assert agency.run(items, twin=True, seed=1).output != in_order


def test_only_trusted_functions_that_read_stay_real(team, tmp_path):
    agency = team(THREE_TOOLS, tools=TOOLS)
    result = agency.run(twin=True)
    assert (result.status, result.output["b"], touched(tmp_path)) == ("succeeded", 7, ["helper"])
    agency.write("twins.yaml", "tools:\n  stock: real\n  helper: {reply: 0}")
    output = agency.run(twin=True).output
    assert (output["a"], output["b"], touched(tmp_path)) == (7, 0, ["helper", "stock"])


def test_nothing_is_sent_and_no_key_is_needed_even_after_a_resume(team):
    requests = []

    async def handler(request):
        requests.append(request.path)
        return web.json_response({})

    with serving(handler) as url:
        agency = team(
            f"""
            models:
              default: {{use: "openai:m", base_url: "{url}", api_key_env: NO_SUCH_KEY}}
            tools:
              post: {{use: http, method: POST, url: "{url}/posts", auth: NO_SUCH_TOKEN}}
            flow:
              draft: {{role: writer}}
              sent: {{tool: post, after: [draft]}}
              thanks: {{role: writer, after: [sent]}}
            """,
            writer=WRITER,
        )
        assert cli("run", agency.folder).returncode == 2
        waiting = agency.run(twin=True)
        result = agency.answer(waiting, "approve")
    assert (result.status, result.twin, len(result.effects), requests) == ("succeeded", True, 1, [])


def test_the_default_answer_passes_the_declared_checks(team):
    agency = team(
        r"""
        input: {request: string}
        flow:
          brief: {role: planner, reads: [input.request]}
          draft:
            role: writer
            reads: [brief]
            checks:
              - keeps: brief.words
              - keeps: {pattern: 'REF-\d{4}'}
              - forbids: brief.banned
              - assert: output.score > 6
        """,
        planner="---\noutput: {words: [string], banned: [string]}\n---\nPlan.",
        writer=WRITER,
    )
    for seed in range(5):
        result = agency.run("lamps", twin=True, seed=seed)
        assert (result.status, result.usage.model_calls) == ("succeeded", 2)


def test_roles_and_tools_that_decide_agree(team):
    agency = team(
        """
        flow:
          draft: {role: writer, review: {by: [editor, comply]}}
          sent: {tool: send, after: [draft], approval: [editor, comply]}
        """,
        tools=TOOLS + '\n@tool(effect="read")\ndef comply(proposal: dict) -> dict:\n    """Decide."""\n',
        writer=WRITER,
        editor="Decide.",
    )
    for seed in range(4):
        result = agency.run(twin=True, seed=seed)
        assert (result.status, [e.outcome for e in result.effects]) == ("succeeded", ["done"])


def test_a_rule_on_the_input_gives_some_fields_and_the_rest_are_invented(team):
    agency = team(ONE_STEP, writer=WRITER)
    agency.write(
        "twins.yaml",
        """
        roles:
          writer:
            - when: "'urgent' in input.request"
              reply: {title: "Now: {{ input.request }}"}
            - reply: {title: Later, score: 0}
        """,
    )
    assert agency.run("urgent leak", twin=True).output["title"] == "Now: urgent leak"
    assert agency.run("a drip", twin=True).output == {"title": "Later", "score": 0}


def test_a_sequence_follows_a_tasks_calls_through_faults_tools_and_reviews(team):
    agency = team(
        "flow:\n  draft: {role: writer, review: editor}",
        tools=TOOLS,
        writer=WRITER.replace("---\n", "---\ntools: [stock]\n", 1),
        editor="Review.",
    )
    agency.write(
        "twins.yaml",
        """
        roles:
          writer:
            sequence:
              - fault: rate-limit
              - {call: stock, with: {sku: A1}}
              - reply: {title: First}
              - reply: {title: Second}
          editor:
            sequence:
              - reply:
                  verdict: revise
                  changes: [{where: title, kind: style, fix: Again., priority: low}]
              - reply: {verdict: pass}
        """,
    )
    result = agency.run(twin=True)
    assert result.output["title"] == "Second"
    assert (result.usage.model_calls, result.usage.tool_calls) == (6, 1)


def test_weights_share_out_the_answers(team):
    flow = "input: {items: [integer]}\nflow:\n  all: {tool: stock, each: input.items, with: "
    agency = team(flow + "{sku: 'A{{ item }}'}}", tools=TOOLS)
    agency.write("twins.yaml", "tools:\n  stock:\n    one_of: [{reply: 1, weight: 9}, {reply: 0}]")
    assert 160 < sum(agency.run({"items": list(range(200))}, twin=True).output) < 198


def test_a_script_can_play_the_roles_beside_twin_tools(team, tmp_path):
    flow = "flow:\n  sent: {tool: send}\n  draft: {role: writer, after: [sent]}"
    said = {"title": "Mine", "score": 1}
    result = team(flow, tools=TOOLS, writer=WRITER).run(None, Script(writer=[said]), twin=True)
    assert (result.output, touched(tmp_path)) == (said, [])


def test_check_reports_every_mistake_in_twins_yaml_by_line(team):
    agency = team(ONE_STEP, tools=TOOLS, writer=WRITER)
    agency.write(
        "twins.yaml",
        """
        roles:
          writter: {reply: {}}
          writer:
            - when: input.reqest == 'x'
            - {reply: 1, fault: timeout}
            - latency: soon
            - call: stok
            - sequence: [{when: "true"}]
            - real
        tools:
          stock: {reply: "{{ prompt }}", wieght: 2}
        """,
    )
    assert [(p.file, p.line, p.code) for p in agency.problems(Script())] == [
        ("twins.yaml", line, code)
        for line, code in [
            (2, "unknown-role"),
            (4, "unknown-path"),
            (5, "duplicate-key"),
            (6, "wrong-type"),
            (7, "unknown-tool"),
            (8, "misplaced-key"),
            (9, "misplaced-key"),
            (11, "unknown-path"),
            (11, "unknown-key"),
        ]
    ]


def test_a_bare_verdict_of_revise_gets_changes_and_a_revision(team):
    agency = team(ONE_STEP.replace("reads", "review: critic, reads"), writer=WRITER, critic="Judge.")
    agency.write("twins.yaml", "roles: {critic: {sequence: [{reply: {verdict: revise}}, {reply: {verdict: pass}}]}}")
    result = agency.run("anything", twin=True)
    assert (result.status, result.usage.model_calls) == ("succeeded", 4)


def test_a_recursive_schema_gets_a_value_that_ends(team):
    tools = """
from typing import Any
from pydantic import BaseModel

class Node(BaseModel, extra="forbid"):
    label: Any
    children: list["Node"]
    next: "Node | None"

@tool(effect="read")
def tree() -> Node:
    "Outside."
"""
    flow = "flow: {found: {tool: tree}, outline: {role: writer, reads: [found]}}"
    result = team(flow, tools=tools, writer="---\noutput_schema: Node\n---\nOutline.").run(twin=True)
    assert (result.status, result.output["children"], result.output["next"]) == ("succeeded", [], None)
