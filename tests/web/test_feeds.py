"""`web.feed` on RSS, Atom and JSON Feed."""

import json
import re
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import CORPORA, needs_corpora, records
from web_support import LISTED, call, content, site
from yarl import URL

FEED = {"use": "web.feed"} | LISTED


def read(team, body, media_type="text/xml", **options):
    with site(content(body, media_type)) as server:
        return call(team, FEED | options, {"url": f"{server.url}/news/feed"}), server.url


def rss(*items):
    return f'<rss version="2.0"><channel><item>{"</item><item>".join(items)}</item></channel></rss>'


def times(team, written):
    result, _ = read(team, rss(*(f"<pubDate>{time}</pubDate>" for time in written)))
    return [entry["time"] for entry in result.output]


def test_entries_are_plain_text_with_whole_links(team):
    summary = "<![CDATA[<p>不<b>支持</b>.</p><script>x()</script><p>1 &lt; 2</p>]]>"
    result, url = read(
        team,
        rss(
            f"<title>R&amp;D</title><link>a?b=1&amp;c=2</link><description>{summary}</description>",
            "<title>Second</title><link>javascript:x()</link>",
            "<title>Third</title>",
        ),
        limit=2,
    )
    assert result.output == [
        {"time": None, "title": "R&D", "summary": "不支持.\n\n1 < 2", "link": f"{url}/news/a?b=1&c=2"},
        {"time": None, "title": "Second", "summary": "", "link": None, "source": f"{url}/news/feed"},
    ]


def test_a_json_feed(team):
    item = {"id": 1, "url": "/a", "content_html": "<p>Hi</p>", "date_modified": "2024-03-05T08:00:00+08:00"}
    result, url = read(team, json.dumps({"version": "1.1", "items": [item]}), "application/json")
    assert result.output == [{"time": "2024-03-05T00:00:00Z", "title": "", "summary": "Hi", "link": f"{url}/a"}]


def test_times_are_read_and_never_guessed(team):
    expected = {
        "Tue, 05 Mar 2024 10:00:00 EST": "2024-03-05T15:00:00Z",
        "Tue, 5 Mar 2024 10:00 -0000": "2024-03-05T10:00:00Z",
        "Tue, 05 Mar 2024 10:00:00 +08:00": "2024-03-05T02:00:00Z",
        "2024-03-05 10:00:00  +0800": "2024-03-05T02:00:00Z",
        "2024-03-05T10:00:00.123Z": "2024-03-05T10:00:00Z",
        "2024/3/5 9:30:00": "2024-03-05T09:30:00",
        "2024年3月5日": "2024-03-05T00:00:00Z",
        "03/05/2024": None,
        "2024-13-45": None,
        "yesterday": None,
    }
    assert times(team, expected) == list(expected.values())


_ZONES = st.integers(-48, 56).map(lambda n: timezone(timedelta(minutes=15 * n)))
_TIMES = st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1), timezones=_ZONES)


@settings(
    max_examples=4, derandomize=True, database=None, deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)  # fmt: skip
@given(st.lists(_TIMES.map(lambda time: time.replace(microsecond=0)), min_size=20, max_size=20))
def test_any_standard_time_is_the_same_instant(team, instants):
    written = [*map(format_datetime, instants), *map(datetime.isoformat, instants)]
    assert list(map(datetime.fromisoformat, times(team, written))) == instants * 2


def test_a_broken_character_does_not_lose_the_feed(team):
    result, _ = read(team, rss("<title>&#28783;&#xD83D;&#xDE00;&#99999999999;</title>"))
    assert result.output[0]["title"] == "灯"


def test_a_feed_that_says_gb2312_may_hold_any_chinese_character(team):
    feed = '<?xml version="1.0" encoding="GB2312"?>' + rss("<title>王喆的台灯</title>")
    assert read(team, feed.encode("gbk"))[0].output[0]["title"] == "王喆的台灯"


def test_a_feeds_own_entities_are_not_expanded(team):
    prolog = f'<?xml version="1.0"?>\n<!DOCTYPE rss [\n<!ENTITY big "{"x" * 1000}">\n]>\n'
    result, _ = read(team, prolog + rss(f"<title>{'&big;' * 10}</title>"))
    assert len(result.output[0]["title"]) <= 50


@pytest.mark.parametrize("body", ["<html><body><p>Hi</p></body></html>", '{"a": 1}', "feed.xml", ""])
def test_what_is_no_feed_is_an_error(team, body):
    assert "is not an RSS, Atom or JSON Feed" in read(team, body)[0].reason


@needs_corpora
@pytest.mark.parametrize("media_type", ["text/xml", "application/atom+xml"])
def test_every_feed_of_the_corpus(team, media_type):
    for record in records("feeds/index.jsonl"):
        data = (CORPORA / "feeds" / record["file"]).read_bytes()
        result, url = read(team, data, media_type)
        assert result.status == "succeeded", record["id"]
        if not record["expected"]:
            assert len(result.output) == len(re.findall(rb'<item[ >]|<entry>|"id":', data))
            assert all(entry["title"] and entry["link"] for entry in result.output), record["id"]
            continue
        assert [(e["title"], e["time"], e["link"] and URL(e["link"])) for e in result.output] == [
            (e["title"], e["published"] or e["updated"], URL(url).join(URL(e["links"][0])) if e["links"] else None)
            for e in record["expected"]["entries"]
        ]


@needs_corpora
def test_legacy_chinese_encodings(team):
    first = read(team, (CORPORA / "feeds/files/kc0011.rss").read_bytes())[0].output[0]
    assert (first["title"], first["time"]) == ("建国35周年纪念，华表，和平鸽", "2020-01-10T14:33:00")
    # This one declares no encoding and has no entry, so its title is made into one.
    big5 = (CORPORA / "feeds/files/illformed_chardet_big5.xml").read_bytes()
    big5 = big5.replace(b"<title>", b"<entry><title>").replace(b"</title>", b"</title></entry>")
    assert read(team, big5)[0].output[0]["title"].startswith("我希望")
