"""Real workers, Temporal and PostgreSQL, driven as users drive them."""

import asyncio
import json
import os
import shutil
import signal
import ssl
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

import aiohttp
import pytest
from store_servers import free_port, is_listening, relay, until
from support import cli
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest
from temporalio.service import RPCError

from agency_agents import Runner
from agency_agents.definition.agency import Agency, Schedule
from agency_agents.definition.triggers import ticks
from agency_agents.services import timetable
from agency_agents.store import listing
from agency_agents.store.store import Store

TOOLS = """
import os, time

def called(name):
    with open("log", "a") as file:
        print(name, os.getpid(), file=file)
    while os.path.exists(f"hold-{name}"):
        time.sleep(0.01)
    return name

@tool(effect="read", trusted=True, timeout=600)
def look(name: str) -> str:
    return called(name)

@tool(approval="none", timeout=600)
def send(name: str) -> str:
    return called(name)
"""
CHAIN = """
input: {word: {type: string, default: b}}
flow:
  a: {tool: look, with: {name: a}, may_read: [memory.last]}
  b: {tool: send, with: {name: "{{ input.word }}"}, after: [a], remember: last}
"""


@pytest.fixture
def store(url, temporal, monkeypatch):
    monkeypatch.setenv("AGENCY_TEMPORAL", temporal.address)
    with closing(Store()) as opened:
        yield opened


@pytest.fixture
def team(team):
    """With a name of its own, since the tests share a Temporal namespace."""
    return lambda agency, **files: team(f"name: 团队 {os.urandom(4).hex()}\n{agency}", **files)


def calls():
    lines = Path("log").read_text().splitlines() if Path("log").exists() else []
    return [(name, int(pid)) for name, pid in map(str.split, lines)]


def settled(store, run):
    until(lambda: not store.is_owned(run))
    return store.state(run)


def history(temporal, run):
    async def fetch(client):
        handle = client.get_workflow_handle(f"{run}/1")
        await handle.result()
        return await handle.fetch_history()

    return temporal.ask(fetch)


def test_commands_submit_and_follow_and_only_ids_pass_through_temporal(team, store, crew, temporal):
    agency = team(CHAIN + "  c: {tool: send, with: {name: c}, after: [b], approval: person}", tools=TOOLS)
    detached = cli("run", agency.folder, "confidential", "--detach", "--json").json
    assert (detached["status"], calls()) == ("running", [])
    (worker,) = crew.workers(1, agency.folder)
    assert settled(store, detached["run"]).status == "waiting"

    stopped = cli("run", agency.folder, "--budget", "tool_calls=1", "--json")
    assert (stopped.returncode, stopped.json["reason_code"]) == (1, "budget") and "done" in stopped.stderr
    waiting = agency.using(lambda runner: runner.resume(stopped.json["run"], budget={"tool_calls": 9}))
    assert agency.answer(waiting, "approve").output == "c"

    assert calls() == [(name, worker.pid) for name in ("a", "confidential", "a", "b", "c")]
    assert b"confidential" not in b"".join(e.SerializeToString() for e in history(temporal, detached["run"]).events)


def test_a_deadline_is_a_timer_in_temporal(team, store, crew, temporal):
    agency = team("flow: {tone: {ask: 'Formal?', deadline: {after: 2s, default: answer, text: casual}}}")
    crew.workers(1, agency.folder)
    run = agency.run().run
    until(lambda: store.status(run) == "succeeded")
    assert "casual" in str(store.state(run).move.output.value)
    scheduled = [e.activity_task_scheduled_event_attributes.activity_type.name for e in history(temporal, run).events]
    assert list(filter(None, scheduled)) == ["advance", "expire"]


def test_a_schedule_is_temporals_and_needs_no_server(team, store, crew, temporal):
    agency = team(CHAIN + "schedule: '* * * * * *'", tools=TOOLS)
    written = (agency.folder / "agency.yaml").read_text("utf-8")

    def hours():
        """Of the schedule that Temporal has."""

        async def describe(client):
            handle = client.get_schedule_handle(f"agency-{name}")
            return [calendar.hour[0].start for calendar in (await handle.describe()).schedule.spec.calendars]

        try:
            return temporal.ask(describe)
        except RPCError as error:
            return error.status.name

    Path("hold-a").touch()
    workers = crew.workers(2, agency.folder, "--input", "word=tick", "--shadow")
    until(lambda: any("is held until" in worker.log.read_text() for worker in workers))
    (first,) = store.runs(9)
    name, start = store.state(first).agency.name, store.state(first).start
    assert (start.by, start.shadow, start.input.value, len(hours())) == ("the schedule", True, {"word": "tick"}, 24)
    Path("hold-a").unlink()
    until(lambda: len(store.runs(9)) >= 2)
    assert store.status(first) == "succeeded" and history(temporal, first).events

    agency.write("agency.yaml", written.replace("'* * * * * *'", "{cron: '0 10 * * *', timezone: Asia/Shanghai}"))
    until(lambda: hours() == [2])
    agency.write("agency.yaml", written.partition("schedule:")[0])
    until(lambda: hours() == "NOT_FOUND")


