import json
from contextlib import closing

import pytest
from aiohttp import web
from support import cli, serving

from agency_agents import Script
from agency_agents.definition.load import BUNDLED
from agency_agents.errors import UsageError
from agency_agents.services import feedback
from agency_agents.store.store import Store
from agency_agents.views.marks import marks
from agency_agents.views.scores import wilson

FLOW = """
input: {ticket: string}
models:
  default: {use: "vllm:good", base_url: "URL/v1", price: {input: 1, output: 1}}
  weak: {use: "vllm:weak", base_url: "URL/v1", price: {input: 1, output: 1}}
flow:
  label: {role: sorter, reads: [input.ticket], remember: last}
  reply: {role: writer, reads: [label]}
  sent: {tool: send, with: {text: "{{ reply.text }}"}}
  refund: {when: "label.team == 'billing'", ask: How much?}
output: {label: label, reply: reply}
"""
TOOLS = """
from pathlib import Path

@tool
def send(text: str) -> None:
    Path("sent").write_text(text)

def is_short(output):
    return len(output["reply"]["text"]) < 50
"""


async def answers(request):
    body = await request.json()
    prompt = json.dumps(body["messages"])
    if "criteria" in prompt:
        said = {"reason": "it is in English", "verdict": "fail" if "French" in prompt else "pass"}
    elif "Sort." in prompt:
        said = {"team": "billing" if "invoice" in prompt and body["model"] == "good" else "tech"}
    else:
        said = {"text": "Thanks."}
    choice = {"message": {"content": json.dumps(said)}, "finish_reason": "stop"}
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 90, "completion_tokens": 10}})


@pytest.fixture
def desk(team):
    with serving(answers) as url:
        sorter = "---\noutput: {team: {enum: [billing, tech]}}\n---\nSort."
        yield team(FLOW.replace("URL", url), tools=TOOLS, sorter=sorter, writer="Write.")


def test_two_models_are_compared_and_nothing_real_happens(desk, tmp_path):
    checks = "checks: [{assert: output.label.team == 'billing'}, {called: send}, {call: is_short}]"
    desk.write(
        "evals/invoice.yaml", f"input: my invoice\nanswers: {{refund: {{choice: answer, value: '5'}}}}\n{checks}"
    )
    desk.write("evals/crash.yaml", "input: it crashes\nchecks: [{step: reply, keeps: [thanks]}]\njudge: It is polite.")
    done = cli("eval", desk.folder, "--model", "default", "--model", "weak", "--repeat", "2", "--json")
    good, weak = done.json["results"]
    assert (good["pass_rate"], good["runs"], good["cost_usd"], good["judge_cost_usd"]) == (1, 4, 0.0008, 0.0002)
    assert (weak["pass_rate"], weak["interval"], weak["failed_by_role"]) == (0.5, [0.0945, 0.9055], {"sorter": 2})
    assert done.returncode == 1 and "below the threshold" in done.stderr
    assert not (tmp_path / "sent").exists() and not (tmp_path / "store").exists()
    done = cli("eval", desk.folder, "--model", "default", "--model", "weak", "--threshold", "0.5")
    assert done.returncode == 0
    assert ["invoice", "pass", "FAIL"] in map(str.split, done.stdout.splitlines())
    assert "evals/invoice.yaml:3: this must hold" in done.stdout


def test_a_question_or_a_judge_fails_a_case_and_the_users_store_is_untouched(desk, tmp_path):
    desk.run("it crashes", shadow=True)
    before = cli("inbox", "--json").json
    desk.write("evals/asks.yaml", "input: my invoice")
    desk.write("evals/french.yaml", "input: it crashes\njudge: {role: writer, criteria: It is in French.}")
    desk.write("evals/waits.yaml", "input: my invoice\nstatus: waiting")
    asks, french, waits = cli("eval", desk.folder, "--keep", "kept", "--json").json["results"][0]["trials"]
    assert asks["faults"] == ["it is waiting, not succeeded: How much?"] and not waits["faults"]
    assert french["faults"] == ["the judge failed it: it is in English"]
    assert cli("inbox", "--json").json == before and (tmp_path / "kept" / "agency.db").exists()


def test_a_call_that_would_really_be_made_is_not_approved_for_a_person(team, tmp_path):
    tools = '@tool(effect="read", approval="person")\ndef salary() -> int:\n    return open("read", "w").close() or 5'
    made = team("flow: {pay: {tool: salary}}", tools=tools)
    made.write("evals/pay.yaml", "checks: [{assert: output == 5}]")
    assert "it is waiting" in cli("eval", made.folder).stdout and not (tmp_path / "read").exists()
    made.write("evals/pay.yaml", "checks: [{assert: output == 5}]\nanswers: {pay: approve}")
    assert cli("eval", made.folder).returncode == 0 and (tmp_path / "read").exists()


