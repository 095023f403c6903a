"""The monitor's comparison, called as its step calls it."""

import random
import re
from datetime import date, timedelta

import pytest
from support import CORPORA, needs_corpora

from agency_agents.definition.code import load_code
from agency_agents.definition.load import BUNDLED
from agency_agents.tools import formats

CODE = load_code(BUNDLED / "monitor")
ADDRESS, TODAY = "https://example.com/", date(2027, 1, 4)


def compare(got, baseline=None, days=0):
    is_feed = isinstance(got, list)
    watched = CODE["Watched"](pages=[ADDRESS] * (not is_feed), feeds=[ADDRESS] * is_feed)
    page = got and not is_feed and CODE["Page"](title="Acme", text=formats.html_text(got, headings=True, main=True))
    read = ([], [got]) if is_feed else ([page], [])
    return CODE["compare"](watched, *read, baseline, TODAY + timedelta(days))


def changes(before, after):
    return compare(after, compare(before).baseline).findings


def entry(title, summary="", link=None):
    return CODE["Entry"](time=None, title=title, summary=summary, link=link)


def cards(*plans):
    return "".join(f"<div>{name}</div><div>{price}</div>" for name, price in plans)


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ("<p>Pro: €1.299,00</p>", "<p>Pro: €999,00</p>", [("price", "Pro: €1.299,00", "Pro: €999,00")]),
        ("<p>旗舰版售价￥1,999</p>", "<p>旗舰版售价1.2万元</p>", [("price", "旗舰版售价￥1,999", "旗舰版售价1.2万元")]),
        ("<p>个人版：免费</p>", "<p>个人版：9.9元</p>", [("price", "个人版：免费", "个人版：9.9元")]),
        ("<h2>Pro</h2><h3>$9</h3>", "<h2>Pro</h2><h3>$12</h3>", [("price", "$9", "$12")]),
        ("<p>$30 a month</p>", "<p><s>$30</s> $20 a month</p>", [("price", "$30 a month", "$20 a month")]),
        ("<p>$19<sup>99</sup></p>", "<p>$19<sup>49</sup></p>", [("price", "$19^99", "$19^49")]),
        ("<p>Storage: 10 GB</p>", "<p>Storage: 50 GB</p>", [("changed", "Storage: 10 GB", "Storage: 50 GB")]),
        (cards(("Solo", "$5"), ("Team", "$9")), cards(("Team", "$9"), ("Solo", "$5")), []),
        (
            cards(("Solo", "$5"), ("Team", "$9")),
            cards(("Mini", "$2"), ("Solo", "$5"), ("Team", "$9")),
            [("price", "", "Mini; Mini: $2")],
        ),
        ("<h2>Team</h2><p>SSO</p><p>$9 a seat</p>", "<h2>Team</h2><p>$9 a seat</p>", [("removed", "", "SSO")]),
        (
            "<h2>Solo</h2><p>Notes</p><h2>Team</h2><p>SSO</p>",
            "<h2>Solo</h2><p>Notes</p><p>SSO</p><h2>Team</h2><p>SSO</p>",
            [("news", "", "SSO")],
        ),
        ("<p>云笔记很好用</p>", "<p>云笔记很好用</p><p>新增语音转写</p>", [("feature", "", "新增语音转写")]),
        ("<p>Updated Jan 3, 2027 at 09:15, 12 views</p>", "<p>Updated Jan 4, 2027 at 10:02, 98 views</p>", []),
        ("<p>更新于2027年1月3日，5分钟前 阅读 12</p>", "<p>更新于2027年1月4日，2小时前 阅读 80</p>", []),
    ],
)
def test_a_page(before, after, found):
    assert [(item.kind, item.was, item.summary) for item in changes(before, after).items] == found


