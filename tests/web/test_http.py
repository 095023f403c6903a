"""The `http` kind: what it sends, and what follows from each way of failing."""

import asyncio
import json
import socket
import time
from urllib.parse import parse_qsl, unquote

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tools_support import timed_out
from web_support import agency_with, call, content, redirect, site

OK = content('{"id": 7}', "application/json")
POST = {"method": "POST", "approval": "none"}


def http(url, **more):
    return {"use": "http", "url": url} | more


def in_turn(*statuses, **headers):
    left = iter(statuses)
    return lambda _: web.json_response({"id": 7}, status=next(left), headers=headers)


def test_a_get_is_a_read_with_arguments_from_its_templates(team):
    with site(OK) as api:
        tool = http(
            api.url + "/商品/{{ sku }}?v=1",
            query={"tag": "{{ tags }}", "full": True},
            headers={"X-Shop": "shop {{ shop }}"},
        )
        result = call(team, tool, {"sku": 12, "tags": ["a b", "灯"], "shop": "north"})
    (request,) = api.requests
    assert (result.output, result.effects) == ({"id": 7}, [])
    assert request.target == "/%E5%95%86%E5%93%81/12?v=1&tag=a%20b&tag=%E7%81%AF&full=true"
    assert (request.headers["X-Shop"], request.body) == ("shop north", b"")


def test_a_post_waits_for_approval_and_sends_the_other_arguments_as_json(team):
    with site(OK) as api:
        tool = http(api.url + "/blogs/{{ blog }}", method="post", pinned={"blog": "main"})
        agency = agency_with(team, tool, {"title": '灯 "x"', "draft": False})
        waiting = agency.run()
        assert ([q.kind for q in waiting.questions], api.requests) == (["approval"], [])
        assert agency.answer(waiting, "approve").output == {"id": 7}
    (request,) = api.requests
    assert (request.method, request.target) == ("POST", "/blogs/main")
    assert json.loads(request.body) == {"title": '灯 "x"', "draft": False}
    assert request.headers["Content-Type"] == "application/json"
    assert "Idempotency-Key" not in request.headers


def test_a_body_keeps_types_and_leaves_out_what_was_not_given(team):
    schema = {"type": "object", "properties": {"n": {}, "note": {}, "owner": {}}}
    body = {"item": {"count": "{{ n }}", "note": "{{ note }}"}, "owner": "{{ owner }}", "x": None}
    with site(OK) as api:
        call(team, http(api.url, **POST, body=body, input_schema=schema), {"n": 3, "owner": None})
    assert json.loads(api.requests[0].body) == {"item": {"count": 3}, "owner": None, "x": None}


@pytest.mark.parametrize(
    ("media_type", "body", "sent"),
    [
        ("application/x-www-form-urlencoded", None, "a=%E7%81%AF+%26"),
        ("text/plain; charset=utf-8", "{{ a }}", "灯 &"),
        ("application/vnd.api+json", "{{ a }}", '"灯 &"'),
    ],
)
def test_a_body_is_written_as_its_content_type_says(team, media_type, body, sent):
    with site(OK) as api:
        call(team, http(api.url, **POST, headers={"content-type": media_type}, body=body), {"a": "灯 &"})
    assert [(r.headers.getall("Content-Type"), r.body.decode()) for r in api.requests] == [([media_type], sent)]


def test_the_other_arguments_of_a_get_join_the_query_but_replace_nothing(team):
    with site(OK) as api:
        tool = http(api.url + "/?tenant=a", input_schema={"type": "object"})
        call(team, tool, {"q": "x"})
        assert "itself sets 'tenant'" in call(team, tool, {"tenant": "b"}).reason
    assert [request.target for request in api.requests] == ["/?tenant=a&q=x"]


@settings(
    max_examples=3, derandomize=True, database=None, deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)  # fmt: skip
@given(st.lists(st.text("a灯/\\?#&=%2F@:;+ \t{}", min_size=1), min_size=15, max_size=15, unique=True))
def test_a_value_stays_in_its_place(team, values):
    with site(OK) as api:
        tool = http(api.url + "/a/{{ v }}/z?q={{ v }}&end=1")
        step = {"each": "input.values", "tool": "it", "with": {"v": "{{ item }}"}}
        agency = {"input": {"values": ["string"]}, "tools": {"it": tool}, "flow": {"all": step}}
        team(json.dumps(agency)).run({"values": values})
    found = []
    for request in api.requests:
        path, query = request.target.split("?")
        _, first, value, last = path.split("/")
        assert (first, last, parse_qsl(query)) == ("a", "z", [("q", unquote(value)), ("end", "1")])
        found.append(unquote(value))
    assert sorted(found) == sorted(values)


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", "%2e%2e"])
def test_a_value_that_would_change_the_path_is_refused(team, value):
    with site(OK) as api:
        assert "part of the path" in call(team, http(api.url + "/a/{{ v }}"), {"v": value}).reason
    assert api.requests == []


