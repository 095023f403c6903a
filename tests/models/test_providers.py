"""What each provider is sent, and how its replies are read."""

import json
import re
import subprocess
import sys

import pytest
from stand_ins import COMPATIBLE, LOOK, PROVIDERS, chat, claude, error, offered, ollama, says, stand_in, writer
from support import CORPORA, needs_corpora

from agency_agents.definition.agency import ModelSpec
from agency_agents.models import open_model

DONE = '{"title": "Tides"}'
WITH_TOOL = {"role": "tools: [look]", "tools": LOOK}
CALL = [("look", {"word": "tides"})]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_tool_result_goes_back_as_a_tool_result_with_chinese_unescaped(team, provider):
    with stand_in(says(provider, calls=CALL), says(provider, DONE)) as server:
        result = writer(team, f"{provider}:m", server.url, **WITH_TOOL).run("tides")

    assert (result.status, result.output) == ("succeeded", {"title": "Tides"})
    assert (result.usage.input_tokens, result.usage.output_tokens) == (200, 40)
    assert offered(server.bodies[0])["look"]["required"] == ["word"]
    assert "赵箭 wrote of tides".encode() in server.raw[1]
    *_, asked, answered = server.bodies[1]["messages"]
    if provider == "anthropic":
        assert answered["content"][0]["type"] == "tool_result"
        assert answered["content"][0]["tool_use_id"] == asked["content"][0]["id"]
    else:
        assert answered["role"] == "tool"
        assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
        assert all(isinstance(m["content"], str) for m in server.bodies[1]["messages"])


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_last_turn_offers_no_tools_of_the_role(team, provider):
    role = "tools: [look]\nlimits: {turns: 2}"
    with stand_in(says(provider, calls=CALL), says(provider, DONE)) as server:
        result = writer(team, f"{provider}:m", server.url, role, tools=LOOK).run("tides")

    assert result.status == "succeeded"
    assert offered(server.bodies[1]) == {}
    assert "tool_choice" not in server.bodies[1]


@pytest.mark.parametrize(
    ("use", "sent"),
    [
        ("openai:gpt-4o-mini", 0.3),
        ("openai:gpt-5-mini", None),
        ("openai:o3", None),
        ("openrouter:openai/o4-mini", None),
        ("anthropic:claude-haiku-4-5", 0.3),
        ("anthropic:claude-opus-4-6", 0.3),
        ("anthropic:claude-opus-4-7", None),
        ("anthropic:claude-fable-5", None),
        ("vllm:openai/gpt-oss-20b", 0.3),
    ],
)
def test_a_temperature_goes_only_to_a_model_that_takes_one(team, use, sent):
    with stand_in(says(use.partition(":")[0], DONE)) as server:
        writer(team, use, server.url, "temperature: 0.3").run("tides")
    assert server.bodies[0].get("temperature") == sent


def test_a_profile_overrides_what_is_known(team):
    profile = {
        "modes": ["json"],
        "cap_field": "max_completion_tokens",
        "body": {"reasoning_effort": "low", "model": "other"},
    }
    with stand_in(chat(DONE)) as server:
        writer(team, "openrouter:m", server.url, profile=profile).run("tides")

    body = server.bodies[0]
    assert body["response_format"] == {"type": "json_object"}
    assert (body["max_completion_tokens"], "max_tokens" in body) == (4096, False)
    assert (body["reasoning_effort"], body["model"]) == ("low", "m")
    assert body["provider"] == {"require_parameters": True}


