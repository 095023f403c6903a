"""`web.fetch` on pages, PDFs and plain text."""

import json

import pytest
from support import CORPORA, needs_corpora, records
from web_support import LISTED, call, content, pdf, redirect, site

from agency_agents import Call, Script

FETCH = {"use": "web.fetch"} | LISTED
STORY = "Dimmable lamps cut evening use by 30% in the trial. " + "The homes were all alike. " * 12
PAGE = f"""<html><head><title>Lamps</title>
<meta property="article:published_time" content="2024-03-05T10:00:00Z"></head>
<body><nav><a href="/">Home</a></nav><article><p>{STORY}</p></article>
<footer>Subscribe</footer><script>track()</script></body></html>"""


def fetch(team, reply):
    with site(reply) as server:
        return call(team, FETCH, {"url": server.url})


def test_a_page_gives_its_main_text_and_the_address_that_it_ended_at(team):
    page = fetch(team, lambda r: (content(PAGE) if r.path == "/b" else redirect("/b"))(r)).output
    assert page.pop("url").endswith("/b")
    assert page == {"title": "Lamps", "date": "2024-03-05", "text": STORY.strip()}


def test_a_short_page_keeps_its_sentences_whole(team):
    html = "<div>Ads</div><main><p>It costs $<b>12</b>.50.</p></main>More<footer>Help</footer>"
    assert fetch(team, content(html)).output["text"] == "It costs $12.50."


@pytest.mark.parametrize("whole", [False, True])
def test_raised_and_struck_figures_are_marked(team, whole):
    html = PAGE.replace("</p>", "It has 10<sup>6</sup> cells<s></s>, for <del class=old>$30</del> $20.</p>")
    with site(content(html)) as server:
        page = call(team, FETCH | {"whole": whole}, {"url": server.url}).output
    assert page["text"].endswith("It has 10^6 cells, for ~~$30~~ $20.")
    assert (page["title"], page["date"]) == ("Lamps", "2024-03-05")


@pytest.mark.parametrize(
    ("label", "encoding", "text"), [("GB2312", "gbk", "王喆的台灯"), ("ISO-8859-1", "cp1252", "“€5”")]
)
def test_a_charset_means_what_it_does_to_a_browser(team, label, encoding, text):
    assert fetch(team, content(f"<p>{text}</p>".encode(encoding), f"text/html; charset={label}")).output["text"] == text


def test_a_page_can_be_cited(team):
    flow = {"facts": {"role": "reader", "reads": ["input.request"]}}
    agency = team(
        json.dumps({"input": {"request": "string"}, "tools": {"fetch": FETCH}, "flow": flow}),
        reader="---\ntools: [fetch]\noutput: {quote: quote, source: source}\n---\nRead.",
    )
    with site(content(PAGE)) as server:
        url = f"{server.url}/lamps"
        model = Script(reader=[Call("fetch", {"url": url}), {"quote": "by 30%", "source": url}])
        result = agency.run(f"Read {url}", model)
    assert result.output["quote"] == "Dimmable lamps cut evening use by 30% in the trial."
    assert [(s.address, s.title, s.date) for s in result.sources] == [(url, "Lamps", "2024-03-05")]


@pytest.mark.parametrize(
    ("head", "encoding", "media_type"),
    [
        ("", "utf-8", "text/html"),
        ("", "utf-16", "text/html"),
        ("", "gbk", "text/html; charset=GBK"),
        ('<meta charset="gbk">', "gbk", "text/html"),
        ('<meta charset="gbk">', "gbk", "text/html; charset=utf-8"),
        ("", "utf-8", "text/html; charset=nonsense"),
        ("", "utf-8", "application/octet-stream"),
    ],
)
def test_a_short_page_in_each_encoding(team, head, encoding, media_type):
    html = f"<html><head>{head}</head><body><p>台灯的价格</p></body></html>"
    assert fetch(team, content(html.encode(encoding), media_type)).output["text"] == "台灯的价格"


def test_a_pdf_is_known_by_its_content(team):
    data = pdf(["Lamps dim.", "Locks lock."], ["The end."], title="Trial")
    page = fetch(team, content(data, "application/octet-stream")).output
    assert (page["title"], page["date"]) == ("Trial", "2024-03-05")
    assert page["text"] == "Lamps dim.\nLocks lock.\n\nThe end."


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (content(b"\x89PNG", "image/png"), "is image/png"),
        (content(b"%PDF-1.4 and no more", "application/pdf"), "damaged"),
        (content(pdf([]), "application/pdf"), "OCR"),
        (content("<html><body><script>draw()</script></body></html>"), "JavaScript"),
    ],
)
def test_what_has_no_text_is_an_error(team, reply, said):
    assert said in fetch(team, reply).reason


def _squeezed(text):
    return "".join(text.split())


def _overlap(found, expected):
    """F1 over runs of eight characters."""
    a, b = ({text[i : i + 8] for i in range(len(text) - 7)} for text in (found, expected))
    return 2 * len(a & b) / (len(a) + len(b))


@needs_corpora
def test_main_text_matches_nine_in_ten_labels(team):
    labels = []
    for record in records("pages/index.jsonl"):
        page = fetch(team, content((CORPORA / "pages" / record["file"]).read_bytes())).output
        text = _squeezed(page["text"])
        labels += [_squeezed(part) in text for part in record["must_contain"] or ()]
        labels += [_squeezed(part) not in text for part in record["must_not_contain"] or ()]
        if record["expected_text"]:
            labels.append(_overlap(text, _squeezed(record["expected_text"])) >= 0.9)
    print(f"{sum(labels)} of {len(labels)} labels match")
    assert sum(labels) >= 0.9 * len(labels) > 0
