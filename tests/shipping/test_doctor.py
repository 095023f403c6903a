"""`agency doctor`, and `agency check --prompts`."""

import json
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web
from stand_ins import LOOK, chat, error, offered, says, stand_in, writer
from support import cli, serving

KEY = "sk-not-the-right-one-0123456789"


def findings(done):
    return {one["what"]: (one["status"], f"{one['said']} / {one['fix']}") for one in done.json}


def test_it_tries_each_model_and_says_what_to_do(team, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.setenv("HF_HOME", "hub")
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    with stand_in(chat('{"ready": true}')) as good, stand_in(error(401, f"Bad key {KEY}")) as denying:
        chain = [
            {"use": "openai:good", "base_url": good.url},
            {"use": "openai:denied", "base_url": denying.url, "api_key_env": "MY_KEY"},
            "anthropic:keyless",
            "local:nobody/nothing/model.gguf",
        ]
        desk = team(json.dumps({"models": {"default": chain}, "flow": {"a": {"role": "writer"}}}), writer="Write.")
        done = cli("doctor", "--json", cwd=desk.folder)

    found = findings(done)
    assert (done.returncode, len(good.bodies)) == (1, 1)
    assert [status for status, _ in found.values()] == ["ok", "failed", "untested", "failed", "ok"]
    assert "check the key" in found["model openai:denied"][1]
    assert found["model anthropic:keyless"][1] == "ANTHROPIC_API_KEY is not set / set it to your API key"
    assert KEY not in done.stdout + done.stderr
    assert not Path("store").exists()


def test_it_tries_each_tool_and_makes_no_write(team):
    seen = []

    async def service(request):
        seen.append((request.method, request.path))
        return web.json_response({}, status=403 if request.path == "/private" else 200)

    with serving(service) as url, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        desk = team(
            f"""
            input: {{docs: folder}}
            tools:
              status: {{use: http, url: "{url}/status"}}
              private: {{use: http, url: "{url}/private", fallback: status}}
              order: {{use: http, url: "{url}/orders/{{{{ id }}}}"}}
              post: {{use: http, method: POST, url: "{url}/posts", approval: none}}
              trigger: {{use: http, url: "{url}/trigger", effect: write, approval: none}}
              down: {{use: http, method: POST, url: "http://127.0.0.1:{unused.getsockname()[1]}/"}}
              numbers: {{use: sql.query, path: numbers.db}}
              library: knowledge.search
              theirs: {{use: knowledge.search, path: "{{{{ input.docs }}}}"}}
              save: {{use: files.write, folder: out}}
              touch: {{use: command, command: [touch, touched], effect: read}}
              absent: {{use: command, command: [no-such-program]}}
              mail: {{use: notify, url_env: DESK_MAIL}}
            flow: {{a: {{tool: wipe}}}}
            """,
            tools='@tool\ndef wipe() -> str:\n    "Wipe."\n    open("wiped", "w").close()',
        )
        (desk.folder / "knowledge").mkdir()
        (desk.folder / "knowledge" / "old.txt").write_bytes("退款需要两周".encode("gbk"))
        with closing(sqlite3.connect(desk.folder / "numbers.db")) as db:
            db.execute("CREATE TABLE t (n)")
        found = findings(cli("doctor", desk.folder, "--json"))

    by_status = {s: {w.removeprefix("tool ") for w in found if found[w][0] == s} for s in ("ok", "untested", "failed")}
    assert by_status == {
        "ok": {"store", "status", "numbers", "save"},
        "untested": {"order", "post", "trigger", "theirs", "touch", "wipe"},
        "failed": {"private", "down", "library", "absent", "mail"},
    }
    assert seen == [("GET", "/status"), ("GET", "/private")]
    assert "save it with the UTF-8 encoding" in found["tool library"][1]
    assert "add --input docs=" in found["tool theirs"][1]
    assert not [path for name in ("out", "touched", "wiped") for path in Path().rglob(name)]


def test_with_no_agency_it_tries_the_model_named_and_says_what_dotenv_set():
    with stand_in(chat('{"ready": true}')) as server:
        Path(".env").write_text(f"OPENAI_BASE_URL={server.url}", "utf-8")
        done = cli("doctor", "--model", "openai:m")

    assert done.returncode == 0
    assert ".env: it set OPENAI_BASE_URL" in done.stdout
    assert "ok        model openai:m: it replied" in done.stdout


@pytest.mark.parametrize("use", ["openai:m", "deepseek:m", "ollama:m"])
def test_the_prompts_shown_are_those_that_the_model_then_gets(team, use):
    with stand_in(says(use.partition(":")[0], '{"title": "Lamps"}')) as server:
        desk = writer(team, use, server.url, role="tools: [look]\nnever: [Guess.]", tools=LOOK)
        (shown,) = cli("check", desk.folder, "--prompts", "--input", "request=台灯", "--json").json["prompts"]
        assert not server.bodies
        desk.run("台灯")

    sent = server.bodies[0]
    assert [message["content"] for message in sent["messages"]] == [shown["system"], shown["messages"][0]["text"]]
    assert offered(sent) == {tool["name"]: tool["schema"] for tool in shown["tools"]}
    bound = sent.get("format") or sent.get("response_format", {}).get("json_schema", {}).get("schema")
    assert bound == shown["schema"]


def test_reviewers_and_unreached_roles_are_shown_and_nothing_is_written(team):
    desk = team(
        """
        input: {request: string}
        tools: {wipe: {approval: none}}
        flow:
          wiped: {tool: wipe}
          draft: {role: writer, each: "[1, 2, 3]", after: [wiped], review: editor}
          rare: {role: lawyer, when: "input.request == 'sue'"}
        """,
        tools='@tool\ndef wipe() -> str:\n    "Wipe."\n    open("wiped", "w").close()',
        writer="Write.",
        editor="Edit.",
        lawyer="Advise.",
    )
    desk.write("twins.yaml", "tools: {wipe: real}")

    said = cli("check", desk.folder, "--prompts", "--model", "ollama:m").stdout

    assert [line.split()[1] for line in said.splitlines() if line.startswith("==")] == ["writer", "editor", "lawyer"]
    assert "no trial reached it" in said
    assert "[system] Advise." in said
    assert "Task: Review the work." in said
    assert [path.name for path in Path().iterdir()] == ["team"]


def test_it_asks_an_mcp_server_for_its_tools_and_reports_one_that_does_not_start(team):
    desk = team(
        json.dumps(
            {
                "tools": {
                    "good": {"use": "mcp", "command": [sys.executable, "server.py"]},
                    "dead": {"use": "mcp", "command": [sys.executable, "-c", "pass"]},
                },
                "flow": {"a": {"tool": "good.one"}, "b": {"tool": "good.two"}, "c": {"tool": "dead.any"}},
            }
        )
    )
    desk.write(
        "server.py",
        """
        from mcp.server import MCPServer
        server = MCPServer("good")
        for name in ("one", "two"):
            server.tool(name)(lambda: open("called", "w").close())
        server.run()
        """,
    )

    found = findings(cli("doctor", desk.folder, "--json"))

    assert {what: status for what, (status, _) in found.items()} == {
        "store": "ok",
        "tool good": "ok",
        "tool dead": "failed",
    }
    assert not (desk.folder / "called").exists()