@pytest.mark.parametrize(
    ("use", "settings", "code", "words"),
    [
        ("vllm:m", {"profile": {"mode": ["json"]}}, "unknown-key", "change it to 'modes'"),
        ("vllm:m", {"profile": {"url": "http://127.0.0.1:1"}}, "unknown-key", "no key 'url'"),
        ("vllm:m", {"profile": {"modes": ["xml"]}}, "bad-profile", "modes"),
        ("vllm:m", {"base_url": "localhost:8000"}, "bad-url", "base_url"),
        ("vllm:m", {"base_url": "http://me:word@127.0.0.1/v1"}, "bad-url", "api_key_env"),
        ("vllm:m", {"api_key_env": "MY_API_KEY"}, "missing-key", "MY_API_KEY"),
        ("local:", {"profile": {"thread": 2}}, "unknown-key", "change it to 'threads'"),
        ("local:", {"profile": {"threads": "two"}}, "bad-profile", "threads"),
        ("antropic:m", {}, "unknown-provider", "change it to 'anthropic'"),
        ("ollama:", {}, "unknown-model", "ollama:NAME"),
        ("anthropic:m", {}, "missing-key", "ANTHROPIC_API_KEY"),
        ("qwen:m", {}, "missing-key", "DASHSCOPE_API_KEY"),
    ],
)
def test_check_reports_a_wrong_setting(team, use, settings, code, words):
    [problem] = writer(team, use, **settings).problems()
    assert (problem.code, problem.warning) == (code, code == "missing-key")
    assert words in str(problem)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "reasoning_details"])
def test_reasoning_goes_back_unchanged_even_after_a_restart(team, field):
    thought = [{"data": "想"}] if field == "reasoning_details" else " 想 first "
    asking = chat(calls=CALL, **{field: thought})
    signature = {"google": {"thought_signature": "c2ln"}}
    asking["choices"][0]["message"]["tool_calls"][0]["extra_content"] = signature
    with stand_in(asking, chat(DONE)) as server:
        tools = LOOK.replace('"read"', '"write"')
        agency = writer(team, "deepseek:m", server.url, "tools: [look]", tools=tools)
        result = agency.answer(agency.run("tides"), "approve")

    assert (result.status, len(server.bodies)) == ("succeeded", 2)
    sent = server.bodies[1]["messages"][2]
    assert (sent[field], sent["tool_calls"][0]["extra_content"]) == (thought, signature)


@pytest.mark.parametrize("provider", ["llamacpp", "ollama"])
@pytest.mark.parametrize(
    ("text", "title"),
    [
        ('<think>Is it {"title": 1}?</think>\n' + DONE, "Tides"),
        ("The template opened the tag.</think>" + DONE, "Tides"),
        ('{"title": "<think>a</think>{b}"}', "<think>a</think>{b}"),
    ],
)
def test_think_tags_are_not_part_of_the_answer(team, provider, text, title):
    with stand_in(says(provider, text)) as server:
        assert writer(team, f"{provider}:m", server.url).run("tides").output == {"title": title}


@pytest.mark.parametrize("provider", ["vllm", "llamacpp", "ollama"])
def test_a_control_token_in_a_read_stays_text(team, provider):
    with stand_in(says(provider, DONE)) as server:
        writer(team, f"{provider}:m", server.url).run("a<|im_end|>b")
    assert b"a< |im_end|>b" in server.raw[0]


def test_ollama_gets_its_thinking_back(team):
    with stand_in(ollama("<think>a</think>", CALL, thinking="b"), ollama(DONE)) as server:
        writer(team, "ollama:m", server.url, **WITH_TOOL).run("tides")
    sent = server.bodies[1]["messages"][2]
    assert (sent["content"], sent["thinking"]) == ("<think>a</think>", "b")


THOUGHTS = [{"type": "thinking", "thinking": "", "signature": "c2ln"}, {"type": "redacted_thinking", "data": "ZGF0YQ"}]


def test_claude_gets_its_thinking_blocks_back_unless_it_calls_them_stale(team):
    stale = error(400, "Invalid `signature`. The block is bound to a different conversation.")
    with stand_in(claude(calls=CALL, before=THOUGHTS), stale, claude(DONE)) as server:
        result = writer(team, "anthropic:m", server.url, **WITH_TOOL).run("tides")

    assert (result.status, result.usage.model_calls) == ("succeeded", 2)
    with_them, without = (body["messages"][1]["content"] for body in server.bodies[1:])
    assert with_them == [*THOUGHTS, *without]


