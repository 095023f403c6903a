"""Workers on PostgreSQL and Temporal's development server, which this starts on loopback.

Usage: workers.py chaos [RUNS] | takeover [TIMES] | scaling [REPLY_SECONDS] | costs [RUNS]
"""

import asyncio
import os
import signal
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import store_servers
from aiohttp import web
from stand_ins import chat
from store_chaos import Chaos
from support import Team, serving

from agency_agents.store.store import Store

SLOTS, WAVES, STEPS = 10, 3, 2
HOLDING = """
import os, time

@tool(effect="read")
def hold(n: int) -> int:
    with open("calls", "a") as file:
        print(n, os.getpid(), time.time(), file=file)
    while os.path.exists("hold"):
        time.sleep(0.05)
    return n
"""


def chaos(crew, postgres, temporal, runs=1000):
    began = time.monotonic()
    print(Chaos(crew, postgres, temporal, runs, rounds=3).run(), f"in {time.monotonic() - began:.0f} s")


def takeover(crew, postgres, temporal, times=3):
    """From `kill -9` until the last of the worker's runs has made its call again."""
    flow = "input: {n: integer}\nflow: {held: {tool: hold, with: {n: '{{ input.n }}'}}}"
    agency, calls = Team(Path("held"), flow, tools=HOLDING), Path("calls")

    def lines():
        return calls.read_text().splitlines()

    async def start_all(runner):
        await asyncio.gather(*(runner.start(agency.folder, {"n": n}) for n in range(20)))

    Path("hold").touch(), calls.touch()
    (victim,) = crew.workers(1, agency.folder)
    agency.using(start_all)
    store_servers.until(lambda: len(lines()) == 20)
    for _ in range(times):
        (heir,) = crew.workers(1, agency.folder)
        calls.write_text("")
        victim.kill()
        killed, victim = time.time(), heir
        store_servers.until(lambda: len(lines()) == 20)
        print(f"20 runs went on {float(lines()[-1].split()[2]) - killed:.1f} s after the kill")


def chain(name, url, steps):
    flow = "".join(f"  s{n}: {{role: writer, reads: [{f's{n - 1}, ' * bool(n)}input]}}\n" for n in range(steps))
    models = f"models: {{default: {{use: 'openai:stand-in', base_url: '{url}/v1', api_key_env: STAND_IN_KEY}}}}"
    return Team(Path(name), f"input: {{text: string}}\n{models}\nflow:\n{flow}", writer="Write.")


def model(seconds):
    async def reply(request):
        await asyncio.sleep(1 if "warm-up" in await request.text() else seconds)
        return web.json_response(chat(f'{{"text": "{os.urandom(500).hex()}"}}'))

    return serving(reply)


def seconds_for(agency, runs, text="request"):
    async def run_all(runner):
        loaded, began = await runner.load(agency.folder), time.monotonic()
        results = await asyncio.gather(*(runner.run(loaded, f"{text} {n}") for n in range(runs)))
        assert {result.status for result in results} == {"succeeded"}
        return time.monotonic() - began

    return agency.using(run_all)


def scaling(crew, postgres, temporal, reply_seconds=5):
    rates = {}
    with model(reply_seconds) as url:
        for count in (1, 4):
            agency = chain(f"on-{count}", url, STEPS)
            crew.workers(count, agency.folder, "--concurrency", SLOTS)
            seconds_for(agency, SLOTS * count, "warm-up")  # each worker's first call imports the model's client
            rates[count] = (runs := SLOTS * WAVES * count) / seconds_for(agency, runs)
            print(f"{count} workers, {SLOTS} runs at once on each: {rates[count]:.2f} runs a second")
    print(f"four give {rates[4] / rates[1]:.2f} times the throughput of one")


def costs(crew, postgres, temporal, runs=200):
    """Of a five-step run with replies of 1 KB. It reads /proc, so it needs Linux."""

    def cpu_seconds(pid):
        """With that of its children, living or ended."""
        try:
            own = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        except FileNotFoundError:
            return 0
        return own / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))

    with model(0.2) as url, closing(Store()) as store:
        agency = chain("costs", url, 5)
        (worker,) = crew.workers(1, agency.folder)
        seconds_for(agency, 5)
        size = "SELECT pg_database_size(current_database())"
        pids = {"worker": worker.pid, "PostgreSQL": postgres.pid, "Temporal": temporal.process.pid}
        before, stored = {name: cpu_seconds(pid) for name, pid in pids.items()}, store.db.query(size)[0][0]
        seconds_for(agency, runs)
        for name, pid in pids.items():
            print(f"{name:10} {(cpu_seconds(pid) - before[name]) * 1000 / runs:6.1f} ms of CPU a run")
        print(f"database   {(store.db.query(size)[0][0] - stored) / 1000 / runs:6.1f} KB a run")
        peak = Path(f"/proc/{worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        print(f"worker     {int(peak) / 1024:6.0f} MB of memory at most")


def main(name, *sizes):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        store_servers.postgres(durable=True) as postgres,
        store_servers.temporal(prompt=False) as temporal,
        store_servers.Crew() as crew,
    ):
        os.environ.update(AGENCY_STORE=postgres.new_store(), AGENCY_TEMPORAL=temporal.address)
        os.environ.update(XDG_CACHE_HOME=folder, STAND_IN_KEY="a stand-in needs none")
        {one.__name__: one for one in (chaos, takeover, scaling, costs)}[name](crew, postgres, temporal, *sizes)
    print(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
