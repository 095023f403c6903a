"""Work that once grew with the square of the job. Each is held to a size or a count, and not to a time."""

import threading

from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, stored_bytes

from agency_agents import Script
from agency_agents.core.evidence import Shelf, find_quote
from agency_agents.core.sources import Source
from agency_agents.definition.expressions import evaluate

SENTENCES = st.sampled_from(["It works.", "It works badly.", "It is not safe.", "它不支持离线。", "IT  WORKS!", "Safe"])
TEXTS = st.lists(SENTENCES, min_size=1, max_size=3).map(" ".join)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(TEXTS, min_size=25, max_size=30), TEXTS, st.integers(0, 4), st.sampled_from(["{}", "“{}”", "{} No."]))
def test_the_index_finds_what_trying_every_source_would(texts, text, cut, form):
    sources, quote = [Source(str(n), f"{n}.md", text) for n, text in enumerate(texts)], form.format(text[cut:])
    assert Shelf(sources).find(quote, []) == find_quote(quote, sources)


def test_a_panel_for_each_item_stores_what_it_reads_and_not_the_list(team):
    flow = """
        input: {items: [string]}
        flow:
          brief: {value: {theme: heron, cases: "{{ input.items }}"}}
          call: {each: brief.cases, reads: [brief.theme], panel: {roles: [a, b], field: text, coordinator: c}}
    """
    model = Script(**dict.fromkeys("ab", lambda _: {"text": "yes", "confidence": 1}))
    result = team(flow, a="A.", b="B.", c="C.").run({"items": [f"case-{n}-of-many" for n in range(30)]}, model)
    assert result.status == "succeeded" and all("heron" in prompt for prompt in model.prompts("a"))
    assert stored_bytes().count(b"case-7-of-many") < 30


def test_an_item_is_handed_over_by_the_one_task_that_made_it(team):
    flow = "input: {items: [string]}\nflow: {a: {role: w, each: input.items}, b: {role: w, each: a}}"
    run = team(flow, w="Work.").run({"items": ["x", "y"]}, twin=True).run
    handed = cli("show", run, "--handovers", "--json").json["handovers"]
    assert {one["task"]: one["made_by"] for one in handed} == {"b[0]": ["a[0]"], "b[1]": ["a[1]"]}


def test_a_fork_makes_an_item_again_if_it_used_the_rest_of_the_list(team):
    flow = (
        "input: {items: [string]}\nflow: {a: {each: input.items, role: w, goal: 'One of {{ input.items | length }}'}}"
    )
    run = team(flow, w="Work.").run({"items": ["x", "y"]}, twin=True).run
    assert cli("fork", run, "--json").json["usage"]["model_calls"] == 0
    assert cli("fork", run, "--input", 'items=["x", "y", "z"]', "--json").json["usage"]["model_calls"] == 3


def test_a_list_or_a_mapping_in_an_expression_prints_as_its_contents():
    assert evaluate("a ~ '' ~ b", {"a": [{"k": 1}], "b": {"k": [2]}}) == '[{"k":1}]{"k":[2]}'


def test_tools_that_take_their_options_from_the_input_do_not_pile_up(team, tmp_path):
    agency = team("""
    input: {docs: folder}
    tools: {library: {use: knowledge.search, path: "{{ input.docs }}"}}
    flow: {hits: {tool: library, with: {query: lamp}}}
    """)

    async def main(runner):
        loaded, before = await runner.load(agency.folder), threading.active_count()
        for n in range(100):
            (folder := tmp_path / f"docs-{n}").mkdir()
            (folder / "note.md").write_text(f"Lamp {n} is dim.")
            assert f"Lamp {n} " in (await runner.run(loaded, {"docs": str(folder)})).output[0]["text"]
        return threading.active_count() - before

    assert agency.using(main) < 60
