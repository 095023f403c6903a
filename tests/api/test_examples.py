"""Everything in examples/, and the code in docs/python.md."""

import asyncio
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from agency_agents import Agency, Script

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
FIVE_LINES, DESK, PLUGIN = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("ticket", "team", "page"), [("I was charged twice.", "billing", "billing"), ("My password!", "tech", "signing-in")]
)
def test_a_ticket_is_routed_and_its_reply_quotes_the_help_pages(ticket, team, page):
    output = Agency.load(EXAMPLES / "support").run(ticket, twin=True).output
    assert output["team"] == team
    assert output["reply"]["quote"] in (EXAMPLES / "support/help" / f"{page}.md").read_text("utf-8")


def test_a_ticket_for_neither_team_gets_no_reply():
    result = Agency.load(EXAMPLES / "support").run("Hello", twin=True)
    assert (result.output["reply"], result.reason_code) == (None, "skipped")


def test_three_referees_quote_the_paper():
    output = Agency.load(EXAMPLES / "paper_review").run(twin=True).output
    paper = (EXAMPLES / "paper_review/paper/sample.md").read_text("utf-8")
    assert [all(point["quote"] in paper for point in report["points"]) for report in output["reports"]] == [True] * 3
    assert output["decision"]["verdict"] in ("accept", "revise", "reject")


def test_the_inspector_can_neither_invent_evidence_nor_pass_a_faulty_answer():
    example = runpy.run_path(str(EXAMPLES / "inspector.py"))
    right = {"evidence": "Goods can be returned within 30 days.", "faults": ["not in the context"], "verdict": "fail"}
    model = Script(inspector=[right | {"evidence": "Lamps are never taken back."}, right | {"verdict": "pass"}, right])

    result = example["agency"].using(model=model).run(example["SAMPLE"], outside=True)

    assert (result.output, model.unused()) == (example["Report"](**right), {})


def test_the_web_app_pays_once_staff_approve_even_after_a_restart(monkeypatch):
    import httpx2

    monkeypatch.setenv("STAFF_KEY", "key-of-the-staff")

    async def post(path, **request):
        example = runpy.run_path(str(EXAMPLES / "web_app.py"))
        inside, app = example["complain"].__globals__, example["app"]
        inside["agency"] = inside["agency"].using(model=Script(clerk=[{"reason": "Broken", "cents": 500}]))
        client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://app")
        async with app.router.lifespan_context(app), client:
            reply = await client.post(path, **request)
        return reply.status_code, reply.json(), list(example["PAID"].values())

    _, waiting, paid = asyncio.run(post("/complaints", json={"order": "A1", "text": "It came broken."}))
    assert (waiting["status"], paid) == ("waiting", [])
    approve = f"/questions/{waiting['questions'][0]['id']}/approve"
    assert asyncio.run(post(approve, headers={"staff-key": "wrong"}))[::2] == (403, [])
    _, done, paid = asyncio.run(post(approve, headers={"staff-key": "key-of-the-staff"}))
    assert (done["proposal"], paid) == ({"reason": "Broken", "cents": 500}, [("A1", 500)])


def test_the_five_lines_need_no_file_and_import_nothing_heavy():
    heavy = "{'pydantic', 'ruamel.yaml', 'aiohttp', 'rich', 'click', 'genai_prices'}"
    code = FIVE_LINES.replace('"autumn"', '"autumn", twin=True') + f"import sys; print({heavy} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert (done.stderr, len(FIVE_LINES.splitlines())) == ("", 5)
    assert re.fullmatch(r"\{'text': .*\}\nset\(\)\n", done.stdout)


def test_the_desk_in_the_manual_runs(capsys):
    exec(DESK.replace('1042?"', '1042?", twin=True'), names := {"__name__": "desk"})
    assert [effect.tool for effect in names["result"].effects] == ["send"]
    assert capsys.readouterr().out == names["result"].output.subject + "\n"


def test_a_package_adds_a_provider_and_a_kind_of_tool(tmp_path, team, monkeypatch):
    from support import cli

    (info := tmp_path / "site/acme_agency-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme-agency\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[agency_agents.providers]\nacme = acme_agency:AcmeModel\nopenai = acme_agency:Gone\n"
        "[agency_agents.tools]\nacme.greet = acme_agency:Greet\nacme.gone = acme_agency:Gone\nown = acme_agency:Greet\n"
    )
    (info.parent / "acme_agency.py").write_text(PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(info.parent))
    files = """
        models: {default: "acme:large"}
        tools: {hello: {use: acme.greet, word: Hi}}
        flow: {a: {tool: hello, with: {name: Lin}}, b: {role: writer}, c: {tool: own}}
        output: {a: a, b: b.text, c: c}
    """
    desk = team(files, writer="Write.", tools="@tool(effect='read')\ndef own() -> str: return 'mine'")
    assert cli("run", desk.folder, "--json").json["output"] == {"a": "Hi, Lin", "b": "from large", "c": "mine"}

    desk.write("agency.yaml", files.replace("acme.greet", "acme.gone"))
    broken = cli("run", desk.folder)
    assert (broken.returncode, "acme_agency:Gone, which failed to load" in broken.stderr) == (2, True)
