"""What the web tools may reach. Only servers that these tests start are ever connected to."""

import gzip
import json
import sys
from ipaddress import IPv4Address

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import cli
from web_support import LISTED, agency_with, call, content, redirect, site
from yarl import URL

from agency_agents import Call, Script
from agency_agents.tools import network
from agency_agents.tools.addresses import Domains, is_public, web_address

FETCH = {"use": "web.fetch"}
HELLO = content("hello", "text/plain")
KEY = "k3y/with+marks=="


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0",
     "224.0.0.1", "::1", "::", "fe80::1%eth0", "fd00::1", "fec0::1", "ff02::1", "::a00:1"],
)  # fmt: skip
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


def test_addresses_that_are_public():
    assert is_public("93.184.216.34") and is_public("2606:2800:220:1::1")


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.ip_addresses(v=4) | st.ip_addresses(network="10.0.0.0/8"))
def test_wrapping_an_address_in_ipv6_changes_nothing(ip: IPv4Address):
    high, low = ip.packed[:2].hex(), ip.packed[2:].hex()
    wrapped = [f"::ffff:{ip}", f"64:ff9b::{ip}", f"2002:{high}:{low}::"]
    assert {is_public(address) for address in wrapped} == {is_public(str(ip))}


@pytest.mark.parametrize(
    ("entry", "address", "covered", "named"),
    [
        ("example.com", "https://EXAMPLE.com./a", True, True),
        ("Example.com", "https://news.example.com", True, False),
        ("example.com", "https://badexample.com", False, False),
        ("example.com", "https://example.com.test", False, False),
        ("example.com:8443", "https://example.com:8443", True, True),
        ("example.com:80", "https://example.com", False, False),
        ("例子.test", "https://xn--fsqu00a.test", True, True),
        ("::1", "http://[::1]:9", True, True),
    ],
)
def test_which_hosts_an_entry_stands_for(entry, address, covered, named):
    domains, url = Domains([entry]), URL(address)
    assert (domains.cover(url), domains.name(url)) == (covered, named)


@pytest.mark.parametrize(
    "text", ["file:///a", "ftp://a.test/", "a.test/b", "http://", "http://a.test@b.test", "http://[", "http://a.test:x"]
)
def test_only_plain_web_addresses_are_used(text):
    assert web_address(text) is None


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_refused_until_it_is_listed(team, host):
    with site(HELLO) as server:
        url = {"url": server.url.replace("127.0.0.1", host)}
        refused = call(team, FETCH, url)
        assert "list it in allowed_domains" in refused.reason
        assert (server.requests, refused.usage.tool_calls) == ([], 1)
        assert call(team, FETCH | {"allowed_domains": [host]}, url).output["text"] == "hello"


def test_a_public_address_needs_no_list(team, monkeypatch):
    monkeypatch.setattr(network, "is_public", lambda address: address == "127.0.0.1")
    with site(HELLO) as server:
        assert call(team, FETCH, {"url": server.url}).output["text"] == "hello"


def test_a_host_outside_the_list_is_refused_also_after_a_redirect(team):
    with site(HELLO) as other, site(redirect(other.url)) as first:
        tool = FETCH | {"allowed_domains": [URL(first.url).authority]}
        for url in (other.url, first.url):
            assert "is not in allowed_domains" in call(team, tool, {"url": url}).reason
        assert (len(first.requests), other.requests) == (1, [])


def test_the_authors_own_host_does_not_open_the_rest_of_loopback(team):
    with site(HELLO) as other, site(redirect(other.url)) as api:
        assert "private, loopback" in call(team, {"use": "http", "url": api.url}).reason
        assert (len(api.requests), other.requests) == (1, [])


@pytest.mark.parametrize(("to", "said"), [("mailto:a", "not an http"), ("/again", "10 redirects")])
def test_a_redirect_that_leads_nowhere(team, to, said):
    with site(redirect(to)) as server:
        assert said in call(team, FETCH | LISTED, {"url": server.url}).reason


@pytest.mark.parametrize(
    ("auth", "sent"),
    [
        ("MY_PASS", lambda r: r.headers["Authorization"] == f"Bearer {KEY}"),
        ({"env": "MY_PASS", "header": "X-Key"}, lambda r: r.headers["X-Key"] == KEY),
        ({"env": "MY_PASS", "header": "K", "prefix": "Bot"}, lambda r: r.headers["K"] == f"Bot {KEY}"),
        ({"env": "MY_PASS", "query": "key"}, lambda r: r.query.getall("key") == [KEY]),
    ],
)
def test_auth_stays_with_its_origin(team, monkeypatch, auth, sent):
    monkeypatch.setenv("MY_PASS", KEY + "\n")

    def onwards(request):
        to = "/second" if request.path == "/" else other.url
        return redirect(f"{to}?{request.rel_url.raw_query_string}")(request)

    with site(HELLO) as other, site(onwards) as api:
        tool = {"use": "http", "url": api.url, "auth": auth, "headers": {"X-Tenant": "7"}}
        assert call(team, tool | LISTED).output == "hello"
    assert [sent(request) for request in api.requests] == [True, True]
    (last,) = other.requests
    assert "k3y" not in f"{last.target} {last.headers}" and "X-Tenant" not in last.headers


