"""The commands as a script sees them: in a pipe."""

import os
import pkgutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import AGENCY, cli

from agency_agents.cli import commands, main

FLOW = """
input: {text: string}
flow:
  said: {tool: echo, with: {text: "{{ input.text }}"}, on_failure: fail}
  sent: {tool: send, with: {text: "{{ said }}"}, when: "'send' in said"}
output: said
"""
TOOLS = '''
import asyncio
from pathlib import Path

@tool(effect="read")
async def echo(text: str) -> str:
    """Echo."""
    while text == "slow" and not Path("hurry").exists():
        await asyncio.sleep(0.02)
    if text == "bad":
        raise ValueError("no")
    return text

@tool
def send(text: str) -> str:
    """Send."""
    return text
'''


@pytest.fixture
def folder(team):
    return team(FLOW, tools=TOOLS).folder


def test_the_result_goes_to_stdout_and_progress_to_stderr(folder):
    done = cli("run", folder, "智能\x1b[2J家居", "--out=saved")
    assert (done.returncode, done.stdout) == (0, "智能\\u001b[2J家居\n")
    assert "done       said  echo" in done.stderr
    assert "self-check of 2 tasks: no guard tripped" in done.stderr
    assert sorted(path.suffix for path in Path("saved").iterdir()) == [".html", ".json", ".md"]


def test_a_question_waits_in_the_inbox_until_it_is_answered(folder):
    waiting = cli("run", folder, "send it", "--json")
    assert (waiting.returncode, waiting.json["status"]) == (3, "waiting")
    (question,) = cli("inbox", "--json").json
    assert question == waiting.json["questions"][0]
    assert {"id", "run", "kind", "text", "choices"} <= question.keys()
    assert cli("answer", question["id"], "maybe").returncode == 2
    done = cli("answer", question["id"], "approve", "--json")
    assert (done.returncode, done.json["output"], done.json["reason"]) == (0, "send it", None)
    assert done.json["usage"]["tool_calls"] == 2
    assert [run["status"] for run in cli("runs", "--json").json] == ["succeeded"]


def test_a_list_of_runs_says_when_it_is_cut_short(team):
    agency = team("flow: {v: {value: 1}}")
    _, newest = agency.run(), agency.run()
    cut = cli("runs", "--limit=1", "--json")
    assert ([one["run"] for one in cut.json], "raise --limit" in cut.stderr) == ([newest.run], True)
    assert cli("runs", "--limit=2").stderr == ""


