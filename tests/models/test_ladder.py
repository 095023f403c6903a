"""The ladder: a schema, a tool, JSON mode, the prompt."""

import asyncio
import json

import pytest
from stand_ins import LOOK, chat, claude, error, offered, ollama, stand_in, writer

from agency_agents.definition.agency import ModelSpec
from agency_agents.models import open_model

DONE = '{"title": "Tides"}'
RESULT = ("final_result", {"_status": "done", "_note": "", "title": "Tides"})
CALL = ("look", {"word": "tides"})
NO_SCHEMA = error(400, "This response_format type is unavailable now")


def mode(body):
    form = body.get("response_format", {}).get("type")
    if form == "json_schema" or "output_config" in body or isinstance(body.get("format"), dict):
        return "schema"
    if "final_result" in offered(body):
        return "tool"
    return "json" if form or body.get("format") else "prompt"


def obliging(body):
    return chat(calls=[RESULT]) if mode(body) == "tool" else chat(DONE)


@pytest.mark.parametrize(
    ("use", "alone", "with_tools"),
    [
        ("openai:m", "schema", "schema"),
        ("gemini:m", "schema", "tool"),
        ("openrouter:m", "schema", "tool"),
        ("vllm:m", "schema", "tool"),
        ("llamacpp:m", "schema", "prompt"),
        ("deepseek:deepseek-v4-flash", "json", "prompt"),
        ("qwen:qwen-turbo", "json", "prompt"),
        ("qwen:qwen-plus", "schema", "prompt"),
    ],
)
def test_each_provider_starts_with_its_strongest_way(team, use, alone, with_tools):
    with stand_in(obliging) as server:
        for role in ("", "tools: [look]"):
            result = writer(team, use, server.url, role, tools=LOOK).run("潮汐")
            assert result.output == {"title": "Tides"}

    assert list(map(mode, server.bodies)) == [alone, with_tools]
    for body in server.bodies:
        assert ("tool_choice" in body) == (mode(body) == "tool")
        if mode(body) in ("json", "prompt") or use.startswith(("vllm", "llamacpp")):
            told = body["messages"][0]["content"]
            assert mode(body) == "tool" or ("JSON" in told and '"title"' in told)


def test_it_steps_down_as_far_as_it_must_and_remembers(team):
    no_force = error(400, "Thinking mode does not support this tool_choice")
    with stand_in(NO_SCHEMA, no_force, NO_SCHEMA, chat(f"```json\n{DONE}\n```")) as server:
        agency = writer(team, "openai:m", server.url)

        async def twice(runner):
            return [await runner.run(agency.folder, request) for request in ("one", "two")]

        results = agency.using(twice)

    assert list(map(mode, server.bodies)) == ["schema", "tool", "json", "prompt", "prompt"]
    assert [(r.output, r.usage.model_calls) for r in results] == [({"title": "Tides"}, 1)] * 2


def test_a_rejection_of_every_rung_ends(team):
    with stand_in(error(400, "bad schema, tools, tool_choice and temperature")) as server:
        result = writer(team, "openai:m", server.url, "temperature: 0").run("tides")
    assert (result.reason_code, len(server.bodies)) == ("rejected", 5)


def test_a_rejected_parameter_is_dropped_or_renamed(team):
    cap = error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    heat = error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    with stand_in(cap, heat, chat(DONE)) as server:
        assert writer(team, "openai:m", server.url, "temperature: 0").run("a").status == "succeeded"
    assert server.bodies[2].keys() == {"model", "messages", "max_completion_tokens", "response_format"}


def test_claude_steps_down_from_a_grammar_that_is_too_large(team):
    too_large = error(400, "The compiled grammar is too large, which would cause issues.")
    with stand_in(too_large, claude(calls=[RESULT])) as server:
        assert writer(team, "anthropic:m", server.url).run("tides").output == {"title": "Tides"}
    assert list(map(mode, server.bodies)) == ["schema", "tool"]
    assert server.bodies[1]["tool_choice"] == {"type": "any"}


