"""`web.search`, with a stand-in for SearXNG and for the ddgs library's search."""

import ddgs
import pytest
from aiohttp import web
from ddgs.exceptions import DDGSException, TimeoutException
from web_support import LISTED, call, content, site

SEARCH, LAMPS = {"use": "web.search"}, {"query": "台灯 & lamps"}
RESULTS = [
    {"url": "https://a.test/1", "title": "A", "content": "First.", "publishedDate": "2024-03-05"},
    {"url": None, "title": "An answer with no page"},
    {"url": "https://news.b.test/2", "title": "B", "content": None, "publishedDate": None},
]


def searxng(results, down=()):
    return lambda _: web.json_response({"results": results, "unresponsive_engines": down})


@pytest.fixture(autouse=True)
def library(monkeypatch):
    """Takes the place of the real search. Each reply is a list of hits or an error."""

    class Library:
        def text(self, query, **options):
            asked.append((query, options))
            if isinstance(reply := replies.pop(0), Exception):
                raise reply
            return reply

    asked, replies = [], []
    monkeypatch.setattr(ddgs, "DDGS", Library)
    return asked, replies


def test_the_default_search_needs_no_key_and_is_retried(team, library):
    asked, replies = library
    replies += [TimeoutException("timed out"), [{"href": "https://a.test", "title": "A", "body": "B"}]]
    result = call(team, SEARCH | {"limit": 3, "language": "zh-CN"}, LAMPS)
    assert result.output == [{"url": "https://a.test", "title": "A", "date": None, "text": "B"}]
    assert asked == [("台灯 & lamps", {"region": "cn-zh", "max_results": 3})] * 2


def test_finding_nothing_is_no_error(team, library):
    library[1].append(DDGSException("No results found."))
    result = call(team, SEARCH, LAMPS)
    assert (result.status, result.output) == ("succeeded", [])


@pytest.mark.parametrize(("path", "tool"), [("/sx", {}), ("/sx/", {}), ("/sx/search", LISTED)])
def test_searxng_results_keep_their_order(team, path, tool):
    with site(searxng(RESULTS)) as server:
        result = call(team, SEARCH | tool | {"url": server.url + path}, LAMPS)
    (request,) = server.requests
    assert request.target.startswith("/sx/search?")
    assert dict(request.query) == {"q": "台灯 & lamps", "format": "json"}
    assert result.output == [
        {"url": "https://a.test/1", "title": "A", "date": "2024-03-05", "text": "First."},
        {"url": "https://news.b.test/2", "title": "B", "date": None, "text": ""},
    ]


def test_allowed_domains_narrow_the_search_and_its_results(team):
    with site(searxng(RESULTS)) as server:
        result = call(team, SEARCH | {"url": server.url, "allowed_domains": ["b.test"]}, LAMPS)
    assert server.requests[0].query["q"].endswith(" site:b.test")
    assert [hit["title"] for hit in result.output] == ["B"]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (lambda _: web.Response(status=403), "search.formats"),
        (content("<html></html>"), "does not answer as SearXNG does"),
        (searxng([], [["google", "CAPTCHA"]]), "google: CAPTCHA"),
    ],
)
def test_a_searxng_that_cannot_search_says_why(team, reply, said):
    with site(reply) as server:
        assert said in call(team, SEARCH | {"url": server.url}, LAMPS).reason