def test_a_key_that_the_server_echoes_is_not_recorded(team, monkeypatch):
    monkeypatch.setenv("MY_PASS", KEY)
    with site(lambda r: web.Response(status=401, text=f"{r.raw_path} {'x' * 460} {KEY}")) as api:
        result = call(team, {"use": "http", "url": api.url, "auth": {"env": "MY_PASS", "query": "k"}})
    assert "401" in result.reason
    assert "k3y" not in result.reason + cli("show", result.run, "--json").stdout


def test_cookies_are_not_kept(team):
    def reply(request):
        if request.path == "/next":
            return HELLO(request)
        return web.Response(status=302, headers={"Location": "/next", "Set-Cookie": "a=b"})

    with site(reply) as server:
        call(team, {"use": "http", "url": server.url.replace("127.0.0.1", "localhost")})
    assert ["Cookie" in request.headers for request in server.requests] == [False, False]


def test_max_bytes_holds_after_decompression(team):
    packed = gzip.compress(b"a" * 20_000_000)
    with site(lambda _: web.Response(body=packed, headers={"Content-Encoding": "gzip"})) as server:
        result = call(team, FETCH | LISTED | {"max_bytes": 100_000}, {"url": server.url})
    assert len(packed) < 100_000 and "over max_bytes (100,000)" in result.reason


def test_a_body_that_never_ends_is_cut_off(team):
    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b"a" * 10_000)

    with site(endless) as server:
        result = call(team, FETCH | LISTED | {"max_bytes": 50_000}, {"url": server.url})
    assert "over max_bytes" in result.reason


def _model_fetches(team, tool, request, url):
    """What the model is told."""
    flow = {"read": {"role": "reader", "reads": ["input.request"]}}
    tools = {"fetch": FETCH | {"grounded": False} | tool}
    agency = team(
        json.dumps({"input": {"request": "string"}, "tools": tools, "flow": flow}),
        reader="---\ntools: [fetch]\n---\nRead.",
    )
    model = Script(reader=[Call("fetch", {"url": url}), {"text": "done"}])
    result = agency.run(request, model)
    return f"{model.prompts('reader')[-1]} {result.questions}"


def test_a_model_may_fetch_only_what_it_has_seen_unless_the_host_is_listed(team):
    with site(HELLO) as server:
        request, made_up = f"Read {server.url}/a please", f"{server.url}/a?data=private"
        assert "not in the input or a tool result" in _model_fetches(team, {}, request, made_up)
        # Having been seen gets it past that rule, and no further.
        assert "private, loopback" in _model_fetches(team, {}, request, f"{server.url}/a")
        assert server.requests == []
        assert "hello" in _model_fetches(team, LISTED, request, made_up)


def test_a_model_cannot_choose_to_send_the_key_unencrypted(team, monkeypatch):
    monkeypatch.setenv("MY_PASS", KEY)
    with site(HELLO) as server:
        tool = LISTED | {"auth": "MY_PASS"}
        assert "not in the input" in _model_fetches(team, tool, "Read it", server.url)
        assert server.requests == []
        assert "hello" in _model_fetches(team, tool, f"Read {server.url}", server.url)


@pytest.mark.parametrize(
    ("tool", "code", "warning"),
    [
        ({"allowed_domains": ["https://example.com"]}, "bad-domain", False),
        ({"allowed_domains": ["*.example.com"]}, "bad-domain", False),
        ({"auth": "UNSET_PASS"}, "bad-auth", False),
        (LISTED | {"auth": {"header": "X-Key"}}, "bad-auth", False),
        (LISTED | {"auth": "UNSET_PASS"}, "missing-setting", True),
    ],
)
def test_check_finds_a_wrong_setting(team, tool, code, warning):
    problems = agency_with(team, FETCH | tool, {"url": "x"}).problems()
    assert [(problem.code, problem.warning) for problem in problems] == [(code, warning)]


@pytest.mark.parametrize(
    ("use", "argument", "module"),
    [("web.fetch", "url", "trafilatura"), ("web.feed", "url", "feedparser"), ("web.search", "query", "ddgs")],
)
def test_check_names_the_missing_extra(team, monkeypatch, use, argument, module):
    monkeypatch.setitem(sys.modules, module, None)
    (problem,) = agency_with(team, {"use": use}, {argument: "x"}).problems()
    assert problem.warning and "pip" in problem.fix and f'"{module}"' in problem.fix
