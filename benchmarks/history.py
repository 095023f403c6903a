"""How long `runs`, `inbox`, `show` and `trace` take on a large store, start-up included.

Usage: history.py [--runs 100000] [--rounds 5] [--store FOLDER]

A few runs are really made, on twins: the newest hundred, of the bundled content agency, and a hundred
that wait for an approval. The rest are copies of a small agency's runs, spread over 90 days. Each copy has
its own id, times, operation, payloads and hash chain, so every command can read it. With --store the
folder is kept, and filled only if it is new. Other benchmarks can import `build`.
"""

import argparse
import asyncio
import hashlib
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from base64 import b64decode, b64encode
from contextlib import closing
from pathlib import Path

from agency_agents import Runner
from agency_agents.store import codec, journals
from agency_agents.store.store import Store

REAL, DAYS, AT_ONCE, MARK = 100, 90, 5000, b"order-00000000"
FILES = {
    "agency.yaml": """
input: {request: string, careful: {type: boolean, default: false}, broken: {type: boolean, default: false}}
flow:
  order: {tool: look_up, with: {id: "{{ input.request }}"}, checks: [{assert: not input.broken}], on_failure: fail}
  reply: {role: clerk, reads: [input.request, order]}
  sent: {tool: send, with: {id: "{{ input.request }}"}, after: [reply], approval: [{by: person, when: input.careful}]}
output: {reply: reply, sent: sent}
""",
    "roles/clerk.md": "Answer the customer.",
    "tools.py": """
from agency_agents import tool

@tool(effect="read")
def look_up(id: str) -> str:
    "An order."

@tool()
def send(id: str) -> str:
    "Send the reply."
""",
}


async def real_runs(folder, count):
    """Returns the ids of the runs to copy: nine succeed for each that fails."""
    for name, text in FILES.items():
        (path := folder / "support" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    request = {"request": f"Where is {MARK.decode()}? " + "It has been a while. " * 8}
    async with Runner(folder) as runner:
        support, content = [await runner.load(agency, twin=True) for agency in (folder / "support", "content")]
        originals = [await runner.run(support, request | {"broken": not n}, twin=True, seed=n) for n in range(10)]
        for n in range(count):
            await runner.run(support, request | {"careful": True}, twin=True, seed=n)
        for n in range(count):
            await runner.run(content, "smart homes", twin=True, seed=n)
    return [result.run for result in originals]


class Original:
    def __init__(self, db, run):
        self.row = db.query("SELECT * FROM runs WHERE id = ?", run)[0]
        self.journal = b"\n".join(entry.data for entry in journals.entries(db, run))
        self.operations = [id for (id,) in db.query("SELECT id FROM operations WHERE run = ?", run)]
        self.seconds = sorted(set(map(int, re.findall(rb'"at":(\d+)', self.journal))))
        named = set(re.findall(rb'"([\w+/]{43}=)"', self.journal))
        self.own = {name: data for name in named if MARK in (data := journals.payload(db, b64decode(name)))}

    def copy(self, n, back, columns, rows):
        """Adds the rows of a copy that ran `back` seconds earlier."""
        id, mark, journal = f"r-{hashlib.sha256(b'%d' % n).hexdigest()[:12]}", b"order-%08d" % n, self.journal
        for second in self.seconds:
            journal = journal.replace(b'"at":%d' % second, b'"at":%d' % (second - back))
        for name, data in self.own.items():
            hash = hashlib.sha256(data := data.replace(MARK, mark)).digest()
            journal = journal.replace(name, b64encode(hash))
            rows["payloads"].append((hash, data))
        for operation in self.operations:
            journal = journal.replace(operation.encode(), (new := f"op-{id[2:]}0000").encode())
            rows["operations"].append((new, id))
        hash = b""
        for seq, data in enumerate(journal.split(b"\n"), 1):
            rows["entries"].append((id, seq, data, hash := codec.chain(hash, data)))
        row = dict(zip(columns, self.row, strict=True))
        rows["runs"].append(tuple((row | {"id": id} | {k: row[k] - back for k in ("started", "changed")}).values()))


def build(folder, runs):
    """Fill a new store with this many runs."""
    real = min(REAL, runs // 20)
    ids = asyncio.run(real_runs(Path(folder), real))
    with closing(Store(folder)) as store:
        db, copies = store.db, max(runs - 2 * real - len(ids), 0)
        db.query("PRAGMA synchronous=OFF")
        db.query("PRAGMA cache_size=-500000")
        originals = [Original(db, id) for id in ids]
        columns = [column[1] for column in db.query("PRAGMA table_info(runs)")]
        for start in range(0, copies, AT_ONCE):
            rows = {table: [] for table in ("runs", "entries", "payloads", "operations")}
            for n in range(start, min(start + AT_ONCE, copies)):
                originals[n % len(ids)].copy(n + 1, 60 + DAYS * 86400 * (copies - n) // copies, columns, rows)
            with db.transaction():
                for table, values in ((table, values) for table, values in rows.items() if values):
                    db.change_many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values[0]))})", values)


def timed(folder, arguments):
    """Wall and CPU seconds."""
    command, start = [Path(sys.executable).with_name("agency"), *arguments], time.perf_counter()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=os.environ | {"AGENCY_STORE": str(folder)}, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(folder, runs, rounds):
    if not (folder / "agency.db").exists():
        build(folder, runs)
    with closing(Store(folder)) as store:
        count = store.db.query("SELECT COUNT(*) FROM runs")[0][0]
        run = store.db.query("SELECT id FROM runs ORDER BY started DESC LIMIT 1")[0][0]
        operation = store.db.query("SELECT MAX(id) FROM operations")[0][0]
    print(f"{count:,} runs, {(folder / 'agency.db').stat().st_size / 2**20:,.0f} MiB; median of {rounds}")
    commands = (
        "runs",
        "runs --json",
        "inbox",
        "show RUN",
        "show RUN --json",
        "show RUN draft",
        "trace RUN",
        "trace OP",
    )
    for command in commands:
        samples = [timed(folder, command.replace("RUN", run).replace("OP", operation).split()) for _ in range(rounds)]
        wall, cpu = (statistics.median(column) * 1000 for column in zip(*samples, strict=True))
        print(f"agency {command:17} {wall:5.0f} ms, {cpu:5.0f} ms of CPU")
    print(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--store", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.store or Path(scratch), options.runs, options.rounds)
