"""The bundled research agency, over a folder, a site on loopback and a stand-in for the web."""

import asyncio
import re
from pathlib import Path

import ddgs
import ddgs.exceptions
import pytest
from aiohttp import web
from support import cli
from web_support import content, pdf, redirect, site

from agency_agents import Runner
from agency_agents.errors import UsageError
from agency_agents.models.script import Call, Script, shown
from agency_agents.tools.sites import addresses_in
from agency_agents.views.document import citations, document

QUILL, INKY = "Quill costs 12 dollars a month.", "Inky has a free plan."
REFUNDS = "Refunds take 30 days."
PASS = {"verdict": "pass", "score": 9, "changes": []}
ANSWER = {"quotes": [QUILL], "text": "It costs 12 dollars."}


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    """No test reaches a real search engine."""

    class Engine:
        queries, hits = [], []

        def text(self, query, **options):
            self.queries.append(query)
            return self.hits

    monkeypatch.setattr(ddgs, "DDGS", Engine)
    return Engine


@pytest.fixture
def docs(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "quill.md").write_text(f"---\ndate: 2025-06-01\n---\n# Prices\n\n{QUILL}")
    (folder / "inky.pdf").write_bytes(pdf([INKY]))
    (folder / "terms.txt").write_text(REFUNDS)
    return str(folder)


def researcher(request):
    """Searches for its goal, and quotes the best passage."""
    if len(request.messages) == 1:
        return Call("search", {"query": re.search("Task: (.*)", shown(request))[1]})
    found = re.findall(r'"source": ?"(.*?)".*?"text": ?"(.*?)"', request.messages[-1].text)
    return {
        "facts": [
            {"quote": text, "source": source, "subject": text.split()[0], "credibility": "high"}
            for source, text in found[:1]
        ]
    }


def script(kind="question", goals=("Quill costs",), **roles):
    plan = {"tasks": [{"id": f"t{n}", "to": "researcher", "goal": goal} for n, goal in enumerate(goals)]}

    def manager(request):
        return {"kind": kind} if request.key.startswith("brief") else plan

    return Script(**{"manager": manager, "researcher": researcher, "reviewer": [PASS], "answerer": [ANSWER]} | roles)


def run(model, request="What does Quill cost?", typed=True, **input):
    async def main():
        async with Runner(model=model, backoff_seconds=0.001) as runner:
            result = await runner.run("research", {"request": request, **input}, typed=typed)
            return result, runner.store.state(result.run)

    return asyncio.run(main())


def part(heading, *quotes, text="So the sources say."):
    return {"heading": heading, "quotes": list(quotes), "text": text}


def comparison(*inky):
    rows = [{"quotes": [QUILL], "cells": ["Quill", "12 dollars"]}, {"quotes": [INKY], "cells": ["Inky", *inky]}]
    return {
        "title": "Writing tools",
        "overview": part("Overview", QUILL, INKY),
        "features": {"heading": "Features", "table": {"columns": ["Tool", "Price"], "rows": rows}},
        "pricing": part("Pricing", QUILL),
        "opportunities": part("Opportunities", INKY),
        "risks": part("Risks", text="Inky is about to go bankrupt."),
    }


def test_a_competitor_report_has_its_five_parts_and_a_table_that_cites(docs, engine):
    model = script("competitors", ["Quill costs", "Inky plan"], analyst=[comparison("free")])

    _, state = run(model, "Compare Quill and Inky", docs=docs)

    page = document(state)
    assert re.findall("^## (.*)", page, re.MULTILINE) == ["Overview", "Features", "Pricing", "Opportunities", "Risks"]
    assert "| Tool | Price |\n| --- | --- |\n| Quill | 12 dollars [1] |\n| Inky | free [2] |" in page
    assert "## Risks\n\nNothing was found on this.\n" in page, "a part with no quotes claims nothing"
    assert [(c["source"], c["date"], c["quote"], c["credibility"]) for c in citations(state)] == [
        ("quill.md", "2025-06-01", QUILL, "high"),
        ("inky.pdf", "2024-03-05", INKY, "high"),
    ]
    assert engine.queries == [], "nothing about the user's documents goes to a search engine"


@pytest.mark.parametrize(("cells", "fault"), [(["$12"], "'Inky' has 12"), (["no", "free"], "'Inky' needs 2 cells")])
def test_a_row_may_not_take_a_rivals_price_or_slip_a_column(tmp_path, cells, fault):
    (tmp_path / "both.md").write_text(f"{QUILL} {INKY}")
    model = script("competitors", analyst=[comparison(*cells), comparison("free")])
    _, state = run(model, "Compare Quill and Inky", docs=str(tmp_path))
    assert fault in model.prompts("analyst")[1]
    assert "| Inky | free [2] |" in document(state)


