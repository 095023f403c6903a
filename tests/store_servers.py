"""Real PostgreSQL and Temporal servers and real workers, on loopback, which a test can kill and start again."""

import asyncio
import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
from support import AGENCY
from temporalio.client import Client
from temporalio.service import RPCError

PASSWORD = "tide/pool@42"
IN_URL = "tide%2Fpool%4042"
HURRIED = """
import runpy
from agency_agents.runtime import temporal
from agency_agents.services import worker
worker._OFFERS, worker._SWEEP_SECONDS, worker._COURTESY_SECONDS, temporal.SILENCE = 2, 0.2, 1, temporal.SILENCE / 2
runpy.run_module("agency_agents", run_name="__main__")
"""
_TOO_BUSY = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "RESOURCE_EXHAUSTED")
_FIRST_PORT = 15_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 15)
_PORTS = itertools.cycle(random.SystemRandom().sample(range(_FIRST_PORT, _FIRST_PORT + 1000), 1000))
"""Each xdist worker has its own, and gives each out once: a port stays free while its server is down."""


def program(name, package):
    """An installed one; failing that, conda-forge's is fetched."""
    # Not under the home folder: PostgreSQL runs as another user when the tests run as root.
    cache = Path(tempfile.gettempdir(), f"agency-agents-{package}-{os.getuid()}")
    import fcntl

    with Path(f"{cache}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        found = [shutil.which(name), *Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), *cache.glob(f"bin/{name}")]
        if path := next(filter(None, found), None):
            return Path(path).resolve()
        install = ["micromamba", "create", "-qy", "-p", cache, "-c", "conda-forge", package]
        if shutil.which("micromamba") and subprocess.run(install).returncode == 0:
            return cache / "bin" / name
    why = f"{name} is not installed, and micromamba could not fetch it"
    return pytest.fail(why) if os.environ.get("CI") else pytest.skip(why)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    """Below the ports that the system hands out, so that no client takes it during a restart."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port := next(_PORTS)))
            except OSError:
                continue
            return port


class Postgres:
    def __init__(self, folder, durable):
        self._programs, self._folder, self.port = program("initdb", "postgresql").parent, folder, free_port()
        self._user = "nobody" if os.geteuid() == 0 else None
        self._settings = f"-p {self.port} -h 127.0.0.1 -k {folder} -c fsync={durable}"
        self._numbers = itertools.count()
        Path(folder, "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-U", "admin", "-A", "password", "--pwfile=password", "-EUTF8", "--no-locale", "--no-sync")

    def _run(self, name, *words):
        command = [self._programs / name, "-D", f"{self._folder}/data", *words]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "-w", "-l", f"{self._folder}/log", "-o", self._settings, "start")
        self.pid = int(Path(self._folder, "data/postmaster.pid").read_text().split()[0])

    def crash(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def url(self, user="admin"):
        return f"postgresql://{user}:{IN_URL}@127.0.0.1:{self.port}/postgres"

    def new_store(self):
        """The URL of an empty schema, for a user who owns it and has no other rights."""
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as admin:
            admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
            admin.execute(f"CREATE SCHEMA AUTHORIZATION {name}")
        return self.url(name)


@contextmanager
def postgres(durable=False):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder, durable)
        server.start()
        try:
            yield server
        finally:
            server.crash()


class Temporal:
    def __init__(self, folder, prompt):
        # Its timers fire up to a second late by default.
        self._settings = ["--dynamic-config-value", 'history.timerProcessorMaxTimeShift="50ms"'] * prompt
        self._program, self._folder, self.port = program("temporal", "temporalio-cli"), Path(folder), free_port()
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        command += ["--db-filename", self._folder / "temporal.db", "--sqlite-pragma", "journal_mode=WAL"]
        command += self._settings
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={"HOME": str(self._folder)})
        until(lambda: is_listening(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, (self._folder / "log").read_text()

    def ask(self, question):
        """`question` is given a client. It is put again while the server is too busy, or too new, to reply."""

        async def asking():
            deadline = time.monotonic() + 120
            while True:
                try:
                    return await question(await Client.connect(self.address))
                except RPCError as error:
                    if error.status.name not in _TOO_BUSY or time.monotonic() > deadline:
                        raise
                await asyncio.sleep(0.2)

        return asyncio.run(asking())

    def crash(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def temporal(prompt=True):
    with tempfile.TemporaryDirectory() as folder:
        server = Temporal(folder, prompt)
        server.start()
        try:
            yield server
        finally:
            server.crash()


class Crew(ExitStack):
    """Commands in the background, all killed at the end. `.log` is each one's stderr."""

    is_hurried = False
    """Its workers have less patience than real ones, so that tests wait less."""

    def start(self, *arguments, **options):
        command = [sys.executable, "-c", HURRIED] if self.is_hurried and arguments[0] == "worker" else AGENCY
        log = self.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            [*command, *map(str, arguments)], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options,
        )  # fmt: skip
        process.log = Path(log.name)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def workers(self, count, *arguments, **options):
        """Returns once they are at work."""
        started = [self.start("worker", *arguments, "--json", **options) for _ in range(count)]
        for process in started:
            assert process.stdout.readline(), process.log.read_text()
        return started


@contextmanager
def relay(port, meddle=lambda data: "pass", tls=None):
    """Yields a port that leads to this one. Of what a client sends, `meddle` says "pass", "cut" or "pass, then cut"."""

    async def pump(reader, writer, decide, back=None):
        with suppress(OSError):
            while (data := await reader.read(65536)) and (fate := decide(data)) != "cut":
                if fate != "pass":
                    back.abort()
                writer.write(data)
        writer.close()

    async def join(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        writers.extend((to_client, to_server))
        forth = pump(from_client, to_server, meddle, to_client.transport)
        await asyncio.gather(forth, pump(from_server, to_client, lambda data: "pass"))

    async def end():
        server.close()
        for writer in writers:
            writer.transport.abort()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    loop, writers = asyncio.new_event_loop(), []
    server = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1", 0, ssl=tls))
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        asyncio.run_coroutine_threadsafe(end(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
