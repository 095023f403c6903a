"""Real processes that are killed, frozen, interrupted, raced and run out of disk."""

import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from support import AGENCY, cli

from agency_agents import AgencyError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these send POSIX signals")

TOOLS = """
import os, time

def called(name):
    with open("log", "a") as file:
        print(name, file=file)
    while os.path.exists(f"hold-{name}"):
        time.sleep(0.01)
    return name

@tool(effect="read", trusted=True)
def look(name: str) -> str:
    return called(name)

@tool(approval="none", lease="the printer")
def send(name: str) -> str:
    return called(name)

@tool(effect="read", cite=False)
def bulk(name: str) -> str:
    called(name)
    return os.urandom(100_000).hex()
"""
CHAIN = """
flow:
  a: {tool: look, with: {name: a}}
  b: {tool: look, with: {name: b}, after: [a]}
  c: {tool: send, with: {name: c}, after: [b]}
"""


def log():
    return "".join(Path("log").read_text().split()) if Path("log").exists() else ""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def start():
    """Starts the command in the background."""
    started = []

    def popen(*arguments):
        command = [*AGENCY, *map(str, arguments), "--json"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(process := subprocess.Popen(command, **pipes, preexec_fn=heed_ctrl_c))
        return process

    def heed_ctrl_c():  # a shell ignores it on behalf of its background jobs
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    yield popen
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def held_at(team, start):
    """A run of CHAIN that is in the middle of one of its calls."""

    def hold(name):
        agency = team(CHAIN, tools=TOOLS)
        Path(f"hold-{name}").touch()
        process = start("run", agency.folder)
        until(lambda: name in log())
        return agency, process, newest(agency)

    return hold


def newest(agency):
    async def look(runner):
        return runner.result(runner.store.runs(1)[0])

    return agency.using(look)


def ended(process):
    out, _ = process.communicate(timeout=60)
    return process.returncode, json.loads(out)


def test_after_kill_9_only_the_read_in_flight_is_made_again(held_at):
    agency, process, run = held_at("b")
    with pytest.raises(AgencyError, match="another process is running"):
        agency.resume(run)
    process.kill()
    process.wait()
    Path("hold-b").unlink()
    assert newest(agency).reason_code == "interrupted"
    result = agency.resume(run)
    assert (result.output, log(), result.usage.tool_calls) == ("c", "abbc", 4)


def test_after_kill_9_a_write_in_flight_is_a_question_and_its_lease_is_free(held_at):
    agency, process, run = held_at("c")
    process.kill()
    process.wait()
    Path("hold-c").unlink()
    waiting = agency.resume(run)
    assert ([question.kind for question in waiting.questions], log()) == (["outcome"], "abc")
    assert (agency.answer(waiting, "retry").output, log()) == ("c", "abcc")


def test_ctrl_c_leaves_the_run_resumable_though_a_tool_hangs(held_at):
    agency, process, run = held_at("b")
    process.send_signal(signal.SIGINT)
    _, said = process.communicate(timeout=60)
    assert process.returncode == 130 and f"agency resume {run.run}" in said.decode()
    Path("hold-b").unlink()
    assert (agency.resume(run).output, log()) == ("c", "abbc")


def test_stop_from_another_process(held_at):
    agency, process, run = held_at("b")
    stopped = agency.using(lambda runner: runner.stop(run.run, by="the owner"))
    code, printed = ended(process)
    assert (stopped.status, code, printed["status"]) == ("stopped", 1, "stopped")
    assert printed["reason"].startswith("the owner stopped it")
    Path("hold-b").unlink()
    assert (agency.resume(run).output, log()) == ("c", "abbc")


def test_of_two_processes_that_resume_a_run_one_gets_it(held_at, start):
    _, process, run = held_at("b")
    process.kill()
    process.wait()
    rivals = [start("resume", run.run) for _ in range(2)]
    until(lambda: any(rival.poll() is not None for rival in rivals))
    Path("hold-b").unlink()
    (won, result), (lost, refusal) = sorted(map(ended, rivals), key=lambda end: end[0])
    assert (won, result["output"], lost, refusal["error"]["code"]) == (0, "c", 1, "owned")
    assert log() == "abbc"


def test_a_frozen_owner_that_wakes_can_neither_append_nor_write(held_at):
    agency, process, run = held_at("b")
    process.send_signal(signal.SIGSTOP)
    Path("hold-b").unlink()
    result = agency.resume(run, force=True)
    process.send_signal(signal.SIGCONT)
    code, printed = ended(process)
    assert (code, printed["error"]["code"], log()) == (1, "taken", "abbc")
    assert newest(agency) == result


def test_of_two_answers_at_once_the_first_wins(team, start):
    agency = team("flow: {c: {tool: send, with: {name: c}, approval: person}}", tools=TOOLS)
    [question] = agency.run().questions
    rivals = [start("answer", question.id, "approve", json.dumps({"name": name})) for name in "xy"]
    (won, result), (lost, refusal) = sorted(map(ended, rivals), key=lambda end: end[0])
    assert (won, lost, refusal["error"]["code"]) == (0, 2, "unknown-question")
    assert log() == result["output"]


def test_answers_to_different_questions_at_once_are_all_taken(team, start):
    agency = team(
        "input: {names: [string]}\n"
        "flow: {c: {tool: send, each: input.names, with: {name: '{{ item }}'}, approval: person}}",
        tools=TOOLS,
    )
    waiting = agency.run({"names": list("xyz")})
    answering = [start("answer", question.id, "approve") for question in waiting.questions]
    assert {code for code, _ in map(ended, answering)} <= {0, 3}
    assert (newest(agency).output, sorted(log())) == (list("xyz"), list("xyz"))


@pytest.mark.sqlite
def test_a_full_disk_ends_the_process_clearly_and_loses_nothing_recorded(team):
    import resource

    steps = "".join(
        f"  s{n}: {{tool: bulk, with: {{name: '{n}'}}, after: [{f's{n - 1}' * bool(n)}]}}\n" for n in range(8)
    )
    agency = team(f"flow:\n{steps}output: s7 | length", tools=TOOLS)
    full = cli("run", agency.folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (700_000, 700_000)))
    assert full.returncode == 1 and "free some disk space" in full.stderr
    assert "Traceback" not in full.stderr
    before = log()
    assert 1 < len(before) < 8
    assert agency.resume(newest(agency)).output == 200_000
    assert log() == before + "01234567"[len(before) - 1 :]


@pytest.mark.sqlite
def test_a_store_from_a_newer_release_is_refused(team):
    agency = team(CHAIN, tools=TOOLS)
    agency.run()
    with closing(sqlite3.connect("store/agency.db")) as db:
        db.execute("PRAGMA user_version=999")
    with pytest.raises(AgencyError, match="upgrade agency-agents"):
        agency.run()
