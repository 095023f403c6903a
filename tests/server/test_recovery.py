import http.client
import itertools
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from server_support import PATIENCE, served, served_here, until
from support import AGENCY

from agency_agents import Script

TOOLS = """
import time
from pathlib import Path

@tool(effect="read", cache=False)
def hold(name: str) -> str:
    "Returns once there is a file named go."
    with Path("calls").open("a") as calls:
        calls.write(name + " ")
    while not Path("go").exists():
        time.sleep(0.01)
    return name
"""
HELD = """
input: {name: string}
flow:
  first: {tool: hold, with: {name: "{{ input.name }}"}}
  second: {tool: hold, with: {name: "{{ first }}2"}}
"""


def calls():
    return sorted(Path("calls").read_text().split()) if Path("calls").exists() else []


def test_a_drain_finishes_calls_under_way_and_the_next_server_goes_on(team):
    folder = team(HELD, tools=TOOLS).folder
    with served(folder, "--drain", 600) as client:
        run = client.start("a")
        until(calls)
        client.process.terminate()
        until(lambda: client.get("/api/health").status == 503)
        assert client.post("/api/runs", {"agency": "team", "input": "b"}).json["error"]["code"] == "draining"
        Path("go").touch()
        assert client.process.wait(PATIENCE) == 0
        assert calls() == ["a"] and "Traceback" not in client.log()
    with served_here(folder) as client:
        assert client.wait(run)["output"] == "a2"
    assert calls() == ["a", "a2"]


def test_what_a_drain_cut_short_goes_on_but_not_what_was_stopped(team):
    agency = team(HELD, tools=TOOLS)
    with subprocess.Popen([*AGENCY, "run", agency.folder, "ctrl-c"], stderr=subprocess.DEVNULL) as person:
        until(calls)
        person.send_signal(signal.SIGINT)
    agency.run("budget", budget={"tool_calls": 0})
    with served_here(agency.folder) as client:
        stopped, drained = client.start("stopped"), client.start("drained")
        until(lambda: len(calls()) == 3)
        client.post(f"/api/runs/{stopped}/stop")
    Path("go").touch()
    with served_here(agency.folder) as client:
        client.wait(drained)
        assert sorted(str(row["reason_code"]) for row in client.runs()) == ["None", "budget", "interrupted", "stopped"]
    assert calls() == ["ctrl-c", "drained", "drained", "drained2", "stopped"]


def test_a_run_whose_process_dies_later_is_taken_up_but_not_by_a_rehearsal(team):
    agency = team(HELD, tools=TOOLS)
    with served_here(agency.folder) as client, served_here(agency.folder, twin=True) as rehearsal:
        with subprocess.Popen([*AGENCY, "run", agency.folder, "a"], stderr=subprocess.DEVNULL) as other:
            until(calls)
            other.kill()
        Path("go").touch()
        assert client.wait(client.runs()[0]["run"])["output"] == "a2"
        assert "agency_calls_total{" not in rehearsal.get("/metrics").text


def test_deadlines_fire_and_an_answer_left_behind_is_found(team):
    agency = team("flow: {tone: {ask: 'Tone?'}}")
    left = agency.run()

    async def answer_and_die(runner):
        runner.send_answer(left.questions[0].id, "answer", "formal")

    agency.using(answer_and_die)
    agency.write("agency.yaml", "flow: {tone: {ask: 'Tone?', deadline: {after: 0.2, default: answer, text: casual}}}")
    with served_here(agency.folder, model=Script()) as client:
        assert client.wait(client.start())["output"] == {"text": "casual"}
        assert client.wait(left.run)["output"] == {"text": "formal"}


def test_a_killed_server_loses_nothing_that_it_acknowledged(team):
    flow = "input: {text: string}\nwebhook: {}\nflow:\n  a: {role: writer}\n  b: {role: writer, reads: [a]}\n"
    agency, numbers, acknowledged = team(flow, writer="You write."), itertools.count(), {}
    agency.write("twins.yaml", "latency: 0.05")

    def send(client):
        with suppress(OSError, http.client.HTTPException):
            while len(acknowledged) < 900:
                text = f"alert {next(numbers)}"
                (acknowledged[text],) = client.post("/hooks/team", text).json["runs"]

    for enough in (30, 90):
        with ThreadPoolExecutor(4) as pool, served(agency.folder, "--twin") as client:
            for _ in range(4):
                pool.submit(send, client)
            until(lambda enough=enough: len(acknowledged) > enough)
    with served_here(agency.folder, twin=True) as client:
        until(lambda: {row["status"] for row in client.runs()} == {"succeeded"})
        assert {row["run"] for row in client.runs()} >= set(acknowledged.values())
        text, run = acknowledged.popitem()
        assert client.post("/hooks/team", text).json["duplicates"] == [run]
