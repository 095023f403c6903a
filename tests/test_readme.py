"""The README's own example."""

import re
from pathlib import Path

from agency_agents import Call, Script

ROOT = Path(__file__).parent.parent


def test_the_example_team_runs_as_printed(team):
    blocks = dict(re.findall(r"```(yaml|markdown)\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL))
    desk = team(blocks["yaml"], analyst=blocks["markdown"])
    desk.write("knowledge/refunds.md", "Refunds take 14 days.")
    findings = {"findings": [{"quote": "Refunds take 14 days.", "claim": "Allow 14 days."}]}
    model = Script(analyst=[Call("library", {"query": "refund"}), findings])

    waiting = desk.run("What is our refund policy?", model)

    assert desk.answer(waiting, "accept", model=model).output == findings


def test_every_link_between_the_pages_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text("utf-8"))
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in ("", *anchors), (page.name, file, anchor)
