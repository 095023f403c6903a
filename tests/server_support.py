"""A real server for tests: `served` in a process of its own, or `served_here` in a thread, with a Script."""

import asyncio
import http.client
import json
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import closing, contextmanager
from tempfile import TemporaryFile

from support import AGENCY

from agency_agents import Runner
from agency_agents.server.app import PARTS, serving
from agency_agents.server.service import Settings
from agency_agents.store import tokens
from agency_agents.store.store import Store

TOKEN = "a-token-for-the-tests"
PATIENCE = 120
"""Seconds before a wait counts as a hang. A loaded machine can stall for tens of them."""


def until(look, seconds=PATIENCE):
    """What `look` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


@contextmanager
def reserved_port():
    """A port that refuses connections until a server binds it by number. The system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def new_token(name, *scopes):
    with closing(Store()) as store:
        return tokens.add(store.db, name, scopes)


def held(reply, gate):
    """For a Script: this reply, once the threading.Event is set."""

    async def later(request):
        while not gate.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return reply(request)

    return later


class Client:
    def __init__(self, url, token=TOKEN):
        self.url, self.token, self.port = url, token, int(url.rpartition(":")[2])

    @contextmanager
    def open(self, method, path, body=None, headers=None, token=None):
        """Text and bytes are sent as they are, and anything else as JSON. `token=""` sends none."""
        token = self.token if token is None else token
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        if body is not None and not isinstance(body, str | bytes):
            body, sent["Content-Type"] = json.dumps(body), "application/json"
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=PATIENCE)) as connection:
            connection.request(method, path, body.encode() if isinstance(body, str) else body, sent | (headers or {}))
            with connection.getresponse() as response:
                yield response

    def call(self, *request, **options):
        """A response with `.status`, `.headers`, `.text` and `.json`."""
        with self.open(*request, **options) as response:
            response.text = response.read().decode()
        response.json = json.loads(response.text) if "json" in response.headers.get("Content-Type", "") else None
        return response

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)

    def start(self, input=None, agency="team", **options):
        response = self.post("/api/runs", {"agency": agency, "input": input}, **options)
        assert response.status == 202, response.text
        return response.json["run"]

    def runs(self):
        return self.get("/api/runs?limit=1000").json

    def wait(self, run, status="succeeded"):
        """The run's result, once it has this status."""

        def look():
            result = self.get(f"/api/runs/{run}").json
            assert result["status"] == status or result["status"] not in ("succeeded", "failed"), result
            return result if result["status"] == status else None

        return until(look)


@contextmanager
def served(*arguments, port=0, env=None):
    """`agency serve`. The client has `.process`, and `.log()` for its stderr so far."""
    command = [*AGENCY, "serve", *map(str, arguments), "--port", str(port), "--json"]
    env = os.environ | {"AGENCY_TOKEN": TOKEN} | (env or {})
    with TemporaryFile("a+b") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=env) as process:

        def read_log():
            log.seek(0)
            return log.read().decode()

        try:
            line = process.stdout.readline()
            assert line.startswith(b'{"url"'), read_log()
            ready = json.loads(line)
            client = Client(ready["url"], ready["token"] or env["AGENCY_TOKEN"])
            client.process, client.log = process, read_log
            yield client
        finally:
            process.kill()


@contextmanager
def served_here(*agencies, model=None, parts=PARTS, **settings):
    """Keywords are those of Settings. The client has `.service`, `.said`, and `.do(coroutine)` to run one there."""
    ready, said = Future(), []
    chosen = Settings(**{"port": 0, "token": TOKEN, "drain_seconds": 0} | settings)

    async def main():
        try:
            async with (
                Runner(model=model, say=said.append, backoff_seconds=0.001) as runner,
                serving(runner, list(map(str, agencies)), chosen, said.append, parts) as service,
            ):
                ready.set_result((service, asyncio.get_running_loop(), ending := asyncio.Event()))
                await ending.wait()
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)

    (thread := threading.Thread(target=lambda: asyncio.run(main()))).start()
    service, loop, ending = ready.result()
    client = Client(service.address, chosen.token)
    client.service, client.said = service, said
    client.do = lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    try:
        yield client
    finally:
        loop.call_soon_threadsafe(ending.set)
        thread.join()