@pytest.mark.parametrize("words", ["answer q-1 revise one --file=two", "feedback r-1 bad one --note=two"])
def test_text_that_is_given_twice_is_refused(words):
    Path("two").touch()
    done = cli(*words.split())
    assert (done.returncode, "give either TEXT or" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["bad"], 1, "ValueError: no"),
        ([], 2, "--input text="),
        (["a", "--input=txt=b"], 2, "change it to 'text'"),
        (["a", "--budget=tokns=5"], 2, "change it to 'tokens'"),
        (["a", "--budget=tool_calls=0"], 1, "Continue: agency resume"),
        (["a", "--out=team/agency.yaml/x"], 2, "cannot write to"),
        (["--detach"], 2, "--input text="),
    ],
)
def test_a_failure_has_its_exit_code_and_no_traceback(folder, arguments, code, words):
    done = cli("run", folder, *arguments)
    assert (done.returncode, done.stdout) == (code, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_a_detached_run_outlives_the_command(folder):
    try:
        started = cli("run", folder, "slow", "--detach", "--json")
        assert (started.returncode, started.json["status"]) == (0, "running")
    finally:
        Path("hurry").touch()
    while (shown := cli("show", started.json["run"], "--json").json)["status"] == "running":
        time.sleep(0.05)
    assert shown["output"] == "slow"


def test_chinese_survives_a_locale_that_is_not_utf8(folder):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    Path("in.json").write_text('{"text": "智能家居"}', "utf-8")
    done = cli("run", folder, "--input-file=in.json", "--out=saved", env=os.environ | ascii_only)
    assert done.stdout == "智能家居\n"
    assert "智能家居" in next(Path("saved").glob("*.md")).read_text("utf-8")
    typed = cli("run", folder, "智能家居", "--json", env=os.environ | ascii_only)
    assert (typed.returncode, typed.json["error"]["code"]) == (2, "bad-text")


def test_the_self_check_holds_each_task_against_each_guard(team):
    agency = team(
        """
        flow:
          calm: {role: steady}
          rough: {role: shaky, checks: [{forbids: [cheap]}]}
          stuck: {role: looper, on_failure: skip}
        """,
        tools=TOOLS,
        steady="Write.",
        shaky="Write.",
        looper="---\ntools: [echo]\n---\nWrite.",
    )
    agency.write(
        "twins.yaml",
        """
        roles:
          shaky:
            sequence:
              - fault: server-error
              - call: send
              - fault: broken-json
              - reply: {text: cheap}
              - reply: {text: fine}
          looper: {fault: loop}
        """,
    )
    result = agency.run(twin=True)
    checked = cli("show", result.run, "--json").json["self_check"]
    assert {one["task"]: [g for g, hit in one["guards"].items() if hit] for one in checked} == {
        "calm": [],
        "rough": ["contract", "checks", "permission", "fault"],
        "stuck": ["repetition"],
    }
    shown = cli("show", result.run).stdout
    assert "Made by twins" in shown
    assert "permission in rough; repetition in stuck" in shown


def test_help_lists_every_command_in_its_own_module():
    modules = {module.name for module in pkgutil.iter_modules(commands.__path__)}
    assert {command.name for command in main.commands.values()} == modules
    assert {line.split()[0] for line in cli("--help").stdout.splitlines() if line} >= modules
    assert "resume" in cli("resum").stderr


def test_an_option_that_does_not_parse_is_refused_in_json_too(folder):
    done = cli("run", folder, "--concurrency=0", "--json")
    assert (done.returncode, done.json["error"]["code"], "Usage:" in done.stderr) == (2, "bad-usage", True)


@pytest.mark.sqlite
@pytest.mark.parametrize("words", ["show r-1", "replay r-1", "answer q-1 approve", "audit export r-1 --out a.zip"])
def test_in_the_wrong_folder_it_names_the_store_and_makes_none(words, tmp_path):
    done = cli(*words.split())
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert f"no store in {tmp_path / 'store'}" in done.stderr


def test_a_reader_that_has_gone_loses_neither_the_run_nor_its_files(folder):
    reading, writing = os.pipe()
    os.close(reading)
    subprocess.run([*AGENCY, "run", folder, "a", "--out=saved"], stdout=writing, stderr=writing, timeout=60)
    os.close(writing)
    assert [path.read_text("utf-8") for path in Path("saved").glob("*.md")] == ["a\n"]


@pytest.mark.sqlite
def test_prune_removes_the_log_of_a_detached_run(folder):
    run = cli("run", folder, "bad", "--detach", "--json").json["run"]
    (log,) = Path().rglob("logs/*.log")
    while f"{run} failed" not in log.read_text("utf-8"):
        time.sleep(0.05)
    assert (cli("prune", "--older-than=0d", "--yes", "--json").json["removed"], log.exists()) == ([run], False)


def test_help_does_not_load_the_runtime():
    code = "import sys, agency_agents.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "rich", "msgspec", "agency_agents.runtime"} & set(loaded)


def test_what_a_tool_prints_stays_out_of_the_result(team):
    tools = """
    import subprocess, sys
    print("importing")
    @tool(effect="read")
    def noisy() -> int:
        print("calling")
        return subprocess.run([sys.executable, "-c", "print('child')"]).returncode
    """
    done = cli("run", team("flow: {a: {tool: noisy}}", tools=tools).folder, "--json")
    assert done.json["output"] == 0
    assert all(word in done.stderr for word in ("importing", "calling", "child"))


def test_words_left_over_from_an_unquoted_input_do_not_replace_it(folder):
    done = cli("run", folder, "--input", "text=smart", "homes")
    assert done.returncode == 2 and "put quotes round its value" in done.stderr
