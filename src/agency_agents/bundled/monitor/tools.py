"""The monitor's plain code: comparing today's sources with the baseline, and laying out the report."""

import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from hashlib import sha256
from typing import Any, NamedTuple

from agency_agents import CallError, tool

NOTABLE = 6
"""The changes that a model is asked about."""
LISTED = 30
"""Of each kind, in one report. The rest are counted."""
KEYWORDS = 8
ENTRIES_KEPT = 2000
DOUBT_DAYS = 7
"""How long a page that has lost its text is taken to be down, before it is taken as it is."""

KINDS = ("price", "feature", "changed", "news", "removed")
"""In the order of their weight."""
HAN = "\u4e00-\u9fff"
AMOUNT = r"(?<![\d.,])\d{1,12}(?:[.,]\d{1,3}){0,4}"
PRICE = re.compile(
    rf"(?:(?:US|HK|NT|[AC])?[$€£¥￥₹₩]|(?<![A-Z])(?:USD|EUR|GBP|RMB|CNY)|人民币) ?{AMOUNT}(?: ?[万千]?元|[万千])?"
    rf"|{AMOUNT} ?(?:[万千]?[美欧日港]?元|块钱|€(?! ?\d)|(?:USD|EUR|GBP|RMB|CNY|dollars|euros|yuan)\b)"
)
FREE = re.compile(r"(?i)\bfree\b|免费")
MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
CLOCK = re.compile(
    rf"(?<!\d)(?:20\d\d[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[/.]\d\d?[/.]20\d\d|\d\d?月\d\d?日|\d\d?:\d\d(?::\d\d)?"
    rf"|\d\d? {MONTH} 20\d\d|\d+ (?:second|minute|hour|day|week|month)s? ago|\d+ ?(?:秒|分钟|小时|天|周|个月)前"
    rf"|[\d,]{{1,12}} ?(?:views|次?(?:阅读|浏览)))|{MONTH} \d\d?,? 20\d\d|(?:阅读|浏览)(?:量|次数)?[:： ]*\d+"
)
"""What moves by itself: dates, times and counts of views."""
ABOUT_PRICES = re.compile(r"(?i)\b(?:pric(?:e|es|ing)|discount|cheaper|(?:a|per) month)\b|[降涨调定售]价|价格|优惠")
ABOUT_FEATURES = re.compile(
    r"(?i)\b(?:introduc|launch|releas|announcing|features?\b|beta\b|adds?\b|new:|now (?:supports?|available|works))"
    r"|新增|上线|推出|发布|新功能|功能特|现已支持"
)
COMMON = re.compile(
    r"(?i)about|after|also|been|could|every|from|have|into|just|more|most|only|other|over|than|that|the(ir|m|n|re|se|y)"
    r"|this|today|were|what|when|where|which|will|with|without|would|your|.*[的了是和与在我你们这那].*"
)

code = tool(effect="read", trusted=True, cite=False)


@dataclass
class Watched:
    pages: list[str]
    feeds: list[str]
    at: float = 0
    """When the run began, in Unix time."""


@dataclass
class Item:
    kind: str
    time: str
    title: str
    summary: str
    link: str
    was: str = ""
    """What the summary said before, where only its figures have changed."""


@dataclass
class Findings:
    date: str
    items: list[Item] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)
    first_seen: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    """By address: the day on which it was last read, if ever."""


@dataclass
class Comparison:
    findings: Findings
    baseline: dict[str, Any]


@dataclass
class Report:
    title: str
    text: str


class Line(NamedTuple):
    heading: str
    text: str


@code
def settings(pages: list[str], feeds: list[str]) -> Watched:
    """Say what is still to be supplied."""
    wanted = [] if pages or feeds else ["`pages` or `feeds` (lists of your competitors' addresses)"]
    wanted += [f"an http or https address for '{a}'" for a in pages + feeds if not re.match(r"https?://[^/\s]", a)]
    if wanted:
        how = "Run `agency new DIR --from monitor` and fill in `input` in DIR/agency.yaml, or use --input-file"
        raise CallError("missing-setting", f"supply {' and '.join(wanted)}. {how}")
    return Watched(list(dict.fromkeys(pages)), list(dict.fromkeys(feeds)), time.time())


