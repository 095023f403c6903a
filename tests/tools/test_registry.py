import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import cli
from tools_support import output

from agency_agents.cli import main

SAY = "{use: command, command: [echo, WORD, '{{ text }}'], effect: read}"


def tools(*arguments):
    """In this process, which is quicker than `cli`."""
    done = CliRunner().invoke(main, ["tools", *arguments], catch_exceptions=False)
    done.json = json.loads(done.stdout) if "--json" in arguments else None
    return done


def test_a_tool_is_added_listed_shown_and_removed(tmp_path):
    assert tools("list", "--json").json == []
    assert not (tmp_path / "store").exists()
    (tmp_path / "docs.yaml").write_text("use: files.read\nfolder: .\ndescription: 文档\n", "utf-8")
    assert tools("add", "docs", "--file", "docs.yaml", "--json").json["replaced"] is False
    assert tools("list").stdout.splitlines()[1].split() == ["docs", "files.read", "文档"]
    shown = tools("show", "docs", "--json").json
    assert (shown["definition"]["folder"], shown["tools"][0]["effect"]) == (".", "read")
    assert "docs (read): 文档" in tools("show", "docs").stdout
    assert "change it to 'docs'" in tools("remove", "doc").stderr
    assert "change it to 'docs'" in tools("show", "docs.x").stderr
    assert tools("remove", "docs", "--json").json["name"] == "docs"
    assert tools("show", "docs", "--json").json["error"]["code"] == "unknown-tool"


@pytest.mark.parametrize(
    ("name", "definition", "told"),
    [
        ("say", "use: files.read\nfolder: .\ntimout: 3", "DEFINITION:3: there is no key 'timout'"),
        ("say", "{use: comand}", "change it to 'command'"),
        ("say", "{use: command", "not valid YAML"),
        ("say", "[a, b]", "expected text"),
        ("say", "{use: command, command: [ls], input_schema: {type: nothing}}", "no type"),
        ("say", "{use: command, command: [ls], fallback: other}", "there is no tool 'other'"),
        ("say", "{use: files.read, folder: ., pinned: {pth: a}}", "change it to 'path'"),
        ("a.b", SAY, "cannot be named"),
    ],
)
def test_a_mistake_is_refused_and_the_stored_tool_stays(name, definition, told):
    before = tools("add", "say", SAY, "--json").json["definition"]
    refused = tools("add", name, definition)
    assert (refused.exit_code, told in refused.stderr) == (2, True), refused.stderr
    assert tools("show", "say", "--json").json["definition"] == before
    assert len(tools("list", "--json").json) == 1


def test_a_missing_setting_is_a_warning_until_the_tool_is_called():
    added = tools("add", "db", "{use: sql.query, url_env: NOT_SET_ANYWHERE}", "--json")
    assert (added.exit_code, added.json["problems"][0]["warning"]) == (0, True)
    assert tools("call", "db", "query=SELECT 1").exit_code == 2


def test_any_agency_can_name_it_and_the_next_run_sees_an_edit(team):
    agency = team("flow: {said: {tool: say, with: {text: there}}}")
    cli("tools", "add", "say", SAY.replace("WORD", "hello"))

    async def work(runner):
        first = await runner.run(agency.folder)
        cli("tools", "add", "say", SAY.replace("WORD", "goodbye"))
        return [output(first), output(await runner.run(agency.folder))]

    assert agency.using(work) == ["hello there\n", "goodbye there\n"]


def test_a_call_is_a_run_and_its_values_stay_text():
    tools("add", "say", SAY)
    called = tools("call", "say", "text={{ run.id }}=7", "--json").json
    assert called["output"] == "WORD {{ run.id }}=7\n"
    assert cli("show", called["run"], "--json").json["usage"]["tool_calls"] == 1
    assert tools("call", "say", "text=7").stdout == "WORD 7\n"
    assert tools("call", "say", "text=-n").exit_code == 1
    assert "add it as KEY=VALUE" in tools("call", "say").stderr
    assert "change it to 'text'" in tools("call", "say", "text=a", "txt=b").stderr


def test_a_called_write_waits_for_its_approval(tmp_path):
    tools("add", "save", "{use: files.write, folder: '{{ input.to }}', pinned: {path: a.txt}}")
    assert "--input to=" in tools("call", "save", "text=hi").stderr
    assert "pinned" in tools("call", "save", "text=hi", "path=b", "--input", "to=out").stderr
    waiting = tools("call", "save", "text=hi", "--input", "to=out", "--json")
    assert (waiting.exit_code, (tmp_path / "out").exists()) == (3, False)
    assert cli("answer", waiting.json["questions"][0]["id"], "approve").returncode == 0
    assert (tmp_path / "out/a.txt").read_text() == "hi"


def test_a_stored_tool_falls_back_on_another(team):
    tools("add", "say", SAY)
    tools("add", "broken", SAY.replace("echo", "'false'").replace("read", "read, fallback: say"))
    assert tools("call", "broken", "text=a", "--json").json["output"] == "WORD a\n"
    assert output(team("flow: {said: {tool: broken, with: {text: a}}}").run()) == "WORD a\n"


def test_help_does_not_load_the_runtime():
    code = "import sys, agency_agents.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "msgspec", "agency_agents.runtime"} & set(loaded)