@pytest.mark.parametrize(
    ("cron", "zone"),
    [
        ("30 2 * * *", "America/New_York"),
        ("30 1 * * *", "America/New_York"),
        ("30 2 * * *", "Europe/Paris"),
        ("15 2 * * 0", "Australia/Lord_Howe"),
        ("0 0 13,L * FRI", "America/Havana"),
        ("7 */30 2 * * *", "Europe/Paris"),
    ],
)
def test_temporal_wakes_a_worker_at_every_tick_of_a_year(temporal, cron, zone):
    schedule, now = Schedule(cron=cron, timezone=zone), time.time()
    agency, end = Agency(name=os.urandom(4).hex(), schedule=schedule), now + 366 * timetable.DAY

    async def wakings(client):
        await timetable.publish(client, agency, "")
        found, start = [], now
        while start < end:  # it lists 1,000 at most
            times = {"start_time": start, "end_time": (start := start + 100 * timetable.DAY)}
            times = {key: datetime.fromtimestamp(at, UTC) for key, at in times.items()}
            asked = ListScheduleMatchingTimesRequest(namespace="default", schedule_id=f"agency-{agency.name}", **times)
            found += (await client.workflow_service.list_schedule_matching_times(asked)).start_time
        return {at.seconds for at in found}

    assert set() < set(takewhile(lambda tick: tick < end, ticks(schedule, now + 1))) <= temporal.ask(wakings)


def test_a_lost_wake_up_strands_no_run(team, store, crew, temporal, monkeypatch):
    agency, said = team("flow: {c: {tool: send, with: {name: c}, approval: person}}", tools=TOOLS), []
    monkeypatch.delenv("AGENCY_TEMPORAL")
    answered = agency.run()
    monkeypatch.setenv("AGENCY_TEMPORAL", f"127.0.0.1:{free_port()}")

    async def untold():
        async with Runner(say=said.append) as runner:
            runner.send_answer(answered.questions[0].id, "approve")  # as if it died before going on
            return await runner.start(agency.folder)

    started = asyncio.run(untold())
    assert "Temporal was not told" in said[0]
    monkeypatch.setenv("AGENCY_TEMPORAL", temporal.address)
    crew.workers(1, agency.folder)
    until(lambda: (store.status(answered.run), store.status(started)) == ("succeeded", "waiting"))


def test_ctrl_c_stops_the_run_and_sigterm_hands_it_on(team, store, crew):
    agency = team(CHAIN + "  c: {tool: send, with: {name: c}, after: [b]}", tools=TOOLS)
    (first,) = crew.workers(1, agency.folder, "--drain", 600)
    Path("hold-a").touch(), Path("hold-b").touch()
    follower = crew.start("run", agency.folder)
    until(calls)
    follower.send_signal(signal.SIGINT)
    assert follower.wait(60) == 130
    (run,) = store.runs(1)
    assert settled(store, run).move.code == "interrupted"

    Path("hold-a").unlink()
    follower = crew.start("resume", run, "--json")
    until(lambda: ("b", first.pid) in calls())
    first.terminate()
    until(lambda: "Ending." in first.log.read_text())
    Path("hold-b").unlink()
    assert first.wait(120) == 0
    (second,) = crew.workers(1, agency.folder)
    assert json.load(follower.stdout)["output"] == "c"
    assert calls()[-2:] == [("b", first.pid), ("c", second.pid)]


def test_a_run_moves_on_from_a_frozen_worker_which_then_does_nothing(team, store, crew):
    agency = team(CHAIN, tools=TOOLS)
    (first,) = crew.workers(1, agency.folder, "--concurrency", 1)
    Path("hold-a").touch()
    run = agency.using(lambda runner: runner.start(agency.folder))
    until(calls)
    first.send_signal(signal.SIGSTOP)
    Path("hold-a").unlink()
    (second,) = crew.workers(1, agency.folder)
    assert settled(store, run).status == "succeeded"
    entries = store.db.query("SELECT COUNT(*) FROM entries")
    first.send_signal(signal.SIGCONT)
    until(lambda: "has taken run" in first.log.read_text())
    assert calls() == [("a", first.pid), ("a", second.pid), ("b", second.pid)]
    assert store.db.query("SELECT COUNT(*) FROM entries") == entries