def test_a_case_may_ask_for_twins(desk):
    desk.write("evals/a.yaml", "twin: true\ninput: x\nanswers: {refund: skip}\njudge: It is in French.")
    done = cli("eval", desk.folder, "--keep", "kept", "--json")
    assert done.returncode == 0 and "ask for twins" in done.stderr
    with closing(Store("kept")) as store:
        assert [store.state(run).start.twin for run in store.runs(9)] == [0]
    assert all("twin: true" in case.read_text("utf-8") for case in (BUNDLED / "monitor/evals").iterdir())


def test_every_mistake_in_the_cases_is_reported_before_anything_runs(desk):
    assert "no .yaml file" in cli("eval", desk.folder).stderr
    desk.write("evals/a.yaml", "input: {tiket: x}\nchecks:\n  - {step: lable, call: nope}\n  - assert: outpt.a\n  - {}")
    desk.write("evals/b.yaml", "input: x\ncheks: []\njudge: {criteria: x, role: boss}\nanswers: {aproval: approve}")
    done = cli("eval", desk.folder, "--json")
    assert done.returncode == 2
    assert sorted((p["file"][6], p["line"], p["code"]) for p in done.json["problems"]) == [
        ("a", 1, "bad-input"), ("a", 3, "unknown-function"), ("a", 3, "unknown-step"), ("a", 4, "unknown-path"),
        ("a", 5, "empty-check"), ("b", 2, "unknown-key"), ("b", 3, "unknown-role"), ("b", 4, "unknown-step"),
    ]  # fmt: skip


def test_a_correction_becomes_a_case_that_fails_until_the_agency_is_mended(desk, tmp_path):
    run = cli("run", desk.folder, "my invoice 发票", "--model", "weak", "--json").json
    run = cli("answer", run["questions"][0]["id"], "reject", "--json").json
    (tmp_path / "right.json").write_text(json.dumps(run["output"] | {"label": {"team": "billing"}}))
    done = cli("feedback", run["run"], "bad", "--note", "Wrong team.", "--corrected", "right.json", "--case")
    assert "- label.team: tech\n+ label.team: billing" in done.stdout
    case = desk.folder / "evals" / f"{run['run']}.yaml"
    assert "发票" in case.read_text("utf-8") and "judge" not in case.read_text("utf-8")
    case.write_text(edited := case.read_text("utf-8") + "# edited", "utf-8")
    assert cli("feedback", run["run"], "--case").returncode == 2 and case.read_text("utf-8") == edited
    (tmp_path / "deep.json").write_text("[" * 400 + "]" * 400)
    assert "nested over" in cli("feedback", run["run"], "bad", "--corrected", "deep.json").stderr
    desk.write("agency.yaml", (desk.folder / "agency.yaml").read_text().replace("ask: How much?", "value: 1"))
    weak, good = cli("eval", desk.folder, "--model", "weak", "--model", "default", "--json").json["results"]
    assert (weak["passed"], good["passed"]) == (0, 1)


def test_feedback_is_in_the_runs_own_journal_and_changes_nothing_else(team, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "a-long-secret-value")
    made = team("flow: {draft: {role: writer}}", writer="Write.")
    result = made.run(model=Script(writer=[{"text": "Bees hum. They sting."}]))

    async def give(runner):
        with pytest.raises(UsageError, match="needs a note"):
            feedback.as_case(feedback.mark(runner, result.run, "bad", by="Mei"))
        feedback.mark(runner, result.run, "bad", note="a-long-secret-value", corrected="Bees hum. They dance.", by="Jo")
        return runner.store.state(result.run), runner.result(result.run)

    state, after = made.using(give)
    first, second = marks(state)
    assert (first["by"], second["by"], second["note"]) == ("Mei", "Jo", "[secret]") and second["at"] > result.started
    assert second["diff"][-2:] == ["- They sting.", "+ They dance."] and after == result
    assert feedback.as_case(state)["judge"]["reference"] == "Bees hum. They dance."
    assert cli("replay", result.run).returncode == 0
    assert (
        cli("audit", "export", result.run, "--out", "a.zip").returncode
        == cli("audit", "verify", "a.zip").returncode
        == 0
    )


def test_the_interval_is_wilsons():
    assert (wilson(0.8, 10), wilson(0, 5), wilson(1, 5)) == ((0.4902, 0.9433), (0, 0.4345), (0.5655, 1))


@pytest.mark.parametrize("name", sorted(path.parent.name for path in BUNDLED.glob("*/agency.yaml")))
def test_each_bundled_agency_ships_cases_that_pass_on_twins(name):
    done = cli("eval", name, "--twin", "--json")
    assert done.returncode == 0 and done.json["results"][0]["cases"] >= 2
