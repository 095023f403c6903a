"""The monitor's code: comparing today's sources with the baseline, checking the models, and laying out the report."""

import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from datetime import date
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic import BaseModel

from agency_agents import CallError, tool

NOTABLE = 6
"""How many changes a model is asked about."""
LISTED = 30
"""How many items of each kind a report lists. The rest are counted."""
KEYWORDS = 8
ENTRIES_KEPT = 2000
"""How many entries that have dropped out of a feed are remembered, in case they return."""
DOUBT_DAYS = 7
"""How long a page that has lost its text is taken to be down, before it is taken as it is."""

KINDS = ("price", "feature", "changed", "news", "removed")
"""The kinds of item, the weightiest first."""
HAN = "\u4e00-\u9fff"
AMOUNT = r"(?<![\d.,^])\d{1,12}(?:[.,^]\d{1,3}){0,4}"  # raised cents are read as $19^99
PRICE = re.compile(
    rf"(?:(?:US|HK|NT|[AC])?[$€£¥￥₹₩]|(?<![A-Z])(?:USD|EUR|GBP|RMB|CNY)|人民币) ?{AMOUNT}(?: ?[万千]?元|[万千])?"
    rf"|{AMOUNT} ?(?:[万千]?[美欧日港]?元|块钱|€(?! ?\d)|(?:USD|EUR|GBP|RMB|CNY|dollars|euros|yuan)\b)"
)
FREE = re.compile(r"(?i)\bfree\b|免费")
STRUCK_OUT = re.compile(r"~~.{1,200}?~~")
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
"""Words that are never keywords."""

helper = tool(effect="read", trusted=True, cite=False)


class Watched(BaseModel):
    pages: list[str]
    feeds: list[str]
    at: float = 0
    """When the run began, in Unix time."""


class Page(BaseModel):
    title: str
    text: str


class Entry(BaseModel):
    time: str | None
    title: str
    summary: str
    link: str | None


class Snapshot(BaseModel):
    """A source as it was last read. The baseline has one for each address."""

    read: date
    at: float
    title: str = ""
    text: str
    entries: list[str] | None = None
    """The fingerprints of a feed's entries. A page has none."""


class Item(BaseModel):
    kind: str
    time: str
    title: str
    summary: str
    link: str
    was: str = ""
    """What the summary said before, where only its figures have changed."""


class Findings(BaseModel):
    today: date
    items: list[Item] = []
    keywords: list[str] = []
    compared: list[str] = []
    first_seen: list[str] = []
    missing: dict[str, date | None] = {}
    """By address: the day on which it was last read, if ever."""


class Comparison(BaseModel):
    findings: Findings
    baseline: dict[str, Snapshot]


class Report(BaseModel):
    title: str
    text: str


# Comparing


@helper
def settings(pages: list[str], feeds: list[str]) -> Watched:
    """Each address once. Fails with what is still to be supplied."""
    wanted = [] if pages or feeds else ["`pages` or `feeds` (lists of your competitors' addresses)"]
    wanted += [f"an http or https address for '{a}'" for a in pages + feeds if not re.match(r"https?://[^/\s]", a)]
    if wanted:
        how = "Run `agency new DIR --from monitor` and fill in `input` in DIR/agency.yaml, or use --input-file"
        raise CallError("missing-setting", f"supply {' and '.join(wanted)}. {how}")
    pages = [address for address in dict.fromkeys(pages) if address not in feeds]
    return Watched(pages=pages, feeds=list(dict.fromkeys(feeds)), at=time.time())


@tool(effect="read", trusted=True, cite=False, max_bytes=100_000_000)
def compare(
    watched: Watched,
    pages: list[Page | None],
    feeds: list[list[Entry] | None],
    baseline: dict[str, Snapshot] | None,
    today: date,
) -> Comparison:
    """Find what has changed since the last report. A source that is down is None, and keeps its baseline."""
    old, found = baseline or {}, Findings(today=today)
    new = dict(old)
    contents: list[Page | list[Entry] | None] = [*pages, *feeds]
    for address, content in zip(watched.pages + watched.feeds, contents, strict=True):
        before = old.get(address)
        if before and before.at > watched.at:  # this run waited for a person, and a later one has reported
            continue
        if before and content is not None:
            content, before = _worth_comparing(content, before, today)
        if content is None:
            found.missing[address] = before.read if before else None
            continue
        new[address] = _snapshot(content, before, today, watched.at)
        if before is None:
            found.first_seen.append(address)
            continue
        found.compared.append(address)
        if isinstance(content, Page):
            found.items += _page_changes(before, content, address, today)
        else:
            found.items += _feed_changes(before, content, address)
    found.items.sort(key=lambda item: KINDS.index(item.kind))
    found.keywords = _new_keywords(found.items, "\n".join(f"{one.title} {one.text}" for one in old.values()))
    return Comparison(findings=found, baseline=new)


