"""How long the console takes to serve each page from a large store, and to show an event in an open page.

Usage: console.py [--runs 100000] [--rounds 15] [--store FOLDER]

The store is that of history.py, with runs of 500 tasks added. A run's page is asked for with another run
each time, so nothing of it is cached. An event's delay is from its time in the journal until the page's
content has changed in Chromium, which must be on PATH.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from console_support import chromium, signed_in
from history import build
from server_support import served
from support import Team

from agency_agents.store.store import Store

WIDE = "input: {items: [string]}\nbudget: {model_calls: 999}\nflow: {one: {role: worker, each: input.items}}"
WATCH = """() => { window.shown = new Promise((resolve) => new MutationObserver(() => {
    if (document.querySelector("#status").textContent.includes("succeeded")) resolve(Date.now() / 1000);
}).observe(document.body, {subtree: true, childList: true})) }"""


def report(name, seconds):
    print(f"{name:38} median {statistics.median(seconds) * 1000:4.0f} ms, worst {max(seconds) * 1000:4.0f} ms")


def pages(client, rounds, wide):
    def ids(query):
        return [row["run"] for row in client.get(f"/api/runs?limit={rounds}&{query}").json]

    old = ids(f"until={time.time() - 60 * 86400}")
    addresses = {
        "inbox": [f"/?page={n % 8 + 1}" for n in range(rounds)],
        "runs": ["/runs"] * rounds,
        "runs, filtered, far back": [f"/runs?agency=support&status=failed&after={id}" for id in old],
        "a content run": [f"/runs/{id}" for id in ids("agency=content")],
        "a task of it": [f"/runs/{id}?task=draft" for id in ids("agency=content")],
        "a run of 500 tasks": [f"/runs/{id}?tab=tasks" for id in wide],
        "the same, all listed, seen before": [f"/runs/{id}?tab=tasks&all=one" for id in wide],
        "the agency with most of the runs": ["/agencies/support"] * rounds,
    }
    for name, paths in addresses.items():
        seconds = []
        for path in paths:
            began, reply = time.perf_counter(), client.get(path)
            seconds.append(time.perf_counter() - began)
            assert reply.status == 200, reply.text
        report(name, seconds)


def events(client, store, rounds):
    delays = []
    with chromium() as browser:
        page = signed_in(browser, client)
        for _ in range(rounds):
            run = client.start({"request": "order", "careful": True}, "support")
            question = client.wait(run, "waiting")["questions"][0]["id"]
            page.goto(f"/runs/{run}")
            page.evaluate(WATCH)
            time.sleep(0.2 + len(delays) % 5 / 100)  # so that the event falls at each point between two polls
            client.post(f"/api/questions/{question}/answer", {"choice": "approve"})
            delays.append(page.evaluate("window.shown") - store.state(run).move.at)
    report("an event, until an open page shows it", delays)


def main(folder, runs, rounds):
    os.environ["AGENCY_STORE"] = str(folder)
    if not (folder / "agency.db").exists():
        build(folder, runs)
    team = Team(folder / "wide", WIDE, worker="Work.")
    wide = [team.run({"items": list(map(str, range(500)))}, twin=True).run for _ in range(3)]
    with closing(Store()) as store, served(folder / "support", "content", "--twin") as client:
        print(f"{store.db.query('SELECT COUNT(*) FROM runs')[0][0]:,} runs, {rounds} rounds")
        pages(client, rounds, wide)
        events(client, store, rounds)
    print(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--store", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.store or Path(scratch), options.runs, options.rounds)
