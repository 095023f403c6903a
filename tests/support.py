"""Helpers that drive the product as its users do: through Runner, or through the command."""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import pytest
from aiohttp import web

from agency_agents import AgencyError, DefinitionError, Runner
from agency_agents.store import codec

CORPORA = Path(__file__).resolve().parents[2] / "shared" / "corpora"
needs_corpora = pytest.mark.skipif(not CORPORA.is_dir(), reason="the corpora are not beside this checkout")
AGENCY = [sys.executable, "-m", "agency_agents"]


def records(name):
    return [json.loads(line) for line in (CORPORA / name).read_text("utf-8").splitlines()]


def stored_bytes():
    """All that the store's files hold, with its rows unpacked, and any deleted ones that are left."""
    folder = Path(os.environ["AGENCY_STORE"])
    found = [raw := b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())]
    for header in re.finditer(re.escape(codec.pack(b"")[:6]), raw):
        with suppress(AgencyError):
            found.append(codec.unpack(raw[header.start() : header.start() + 4096]))
    for file in folder.glob("agency.db"):
        with closing(sqlite3.connect(file)) as db:
            rows = db.execute("SELECT events FROM entries UNION ALL SELECT value FROM payloads")
            found += [codec.unpack(data) for (data,) in rows]
    return b"".join(found)


def tamper(old, new):
    """Edits every journal behind the store's back."""
    with closing(sqlite3.connect(Path(os.environ["AGENCY_STORE"], "agency.db"))) as db, db:
        db.create_function("edited", 1, lambda data: codec.pack(codec.unpack(data).replace(old, new)))
        db.execute("UPDATE entries SET events = edited(events)")


class Team:
    """An agency on disk. Each call uses a new Runner, as a new process would."""

    def __init__(self, folder, agency, tools=None, **roles):
        self.folder = folder
        self.write("agency.yaml", agency)
        if tools:
            self.write("tools.py", "from agency_agents import tool\n" + dedent(tools))
        for name, text in roles.items():
            self.write(f"roles/{name}.md", text)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), "utf-8")

    def using(self, work, model=None):
        async def main():
            async with Runner(model=model, backoff_seconds=0.001) as runner:
                return await work(runner)

        return asyncio.run(main())

    def run(self, input=None, model=None, **options):
        return self.using(lambda runner: runner.run(self.folder, input, **options), model)

    def resume(self, result, model=None, **options):
        return self.using(lambda runner: runner.resume(result.run, **options), model)

    def answer(self, result, choice, value=None, model=None):
        """Answers the run's first open question."""
        return self.using(lambda runner: runner.answer(result.questions[0].id, choice, value), model)

    def problems(self, model=None):
        """Every problem that `check` reports, warnings included."""
        try:
            return self.using(lambda runner: runner.check(self.folder), model)[1]
        except DefinitionError as error:
            return error.problems


def cli(*arguments, timeout=60, **options):
    """Runs the command in a new process. With --json, `.json` is what it printed."""
    command = [*AGENCY, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=timeout, stdin=subprocess.DEVNULL, **options
    )
    done.json = json.loads(done.stdout) if "--json" in command and done.stdout else None
    return done


@contextmanager
def serving(handler):
    """A real HTTP server on loopback, with one aiohttp handler. Yields its URL."""
    loop = asyncio.new_event_loop()
    app = web.Application(client_max_size=2**27)
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, shutdown_timeout=0.05, handler_cancellation=True)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
