import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import Team, cli, stored_bytes
from tools_support import call, has_ended, one_step, output, reason

from agency_agents import Call, Script

SERVER = [sys.executable, str(Path(__file__).parents[1] / "tools_mcp_server.py")]
STDIO = {"use": "mcp", "command": SERVER}


def events(folder, kind):
    lines = (folder / "events.txt").read_text("utf-8").splitlines()
    return [line.removeprefix(kind).strip() for line in lines if line.startswith(kind)]


class HttpServer:
    def __init__(self, folder):
        # Bound and not listening, so that no other process is given the port while the server is down.
        self.held = socket.socket()
        self.held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.held.bind(("127.0.0.1", 0))
        self.port = self.held.getsockname()[1]
        self.folder, self.process = folder, None
        self.tool = {"use": "mcp", "url": f"http://127.0.0.1:{self.port}/mcp", "auth": "NOTES_KEY"}

    def start(self):
        self.stop()
        self.process = subprocess.Popen([*SERVER, str(self.port)], cwd=self.folder)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.05)
        raise AssertionError("the server did not start")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def http(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "open-sesame")
    yield (server := HttpServer(tmp_path))
    server.stop()
    server.held.close()


def test_a_server_may_be_written_as_mcp_clients_write_it(tmp_path):
    tool = {"use": "mcp", "command": SERVER[0], "args": SERVER[1:], "env": {"LEVEL": 3}}
    assert output(one_step(tmp_path, tool, ["name"], "notes.environment").run("LEVEL")) == "3"


def test_a_role_gets_only_the_tools_it_names_and_a_servers_hint_is_not_believed(tmp_path):
    notes = STDIO | {"pinned": {"book": "diary"}, "tools": {"add": "read"}}
    agency = Team(
        tmp_path,
        json.dumps({"tools": {"notes": notes}, "flow": {"work": {"role": "clerk"}}}),
        clerk="---\ntools: [notes.add, notes.add_note]\n---\nKeep notes.",
    )
    model = Script(
        clerk=[
            Call("notes.refuse", {}),
            Call("notes.add", {"a": 20, "b": 22}),
            Call("notes.add_note", {"text": "四十二"}),
            {"text": "done"},
        ]
    )

    async def work(runner):
        loaded = await runner.load(agency.folder)
        assert {n: t.effect for n, t in loaded.tools.items()} == {"notes.add": "read", "notes.add_note": "write"}
        waiting = await runner.run(loaded)
        assert ([q.kind for q in waiting.questions], events(tmp_path, "note")) == (["approval"], [])
        return await runner.answer(waiting.questions[0].id, "approve")

    assert output(agency.using(work, model)) == {"text": "done"}
    assert "is not one of your tools" in model.prompts("clerk")[1]
    assert '{"result":42}' in model.prompts("clerk")[2]
    assert events(tmp_path, "note") == ["diary 四十二"]
    assert b"stay out of the store" not in stored_bytes()
    (pid,) = events(tmp_path, "start")
    assert has_ended(int(pid))


def test_results_errors_and_the_environment_over_stdio(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "a-secret-value")
    monkeypatch.setenv("WITHHELD", "anything")
    names = ["PASSED", "WITHHELD", "MODE"]
    settings = {"environment": "read", "refuse": {"approval": "none"}}
    definition = {
        "input": {"names": ["string"]},
        "tools": {"notes": STDIO | {"env": ["PASSED", "MODE=ci"], "tools": settings}},
        "flow": {
            "seen": {"tool": "notes.environment", "each": "input.names", "with": {"name": "{{ item }}"}},
            "full": {"tool": "notes.refuse", "after": "seen", "on_failure": "fail"},
        },
    }
    result = Team(tmp_path, json.dumps(definition)).run({"names": names})
    assert result.partial["seen"] == ["[secret]", "unset", "ci"]
    assert "the book is full" in reason(result)
    assert len(events(tmp_path, "start")) == 1


def test_mistakes_in_a_servers_tools_are_reported_together(tmp_path):
    settings = {"ad": "read", "refuse": {"efect": "read"}, "hang": "reed"}
    tool = STDIO | {"tools": settings, "pinned": {"bok": "diary"}}
    agency = one_step(tmp_path, tool, name="notes.never_nammed")
    found = "\n".join(map(str, agency.problems()))
    for meant in ("add", "effect", "read", "book", "notes.never_named"):
        assert f"change it to '{meant}'" in found


def test_a_read_is_repeated_after_a_crash(tmp_path):
    result = call(tmp_path, STDIO | {"effect": "read"}, "notes.crash_once")
    assert (output(result), len(events(tmp_path, "start"))) == ("survived", 2)


