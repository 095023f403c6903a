"""The research agency's code: pooling the facts, the form of a competitor report, and the writers' check."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field

from agency_agents import Quote, tool

# These only reshape text, so nothing that they return is new evidence.
helper = tool(effect="read", trusted=True, cite=False, grounded=False)

TEN_MINUTES = 2400
"""Words. Two Chinese characters count as one."""
WORD = re.compile(r"[\u3400-\u9fff]{1,2}|[^\s\u3400-\u9fff]+")
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
CITATION = re.compile(r"\]\(|\[\d+\]")
"""A Markdown link, or a mark such as [1]."""
SAID_THREE_TIMES = re.compile(r"(.{25,80}?)\1\1")

# The facts


class Evidence(BaseModel):
    facts: list[dict[str, str]]
    unanswered: list[str]


class Notice(BaseModel):
    title: str
    text: str


@helper
def pool(findings: list[dict[str, Any]]) -> Evidence:
    """Each fact once, and the questions on which nothing was found."""
    facts = {(fact["source"], fact["quote"]): fact for task in findings for fact in task["output"]["facts"]}
    unanswered = [task["goal"] for task in findings if not task["output"]["facts"]]
    return Evidence(facts=list(facts.values()), unanswered=unanswered)


@helper
def no_evidence(request: str) -> Notice:
    """Code writes this report, so that nothing in it can be invented."""
    if _is_chinese(request):
        return Notice(title="未找到证据", text="没有查到能回答这个问题的内容，因此没有撰写报告。")
    return Notice(title="No evidence found", text="Nothing was found that answers the request, so there is no report.")


def _is_chinese(text: str) -> bool:
    """Japanese has the same characters, and kana too."""
    return bool(re.search("[\u4e00-\u9fff]", text)) and not re.search("[\u3040-\u30ff]", text)


# A competitor report. This is the analyst's contract.

Heading = Annotated[str, Field(min_length=1, max_length=80, description="the name of this part")]
Column = Annotated[str, Field(max_length=40, description="a column's name")]
Cell = Annotated[str, Field(max_length=100, description="a few words")]


class Part(BaseModel, extra="forbid"):
    heading: Heading
    quotes: list[Quote] = Field(max_length=6)
    text: str = Field(min_length=5, max_length=1500, description="one paragraph that rests on these quotes")


class Row(BaseModel, extra="forbid"):
    quotes: list[Quote] = Field(min_length=1, max_length=4)
    cells: list[Cell] = Field(min_length=2, max_length=6)


class Table(BaseModel, extra="forbid"):
    columns: list[Column] = Field(min_length=2, max_length=6)
    rows: list[Row] = Field(min_length=1, max_length=8)


class Features(BaseModel, extra="forbid"):
    heading: Heading
    table: Table


class Comparison(BaseModel, extra="forbid"):
    title: str = Field(min_length=4, max_length=120, description="the title of the report")
    overview: Part
    features: Features
    pricing: Part
    opportunities: Part
    risks: Part


@helper
def tidy(report: Comparison) -> Comparison:
    """Drop repeated rows. Code words a part that has no quotes, so that nothing in it can be invented."""
    table = report.features.table
    table.rows = list({tuple(row.cells): row for row in table.rows}.values())
    for _, part in report:
        if isinstance(part, Part) and not part.quotes:
            part.text = "没有查到这方面的资料。" if _is_chinese(part.text) else "Nothing was found on this."
    return report


# What a contract cannot say


def fit_to_read(work: dict[str, Any], reads: dict[str, Any]) -> list[str]:
    """The faults of an answer, a competitor report or a report in sections."""
    parts = {name: part for name, part in work.items() if isinstance(part, dict)}
    parts |= {f"sections.{n}": part for n, part in enumerate(work.get("sections", ()))}
    facts = [fact for found in (reads["evidence"], *reads["follow_up"]) if found for fact in found["facts"]]
    faults = [f"{place}: {fault}" for place, part in parts.items() for fault in _part_faults(part, facts)]
    text = " ".join(part.get("text", "") for part in (work, *parts.values()))
    if len(WORD.findall(text)) > TEN_MINUTES:
        faults.append("it takes over ten minutes to read; shorten it")
    if CITATION.search(text):
        faults.append("it has links or numbered citations; leave them out, since code adds them from the quotes")
    return list(dict.fromkeys(faults))


def _part_faults(part: dict[str, Any], facts: list[dict[str, str]]) -> Iterator[str]:
    if SAID_THREE_TIMES.search(part.get("text", "")):
        yield "it repeats itself; say it once"
    table = part.get("table") or {"rows": []}
    names = {row["cells"][0].casefold() for row in table["rows"]}
    for row in table["rows"]:
        name, *cells = row["cells"]
        if len(row["cells"]) != len(table["columns"]):
            yield f"the row '{name}' needs {len(table['columns'])} cells, one for each column"
        own = [quote for quote in row["quotes"] if not _is_about_a_rival(quote, name.casefold(), names, facts)]
        if not own:
            yield f"the row '{name}' has only quotes about other rows; quote a fact about it, or leave it out"
            continue
        # The evidence rules accept a figure from anywhere in the passage, which may also hold a rival's price.
        for number in sorted(_numbers(cells) - _numbers([name, *own])):
            yield f"the row '{name}' has {number}, and its own quotes do not; write each figure as they do"


def _is_about_a_rival(quote: str, name: str, names: set[str], facts: list[dict[str, str]]) -> bool:
    """Whether the quote does not name this row, and its researcher gave another row's name as its subject."""
    subjects = {fact["subject"].casefold() for fact in facts if fact["quote"] == quote}
    return name not in quote.casefold() and name not in subjects and bool(subjects & names)


def _numbers(texts: list[str]) -> set[Decimal]:
    return {Decimal(number.replace(",", "")) for number in NUMBER.findall(" ".join(texts))}
