"""`knowledge.search` over Markdown and text."""

import os

import pytest
from support import cli, needs_corpora, records

SEARCH = """
input: {queries: [string]}
tools:
  library: {use: knowledge.search, limit: 5}
flow:
  hits: {tool: library, each: input.queries, with: {query: "{{ item }}"}, on_failure: fail}
"""


@pytest.fixture
def library(team):
    agency = team(SEARCH)
    agency.write("knowledge/refunds.md", "# Refunds\n\nWe refunded every order within 14 days.")
    agency.write("knowledge/政策/退款.txt", "退款在七天内到账。门锁没有风险。")
    return agency


def sources(agency, *queries):
    return [[hit["source"] for hit in hits] for hits in agency.run({"queries": queries}).output]


def test_a_hit_has_its_text_and_its_file(library):
    hit = {"source": "refunds.md", "title": "Refunds", "text": "We refunded every order within 14 days."}
    assert library.run({"queries": ["How do refunds work?"]}).output == [[hit]]


def test_a_cutoff_leaves_out_weak_hits(team):
    agency = team(SEARCH.replace("limit: 5", "cutoff: 0.6"))
    for n, text in enumerate(["Lamps dim at dusk.", "Locks click at dusk.", "Taps drip.", "Fans hum.", "Bells ring."]):
        agency.write(f"knowledge/{n}.md", text)
    assert sources(agency, "dusk", "lamps at dusk") == [["0.md", "1.md"], ["0.md"]]


def test_short_chinese_words_are_found(library):
    assert sources(library, "退款", "风险", "门", "账", "空调") == [["政策/退款.txt"]] * 4 + [[]]


def test_a_query_is_only_words(library):
    found = sources(library, '"order', "order AND (", "text: NEAR(order*", "?!")
    assert found == [["refunds.md"]] * 3 + [[]]


def test_the_index_follows_the_folder(library):
    assert sources(library, "order") == [["refunds.md"]]
    library.write("knowledge/new.md", "An order ships today.")
    (library.folder / "knowledge/refunds.md").unlink()
    assert sources(library, "order") == [["new.md"]]


def test_hidden_files_and_links_out_of_the_folder_are_not_searched(library):
    library.write("private.md", "The secret order.")
    library.write("knowledge/.draft.md", "The hidden order.")
    (library.folder / "knowledge/link.md").symlink_to(library.folder / "private.md")
    assert sources(library, "order") == [["refunds.md"]]


def test_a_chinese_file_name_survives_a_locale_that_is_not_utf8(library):
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = cli("run", library.folder, r'["\u9000\u6b3e"]', "--json", env=env)
    assert done.json["output"][0][0]["source"] == "政策/退款.txt"


@needs_corpora
def test_chinese_questions_find_their_paragraph(team):
    agency, paragraphs = team(SEARCH), records("qa/cmrc2018.jsonl")
    for paragraph in paragraphs:
        agency.write(f"knowledge/{paragraph['id']}.txt", paragraph["context"])
    asked = [(qa["question"], f"{p['id']}.txt") for p in paragraphs for qa in p["qas"]]

    found = sources(agency, *(question for question, _ in asked))

    assert sum(right in hits for (_, right), hits in zip(asked, found, strict=True)) >= 0.95 * len(asked)
