"""Failures on the wire, and where a key may go."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from stand_ins import chat, claude, error, ollama, stand_in, writer
from support import stored_bytes

from agency_agents.core.messages import Frame, Message, Request
from agency_agents.definition.agency import ModelSpec
from agency_agents.errors import CallError
from agency_agents.models import open_model
from agency_agents.models.profiles import known_profile

DONE = '{"title": "Tides"}'
KEY = "sk-not-a-real-key"


def failure(url, use="openai:m"):
    async def ask():
        model = open_model(ModelSpec(use=use, base_url=url))
        try:
            await model.reply(Request(Frame("writer", "", None), (Message("user", "tides"),)))
        finally:
            await model.close()

    with pytest.raises(CallError) as raised:
        asyncio.run(ask())
    return raised.value


def raw(text, status=200, **headers):
    return lambda _: web.Response(text=text, status=status, headers=headers)


@pytest.mark.parametrize(
    ("reply", "code", "transient", "words"),
    [
        (error(429, "Check your plan", code="insufficient_quota"), "balance", False, "your plan"),
        (error(402, "Insufficient Balance"), "balance", False, "out of money"),
        (error(400, "Your credit balance is too low"), "balance", False, "out of money"),
        (error(402, "In-flight cap", {"Retry-After": "2"}), "rate-limit", True, "In-flight"),
        (error(429, "Slow down"), "rate-limit", True, "Slow down"),
        (error(529, "Overloaded"), "provider", True, "Overloaded"),
        (error(401, "Incorrect API key"), "auth", False, "api_key_env"),
        (error(400, "API key not valid. Please pass a valid API key."), "auth", False, "api_key_env"),
        (error(404, "model 'm' not found"), "rejected", False, "check the name"),
        (error(400, "Unknown field 'x'"), "rejected", False, "Unknown field 'x'"),
        (error(400, "Too long", code="context_length_exceeded"), "window", False, "Too long"),
        (error(400, "prompt is too long: 9 tokens > 8 maximum"), "window", False, "9 tokens"),
        (error(400, "It exceeds the available context size"), "window", False, "window"),
        (error(400, "不合规", code="data_inspection_failed"), "refusal", False, "不合规"),
        (error(200, "Upstream", code=429), "rate-limit", True, "inside a 200"),
        (error(200, "Failed", metadata={"raw": "GPU fell over"}), "provider", True, "GPU fell"),
        (raw('[{"error": {"message": "In a list"}}]', 400), "rejected", False, "(400): In a list"),
        (raw('{"error": "queue is full"}', 503), "provider", True, "queue is full"),
        (raw("<h1>Bad gateway</h1>", 502), "provider", True, "Bad gateway"),
        (raw("<h1>Sign in</h1>"), "provider", False, "not JSON"),
        (raw("\n\n"), "provider", True, "empty"),
        (raw(" " * 10_000_001), "too-large", False, "10,000,000 bytes"),
        ({"choices": [{"error": {"message": "Cut", "code": 502}}]}, "provider", True, "Cut"),
        ({"choices": []}, "provider", True, "expected form"),
        (chat(7), "provider", True, "expected form"),
        (chat(calls=[(None, {})]), "provider", True, "expected form"),
        (chat("{", finish="error"), "provider", True, "broke off"),
    ],
)
def test_each_failure_has_its_own_code_and_one_request(reply, code, transient, words):
    with stand_in(reply) as server:
        failed = failure(server.url)
    assert (failed.code, failed.transient, len(server.bodies)) == (code, transient, 1)
    assert words in failed.cause


@pytest.mark.parametrize(
    ("headers", "more", "seconds"),
    [
        ({"Retry-After": "7"}, {}, 7),
        ({"Retry-After": "7", "retry-after-ms": "1500"}, {}, 1.5),
        ({"Retry-After": "soon"}, {}, 0),
        ({"Retry-After": "nan"}, {}, 0),
        ({"Retry-After": "inf"}, {}, 86400),
        ({}, {"details": [{"retryDelay": "17s"}]}, 17),
    ],
)
def test_retry_after_is_read(headers, more, seconds):
    with stand_in(error(429, "Wait", headers, **more)) as server:
        assert failure(server.url).retry_after == seconds


def test_retry_after_may_be_a_date():
    when = {"Retry-After": formatdate(time.time() + 1000, usegmt=True)}
    with stand_in(error(429, "Wait", when)) as server:
        assert 900 < failure(server.url).retry_after <= 1000


def test_a_run_waits_as_long_as_it_is_told(team):
    times = []

    def timed(reply):
        return lambda body: times.append(time.monotonic()) or reply(body)

    limited = error(429, "Wait", {"retry-after-ms": "200"})
    with stand_in(timed(limited), timed(lambda _: chat(DONE, finish="new_reason"))) as server:
        assert writer(team, "openrouter:m", server.url).run("tides").status == "succeeded"
    assert times[1] - times[0] >= 0.19


def test_a_server_that_is_down_certainly_charged_nothing():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failed = failure(f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert (failed.code, failed.transient, failed.unsent) == ("connection", True, True)


@pytest.mark.parametrize(
    ("provider", "reply", "code", "words"),
    [
        ("openai", chat(refusal="Not that."), "refusal", "Not that."),
        ("openai", chat(finish="content_filter"), "refusal", "content filter"),
        ("anthropic", claude(stop="refusal"), "refusal", "refused"),
        ("openai", chat(None, finish="length"), "contract", "cut off"),
        ("anthropic", claude(DONE, stop="max_tokens"), "contract", "limits.output_tokens"),
        ("ollama", ollama(DONE, done_reason="length"), "contract", "cut off"),
        ("openai", error(400, "maximum context length is 8"), "window", "'input.request'"),
    ],
)
def test_a_run_says_why_it_got_no_answer(team, provider, reply, code, words):
    with stand_in(reply) as server:
        result = writer(team, f"{provider}:m", server.url).run("tides")
    assert (result.status, result.reason_code) == ("failed", code)
    assert words in result.reason


@pytest.mark.parametrize(
    ("provider", "reply", "header", "value"),
    [("openai", chat(DONE), "Authorization", f"Bearer {KEY}"), ("anthropic", claude(DONE), "x-api-key", KEY)],
)
def test_a_key_goes_only_where_the_user_sent_it(team, monkeypatch, provider, reply, header, value):
    variable = f"{provider.upper()}_API_KEY"
    monkeypatch.setenv(variable, KEY + "\n")
    with stand_in(reply) as server:
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
        writer(team, f"{provider}:m").run("named by the environment")
        writer(team, f"{provider}:m", server.url).run("named by the agency")
        writer(team, f"{provider}:m", server.url, api_key_env=variable).run("with its key")
    assert [request.headers.get(header) for request in server.requests] == [value, None, value]


def test_a_redirect_is_not_followed():
    with stand_in(chat(DONE)) as other, stand_in(raw("", 307, Location=other.url)) as server:
        failed = failure(server.url, "anthropic:m")
    assert (failed.code, other.bodies) == ("redirect", [])
    assert other.url in failed.cause


def test_a_key_that_is_echoed_is_not_stored(team, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_API_KEY", KEY)
    with stand_in(error(401, f"{'x' * 590}{KEY} and {KEY}"), error(401, f"Not {KEY}")) as server:
        agency = writer(team, "openai:m", server.url, api_key_env="MY_API_KEY")
        cut, whole = agency.run("one"), agency.run("two")
    assert KEY[:6] not in cut.reason and "Not [secret]" in whole.reason
    assert KEY.encode() not in stored_bytes()


def test_a_proxy_in_the_environment_is_used_but_not_for_loopback(team, monkeypatch):
    with stand_in(chat(DONE)) as proxy, stand_in(chat(DONE)) as server:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:word@"))
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        for url in ("http://models.invalid/v1", server.url):
            assert writer(team, "openai:m", url).run("tides").status == "succeeded"

    [proxied] = proxy.requests
    assert (proxied.host, len(server.requests)) == ("models.invalid", 1)
    assert proxied.headers["Proxy-Authorization"] == "Basic bWU6d29yZA=="


def test_a_strict_decoder_writes_null_for_a_field_that_it_leaves_out(team):
    hosted = known_profile("openai:m", "api.openai.com")
    profile = {"objects": hosted.objects, "cap_field": hosted.cap_field}
    with stand_in(chat('{"_status": "done", "title": "Tides", "year": null}')) as server:
        output = "output: {title: string, year: {type: integer, default: 1}}"
        result = writer(team, "openai:m", server.url, output=output, profile=profile).run("tides")

    assert result.output["title"] == "Tides" and None not in result.output.values()
    body = server.bodies[0]
    assert "max_tokens" not in body and body["max_completion_tokens"] == 4096
    bound = body["response_format"]["json_schema"]
    assert bound["strict"] and "year" in bound["schema"]["required"]