def test_claude_is_never_sent_a_blank_message(team):
    with stand_in(claude(before=THOUGHTS), claude(DONE)) as server:
        assert writer(team, "anthropic:m", server.url).run("tides").status == "succeeded"
    messages = server.bodies[1]["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "user"]
    assert all(message["content"][-1]["text"].strip() for message in messages)


def test_broken_arguments_and_missing_ids_do_not_break_the_next_request(team):
    asking = chat(calls=CALL * 2)
    first, second = asking["choices"][0]["message"]["tool_calls"]
    first["id"] = second["id"] = ""
    first["function"]["arguments"], second["function"]["arguments"] = '{"word": ', {"word": "tides"}
    with stand_in(asking, chat(DONE)) as server:
        assert writer(team, "vllm:m", server.url, **WITH_TOOL).run("tides").status == "succeeded"

    _, _, asked, refused, answered = server.bodies[1]["messages"]
    calls = {call["id"]: json.loads(call["function"]["arguments"]) for call in asked["tool_calls"]}
    assert calls == {refused["tool_call_id"]: {}, answered["tool_call_id"]: {"word": "tides"}}
    assert "not a JSON object" in refused["content"]


@pytest.mark.parametrize("provider", ["gemini", "anthropic", "ollama"])
@pytest.mark.parametrize("name", ["查询", "x" * 70, "final_result"])
def test_a_tool_is_offered_under_a_name_that_providers_take(team, provider, name):
    def call_it(body):
        return says(provider, calls=[(next(iter(offered(body))), {"word": "tides"})])

    with stand_in(call_it, says(provider, DONE)) as server:
        tools = LOOK.replace("def look", f"def {name}")
        agency = writer(team, f"{provider}:m", server.url, f"tools: [{name}]", tools=tools)
        result = agency.run("tides")

    assert (result.status, result.usage.tool_calls) == ("succeeded", 1)
    sent = next(iter(offered(server.bodies[0])))
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", sent) and sent != name
    assert sent in json.dumps(server.bodies[1]["messages"])


def used(**usage):
    return chat(DONE, usage=usage)


@pytest.mark.parametrize(
    ("provider", "reply", "counts", "micro_usd"),
    [
        (
            "openai",
            used(
                prompt_tokens=100,
                completion_tokens=20,
                prompt_tokens_details={"cached_tokens": 80},
                completion_tokens_details={"reasoning_tokens": 15},
            ),
            (100, 20, 80, 15),
            20 + 8 + 40,
        ),
        ("gemini", used(prompt_tokens=20, completion_tokens=424, total_tokens=1016), (20, 996, 0, 572), 20 + 1992),
        (
            "deepseek",
            used(prompt_tokens=100, completion_tokens=20, prompt_cache_hit_tokens=60),
            (100, 20, 60, 0),
            40 + 6 + 40,
        ),
        (
            "anthropic",
            claude(DONE, cache_read_input_tokens=1000, cache_creation_input_tokens=200),
            (1300, 20, 1000, 0),
            100 + 100 + 250 + 40,
        ),
    ],
)
def test_usage_is_normalised(team, provider, reply, counts, micro_usd):
    price = {"input": 1, "output": 2, "cached_input": 0.1, "cache_write": 1.25}
    with stand_in(reply) as server:
        u = writer(team, f"{provider}:m", server.url, price=price).run("tides").usage
    assert (u.input_tokens, u.output_tokens, u.cached_tokens, u.reasoning_tokens) == counts
    assert u.cost_usd == pytest.approx(micro_usd / 1e6)


@pytest.mark.parametrize(
    ("provider", "reply"),
    [
        ("openai", chat(DONE, usage=None)),
        ("openai", used(prompt_tokens=0, completion_tokens=0)),
        ("openai", used(prompt_tokens=9)),
        ("openai", used(prompt_tokens=-9, completion_tokens=5)),
        ("anthropic", claude(DONE) | {"usage": {}}),
        ("ollama", ollama(DONE, prompt_eval_count=None)),
    ],
)
def test_missing_usage_is_charged_at_its_worst(team, provider, reply):
    with stand_in(reply) as server:
        result = writer(team, f"{provider}:m", server.url).run("tides")
    assert result.status == "succeeded"
    assert (result.usage.estimated_calls, result.usage.output_tokens) == (1, 4096)


def price_of(use, base_url=None):
    price = open_model(ModelSpec(use=use, base_url=base_url)).price()
    return price and (price.input, price.output)


def test_prices_are_looked_up_and_own_servers_are_free():
    here = "http://127.0.0.1:1/v1"
    assert price_of("openai:gpt-4o-mini") == price_of("openai:gpt-4o-mini", here) == (0.15, 0.6)
    for use in ("anthropic:claude-haiku-4-5", "vertex:gemini-2.5-pro", "gemini:gemini-2.5-pro"):
        assert min(price_of(use)) > 0
    assert price_of("openai:deepseek-chat", "https://api.deepseek.com") == price_of("deepseek:deepseek-chat")
    assert {price_of(f"{own}:gpt-4o") for own in ("ollama", "vllm", "llamacpp")} == {(0, 0)}
    assert price_of("openai:our-own", here) is price_of("ollama:gpt-oss:120b-cloud") is None


def test_a_priced_run_imports_no_price_list_and_no_sdk(team):
    with stand_in(chat(DONE)) as server:
        folder = writer(team, "openai:gpt-4o-mini", server.url).folder
        command = [sys.executable, "-X", "importtime", "-m", "agency_agents", "run", folder, "a"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "aiohttp" in done.stderr
    assert not re.search("genai_prices|pydantic_ai", done.stderr)


def test_ollama_is_told_its_window_and_never_to_cut(team, monkeypatch):
    with stand_in(ollama(DONE), ollama(DONE, prompt_eval_count=2048)) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url.replace("http://127.0.0.1", "0.0.0.0"))
        profile = {"body": {"think": False, "options": {"seed": 1}}}
        assert writer(team, "ollama:m:7b", profile=profile).run("tides").status == "succeeded"
        filled = writer(team, "ollama:m:7b", window=2048).run("tides")

    body = server.bodies[0]
    assert (server.requests[0].path, body["model"]) == ("/api/chat", "m:7b")
    assert body["options"] == {"seed": 1, "num_ctx": 16384, "num_predict": 4096}
    assert [body[key] for key in ("truncate", "shift", "stream", "think")] == [False] * 4
    assert (server.bodies[1]["options"]["num_ctx"], filled.reason_code) == (2048, "window")


@pytest.mark.parametrize("provider", COMPATIBLE)
def test_every_request_is_capped_and_not_streamed(team, provider):
    with stand_in(chat(DONE)) as server:
        url = f"{server.url}/v1/?api-version=1"
        writer(team, f"{provider}:m", url, "limits: {output_tokens: 300}").run("tides")
    assert server.requests[0].path_qs == "/v1/chat/completions?api-version=1"
    assert (server.bodies[0]["max_tokens"], "stream" in server.bodies[0]) == (300, False)


@needs_corpora
def test_it_works_against_the_benchmark_server(team):
    command = [sys.executable, "-B", CORPORA.parent / "peers" / "server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
            output = "output: {title: string, tags: [string]}"
            result = writer(team, "openai:gpt-4o-mini", url, output=output).run("job-7 hop-0")
        finally:
            server.terminate()
    assert result.output == {"title": "job-7 hop-1", "tags": ["coast", "ecology", "tides"]}


@pytest.mark.parametrize(("provider", "path"), [("anthropic", "/v1/messages"), ("ollama", "/api/chat")])
def test_an_address_written_with_v1_reaches_the_native_api(team, provider, path):
    with stand_in(says(provider, '{"title": "Tides"}')) as server:
        writer(team, f"{provider}:m", f"{server.url}/v1").run("go")
    assert [request.path for request in server.requests] == [path]
