"""A secret in what people and other programs hand to a run."""

import json
from pathlib import Path

import pytest
from support import cli, stored_bytes

from agency_agents import AgencyError, Script

KEY = "sk-live-0123456789abcdef"


@pytest.fixture
def agency(team, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    flow = "input: {log: string}\nflow: {why: {role: clerk, reads: [input.log], review: person}}"
    return team(flow, clerk="Explain.")


def test_a_person_is_told_to_take_it_out(agency):
    with pytest.raises(AgencyError, match="the input holds the value of SHOP_TOKEN"):
        agency.run(f"401 with {KEY}", Script())
    waiting = agency.run("401", model := Script(clerk=["It has expired."]))
    with pytest.raises(AgencyError, match="the answer holds"):
        agency.answer(waiting, "revise", f"Try {KEY}")
    with pytest.raises(AgencyError, match="the note holds"):
        agency.using(lambda runner: runner.note(waiting.run, "why", KEY))
    assert agency.answer(waiting, "accept", model=model).status == "succeeded"
    assert KEY.encode() not in stored_bytes()


def test_a_batch_names_the_line_before_any_row_runs(agency):
    Path("rows.jsonl").write_text("".join(json.dumps({"log": text}) + "\n" for text in ("401", KEY)))
    done = cli("run", agency.folder, "--twin", "--input-file=rows.jsonl", "--concurrency=1")
    assert (done.returncode, "line 2 holds the value of SHOP_TOKEN" in done.stderr) == (2, True)
    assert cli("runs", "--json").json == []


def test_it_is_hidden_in_outside_text(agency):
    agency.run(f"401 with {KEY}", model := Script(clerk=["It has expired."]), outside=True)
    assert "401 with [secret]" in model.prompts("clerk")[0]
    assert KEY.encode() not in stored_bytes()


def test_a_later_process_knows_the_keys_of_tools_that_it_has_yet_to_call(team, monkeypatch):
    monkeypatch.setenv("SHOP_LOGIN", KEY)
    agency = team(
        """
        tools: {shop: {use: http, url: "https://example.com/", effect: read, auth: SHOP_LOGIN}}
        flow:
          go: {ask: Now}
          shown: {tool: settings, after: [go]}
          bought: {tool: shop, when: not shown}
        output: shown
        """,
        tools="import os\n@tool(effect='read')\ndef settings() -> str: return os.environ['SHOP_LOGIN']",
    )
    waiting = agency.run()
    with pytest.raises(AgencyError, match="the answer holds the value of SHOP_LOGIN"):
        agency.answer(waiting, "answer", KEY)
    assert agency.answer(waiting, "answer", "yes").output == "[secret]"
