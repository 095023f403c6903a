"""The deliverable as HTML and as Markdown, whatever its text holds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html
from markdown_it import MarkdownIt

from agency_agents.core.sources import Source
from agency_agents.definition.schemas import EVIDENCE
from agency_agents.views.document import Document
from agency_agents.views.page import fragment, page

SAID = "Lamps dim at dusk."
SOURCE = Source("1", "https://lamps.test/a?b=1&c=2", SAID, "Lamps <b>", at=86400)
CITING = {"properties": {"quote": {EVIDENCE: "quote"}}}
PIECES = [
    "<script>x</script>", "<img src=x onerror=x>", "![i](https://a.test/i.png)", "[a](javascript:x)", "[a](<data:x>)",
    "<javascript:x>", "[1]: https://a.test", "[a](https://a.test \"", "\")", "```", "````", "~~~", "`", "\n", "\n\n",
    "\r", " ", "    ", "- ", "> ", "|", "\\", "!", "[", "]", "(", "\ufdd09\ufdd1", "&#xfdd0;9&#xfdd1;", "a",
    "`<img src=x>`",
]  # fmt: skip
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def test_a_citation_leads_to_its_quote_and_the_quote_to_its_page():
    tree = html.fromstring(page(Document({"title": "Light", "text": "They dim.", "quote": "dim"}, CITING, [SOURCE])))
    note = tree.get_element_by_id(tree.find_class("cite")[0].get("href")[1:])
    assert (tree.findtext(".//title"), note.findtext("blockquote")) == ("Light", SAID)
    assert note.find("a").get("href") == f"{SOURCE.address}#:~:text=Lamps%20dim%20at%20dusk."
    assert "Lamps <b>, retrieved 1970-01-02" in note.text_content()
    assert not tree.xpath("//script | //link | //*[@src]")


def test_the_rows_of_a_table_cite():
    rows = [{"lamp": name, "dims": "yes", "quote": SAID} for name in "AB"]
    made = Document(rows, {"items": CITING}, [SOURCE])
    assert "| Lamp | Dims |\n| --- | --- |\n| A | yes [1] |\n| B | yes [1] |" in made.markdown()
    assert html.fromstring(fragment(made, "r1-")).xpath("//td/a/@href") == ["#r1-source-1"] * 2


@pytest.mark.parametrize(
    ("text", "heading"),
    [
        ("The lamp 台灯 is one of the best.", "Sources"),
        ("Jasper 和 Notion AI 的台灯会在黄昏变暗。", "来源"),
        ("照明器具は夕方に暗くなります。", "出典"),
        ("Las lámparas se atenúan con el anochecer.", "Fuentes"),
    ],
)
def test_the_sources_are_headed_in_the_language_of_the_text(text, heading):
    assert f"\n# {heading}\n" in Document({"text": text, "quote": SAID}, CITING, [SOURCE]).markdown()


def test_code_keeps_its_angle_brackets():
    made = Document({"example": "```html\n<b>x</b>\n```"}, {}, [])
    assert made.markdown() == "**Example:**\n\n```html\n<b>x</b>\n```\n"
    assert html.fromstring(fragment(made)).findtext(".//code") == "<b>x</b>\n"
    line = "用`List<T>`或 `a[0](x)`, not <b>."
    assert Document(line, {}, []).markdown() == line.replace("<b>", "&lt;b>") + "\n"


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(TEXTS, TEXTS, TEXTS)
def test_no_text_runs_loads_or_forges_anything(one, two, three):
    value = {
        "title": one,
        "note": two,
        "text": three,
        "quote": SAID,
        "rows": [{"a": one, "b": two}],
        "body": [one, two],
    }
    made = Document(value, CITING, [Source("1", one or "a.md", f"{SAID} {two}", three)])
    viewer = MarkdownIt("js-default", {"html": True})
    viewer.validateLink = lambda url: True

    for shown in (fragment(made), viewer.render(made.markdown())):
        tree = html.fromstring(f"<div>{shown}</div>")
        assert not tree.xpath("//script | //img | //*[@onerror]")
        assert all(href.startswith(("https://a.test", "#source-1")) for href in tree.xpath("//a/@href"))
        assert not tree.xpath("//a[text() = '1']")