@pytest.mark.parametrize(("quotes", "fault"), [([QUILL], "only quotes about other"), ([INKY, QUILL], "'Inky' has 12")])
def test_a_row_may_not_rest_on_a_rivals_quote(docs, quotes, fault):
    borrowed = comparison("12 dollars")
    borrowed["features"]["table"]["rows"][1]["quotes"] = quotes
    model = script("competitors", ["Quill costs", "Inky plan"], analyst=[borrowed, comparison("free")])
    run(model, docs=docs)
    assert fault in model.prompts("analyst")[1]


def test_a_row_that_comes_twice_is_shown_once(docs):
    twice = comparison("free")
    twice["features"]["table"]["rows"] *= 2
    twice["features"]["table"]["rows"][0]["quotes"] *= 2
    _, state = run(script("competitors", ["Quill costs", "Inky plan"], analyst=[twice]), docs=docs)
    assert "| --- |\n| Quill | 12 dollars [1] |\n| Inky | free [2] |\n\n" in document(state)


def test_a_decoder_lets_every_part_and_row_begin_with_any_quote(docs):
    model = script("competitors", ["Quill costs", "Inky plan"], analyst=[comparison("free")])
    model.takes_choices = True
    run(model, docs=docs)
    (schema,) = (request.frame.schema for request in model.requests if request.frame.role == "analyst")
    parts = schema["anyOf"][0]["properties"]
    row = parts["features"]["properties"]["table"]["properties"]["rows"]["items"]
    assert [set(one["properties"]["quotes"]["items"]["enum"]) for one in (parts["risks"], row)] == [{QUILL, INKY}] * 2
    assert row["properties"]["cells"]["items"]["x-figures"] == ["12"]


def test_another_topic_gets_its_own_sections_and_may_invent_no_figure(docs):
    def report(text):
        return {"title": "价格调查", "sections": [part("结论", QUILL, text=text)]}

    model = script("topic", writer=[report("每月只要 9 美元。"), report("每月只要 12 美元。")])

    page = document(run(model, "Quill 的价格如何？", docs=docs)[1])

    assert "## 结论\n\n每月只要 12 美元。 [1]\n\n# 来源\n" in page
    assert "(可信度 高)" in page


def test_only_the_named_gap_is_researched_again(docs):
    gap = {"where": "all", "kind": "missing", "fix": "How long do refunds take?", "priority": "high"}
    back = {"verdict": "revise", "score": 4, "changes": [gap | {"reopen": "follow_up"}]}
    fuller = {"quotes": [QUILL, REFUNDS], "text": "It costs 12 dollars, and refunds take 30 days."}
    model = script(goals=["Quill costs", "Inky plan"], reviewer=[back, PASS], answerer=[ANSWER, fuller])

    result, state = run(model, docs=docs)

    queries = [call.started.input.value["query"] for call in state.calls.values() if call.started.target == "search"]
    assert queries == ["What does Quill cost?", "Quill costs", "Inky plan", gap["fix"]]
    assert (result.output, len(model.prompts("manager"))) == (fuller, 2)
    assert [(c["source"], c["credibility"]) for c in citations(state)] == [("quill.md", "high"), ("terms.txt", "high")]


def test_a_rewrite_searches_nothing(docs):
    change = {"where": "text", "kind": "style", "fix": "Name the product.", "priority": "low"}
    back = {"verdict": "revise", "score": 6, "changes": [change]}
    model = script(reviewer=[back, PASS], answerer=[ANSWER, {"text": "Quill costs 12 dollars."}])
    result, _ = run(model, docs=docs)
    assert (result.output["text"], len(model.prompts("researcher"))) == ("Quill costs 12 dollars.", 2)


@pytest.mark.parametrize("researcher", [researcher, lambda _: {"_status": "give_up", "_note": "There is nothing."}])
@pytest.mark.parametrize(("asked", "title"), [("Zebra stripes?", "No evidence found"), ("斑马的条纹", "未找到证据")])
def test_with_no_evidence_it_says_so_and_no_model_writes(docs, researcher, asked, title):
    result, _ = run(model := script(goals=["zebra stripes"], researcher=researcher), asked, docs=docs)
    assert (result.status, result.output["title"]) == ("succeeded", title)
    assert {request.frame.role for request in model.requests} == {"manager", "researcher"}


@pytest.mark.parametrize("reply", [{"facts": []}, {"_status": "give_up", "_note": "The search is down."}])
def test_a_search_that_stops_working_is_not_reported_as_a_lack_of_evidence(engine, reply):
    def text(self, query, **options):
        if query != "What does Quill cost?":
            raise ddgs.exceptions.RatelimitException("slow down")
        return []

    engine.text = text
    result, _ = run(script(researcher=lambda request: reply if request.messages[1:] else researcher(request)))
    assert (result.status, "slow down" in result.reason) == ("failed", True)


def test_a_broken_model_is_not_reported_as_a_lack_of_evidence(docs):
    result, _ = run(script(researcher=lambda _: "not JSON"), docs=docs)
    assert result.status == "waiting"


