"""The research agency's plain code."""

import re
from typing import Any

from pydantic import BaseModel

from agency_agents import tool

# These only reshape text, so nothing that they return is new evidence.
helper = tool(effect="read", trusted=True, cite=False, grounded=False)

TEN_MINUTES = 2400
"""Words. Two Chinese characters count as one."""
UNCITED = 160
"""Characters: enough to say that the sources are silent."""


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
    return Evidence(facts=[*facts.values()], unanswered=[t["goal"] for t in findings if not t["output"]["facts"]])


@helper
def no_evidence(request: str) -> Notice:
    """Code writes this report, so that nothing in it can be invented."""
    if re.search("[\u4e00-\u9fff]", request) and not re.search("[\u3040-\u30ff]", request):
        return Notice(title="未找到证据", text="所查的资料中没有能回答这个问题的内容，因此没有撰写报告。")
    return Notice(title="No evidence found", text="Nothing in the sources answers the request, so there is no report.")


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


def _faults(part: dict[str, Any]) -> list[str]:
    if part.get("quotes") == [] and len(part["text"]) > UNCITED:
        return ["it has no quotes; quote its facts, or say only that the sources do not cover it"]
    if re.search(r"(.{25,80}?)\1\1", part.get("text", "")):
        return ["it repeats itself; say it once"]
    return []
