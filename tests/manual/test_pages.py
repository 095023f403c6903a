"""The pages hang together, and say what the code does."""

import re
import runpy
from pathlib import Path

import pytest
from pages import PAGES, ROOT, blocks

from agency_agents import Agency, Call, Script


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("docs/reference/*.md")], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], file


def test_the_index_has_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)\)", (ROOT / "docs/README.md").read_text("utf-8")))
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages - linked == {"README.md"}


def test_the_references_are_what_the_code_gives():
    written = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    stale = [name for name, text in written.items() if (ROOT / "docs/reference" / name).read_text("utf-8") != text]
    assert stale == [], "run: .venv/bin/python docs/generate.py"


def test_the_reference_has_every_code_that_the_tests_expect():
    """The generator finds codes by the calls that report them, so a new way of reporting could escape it."""
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/*.py"))
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("src/**/*.py") if "bundled" not in path.parts)
    expected = set(
        re.findall(r'"([a-z]+(?:-[a-z]+)+)"', " ".join(re.findall(r'.*(?:\.code\b|reason_code|"code").*', tests)))
    )
    listed = set(re.findall(r"(?m)^\| `([a-z-]+)`", (ROOT / "docs/reference/errors.md").read_text("utf-8")))
    assert {"unknown-field", "needs-code"} <= listed
    assert expected
    assert {code for code in expected - listed if f'"{code}"' in source} == set()


def saved(page):
    for block in blocks(ROOT / page):
        block.save()


def test_the_team_in_the_readme_waits_for_its_review():
    saved("README.md")
    Path("desk/knowledge").mkdir()
    Path("desk/knowledge/refunds.md").write_text("Refunds take 14 days.")
    findings = {"findings": [{"quote": "Refunds take 14 days.", "claim": "Allow 14 days."}]}
    desk = Agency.load("desk", model=Script(analyst=[Call("library", {"query": "refund"}), findings]))

    waiting = desk.run("What is our refund policy?")

    assert desk.answer(waiting.questions[0], "accept").output == findings


def test_the_chinese_team_sends_back_a_wrong_figure_and_an_invented_quote_before_the_review():
    saved("README.zh.md")
    right = {"依据": "灯具签收后七天内可以退货。", "回答": "可以的，签收后七天内都能退。"}
    wrong = [right | {"回答": "可以的，十五天内都能退。"}, right | {"依据": "所有商品都可以退货。"}]
    model = Script(
        客服=[Call("手册", {"query": "灯具退货"}), *wrong, right], 主管=[{"verdict": "pass", "score": 9, "changes": []}]
    )

    result = Agency.load("售后", model=model).run("灯具可以退货吗？")

    assert (result.output, model.unused()) == (right, {})
