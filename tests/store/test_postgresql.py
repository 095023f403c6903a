"""What only a server can do to a store: go away, lose a reply, serve a frozen client, want a password."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from store_servers import IN_URL, PASSWORD, free_port, relay, until
from support import cli

from agency_agents import AgencyError, Runner, Script
from agency_agents.core import events as ev
from agency_agents.store import formats, leases, marks, tokens
from agency_agents.store.store import Store

TOOLS = """
import os, time

@tool(approval="none", lease="the printer", timeout=600)
def send(name: str) -> str:
    with open("log", "a") as file:
        file.write(name)
    while os.path.exists(f"hold-{name}"):
        time.sleep(0.01)
    return name
"""
CHAIN = "flow: {a: {tool: send, with: {name: a}}, b: {tool: send, with: {name: b}, after: [a]}}"


def log():
    return Path("log").read_text() if Path("log").exists() else ""


def test_a_run_and_its_lease_outlive_a_crash_of_the_server(team, url, postgres, crew):
    Path("hold-a").touch()
    process = crew.start("run", team(CHAIN, tools=TOOLS).folder)
    until(log)
    process.send_signal(signal.SIGSTOP)  # so that it is the last to reconnect
    postgres.crash()
    postgres.start()
    with closing(Store()) as store:
        assert leases.take(store.db, "the printer", "a rival")
        process.send_signal(signal.SIGCONT)
        until(lambda: store.is_owned(store.runs(1)[0]))
    Path("hold-a").unlink()
    assert (process.wait(60), log()) == (0, "ab"), process.log.read_text()


def test_a_frozen_process_is_named_as_a_leases_holder_and_a_dead_one_loses_it(team, url, crew):
    Path("hold-a").touch()
    process = crew.start("run", team(CHAIN, tools=TOOLS).folder)
    until(log)
    process.send_signal(signal.SIGSTOP)
    with closing(Store()) as store:
        store.db.absence_seconds = 0.2
        store.claim(store.runs(1)[0], force=True)
        assert leases.take(store.db, "the printer", "a rival").endswith(f"-{process.pid}")
        process.kill()
        until(lambda: leases.take(store.db, "the printer", "a rival") is None)


@pytest.mark.parametrize("lost", ["the statement", "the commit", "the reply"])
def test_every_transaction_can_lose_its_connection_once(team, url, postgres, monkeypatch, lost):
    Store().close()
    agency, cuts, last = team(CHAIN, tools=TOOLS), [], [False]

    def meddle(data):
        if (b"INSERT INTO entries" if lost == "the statement" else b"COMMIT") not in data:
            return "pass"
        last[0] = lost == "the reply" or not last[0]
        cuts.append(last[0])
        return ("pass, then cut" if lost == "the reply" else "cut") if last[0] else "pass"

    with relay(postgres.port, meddle) as port:
        monkeypatch.setenv("AGENCY_STORE", url.replace(f":{postgres.port}/", f":{port}/"))
        result = agency.run()
        assert result == agency.using(lambda runner: asyncio.sleep(0, runner.result(result.run)))
    assert (result.output, log()) == ("b", "ab") and sum(cuts) >= 5


def test_a_client_frozen_in_a_transaction_holds_nobody_up_and_stays_alive(url):
    program = """if True:
        import os, signal
        from agency_agents.store import marks
        from agency_agents.store.store import Store
        db = Store().db
        print(db.owner, flush=True)
        with db.transaction(alone=False):
            db.change("INSERT INTO marks VALUES ('key', 'frozen')")
            os.kill(os.getpid(), signal.SIGSTOP)
    """
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as frozen:
        try:
            os.waitpid(frozen.pid, os.WUNTRACED)
            with closing(Store()) as store:
                assert marks.swap(store.db, "key", None, "awake")
                assert store.db.is_alive(frozen.stdout.readline().decode().strip())
        finally:
            frozen.send_signal(signal.SIGCONT)
        assert b"nothing was changed" in frozen.stderr.read()


def test_a_server_that_stays_away_is_an_error_and_the_run_goes_on_later(team, url, postgres, monkeypatch, caplog):
    monkeypatch.setattr("agency_agents.store.postgres.PATIENCE_SECONDS", 0.2)
    agency = team(CHAIN, tools=TOOLS)

    async def work(runner):
        runner.on_commit.append(lambda state, events: isinstance(events[-1], ev.CallEnded) and postgres.crash())
        try:
            with pytest.raises(AgencyError, match="nothing recorded is lost"):
                await runner.run(agency.folder, name="once")
        finally:
            postgres.start()
        runner.on_commit.clear()
        return await runner.run(agency.folder, name="once")

    assert (agency.using(work).output, log()) == ("b", "ab")
    assert "trying again for up to 0.2s" in caplog.text and "tide" not in caplog.text


@pytest.mark.parametrize(
    "address",
    [
        f"postgresql://nobody:{IN_URL}@127.0.0.1:PORT/postgres",
        f"postgresql://admin:{IN_URL}@127.0.0.1:PORT/missing",
        f"postgresql://admin:{IN_URL}@127.0.0.1:CLOSED/postgres",
        f"postgresql://127.0.0.1:PORT/missing?user=admin&password={IN_URL}",
        f"postgresql://admin:{PASSWORD}@127.0.0.1:PORT/postgres",
        "postgresql://admin:tide@pool@127.0.0.1:PORT/postgres",
        "postgresql://admin:tide%pool@127.0.0.1:PORT/postgres",
        f"postgresql://admin:{IN_URL}@127.0.0.1:PORT/postgres?colour=red",
        f"mysql://admin:{IN_URL}@127.0.0.1:PORT/postgres",
        f"postgresql:/admin:{IN_URL}@127.0.0.1:PORT/postgres",
        f"host=127.0.0.1 port=PORT password={PASSWORD}",
    ],
)
def test_no_message_or_file_name_holds_the_password(postgres, address, tmp_path):
    with pytest.raises(AgencyError) as caught:
        Runner(address.replace("PORT", str(postgres.port)).replace("CLOSED", str(free_port())))
    told = str(caught.value) + str([path.relative_to(tmp_path) for path in tmp_path.rglob("*")])
    assert "tide" not in told and "pool" not in told and caught.value.fix and caught.value.__cause__ is None


def test_a_store_from_a_newer_release_is_refused(url):
    Store().close()
    with psycopg.connect(url) as db:
        db.execute("UPDATE store_format SET format = 999")
    refused = cli("runs")
    assert refused.returncode == 1 and "has format 999" in refused.stderr and "tide" not in refused.stderr


def test_a_rate_limit_holds_across_runners(team, url):
    tools = "import time\n@tool(effect='read', rate_limit='2/second')\ndef now() -> float:\n    return time.time()"
    agency, began = team("flow: {now: {tool: now}}", tools=tools), time.time()
    assert [agency.run().output for _ in range(3)][-1] - began >= 1


def test_a_copy_is_whole_and_its_waiting_run_can_be_finished(team, url, tmp_path):
    (old := tmp_path / "old").mkdir()
    with closing(sqlite3.connect(old / "agency.db")) as db:
        db.executescript((Path(__file__).parents[1] / "runtime/store_format_1.sql").read_text("utf-8"))
    flow = "input: {n: integer}\nflow: {a: {tool: send, with: {name: '{{ input.n }}é'}, remember: last}}"
    agency = team(flow, tools=TOOLS)

    async def fill():
        async with Runner(old) as runner:
            loaded = await runner.load(agency.folder)
            await asyncio.gather(*(runner.run(loaded, {"n": n}, twin=True) for n in range(60)))
            marks.swap(runner.store.db, "cursor", None, "7")
            tokens.add(runner.store.db, "值班", ["read"])

    async def accept():
        async with Runner(model=Script()) as runner:
            return await runner.answer(runner.store.inbox()[0].id, "accept")

    def rows(place):
        with closing(Store(place)) as store:
            return {table: sorted(store.db.query(f"SELECT * FROM {table}")) for table in formats.TABLES}

    asyncio.run(fill())
    assert cli("store", "copy", old, "--json").json["rows"]["runs"] == 61
    assert cli("store", "copy", url, "back").returncode == 0
    assert rows(old) == (copied := rows(url)) == rows("back")
    assert all(copied[table] for table in ("memory", "tokens", "marks", "questions"))
    assert asyncio.run(accept()).output["text"] == "潮池里有12种螃蟹。"
    assert cli("store", "copy", old, "--json").json["error"]["code"] == "not-empty"


def test_a_store_that_is_in_use_is_not_copied(team, url, crew):
    Path("hold-a").touch()
    crew.start("run", team(CHAIN, tools=TOOLS).folder, env=os.environ | {"AGENCY_STORE": ".agency"})
    until(log)
    assert cli("store", "copy", "--json").json["error"]["code"] == "owned"