def _worth_comparing(
    content: Page | list[Entry], before: Snapshot, today: date
) -> tuple[Page | list[Entry] | None, Snapshot | None]:
    """Drops the content if the source seems to be down, and the snapshot if a new baseline is due."""
    if isinstance(content, Page) != (before.entries is None):  # the address has moved between `pages` and `feeds`
        return content, None
    if not _has_lost_its_text(content, before):
        return content, before
    return (None, before) if (today - before.read).days <= DOUBT_DAYS else (content, None)


def _has_lost_its_text(content: Page | list[Entry], before: Snapshot) -> bool:
    """A notice of maintenance, a robot check or an empty feed often comes with HTTP 200."""
    if not isinstance(content, Page):
        return not content and bool(before.text)
    is_short, was = len(content.text) < max(len(before.text) / 2, 200), _words(before.text)
    return is_short and len(was & _words(content.text)) < len(was) / 4


def _snapshot(content: Page | list[Entry], before: Snapshot | None, today: date, at: float) -> Snapshot:
    if isinstance(content, Page):
        return Snapshot(read=today, at=at, title=content.title, text=content.text)
    earlier = (before and before.entries) or []
    kept = list(dict.fromkeys([*map(_fingerprint, content), *earlier]))[: len(content) + ENTRIES_KEPT]
    text = "\n".join(f"{entry.title}: {_short(entry.summary)}" for entry in content)
    return Snapshot(read=today, at=at, text=text, entries=kept)


def _kind(title: str, summary: str) -> str:
    text = f"{title} {summary}"
    if PRICE.search(text) and ABOUT_PRICES.search(text):
        return "price"
    return "feature" if ABOUT_FEATURES.search(text) else "news"


def _words(text: str) -> set[str]:
    """Chinese has no spaces, so each pair of its characters counts as a word."""
    return {*re.findall(rf"[^\W\d{HAN}]+", text.casefold()), *re.findall(rf"(?=([{HAN}]{{2}}))", text)}


def _short(text: str, most: int = 300) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


# Comparing a feed


def _feed_changes(before: Snapshot, entries: list[Entry], address: str) -> Iterator[Item]:
    seen = set(before.entries or ())
    for fingerprint, entry in {_fingerprint(entry): entry for entry in entries}.items():
        if fingerprint not in seen:
            title, summary, day = _short(entry.title, 150), _short(entry.summary), (entry.time or "")[:10]
            yield Item(kind=_kind(title, summary), time=day, title=title, summary=summary, link=entry.link or address)


def _fingerprint(entry: Entry) -> str:
    """Not the link alone, which all the entries of a changelog may share."""
    link = re.sub(r"[?&]utm_\w+=[^&#]*", "", entry.link or "")
    return sha256(f"{link} {entry.title or entry.summary}".encode()).hexdigest()[:12]


# Comparing a page


class Line(NamedTuple):
    heading: str
    text: str


Lines = dict[Line, Line]
"""From each line as it is compared, with no dates or counts of views, to the line as it is written."""