def test_a_feed_and_its_keywords():
    old = [entry("云笔记年度回顾", "云笔记感谢大家。", f"{ADDRESS}1?utm_source=a")]
    new = [
        entry("云笔记推出智能摘要", "智能摘要现已支持Markdown，另有「灵犀」助手。", f"{ADDRESS}2"),
        entry("专业版降价", "现在只要79元。"),
        entry("We raised $20 million", "Thanks to all of you."),
        old[0].model_copy(update={"link": f"{ADDRESS}1?utm_source=b"}),
    ]
    found = changes(old, new)
    assert [(item.kind, item.link) for item in found.items] == [
        ("price", ADDRESS),
        ("feature", f"{ADDRESS}2"),
        ("news", ADDRESS),
    ]
    assert set(found.keywords) == {"灵犀", "Markdown", "智能摘要"}
    report = CODE["write_report"](found, [], [], "我们做笔记软件。")
    assert report.title == "竞品日报 2027-01-04：3 项变化"
    assert report.text.startswith("价格变化\n- 专业版降价\n")
    assert CODE["write_report"](found, [], [], "We sell a notes app, as 云笔记 does.").title.endswith(": 3 changes")


def test_an_address_that_moves_from_pages_to_feeds_sets_a_new_baseline():
    found = changes("<p>Hello</p>", [entry("Hello")])
    assert (found.items, found.first_seen) == ([], [ADDRESS])


@pytest.mark.parametrize(
    ("usual", "down"),
    [
        (cards(("Solo", "$5 a month"), ("Team", "$9 a seat")), "<h1>Down for maintenance</h1>"),
        ("<p>专业版每年99元，含共享笔记本</p>", "<p>请完成安全验证</p>"),
        ("<p>Notes for teams</p>", None),
        ([entry("Hello")], []),
    ],
)
def test_a_source_that_is_down_keeps_its_baseline(usual, down):
    baseline = compare(usual).baseline
    today = compare(down, baseline, days=1)
    assert (today.findings.items, today.findings.missing, today.baseline) == ([], {ADDRESS: TODAY}, baseline)
    assert "no change" not in CODE["write_report"](today.findings, [], [], "").title
    assert compare(usual, today.baseline, days=2).findings.items == []
    later = compare(down, baseline, days=8).findings
    assert (later.items, later.first_seen) == ([], [] if down is None else [ADDRESS])


def test_a_long_list_is_counted():
    found = changes([entry("Hello")], [entry(f"Post {n}") for n in range(5000)])
    text = CODE["write_report"](found, [], [], "").text
    assert (text.count("- Post"), "and 4970 more" in text) == (30, True)


def test_each_price_that_changes_is_found_and_nothing_else():
    for seed in range(100):
        draw = random.Random(seed)
        form = draw.choice(["<h2>{}</h2><p>${} a month</p>", "<div>{}</div><div>¥{}</div>", "<li>{}：{}元/月</li>"])
        old = {name: draw.randint(1, 3) for name in ("Solo", "Team", "Pro", "Max", "个人版", "企业版")}
        new = {name: draw.randint(1, 3) for name in draw.sample(list(old), len(old))}
        items = changes(*("".join(form.format(*plan) for plan in plans.items()) for plans in (old, new))).items
        told = {
            next(name for name in old if name in item.title + item.summary): re.findall(r"\d", item.was + item.summary)
            for item in items
            if item.kind == "price"
        }
        assert told == {name: [str(old[name]), str(new[name])] for name in old if old[name] != new[name]}
        assert len(items) == len(told)


@needs_corpora
def test_a_price_added_to_a_real_page_is_the_only_change():
    pages = [formats.decoded(path.read_bytes()) for path in sorted((CORPORA / "pages/files").rglob("*.html"))]
    assert pages
    for html in pages:
        text = formats.html_text(html, headings=True, main=True)
        watched, read = CODE["Watched"](pages=[ADDRESS], feeds=[]), [CODE["Page"](title="", text=text)]
        baseline = CODE["compare"](watched, read, [], None, TODAY).baseline
        read[0].text += "\n\n特惠版：每月12元"
        items = CODE["compare"](watched, read, [], baseline, TODAY).findings.items
        assert [(item.kind, item.summary) for item in items] == [("price", "特惠版：每月12元")]