def test_a_result_given_beside_a_call_waits_for_that_call(team):
    early = ("final_result", {"title": "A guess"})
    with stand_in(chat(calls=[early, CALL]), chat(calls=[RESULT])) as server:
        result = writer(team, "gemini:m", server.url, "tools: [look]", tools=LOOK).run("tides")
    assert (result.output, result.usage.tool_calls) == ({"title": "Tides"}, 1)
    assert len(server.bodies[1]["messages"][2]["tool_calls"]) == 1


def test_prose_beside_tools_is_followed_by_a_bound_request(team):
    with stand_in(chat(calls=[CALL]), chat("It is about tides."), chat(DONE)) as server:
        result = writer(team, "deepseek:m", server.url, "tools: [look]", tools=LOOK).run("tides")
    assert result.output == {"title": "Tides"}
    assert list(map(mode, server.bodies)) == ["prompt", "prompt", "json"]


@pytest.mark.parametrize(
    ("provider", "says", "status", "words"),
    [
        ("ollama", ollama, 400, "library/m:latest does not support tools"),
        ("vllm", chat, 400, '"auto" tool choice requires --enable-auto-tool-choice'),
        ("llamacpp", chat, 500, "tools param requires --jinja flag"),
        ("openrouter", chat, 404, "No endpoints found that support tool use."),
        ("openai", chat, 400, "Function tools with reasoning_effort are not supported for m in /v1/chat/completions."),
    ],
)
def test_a_model_without_tools_has_them_emulated(team, provider, says, status, words):
    call = json.dumps({"tool": "look", "arguments": {"word": "tides"}})
    with stand_in(error(status, words), says(call), says(DONE)) as server:
        agency = writer(team, f"{provider}:m", server.url, "tools: [look]", tools=LOOK)
        result = agency.run("tides")

    assert (result.output, result.usage.tool_calls) == ({"title": "Tides"}, 1)
    assert [("tools" in body, mode(body)) for body in server.bodies[1:]] == [(False, "schema")] * 2
    assert "wrote of tides" in server.bodies[2]["messages"][-1]["content"]


def test_llama_cpp_is_asked_whether_its_template_has_tools(team):
    with stand_in(chat(DONE)) as server:
        server.props = {"chat_template_caps": {"supports_tools": False}}
        writer(team, "llamacpp:m", f"{server.url}/v1", "tools: [look]", tools=LOOK).run("tides")
    [body] = server.bodies
    assert "tools" not in body and "Look a word up." in body["messages"][0]["content"]


@pytest.mark.parametrize(("profile", "slots"), [({}, 4), ({"slots": 9}, 9)])
def test_llama_cpp_gets_no_more_requests_at_once_than_it_has_slots(profile, slots):
    with stand_in() as server:
        server.props = {"total_slots": 4}
        model = open_model(ModelSpec(use="llamacpp:m", base_url=server.url, profile=profile))
        asyncio.run(model.prepare(print))
    assert model.slots == slots


def test_a_chosen_tool_is_forced(team):
    def choose(body):
        return chat(calls=[(next(iter(offered(body))), {"tool": "look"})])

    with stand_in(choose, chat(calls=[CALL]), chat(DONE)) as server:
        role = "tools: [look]\nrouting: two-stage"
        assert writer(team, "openai:m", server.url, role, tools=LOOK).run("tides").output

    second = server.bodies[1]
    assert (list(offered(second)), second["tool_choice"]) == (["look"], "required")
    assert "response_format" not in second


@pytest.mark.parametrize("tools", ["[]", "[look]"])
def test_a_deliverable_with_a_field_named_tool_is_no_call(team, tools):
    with stand_in(chat('{"tool": "hammer"}')) as server:
        model = {"use": "openai:m", "base_url": server.url, "profile": {"tools": False}}
        agency = json.dumps({"models": {"default": model}, "flow": {"pick": {"role": "picker"}}})
        picker = f"---\ntools: {tools}\noutput: {{tool: string}}\n---\nPick one."
        assert team(agency, tools=LOOK, picker=picker).run().output == {"tool": "hammer"}