def _page_changes(before: Snapshot, page: Page, address: str, today: date) -> Iterator[Item]:
    """A new line that is a vanished one but for its figures has changed. The others were added or removed."""

    def item(kind: str, heading: str, summary: str, was: str = "") -> Item:
        title = _short(" · ".join(dict.fromkeys(filter(None, (page.title, heading)))) or address, 150)
        return Item(kind=kind, time=str(today), title=title, summary=_short(summary), link=address, was=was)

    old, new = _lines(before.text), _lines(page.text)
    vanished: defaultdict[Line, deque[Line]] = defaultdict(deque)
    for line in (line for line in old if line not in new):
        vanished[_without_figures(line)].append(line)
    added = []
    for line in (line for line in new if line not in old):
        if alike := vanished[_without_figures(line)]:
            was, now = old[alike.popleft()].text, new[line].text
            kind = "price" if PRICE.findall(was) != PRICE.findall(now) else "changed"
            yield item(kind, new[line].heading, *_where_they_differ(now, was))
        else:
            added.append(line)
    for heading, text in _by_heading(added, new, old):
        yield item("price" if PRICE.search(text) else _kind(f"{page.title} {heading}", text), heading, text)
    for heading, text in _by_heading([line for lines in vanished.values() for line in lines], old, new):
        yield item("removed", heading, text)


def _lines(page: str) -> Lines:
    """A bare price that no heading of its own names is labelled with the line above it, which is likely to."""
    heading = above = ""
    found = []
    for written in STRUCK_OUT.sub("", page).splitlines():
        if not (text := " ".join(written.removeprefix("# ").replace("|", "·").split()).strip("· ")):
            continue
        if PRICE.match(text) or FREE.fullmatch(text):
            found.append((heading, text, above))
        elif written.startswith("# "):
            found.append(("", text, ""))
            heading, above = "" if PRICE.search(text) else text, ""
        else:
            found.append((heading, text, ""))
            above = text if len(text) < 80 and not PRICE.search(text) else ""
    bare_prices = Counter(heading for heading, _, label in found if label)
    lines: Lines = {}
    for heading, text, label in found:
        if label and (not heading or bare_prices[heading] > 1):
            text = f"{label}: {text}"
        lines[Line(CLOCK.sub("", heading), CLOCK.sub("", text))] = Line(heading, text)
    return lines


def _without_figures(line: Line) -> Line:
    return Line(line.heading, re.sub(AMOUNT, "#", FREE.sub("#", PRICE.sub("#", line.text))))


def _where_they_differ(now: str, was: str) -> list[str]:
    """Both lines, from a little before their first difference."""
    same = next((n for n, (a, b) in enumerate(zip(was, now, strict=False)) if a != b), 0)
    start = max(same - 80, 0)
    return [_short(("…" if start else "") + text[start:], 140) for text in (now, was)]


def _by_heading(lines: list[Line], own: Lines, other: Lines) -> Iterator[tuple[str, str]]:
    """Joins lines that only one version has. Those under a renamed heading have not changed."""
    headings, texts = {line.heading for line in other}, {line.text for line in other}
    sections: defaultdict[str, list[str]] = defaultdict(list)
    for line in lines:
        if line.text.strip() and (line.heading in headings or line.text not in texts):
            sections[own[line].heading].append(own[line].text)
    sections[""] = [text for text in sections[""] if text not in sections]  # a heading is not told twice
    return ((heading, "; ".join(section)) for heading, section in sections.items() if section)


# New keywords

NAME = re.compile(r"(?<=[“「《])[^“”「」《》\n]{2,12}(?=[”」》])|(?a:\b[A-Za-z]+[A-Z][A-Za-z0-9]*)")
"""A term in quotation marks, or a word with a capital inside it."""
CAPITALISED = re.compile(rf"(?<=[a-z,] |.[{HAN}])[A-Z][a-z]{{2,}}")
"""In mid-sentence. Titles are not searched for it, since many capitalise every word."""


def _new_keywords(items: list[Item], known: str) -> list[str]:
    """Names, and words that come twice, which no source had at the last report."""
    fresh = [item for item in items if item.kind != "removed"][: 10 * LISTED]
    summaries = "\n".join(item.summary for item in fresh)
    text = "\n".join(dict.fromkeys(part for item in fresh for part in (item.title, item.summary)))
    counts = Counter(re.findall(r"[a-z]{4,}", text.casefold()))
    # Chinese has no spaces, so every short run of characters is tried, the longest first.
    counts.update(run for size in (6, 5, 4, 3, 2) for run in re.findall(rf"(?=([{HAN}]{{{size}}}))", text))
    repeated = (word for word, count in counts.items() if count > 1)
    known, chosen = known.casefold(), []
    for word in [*NAME.findall(text), *CAPITALISED.findall(summaries), *repeated][:500]:
        if not (word.casefold() in known or COMMON.fullmatch(word) or ABOUT_FEATURES.search(word)):
            chosen.append(word)
            known += f"\n{word.casefold()}"
        if len(chosen) == KEYWORDS:
            break
    return chosen