def test_a_value_cannot_start_another_header(team):
    with site(OK) as api:
        result = call(team, http(api.url, headers={"X-A": "{{ v }}"}), {"v": "a\r\nX-B: b"})
    assert "line break" in result.reason and api.requests == []


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        (content("1.10", "text/plain"), "1.10"),
        (content("[1]", "text/plain"), [1]),
        (content("灯".encode("gbk"), "text/plain; charset=gbk"), "灯"),
        (content("王喆".encode("gbk"), "text/plain; charset=GB2312"), "王喆"),
        (lambda _: web.Response(status=204), {"status": 204, "location": None}),
        (redirect("/posts/7", 303), {"status": 303, "location": "/posts/7"}),
    ],
)
def test_what_a_reply_becomes(team, reply, output):
    with site(reply) as api:
        assert call(team, http(api.url, **POST)).output == output
    assert len(api.requests) == 1


def test_an_idempotent_call_is_retried_with_one_key(team):
    with site(in_turn(500, 409, 200)) as api:
        result = call(team, http(api.url, **POST, effect="idempotent"))
    keys = [request.headers["Idempotency-Key"] for request in api.requests]
    assert (result.status, len(keys), len(set(keys))) == ("succeeded", 3, 1)


def test_a_read_waits_as_long_as_it_is_told(team):
    with site(in_turn(429, 200, **{"Retry-After": "0.4"})) as api:
        started = time.monotonic()
        assert call(team, http(api.url)).status == "succeeded"
    assert time.monotonic() - started >= 0.4


@pytest.mark.parametrize("reply", [in_turn(404), in_turn(503, **{"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})])
def test_a_hopeless_read_is_not_retried(team, reply):
    with site(reply) as api:
        assert call(team, http(api.url)).status == "failed"
    assert len(api.requests) == 1


def _hang_up(request):
    request.transport.close()
    return web.Response()


@pytest.mark.parametrize(
    ("method", "reply"),
    [
        ("POST", in_turn(502)),
        ("POST", redirect("/elsewhere", 302)),
        ("POST", _hang_up),
        ("PUT", _hang_up),
        ("DELETE", _hang_up),
    ],
)
def test_a_write_that_may_have_happened_is_sent_once_and_asked_about(team, method, reply):
    with site(reply) as api:
        result = call(team, http(api.url, method=method, approval="none"))
    assert ([q.kind for q in result.questions], len(api.requests)) == (["outcome"], 1)


def test_a_write_with_no_reply_in_time_is_sent_once_and_asked_about(team):
    with site(lambda _: asyncio.sleep(600)) as api:
        result = timed_out(
            lambda seconds: call(team, http(f"{api.url}/{seconds}", **POST, timeout=seconds)), lambda: api.requests
        )
    assert [q.kind for q in result.questions] == ["outcome"]
    assert len({request.target for request in api.requests}) == len(api.requests)


def test_a_write_that_was_refused_or_never_sent_asks_nothing(team):
    with site(lambda _: web.json_response({"error": "no title"}, status=422)) as api:
        refused = call(team, http(api.url, **POST))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        unsent = call(team, http(f"http://127.0.0.1:{deaf.getsockname()[1]}", **POST))
    assert "422" in refused.reason and "no title" in refused.reason
    assert "cannot connect" in unsent.reason
    assert "check what it did" not in refused.reason + unsent.reason


def test_a_failed_tls_handshake_is_not_retried(team):
    with site(OK) as api:
        result = call(team, http(api.url.replace("http:", "https:")))
    assert "cannot connect" in result.reason and result.usage.tool_calls == 1


def test_a_write_with_a_broken_reply_is_not_taken_for_unsent(team):
    with site(content("{", "application/json")) as api:
        assert "check what it did" in call(team, http(api.url, **POST)).reason


def test_a_write_follows_a_307_only_within_its_origin(team):
    with site(lambda r: OK(r) if r.path == "/new" else redirect("/new", 307)(r)) as api:
        assert call(team, http(api.url, **POST), {"a": 1}).output == {"id": 7}
        with site(redirect(api.url, 307)) as moved:
            tool = http(moved.url, **POST, allowed_domains=["127.0.0.1"])
            assert "put it in `url`" in call(team, tool, {"a": 2}).reason
    assert [request.body for request in api.requests] == [b'{"a":1}'] * 2


@pytest.mark.parametrize(
    ("tool", "said"),
    [
        (http("https://{{ host }}/a"), "fixed http or https host"),
        (http("https://example.com{{ path }}"), "fixed http or https host"),
        (http("example.com/a"), "fixed http or https host"),
        (http("https://example.com/{id}"), "{{ name }}"),
        (http("https://example.com/{{ input.id }}"), "pinned"),
        (http("https://example.com/{{ skus }}", input_schema={"sku": "string"}), "to 'sku'"),
        (http("https://example.com", headers={"X-Key": "${MY_KEY}"}), "variable in `auth`"),
        (http("https://example.com", allowed_domains=["example.org"]), "not in allowed_domains"),
        (http("https://example.com", method="PSOT"), "'POST'"),
        (http("https://example.com", headers={"A b": "c"}), "header's name"),
    ],
)
def test_check_explains_a_wrong_definition(team, tool, said):
    assert said in str(agency_with(team, tool).problems()[0])