@tool(effect="read", trusted=True, cite=False, max_bytes=100_000_000)
def compare(
    watched: Watched,
    pages: list[dict[str, Any] | None],
    feeds: list[list[dict[str, Any]] | None],
    baseline: dict[str, Any] | None,
    today: date,
) -> Comparison:
    """Find what has changed since the last report. A source that is down keeps its baseline."""
    old, found = baseline or {}, Findings(str(today))
    new, stamp = dict(old), {"read": found.date, "at": watched.at}
    read: list[tuple[str, Any]] = [*zip(watched.pages, pages, strict=True), *zip(watched.feeds, feeds, strict=True)]
    for address, got in read:
        before = old.get(address)
        if before and before["at"] > watched.at:  # this run waited for a person, and a later one has reported
            continue
        if before and got is not None and _has_lost_its_text(before, got):
            is_recent = (today - date.fromisoformat(before["read"])).days <= DOUBT_DAYS
            got, before = (None, before) if is_recent else (got, None)
        if got is None:
            found.missing[address] = before["read"] if before else ""
            continue
        if isinstance(got, dict):
            items = list(_page_changes(before["text"], got, address, found.date)) if before else []
            new[address] = stamp | {"title": got["title"], "text": got["text"]}
        else:
            entries = {_fingerprint(entry): _feed_item(entry, address) for entry in got}
            seen = dict.fromkeys(before.get("entries", ()) if before else ())
            items = [item for key, item in entries.items() if before and key not in seen]
            kept = [*dict.fromkeys((*entries, *seen))][: len(entries) + ENTRIES_KEPT]
            new[address] = stamp | {"text": "\n".join(map(_said, entries.values())), "entries": kept}
        (found.compared if before else found.first_seen).append(address)
        found.items += items
    found.items.sort(key=lambda item: KINDS.index(item.kind))
    found.keywords = _new_keywords(found.items, "\n".join(f"{s.get('title')} {s['text']}" for s in old.values()))
    return Comparison(found, new)


def _has_lost_its_text(before: dict[str, Any], got: Any) -> bool:
    """A notice of maintenance, a robot check or an empty feed often comes with HTTP 200."""
    if isinstance(got, list):
        return not got and bool(before["text"])
    was, now = (set(re.findall(rf"(?=([{HAN}]{{2}}|\b[^\W\d{HAN}]+))", t)) for t in (before["text"], got["text"]))
    return len(was & now) < len(was) / 4 and len(got["text"]) < max(len(before["text"]) / 2, 200)


def _lines(page: str) -> Iterator[Line]:
    """A bare price that no heading of its own names gets the line above it, which is likely to."""
    heading = above = ""
    lines = []
    for written in page.splitlines():
        if not (text := " ".join(written.removeprefix("# ").replace("|", "·").split()).strip("· ")):
            continue
        if PRICE.match(text) or FREE.fullmatch(text):
            lines.append((heading, text, above))
        elif written.startswith("# "):
            lines.append(("", text, ""))
            heading, above = "" if PRICE.search(text) else text, ""
        else:
            lines.append((heading, text, ""))
            above = text if len(text) < 80 and not PRICE.search(text) else ""
    bare = Counter(heading for heading, _, label in lines if label)
    for heading, text, label in lines:
        yield Line(heading, f"{label}: {text}" if label and (bare[heading] > 1 or not heading) else text)


def _page_changes(before: str, page: dict[str, Any], link: str, today: str) -> Iterator[Item]:
    old, new = ({Line(*(CLOCK.sub("", t) for t in ln)): ln for ln in _lines(text)} for text in (before, page["text"]))
    gone: defaultdict[Line, deque[Line]] = defaultdict(deque)
    for key in (key for key in old if key not in new):
        gone[_without_figures(key)].append(key)

    def item(kind: str, heading: str, summary: str, was: str = "") -> Item:
        names = dict.fromkeys(filter(None, (page["title"], heading)))
        return Item(kind, today, _short(" · ".join(names) or link, 150), _short(summary), link, was)

    added = []
    for key in (key for key in new if key not in old):
        if not (alike := gone[_without_figures(key)]):
            added.append(key)
            continue
        was, now = old[alike.popleft()].text, new[key].text
        kind = "price" if PRICE.findall(was) != PRICE.findall(now) else "changed"
        yield item(kind, new[key].heading, *_where_they_differ(now, was))
    for heading, text in _sections(added, new, old):
        yield item("price" if PRICE.search(text) else _kind(f"{page['title']} {heading}", text), heading, text)
    for heading, text in _sections([key for keys in gone.values() for key in keys], old, new):
        yield item("removed", heading, text)