# What the models are told, and what they may say


@tool(effect="read", trusted=True)
def notable(items: list[Item]) -> list[dict[str, str]]:
    """The weightiest changes, as sources that a model can quote: no page of today has the old price."""
    return [{"source": item.link, "text": _as_news(item)} for item in items[:NOTABLE]]


def _as_news(item: Item) -> str:
    if item.was:
        return f"Our competitor's {item.title} went from {item.was} to {item.summary}"
    verb = "has removed" if item.kind == "removed" else "announces"
    return f"Our competitor {verb}: " + ": ".join(filter(None, (item.title, item.summary)))


def reads_well(output: dict[str, str], reads: dict[str, Any]) -> list[str]:
    """Links come from code alone. A small model can go round in circles, or only repeat the news."""
    name = "meaning" if "meaning" in output else "action"
    text = output[name]
    said, quoted = _words(text), _words(output["quote"])
    faults = {
        "leave the link out": re.search(r"://|www\.", text),
        "keep the currency of the news": set(re.findall(r"[$€£]\d+", text)) - set(re.findall(r"[$€£]\d+", str(reads))),
        "it repeats itself; say it once": re.search(r"(.{25,80}?)\1\1", text),
        "it stops in mid-sentence; write less, and end with a full stop": re.search(r"[\w,，、:：;；-]\s*$", text),
        "it only repeats the news; write about our company": len(said & quoted) > 0.7 * len(said),
    }
    return [f"{name}: {fault}" for fault, found in faults.items() if found]


# The report

PHRASES = {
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
"""In English and in Chinese."""


@helper
def write_report(
    findings: Findings, meanings: list[dict[str, str] | None], suggestions: list[dict[str, str] | None], profile: str
) -> Report:
    """Lay the report out as plain text. Every item and link in it comes from the comparison."""
    is_chinese = len(re.findall(f"[{HAN}]", profile)) > len(re.findall("[A-Za-z]+", profile))
    say = {key: chinese if is_chinese else english for key, (english, chinese) in PHRASES.items()}
    sections = _items_by_kind(findings.items, meanings, say) | {
        "keywords": [say["comma"].join(findings.keywords)] if findings.keywords else [],
        "suggestions": [
            f"{_short(one['action'], 500)}\n  {one['source']}" if one else say["no suggestion"] for one in suggestions
        ],
        "missing": [say["last read"].format(link, day) if day else link for link, day in findings.missing.items()],
        "first_seen": findings.first_seen,
        "compared" if findings.items else "same": findings.compared,
    }
    blocks = ("\n- ".join([say[key], *lines]) for key, lines in sections.items() if lines)
    return Report(title=say["title"].format(findings.today, _gist(findings, say)), text="\n\n".join(blocks))


def _items_by_kind(
    items: list[Item], meanings: list[dict[str, str] | None], say: dict[str, str]
) -> dict[str, list[str]]:
    """`meanings` are those of the first items, in order."""
    sections: dict[str, list[str]] = {kind: [] for kind in KINDS}
    notes = (say["meaning"].format(_short(one["meaning"], 500)) if one else say["no meaning"] for one in meanings)
    for item in items:
        title = f"{item.title} ({item.time})" if item.time else item.title
        summary = f"{item.was} → {item.summary}" if item.was else item.summary
        sections[item.kind].append("\n  ".join(filter(None, (title, summary, item.link, next(notes, "")))))
    for lines in sections.values():
        if len(lines) > LISTED:
            lines[LISTED:] = [say["more"].format(len(lines) - LISTED)]
    return sections


def _gist(findings: Findings, say: dict[str, str]) -> str:
    parts = []
    if count := len(findings.items):
        parts.append(say["change" if count == 1 else "changes"].format(count))
    elif findings.compared or findings.first_seen:
        parts.append(say["quiet" if findings.compared else "begun"])
    if missing := len(findings.missing):
        parts.append(say["unread"].format(missing, missing + len(findings.compared + findings.first_seen)))
    return say["comma"].join(parts)
