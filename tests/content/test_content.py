"""The bundled content agency, with a scripted model."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web
from support import cli, serving

from agency_agents import Call, Runner, Script

GAPS = ["neutral wire", "starter system costs", "thermostat energy", "privacy worry"]
QUOTES = {
    "neutral wire": ("Most smart switches need that neutral wire", "sample/renovation.md"),
    "starter system costs": ("costs about 1,200 dollars", "sample/costs.md"),
    "thermostat energy": ("used 12% less energy", "sample/energy.md"),
    "privacy worry": ("Privacy is the main worry", "sample/safety.md"),
}
BRIEF = {
    "theme": "Smart homes",
    "audience": "new parents",
    "gaps": GAPS,
    "outline": ["Wiring", "Costs", "Energy", "Privacy"],
    "style": ["plain"],
    "prohibitions": ["jargon"],
}
PASS = {"verdict": "pass", "score": 9, "changes": []}
WORDS = "This is worth settling before the builders start, because it is harder to change later."


def gap_of(request):
    return re.search("Find facts that answer: (.*)", request.messages[0].text)[1]


def researcher(request):
    if len(request.messages) == 1:
        return Call("library", {"query": gap_of(request)})
    quote, source = QUOTES[gap_of(request)]
    return {"facts": [{"quote": quote, "source": source}]}


def writer(request):
    if not (part := re.search("<part>(.*)</part>", request.messages[0].text)):
        return {"title": "Plan before you plaster"}
    heading, found = json.loads(part[1])
    return {"quotes": [fact["quote"] for fact in found["facts"]], "text": WORDS, "heading": heading}


def plan(quote="used 12% less energy"):
    post = {"channel": "blog", "day": "Monday", "time": "08:00", "quote": quote, "text": WORDS}
    return {"channels": [post]}


def script(**changed):
    roles = {"researcher": researcher, "writer": writer, "reviewer": [PASS], "operator": [plan()]}
    return Script(**({"strategist": [BRIEF]} | roles | changed))


def using(model, work):
    async def main():
        async with Runner(model=model) as runner:
            return await work(runner)

    return asyncio.run(main())


def run(model, agency="content", **input):
    return using(model, lambda runner: runner.run(agency, {"request": "smart homes", **input}))


def test_five_roles_deliver_a_cited_article_and_a_plan():
    result = run(script())

    assert [s["heading"] for s in result.output["article"]["sections"]] == BRIEF["outline"]
    page = cli("show", result.run).stdout
    assert "# Plan before you plaster\n\n## Wiring\n\n" + WORDS + " [1]" in page
    assert "3. sample/energy.md, Energy savings and other benefits: “Homes with a smart" in page
    assert "**Channel:** blog" in page


def test_each_role_holds_only_its_own_tools_and_sees_only_what_it_reads():
    run(model := script())

    held = {r.frame.role: {tool.name for tool in r.frame.tools} for r in model.requests}
    assert held == {
        "strategist": {"library", "tags"},
        "researcher": {"library"},
        "writer": {"template", "glossary"},
        "reviewer": {"past_articles"},
        "operator": {"convert"},
    }
    assert "new parents" not in "".join(model.prompts("researcher"))
    assert "1,200" not in model.prompts("writer")[0]


@pytest.mark.parametrize(
    "faulty", [WORDS[:-3], "It costs more than it did before, and " * 3 + "so on."], ids=["cut short", "repeated"]
)
def test_a_faulty_section_is_corrected_alone(faulty):
    def slips(request):
        if "Revise your work" in request.messages[0].text:
            return {"sections.1.text": WORDS.replace("This", "Money")}
        reply = writer(request)
        return reply | {"text": faulty} if reply.get("heading") == "Costs" else reply

    sections = run(script(writer=slips)).output["article"]["sections"]

    assert [section["text"][:4] for section in sections] == ["This", "Mone", "This", "This"]


def test_the_operator_gets_real_html_with_none_of_the_texts_own():
    call = Call("convert", {"text": "# Plan\n\n- **wire** first <script>", "to": "html"})
    run(model := script(operator=[call, plan()]))

    converted = model.requests[-1].messages[-1].text
    assert "<h1>Plan</h1>" in converted and "<li><strong>wire</strong> first &lt;script&gt;</li>" in converted


def test_a_brief_on_another_subject_goes_back_to_the_strategist():
    result = run(model := script(strategist=[BRIEF | {"theme": "Graphene"}, BRIEF]))

    assert result.status == "succeeded"
    assert "it must use the words of the request" in model.prompts("strategist")[1]


def test_similar_gaps_are_given_different_passages():
    run(model := script(strategist=[BRIEF | {"gaps": ["smart home wiring"] * 4}], researcher=lambda _: {"facts": []}))

    items = [json.loads(re.search("<item>(.*)</item>", prompt)[1]) for prompt in model.prompts("researcher")]
    passages = [passage["text"] for item in items for passage in item["passages"]]
    assert len(set(passages)) == len(passages) >= 2


def test_a_gap_with_no_facts_is_left_out_and_named():
    def finds_less(request):
        empty = len(request.messages) > 1 and gap_of(request) == "privacy worry"
        return {"facts": []} if empty else researcher(request)

    result = run(script(researcher=finds_less))

    assert len(result.output["article"]["sections"]) == 3
    assert "part 4 of 'sections' was left out" in result.caveats[0]


def test_with_no_evidence_the_writer_is_never_asked(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/tides.md").write_text("Crabs shelter under rocks.")

    result = run(model := script(researcher=lambda _: {"facts": []}), docs="notes")

    assert "holds nothing to quote" in result.questions[0].text
    assert model.prompts("writer") == []


def test_once_configured_it_uses_the_web_and_a_database_and_publishes_after_approval(monkeypatch):
    posts = []

    async def site(request):
        if request.method == "POST":
            posts.append((request.headers["Authorization"], await request.json()))
            return web.json_response({"id": 7})
        text = "Meters show that standby power is 9% of a home's electricity. " + WORDS * 4
        return web.Response(text=f"<html><body><article><p>{text}</p></article>", content_type="text/html")

    def researches_widely(request):
        if gap_of(request) == "thermostat energy":
            found = {"facts": [{"quote": "standby power is 9%", "source": f"{url}/standby"}]}
            return found if request.messages[1:] else Call("web", {"url": f"{url}/standby"})
        if gap_of(request) == "privacy worry":
            if not request.messages[1:]:
                return Call("numbers", {"query": "SELECT finding FROM privacy"})
            source = re.match("source: (.*)", request.messages[-1].text)[1]
            return {"facts": [{"quote": "Cameras worry 3 in 10 guests.", "source": source}]}
        return researcher(request)

    post = {"title": "Plan before you plaster", "body": WORDS}
    model = script(researcher=researches_widely, operator=[Call("publish", post), plan("standby power")])
    monkeypatch.setenv("PUBLISH_TOKEN", "a-long-token")
    with serving(site) as url:
        folder = configured_copy(url)
        waiting = run(model, folder)
        assert (waiting.questions[0].proposal, posts) == (post, [])
        result = using(model, lambda runner: runner.answer(waiting.questions[0].id, "approve"))

    assert posts == [("Bearer a-long-token", post)]
    addresses = [source.address for source in result.sources]
    assert f"{url}/standby" in addresses
    assert any(address.startswith("numbers#") for address in addresses)


def configured_copy(url):
    """Follows the comment in agency.yaml."""
    assert cli("new", "mine", "--from", "content").returncode == 0

    def edit(name, change):
        path = Path("mine", name)
        path.write_text(change(path.read_text("utf-8")), "utf-8")

    edit("agency.yaml", lambda text: re.sub(r"(?m)^  # (?=\w+:|  )", "  ", text))
    edit("agency.yaml", lambda text: text.replace("https://example.com", url).replace("example.com", "127.0.0.1"))
    edit("roles/researcher.md", lambda text: text.replace("[library]", "[library, web, numbers]"))
    edit("roles/operator.md", lambda text: text.replace("[convert]", "[convert, publish]"))
    with closing(sqlite3.connect("mine/numbers.db")) as db:
        db.executescript("CREATE TABLE privacy AS SELECT 'Cameras worry 3 in 10 guests.' AS finding")
    return "mine"


def test_new_leaves_a_folder_with_files_alone(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/agency.yaml").write_text("mine")

    assert cli("new", "mine").returncode == 2
    assert (tmp_path / "mine/agency.yaml").read_text() == "mine"
