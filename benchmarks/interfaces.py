"""The same jobs through each of the five interfaces, on twins, so that all the time is the product's own.

Usage: interfaces.py [--scale 1] [--rounds 3]

A figure is the median time from asking until the result is in hand. The command starts a process each time;
the others are already up, as they would be in use. HTTP follows the event stream and MCP takes every progress
notification. The console posts its form, waits as HTTP does, and loads the result page, with no browser.
"""

import argparse
import json
import os
import random
import statistics
import string
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from server_support import served
from support import AGENCY, Team, cli

from agency_agents import Agency

HEAD = "input: {text: string}\nbudget: {model_calls: 1000000, tokens: 1000000000}\nflow:\n"
EACH = "each: \"input.text | split('. ')\""
CHAIN = "  a: {role: worker, reads: [input]}\n  b: {role: worker, reads: [a]}\n  c: {role: worker, reads: [b]}"
ROLES = {"worker": "Do your part.", "planner": "---\ndelegates: [worker]\n---\nSplit the work."}


def jobs(scale):
    """Each one's title, flow and number of sentences."""
    wide, planners, sentences = int(2000 * scale), int(50 * scale), int(15_000 * scale)
    return [
        ("Three roles in a chain", CHAIN, 1),
        (f"The same, on {sentences:,} sentences", CHAIN, sentences),
        (f"`each` of {wide:,}", f"  a: {{role: worker, {EACH}}}", wide),
        (f"`each` of {planners:,} planners", f"  a: {{role: planner, {EACH}}}", planners),
    ]


def text(sentences):
    words = ["".join(random.choices(string.ascii_lowercase, k=6)) for _ in range(1000)]
    return ". ".join(" ".join(random.choices(words, k=10)) for _ in range(sentences))


@contextmanager
def command(folder):
    def do(given):
        (file := folder / "input.json").write_text(json.dumps({"text": given}))
        return cli("run", folder, "--input-file", file, "--twin", "--json").json["status"]

    yield do


@contextmanager
def python(folder):
    with Agency.load(folder) as agency:
        yield lambda given: agency.run(given, twin=True).status


@contextmanager
def http(folder):
    def do(given):
        run = client.start(given, folder.name)
        client.get(f"/api/runs/{run}/events")
        return client.get(f"/api/runs/{run}").json["status"]

    with served(folder, "--twin") as client:
        yield do


@contextmanager
def mcp(folder):
    async def progress(*_):
        pass

    def do(given):
        return portal.call(lambda: client.call_tool(folder.name, {"text": given}, progress_callback=progress))

    server = StdioServerParameters(
        command=AGENCY[0], args=[*AGENCY[1:], "mcp", str(folder), "--twin"], env=dict(os.environ)
    )
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield lambda given: do(given).structured_content["status"]


@contextmanager
def console(folder):
    def do(given):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        started = client.post(f"/agencies/{folder.name}/runs", urlencode({"value.text": given}), headers=form)
        page = started.headers["Location"]
        client.get(f"/api{page}/events")
        return "succeeded" if "succeeded" in client.get(f"{page}?tab=result").text else "failed"

    with served(folder, "--twin") as client:
        yield do


INTERFACES = {"CLI": command, "Python": python, "HTTP": http, "MCP": mcp, "Console": console}


def seconds(do, sentences):
    given, began = text(sentences), time.perf_counter()
    if (status := do(given)) != "succeeded":
        sys.exit(f"a run has the status {status}")
    return time.perf_counter() - began


def main(scratch, scale, rounds):
    os.environ["AGENCY_STORE"] = str(scratch / "store")
    print(f"| Job, in ms | {' | '.join(INTERFACES)} |\n|---{'|--:' * len(INTERFACES)}|")
    for n, (title, flow, sentences) in enumerate(jobs(scale)):
        folder, cells = Team(scratch / f"job{n}", HEAD + flow, **ROLES).folder, []
        for interface in INTERFACES.values():
            with interface(folder) as do:
                cells.append(statistics.median(seconds(do, sentences) for _ in range(rounds)))
        print(f"| {title} | {' | '.join(f'{cell * 1000:,.0f}' for cell in cells)} |", flush=True)
    print(f"\nload average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the large jobs")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), options.scale, options.rounds)