def test_a_write_that_crashes_the_server_is_a_question_and_is_not_repeated(tmp_path):
    result = call(tmp_path, STDIO, "notes.crash_once")
    assert [question.kind for question in result.questions] == ["outcome"]
    assert len(events(tmp_path, "crash_once")) == 1


def test_a_write_finds_that_the_server_has_died_before_it_is_sent(tmp_path):
    agency = one_step(tmp_path, STDIO, ["text"], "notes.add_note")

    async def work(runner):
        loaded = await runner.load(agency.folder)
        os.kill(int(events(tmp_path, "start")[0]), signal.SIGKILL)
        return await runner.run(loaded, "once")

    assert output(agency.using(work)) == {"added": "once"}
    assert events(tmp_path, "note") == ["main once"]


def test_a_timeout_ends_the_server(tmp_path):
    agency = one_step(tmp_path, STDIO | {"timeout": "1s"}, name="notes.hang")

    async def work(runner):
        result = await runner.run(agency.folder)
        assert await asyncio.to_thread(has_ended, int(events(tmp_path, "start")[0]))
        return result

    assert [question.kind for question in agency.using(work).questions] == ["outcome"]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("import os, sys; sys.exit('bad key ' + os.environ['KEY'])", "bad key [secret]"),
        ("import sys; sys.stdin.read()", "start_timeout"),
    ],
)
def test_a_server_that_does_not_start_is_one_warning(tmp_path, monkeypatch, code, told):
    monkeypatch.setenv("KEY", "a-secret-value")
    tool = {"use": "mcp", "command": [sys.executable, "-c", code], "env": ["KEY"]}
    tool |= {"start_timeout": "300ms"} if "read" in code else {}
    (problem,) = one_step(tmp_path, tool, name="notes.add").problems()
    assert (problem.code, problem.warning) == ("no-server", True)
    assert told in problem.cause


def test_a_servers_stray_output_does_not_reach_the_terminal(monkeypatch):
    monkeypatch.setenv("KEY", "a-secret-value")
    added = cli("tools", "add", "notes", "{use: mcp, command: [printenv, KEY], env: [KEY]}")
    assert "no-server" in added.stderr
    assert "a-secret-value" not in added.stderr


@pytest.mark.parametrize("old_protocol", [False, True])
def test_calls_go_on_after_an_http_server_restarts(tmp_path, monkeypatch, http, old_protocol):
    if old_protocol:
        monkeypatch.setenv("OLD_PROTOCOL", "1")
    http.start()
    tool = http.tool | {"tools": {"large": "read"}}
    writes = one_step(tmp_path / "writes", tool, ["text"], "notes.add_note")
    reads = one_step(tmp_path / "reads", tool, name="notes.large")

    async def work(runner):
        write, read = await runner.load(writes.folder), await runner.load(reads.folder)
        output(await runner.run(write, "before"))
        await asyncio.to_thread(http.start)
        output(await runner.run(write, "after"))
        assert len(output(await runner.run(read))) == 2_000_000
        http.stop()
        return await runner.run(write, "never")

    down = writes.using(work)
    assert "check what it did" not in reason(down)  # it is known not to have been sent
    assert events(tmp_path, "note") == ["main before", "main after"]
    assert b"open-sesame" not in stored_bytes()


def test_the_registry_shows_a_servers_tools_and_a_wrong_token_is_named(tmp_path, monkeypatch, http):
    http.start()
    added = cli("tools", "add", "notes", json.dumps(http.tool | {"effect": "read", "allowed_domains": ["127.0.0.1"]}))
    assert added.returncode == 0, added.stderr
    shown = cli("tools", "show", "notes", "--json").json["tools"]
    assert (len(shown), shown[-1]["name"]) == (8, "notes.never_named")
    assert cli("tools", "call", "notes.add", "a=1", "b=2", "--json").json["output"] == {"result": 3}

    monkeypatch.setenv("NOTES_KEY", "not-the-key")
    (problem,) = one_step(tmp_path, http.tool, name="notes.add").problems()
    assert "HTTP 401" in problem.cause


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({}, "exactly one server"),
        ({"url": "localhost/mcp"}, "not HTTP"),
        ({"command": SERVER, "env": {"KEY": "${KEY}"}}, "sent as it is written"),
        ({"command": SERVER, "auth": "KEY"}, "`auth`"),
        ({"command": [*SERVER, "{{ run.id }}"]}, "before the run"),
        ({"command": SERVER, "allowed_domains": ["example.com"]}, "allowed_domains"),
    ],
)
def test_a_wrong_entry_is_one_error(tmp_path, keys, told):
    (problem,) = one_step(tmp_path, {"use": "mcp", **keys}, name="notes.add").problems()
    assert told in problem.cause
    assert not problem.warning