def _without_figures(line: Line) -> Line:
    return Line(line.heading, re.sub(AMOUNT, "#", FREE.sub("#", PRICE.sub("#", line.text))))


def _where_they_differ(now: str, was: str) -> list[str]:
    start = max(next((n for n, (a, b) in enumerate(zip(was, now, strict=False)) if a != b), 0) - 80, 0)
    return [_short(("…" if start else "") + text[start:], 140) for text in (now, was)]


def _sections(keys: list[Line], own: dict[Line, Line], other: dict[Line, Line]) -> Iterator[tuple[str, str]]:
    """Lines that only one version has, joined by heading. Those under a renamed heading have not changed."""
    headings, texts = {key.heading for key in other}, {key.text for key in other}
    sections: defaultdict[str, list[str]] = defaultdict(list)
    for key in keys:
        if key.text.strip() and (key.heading in headings or key.text not in texts):
            sections[own[key].heading].append(own[key].text)
    sections[""] = [text for text in sections[""] if text not in sections]
    return ((heading, "; ".join(lines)) for heading, lines in sections.items() if lines)


def _fingerprint(entry: dict[str, Any]) -> str:
    """Not the link alone, which all the entries of a changelog may share."""
    link = re.sub(r"[?&]utm_\w+=[^&#]*", "", entry["link"] or "")
    return sha256(f"{link} {entry['title'] or entry['summary']}".encode()).hexdigest()[:12]


def _feed_item(entry: dict[str, Any], feed: str) -> Item:
    title, summary = _short(entry["title"], 150), _short(entry["summary"])
    return Item(_kind(title, summary), (entry["time"] or "")[:10], title, summary, entry["link"] or feed)


def _kind(title: str, summary: str) -> str:
    text = f"{title} {summary}"
    if PRICE.search(text) and ABOUT_PRICES.search(text):
        return "price"
    return "feature" if ABOUT_FEATURES.search(text) else "news"


def _new_keywords(items: list[Item], known: str) -> list[str]:
    """Names, and words that come twice, which no source had at the last report."""
    fresh = [item for item in items if item.kind != "removed"][: 10 * LISTED]
    text, known = "\n".join(dict.fromkeys(part for i in fresh for part in (i.title, i.summary))), known.casefold()
    names = re.findall(r"(?<=[“「《])[^“”「」《》\n]{2,12}(?=[”」》])|(?a:\b[A-Za-z]+[A-Z][A-Za-z0-9]*)", text)
    names += re.findall(rf"(?<=[a-z,] |.[{HAN}])[A-Z][a-z]{{2,}}", "\n".join(item.summary for item in fresh))
    counts = Counter(word for word in re.findall(r"[a-z]{4,}", "\n".join(i.summary for i in fresh).casefold()))
    counts.update(word for title in {i.title for i in fresh} for word in re.findall(r"[a-z]{4,}", title.casefold()))
    # Chinese has no spaces, so every short run of characters is tried, and the longest are kept.
    counts.update(run for size in (6, 5, 4, 3, 2) for run in re.findall(rf"(?=([{HAN}]{{{size}}}))", text))
    chosen: list[str] = []
    for word in [*names, *(word for word, count in counts.items() if count > 1)][:500]:
        is_old = word.casefold() in known or any(word.casefold() in other.casefold() for other in chosen)
        if not (is_old or COMMON.fullmatch(word) or ABOUT_FEATURES.search(word)):
            chosen.append(word)
    return chosen[:KEYWORDS]


def _short(text: str, most: int = 300) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def _said(item: Item) -> str:
    return ": ".join(filter(None, (item.title, item.summary)))


@tool(effect="read", trusted=True)
def notable(items: list[Item]) -> list[dict[str, str]]:
    """The weightiest changes, as sources that a model can quote: no page of today has the old price."""
    return [{"source": item.link, "text": _told(item)} for item in items[:NOTABLE]]


def _told(item: Item) -> str:
    if item.was:
        return f"Our competitor's {item.title} went from {item.was} to {item.summary}"
    return f"Our competitor {'has removed' if item.kind == 'removed' else 'announces'}: {_said(item)}"


