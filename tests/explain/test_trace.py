from contextlib import closing

from explained import newsroom, published
from support import Team, cli

from agency_agents import Script
from agency_agents.store.store import Store
from agency_agents.views.trace import trace

PROBE = """
@tool(effect="read")
def probe() -> str:
    "Measure."
    return "The load is 12,000 units."
"""
ECHO = {"text": "It is 1.2万."}


def traced(*arguments, **options):
    with closing(Store()) as store:
        return trace(store, *arguments, **options)


def ids(found):
    return [node.id for node in found.nodes]


def test_a_bad_value_in_an_early_result_is_found_from_the_final_report(team):
    result = published(newsroom(team))
    assert "97%" in result.output["report"]["text"]
    found = cli("trace", result.run, "--value", "97%", "--json").json
    assert found["origins"] == ["market/call"]
    holders = [node["id"] for node in found["nodes"] if node["holds"]]
    assert holders == ["the output", "draft", "facts", "market", "market/call"]
    assert {"aside", "weather"}.isdisjoint(node["id"] for node in found["nodes"])
    shown = cli("trace", result.run, "--value", "97%").stdout
    assert "Locks are in 97% of homes. They sell well." in shown
    assert "It first appeared in market/call: read with survey" in shown


def test_the_whole_trace_has_every_result_decision_and_the_input(team):
    found = traced(published(newsroom(team)).run)
    order = {id: n for n, id in enumerate(ids(found))}
    assert all(order[node.id] < order[id] for node in found.nodes for id in node.came_from)
    assert {"market/call", "weather/call", "facts/turn-1/call-1/try-2", "draft/review-2/editor"} < order.keys()
    assert [n.about for n in found.nodes if n.kind == "answer"] == [
        "approval: dana chose approve (Step 'post' wants to call publish)"
    ]
    assert [node.value for node in found.nodes if node.kind == "input"] == [{"request": "locks"}]


def test_from_a_step_a_citation_or_an_operation_alone(team):
    run = published(newsroom(team)).run
    assert ids(traced(run, "aside")) == ["aside", "weather", "weather/call"]
    for citation in ("1", "[1]", "survey.md"):
        assert traced(run, citation).origins == ["market/call"]
    operation = next(n for n in traced(run).nodes if n.id == "post/call").about.rpartition(" ")[2]
    found = cli("trace", operation, "--json").json
    assert (found["run"], found["nodes"][0]["arguments"]) == (run, {"title": "Locks"})
    assert {"answer", "review", "input"} < {node["kind"] for node in found["nodes"]}


def test_what_a_role_or_a_person_made_up_is_put_down_to_them(team):
    result = published(newsroom(team), value={"title": "Bolts"}, fix="Call it a triumph.")
    assert traced(result.run, value="triumph").origins == ["draft"]
    found = traced(result.run, value="Bolts")
    assert [node.kind for node in found.nodes if node.id in found.origins] == ["answer"]


def test_what_is_not_there_is_said_plainly(team):
    run = published(newsroom(team)).run
    assert "change it to 'draft'" in cli("trace", run, "drafft").stderr
    assert cli("trace", run, "--value", "197", "--json").json["error"]["code"] == "not-found"
    assert cli("trace", "op-0", "--json").json["error"]["code"] == "unknown-operation"


def test_through_an_inner_agency_a_panel_and_a_plan(team, tmp_path):
    voter = "---\noutput: {text: string}\n---\nDecide."
    Team(
        tmp_path / "team" / "inner",
        "input: {fact: string}\nflow: {vote: {panel: {roles: [one, two], field: text}, reads: [input.fact]}}",
        one=voter,
        two=voter,
    )
    agency = team(
        """
        flow:
          load: {tool: probe}
          judged: {agency: inner, with: {fact: "{{ load }}"}}
          report: {role: boss, reads: [judged]}
        """,
        tools=PROBE,
        boss="---\ndelegates: [clerk]\n---\nPlan.",
        clerk="Work.",
    )
    plan = {"tasks": [{"id": "copy", "to": "clerk", "goal": "Copy.", "acceptance": [], "reads": ["judged"]}]}
    sure = ECHO | {"confidence": 1}
    result = agency.run(model=Script(one=[sure], two=[sure], boss=[plan, ECHO], clerk=[ECHO]))
    found = traced(result.run, value="12000")
    assert found.origins == ["load/call"]
    assert {"report/plan-1/copy", "judged/agency/vote/panel/two-answer", "judged/agency/input"} < set(ids(found))
    assert "load/call" in ids(traced(result.run, "copy"))


def test_through_memory_into_the_run_that_wrote_it(team):
    flow = """
        input: {fresh: boolean}
        flow:
          load: {tool: probe, when: input.fresh}
          note: {role: clerk, may_read: [load, memory.note], remember: note}
        """
    agency = team(flow, tools=PROBE, clerk="Work.")
    first, second, third = (agency.run({"fresh": not n}, Script(clerk=[ECHO])).run for n in range(3))
    assert traced(third, value="12,000").origins == [f"{first}:load/call"]
    assert traced(third, value="12,000", earlier_runs=1).origins == [f"{second}:memory.note v1"]


def test_an_element_leads_to_its_own_element_only(team):
    tools = '@tool(effect="read")\ndef double(n: int) -> int:\n    "Double."\n    return 2 * n'
    flow = """
        input: {numbers: [integer]}
        flow:
          a: {tool: double, each: input.numbers, with: {n: "{{ item }}"}}
          b: {tool: double, each: a, with: {n: "{{ item }}"}}
        """
    run = team(flow, tools=tools).run({"numbers": [1, 10, 100]}).run
    assert ids(traced(run, "b[1]")) == ["b[1]", "b[1]/call", "a[1]", "a[1]/call", "input"]


def test_a_long_chain_and_a_run_with_no_output(team):
    steps = "".join(f"  s{n}: {{value: '{{{{ s{n - 1} }}}}'}}\n" for n in range(1, 400))
    run = team(f"flow:\n  s0: {{value: seed}}\n{steps}  end: {{ask: Well, reads: [s399]}}\n").run()
    assert (run.status, traced(run.run, value="seed").origins) == ("waiting", ["s0"])


def test_through_long_term_memory(team):
    flow = """
        input: {fresh: boolean}
        distill: keeper
        tools: {recall: {use: memory.search}}
        flow:
          load: {tool: probe, when: input.fresh}
          known: {tool: recall, with: {query: load}}
          note: {role: clerk, may_read: [load, known]}
        """
    agency = team(flow, tools=PROBE, clerk="Work.", keeper="Keep.")
    kept = {"entries": [{"text": "The load is 12,000."}]}
    first = agency.run({"fresh": True}, Script(clerk=[ECHO], keeper=[kept])).run
    second = agency.run({"fresh": False}, Script(clerk=[ECHO], keeper=[{"entries": []}])).run
    assert traced(second, value="12,000").origins == [f"{first}:load/call"]


def test_through_a_fork_into_the_run_that_did_the_work(team):
    flow = "flow: {load: {tool: probe}, note: {role: clerk, reads: [load]}}"
    first = team(flow, tools=PROBE, clerk="Work.").run(twin=True).run
    fork = cli("fork", first, "--from", "note", "--json").json["run"]
    assert ids(traced(fork)) == ["the output", "note", "load", f"{first}:load", f"{first}:load/call"]
    assert f"reused from {first}" in cli("show", fork).stdout
