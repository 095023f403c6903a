import asyncio
from pathlib import Path

import pytest
from support import cli

from agency_agents import Script
from agency_agents.services.replay import replay

OUTER = """
input: {topics: [string]}
flow:
  notes: {agency: inner, each: input.topics, with: {topic: "{{ item }}"}}
  sum: {role: writer, reads: [notes]}
"""
INNER = """
input: {topic: string}
tools: {look: {use: lookup, pinned: {topic: "{{ input.topic }}"}}}
flow:
  found: {tool: look}
  note: {role: writer, reads: [found]}
"""
TOOLS = """
from pathlib import Path
from agency_agents import tool

@tool(effect="read")
def lookup(topic: str) -> str:
    return f"All about {topic}."

@tool(approval="none")
def post(text: str) -> None:
    with Path("posted").open("a") as file:
        file.write(text)
"""


def nested(team, outer=OUTER, inner=INNER, **more):
    agency = team(outer, writer="You sum up.", **more)
    agency.write("inner/agency.yaml", inner)
    agency.write("inner/tools.py", TOOLS)
    agency.write("inner/roles/writer.md", "You take notes.")
    return agency


def repeats(request):
    return request.messages[0].text


def test_it_has_its_own_roles_tools_and_input(team):
    model = Script(writer=repeats)
    result = nested(team).run({"topics": ["cats", "dogs"]}, model)
    assert "All about cats." in result.output["text"] and "All about dogs." in result.output["text"]
    assert [prompt[:10] for prompt in model.prompts("writer")] == ["You take n", "You take n", "You sum up"]


def test_it_shares_the_budget_and_resumes_without_paying_again(team):
    model, agency = Script(writer=repeats), nested(team, OUTER + "budget: {model_calls: 1}")
    stopped = agency.run({"topics": ["cats", "dogs"]}, model)
    assert (stopped.status, stopped.reason_code) == ("stopped", "budget")
    assert agency.resume(stopped, model, budget={"model_calls": 3}).status == "succeeded"
    assert len(model.requests) == 3


def test_it_shares_the_models(team):
    agency = nested(team, OUTER + "models: {default: 'ollama:outer'}", INNER + "models: {default: 'ollama:inner'}")
    loaded, _ = agency.using(lambda runner: runner.check(agency.folder))
    assert loaded.agencies["inner"].models["default"][0].use == "ollama:outer"


def test_its_questions_reach_the_inbox_and_its_failure_withdraws_them(team):
    inner = """
    input: {topic: string}
    flow:
      a: {ask: Why}
      b: {ask: How}
      c: {role: writer, reads: [b], on_failure: fail}
    """
    agency, model = nested(team, inner=inner), Script()
    second = agency.run({"topics": ["cats"]}, model).questions[1].id
    result = agency.using(lambda runner: runner.answer(second, "answer", "so"), model)
    assert [question.kind for question in result.questions] == ["failure"]
    assert [question["id"] for question in cli("inbox", "--json").json] == [result.questions[0].id]


@pytest.mark.parametrize(
    ("outer", "inner", "place", "code"),
    [
        (OUTER.replace("topic:", "topc:"), INNER, "agency.yaml", "unknown-argument"),
        (OUTER.replace("[notes]", "[notes.0.txt]"), INNER, "agency.yaml", "unknown-field"),
        (OUTER, INNER.replace("[found]", "[fond]"), "inner/agency.yaml", "unknown-step"),
        (OUTER, INNER + "  again: {agency: ..}", "inner/agency.yaml", "cycle"),
        (OUTER, INNER + "  bad: [", "inner/agency.yaml", "yaml"),
        (OUTER, INNER.replace("[found]", "[found], remember: last"), "agency.yaml", "duplicate-key"),
    ],
)
def test_mistakes_name_their_file(team, outer, inner, place, code):
    assert [(p.file, p.code) for p in nested(team, outer, inner).problems(Script())] == [(place, code)]