def reads_well(output: dict[str, str], reads: dict[str, Any]) -> list[str]:
    """Links come from code alone. A small model can go round in circles, or only repeat the news."""
    name = "meaning" if "meaning" in output else "action"
    text = output[name]
    said, quoted = (
        set(re.findall(rf"(?=([{HAN}]{{2}}|\b[^\W{HAN}]+))", t.casefold())) for t in (text, output["quote"])
    )
    faults = {
        "leave the link out": re.search(r"://|www\.", text),
        "keep the currency of the news": set(re.findall(r"[$€£]\d+", text)) - set(re.findall(r"[$€£]\d+", str(reads))),
        "it repeats itself; say it once": re.search(r"(.{25,80}?)\1\1", text),
        "it stops in mid-sentence; write less, and end with a full stop": re.search(r"[\w,，、:：;；-]\s*$", text),
        "it only repeats the news; write about our company": len(said & quoted) > 0.7 * len(said),
    }
    return [f"{name}: {fault}" for fault, found in faults.items() if found]


WORDS = {
    "title": ("Competitor report, {}: {}", "竞品日报 {}：{}"),
    "changes": ("{} changes", "{} 项变化"),
    "change": ("{} change", "{} 项变化"),
    "quiet": ("no change", "没有变化"),
    "begun": ("baseline set", "已建立基线"),
    "unread": ("{} of {} sources missing", "{} 个来源缺失（共 {} 个）"),
    "comma": (", ", "，"),
    "price": ("Price changes", "价格变化"),
    "feature": ("New features", "新功能"),
    "changed": ("Other figures that changed", "其他数字变化"),
    "news": ("News", "新动态"),
    "removed": ("Removed", "已删除的内容"),
    "more": ("and {} more", "另有 {} 项"),
    "meaning": ("For us: {}", "对我们的影响：{}"),
    "no meaning": ("For us: the model gave no usable analysis.", "对我们的影响：模型未能给出可用的分析。"),
    "keywords": ("New keywords", "新关键词"),
    "suggestions": ("Suggestions", "建议"),
    "no suggestion": ("The model gave no usable suggestion.", "模型未能给出可用的建议。"),
    "missing": ("Missing today, and so not compared", "今天未能读取，未作比较"),
    "last read": ("{} (last read on {})", "{} （上次读取：{}）"),
    "first_seen": ("Read for the first time; changes count from today", "首次读取，从今天起记录变化"),
    "same": ("No change since the last report", "与上次报告相比没有变化"),
    "compared": ("Compared with the last report", "已与上次报告比较"),
}


@code
def write_report(
    findings: Findings, meanings: list[dict[str, str] | None], suggestions: list[dict[str, str] | None], profile: str
) -> Report:
    """Lay the report out as plain text. Every item and link in it comes from the comparison."""
    words = {key: both[bool(re.search(f"[{HAN}]", profile))] for key, both in WORDS.items()}
    said = [words["meaning"].format(_short(m["meaning"], 500)) if m else words["no meaning"] for m in meanings]
    sections: dict[str, list[str]] = {kind: [] for kind in KINDS}
    for n, item in enumerate(findings.items):
        title = f"{item.title} ({item.time})" if item.time else item.title
        summary = f"{item.was} → {item.summary}" if item.was else item.summary
        sections[item.kind].append("\n  ".join(filter(None, (title, summary, item.link, *said[n : n + 1]))))
    for lines in sections.values():
        lines[LISTED:] = [words["more"].format(len(lines) - LISTED)] if lines[LISTED:] else []
    sections |= {
        "keywords": [words["comma"].join(findings.keywords)] if findings.keywords else [],
        "suggestions": [
            f"{_short(s['action'], 500)}\n  {s['source']}" if s else words["no suggestion"] for s in suggestions
        ],
        "missing": [words["last read"].format(a, day) if day else a for a, day in findings.missing.items()],
        "first_seen": findings.first_seen,
        "compared" if findings.items else "same": findings.compared,
    }
    blocks = (f"{words[key]}\n" + "\n".join(f"- {line}" for line in lines) for key, lines in sections.items() if lines)
    return Report(words["title"].format(findings.date, _gist(findings, words)), "\n\n".join(blocks))


def _gist(findings: Findings, words: dict[str, str]) -> str:
    count, missing = len(findings.items), len(findings.missing)
    parts = {
        words["change" if count == 1 else "changes"].format(count): count,
        words["quiet"]: not count and findings.compared,
        words["begun"]: findings.first_seen and not findings.compared,
        words["unread"].format(missing, missing + len(findings.compared + findings.first_seen)): missing,
    }
    return words["comma"].join(part for part, holds in parts.items() if holds)