def shop(request):
    pages = {
        "/": '<nav><a href="prices#top">Prices</a> <a href="/gone">Old</a> <a href="/?act=1">Act</a></nav>',
        "/prices": f'<title>Prices</title><p>{QUILL}</p><nav><a href="/">Home</a></nav>',
    }
    if request.path not in pages:
        return web.Response(status=404)
    return web.Response(text=f"<html>{pages[request.path]}</html>", content_type="text/html")


@pytest.mark.parametrize("given", [{"request": "What does Quill cost? See {}."}, {"sites": "{}"}])
def test_a_site_that_the_user_names_is_read_once(given, engine):
    with site(shop) as server:
        _, state = run(script(), **{key: text.format(server.url) for key, text in given.items()})
    assert [(c["source"], c["quote"]) for c in citations(state)] == [(f"{server.url}/prices", QUILL)]
    assert sorted(request.target for request in server.requests) == ["/", "/gone", "/prices", "/robots.txt"]
    assert engine.queries == []


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("See https://a.test/wiki/Müller.", "https://a.test/wiki/Müller"),
        ("总结 https://a.test/wiki/写作工具，谢谢", "https://a.test/wiki/写作工具"),
        ("总结https://a.test/pricing/上的价格", "https://a.test/pricing/"),
        ("https://a.test/pricing的价格", "https://a.test/pricing"),
        ("https://a.test/的价格", "https://a.test/"),
    ],
)
def test_an_address_is_told_from_the_sentence_around_it(text, address):
    assert [*addresses_in(text).values()] == [address]


def test_a_site_without_its_scheme_is_refused_and_not_left_to_a_search_engine(engine):
    with pytest.raises(UsageError, match="sites"):
        run(script(), sites="intranet.test")
    assert engine.queries == []


def test_someone_who_is_not_at_this_machine_cannot_name_it():
    with site(shop) as server:
        result, _ = run(script(), f"What does Quill cost? {server.url}", typed=False)
    assert (result.status, server.requests) == ("failed", [])
    assert "allowed_domains" in result.reason


def test_a_named_site_leads_to_no_other():
    with site(shop) as other:
        page = f'<html><p>{QUILL}</p><nav><a href="{other.url}/">More</a><a href="/away">Away</a></nav></html>'

        def reply(request):
            moved = web.Response(status=302, headers={"Location": other.url})
            return moved if request.path == "/away" else web.Response(text=page, content_type="text/html")

        with site(reply) as named:
            result, _ = run(script(), sites=named.url)
    assert (result.status, other.requests) == ("succeeded", [])


def test_neither_a_model_nor_a_first_redirect_reaches_an_address_that_was_not_typed():
    with site(shop) as other:
        with site(content(f"<html><p>{QUILL} Read {other.url} too.</p></html>")) as named:
            steers = [Call("search", {"query": "Quill costs", "sites": other.url}), {"facts": []}]
            run(model := script(researcher=steers), sites=named.url)
        with site(redirect(other.url)) as named:
            moved, _ = run(script(), sites=named.url)
    assert (len(model.prompts("researcher")), moved.status, other.requests) == (2, "failed", [])


def test_with_nothing_named_it_searches_the_web_and_reads_no_private_hit(engine):
    with site(shop) as server:
        engine.hits.append({"href": f"{server.url}/prices", "title": "Prices", "body": QUILL})
        result, state = run(script())
    assert (result.output, engine.queries) == (ANSWER, ["What does Quill cost?", "Quill costs"])
    assert (citations(state)[0]["source"], server.requests) == (f"{server.url}/prices", [])


def test_the_pages_that_a_search_finds_are_read(team):
    def reply(request):
        hit = {"url": f"{server.url}/prices", "title": "Prices", "content": "An excerpt."}
        return web.json_response({"results": [hit]}) if request.path == "/search" else shop(request)

    with site(reply) as server:
        tool = f"{{use: sources.search, url: '{server.url}', allowed_domains: [127.0.0.1]}}"
        result = team(f"tools: {{it: {tool}}}\nflow: {{hits: {{tool: it, with: {{query: quill}}}}}}").run()
    assert result.output == [{"source": f"{server.url}/prices", "title": "Prices", "text": QUILL}]


@pytest.mark.parametrize("seed", range(4))
def test_twins_can_write_a_competitor_report(seed):
    async def main():
        async with Runner() as runner:
            return await runner.run("research", {"request": "Compare writing tools"}, twin=True, seed=seed)

    assert asyncio.run(main()).output["features"]["table"]["rows"]


def test_on_twins_it_writes_markdown_and_html_from_the_real_folder(docs):
    done = cli("run", "research", "Quill costs", "--twin", "--input", f"docs={docs}", "--out", "out", "--json")
    assert done.json["status"] == "succeeded"
    assert {one["quote"] for one in done.json["citations"]} <= {QUILL, INKY, REFUNDS}
    assert sorted(path.suffix for path in Path("out").iterdir()) == [".html", ".json", ".md"]
    assert "Made by twins" in next(Path("out").glob("*.html")).read_text("utf-8")