def test_outside_text_is_followed_into_it(team):
    inner = "input: {topic: string}\nflow:\n  sent: {tool: post, with: {text: '{{ input.topic }}'}}"
    outer = "flow:\n  page: {tool: fetch}\n  b: {agency: inner, with: {topic: '{{ page }}'}}"
    fetch = "@tool(effect='read')\ndef fetch() -> str:\n    return 'x'"
    agency = nested(team, outer, inner, tools=fetch)
    assert [problem.code for problem in agency.problems(Script())] == ["outside-text"]
    agency.write("agency.yaml", outer.replace("{{ page }}", "mine"))
    assert agency.run(model=Script()).status == "succeeded" and Path("posted").read_text() == "mine"


def test_a_bundled_agency_is_a_step_with_its_citations(team):
    flow = "flow:\n  article: {agency: content, with: {request: smart home trends for families}}"
    result = team(flow).run(twin=True)
    assert result.status == "succeeded" and result.output["article"]["sections"] and result.sources


def test_its_own_shadow_rule_still_stops_real_writes(team):
    inner = "input: {topic: string}\nshadow: input.topic == 'drill'\nflow:\n  sent: {tool: post, with: {text: x}}"
    agency = nested(team, "flow:\n  b: {agency: inner, with: {topic: drill}}", inner)
    assert "--shadow" in agency.run(model=Script()).questions[0].text and not Path("posted").exists()
    assert agency.run(model=Script(), shadow=True).status == "succeeded"


def test_text_cannot_choose_its_folder(team, tmp_path):
    outer = """
    input: {name: string, docs: {type: folder, default: roles}}
    flow:
      b: {agency: inner, with: {docs: "{{ input.docs }}/{{ input.name }}"}}
    """
    agency = nested(team, outer, "input: {docs: folder}\nflow:\n  seen: {value: '{{ input.docs }}'}")
    assert agency.run(".", Script()).output == str(tmp_path.resolve() / "team" / "roles")
    assert "not within" in agency.run("../..", Script()).questions[0].text


@pytest.mark.parametrize(("topic", "status"), [("97 cats", "succeeded"), ("{{ guess.text }}", "waiting")])
def test_only_the_authors_figures_in_its_input_are_vouched_for(team, topic, status):
    outer = f"flow:\n  guess: {{role: writer}}\n  b: {{agency: inner, after: [guess], with: {{topic: '{topic}'}}}}"
    agency = nested(team, outer, INNER.replace("{{ input.topic }}", "cats").replace("writer", "citer"))
    agency.write("inner/roles/citer.md", "---\noutput: {quote: quote, claim: string}\n---\nCite.")
    model = Script(writer=["97 cats"], citer=lambda request: {"quote": "All about cats.", "claim": "There are 97."})
    assert agency.run(model=model).status == status


def test_its_questions_have_the_steps_deadline(team):
    agency = nested(team, "flow:\n  b: {agency: inner, deadline: 1h}", "flow:\n  a: {ask: Why}")
    assert agency.run(model=Script()).questions[0].deadline


def test_of_two_inner_tasks_that_fail_a_replay_names_the_same_one(team):
    agency = team("flow: {all: {agency: inner, on_failure: fail}}")
    agency.write("inner/agency.yaml", "flow: {both: {role: writer, each: '[0, 1]', on_failure: fail}}")
    agency.write("inner/roles/writer.md", "Write.")
    one_has_failed = asyncio.Event()

    async def give_up(request):
        if "[0]" in request.key:
            await one_has_failed.wait()
        return {"_status": "give_up", "_note": "no idea"}

    async def main(runner):
        runner.listeners.append(lambda state, event: getattr(event, "state", "") == "failed" and one_has_failed.set())
        result = await runner.run(agency.folder)
        return result.reason, (await replay(runner, result.run)).divergence

    reason, divergence = agency.using(main, Script(writer=give_up))
    assert "both[1]" in reason and divergence is None
