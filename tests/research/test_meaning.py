"""Search by keywords and by meaning, and how an index is kept."""

import json
import time

import pytest
from aiohttp import web
from support import needs_corpora, records
from web_support import site

from agency_agents.tools import documents
from agency_agents.tools.index import Index

MODEL = "local:Xenova/all-MiniLM-L6-v2"
SEARCH = """
input: {queries: [string]}
tools:
  library: {use: knowledge.search, OPTIONS}
flow:
  hits: {tool: library, each: input.queries, with: {query: "{{ item }}"}, on_failure: fail}
"""


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    monkeypatch.delenv("AGENCY_EMBEDDINGS", raising=False)


def library(team, options="limit: 10"):
    agency = team(SEARCH.replace("OPTIONS", options))
    agency.write("knowledge/a.md", "The kitten naps on the sofa.")
    agency.write("knowledge/b.md", "Interest rates rose in March.")
    return agency


def sources(agency, *queries, **options):
    return [[hit["source"] for hit in hits] for hits in agency.run({"queries": queries}, **options).output]


def endpoint(request):
    async def reply():
        texts = json.loads(await request.read())["input"]
        rows = [[1, 0] if "kitten" in text or "cat" in text else [0, 2] for text in texts]
        return web.json_response({"data": [{"index": n, "embedding": row} for n, row in enumerate(rows)][::-1]})

    return reply()


@pytest.mark.real_model
def test_a_model_finds_a_passage_that_shares_no_word_with_the_query(team, monkeypatch):
    agency = library(team)
    assert sources(agency, "a sleeping cat") == [[]], "no model is used until one is asked for"
    monkeypatch.setenv("AGENCY_EMBEDDINGS", MODEL)
    assert sources(agency, "a sleeping cat", "March", "volcano") == [["a.md"], ["b.md"], []]


def test_an_endpoint_embeds_each_passage_once_and_twins_never_call_it(team, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-host")
    monkeypatch.setenv("EMBED_KEY", "the-right-key")
    with site(endpoint) as server:
        agency = library(team, f"embeddings: {{use: 'openai:e', base_url: '{server.url}/v1', api_key_env: EMBED_KEY}}")
        assert (sources(agency, "cat", twin=True), server.requests) == ([[]], [])
        assert sources(agency, "cat") == [["a.md"]]
        agency.write("knowledge/a.md", "Taxes fell.")
        assert sources(agency, "cat") == [[]]
    sent = [json.loads(request.body)["input"] for request in server.requests]
    assert sent[1:] == [["cat"], ["a\nTaxes fell."], ["cat"]]
    assert {(r.target, r.headers["Authorization"]) for r in server.requests} == {
        ("/v1/embeddings", "Bearer the-right-key")
    }


def test_a_wrong_model_or_reply_is_named(team):
    assert "names no embedding model" in library(team, "embeddings: bert").problems()[0].cause
    assert "in full" in library(team, "embeddings: {use: 'openai:e', base_url: localhost}").problems()[0].fix
    with site(lambda _: web.json_response({"data": []})) as server:
        result = library(team, f"embeddings: {{use: 'openai:e', base_url: '{server.url}'}}").run({"queries": ["cat"]})
    assert "one vector" in result.reason


def test_a_folder_is_walked_once_in_a_run_and_read_once_ever(team, monkeypatch):
    calls = []
    for name in ("within", "read"):
        real = getattr(documents, name)
        monkeypatch.setattr(documents, name, lambda path, real=real: calls.append(real.__name__) or real(path))
    agency = library(team, "path: \"{{ 'knowledge' }}\"")
    sources(agency, "kitten", "rates", "sofa")
    sources(agency, "kitten", "rates", "sofa")
    assert calls == ["within", "read", "read", "within"]


def test_one_unreadable_file_does_not_lose_the_work_on_the_others(team, monkeypatch):
    calls, real = [], documents.read
    monkeypatch.setattr("agency_agents.tools.index._SAVE_SECONDS", 0.02)
    monkeypatch.setattr(documents, "read", lambda path: calls.append(path.name) or time.sleep(0.03) or real(path))
    (bad := (agency := library(team)).folder / "knowledge/c.md").write_bytes(b"\xff")
    assert "c.md is not UTF-8" in agency.run({"queries": ["kitten"]}).reason
    bad.write_text("An otter swims.")
    assert sources(agency, "kitten", "otter") == [["a.md"], ["c.md"]]
    assert calls == ["a.md", "b.md", "c.md", "c.md"]


def test_a_run_finds_what_it_has_written(team):
    flow = """
    tools:
      library: {use: knowledge.search}
      save: {approval: none}
    flow:
      before: {tool: library, with: {query: otter}}
      saved: {tool: save, after: before}
      later: {tool: library, with: {query: otter}, after: saved}
    """
    tools = """
    import pathlib
    @tool(effect="write")
    def save() -> int:
        return pathlib.Path("team/knowledge/c.md").write_text("An otter swims.")
    """
    agency = team(flow, tools=tools)
    agency.write("knowledge/a.md", "The kitten naps.")
    assert [hit["source"] for hit in agency.run().output] == ["c.md"]


def test_a_large_index_still_finds_rare_words_and_rare_pairs_of_common_ones():
    texts = {f"{n:05}": ("lamp shade" if n % 2 else "door lock") for n in range(12_000)}
    texts |= {"pair": "lamp lock", "rare": "door zebra"}
    index = Index()
    index.update(texts, lambda name: [("", texts[name], "")])
    assert [index.search(query, 1)[0]["source"] for query in ("lamp lock", "zebra door")] == ["pair", "rare"]
    index.close()


@needs_corpora
def test_english_questions_find_both_their_paragraphs(team):
    agency, asked = team(SEARCH.replace("OPTIONS", "limit: 10")), records("qa/hotpotqa.jsonl")
    for n, (title, sentences) in enumerate({t: s for record in asked for t, s in record["context"]}.items()):
        agency.write(f"knowledge/{n}.md", f"# {title}\n\n{''.join(sentences)}")

    found = agency.run({"queries": [record["question"] for record in asked]}).output

    wanted = ({title for title, _ in record["supporting_facts"]} for record in asked)
    assert sum(w <= {hit["title"] for hit in hits} for w, hits in zip(wanted, found, strict=True)) >= 0.85 * len(asked)
