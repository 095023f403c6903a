"""Providers reached through pydantic-ai."""

import importlib.util
import sys

import pytest
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel
from stand_ins import LOOK, chat, error, offered, stand_in, writer

DONE = {"_status": "done", "_note": "", "title": "Tides"}


@pytest.fixture
def answering(monkeypatch):
    """Puts a function where pydantic-ai would put a provider's SDK."""

    def install(*replies):
        seen, left = [], list(replies)

        def answer(messages, info):
            seen.append((messages, info))
            if isinstance(reply := left.pop(0), Exception):
                raise reply
            return ai.ModelResponse(reply)

        model = FunctionModel(answer, profile={"supports_json_schema_output": False})
        monkeypatch.setattr("pydantic_ai.providers.infer_provider_class", lambda _: None)
        monkeypatch.setattr("pydantic_ai.models.infer_model", lambda _: model)
        return seen

    return install


def test_tools_reasoning_and_the_result_cross_the_bridge(team, answering):
    thought = ai.ThinkingPart("想", signature="c2ln")
    calls = [ai.ToolCallPart("look", {"word": word}, word) for word in ("ebb", "flow")]
    seen = answering(
        [thought, *calls],
        [thought, ai.ToolCallPart("final_result", {"title": 7})],
        [ai.ToolCallPart("final_result", DONE)],
    )
    result = writer(team, "bedrock:m", role="tools: [look]", tools=LOOK).run("tides")

    assert (result.output, result.usage.tool_calls) == ({"title": "Tides"}, 2)
    _, asked, answered, broken, _ = seen[2][0]
    assert asked.parts == [thought, *calls]
    assert [part.tool_call_id for part in answered.parts] == ["ebb", "flow"]
    assert [part.part_kind for part in broken.parts] == ["thinking", "text"]
    assert seen[0][1].model_settings["max_tokens"] == 4096


def test_its_errors_mean_what_ours_do(team, answering):
    answering(ModelHTTPError(429, "m", "Slow"), ModelHTTPError(400, "m", "Prompt is too long"))
    result = writer(team, "vertex:m").run("tides")
    assert (result.reason_code, result.usage.model_calls) == ("window", 2)


def test_check_names_what_is_missing(team, monkeypatch):
    def codes(use, **settings):
        return [problem.code for problem in writer(team, use, **settings).problems()]

    assert codes("pydantic-ai:nobody:m") == ["unknown-provider"]
    assert codes("azure:m", api_key_env="MY_API_KEY") == ["bad-model"]
    monkeypatch.setitem(sys.modules, "pydantic_ai.providers.bedrock", None)
    assert codes("bedrock:m") == ["missing-extra"]
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    assert '"pydantic-ai-slim>=' in writer(team, "bedrock:m").problems()[0].fix


@pytest.mark.skipif(not importlib.util.find_spec("openai"), reason="the openai SDK is missing")
def test_azure_at_the_wire(team, monkeypatch):
    def whole(reply):
        reply["choices"][0]["index"] = 0
        return reply | {"id": "1", "object": "chat.completion", "created": 1, "model": "gpt-4o"}

    with stand_in(
        error(429, "Not azure-key"),
        whole(chat(calls=[("look", {"word": "tides"})], finish="tool_calls")),
        error(400, "response_format value as json_schema needs a later api version"),
        whole(chat(calls=[("final_result", DONE)], finish="tool_calls")),
        error(401, "Not azure-key"),
    ) as server:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
        monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")
        agency = writer(team, "azure:gpt-4o", role="tools: [look]\nlimits: {turns: 2}", tools=LOOK)
        result, denied = agency.run("tides"), agency.run("tides")

    assert (result.output, result.usage.input_tokens) == ({"title": "Tides"}, 200)
    assert result.usage.model_calls == 3  # the 429 was retried by the gate, not by the SDK
    assert server.bodies[2]["response_format"]["json_schema"]["strict"]
    assert list(offered(server.bodies[3])) == ["final_result"]
    assert server.bodies[3]["tool_choice"] != "auto"
    assert denied.reason_code == "auth" and "Not [secret]" in denied.reason
