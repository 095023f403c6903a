"""A model of the user's own is asked about a first call whose arguments look made up."""

import json

import pytest
from stand_ins import chat, offered, says, stand_in, writer

from agency_agents.services.replay import replay

TOOLS = "".join(
    f'@tool(effect="read")\ndef {name}(bill: float) -> float:\n    """Work out the {name}."""\n    return bill / 10\n'
    for name in ("tip", "tax", "fee")
)
DONE = '{"title": "Tides"}'
MADE_UP = ("tip", {"bill": 100})
REQUEST = "When is high tide?"


def run(team, server, request=REQUEST, provider="llamacpp", tools=TOOLS, **settings):
    return writer(team, f"{provider}:m", server.url, "tools: [tip, tax, fee]", tools=tools, **settings).run(request)


@pytest.mark.parametrize("provider", ["llamacpp", "ollama"])
def test_a_tool_that_the_model_says_does_not_fit_is_not_called_and_is_withdrawn(team, provider):
    with stand_in(says(provider, calls=[MADE_UP]), says(provider, "No,"), says(provider, DONE)) as server:
        result = run(team, server, provider=provider)

    assert (result.status, result.usage.tool_calls, result.usage.model_calls) == ("succeeded", 0, 3)
    _, question, last = server.bodies
    assert f"Request: {REQUEST}\nTool: tip: Work out the tip." in question["messages"][1]["content"]
    assert not question.keys() & {"tools", "format", "response_format"}
    assert (question.get("max_tokens") or question["options"]["num_predict"]) == 2
    assert [*offered(last)] == ["tax", "fee"]
    assert last["messages"][-1]["content"] == "Refused: 'tip' does not do what is asked"


@pytest.mark.parametrize("answer", [chat("Yes,", finish="length"), chat(None, reasoning="No,"), chat("Not sure")])
def test_anything_but_no_lets_the_call_through(team, answer):
    with stand_in(chat(calls=[MADE_UP]), answer, chat(DONE)) as server:
        assert run(team, server).usage.tool_calls == 1


@pytest.mark.parametrize(
    "keys",
    [
        {"request": "The bill is $100."},
        {"request": REQUEST * 200},
        {"provider": "openai"},
        {"profile": {"doubt_calls": False}},
        {"tools": TOOLS.replace('"read"', '"read", grounded=False')},
    ],
)
def test_no_question_is_asked(team, keys):
    with stand_in(chat(calls=[MADE_UP]), chat(DONE)) as server:
        result = run(team, server, **keys)
    assert (result.usage.tool_calls, result.usage.model_calls) == (1, 2)


def test_after_two_tools_that_do_not_fit_none_is_offered(team):
    calls = [MADE_UP, ("tax", {"bill": 100}), ("fee", {"bill": 100})]
    with stand_in(chat(calls=calls), chat("No"), chat("No"), chat(DONE)) as server:
        result = run(team, server)
    assert (result.status, result.usage.tool_calls, result.usage.model_calls) == ("succeeded", 0, 4)
    assert offered(server.bodies[-1]) == {}


def test_a_result_brings_the_tool_back_and_a_second_pass_asks_nothing_again(team):
    replies = chat(calls=[MADE_UP]), chat("No"), chat(calls=[("tax", {"bill": 7})]), chat(calls=[MADE_UP]), chat(DONE)
    with stand_in(*replies) as server:
        tools = TOOLS.replace('"read")\ndef tax', '"write")\ndef tax')
        agency = writer(team, "llamacpp:m", server.url, "tools: [tip, tax]", tools=tools)
        result = agency.answer(agency.run("Tax 7 euros, then tip."), "approve")

    assert (result.output, result.usage.tool_calls, len(server.bodies)) == (json.loads(DONE), 2, 5)
    assert [*offered(server.bodies[3])] == ["tip", "tax"]
    assert agency.using(lambda runner: replay(runner, result.run)).divergence is None
