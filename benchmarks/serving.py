"""How many four-step twin runs a second `agency serve` sustains, and whether a kill loses any.

Runs are offered over HTTP at a fixed rate, whatever the replies. At the end the server is killed with
SIGKILL under load, and started again: every run that it acknowledged must then succeed.
"""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp

from agency_agents.store import listing
from agency_agents.store.store import Store

TOKEN = "a-token-for-the-benchmark"
AGENCY = """
name: bench
input: {alert: string}
webhook: {each: body.alerts}
flow:
  parse: {role: worker, reads: [input]}
  assess: {role: worker, reads: [parse]}
  audit: {role: worker, reads: [assess]}
  report: {role: worker, reads: [parse, audit]}
"""
WORKER = "---\noutput: {summary: string, risk: {enum: [low, high]}}\n---\nYou handle one stage of an alert."


@contextmanager
def server(folder):
    command = [sys.executable, "-m", "agency_agents", "serve", folder, "--twin", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


async def offer(process, url, options):
    acknowledged, waits, statuses = [], [], Counter()

    async def send(n, due):
        alert = {"labels": {"alertname": "PodDown", "pod": f"web-{n}"}, "startsAt": "2027-01-01T00:00:00Z"}
        path, body, headers = "/hooks/bench", {"alerts": [alert]}, {}
        if options.api:
            path, body, headers = "/api/runs", {"agency": "bench", "input": str(alert)}, {"Idempotency-Key": str(n)}
        try:
            async with session.post(path, json=body, headers=headers) as response:
                receipt = await response.json()
        except aiohttp.ClientError:
            statuses["cut off by the kill"] += 1
            return
        statuses[response.status] += 1
        if response.status == 202:
            acknowledged.extend(receipt.get("runs") or [receipt["run"]])
            waits.append(time.monotonic() - due)

    session = aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {TOKEN}"})
    async with session, asyncio.TaskGroup() as group:
        began = time.monotonic()
        for n in range(int(options.rate * options.seconds)):
            await asyncio.sleep(max((due := began + n / options.rate) - time.monotonic(), 0))
            group.create_task(send(n, due))
        process.kill()
        seconds = time.monotonic() - began
    return acknowledged, sorted(waits), statuses, seconds


def main(options, folder):
    os.environ.update(AGENCY_TOKEN=TOKEN, AGENCY_STORE=options.store or str(folder / "store"))
    (folder / "roles").mkdir()
    (folder / "roles/worker.md").write_text(WORKER)
    (folder / "agency.yaml").write_text(AGENCY)
    with server(folder) as (process, url):
        acknowledged, waits, statuses, seconds = asyncio.run(offer(process, url, options))
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    with closing(Store()) as store:
        before = listing.totals(store.db, agency="bench").runs
        print(f"offered {options.rate:g} runs/s for {seconds:.1f} s; replies: {dict(statuses)}")
        print(f"finished {before['succeeded'] / seconds:.1f} runs/s; {before['running']} unfinished at the kill")
        print(
            f"acknowledged in {waits[len(waits) // 2] * 1e3:.1f} ms, p99 {waits[len(waits) * 99 // 100] * 1e3:.1f} ms"
        )
        cpu = (used.ru_utime + used.ru_stime) / before["succeeded"] * 1e3
        print(f"server: {cpu:.2f} ms of CPU a run, start-up included; {used.ru_maxrss / 1024:.0f} MB at most")
        with server(folder):
            deadline = time.monotonic() + 60
            while listing.totals(store.db, agency="bench").runs["running"] and time.monotonic() < deadline:
                time.sleep(0.2)
        succeeded = {row.run for row in listing.runs(store.db, 10**9, agency="bench", status="succeeded")}
    lost = len(set(acknowledged) - succeeded)
    print(f"after the restart: {lost} of {len(acknowledged):,} acknowledged runs lost")
    return bool(lost)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=420, help="runs offered a second")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--api", action="store_true", help="use /api/runs, and not the webhook")
    parser.add_argument("--store", help="an empty store to use, such as a PostgreSQL URL")
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(parser.parse_args(), Path(temporary)))
