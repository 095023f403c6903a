"""`knowledge.search` over PDF, DOCX, HTML and CSV."""

import csv
import io
import sys
from concurrent.futures import ThreadPoolExecutor

import docx
import pytest
from docx.oxml import OxmlElement
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from web_support import agency_with, pdf

from agency_agents import AgencyError
from agency_agents.tools import formats


def search(team, query, files):
    agency = agency_with(team, {"use": "knowledge.search"}, {"query": query})
    (folder := agency.folder / "knowledge").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return agency.run()


def found(team, query, files):
    return [(hit["title"], hit["text"]) for hit in search(team, query, files).output]


def test_a_pdf_passage_names_its_page(team):
    files = {"trial.PDF": pdf(["Lamps dim."], ["# of locks: 12", "They last."])}
    assert found(team, "locks", files) == [("p. 2", "# of locks: 12\nThey last.")]


def test_many_pdfs_can_be_read_at_once():
    with ThreadPoolExecutor(8) as pool:
        pages = pool.map(lambda n: formats.pdf(pdf([f"Page {n}"]))[0], range(40))
    assert list(pages) == [[f"Page {n}"] for n in range(40)]


def test_a_docx_with_headings_tables_and_tracked_changes(team):
    document = docx.Document()
    document.add_heading("门锁", 1)
    paragraph = document.add_paragraph("电池可用")
    for change, text in (("w:moveFrom", "六"), ("w:ins", "九")):
        run = paragraph.add_run(text).element
        run.addprevious(mark := OxmlElement(change))
        mark.append(run)
    paragraph.add_run("个月。")
    table = document.add_table(2, 3)
    for n, text in enumerate(["型号", "备注", "价格", "L1", "", "99"]):
        table.cell(n // 3, n % 3).text = text
    document.save(data := io.BytesIO())
    assert found(team, "电池", {"a.docx": data.getvalue()}) == [
        ("门锁", "电池可用九个月。\n| 型号 | 备注 | 价格\n| L1 |  | 99")
    ]


def test_html_keeps_its_text_and_drops_its_menus(team):
    html = """<html><head><meta charset="gbk"><style>p {}</style></head><body><nav>门锁 首页</nav>
    <h2><a href="#a">门锁</a></h2><p>不<b>支持</b>
    蓝牙。<!-- old --></p>
    <table><tr><th>型号<th>价格<tr><td><p>L1</p><td>99</table></body></html>"""
    assert found(team, "门锁", {"a.html": html.encode("gbk")}) == [("门锁", "不支持 蓝牙。\n| 型号 | 价格\n| L1 | 99")]


@pytest.mark.parametrize(
    "text",
    [
        'name,price,note\nlamp,"3,50",dims\n',
        "\ufeffname;price;note\r\nlamp;3,50;dims\r\n",
        "sep=;\nname;price;note\nlamp;3,50;dims\n",
        "Prices, 2024\t\t\n\nname\tprice\tnote\n\t\t\nlamp\t3,50\tdims",
    ],
)
def test_a_csv_row_carries_its_column_names(team, text):
    ((_, passage),) = found(team, "lamp", {"prices.csv": text})
    assert passage.endswith("\n\nname: lamp; price: 3,50; note: dims")


_CELL = st.text('a灯1,;\t|"\n ', min_size=1).filter(str.strip)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.sampled_from(",;\t"), st.lists(st.tuples(_CELL, _CELL), min_size=1, max_size=6))
def test_any_csv_keeps_each_value_under_its_name(delimiter, rows):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows([("x", "y"), *rows])
    expected = [f"x: {' '.join(a.split())}; y: {' '.join(b.split())}" for a, b in rows]
    assert formats.csv_text(file.getvalue()).split("\n\n")[1:] == expected


def test_html_after_the_closing_tag_is_kept(team):
    assert found(team, "lamps", {"a.htm": "<html><body></body></html><p>Lamps"}) == [("a", "Lamps")]


def test_front_matter_is_not_searched(team):
    assert found(team, "lamps", {"a.md": "--- \ntag: lamps\n--- \nLamps dim."}) == [("a", "Lamps dim.")]


def test_text_between_two_rules_is_no_front_matter(team):
    assert "Lamps dim." in found(team, "lamps", {"a.md": "---\nLamps dim.\n\n---\nLocks click."})[0][1]


@pytest.mark.parametrize(
    ("query", "hit"), [("pro", ("Pro: $20 a month", "Ten seats.")), ("555", ("a", "Call 555-0100"))]
)
def test_a_heading_with_no_text_under_it_is_found(team, query, hit):
    assert found(team, query, {"a.md": "## Pro\n## $20 a month\nTen seats.\n## Call 555-0100\n"}) == [hit]


@pytest.mark.parametrize("words", ["and so on ", "等等"])
def test_text_that_never_ends_a_sentence_still_gives_short_passages(team, words):
    ((_, text),) = found(team, "zebra", {"a.txt": f"{words * 3000} zebra {words * 3000}"})
    assert "zebra" in text and len(text.encode()) <= 2000


def test_a_comment_in_a_code_block_is_no_heading(team):
    text = "```sh\n# reset the lock\nlockctl reset\n```"
    ((title, passage),) = found(team, "lockctl", {"a.md": f"# Locks\n{text}\n"})
    assert title == "Locks" and "# reset the lock" in passage


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.pdf", b"not a PDF", "damaged"),
        ("a.pdf", pdf([]), "OCR"),
        ("a.docx", b"not a DOCX", "damaged"),
        ("a.csv", "型号,价格\n".encode("gbk"), "CSV UTF-8"),
        ("a.csv", 'a,b\n1,"open\n2,3\n', "check its quotes"),
        ("a.html", "<font>a" * 3000, "nested"),
    ],
    ids=["pdf", "scan", "docx", "gbk", "quote", "deep"],
)
def test_a_file_that_cannot_be_read_is_named(team, name, data, said):
    reason = search(team, "lamps", {"good.md": "Lamps dim.", name: data}).reason
    assert name in reason and said in reason


def test_a_pdf_without_the_extra_is_not_skipped(team, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    try:
        said = search(team, "lamps", {"good.md": "Lamps dim.", "a.pdf": pdf(["Lamps."])}).reason
    except AgencyError as error:  # found by the check before the run
        said = str(error)
    assert "a.pdf needs the 'documents' extra" in said
