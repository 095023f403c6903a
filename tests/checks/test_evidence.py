"""The evidence rules, as a run applies them."""

import pytest

from agency_agents import Call, Script

TOOLS = '''
@tool(effect="read")
def search(query: str) -> list[dict]:
    """Search."""
    return [
        {"source": "lamps.md", "text": "Lamps cut use by 30% in the trial. 它不支持离线。"},
        {"source": "lamps.md", "text": "A lamp costs $12."},
        {"source": "locks.md", "text": "A battery lasts 9 months."},
    ]

@tool(effect="read")
def echo(query: str) -> dict:
    """Returns its argument."""
    return {"query": query, "stock": 4}
'''
FINDER = """---
tools: [search, echo]
output: {title: string, facts: [{claim: string, quote: quote, source: "source?"}]}
---
Find."""
SEARCH = Call("search", {"query": "lamps"})
GOOD = {"claim": "Use fell 三成.", "quote": "cut use", "source": "lamps.md"}


def found(title="Lamps", **fact):
    return {"title": title, "facts": [GOOD | fact]}


@pytest.fixture
def agency(team):
    flow = "input: {request: string}\nflow:\n  a: {role: finder, reads: [input], on_failure: fail}"
    return team(flow, tools=TOOLS, finder=FINDER)


@pytest.mark.parametrize(
    "reply",
    [
        found(),
        found(source=None),
        found(claim="At 45, buy one."),
        found(claim="It costs $12."),
        found(title="30% less"),
    ],
    ids=["cited", "source found by code", "input", "same file", "title"],
)
def test_honest_work_passes_with_its_quote_widened(agency, reply):
    result = agency.run("for people of 45", Script(finder=[SEARCH, reply]))
    assert result.output["facts"][0]["quote"] == "Lamps cut use by 30% in the trial."


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (found(source="made-up.md"), "facts.0.source: 'made-up.md' is not a source"),
        (found(quote="Lamps never fail"), "facts.0.quote: “Lamps never fail” does not occur"),
        (found(source="locks.md"), "does not occur in locks.md"),
        (found(claim="Use fell 50%."), "facts.0.claim: the figure '50%'"),
        (found(claim="It lasts 9 months."), "the figure '9'"),
        (found(title="9 months"), "title: the figure '9'"),
        ({"title": "30% less", "facts": []}, "the figure '30%'"),
    ],
)
def test_invented_work_goes_back_with_the_place_and_the_reason(agency, reply, told):
    model = Script(finder=[SEARCH, reply, found()])
    assert agency.run("lamps", model).output["facts"][0]["claim"] == GOOD["claim"]
    assert told in model.prompts("finder")[2]


def test_a_negation_cannot_be_cut_off(agency):
    result = agency.run("lamps", Script(finder=[SEARCH, found(quote="支持离线")]))
    assert result.output["facts"][0]["quote"] == "它不支持离线。"


def test_a_role_cannot_cite_its_own_words_echoed_by_a_tool(agency):
    reply = found(claim="Free.", quote="Lamps are free", source=None)
    model = Script(finder=[Call("echo", {"query": "Lamps are free"}), reply, reply, reply])
    result = agency.run("lamps", model)
    assert (result.status, "does not occur" in result.reason) == ("failed", True)


def test_a_later_step_may_cite_only_the_sources_that_reach_it(team):
    agency = team(
        """
        flow:
          a: {role: finder}
          b: {role: writer, reads: [a]}
        """,
        tools=TOOLS,
        finder=FINDER,
        writer="---\noutput: {text: string, quote: quote}\n---\nWrite.",
    )
    unseen = {"text": "Long.", "quote": "A battery lasts"}
    model = Script(finder=[SEARCH, found()], writer=[unseen, {"text": "30%", "quote": "the trial"}])
    assert agency.run(None, model).output["quote"] == "Lamps cut use by 30% in the trial."
    assert "“A battery lasts” does not occur" in model.prompts("writer")[1]
