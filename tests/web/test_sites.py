"""How `sources.search` reads the sites that it is given."""

import asyncio
import threading

import pytest
from web_support import LISTED, call, content, site

HOME = '<html><p>Lamps dim.</p><nav><a href="/open">A</a><a href="/staff/pay">B</a></nav></html>'


def search(team, sites):
    return call(team, {"use": "sources.search", "pinned": {"sites": sites}} | LISTED, {"query": "lamps"})


@pytest.mark.parametrize(
    ("rules", "read"),
    [
        ("User-agent: *\nDisallow: /?\nDisallow: /staff/", ["/", "/open"]),
        ("User-agent: *\nDisallow: /*/pay$", ["/", "/open"]),
        ("User-agent: *\nDisallow: /\nAllow: /open", ["/", "/open"]),
        ("User-agent: agency-agents\nDisallow: /", ["/"]),
        ("User-agent: *\nDisallow: //[", ["/", "/open", "/staff/pay"]),
    ],
)
def test_links_are_followed_only_where_robots_txt_allows(team, rules, read):
    with site(lambda r: content(rules if r.path == "/robots.txt" else HOME)(r)) as server:
        hits = search(team, server.url + "/").output
    assert sorted(hit["source"].removeprefix(server.url) for hit in hits) == read
    assert sorted(request.target for request in server.requests) == sorted([*read, "/robots.txt"])


def test_a_slow_site_does_not_hold_up_another(team):
    asked = threading.Event()

    async def slow(request):
        await asyncio.to_thread(asked.wait, 60)
        return content("<p>Lamps hum.</p>")(request)

    with site(slow) as first, site(lambda r: asked.set() or content("<p>Lamps dim.</p>")(r)) as second:
        hits = search(team, f"{first.url} {second.url}").output
    assert sorted(hit["text"] for hit in hits) == ["Lamps dim.", "Lamps hum."]
