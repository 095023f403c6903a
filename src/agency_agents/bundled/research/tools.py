"""The research agency's plain code."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from agency_agents import Quote, tool

# These only reshape text, so nothing that they return is new evidence.
helper = tool(effect="read", trusted=True, cite=False, grounded=False)

TEN_MINUTES = 2400
"""Words. Two Chinese characters count as one."""


class Evidence(BaseModel):
    facts: list[dict[str, str]]
    unanswered: list[str]


class Notice(BaseModel):
    title: str
    text: str


class Part(BaseModel):
    heading: str
    quotes: list[Quote]
    text: str


class Row(BaseModel):
    quotes: list[Quote]
    cells: list[str]


class Table(BaseModel):
    columns: list[str]
    rows: list[Row]


class Features(BaseModel):
    heading: str
    table: Table


class Comparison(BaseModel):
    title: str
    overview: Part
    features: Features
    pricing: Part
    opportunities: Part
    risks: Part


@helper
def pool(findings: list[dict[str, Any]]) -> Evidence:
    """Each fact once, and the questions on which nothing was found."""
    facts = {(fact["source"], fact["quote"]): fact for task in findings for fact in task["output"]["facts"]}
    return Evidence(facts=[*facts.values()], unanswered=[t["goal"] for t in findings if not t["output"]["facts"]])


@helper
def no_evidence(request: str) -> Notice:
    """Code writes this report, so that nothing in it can be invented."""
    if _is_chinese(request):
        return Notice(title="未找到证据", text="没有查到能回答这个问题的内容，因此没有撰写报告。")
    return Notice(title="No evidence found", text="Nothing was found that answers the request, so there is no report.")


@helper
def cited_only(report: Comparison) -> Comparison:
    """Code words a part that has no quotes, so that nothing in it can be invented."""
    for part in (report.overview, report.pricing, report.opportunities, report.risks):
        if not part.quotes:
            part.text = "没有查到这方面的资料。" if _is_chinese(part.text) else "Nothing was found on this."
    return report


def _is_chinese(text: str) -> bool:
    return bool(re.search("[\u4e00-\u9fff]", text)) and not re.search("[\u3040-\u30ff]", text)


def fit_to_read(work: dict[str, Any]) -> list[str]:
    """What a contract cannot say."""
    parts = {name: part for name, part in work.items() if isinstance(part, dict)}
    parts |= {f"sections.{n}": part for n, part in enumerate(work.get("sections", ()))}
    faults = [f"{place}: {fault}" for place, part in parts.items() for fault in _faults(part)]
    texts = [part.get("text", "") for part in (work, *parts.values())]
    if len(re.findall(r"[\u3400-\u9fff]{1,2}|[^\s\u3400-\u9fff]+", " ".join(texts))) > TEN_MINUTES:
        faults.append("it takes over ten minutes to read; shorten it")
    if any(re.search(r"\]\(|\[\d+\]", text) for text in texts):
        faults.append("it has links or numbered citations; leave them out, since code adds them from the quotes")
    return faults


def _faults(part: dict[str, Any]) -> Iterator[str]:
    if re.search(r"(.{25,80}?)\1\1", part.get("text", "")):
        yield "it repeats itself; say it once"
    table = part.get("table") or {}
    for row in table.get("rows", ()):
        name, *cells = row["cells"]
        if len(row["cells"]) != len(table["columns"]):
            yield f"the row '{name}' needs {len(table['columns'])} cells, one for each column"
        # The evidence rules accept a figure from anywhere in the passage, which may also hold a rival's price.
        for number in sorted(_numbers(cells) - _numbers([name, *row["quotes"]])):
            yield f"the row '{name}' has {number}, and its quotes do not; write each figure as the row's own quote does"


def _numbers(texts: list[str]) -> set[Decimal]:
    return {Decimal(n.replace(",", "")) for n in re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", " ".join(texts))}