def test_a_worker_uses_its_own_copy_and_says_when_it_cannot(team, store, crew, tmp_path):
    flow = """
input: {docs: {type: folder, default: knowledge}}
tools: {library: {use: knowledge.search, path: "{{ input.docs }}", trusted: true}}
flow:
  found: {tool: library, with: {query: crabs}}
  sent: {tool: send, with: {name: "{{ found[0].source }}"}}
"""
    agency = team(flow, tools=TOOLS)
    agency.write("knowledge/tides.md", "Crabs live in tide pools.")
    shutil.copytree(agency.folder, copy := tmp_path / "elsewhere")
    moved = agency.using(lambda runner: runner.start(agency.folder))
    agency.write("tools.py", (copy / "tools.py").read_text() + "# edited")
    edited = agency.using(lambda runner: runner.start(agency.folder))
    model = {"use": "openai:any", "api_key_env": "ONLY_HERE", "base_url": f"http://127.0.0.1:{free_port()}/v1"}
    written = {"name": store.state(moved).agency.name, "models": {"default": model}, "flow": {"a": {"role": "writer"}}}
    agency.write("agency.yaml", json.dumps(written))
    (agency.folder / "tools.py").unlink()
    agency.write("roles/writer.md", "Write.")
    keyless = cli("run", agency.folder, "--detach", env=os.environ | {"ONLY_HERE": "a-key-for-tests"}).stdout.strip()
    shutil.rmtree(agency.folder)
    crew.workers(1, copy)

    assert settled(store, moved).move.output.value == "tides.md"
    assert [question.kind for question in settled(store, edited).open_questions()] == ["changed-code"]
    assert "no worker could run it" in (reason := settled(store, keyless).move.reason) and "ONLY_HERE" in reason
    assert len(calls()) == 1 and listing.orphans(store.db) == []


def test_a_worker_says_what_it_lacks(team, monkeypatch):
    folder = team(CHAIN, tools=TOOLS).folder
    assert cli("worker", folder, "--json").json["error"]["code"] == "no-temporal"
    monkeypatch.setenv("AGENCY_TEMPORAL", f"127.0.0.1:{free_port()}")
    assert "cannot reach Temporal" in cli("worker", folder).stderr
    folder = team("input: {word: string}\nflow: {a: {value: a}}\nschedule: 0 10 * * *").folder
    assert "cannot start a run: the input 'word' is missing" in cli("worker", folder).stderr


def test_two_servers_take_a_webhook_once_and_a_worker_runs_it(team, store, crew):
    flow = "input: {word: string}\nwebhook: {key: body.id}\nflow: {a: {tool: look, with: {name: a}}}"
    flow += "\nschedule: {cron: 0 0 29 2 *, input: {word: leap}}"
    agency, ports = team(flow, tools=TOOLS), [free_port(), free_port()]
    env = os.environ | {"AGENCY_TOKEN": (token := os.urandom(16).hex())}
    servers = [crew.start("serve", agency.folder, "--port", port, env=env) for port in ports]
    (worker,) = crew.workers(1, agency.folder)
    until(lambda: all(map(is_listening, ports)))
    name = agency.using(lambda runner: runner.load(agency.folder)).name

    async def post_all():
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}, raise_for_status=True) as http:
            hooks = [f"http://127.0.0.1:{port}/hooks/{name}" for port in ports]
            for reply in await asyncio.gather(*(http.post(hook, json={"id": n}) for n in range(5) for hook in hooks)):
                await reply.read()

    Path("hold-a").touch()
    asyncio.run(post_all())
    for server in servers:
        server.terminate()
    assert [server.wait(60) for server in servers] == [0, 0]
    assert "workers start the ticks" in servers[0].log.read_text()
    Path("hold-a").unlink()
    assert [settled(store, run).status for run in store.runs(99)] == ["succeeded"] * 5
    assert calls() == [("a", worker.pid)] * 5


def test_temporal_is_reached_over_mutual_tls(team, store, crew, temporal, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
    extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(make.split() + extensions, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="cert.pem")
    tls.load_cert_chain("cert.pem", "key.pem")
    tls.set_alpn_protocols(["h2"])
    tls.verify_mode = ssl.CERT_REQUIRED
    settings = {"SERVER_CA_CERT_PATH": "cert.pem", "CLIENT_CERT_PATH": "cert.pem", "CLIENT_KEY_PATH": "key.pem"}
    for name, value in (settings | {"SERVER_NAME": "localhost"}).items():
        monkeypatch.setenv(f"TEMPORAL_TLS_{name}", value)
    agency, sent = team(CHAIN, tools=TOOLS), []
    with relay(temporal.port, lambda data: sent.append(data) or "pass", tls) as port:
        monkeypatch.setenv("AGENCY_TEMPORAL", f"127.0.0.1:{port}")
        crew.workers(1, agency.folder)
        assert agency.run().output == "b"
    assert sent
